package attach

import (
	"maps"
	"slices"
	"time"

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
	gained := make([]chan bool, len(notices))
	for i, n := range notices {
		if gained[i] = make(chan bool, 1); n.Spinning {
			go a.interrupt(n, gained[i])
		}
	}
	for _, c := range changes {
		a.changed(c)
	}
	for _, c := range changes {
		// New mappings come in bursts, and need one look. A held process that has
		// made some will pause in its loader, but its new child will not.
		if p := a.processes[c.PID]; p != nil && len(p.recent) > 0 && (!p.held || c.Kind == event.Fork) {
			a.look(p)
			a.settle(p, p.held)
		}
	}
	for i, n := range notices {
		gained[i] <- a.noticed(n)
	}
}

// interrupt pauses a thread that waits for that, unless it has given up.
func (a *Armer) interrupt(n engine.Notice, gained <-chan bool) {
	const patience = 200 * time.Millisecond // As in package bpfgen.
	inTime := func() bool { return time.Duration(a.options.Now()-n.Time) < patience }
	if inTime() {
		a.options.Interrupt(n.TID)
	}
	if !inTime() && <-gained {
		a.late.Add(1)
	}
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
		a.forked(a.processes[c.Parent], c.PID)
	case p == nil:
	case c.MainOnly:
		a.checkMainThread(p)
	case c.Kind == event.Exit:
		if len(p.recent) > 0 && !p.held { // Only to count what was missed.
			a.look(p)
			a.settle(p, false)
		}
		a.engine.Detach(int(p.pid))
		delete(a.processes, p.pid)
	case c.Kind == event.Exec && !p.held: // A held one will pause.
		a.execed(p, c.ByMain)
	case c.Kind == event.Map && (!p.held || p.watchesLoader()):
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

func (a *Armer) forked(parent *process, pid int32) {
	p := &process{pid: pid, held: parent.held, recent: slices.Clone(parent.recent), code: maps.Clone(parent.code)}
	a.processes[pid] = p
	for _, hasProbes := range []bool{true, false} { // Probes are the more urgent.
		for _, l := range parent.links {
			if hasProbes == (l.plan != nil) {
				a.attach(p, l.unit, l.mapped)
			}
		}
	}
	a.settle(p, p.held)
}

// execed makes a process's links again if need be: they belong to the main
// thread, which another thread's exec ends. The old ones must be gone first,
// since they would fire at the breakpoints of the new ones.
func (a *Armer) execed(p *process, byMain bool) {
	p.leaderless = false
	a.dropSemaphores(p)
	if !byMain {
		a.relink(p, false)
		a.settle(p, p.held)
	}
}

func (a *Armer) relink(p *process, sameImage bool) {
	links := p.links
	a.engine.DetachNow(int(p.pid))
	p.links = nil
	for _, l := range links {
		a.attach(p, l.unit, sameImage && l.mapped)
	}
}

// noticed acts on a notice, and reports whether that armed anything.
func (a *Armer) noticed(n engine.Notice) (gained bool) {
	p := a.processes[n.PID]
	if p != nil && p.held || a.stopped {
		a.paused[n.TID] = pause{p, n.Tag == loaderTag}
	}
	if a.everyone != nil {
		p = a.everyone
	}
	switch {
	case p == nil || a.stopped:
		return false
	case n.Tag > loaderTag:
		a.resolved(p, n.PID, a.resolvers[n.Tag-1], addr.Runtime(n.Values[0]))
	default:
		if a.options.Unloads {
			a.follower.Refresh(p.pid)
		}
		a.look(p)
	}
	gained = p.gained
	a.settle(p, p.held)
	return gained
}
