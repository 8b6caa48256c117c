package attach

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/procwatch"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// CatchUp acts on every change and notice so far.
func (a *Armer) CatchUp() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
}

func (a *Armer) catchUp() {
	// Notices are taken first, so that the changes before each are all there.
	notices, changes := a.engine.Notices(), a.follower.Changes()
	if a.stopped {
		changes = nil
	}
	for _, c := range changes {
		a.changed(c)
	}
	for _, c := range changes {
		// New mappings come in bursts, and need one look. A held process that has
		// made some will wait in its loader, but its new child will not.
		if p := a.processes[c.PID]; p != nil && len(p.recent) > 0 && (p.forkedAmidLoad || !a.willWait(p)) {
			a.lookLate(p)
		}
	}
	for _, n := range notices {
		a.noticed(n)
	}
}

// lookLate arms what a running process has mapped. A child misses nothing in a
// library that its parent is still loading, since that thread waits.
func (a *Armer) lookLate(p *process) {
	harmless := p.forkedAmidLoad && a.willWait(p)
	a.look(p)
	p.unheld = false // Such a library may not be on the loader's list yet.
	a.settle(p, harmless)
}

func (a *Armer) changed(c procwatch.Change) {
	p := a.processes[c.PID]
	if p != nil && c.Kind == event.Map {
		p.code[c.Mapping.Handle] = *c.Mapping
	}
	switch {
	case a.everyone != nil && c.Kind == event.Map:
		a.armMapped(c.Mapping)
	case c.Kind == event.Fork && p == nil && a.processes[c.Parent] != nil:
		a.forked(a.processes[c.Parent], c)
	case p == nil:
	case c.MainOnly:
		a.checkMainThread(p)
	case c.Kind == event.Exit:
		if len(p.recent) > 0 { // Only to count what was missed.
			a.lookLate(p)
		}
		a.engine.Exited(int(p.pid))
		delete(a.processes, p.pid)
	case c.Kind == event.Exec:
		a.execed(p, c)
	case c.Kind == event.Map:
		if !slices.ContainsFunc(p.recent, func(m *event.Mapping) bool { return m.Handle == c.Mapping.Handle }) {
			p.recent = append(p.recent, c.Mapping)
		}
	}
}

// armMapped arms, for all processes, a file that one of them has mapped.
func (a *Armer) armMapped(m *event.Mapping) {
	if o := (proc.Object{Mapping: *m}); a.planner.IsNative(&o) {
		a.armEveryone(a.planner.Choose([]proc.Object{o}))
		a.settle(a.everyone, false)
	}
}

func (a *Armer) forked(parent *process, c procwatch.Change) {
	p := &process{
		pid: c.PID, code: maps.Clone(parent.code), muted: slices.Clone(parent.muted),
		recent: slices.Clone(parent.recent), forkedAmidLoad: len(parent.recent) > 0,
	}
	a.processes[p.pid] = p
	a.engine.Forked(int(parent.pid), int(p.pid), c.Time)
	for _, u := range p.muted {
		u.mute(p)
	}
	for _, hasProbes := range []bool{true, false} { // Probes are the more urgent.
		for _, l := range parent.links {
			if hasProbes == (l.plan != nil) {
				gained := p.gained
				// It lacks such a link only if it began while a thread of its parent waited for it.
				if a.attach(p, l.unit, l.mapped); l.inherited && a.options.Hold {
					p.gained = gained
				}
			}
		}
	}
	if p.gained && a.notInherited != nil {
		a.planner.Say("note: new children are armed late: " + a.notInherited.Error())
	}
	a.settle(p, false)
}

// execed makes links again if need be. A process's own belong to its main thread,
// which another thread's exec ends. Inherited ones are perf events, which a change
// of user ends.
func (a *Armer) execed(p *process, c procwatch.Change) {
	p.leaderless, p.changesUser, p.forkedAmidLoad = false, false, false
	clear(p.code)
	a.dropSemaphores(p)
	for _, l := range p.links {
		if c.ChangedUser && l.inherited {
			l.mute(p)
			l.inherited, p.gained = false, p.gained || l.hasProbes()
			a.attachOwn(p, l)
		}
	}
	if !c.ByMain {
		a.relink(p, false)
	}
	a.settle(p, false)
}

// relink makes a process's own links again. The old ones must be gone first,
// since they would fire at the breakpoints of the new ones.
func (a *Armer) relink(p *process, sameImage bool) {
	for _, l := range p.links {
		if l.inherited {
			continue
		}
		for _, program := range l.programs() {
			program.Detach(int(p.pid))
		}
		l.mapped, p.gained = l.mapped && sameImage, p.gained || l.hasProbes()
		a.attachOwn(p, l)
	}
}

// noticed acts on a notice, and lets its thread go on.
func (a *Armer) noticed(n engine.Notice) {
	p := cmp.Or(a.everyone, a.processes[n.PID])
	switch {
	case p == nil || a.stopped:
		a.engine.Resume(n)
		return
	case n.Tag > loaderTag:
		a.resolved(p, n.PID, a.resolvers[n.Tag-1], addr.Runtime(n.Values[0]))
	case n.Tag == execTag:
		a.beforeExec(p, n.TID, addr.Runtime(n.Values[0]))
	case n.Tag == protectTag:
		a.restoreRange(p, addr.Runtime(n.Values[0]), n.Values[1])
	default:
		if a.options.Unloads {
			a.follower.Refresh(p.pid)
		}
		a.look(p)
	}
	a.settle(p, a.engine.Resume(n))
}
