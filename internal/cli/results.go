package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sonde-trace/sonde/internal/output/line"
)

// results buffers what a command lists on stdout. [Main] flushes it, and reports
// any failure to write.
type results struct{ *line.Buffer }

// Write passes on whole lines only, so that no note on stderr lands inside one.
func (r results) Write(p []byte) (int, error) {
	if r.Bytes = append(r.Bytes, p...); bytes.HasSuffix(p, []byte("\n")) {
		return len(p), r.Spill()
	}
	return len(p), nil
}

// printJSON prints row, whose type must be one that always encodes, as one line
// that is safe on a terminal.
func printJSON[T any](out results, row T) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(row)
	for _, r := range encoded.String() {
		if r > '~' && r <= 0xffff && !unicode.IsGraphic(r) { // The encoder escapes only ASCII's controls.
			fmt.Fprintf(out, `\u%04x`, r)
		} else {
			out.Bytes = utf8.AppendRune(out.Bytes, r)
		}
	}
	_ = out.Spill()
}
