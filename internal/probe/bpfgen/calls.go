package bpfgen

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// carried is what the exits of a call need from its entry.
type carried struct {
	fast    bool
	kept    []kept       // in the kernel
	covered []*plan.Expr // in the entry's record
}

// kept is a value or an outcome that an entry saves for its exits.
type kept struct {
	expr *plan.Expr
	cond plan.Cond
}

func (c *compiler) restore(k kept) operand {
	e := c.site.exitOf
	if e == nil {
		return c.unavailable()
	}
	n := slices.Index(e.kept, k)
	if n < 0 {
		n, e.kept = len(e.kept), append(e.kept, k)
		c.code.saved = max(c.code.saved, len(e.kept))
	}
	return c.result(step{kind: stepRestore, n: uint32(n)})
}

func (c *compiler) call(call *plan.Call) {
	c.calls = true
	if c.statelessCall(call) {
		return
	}
	source, needs := c.source(Source{Call: call}), &carried{fast: call.ReturnProbe}
	for i := range call.Exits {
		c.exit(call, &call.Exits[i], source, needs)
	}
	c.start(&call.Start, source, func(done label) { c.entry(call, source, needs, done) })
}

// statelessCall compiles a fast call whose exit needs nothing from its entry,
// and reports whether it was one. The kernel's return probe fires only after
// an entry, so the program need not keep track.
func (c *compiler) statelessCall(call *plan.Call) bool {
	if !call.ReturnProbe || len(call.Exits) != 1 || len(call.Repeats) > 0 || call.Task != nil {
		return false
	}
	exit, needs := &call.Exits[0], &carried{fast: true}
	if call.Guard != nil || call.Filter != nil || exit.Guard != nil || exit.Filter != nil {
		return false
	}
	steps, source := len(c.steps), c.source(Source{Call: call, Exit: exit, Stateless: true})
	f := c.fragment(&exit.Site, needs, func(done label) {
		c.cover(exit.Position.Frame)
		c.shapes(exit.Fetches)
		c.copyStack()
		c.write(source, false, done)
		c.count(Lost)
		c.count(gaps)
	})
	if len(needs.kept) > 0 {
		c.steps, c.code.Sources = c.steps[:steps], c.code.Sources[:source]
		return false
	}
	p := c.place(exit.At, true)
	p.exits = append(p.exits, placed{fragment: f, start: &call.Start})
	source = c.source(Source{Call: call, Stateless: true})
	c.start(&call.Start, source, func(done label) {
		c.cover(call.Position.Frame)
		c.entryValues(call, needs)
		c.write(source, false, done)
		c.count(missed)
	})
	return true
}

func (c *compiler) entryValues(call *plan.Call, needs *carried) {
	c.shapes(call.Fetches)
	for _, x := range needs.covered {
		c.cover(x)
	}
}

// entry leaves state under the call's key exactly when it has written a record.
// In every other case it clears the key, which may be that of an earlier call
// that never returned and must not be paired with this one's exit.
func (c *compiler) entry(call *plan.Call, source uint32, needs *carried, done label) {
	failed, lost, rejected := c.label(), c.label(), c.label()
	c.key(c.owner(call.Task), c.value(call.Position.Frame), source, lost)
	c.filter(call.Filter, rejected)
	c.entryValues(call, needs)
	for n, k := range needs.kept {
		saved := c.value(k.expr)
		if k.expr == nil {
			saved = c.test(k.cond)
		}
		c.emit(step{kind: stepSave, a: saved, n: uint32(n)})
	}
	c.emit(step{kind: stepPut, a: c.caller(call, call.Position), other: failed})
	c.write(source, false, done)
	c.bind(failed)
	c.emit(step{kind: stepDelete, other: lost})
	c.bind(lost)
	c.count(Lost)
	c.jump(done)
	c.bind(rejected)
	c.emit(step{kind: stepDelete, other: done})
}

// owner gives the Task of a call's key. Outside Go the frame alone tells calls
// apart, and a coroutine may end a call on another thread than it began on.
func (c *compiler) owner(task *plan.Expr) operand {
	if task == nil {
		return constant(AnyThread)
	}
	return c.value(task)
}

// caller computes the return address. The kernel's return probe overwrites it,
// and pairs the two ends of a call by itself.
func (c *compiler) caller(call *plan.Call, at plan.Position) operand {
	if call.ReturnProbe {
		return constant(0)
	}
	return c.value(at.Caller)
}

const pageOffset = 4095

// SameCaller reports whether a return address can be the one that was seen earlier
// in the same frame. Another tracer's return probe may have replaced it meanwhile,
// with the start of the kernel's page for uprobes.
func SameCaller(earlier, later uint64) bool { return later == earlier || later&pageOffset == 0 }

// exit writes a record whenever it finds its entry's state. If the filter
// fails, that is a short Marked one, which lets the reader forget the entry.
func (c *compiler) exit(call *plan.Call, exit *plan.Exit, entry uint32, needs *carried) {
	source := c.source(Source{Call: call, Exit: exit})
	f := c.fragment(&exit.Site, needs, func(done label) {
		rejected, gap := c.label(), c.label()
		c.guard(exit.Guard, done)
		c.exitKey(call, exit, entry, done)
		c.emit(step{kind: stepTake, a: c.caller(call, exit.Position), other: done})
		c.filter(exit.Filter, rejected)
		c.shapes(exit.Fetches)
		c.copyStack()
		c.write(source, false, done)
		c.count(Lost)
		c.jump(gap)
		if exit.Filter != nil {
			c.bind(rejected)
			c.write(source, true, done)
		}
		c.bind(gap)
		c.count(gaps)
	})
	p := c.place(exit.At, call.ReturnProbe)
	p.exits = append(p.exits, placed{fragment: f, start: &call.Start, call: call, exit: exit, entry: entry})
}

func (c *compiler) exitKey(call *plan.Call, exit *plan.Exit, entry uint32, failed label) {
	c.key(c.owner(ExitTask(call, exit)), c.value(exit.Position.Frame), entry, failed)
}

// catch counts no loss: without its record, unwound calls are only noticed later.
func (c *compiler) catch(catch *plan.Catch) {
	c.calls = true // Its records are compared with theirs.
	source := c.source(Source{Catch: catch})
	c.start(&plan.Start{Site: catch.Site}, source, func(done label) {
		c.value(catch.Task)
		c.cover(catch.Frame)
		c.write(source, false, done)
	})
}

// ExitTask returns the expression for the goroutine at an exit, if there is one.
func ExitTask(call *plan.Call, exit *plan.Exit) *plan.Expr {
	if exit.Task != nil {
		return exit.Task
	}
	return call.Task
}
