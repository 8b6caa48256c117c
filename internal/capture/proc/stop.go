package proc

import (
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// AwaitGroupStop waits until a stop signal has taken effect in every thread of a
// process group that it was sent to, sonde's own apart. A thread in a long system
// call is late, and one in a file system that hangs never comes.
func AwaitGroupStop(group int, sig unix.Signal) {
	deadline := time.Now().Add(15 * time.Second)
	pids, _ := List() // Mounted reports that /proc cannot be read.
	for _, pid := range pids {
		if its, err := unix.Getpgid(int(pid)); err != nil || its != group || int(pid) == os.Getpid() {
			continue
		}
		if p, err := Open(pid); err == nil {
			for p.stopping(sig) && time.Now().Before(deadline) {
				time.Sleep(time.Millisecond)
			}
			p.Close()
		}
	}
}

// stopping reports whether a thread has yet to take the signal, or to stop as
// another has. One that waits for its vfork child cannot, if that child has stopped.
func (p *Process) stopping(sig unix.Signal) bool {
	names, _ := p.threadNames() // A process that is gone has none.
	var begun, late bool
	for _, name := range names {
		status, _ := readAt(p.dir, "task/"+name+"/status")
		switch state, _, _ := strings.Cut(Field(status, "State"), " "); state {
		case "T":
			begun = true
		case "R", "S", "D":
			late = late || !p.waitsForVfork(name)
			begun = begun || (signalsIn(status, "ShdPnd") &^ signalsIn(status, "SigBlk")).Has(sig)
		}
	}
	return begun && late
}

// waitsForVfork tells by the kernel's function in which a thread sleeps.
func (p *Process) waitsForVfork(thread string) bool {
	function, _ := readAt(p.dir, "task/"+thread+"/wchan")
	return slices.Contains([]string{"kernel_clone", "_do_fork", "wait_for_vfork_done"}, string(function))
}
