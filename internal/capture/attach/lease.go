package attach

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/planner"
)

// A uprobe belongs to an inode and an offset. If the file is overwritten in place,
// as by cp, the breakpoint lands in whatever code comes next, and the kernel runs
// the old instruction there. So each probed file is leased (fcntl F_SETLEASE): a
// writer's open then waits until the probes are out.

// leases are guarded by the armer's lock.
type leases struct {
	held map[*planner.File]*os.File // nil for a file that takes none
	// writing has the files whose lease was broken, and has not been taken again.
	writing map[*planner.File]bool
	broken  chan os.Signal
}

// lease reports whether a file may be probed now.
func (a *Armer) lease(f *planner.File) bool {
	if _, ok := a.leases.held[f]; ok {
		return true
	}
	if a.leases.broken == nil {
		a.leases = leases{map[*planner.File]*os.File{}, map[*planner.File]bool{}, make(chan os.Signal, 1)}
		signal.Notify(a.leases.broken, unix.SIGIO)
		go a.yieldToWriters(a.leases.broken)
	}
	file, err := os.Open(f.Object.Handle)
	if err == nil {
		if _, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
			file.Close()
			file = nil
		}
	}
	if errors.Is(err, unix.EAGAIN) && a.leases.writing[f] || a.planner.Files.Rewritten(f.Object.Handle) {
		file.Close()
		return false
	}
	// Without a lease, the probes go once the file is seen to have changed.
	a.leases.held[f] = file
	delete(a.leases.writing, f)
	return true
}

func (a *Armer) yieldToWriters(broken <-chan os.Signal) {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case _, open := <-broken:
			if !open {
				return
			}
		case <-retry:
		}
		a.mu.Lock()
		if retry = nil; !a.stopped && a.checkLeases() {
			retry = time.After(20 * time.Millisecond)
		}
		a.mu.Unlock()
	}
}

// checkLeases takes the probes out of each file that has a writer, and puts them
// back if the writer has left it as it was. It reports whether a writer is left.
func (a *Armer) checkLeases() (writing bool) {
	again := false
	for f := range a.leases.writing {
		if a.planner.Files.Rewritten(f.Object.Handle) {
			delete(a.leases.writing, f)
			again = again || a.everyone != nil // The write may have been one container's, and others still have the file.
		} else if a.lease(f) {
			again = true
		}
	}
	if again {
		a.rearm()
	}
	for f, file := range a.leases.held {
		if file == nil {
			continue
		}
		if kind, _ := unix.FcntlInt(file.Fd(), unix.F_GETLEASE, 0); kind != unix.F_RDLCK {
			a.remove(f)
			a.leases.writing[f] = true
		}
	}
	return len(a.leases.writing) > 0
}

// remove takes all probes out of a file, and gives up its lease.
func (a *Armer) remove(f *planner.File) {
	for key, u := range a.units {
		if key.file == f && u != nil {
			for _, program := range u.programs() {
				program.Remove()
			}
		}
	}
	for _, p := range a.scope() {
		p.links = slices.DeleteFunc(p.links, func(l *link) bool { return l.file == f })
		p.muted = slices.DeleteFunc(p.muted, func(u *unit) bool { return u.file == f })
	}
	a.leases.held[f].Close() // It may be nil.
	delete(a.leases.held, f)
}

// removeRewritten covers for the files that take no lease.
func (a *Armer) removeRewritten() {
	for f, file := range a.leases.held {
		if file == nil && a.planner.Files.Rewritten(f.Object.Handle) {
			a.remove(f)
		}
	}
}

// rearm gives every process the probes that it lacks.
func (a *Armer) rearm() {
	for _, p := range a.processes {
		a.look(p)
		a.settle(p, false)
	}
	if a.everyone == nil {
		return
	}
	for _, p := range a.allRunning() {
		for _, m := range p.code {
			a.armMapped(&m)
		}
	}
}

func (l *leases) close() {
	for _, file := range l.held {
		file.Close()
	}
	if l.broken != nil {
		signal.Stop(l.broken)
		close(l.broken)
	}
}
