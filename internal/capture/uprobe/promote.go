package uprobe

import "github.com/sonde-trace/sonde/internal/core/grow"

// At each hit of an inherited probe, the kernel looks for the process in a list
// of all threads that have it, newest first. An old process would pay more with each
// child. So one that forks, or hits often, is given a new event at the front.

const (
	// promoteAfter is how many newer processes may get ahead of one.
	promoteAfter = 16
	// sampleEvery says how often a record's process is taken for one that hits often.
	sampleEvery = 64
)

// promotion is a process's latest events of one program.
type promotion struct {
	fds     links
	forks   uint64 // the engine's count when they were asked for
	pending bool
}

// promote moves a process to the front, if enough others may be ahead. The
// engine's lock must be held.
func (e *Engine) promote(pid int) {
	forks := e.forks.Load()
	for _, p := range e.programs {
		in := p.inherited
		if in == nil || len(in.placements) <= promoteAfter || len(in.placements[pid]) == 0 || !in.defined.Load() {
			continue
		}
		last := grow.Entry(&in.promotions, pid, func() *promotion { return new(promotion) })
		if last.pending || forks-last.forks < promoteAfter {
			continue
		}
		last.forks, last.pending = forks, true
		in.pending.Go(func() {
			var fds links
			for _, ev := range in.events {
				if fd, err := ev.PlaceOnce(pid); err == nil {
					fds = append(fds, fd)
				}
			}
			e.mu.Lock()
			if last.pending = false; in.promotions[pid] == last {
				last.fds, fds = fds, last.fds
			}
			e.mu.Unlock()
			fds.close()
		})
	}
}

// sample is called for every record of a process.
func (e *Engine) sample(pid int32) {
	if e.drain.records++; e.drain.records%sampleEvery == 0 && e.forks.Load() > promoteAfter && e.mu.TryLock() {
		e.promote(int(pid))
		e.mu.Unlock()
	}
}
