package lower

import "github.com/sonde-trace/sonde/internal/probe/plan"

// A call's latest mark is kept as a state of its own, whose first saved value is the line.

// markBit is set in the Source of a mark's key.
const markBit = 1 << 30

// mark keeps the line, if the call was seen to begin.
func (c *compiler) mark(call *plan.Call, m *plan.Mark, entry uint32) {
	c.code.Saved = max(c.code.Saved, 1)
	p := c.instruction(m.At, false)
	p.repeats = append(p.repeats, c.fragment(&m.Site, nil, func(done label) {
		owner, frame := c.owner(call.Task), c.value(m.Frame)
		c.key(owner, frame, entry, done)
		c.when(c.result(step{kind: StepPeek}), 0, done)
		c.key(owner, frame, entry|markBit, done)
		c.emit(step{kind: StepSave, a: constant(uint64(m.Line))})
		c.emit(step{kind: StepPut, a: constant(0), other: done})
	}))
}

// takeLine gives OpLine its value, and notes that. It must come before the entry's state is taken.
func (c *compiler) takeLine(call *plan.Call, exit *plan.Exit, entry uint32) {
	c.site.line = c.unavailable()
	none := c.label()
	c.exitKey(call, exit, entry|markBit, none)
	c.emit(step{kind: StepTake, a: constant(0), other: none})
	c.emit(step{kind: StepRestore, dst: c.site.line.cell})
	c.note(constant(plan.LineKey), c.site.line, constant(0))
	c.bind(none)
}
