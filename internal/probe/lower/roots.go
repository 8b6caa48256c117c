package lower

import "github.com/sonde-trace/sonde/internal/probe/plan"

// Each thread or goroutine has a word of roots, which all programs share. Its low
// bits count the open roots, and the rest name the outermost. One that is unwound
// counts until another takes its frame, so too much may pass, but never too little.
const (
	rootCountBits = 24
	rootCount     = 1<<rootCountBits - 1
)

// checkRoots reads the word for a site that needs a root, and returns a function
// that goes to a label if there is none. The key must be set only after the read.
func (c *compiler) checkRoots(s *plan.Start) (unlessUnder func(outside label)) {
	if s.Role != plan.UnderRoot {
		return func(label) {}
	}
	word := c.result(step{kind: StepRoots, a: c.value(s.Task)})
	return func(outside label) { c.when(word, 0, outside) }
}

// rootAt reads the word at a root. It also gives the root's name, and whether the word has that.
func (c *compiler) rootAt(task operand, frame *plan.Expr, source uint32) (word, name, named operand) {
	word = c.result(step{kind: StepRoots, a: task})
	name = c.binary(BinaryStep(plan.OpXor), c.value(frame), constant(uint64(source)<<32))
	name = c.binary(BinaryStep(plan.OpShl), name, constant(rootCountBits))
	return word, name, c.binary(BinaryStep(plan.OpEq), name, c.binary(BinaryStep(plan.OpAnd), word, constant(^uint64(rootCount))))
}

// writeEntry is like write, and then counts a root.
func (c *compiler) writeEntry(call *plan.Call, source uint32, done label) {
	if call.Role != plan.Root {
		c.write(source, false, done)
		return
	}
	full, noRoom := c.label(), c.label()
	c.emit(step{kind: StepEmit, n: Tag(source, false), other: full})
	c.branch(func() {
		task := c.value(call.Task)
		word, name, named := c.rootAt(task, call.Position.Frame, source)
		outermost := c.binary(BinaryStep(plan.OpOr), named, c.binary(BinaryStep(plan.OpEq), word, constant(0)))
		next := c.result(step{kind: StepSelect, a: outermost, b: name, c: word.cell.address()})
		c.emit(step{kind: StepSetRoots, a: task, b: operand{next.cell, 1}, other: noRoom})
	})
	c.jump(done)
	c.bind(noRoom)
	c.count(Lost)
	c.jump(done)
	c.bind(full)
}

// leaveRoot stops counting a root that has ended.
func (c *compiler) leaveRoot(call *plan.Call, exit *plan.Exit, entry uint32) {
	if call.Role != plan.Root {
		return
	}
	task, end := c.value(ExitTask(call, exit)), c.label()
	word, _, named := c.rootAt(task, exit.Position.Frame, entry)
	count := c.binary(BinaryStep(plan.OpAnd), word, constant(rootCount))
	rest := c.result(step{kind: StepSelect, a: named, b: count, c: word.cell.address()}) // A coroutine's root may outlast the outermost.
	others := c.binary(BinaryStep(plan.OpLtU), constant(1), count)
	c.emit(step{kind: StepSetRoots, a: task, b: c.binary(BinaryStep(plan.OpMul), operand{rest.cell, ^uint64(0)}, others), other: end})
	c.bind(end)
}
