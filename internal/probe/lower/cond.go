package lower

import (
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// The results of the steps that test.
const (
	IsFalse   = uint64(interp.False)
	IsUnknown = uint64(interp.Unknown)
	IsTrue    = uint64(interp.True)
)

// test computes a condition's interp.Truth, which is always available.
func (c *compiler) test(cond plan.Cond) operand {
	switch cond := cond.(type) {
	case plan.NonZero:
		return c.result(step{kind: StepTruth, a: c.value(cond.X)})
	case plan.Compare:
		if cond.String.Max = len(cond.Text) + 1; cond.Less {
			return c.testString(StepLess, cond.String, cond.Text)
		}
		return c.testString(StepEqual, cond.String, cond.Text)
	case plan.Glob:
		return c.testString(StepGlob, cond.String, cond.Pattern)
	case plan.And:
		return c.testBoth(StepMin, IsFalse, cond.A, cond.B)
	case plan.Or:
		return c.testBoth(StepMax, IsTrue, cond.A, cond.B)
	case plan.Not:
		return c.binary(BinaryStep(plan.OpSub), constant(IsTrue), c.test(cond.A))
	case plan.Earlier:
		if c.site.exitOf == nil {
			return constant(IsUnknown)
		}
		return c.restore(savedValue{cond: cond.A})
	}
	return constant(IsTrue)
}

// outcome computes a test of a string as a number, and leaves the string in the record.
func (c *compiler) outcome(cond plan.Cond) operand {
	truth := c.test(cond)
	for i := len(c.steps) - 1; i >= 0; i-- {
		if read := &c.steps[i]; read.flags&ReadDiscard != 0 {
			read.flags &^= ReadDiscard
			break
		}
	}
	known := c.binary(BinaryStep(plan.OpNe), truth, constant(IsUnknown))
	return c.result(step{kind: StepSelect, a: known, b: c.binary(BinaryStep(plan.OpEq), truth, constant(IsTrue)), c: c.unavailable().cell.address()})
}

// testBoth combines two conditions. It passes over b if a is decisive.
func (c *compiler) testBoth(combine StepKind, decisive uint64, a, b plan.Cond) operand {
	outcome, end := c.newCell(), c.label()
	c.move(outcome, c.test(a))
	c.when(outcome.operand(), decisive, end)
	c.branch(func() { c.emit(step{kind: combine, dst: outcome, a: outcome.operand(), b: c.test(b)}) })
	c.bind(end)
	return outcome.operand()
}

func (c *compiler) testString(kind StepKind, s plan.String, text string) operand {
	piece, length := c.readString(s, ReadDiscard)
	got := c.binary(StepMin, CellGot.operand(), constant(uint64(s.Max)))
	short := c.binary(BinaryStep(plan.OpLtU), got, length)
	cut := c.binary(BinaryStep(plan.OpLtU), CellEnded.operand(), short) // short and not ended
	outcome := c.result(step{kind: StepSet})
	piece.k = uint64(c.text(text))
	c.emit(step{kind: kind, dst: outcome.cell, a: piece, b: got, c: cut.cell.address(), n: uint32(len(text))})
	return outcome
}

// filter goes to a label unless the condition holds, and counts the unknown.
func (c *compiler) filter(cond plan.Cond, rejected label) {
	if cond == nil {
		return
	}
	outcome, passed := c.test(cond), c.label()
	c.when(outcome, IsTrue, passed)
	c.unless(outcome, IsUnknown, rejected)
	c.count(Unknown)
	c.jump(rejected)
	c.bind(passed)
}

// guard goes to a label unless x, if there is one, is available and not zero.
func (c *compiler) guard(x *plan.Expr, skip label) {
	if x != nil {
		c.unless(c.test(plan.NonZero{X: x}), IsTrue, skip)
	}
}
