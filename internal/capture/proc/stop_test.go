package proc

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestVforkParentIsNotWaitedFor(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": `#include <unistd.h>
int main(void) { if (!vfork()) read(0, (char[1]){}, 1), _exit(0); }`})
	job := dir.Start(dir.Build("prog", "gcc main.c"))
	p, err := Open(int32(job.PID))
	testprog.Check(t, err)
	defer p.Close()
	names, err := p.threadNames()
	testprog.Check(t, err)
	testprog.Eventually(t, "the wait in vfork", func() bool { return p.waitsForVfork(names[0]) })
	job.Signal(unix.SIGTSTP)
	if status, err := p.Status(); err != nil || !status.Pending.Has(unix.SIGTSTP) {
		t.Fatalf("the signal is not pending: %+v, %v", status, err)
	}
	if p.stopping(unix.SIGTSTP) {
		t.Error("it counts as about to stop")
	}
}
