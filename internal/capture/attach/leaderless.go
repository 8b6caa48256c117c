package attach

import (
	"fmt"
	"math"

	"github.com/sonde-trace/sonde/internal/capture/proc"
)

// checkMainThread makes links that cover every process take over from a
// process's own, if its main thread has exited. It has not if the whole process
// is ending, or another thread is making an exec.
func (a *Armer) checkMainThread(p *process) {
	if p.leaderless {
		return
	}
	target, err := proc.Open(p.pid)
	if err != nil {
		return
	}
	defer target.Close()
	if p.leaderless = target.OutlivesMainThread(); !p.leaderless {
		return
	}
	if a.engine.NeedsMainThread() {
		a.relink(p, true)
	} else {
		a.anchor(p)
	}
	a.settle(p, false)
}

// anchor leaves out the links that only watch for catches, as watchCatches does.
func (a *Armer) anchor(p *process) {
	for _, l := range p.links {
		if l.inherited || l.plan != nil && l.plan.Empty() {
			continue
		}
		l.filtered, p.gained = true, p.gained || a.lacksBreakpoint(p, l, math.MaxInt)
		for _, program := range l.programs() {
			a.fail(program.Anchor(l.file.Object.Handle, int(p.pid)))
		}
		a.noteFiltered(p, l)
	}
}

func (a *Armer) noteFiltered(p *process, l *link) {
	a.planner.Say(fmt.Sprintf("note: the main thread of pid %d has exited, so the probes in %s are set for every process "+
		"that maps it; the others pay for each hit, but are not traced", p.pid, l.file.Object.Path))
}
