package attach

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/planner"
)

// watchWrites takes the probes for every process out of a file as soon as it is
// written to, as by cp. They would stay at their offsets in whatever code comes
// next, and no hold keeps a process from running that. Without inotify, they go
// only once the file is mapped again.
func (a *Armer) watchWrites(f *planner.File) {
	if a.writes == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return
		}
		a.writes, a.writesFD = os.NewFile(uintptr(fd), "inotify"), fd
		go a.followWrites(a.writes)
	}
	_, _ = unix.InotifyAddWatch(a.writesFD, f.Object.Handle, unix.IN_MODIFY)
}

func (a *Armer) followWrites(writes *os.File) {
	for events := make([]byte, 4096); ; {
		if _, err := writes.Read(events); err != nil {
			return
		}
		a.mu.Lock()
		if !a.stopped {
			a.dropRewritten()
		}
		a.mu.Unlock()
	}
}

func (a *Armer) dropRewritten() {
	before := len(a.everyone.links)
	a.everyone.detach(func(l *link) bool { return a.planner.Files.Rewritten(l.file.Object.Handle) })
	if len(a.everyone.links) == before {
		return
	}
	// The write may have been one container's, and the others still have the file.
	for _, p := range a.allRunning() {
		for _, m := range p.code {
			a.armMapped(&m)
		}
	}
}
