package lower

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// fragment is the steps of one site. They end by going to done, which is bound
// when the sites of an instruction are put together.
type fragment struct {
	start, done label
	reads       bool
}

// fragment compiles one site.
func (c *compiler) fragment(s *plan.Site, exitOf *entryNeeds, body func(done label)) fragment {
	c.site.forget(0)
	clear(c.site.pieces)
	c.site.once = 0
	c.site.linked, c.site.exitOf, c.site.free, c.site.body, c.site.again = s.Linked, exitOf, FirstFreeCell, 0, c.site.again[:0]
	f, first := fragment{start: c.label(), done: c.label()}, c.label()
	c.bind(first)
	body(f.done)
	c.jump(f.done)
	c.bind(f.start)
	slices.Sort(c.site.again)
	for _, piece := range slices.Compact(c.site.again) {
		c.emit(step{kind: StepSet, dst: piece, n: Pending})
	}
	c.jump(first)
	f.reads = c.site.body > 0 || c.stacks
	return f
}

func (c *compiler) hit(h *plan.Hit) {
	if h.Semaphore != 0 {
		c.instruction(h.At, false).semaphore = h.Semaphore
	}
	if c.needs != nil && c.totalHit(h) {
		return
	}
	source := c.source(Source{Hit: h})
	c.start(&h.Start, source, func(done label) {
		c.checkRoots(&h.Start)(done)
		c.filter(h.Filter, done)
		c.value(h.Task)
		c.shapes(h.Fetches)
		c.copyStack()
		c.write(source, false, done)
		c.count(Lost)
	})
}

// start compiles the site of a hit or an entry, and its repeats.
func (c *compiler) start(s *plan.Start, source uint32, body func(done label)) {
	f := c.fragment(&s.Site, nil, func(done label) {
		if len(s.Repeats) > 0 {
			counts := c.label()
			c.key(c.value(s.Task), constant(0), source|repeatBit, counts)
			c.emit(step{kind: StepDelete, other: counts})
			c.jump(done)
			c.bind(counts)
		}
		c.guard(s.Guard, done)
		if s.Restart != nil {
			c.unlessRestarted(s.Restart, source, done)
		}
		body(done)
	})
	if r := s.Restart; r != nil {
		p := c.instruction(r.Passed.At, false)
		p.repeated = append(p.repeated, s)
		p.repeats = append(p.repeats, c.fragment(&r.Passed, nil, func(done label) {
			c.key(c.value(nil), c.value(r.PassedFrame), source|repeatBit, done)
			c.emit(step{kind: StepDelete, other: done})
		}))
	}
	p := c.instruction(s.At, false)
	p.starts = append(p.starts, compiledSite{fragment: f, start: s})
	for i := range s.Repeats {
		p = c.instruction(s.Repeats[i].At, false)
		p.repeated = append(p.repeated, s)
		c.repeat(&s.Repeats[i], s.Task, source)
	}
}

// unlessRestarted leaves a mark for the next pass, and goes to done if it finds its own.
func (c *compiler) unlessRestarted(r *plan.Restart, source uint32, done label) {
	first, counts := c.label(), c.label()
	state := c.value(r.State)
	c.key(c.value(nil), c.value(r.Frame), source|repeatBit, counts)
	c.emit(step{kind: StepTake, a: state, other: first})
	c.emit(step{kind: StepPut, a: state, other: done})
	c.jump(done)
	c.bind(first)
	c.emit(step{kind: StepPut, a: state, other: counts})
	c.bind(counts)
}

func (c *compiler) repeat(s *plan.Site, task *plan.Expr, source uint32) {
	if s.Task != nil {
		task = s.Task
	}
	p := c.instruction(s.At, false)
	p.repeats = append(p.repeats, c.fragment(s, nil, func(done label) {
		c.guard(s.Guard, done)
		c.key(c.value(task), constant(0), source|repeatBit, done)
		c.emit(step{kind: StepPut, a: constant(0), other: done})
	}))
}

func (c *compiler) watch(w *Watch) {
	source := c.source(Source{Watch: w})
	f := c.fragment(&w.Site, nil, func(done label) {
		c.guard(w.Site.Guard, done)
		c.filter(w.Site.Filter, done)
		c.shapes(w.Site.Fetches)
		if w.Hold {
			c.hold(source, done)
		}
		c.write(source, false, done)
		c.count(Lost)
	})
	p := c.instruction(w.Site.At, false)
	p.starts = append(p.starts, compiledSite{fragment: f, start: &plan.Start{}})
}

// hold writes the record and waits, and goes on if it cannot.
func (c *compiler) hold(source uint32, done label) {
	cannot, full := c.label(), c.label()
	c.key(constant(0), CellTime.operand(), 0, cannot)
	c.emit(step{kind: StepPut, a: constant(0), other: cannot})
	c.emit(step{kind: StepEmit, n: Tag(source, true), other: full})
	c.emit(step{kind: StepWait})
	c.emit(step{kind: StepDelete, other: done})
	c.jump(done)
	c.bind(full)
	c.emit(step{kind: StepDelete, other: cannot})
	c.bind(cannot)
}

func (c *compiler) key(task, frame operand, source uint32, failed label) {
	c.emit(step{kind: StepKey, a: task, b: frame, n: source, other: failed})
}

// write writes the record and goes to done. If the ring is full it goes on.
func (c *compiler) write(source uint32, marked bool, done label) {
	c.unlessFails(step{kind: StepEmit, n: Tag(source, marked)}, done)
}

func (c *compiler) count(which Counter) { c.emit(step{kind: StepCount, n: uint32(which)}) }

// copyStack adds the stack to the record: in one piece, or else as far as it goes.
func (c *compiler) copyStack() {
	if !c.stacks {
		return
	}
	read := step{kind: StepRead, flags: ReadStack, a: c.register(c.arch.SP()), b: CellStackRoom.operand(), n: MaxStack}
	end := c.label()
	c.unless(c.result(step{kind: StepTruth, a: c.result(read)}), IsUnknown, end)
	read.kind = StepPages
	c.result(read)
	c.bind(end)
}
