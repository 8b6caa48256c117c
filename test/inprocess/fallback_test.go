package inprocess_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// newCramped builds a program whose function tiny has no room for a jump, and that calls it in a child too.
func newCramped(t *testing.T) lab {
	if runtime.GOARCH != "amd64" {
		t.Skip("on this architecture a jump fits anywhere")
	}
	t.Parallel()
	l := newLab(t, testprog.Files{"cramped.c": `#include "common.h"
		asm(".text; .type tiny, @function; tiny: ret; .size tiny, 1; .globl next; .type next, @function; next: mov $1, %eax; ret");
		int tiny(int), (*volatile pointer)(int) = tiny;
		__attribute__((noipa)) int roomy(int n) { sink++; pointer(n); return 1; }
		int main(int argc, char **argv) {
			roomy(argc);
			if (argc == 1 && !fork()) roomy(5), execl(argv[0], "cramped", "again", NULL);
			return wait(NULL) == 0;
		}`})
	l.Build("cramped", "gcc -O1 -g cramped.c")
	return l
}

func TestWithoutRootWhatNoJumpFitsIsRefusedOrNamed(t *testing.T) {
	l := newCramped(t)
	r := l.sonde("trace tiny -- ./cramped")
	l.contains(r.Stderr, "no jump fits safely in tiny", "as root")
	equal(t, "the status", r.Status, 125)
	l.contains(l.record("t?ny roomy", "./cramped"), "skipped 1 of the matches", "tiny: no jump fits")
	l.contains(l.record("--calls", "./cramped"), "--calls skips 1 of the 3 functions", "tiny")
	l.contains(l.sonde("trace --calls --dry-run -- ./cramped").Stdout, "tiny\n    skipped: no jump fits")
}

func TestWithRootItGetsAKernelProbe(t *testing.T) {
	testprog.NeedRoot(t)
	l := newCramped(t)
	for _, what := range []string{"--calls --skip main", "tiny%return($arg1) roomy%return(n)"} {
		args := strings.Fields(what + " -- ./cramped")
		l.contains(l.Must("./sonde", append([]string{"trace", "--dry-run"}, args...)...), ", in the kernel: no jump fits safely")
		l.contains(l.Run("./sonde", append([]string{"record"}, args...)...).Stderr, " 0 lost")
		l.expect("roomy(tiny)", "roomy(tiny) roomy(tiny)")
	}
	equal(t, "the status with one engine", l.Run("./sonde", "trace", "--engine=process", "tiny", "--", "./cramped").Status, 125)
}
