package lower

import "github.com/sonde-trace/sonde/internal/probe/plan"

// shapes makes the record hold what is needed to work out the values.
func (c *compiler) shapes(all []plan.Shape) {
	for _, s := range all {
		c.shape(s)
	}
}

func (c *compiler) shape(s plan.Shape) {
	switch s := s.(type) {
	case plan.String:
		c.readString(s, 0)
	case plan.List:
		c.cover(s.Len)
		c.list(s)
	case plan.Each:
		c.each(s)
	case plan.Switch:
		c.cover(s.X)
		c.choice(s)
	default:
		exprs, inner := plan.Parts(s)
		for _, x := range exprs {
			c.cover(x)
		}
		c.shapes(inner)
	}
}

// list reads the elements in turn, up to the first that is past the end.
func (c *compiler) list(s plan.List) {
	if s.Len.Op == plan.OpConst {
		c.shapes(s.Elems[:min(s.Len.K, uint64(len(s.Elems)))])
		return
	}
	end := c.label()
	c.branch(func() {
		for i, elem := range s.Elems {
			c.ifNeeded(func() {
				c.unless(c.binary(BinaryStep(plan.OpLtU), constant(uint64(i)), c.value(s.Len)), 1, end)
			}, func() { c.shape(elem) })
		}
	})
	c.bind(end)
}

// choice reads the arm of a switch that applies.
func (c *compiler) choice(s plan.Switch) {
	end := c.label()
	c.branch(func() {
		for _, arm := range s.Cases {
			next := c.label()
			c.ifNeeded(func() { c.unless(c.value(s.X), arm.When, next) }, func() {
				before := len(c.steps)
				if c.branch(func() { c.shape(arm.Shape) }); len(c.steps) > before {
					c.jump(end)
				}
			})
			c.bind(next)
		}
		c.ifNeeded(func() {
			x := c.value(s.X)
			c.unless(c.binary(BinaryStep(plan.OpEq), x, x), 1, end) // It is unavailable.
			for _, arm := range s.Cases {
				c.when(x, arm.When, end)
			}
		}, func() { c.shape(s.Default) })
	})
	c.bind(end)
}

// ifNeeded compiles a test and the reads that it guards, and takes the test
// back if there are none. The test must read no memory that is not covered.
func (c *compiler) ifNeeded(test, reads func()) {
	steps, facts, free := len(c.steps), len(c.site.trail), c.site.free
	test()
	tested := len(c.steps)
	if reads(); len(c.steps) == tested {
		c.steps, c.site.free = c.steps[:steps], free
		c.site.forget(facts)
	}
}
