package lower

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// entryNeeds is what the exits of a call need from its entry.
type entryNeeds struct {
	fast    bool
	saved   []savedValue // in the call's state
	covered []*plan.Expr // in the entry's record
}

// savedValue is a value or an outcome that an entry saves for its exits.
type savedValue struct {
	expr *plan.Expr
	cond plan.Cond
}

func (c *compiler) restore(k savedValue) operand {
	e := c.site.exitOf
	if e == nil {
		return c.unavailable()
	}
	n := slices.Index(e.saved, k)
	if n < 0 {
		n, e.saved = len(e.saved), append(e.saved, k)
		c.code.Saved = max(c.code.Saved, len(e.saved))
	}
	return c.result(step{kind: StepRestore, n: uint32(n)})
}

func (c *compiler) call(call *plan.Call) {
	c.calls = true
	if c.needs != nil && c.totalCall(call) || c.statelessCall(call) {
		return
	}
	source, needs := c.source(Source{Call: call}), &entryNeeds{fast: call.ReturnProbe}
	for i := range call.Exits {
		c.exit(call, &call.Exits[i], source, needs)
	}
	for i := range call.Marks {
		c.mark(call, &call.Marks[i], source)
	}
	c.start(&call.Start, source, func(done label) { c.entry(call, source, needs, done) })
}

// statelessCall compiles a call whose exits need nothing from its entry, and reports
// whether it was one. The program need not keep track if an exit can only follow an
// entry, as the kernel's return probe does.
func (c *compiler) statelessCall(call *plan.Call) bool {
	decides := func(e plan.Exit) bool { return e.Guard != nil || e.Filter != nil }
	if !call.ReturnProbe && !call.OwnExits || len(call.Repeats)+len(call.Marks) > 0 || call.Restart != nil || call.Task != nil ||
		call.Role != plan.Free || call.Guard != nil || call.Filter != nil || slices.ContainsFunc(call.Exits, decides) {
		return false
	}
	steps, sources, needs := len(c.steps), len(c.code.Sources), &entryNeeds{fast: call.ReturnProbe}
	exits := make([]fragment, len(call.Exits))
	for i := range call.Exits {
		exit := &call.Exits[i]
		source := c.source(Source{Call: call, Exit: exit, Stateless: true})
		exits[i] = c.fragment(&exit.Site, needs, func(done label) {
			c.cover(exit.Position.Frame)
			c.shapes(exit.Fetches)
			c.copyStack()
			c.write(source, false, done)
			c.count(Lost)
			c.count(Gaps)
		})
	}
	if len(needs.saved) > 0 {
		c.steps, c.code.Sources = c.steps[:steps], c.code.Sources[:sources]
		return false
	}
	for i, f := range exits {
		p := c.instruction(call.Exits[i].At, call.ReturnProbe)
		p.exits = append(p.exits, compiledSite{fragment: f, start: &call.Start})
	}
	source := c.source(Source{Call: call, Stateless: true})
	c.start(&call.Start, source, func(done label) {
		if c.cover(call.Position.Frame); !call.ReturnProbe {
			c.cover(call.Position.Caller)
		}
		c.entryValues(call, needs)
		c.write(source, false, done)
		c.count(Missed)
	})
	return true
}

func (c *compiler) entryValues(call *plan.Call, needs *entryNeeds) {
	c.shapes(call.Fetches)
	for _, x := range needs.covered {
		c.cover(x)
	}
}

// entry leaves state under the call's key exactly when it has written a record.
// In every other case it clears the key, which may be that of an earlier call
// that never returned and must not be paired with this one's exit.
func (c *compiler) entry(call *plan.Call, source uint32, needs *entryNeeds, done label) {
	failed, lost, rejected := c.label(), c.label(), c.label()
	unlessUnder := c.checkRoots(&call.Start)
	c.key(c.owner(call.Task), c.value(call.Position.Frame), source, lost)
	unlessUnder(rejected)
	c.filter(call.Filter, rejected)
	c.entryValues(call, needs)
	c.saveForExits(needs)
	c.emit(step{kind: StepPut, a: c.caller(call, call.Position), other: failed})
	c.writeEntry(call, source, done)
	c.abandonEntry(call, failed, lost, rejected, done)
}

func (c *compiler) saveForExits(needs *entryNeeds) {
	for n, k := range needs.saved {
		saved := c.value(k.expr)
		if k.expr == nil {
			saved = c.test(k.cond)
		}
		c.emit(step{kind: StepSave, a: saved, n: uint32(n)})
	}
}

// abandonEntry binds the labels of an entry that leaves no state.
func (c *compiler) abandonEntry(call *plan.Call, failed, lost, rejected, done label) {
	c.bind(failed)
	c.emit(step{kind: StepDelete, other: lost})
	c.bind(lost)
	c.count(Lost)
	c.jump(done)
	if c.bind(rejected); !call.Reenters { // Otherwise the key is that of a call which goes on.
		c.emit(step{kind: StepDelete, other: done})
	}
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

// PageOffset masks the position in a page.
const PageOffset = 4095

// SameCaller reports whether a return address can be the one that was seen earlier
// in the same frame. Another tracer's return probe may have replaced it meanwhile,
// with the start of the kernel's page for uprobes.
func SameCaller(earlier, later uint64) bool { return later == earlier || later&PageOffset == 0 }

// exit writes a record whenever it finds its entry's state. If the filter
// fails, that is a short Marked one, which lets the reader forget the entry.
func (c *compiler) exit(call *plan.Call, exit *plan.Exit, entry uint32, needs *entryNeeds) {
	source := c.source(Source{Call: call, Exit: exit})
	f := c.fragment(&exit.Site, needs, func(done label) {
		rejected, gap := c.label(), c.label()
		c.takeEntry(call, exit, entry, done)
		c.leaveRoot(call, exit, entry)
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
		c.count(Gaps)
	})
	p := c.instruction(exit.At, call.ReturnProbe)
	p.exits = append(p.exits, compiledSite{fragment: f, start: &call.Start, call: call, exit: exit, entry: entry})
}

// takeEntry goes to done unless an exit ends a call.
func (c *compiler) takeEntry(call *plan.Call, exit *plan.Exit, entry uint32, done label) {
	c.guard(exit.Guard, done)
	if len(call.Marks) > 0 {
		c.takeLine(call, exit, entry)
	}
	c.exitKey(call, exit, entry, done)
	c.emit(step{kind: StepTake, a: c.caller(call, exit.Position), other: done})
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
		if catch.Deepest != nil {
			cleared := c.label()
			deepest := c.value(catch.Deepest)
			c.key(c.value(catch.Task), c.value(catch.Frame), source, cleared)
			c.emit(step{kind: StepDelete, flags: DeleteUnwound, a: deepest, other: cleared})
			c.bind(cleared)
		}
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
