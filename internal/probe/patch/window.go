package patch

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/object/isa"
)

// A window is a run of moved instructions. Control that comes from another moved
// instruction, or from a jump that is aimed anew, goes straight to the copy. For
// any other way in, the instruction needs a jump at its old address, which
// overwrites the instructions after it; so those must have moved and need none.
//
// Moving more never adds to what an instruction already moved needs. A site that
// has been placed therefore stays right, whatever is done for later ones.

// effort bounds the means that an attempt may use. Each is tried in turn.
type effort uint8

const (
	plain    effort = iota // move the instructions before or after the site
	waysIn                 // also the jumps that lead among them
	costly                 // also calls, and the instructions that need a guard
	islanded               // also use short jumps to long ones nearby
	never
)

// The bounds of one attempt: on instructions moved, and on how far moving one leads to moving others.
const (
	maxSteps = 400
	maxDepth = 12
)

// intercept makes every way to an instruction pass through a trampoline.
func (p *planner) intercept(f *function, i int, hook Hook) bool {
	if hook == Enter && !p.divertLoops(f, i) {
		return false
	}
	if f.is(i, moved) {
		return true
	}
	byMoving := func() bool { return p.move(f, i) && p.connect(f, i, maxDepth) }
	byEdges := func() bool { return p.divert(f, i, maxDepth) }
	switch {
	case hook == Exit && f.Insts[i].Flow == isa.Branch:
		return byMoving()
	case p.machine.prefersEdges(f.Func, i):
		return p.try(byEdges) || byMoving()
	}
	return p.try(byMoving) || byEdges()
}

// divertLoops makes the function's own jumps to its entry pass by the Enter hook.
func (p *planner) divertLoops(f *function, i int) bool {
	for source := range f.Sources(i) {
		if f.Go != nil && !f.callsBetween(i, source) && !p.stays(f, source) {
			return p.blocked("a loop starts there that Go could no longer preempt")
		}
	}
	return p.divertSources(f, i, maxDepth)
}

func (f *function) callsBetween(first, last int) bool {
	for i := first; i < last; i++ {
		if f.Insts[i].Flow == isa.Call {
			return true
		}
	}
	return false
}

// stays keeps an instruction of the straight run up to a jump at its old address, for good.
func (p *planner) stays(f *function, jump int) bool {
	for i := jump; f.FallsInto(i) && !f.HasSources(i); i-- {
		const clearance = 3 // instructions that the jump may need for its own window
		if jump-i >= clearance-1 && !f.is(i-1, moved) {
			p.set(f, i-1, anchored)
			return true
		}
	}
	return false
}

// needsJump reports whether control can come to an instruction at its old address.
func (p *planner) needsJump(f *function, i int) bool {
	if f.Pinned(i) || f.FallsInto(i) && !f.is(i-1, moved) || f.preempts(i) {
		return true
	}
	for source := range f.Sources(i) {
		if !p.isDiverted(f, source) {
			return true
		}
	}
	return false
}

func (p *planner) isDiverted(f *function, jump int) bool {
	return f.is(jump, moved) || p.machine.isLong(f.Func, jump) && p.fixed(f, jump) == ""
}

func (p *planner) blocked(format string, args ...any) bool {
	if p.why == "" && p.effort == never-1 {
		p.why = fmt.Sprintf(format, args...)
	}
	return false
}

// move marks an instruction as moved. The caller must then connect it, or divert all ways to it.
func (p *planner) move(f *function, i int) bool {
	if f.is(i, moved) {
		return true
	}
	if p.steps--; p.steps < 0 {
		return false
	}
	needs, reason := plain, p.fixed(f, i)
	switch {
	case reason != "":
		needs = never
	case f.Unused(i):
	case f.is(i, anchored):
		needs, reason = never, "Go could no longer preempt its loop"
	case f.IsSyscall(i) && f.is(i, watched):
		needs = costly
	case f.IsSyscall(i):
		needs, reason = never, "a thread that waits in a system call may be unwound"
	case f.Insts[i].Flow == isa.Stop:
		needs, reason = never, "the handler of a trap may know its address"
	default:
		needs, reason = p.machine.mobility(f.Func, i)
	}
	if needs > p.effort {
		return p.blocked("the instruction at %#x cannot move, since %s", f.Addr(i), reason)
	}
	p.set(f, i, moved)
	return true
}

// connect sees to it that all ways to a moved instruction reach its copy.
func (p *planner) connect(f *function, i, depth int) bool {
	return !p.needsJump(f, i) ||
		p.try(func() bool { return p.clear(f, i, p.machine.jumpSize(), depth) }) ||
		p.try(func() bool { return p.divert(f, i, depth) }) ||
		p.effort >= islanded && p.try(func() bool { return p.useIsland(f, i, depth) })
}

// clear makes room for size bytes at a moved instruction.
func (p *planner) clear(f *function, i, size, depth int) bool {
	if p.islands.overlap(f.Addr(i), size) {
		return p.blocked("another site has taken the room")
	}
	end := i + 1
	for room := int(f.Insts[i].Size); room < size; end++ {
		if end == len(f.Insts) {
			return p.blocked("the function ends at %#x", f.End)
		}
		if f.Pinned(end) || f.preempts(end) {
			return p.blocked("control may come to %#x from elsewhere", f.Addr(end))
		}
		if !p.move(f, end) {
			return false
		}
		room += int(f.Insts[end].Size)
	}
	for j := i + 1; j < end; j++ {
		if !p.divertSources(f, j, depth) {
			return false
		}
	}
	return true
}

// divert makes all ways to an instruction come from trampolines.
func (p *planner) divert(f *function, i, depth int) bool {
	if depth == 0 || f.Pinned(i) || f.preempts(i) {
		return p.blocked("control may come to %#x from elsewhere", f.Addr(i))
	}
	if f.FallsInto(i) && !f.is(i-1, moved) && (!p.move(f, i-1) || !p.connect(f, i-1, depth-1)) {
		return false
	}
	return p.divertSources(f, i, depth)
}

func (p *planner) divertSources(f *function, i, depth int) bool {
	const cost = maxDepth / 3 // of following a jump, against 1 for a step back
	for source := range f.Sources(i) {
		if p.isDiverted(f, source) {
			continue
		}
		if p.effort < waysIn || depth < cost {
			return p.blocked("the jump at %#x leads to %#x", f.Addr(source), f.Addr(i))
		}
		if !p.move(f, source) || !p.connect(f, source, depth-cost) {
			return false
		}
	}
	return true
}
