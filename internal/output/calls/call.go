// Package calls turns a stream of events into nested calls, with their self
// time. Every view and export counts through it, so their numbers agree.
//
// Calls nest within a goroutine where there is one, and otherwise within a
// thread. Either end of a call may be missing. Memory depends on the number of
// functions and of open calls, not on the number of events.
package calls

import (
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// Ending says how a call ended.
type Ending uint8

// The endings.
const (
	Instant    Ending = iota // not a span of time: a hit, a sample, a return with no known start
	Returned                 // it returned
	Unwound                  // an exception, panic or longjmp passed through it
	Unfinished               // it was running at End, when its process or the trace ended
	EndLost                  // it ended among lost events, by End at the latest
	StartLost                // it returned at End, and began among lost events, before Start
	Continues                // a span that goes on after End, when the call around it ended. It comes again when it ends
)

// String gives the ending as output spells it. An Instant has none.
func (e Ending) String() string {
	return [...]string{"", "returned", "unwound", "unfinished", "end lost", "start lost", "continues"}[e]
}

// HasDuration reports whether both ends of a call with this ending are known.
func (e Ending) HasDuration() bool { return e != Instant && e < EndLost }

// Call is a call, or an instant placed among the calls. It is valid only during
// the visit.
type Call struct {
	// Kind is event.Call for a span of time, and otherwise the instant's own kind.
	Kind   event.Kind
	Ending Ending
	// Bound is event.AtLeast or event.AtMost if the duration is only that.
	Bound event.Flags
	// Entered says that the call's start was an event of its own.
	Entered bool
	// Stray says that its start should have been an event, but was not open: it
	// was lost, or is a coroutine's and overlaps other calls.
	Stray bool
	// Opened says that the visitor's Open has been called.
	Opened bool
	hidden bool
	doubt  bool // its end may be among lost events
	ended  bool // it is a span with its Ending and End, which waits for the calls that began during it
	chosen bool // it was selected for being Unfinished

	Thread   *Thread
	Function *Function
	Schema   *event.Schema
	// Depth counts the open calls around this one.
	Depth      int
	Start, End event.Time
	// Self is the duration less that of the calls inside. Net is the duration
	// less that of the same function's calls inside, so that a sum of Net counts
	// recursion once. Both are zero unless the call is Timed.
	Self, Net time.Duration

	// Data and Stack are from the call's last event that has them.
	Data  []byte
	Stack *event.Stack
	// Addr and Period are the Addr and Count of the call's first event.
	Addr   addr.Runtime
	Period uint64
	// Tally is that of its last event. Only the tables expect one.
	Tally *event.Tally

	// Slot is for the visitor's own use. It starts at zero.
	Slot int

	entryData         []byte
	own               *ledger
	selfMark, ownMark time.Duration
}

// Duration is the time from Start to End.
func (c *Call) Duration() time.Duration { return time.Duration(c.End - c.Start) }

// Counted reports whether the call was an event for the user. A return probe's
// call that has not ended only gives structure.
func (c *Call) Counted() bool { return !c.hidden }

// Timed reports whether the call's duration goes into totals.
func (c *Call) Timed() bool { return !c.hidden && c.Ending.HasDuration() && c.Bound == 0 }

// Measured reports whether the call's duration goes into percentiles and
// histograms: it returned, or unfinished calls are what was asked for.
func (c *Call) Measured() bool {
	return !c.hidden && (c.Ending == Returned || c.chosen) && c.Bound == 0
}

// Doubtful reports whether a call that seems Unfinished may have ended among lost events.
func (c *Call) Doubtful() bool { return c.doubt }

// Times is how many equal calls c stands for.
func (c *Call) Times() uint64 {
	if c.Tally == nil {
		return 1
	}
	return c.Tally.Count
}

// Weight is the number of occurrences that c stands for: a sample's period, and otherwise 1.
func (c *Call) Weight() uint64 {
	if c.Kind != event.Sample {
		return 1
	}
	return max(1, c.Period)
}

// KindName gives the call's "kind" in JSON and in tables.
func (c *Call) KindName() string {
	if c.Ending == Instant {
		return c.Kind.String()
	}
	return [...]string{Returned: "return", Unwound: "unwound", Unfinished: "unfinished", EndLost: "end_lost", StartLost: "return", Continues: "continues"}[c.Ending]
}

// EntryData returns the values of the call's first event, if it is Entered.
func (c *Call) EntryData() []byte { return c.entryData }

// Parent returns the open call around this one, or nil. It has been Opened.
func (c *Call) Parent() *Call {
	if c.Depth == 0 {
		return nil
	}
	return &c.Thread.open[c.Depth-1]
}

// Thread is a thread or a goroutine. One that has no open call may be
// forgotten, and comes back as a new Thread.
type Thread struct {
	PID, TID  int32 // TID and Comm are those of the latest event
	Goroutine uint64
	Comm      string
	// Slot is for the visitor's own use. It starts at zero.
	Slot int

	serial int
	open   []Call
	opened int // how many of the open calls the visitor knows
	all    ledger
	own    map[*Function]*ledger
}

// Key tells threads and goroutines apart.
type Key struct {
	PID, TID  int32 // TID is 0 for a goroutine, which moves between threads
	Goroutine uint64
}

// KeyOf returns the key of an event's thread or goroutine.
func KeyOf(pid, tid int32, goroutine uint64) Key {
	if goroutine != 0 {
		tid = 0
	}
	return Key{pid, tid, goroutine}
}

// Key returns what identifies the thread, even if it is forgotten.
func (t *Thread) Key() Key { return KeyOf(t.PID, t.TID, t.Goroutine) }

// ledgerOf returns the time that this thread has spent in f.
func (t *Thread) ledgerOf(f *Function) *ledger {
	if f.lastThread != t {
		t.findLedger(f)
	}
	return f.lastLedger
}

// findLedger is apart so that ledgerOf can be inlined.
func (t *Thread) findLedger(f *Function) {
	f.lastThread, f.lastLedger = t, grow.Entry(&t.own, f, func() *ledger { return new(ledger) })
}

// Visitor is told of calls in the order in which they end.
type Visitor interface {
	// Open announces a call that has not ended, just before the first thing
	// inside it. A call with nothing inside need not be announced.
	Open(c *Call)
	// Finish reports a call that has ended, or an instant.
	Finish(c *Call)
}
