package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/attach"
	"github.com/sonde-trace/sonde/internal/capture/hold"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
)

// grip is a session's hold on its processes, which comes and goes.
type grip struct {
	session *Session

	mu     sync.Mutex // orders taking hold and letting go
	holder atomic.Pointer[hold.Holder]
	// commandStopped says that job control has stopped the held command.
	commandStopped atomic.Bool
}

// handler passes the holder's pauses to the armer.
type handler struct {
	*attach.Armer
	grip *grip
}

func (h handler) Stopped(tid int32, stopped bool) {
	if child := h.grip.session.child; child != nil && child.PID == tid {
		h.grip.commandStopped.Store(stopped)
	}
}

func (h handler) Ended(tid int32) {
	if child := h.grip.session.child; child != nil && child.PID == tid {
		child.Wait()
	}
}

func (g *grip) seize(pid int32) error {
	holder := g.holder.Load()
	if holder == nil {
		holder = hold.Start(handler{g.session.armer, g}, hold.Options{Children: !g.session.config.NoFollow, Asks: uprobe.IsHoldSignal})
		g.holder.Store(holder)
	}
	target, err := proc.Open(pid)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := holder.Seize(target); err != nil {
		return fmt.Errorf("cannot hold %s: %w", target, err)
	}
	return nil
}

// seizeCommand holds the command, if that is wanted and possible.
func (g *grip) seizeCommand(path string) (held bool, err error) {
	c := &g.session.config
	switch {
	case c.Hold == HoldNever:
		return false, nil
	case c.Hold == HoldLaunched && losesPrivileges(path):
		err = fmt.Errorf("%s would lose its privileges under ptrace, so it is not held", path)
	default:
		err = g.seize(g.session.child.PID)
	}
	switch {
	case err == nil:
		return true, nil
	case c.Hold == HoldAlways:
		return false, fmt.Errorf("%w\n  leave out --hold", err)
	}
	g.letGo()
	c.Note(fmt.Sprintf("note: %v; its children and later libraries are armed late", err))
	return false, nil
}

// losesPrivileges reports whether a program is setuid, setgid or has
// capabilities, which the kernel ignores under a tracer that is not root.
func losesPrivileges(path string) bool {
	info, err := os.Stat(path)
	if err != nil || os.Geteuid() == 0 {
		return false
	}
	_, err = unix.Getxattr(path, "security.capability", nil)
	return err == nil || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0
}

// seizeAll holds every running process that is followed.
func (g *grip) seizeAll() (failure error) {
	const maxRounds = 8 // New children appear meanwhile.
	tried := map[int32]bool{}
	for round, again := 0, true; again && round < maxRounds; round++ {
		again = false
		for _, pid := range g.session.armer.Unheld() {
			if tried[pid] {
				continue
			}
			tried[pid], again = true, true
			if err := g.seize(pid); err == nil {
				g.session.armer.Seized(pid)
			} else if failure == nil && !errors.Is(err, proc.ErrGone) {
				failure = err
			}
		}
	}
	return failure
}

func (g *grip) interrupt(tid int32) {
	if holder := g.holder.Load(); holder != nil {
		holder.Interrupt(tid)
	}
}

// letGo reports whether there was a hold.
func (g *grip) letGo() bool {
	holder := g.holder.Swap(nil)
	if holder != nil {
		holder.Release()
		g.commandStopped.Store(false)
	}
	return holder != nil
}

func (g *grip) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.letGo()
}
