package proc

import (
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// AwaitGroupStop waits, for up to a second, until a stop signal has taken effect
// in every thread of a process group that it was sent to, sonde's own apart. A
// thread in a long system call is late. It reports whether it had to wait.
func AwaitGroupStop(group int, sig unix.Signal) (waited bool) {
	deadline := time.Now().Add(time.Second)
	pids, _ := List() // Mounted reports that /proc cannot be read.
	for _, pid := range pids {
		if its, err := unix.Getpgid(int(pid)); err != nil || its != group || int(pid) == os.Getpid() {
			continue
		}
		if p, err := Open(pid); err == nil {
			for ; p.stopping(sig) && time.Now().Before(deadline); waited = true {
				time.Sleep(time.Millisecond)
			}
			p.Close()
		}
	}
	return waited
}

// stopping reports whether a thread has yet to take the signal, or to stop as another has.
func (p *Process) stopping(sig unix.Signal) bool {
	tasks, err := openAt(p.dir, "task", unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer tasks.Close()
	names, _ := tasks.Readdirnames(-1) // A process that is gone has none.
	var stopped, awake bool
	return slices.ContainsFunc(names, func(name string) bool {
		status, _ := readAt(tasks, name+"/status")
		state := Field(status, "State")
		runs := state != "" && strings.Contains("RSD", state[:1])
		stopped, awake = stopped || strings.HasPrefix(state, "T"), awake || runs
		return stopped && awake || runs && (signalsIn(status, "ShdPnd")&^signalsIn(status, "SigBlk")).Has(sig)
	})
}
