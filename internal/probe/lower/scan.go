package lower

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// scan is what the compiler knows while it works on a plan.Scan.
type scan struct {
	vars   Cell // the first of them
	rounds Cell // that are left
	// kept is the length of the record's body without what statements have read.
	kept    Cell
	outcome Cell
	// transient is the most bytes that one statement reads.
	transient int

	broken, gaveUp, end, afterLoop label
	yield                          func(words [2]operand)
}

// first computes the first word that a scan yields, and notes it with the outcome.
func (c *compiler) first(s *plan.Scan) operand {
	key, found, skip := c.value(s.Key(nil)), c.unavailable(), c.label()
	c.emit(step{kind: StepIf, a: key, b: key, other: skip})
	word := c.result(step{kind: StepSet})
	outcome := c.scan(s, func(words [2]operand) {
		c.move(found.cell, words[0])
		c.move(word.cell, words[0])
		c.stop(plan.Enough)
	})
	c.note(key, outcome, word)
	c.bind(skip)
	return found
}

// each notes what a scan yields, each followed by what the element's shape needs.
func (c *compiler) each(s plan.Each) {
	for _, x := range s.Scan.Inputs { // Which of them is unavailable decides the reason.
		c.cover(x)
	}
	key, skip := c.value(s.Scan.Key(s.Len)), c.label()
	last := c.binary(BinaryStep(plan.OpAdd), key, c.binary(StepMin, c.value(s.Len), constant(uint64(s.Max))))
	c.unless(c.binary(BinaryStep(plan.OpNe), key, last), 1, skip)
	next := c.newCell()
	c.move(next, key)
	outcome := c.scan(s.Scan, func(words [2]operand) {
		before, room, more := c.site.body, c.label(), c.label()
		c.unless(c.binary(BinaryStep(plan.OpLtU), CellEnd.operand(), constant(plan.MaxSiteBytes)), 0, room)
		c.stop(plan.Enough)
		c.bind(room)
		c.move(next, operand{next, 1})
		c.note(next.operand(), words[0], words[1])
		c.element(s, words)
		c.site.body = min(before+(c.site.body-before)*s.Max, plan.MaxSiteBytes+c.site.once)
		c.move(c.site.scan.kept, CellEnd.operand())
		c.emit(step{kind: StepIf, a: next.operand(), b: last, other: more})
		c.stop(plan.Enough)
		c.bind(more)
	})
	c.note(key, outcome, constant(0))
	c.bind(skip)
}

// element compiles the shape of an element. As at the start of a site, the pieces
// that several of its branches read are first made pending.
func (c *compiler) element(s plan.Each, words [2]operand) {
	own, outer := c.site.free, len(c.site.again)
	start, first, done := c.label(), c.label(), c.label()
	c.jump(start)
	c.bind(first)
	c.branch(func() {
		for i, item := range s.Item {
			c.site.computed[item] = words[i]
			c.site.trail = append(c.site.trail, fact{computed: item})
		}
		c.shape(s.Elem)
	})
	c.jump(done)
	c.bind(start)
	for _, piece := range slices.Compact(slices.Sorted(slices.Values(c.site.again[outer:]))) {
		if piece >= own {
			c.emit(step{kind: StepSet, dst: piece, n: Pending})
		}
	}
	c.jump(first)
	c.bind(done)
}

func (c *compiler) note(key, a, b operand) {
	c.emit(step{kind: StepNote, a: key, b: a, c: c.inCell(b).address()})
	c.reserve(NoteSize)
}

// scan compiles a scan whose inputs have been computed, and returns its outcome.
func (c *compiler) scan(s *plan.Scan, yield func(words [2]operand)) operand {
	state := &scan{rounds: c.newCell(), kept: c.newCell(), outcome: c.newCell(), vars: c.site.free, broken: c.label(), gaveUp: c.label(), end: c.label(), yield: yield}
	for range s.Vars {
		c.newCell()
	}
	for i, x := range s.Inputs {
		c.branch(func() { c.move(state.vars+Cell(i), c.value(x)) })
	}
	c.move(state.rounds, constant(uint64(s.Rounds)))
	c.move(state.kept, CellEnd.operand())
	outer := c.site.scan
	c.site.scan = state
	c.block(s.Body)
	c.stop(plan.Finished)
	c.bind(state.broken)
	c.stop(plan.Broken)
	c.bind(state.gaveUp)
	c.stop(plan.GaveUp)
	c.bind(state.end)
	c.site.scan = outer
	c.site.body, c.site.once = c.site.body+state.transient, c.site.once+state.transient
	return state.outcome.operand()
}

func (c *compiler) stop(outcome plan.Outcome) {
	c.move(c.site.scan.outcome, constant(uint64(outcome)))
	c.jump(c.site.scan.end)
}

func (c *compiler) block(body []plan.Statement) {
	state := c.site.scan
	for _, s := range body {
		switch s := s.(type) {
		case plan.Assign:
			c.assign(s)
		case plan.If:
			c.ifElse(s)
		case plan.Loop:
			c.loop(s)
		case plan.Break:
			c.jump(state.afterLoop)
		case plan.Yield:
			words := c.afresh(s.Words[:]...)
			for _, word := range words {
				c.emit(step{kind: StepIf, a: word, b: word, other: state.broken})
			}
			state.yield([2]operand(words))
		case plan.Stop:
			c.stop(s.Outcome)
		}
	}
}

// afresh computes a statement's expressions, and then drops all that they read.
func (c *compiler) afresh(exprs ...*plan.Expr) []operand {
	state, facts, body, steps := c.site.scan, len(c.site.trail), c.site.body, len(c.steps)
	results := make([]operand, len(exprs))
	for i, x := range exprs {
		results[i] = c.value(x)
	}
	reads := 0
	for _, f := range c.site.trail[facts:] {
		if f.copied != nil {
			delete(c.site.pieces, f.copied)
			reads++
		}
	}
	c.site.forget(facts)
	read := c.site.body - body
	state.transient, c.site.body, c.site.once = max(state.transient, read), body, c.site.once-read
	switch {
	case reads == 1:
		c.steps[steps+slices.IndexFunc(c.steps[steps:], func(s step) bool { return s.kind == StepRead })].flags |= ReadDiscard
	case reads > 1:
		c.move(CellEnd, state.kept.operand())
	}
	return results
}

func (c *compiler) assign(s plan.Assign) {
	temporaries, vars := c.site.free, c.site.scan.vars
	values := c.afresh(s.Values...)
	if len(values) == 1 && values[0].cell >= temporaries && values[0].k == 0 && c.steps[len(c.steps)-1].dst == values[0].cell {
		c.steps[len(c.steps)-1].dst = vars + Cell(s.Vars[0].K)
		return
	}
	for i, x := range values {
		if slices.ContainsFunc(s.Vars[:i], func(v *plan.Expr) bool { return vars+Cell(v.K) == x.cell }) {
			values[i] = c.binary(BinaryStep(plan.OpAdd), x, constant(0)) // That variable changes first.
		}
	}
	for i, x := range values {
		c.move(vars+Cell(s.Vars[i].K), x)
	}
}

func (c *compiler) ifElse(s plan.If) {
	then, end := c.label(), c.label()
	x := c.afresh(s.X)[0]
	c.unless(x, 0, then)
	c.block(s.Else)
	c.jump(end)
	c.bind(then)
	c.emit(step{kind: StepIf, a: x, b: x, other: c.site.scan.broken})
	c.block(s.Then)
	c.bind(end)
}

func (c *compiler) loop(s plan.Loop) {
	state, again := c.site.scan, c.label()
	outer := state.afterLoop
	state.afterLoop = c.label()
	c.bind(again)
	c.when(state.rounds.operand(), 0, state.gaveUp)
	c.emit(step{kind: BinaryStep(plan.OpSub), dst: state.rounds, a: state.rounds.operand(), b: constant(1)})
	c.block(s.Body)
	c.jump(again)
	c.bind(state.afterLoop)
	state.afterLoop = outer
}
