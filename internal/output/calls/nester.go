package calls

import (
	"maps"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
)

const (
	// maxDepth bounds a thread's open calls. Deeper ones are treated as if their
	// start had not been seen.
	maxDepth = 1 << 17
	// idleThreads is how many threads are remembered with no call open.
	idleThreads = 1024
)

// Nester follows each thread's calls. Set its fields before the first event.
type Nester struct {
	// Visitor may be nil.
	Visitor Visitor
	// Slower, if positive, hides instants and the calls that took no longer from
	// the visitor. Self time is as without it.
	Slower time.Duration
	// Eager announces each call as it starts, unless Slower is set.
	Eager bool
	// OnlyUnfinished hides all other calls from the visitor.
	OnlyUnfinished bool
	Functions      Functions

	threads map[Key]*Thread
	sweepAt int
	serial  int
	last    *Thread
	lastKey Key
	now     event.Time
	single  Call

	batchThreads   []*Thread
	batchFunctions []*Function
	batchEvent     event.Event
}

// Add takes the next event, and returns the number of calls around it.
func (n *Nester) Add(e *event.Event) (depth int) {
	if e.Kind != event.Note {
		n.now = max(n.now, e.Time)
	}
	if !e.Kind.HasSchema() || e.Schema == nil {
		n.addHistory(e)
		return 0
	}
	t := n.thread(e)
	switch {
	case e.Kind == event.Call && e.Flags&event.Paired != 0:
		return n.enter(t, n.Functions.Of(e), e)
	case e.Kind == event.Return || e.Kind == event.Unwound:
		return n.leave(t, e)
	}
	return n.instant(t, e)
}

// Close ends the calls that are still open, as Unfinished. Another trace may follow.
func (n *Nester) Close() {
	n.abandon(func(*Thread) bool { return true })
	n.now = 0
}

// Reveal announces the open calls that are known, at time now, to have run for
// longer than both age and Slower.
func (n *Nester) Reveal(now event.Time, age time.Duration) {
	latest := now - event.Time(max(age, n.Slower))
	due := func(t *Thread) bool { return t.opened < len(t.open) && t.open[t.opened].Start < latest }
	for _, t := range n.sorted(due) {
		for due(t) {
			n.announce(t, t.opened+1)
		}
	}
}

// DepthOf returns the number of calls that a thread has open, and announces them.
func (n *Nester) DepthOf(e *event.Event) int {
	t := n.threads[KeyOf(e.PID, e.TID, e.Goroutine)]
	if t == nil {
		return 0
	}
	if n.Slower <= 0 {
		n.announce(t, len(t.open))
	}
	return t.opened
}

func (n *Nester) addHistory(e *event.Event) {
	switch e.Kind {
	case event.Note:
		n.Functions.note(e)
	case event.Exit, event.Exec:
		n.abandon(func(t *Thread) bool { return t.PID == e.PID })
	case event.Lost:
		// A source that knows whose events it lost also closes that thread's calls.
		if e.TID != 0 || e.Flags&event.Paired != 0 {
			return
		}
		for _, t := range n.threads {
			for i := len(t.open) - 1; i >= 0 && !t.open[i].doubt; i-- {
				t.open[i].doubt = true
			}
		}
	}
}

func (n *Nester) thread(e *event.Event) *Thread {
	if key := KeyOf(e.PID, e.TID, e.Goroutine); n.last == nil || key != n.lastKey {
		n.last, n.lastKey = n.threads[key], key
		if n.last == nil {
			n.sweep()
			n.last = n.threadAt(key)
		}
	}
	n.last.TID, n.last.Comm = e.TID, e.Comm
	return n.last
}

func (n *Nester) threadAt(key Key) *Thread {
	if n.threads[key] == nil {
		n.serial++
		n.threads[key] = &Thread{PID: key.PID, Goroutine: key.Goroutine, serial: n.serial}
	}
	return n.threads[key]
}

// sweep makes room for a new thread.
func (n *Nester) sweep() {
	if len(n.threads) < n.sweepAt {
		return
	}
	if n.threads == nil {
		n.threads = map[Key]*Thread{}
	}
	maps.DeleteFunc(n.threads, func(_ Key, t *Thread) bool { return len(t.open) == 0 })
	n.sweepAt = 2*len(n.threads) + idleThreads
}

func (n *Nester) sorted(keep func(*Thread) bool) []*Thread {
	var found []*Thread
	for _, t := range n.threads {
		if keep(t) {
			found = append(found, t)
		}
	}
	slices.SortFunc(found, func(a, b *Thread) int { return a.serial - b.serial })
	return found
}

func (n *Nester) abandon(gone func(*Thread) bool) {
	for _, t := range n.sorted(gone) {
		for len(t.open) > 0 {
			n.pop(t, Unfinished, n.now)
		}
		delete(n.threads, t.Key())
	}
	n.last = nil
}

func (n *Nester) enter(t *Thread, f *Function, e *event.Event) int {
	// After a gap, a new call of an open function more likely follows a lost
	// return than recurses. If it does recurse, the outer return still counts.
	if len(t.open) > 0 && t.open[len(t.open)-1].doubt {
		if i := t.innermost(f); i >= 0 {
			n.dropFrom(t, i, e.Time)
		}
	}
	depth := len(t.open)
	if depth == maxDepth {
		return depth
	}
	if depth == cap(t.open) {
		t.open = slices.Grow(t.open, 1)
	}
	t.open = t.open[:depth+1]
	c := &t.open[depth]
	c.Kind, c.Entered, c.Opened, c.hidden, c.doubt = event.Call, true, false, e.Flags&event.Hidden != 0, false
	c.ended, c.chosen, c.Tally = false, false, nil
	c.Thread, c.Function, c.Schema, c.Depth, c.Start = t, f, e.Schema, depth, e.Time
	if c.entryData = c.entryData[:0]; len(e.Data) > 0 {
		c.entryData = append(c.entryData, e.Data...)
	}
	c.Data, c.Stack, c.Addr, c.Slot, c.Bound = c.entryData, e.Stack, e.Addr, 0, 0
	c.own = t.ledgerOf(f)
	c.selfMark, c.ownMark = t.all.covered, c.own.covered
	if n.Eager && n.Slower <= 0 {
		n.announce(t, depth+1)
	}
	return depth
}

// innermost returns the depth of the innermost open call of f, or -1.
func (t *Thread) innermost(f *Function) int {
	i := len(t.open) - 1
	for i >= 0 && t.open[i].Function != f {
		i--
	}
	return i
}

// dropFrom ends the calls at this depth and below, whose ends were not seen.
func (n *Nester) dropFrom(t *Thread, depth int, at event.Time) {
	for len(t.open) > depth {
		if c := &t.open[len(t.open)-1]; c.Schema.Span != event.NoSpan {
			n.pop(t, Continues, at)
		} else {
			n.pop(t, EndLost, at)
		}
	}
}

func (n *Nester) leave(t *Thread, e *event.Event) int {
	if e.Flags&event.Untimed != 0 {
		return n.leaveUntimed(t, e)
	}
	ending := Returned
	if e.Flags&event.Unfinished != 0 {
		ending = Unfinished
	} else if e.Kind == event.Unwound {
		ending = Unwound
	}
	start, span := e.Time-event.Time(max(0, e.Duration)), e.Schema.Span
	if e.Flags&event.Paired != 0 {
		depth, found := n.match(t, e, start)
		switch {
		case found && span != event.NoSpan && depth < len(t.open)-1:
			c := &t.open[depth]
			c.take(e)
			c.ended, c.Ending, c.End, c.Data = true, ending, e.Time, slices.Clone(c.Data)
			return depth
		case found:
			n.dropFrom(t, depth+1, e.Time)
			t.open[depth].take(e)
			n.pop(t, ending, e.Time)
			return depth
		case span == event.NoSpan:
			n.dropFrom(t, depth, e.Time)
		}
	}
	c := n.alone(t, e)
	c.take(e)
	c.Kind, c.Ending, c.Start, c.Stray = event.Call, ending, start, e.Flags&event.Paired != 0
	if c.Tally != nil {
		n.finish(c)
		return c.Depth
	}
	if span == event.KeyedSpan {
		c.Stray, c.Depth, c.Self, c.Net = true, 0, c.Duration(), c.Duration()
		n.visit(c)
		return 0
	}
	c.Function.unentered = true
	c.own = t.ledgerOf(c.Function)
	c.selfMark, c.ownMark = t.all.coveredAt(start), c.own.coveredAt(start)
	n.finish(c)
	return c.Depth
}

// match finds the open call that e ends. If there is none, it returns the depth
// of the first call that began later than e's.
func (n *Nester) match(t *Thread, e *event.Event, start event.Time) (depth int, found bool) {
	depth = len(t.open)
	for i := depth - 1; i >= 0 && t.open[i].Start >= start; i-- {
		if c := &t.open[i]; c.Start > start {
			depth = i
		} else if c.Schema == e.Schema || c.Function == n.Functions.Of(e) {
			return i, true
		}
	}
	return depth, false
}

func (n *Nester) leaveUntimed(t *Thread, e *event.Event) int {
	if e.Flags&event.Paired != 0 {
		if depth := t.innermost(n.Functions.Of(e)); depth >= 0 {
			ending := EndLost
			if t.open[depth].hidden && e.Flags&event.Hidden == 0 { // Its Call only stood in for one that was lost.
				ending = StartLost
			}
			t.open[depth].take(e)
			n.dropFrom(t, depth+1, e.Time)
			n.pop(t, ending, e.Time)
			return depth
		}
	}
	return n.instant(t, e)
}

// take adds what the event at a call's end says.
func (c *Call) take(e *event.Event) {
	c.hidden = c.hidden && e.Flags&event.Hidden != 0
	if e.Flags&event.Unfinished != 0 {
		c.chosen, c.doubt = !c.hidden, e.Flags&event.AtMost != 0
	} else {
		c.Bound = e.Flags & event.Bound
	}
	if len(e.Data) > 0 {
		c.Schema, c.Data = e.Schema, e.Data
	}
	if c.Tally = e.Tally; e.Stack != nil {
		c.Stack = e.Stack
	}
}

func (n *Nester) instant(t *Thread, e *event.Event) int {
	if e.Flags&event.Hidden == 0 {
		n.finish(n.alone(t, e))
	}
	return len(t.open)
}

// alone makes an instant of one event.
func (n *Nester) alone(t *Thread, e *event.Event) *Call {
	c := &n.single
	*c = Call{} // A literal with members would be built aside and then copied.
	c.Kind, c.hidden, c.Thread, c.Function, c.Schema = e.Kind, e.Flags&event.Hidden != 0, t, n.Functions.Of(e), e.Schema
	c.Depth, c.Start, c.End = len(t.open), e.Time, e.Time
	c.Data, c.Stack, c.Addr, c.Period, c.Tally = e.Data, e.Stack, e.Addr, e.Count, e.Tally
	return c
}

func (n *Nester) pop(t *Thread, ending Ending, at event.Time) {
	depth := len(t.open) - 1
	c := &t.open[depth]
	c.Ending, c.End = ending, max(at, c.Start)
	n.finish(c)
	t.open, t.opened = t.open[:depth], min(t.opened, depth)
	if depth > 0 && t.open[depth-1].ended {
		n.pop(t, t.open[depth-1].Ending, t.open[depth-1].End)
	}
}

func (n *Nester) finish(c *Call) {
	c.Self, c.Net = 0, 0
	if c.Timed() && c.Tally != nil {
		c.Self, c.Net = c.Tally.Self, c.Tally.Net
	} else if c.Timed() {
		c.Self = c.Thread.all.add(c.Duration(), c.selfMark)
		c.Thread.all.remember(c.Start, c.selfMark)
		c.Net = c.own.add(c.Duration(), c.ownMark)
		// The first start is enough to place a call that began before the trace.
		if c.Function.unentered || len(c.own.starts) == 0 || c.Start <= c.own.starts[0].at {
			c.own.remember(c.Start, c.ownMark)
		}
	}
	n.visit(c)
}

func (n *Nester) visit(c *Call) {
	if n.Visitor == nil || n.OnlyUnfinished && c.Ending != Unfinished && !c.Opened || n.Slower > 0 && !c.Opened && (c.Duration() <= n.Slower || c.Ending >= EndLost) {
		return
	}
	if c.Thread.opened < c.Depth {
		n.announce(c.Thread, c.Depth)
	}
	n.Visitor.Finish(c)
}

// announce opens a thread's outermost calls, up to a count.
func (n *Nester) announce(t *Thread, count int) {
	for ; t.opened < count; t.opened++ {
		c := &t.open[t.opened]
		c.Opened = true
		n.Visitor.Open(c)
	}
}
