package lower

import (
	"hash/maphash"
	"math/rand/v2"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// A call has a row for the values at its entry. Once enough calls with that key have
// returned, the entry writes no record, and the exit is added up as a hit is.
//
// For self and net time, each thread has ledgers: one for all its calls, and one for
// each function. A ledger holds the time that finished calls have covered, and
// lasts as long as its outermost call.

// totalCall is a call with totals, while it is compiled.
type totalCall struct {
	*plan.Call
	needs  *entryNeeds
	source uint32
	// splits and values are the entry's, which are all part of its key.
	splits, values []needed
	// alwaysSent calls have no rows, but keep the ledgers right.
	alwaysSent bool
	// These stand for what the entry saves: its row plus Unsent, the key of its
	// function, and its marks in the two ledgers.
	row, function, allMark, ownMark *plan.Expr
}

var functionSeed = maphash.MakeSeed()

// neverUnsent is added to RowSent if a call has not returned. The reader then sees each
// later one, and can tell exceptions from coroutines.
const neverUnsent = -1 << 48

// placeholder returns an expression that has no value until it is defined.
func placeholder() *plan.Expr { return &plan.Expr{Op: plan.OpUnavailable} }

// totalCall compiles a call with totals, and reports whether it can have them.
func (c *compiler) totalCall(given *plan.Call) bool {
	call := &totalCall{Call: new(*given), needs: &entryNeeds{fast: given.ReturnProbe}}
	call.row, call.function, call.allMark, call.ownMark = placeholder(), placeholder(), placeholder(), placeholder()
	call.Exits = slices.Clone(call.Exits)
	unsplit := false
	for _, n := range append(c.narrow(&call.Site, call.Schema), c.identity()...) {
		if n.use&event.Splits != 0 && canFold(n.shape) {
			call.splits = append(call.splits, n)
		} else {
			call.values, unsplit = append(call.values, n), unsplit || n.use&event.Splits != 0
		}
	}
	call.alwaysSent = call.Reenters || len(call.Marks) > 0 || !canFoldAll(call.values)
	atExits := make([][]needed, len(call.Exits))
	for i := range call.Exits {
		atExits[i] = c.narrow(&call.Exits[i].Site, call.Schema)
		call.alwaysSent = call.alwaysSent || !canFoldAll(atExits[i])
		unsplit = unsplit || slices.ContainsFunc(atExits[i], func(n needed) bool { return n.use&event.Splits != 0 })
	}
	if call.alwaysSent = call.alwaysSent || unsplit && c.needs.Self; call.alwaysSent && !c.needs.Self {
		return false
	}
	call.source = c.source(Source{Call: call.Call, Totals: &Totals{Self: c.needs.Self}})
	for i := range call.Exits {
		c.totalExit(call, &call.Exits[i], atExits[i], unsplit)
	}
	for i := range call.Marks {
		c.mark(call.Call, &call.Marks[i], call.source)
	}
	c.start(&call.Start, call.source, func(done label) { c.totalEntry(call, done) })
	return true
}

func (c *compiler) totalEntry(call *totalCall, done label) {
	failed, lost, rejected := c.label(), c.label(), c.label()
	c.key(c.owner(call.Task), c.value(call.Position.Frame), call.source, lost)
	c.filter(call.Filter, rejected)
	s := call.Schema
	function := &hash{c, constant(maphash.Comparable(functionSeed, [...]string{s.Name, s.Function, s.Object, s.File}))}
	function.all(call.splits)
	if c.define(call.function, function.operand); c.needs.Self {
		all, own := c.ledgers(call.Task, function.operand)
		c.define(call.allMark, c.result(step{kind: StepOpen, a: all}))
		c.define(call.ownMark, c.result(step{kind: StepOpen, a: own}))
	}
	row, unsent := c.entryRow(call, function)
	state := c.newCell()
	c.define(call.row, state.operand())
	put := func(flag uint64) {
		c.move(state, operand{row.cell, flag})
		c.branch(func() { c.saveForExits(call.needs) })
		c.emit(step{kind: StepPut, a: c.caller(call.Call, call.Position), other: failed})
	}
	c.caller(call.Call, call.Position)
	full := c.label()
	put(0)
	c.note(constant(NoteRows), constant(0), row)
	c.emit(step{kind: StepEmit, n: Tag(call.source, false), other: full})
	c.bump(row, RowCount, 1)
	c.jump(done)
	if c.bind(full); !call.alwaysSent {
		c.unless(c.result(step{kind: StepTruth, a: row}), IsTrue, failed)
		c.above(row, RowSent, 1, failed)
		c.bind(unsent)
		put(Unsent)
		c.bump(row, RowCount, 1)
		c.jump(done)
	}
	c.abandonEntry(call.Call, failed, lost, rejected, done)
}

// entryRow reads the entry's values and finds their row, which is zero if there is
// none. It goes to unsent if the entry needs no record.
func (c *compiler) entryRow(call *totalCall, function *hash) (row operand, unsent label) {
	if call.alwaysSent {
		for _, n := range call.values {
			c.shape(n.shape)
		}
		for _, x := range call.needs.covered {
			c.cover(x)
		}
		return c.result(step{kind: StepSet}), stop
	}
	h, sent, stale, unsent := function.fork(rand.Uint64()), c.label(), c.label(), c.label()
	h.all(call.values)
	for _, x := range call.needs.covered {
		c.cover(x)
	}
	c.caller(call.Call, call.Position)
	row = c.result(step{kind: StepRow, a: h.operand, b: constant(0), n: RowUnit, other: sent})
	c.above(row, RowSent, 0, sent)
	c.unless(c.result(step{kind: StepPeek}), 0, stale)
	c.above(row, RowSent, event.ExactUpTo, sent)
	c.jump(unsent)
	c.bind(stale)
	c.bump(row, RowSent, neverUnsent)
	c.bind(sent)
	return row, unsent
}

// ledgers returns the keys of the thread's or goroutine's two ledgers.
func (c *compiler) ledgers(task *plan.Expr, function operand) (all, own operand) {
	thread := &hash{c, constant(FoldUnavailable)}
	if task == nil {
		thread.fold(c.result(step{kind: StepHeader, n: RecordTID}))
	} else {
		thread.fold(c.value(&plan.Expr{Op: plan.OpPID}))
		thread.fold(c.value(task))
	}
	both := thread.fork(0)
	both.fold(function)
	return thread.operand, both.operand
}

func (c *compiler) totalExit(call *totalCall, exit *plan.Exit, all []needed, unsplit bool) {
	duration, self, net := &plan.Expr{Op: plan.OpDuration}, placeholder(), placeholder()
	time := func(field int, x *plan.Expr, use event.Use) {
		if use != 0 && !exit.Jump {
			all = append(all, needed{field, plan.Number{Kind: value.Uint, X: x}, use})
		}
	}
	fetched := len(all)
	if time(FieldDuration, duration, c.needs.Values["$duration"]); c.needs.Self {
		time(FieldSelf, self, event.Summed)
		time(FieldNet, net, event.Summed)
	}
	t := newTally(slices.Concat(all[fetched:], all[:fetched]))
	if t.Self, t.Unsplit, t.hasOther = c.needs.Self, unsplit, false; len(t.keys) == 0 {
		t.sent = 1 // The entry has sent enough.
	}
	source := c.source(Source{Call: call.Call, Exit: exit, Totals: t.Totals})
	f := c.fragment(&exit.Site, call.needs, func(done label) {
		rejected, unsent, full := c.label(), c.label(), c.label()
		c.takeEntry(call.Call, exit, call.source, done)
		state := c.restore(savedValue{expr: call.row})
		row := c.binary(BinaryStep(plan.OpAnd), state, constant(^uint64(Unsent)))
		ifSent := func(otherwise label) { c.emit(step{kind: StepIf, a: state, b: row, other: otherwise}) }
		c.bump(row, RowCount, -1)
		c.filter(exit.Filter, rejected)
		if c.needs.Self {
			selfTime, netTime := c.closeLedgers(call, exit, !exit.Jump)
			c.define(self, selfTime)
			c.define(net, netTime)
		}
		noteTimes := func() {
			if c.needs.Self {
				c.note(constant(NoteTimes), c.value(self), c.value(net))
			}
		}
		var key operand
		if call.alwaysSent {
			c.shapes(exit.Fetches)
		} else {
			seed := &hash{c, constant(rand.Uint64())}
			seed.fold(row)
			key, _ = c.keyOf(t, seed.operand)
			ifSent(unsent)
		}
		end := c.result(step{kind: BinaryStep(plan.OpAdd), a: CellEnd.operand(), b: constant(0)})
		noteTimes()
		c.note(constant(NoteRows), constant(0), row)
		c.emit(step{kind: StepEmit, n: Tag(source, false), other: full})
		c.bump(row, RowSent, 1)
		c.jump(done)
		c.bind(full)
		if c.count(Gaps); !call.alwaysSent {
			lost := c.label()
			c.unless(c.result(step{kind: StepTruth, a: row}), IsTrue, lost)
			c.move(CellEnd, end)
			c.bind(unsent)
			c.total(t, key, key, source, operand{row.cell, Unsent}, done, noteTimes)
			c.bind(lost)
		}
		c.count(Lost)
		if c.jump(done); exit.Filter == nil {
			return
		}
		c.site.forget(0)
		if c.bind(rejected); c.needs.Self {
			c.closeLedgers(call, exit, false)
		}
		ifSent(done)
		c.write(source, true, done)
		c.count(Gaps)
	})
	p := c.instruction(exit.At, call.ReturnProbe)
	p.exits = append(p.exits, compiledSite{fragment: f, start: &call.Start, call: call.Call, exit: exit, entry: call.source})
}

// closeLedgers returns a call's self and net time. One that is not timed covers nothing.
func (c *compiler) closeLedgers(call *totalCall, exit *plan.Exit, timed bool) (self, net operand) {
	duration := c.value(placeholder())
	if timed {
		duration = c.value(&plan.Expr{Op: plan.OpDuration})
	}
	all, own := c.ledgers(ExitTask(call.Call, exit), c.restore(savedValue{expr: call.function}))
	end := func(ledger operand, mark *plan.Expr) operand {
		return c.result(step{kind: StepClose, a: ledger, b: c.restore(savedValue{expr: mark}), c: duration.cell.address()})
	}
	return end(all, call.allMark), end(own, call.ownMark)
}
