package cli

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/sonde-trace/sonde/internal/output/line"
)

func TestResultsAreWrittenInWholeLines(t *testing.T) {
	var written bytes.Buffer
	out := results{line.NewBuffer(&written)}
	for i := range 30000 {
		for _, part := range []func(){func() { fmt.Fprint(out, "column ", i) }, func() { fmt.Fprintln(out) }, func() { printJSON(out, "\u200b") }} {
			if part(); written.Len() > 0 && !bytes.HasSuffix(written.Bytes(), []byte("\n")) {
				t.Fatalf("the output stops inside line %d", 2*i)
			}
		}
	}
	if written.Len() == 0 {
		t.Error("a long listing was held back until its end")
	}
}
