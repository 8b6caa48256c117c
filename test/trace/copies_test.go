package trace_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const copyWarning = "runs a copy of the code of"

func newCopier(t *testing.T) *bench {
	b := newBench(t, "int main(void) { return 0; }")
	source, err := os.ReadFile("../guest/testdata/copies.c")
	testprog.Check(t, err)
	b.Write("copies.c", string(source))
	b.Build("prog", "gcc -g copies.c")
	return b
}

func TestCopiedBreakpointsAreTakenOut(t *testing.T) {
	b := newCopier(t)
	for how, status := range map[string]int{"back": 0, "remap": 0, "elsewhere": 0, "trap": 133} {
		r := b.trace("--engine=kernel", "once%return(n)", "twice(n)", "--", "./prog", how)
		if got := calls(b.events()); got != "once(1)" || r.Stdout != "6\n" || r.Status != status {
			t.Errorf("%s: status %d with calls %q and output %q\n%s", how, r.Status, got, r.Stdout, r.Stderr)
		}
		testprog.Contains(t, r.Stderr, copyWarning)
	}
}

func TestCopiedJumpsLeadNowhereWrong(t *testing.T) {
	b := newCopier(t)
	for how, want := range map[string]string{"back": "once(1) once(2) twice(3)", "remap": "once(1) once(2) twice(3)", "elsewhere": "once(1) (<nil>)"} {
		r := b.trace("--engine=process", "once%return(n)", "twice(n)", "--", "./prog", how)
		if got := calls(b.events()); got != want || r.Stdout != "6\n" || r.Status != 0 || strings.Contains(r.Stderr, "runs a copy") != (how == "elsewhere") {
			t.Errorf("%s: status %d with calls %q and output %q\n%s", how, r.Status, got, r.Stdout, r.Stderr)
		}
	}
}

func TestCopiedBreakpointsDoNotOutlastTheRecording(t *testing.T) {
	b := newCopier(t)
	b.Write("wait.c", `#include <unistd.h>
		int main(int argc, char **argv) { char c; return read(0, &c, 1), execv(argv[1], argv + 1); }`)
	b.Build("wait", "gcc wait.c")
	for _, how := range []string{"back", "remap"} {
		target := b.Start("./wait", "./prog", how, "wait")
		sonde := b.attach(target, "--hold", "./prog:once(n)", "./prog:twice(n)")
		target.Proceed()
		target.Await("copied")
		sonde.Signal(syscall.SIGINT)
		r := sonde.Finish()
		b.expect(r, "once(1)")
		testprog.Contains(t, r.Stderr, copyWarning)

		r = b.attach(target, "-d", "1ms", "twice(n)").Finish()
		testprog.Contains(t, r.Stderr, copyWarning)
		target.Proceed()
		target.Await("6")
	}
}
