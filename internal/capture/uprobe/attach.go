package uprobe

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
)

var errDetached = errors.New("the probes have been removed for good")

// Attach arms all of the program's probes, or none, in one process and all its
// threads. path must open the very file that the process has mapped or will
// map. A pid of 0 means every process but this one.
//
// Attaching twice gives every event twice. If the process is gone, the error
// is unix.ESRCH.
func (p *Program) Attach(path string, pid int) error {
	return p.attach(path, pid, p.probes, func(l links) error {
		p.attached[pid] = append(p.attached[pid], l...)
		return nil
	})
}

// attach makes links and, with the engine's lock held, hands them to keep.
func (p *Program) attach(path string, pid int, probes []lower.Probe, keep func(links) error) error {
	e := p.engine
	e.mu.Lock()
	if e.stopping {
		e.mu.Unlock()
		return errDetached
	}
	e.busy.Add(1)
	e.mu.Unlock()
	defer e.busy.Done()
	defer e.mayBlock()()

	l, err := p.link(path, pid, probes)
	if err == nil {
		e.mu.Lock()
		if err = errDetached; !e.stopping {
			err = keep(l)
		}
		e.mu.Unlock()
	}
	if err != nil {
		l.close()
	}
	return err
}

// link returns the links that it made, even if it then fails.
func (p *Program) link(path string, pid int, probes []lower.Probe) (made links, err error) {
	if !p.engine.multiLinks && len(probes) > MaxPerfEvents {
		return nil, fmt.Errorf("%s needs %d uprobes, and without multi-uprobe links sonde sets at most %d, because each takes "+
			"up to 0.1 s to remove\n  name fewer functions, or see `sonde doctor`", p.object, len(probes), MaxPerfEvents)
	}
	loaded, err := p.forLinks()
	if err != nil {
		return nil, err
	}
	if pid != 0 {
		probes = slices.Clone(probes)
		for i := range probes {
			probes[i].Cookie = bpfgen.ProcessCookie(probes[i].Cookie, pid)
		}
	}
	for len(probes) > 0 {
		n, fd := 1, 0
		if p.engine.multiLinks {
			for n < len(probes) && probes[n].Return == probes[0].Return {
				n++
			}
			fd, err = multiLink(loaded, path, pid, probes[:n])
		} else {
			fd, err = perfLink(loaded, path, pid, probes[0])
		}
		if err != nil {
			return made, explainLink(p.object, err)
		}
		made, probes = append(made, fd), probes[n:]
	}
	return made, nil
}

// NeedsMainThread reports whether probes that Attach has set stop firing when
// the process's first thread exits. A perf event belongs to that thread, and
// before Linux 6.12 a link knows the process by that thread's memory.
func (e *Engine) NeedsMainThread() bool {
	return !e.multiLinks || !plantarget.HostUprobe(false).Since(6, 12)
}

type fileID struct{ device, inode uint64 }

// filteredLinks cover every process that maps a file, and let some through.
type filteredLinks struct {
	links
	number uint32
	pids   map[int]bool
}

// AttachFiltered is Attach for a process whose first thread has exited, which
// the kernel no longer matches by its ID. Every process that maps the file then
// pays for its hits, and the program drops those of the others.
func (p *Program) AttachFiltered(path string, pid int) error { return p.cover(path, pid, true) }

// Anchor keeps the breakpoints that Attach has set, once the process's first
// thread has exited. The kernel would otherwise take them out as soon as any
// other probe on the same instruction is removed. It costs what AttachFiltered does.
func (p *Program) Anchor(path string, pid int) error { return p.cover(path, pid, false) }

// cover keeps links for every process on behalf of one, whose hits may pass.
func (p *Program) cover(path string, pid int, pass bool) error {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return explainLink(p.object, err)
	}
	e, id := p.engine, fileID{st.Dev, st.Ino}
	admit := func(f *filteredLinks) error {
		if pass {
			if err := e.filter.Put(bpfgen.FilterKey{Filter: f.number, PID: uint32(pid)}, uint8(0)); err != nil {
				return fmt.Errorf("cannot trace more than %d processes whose first thread has exited: %w", maxFiltered, err)
			}
		}
		f.pids[pid], p.filtered[id] = true, f
		return nil
	}
	e.filtering.Lock()
	defer e.filtering.Unlock()
	e.mu.Lock()
	if f := p.filtered[id]; f != nil {
		defer e.mu.Unlock()
		return admit(f)
	}
	e.filters++
	number := e.filters
	e.mu.Unlock()

	probes := slices.Clone(p.probes)
	for i := range probes {
		probes[i].Cookie = bpfgen.FilterCookie(probes[i].Cookie, number)
	}
	return p.attach(path, 0, probes, func(l links) error { return admit(&filteredLinks{l, number, map[int]bool{}}) })
}

// release forgets a process, and returns the links that only it needed. The
// engine's lock must be held.
func (p *Program) release(pid int) links {
	l := p.attached[pid]
	delete(p.attached, pid)
	for id, f := range p.filtered {
		if !f.pids[pid] {
			continue
		}
		delete(f.pids, pid)
		_ = p.engine.filter.Delete(bpfgen.FilterKey{Filter: f.number, PID: uint32(pid)}) // It is not there for an anchor.
		if len(f.pids) == 0 {
			l = append(l, f.links...)
			delete(p.filtered, id)
		}
	}
	return l
}

// Detach removes what Attach has set in a process, and returns when it is gone.
func (p *Program) Detach(pid int) {
	p.engine.mu.Lock()
	l := p.release(pid)
	p.engine.closeNow(l.close)
}

// Remove takes the probes out of every process, and returns when they are gone.
func (p *Program) Remove() {
	p.engine.mu.Lock()
	p.engine.closeNow(p.releaseAll())
}

// closeNow drops the engine's lock, and runs a function that removes probes.
func (e *Engine) closeNow(remove func()) {
	e.busy.Add(1)
	e.mu.Unlock()
	defer e.busy.Done()
	defer e.mayBlock()()
	remove()
}

// releaseAll returns a function that removes the probes from every process. The
// engine's lock must be held, but not for that function.
func (p *Program) releaseAll() (remove func()) {
	all, unfollow := slices.Concat(slices.Collect(maps.Values(p.attached))...), p.unfollow()
	for _, f := range p.filtered {
		all = append(all, f.links...)
	}
	clear(p.attached)
	clear(p.filtered)
	return func() {
		var both sync.WaitGroup
		both.Go(all.close)
		unfollow()
		both.Wait()
	}
}

// Exited starts to free what was kept for a process that has ended, or whose
// perf events the kernel has taken away.
func (e *Engine) Exited(pid int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var l links
	for _, p := range e.programs {
		if l = append(l, p.release(pid)...); p.inherited != nil {
			l = append(l, p.inherited.forget(e, pid)...)
		}
	}
	if len(l) > 0 {
		e.busy.Go(l.close)
	}
}

// DetachAll ends the recording at one instant, and returns when no probe is
// left. The events up to then can still be drained. Nothing can be attached
// afterwards.
func (e *Engine) DetachAll() {
	e.mu.Lock()
	e.stopping = true
	if e.counters != nil {
		e.counter(lower.Stopped).Store(1)
		e.counter(lower.WaitUntil).Store(0)
	}
	for _, p := range e.programs {
		e.busy.Go(p.releaseAll())
	}
	e.mu.Unlock()
	e.busy.Wait()
	e.detached.Store(true)
	e.Wake()
}
