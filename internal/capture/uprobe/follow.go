package uprobe

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/tracepoint"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

const (
	// forkTime bounds the time from when a child copies its parent's perf events
	// to when its fork is reported.
	forkTime = event.Time(50 * time.Millisecond)
	// maxThreads bounds the descriptors of one placement.
	maxThreads = 4096
)

// inherited is a program's probes in the form that children inherit.
type inherited struct {
	// filter is the number under which the filter map lists processes.
	filter  uint32
	define  func() error // makes events and links, once
	defined atomic.Bool
	events  []*tracepoint.Event
	links   links
	// pending counts the calls of place that are under way.
	pending sync.WaitGroup

	// These are guarded by the engine's lock.
	placements map[int][]*placement // by process
	muted      map[int]bool
	promotions map[int]*promotion
}

// placement is the perf events on one process's threads. Its descendants have
// copies, which last only as long as the originals.
type placement struct {
	fds   links
	since event.Time // from when every thread had one
	users int
}

// Follow is Attach for a process and all that it starts from now on. It reports
// whether the process has had the probes since its fork. With hurry, it does not
// wait long for the kernel. After an error the process has none of these probes,
// and Attach may still work.
func (p *Program) Follow(path string, pid int, hurry bool) (had bool, err error) {
	e := p.engine
	if err := e.CanFollow(); err != nil {
		return false, err
	}
	if len(p.probes) > tracepoint.MaxSites {
		return false, fmt.Errorf("children inherit at most %d uprobes in a file, and %s has %d", tracepoint.MaxSites, p.object, len(p.probes))
	}
	e.mu.Lock()
	if e.stopping {
		e.mu.Unlock()
		return false, errDetached
	}
	if p.inherited == nil {
		e.filters++
		in := &inherited{filter: e.filters, placements: map[int][]*placement{}, muted: map[int]bool{}, promotions: map[int]*promotion{}}
		in.define, p.inherited = sync.OnceValue(func() error { return p.define(in, path) }), in
	}
	in := p.inherited
	if in.muted[pid] {
		e.mu.Unlock()
		return false, engine.ErrBusy
	}
	if len(in.placements[pid]) > 0 {
		defer e.mu.Unlock()
		return true, nil
	}
	in.admit(e, pid, true)
	done := p.place(in, pid)
	e.mu.Unlock()

	var timeout <-chan time.Time
	if hurry {
		timeout = time.After(patience / 4)
	}
	select {
	case err = <-done:
	case <-timeout: // The placement goes on, for the sake of children.
		err = engine.ErrBusy
	}
	if err != nil {
		p.Mute(pid)
	}
	return false, err
}

// define makes the events, with the one for returns first.
func (p *Program) define(in *inherited, path string) error {
	loaded, err := p.forEvents()
	if err != nil {
		return err
	}
	group, _ := p.engine.group() // Follow has checked.
	for _, isReturn := range []bool{true, false} {
		probes := slices.DeleteFunc(slices.Clone(p.probes), func(probe lower.Probe) bool { return probe.Return != isReturn })
		if len(probes) == 0 {
			continue
		}
		ev, err := group.Define(path, probes)
		if err != nil {
			return err
		}
		in.events = append(in.events, ev)
		link, err := eventLink(loaded, ev.FD, bpfgen.EventCookie(isReturn, in.filter))
		if err != nil {
			return err
		}
		in.links = append(in.links, link)
	}
	in.defined.Store(true)
	return nil
}

// place starts to give a process a placement of its own. The engine's lock must be held.
func (p *Program) place(in *inherited, pid int) <-chan error {
	e, done := p.engine, make(chan error, 1)
	own := &placement{since: 1<<63 - 1, users: 2} // The process may end before this has.
	in.placements[pid] = append(in.placements[pid], own)
	in.pending.Go(func() {
		var fds links
		err := in.define()
		if err == nil {
			fds, err = in.placeThreads(pid, !e.options.NoChildren)
		}
		e.mu.Lock()
		if own.fds = fds; err == nil {
			own.since = e.now()
		}
		unused := own.drop()
		e.mu.Unlock()
		done <- err
		unused.close()
	})
	return done
}

// placeThreads returns the descriptors that it opened, even if it then fails.
func (in *inherited) placeThreads(pid int, children bool) (fds links, err error) {
	target, err := proc.Open(int32(pid))
	if err != nil {
		return nil, unix.ESRCH
	}
	defer target.Close()
	threads := 0
	for tids := range target.NewThreads { // Those that also inherit an event do not hit twice.
		if threads += len(tids); threads > threadLimit() {
			return fds, fmt.Errorf("pid %d has more than %d threads", pid, threadLimit())
		}
		for _, tid := range tids {
			for _, ev := range in.events {
				if fd, err := ev.Place(int(tid), children); err == nil {
					fds = append(fds, fd)
				} else if !errors.Is(err, unix.ESRCH) {
					return fds, err
				}
			}
		}
	}
	if len(fds) == 0 {
		return nil, unix.ESRCH
	}
	return fds, nil
}

func threadLimit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It cannot fail.
	return int(min(maxThreads, limit.Cur/16))
}

// drop returns the descriptors if it was called for the last user.
func (pl *placement) drop() links {
	if pl.users--; pl.users > 0 {
		return nil
	}
	return pl.fds
}

// Forked records that a child has what its parent had at a time.
func (e *Engine) Forked(parent, child int, at event.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.programs {
		in, sure := p.inherited, false
		if in == nil {
			continue
		}
		for _, pl := range in.placements[parent] {
			if pl.since < at {
				pl.users++
				in.placements[child], sure = append(in.placements[child], pl), pl.since < at-forkTime
			}
			if sure {
				break
			}
		}
		if len(in.placements[child]) > 0 && !sure {
			p.place(in, child)
		}
	}
	e.forks.Add(1)
	e.promote(parent)
}

// Mute drops the hits of a process at the probes that Follow has set or that it
// has inherited, until it exits. They cannot be taken from one process alone.
func (p *Program) Mute(pid int) {
	e := p.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if in := p.inherited; in != nil {
		in.muted[pid] = true
		in.admit(e, pid, false)
	}
}

// admit says whether a process's hits count. With no children it takes a list of
// those that do, since the child of a vfork shares its parent's breakpoints.
func (in *inherited) admit(e *Engine, pid int, counts bool) {
	if key := (bpfgen.FilterKey{Filter: in.filter, PID: uint32(pid)}); counts == e.options.NoChildren {
		_ = e.filter.Put(key, uint8(0)) // It has room for more processes than sonde has descriptors.
	} else {
		_ = e.filter.Delete(key) // It need not be there.
	}
}

// forget returns the descriptors that only a process needed. The engine's lock must be held.
func (in *inherited) forget(e *Engine, pid int) (unused links) {
	for _, pl := range in.placements[pid] {
		unused = append(unused, pl.drop()...)
	}
	if in.muted[pid] || e.options.NoChildren {
		in.admit(e, pid, !e.options.NoChildren)
	}
	if last := in.promotions[pid]; last != nil {
		unused = append(unused, last.fds...)
	}
	delete(in.promotions, pid)
	delete(in.placements, pid)
	delete(in.muted, pid)
	return unused
}

// unfollow returns a function that removes the probes from all processes. The
// engine's lock must be held, but not for that function.
func (p *Program) unfollow() (remove func()) {
	in := p.inherited
	if p.inherited = nil; in == nil {
		return func() {}
	}
	return func() {
		in.pending.Wait()
		var fds links
		p.engine.mu.Lock()
		processes := len(in.placements)
		for _, pid := range slices.Collect(maps.Keys(in.placements)) {
			fds = append(fds, in.forget(p.engine, pid)...)
		}
		p.engine.mu.Unlock()
		// For each process that loses its event, the kernel checks each site in every
		// process, unless an event covers them all. Past this product that takes seconds.
		const slow = 2 << 20
		var everywhere links
		for _, ev := range in.events {
			if processes*processes*(len(p.probes)+processes/64) < slow {
				break
			}
			if fd, err := ev.PlaceEverywhere(); err == nil {
				everywhere = append(everywhere, fd)
			}
		}
		for _, fd := range slices.Concat(fds, everywhere, in.links) {
			unix.Close(fd)
		}
		for _, ev := range in.events {
			ev.Close()
		}
	}
}

// CanFollow returns why Follow cannot work, or nil.
func (e *Engine) CanFollow() error {
	_, err := e.group()
	return err
}

func (e *Engine) newGroup() (*tracepoint.Group, error) {
	if !e.options.Follow {
		return nil, errors.New("every process is traced")
	}
	if task, err := e.taskLayout(); err != nil || !task.HasEvents() {
		return nil, errNoEventTypes
	}
	return tracepoint.NewGroup()
}

var errNoEventTypes = errors.New("the kernel's types of uprobe events cannot be read")
