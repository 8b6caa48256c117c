package attach

import (
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// TakeOff removes some hits and calls from every process for good, and returns them
// with those that shared their instructions. Uprobes can be removed only together
// with the others of their link, so the rest are armed a second time first.
func (a *Armer) TakeOff(starts map[*plan.Start]bool) (all []*plan.Start) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, u := range slices.Collect(maps.Values(a.units)) {
		if u == nil || u.program == nil || a.stopped {
			continue
		}
		old := u.program
		rest, taken := old.Without(starts)
		if len(taken) == 0 {
			continue
		}
		if all, u.program = append(all, taken...), rest; rest != nil {
			a.armAgain(u, rest)
			a.catchUp() // for the children that began meanwhile
			rest.TakeOver()
		}
		old.Remove()
	}
	return all
}

// armAgain gives a program to each process that has a unit, in the way that it has that.
func (a *Armer) armAgain(u *unit, program engine.Program) {
	for _, p := range a.scope() {
		for _, l := range p.links {
			switch {
			case l.unit != u:
			case l.inherited:
				_, err := program.Follow(l.file.Object.Handle, int(p.pid), false)
				a.failUnlessGone(err)
			default:
				a.attachProgram(p, l, program)
			}
		}
	}
	for _, p := range a.scope() {
		if slices.Contains(p.muted, u) {
			program.Mute(int(p.pid))
		}
	}
}

// PIDs returns the traced processes, or nothing if all are.
func (a *Armer) PIDs() []int32 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.processes))
}
