package engine

import (
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Decoder pairs and decodes the records of one recording. Any goroutine may
// call Register, TakeOff, Notice and Counters. One goroutine calls the rest.
type Decoder struct {
	mu sync.Mutex // orders calls of Register
	// sources grows with each program, and is read without the lock.
	sources       atomic.Pointer[[]source]
	lost, unwound atomic.Uint64
	off           sync.Map // has each *plan.Start that was taken off

	builder eventBuilder
	calls   calls
	totals  *totals // nil unless the probes keep them
	// record is the one that was fed last, until Next has dealt with it.
	record lower.Record
	source *source
	time   event.Time
}

// source is a site that writes records.
type source struct {
	lower.Source
	layout *lower.Layout
	state  CallState
	index  uint32 // within the program
}

// CallState is the table in which one program's steps keep its open calls.
type CallState interface {
	// Delete removes the state of a call that will have no exit. A newer call may
	// have taken the key, so it does nothing unless [lower.StateBegan] is began.
	Delete(key lower.StateKey, began int64)
}

// NewDecoder returns a decoder for programs that were compiled with or without stacks.
func NewDecoder(stacks bool) *Decoder {
	d := &Decoder{builder: eventBuilder{stacks: stacks}}
	d.calls.init()
	d.sources.Store(new([]source))
	return d
}

// Register returns the number that a program's first source must have in its
// records. state is nil if the engine clears stale calls by itself.
func (d *Decoder) Register(code *lower.Code, state CallState) (firstSource int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := *d.sources.Load()
	firstSource = len(all)
	for i, s := range code.Sources {
		all = append(all, source{s, code.Layout, state, uint32(i)})
	}
	d.sources.Store(&all)
	return firstSource
}

func (d *Decoder) sourceOf(r lower.Record) *source { return &(*d.sources.Load())[r.Source()] }

// Feed takes the next record, whose events get time t. Times must not decrease.
// The record must stay as it is, and nothing else may be fed, while Pending.
func (d *Decoder) Feed(r lower.Record, t event.Time) {
	s, b := d.sourceOf(r), &d.builder
	d.record, d.source, d.time = r, s, t
	switch {
	case s.Hit != nil:
	case s.Catch != nil:
		if d.totals != nil {
			d.totals.caught = true
		}
		if frame, why := b.start.at(r, s, &s.Catch.Site).Eval(s.Catch.Frame); why == "" {
			d.calls.catch(taskOf(r, b.start.number(s.Catch.Task)), int64(frame), r)
		}
	case s.Exit == nil:
		d.calls.enter(b.entered(r, s, d.calls.allocate()), t)
	case s.Totals != nil && d.totals.isUnsent(r, s):
	default:
		task, frame := b.exited(r, s)
		d.calls.leave(task, frame, s, r)
	}
}

// Pending reports whether Next may have an event.
func (d *Decoder) Pending() bool { return d.record != nil || d.calls.hasEnded() }

// Next overwrites ev with the next event, if there is one: first those of calls
// that turned out to have no exit, then the record's own. Its Data and Thread
// are valid until the next call of Next or Feed, and while the record is.
func (d *Decoder) Next(ev *event.Event) bool {
	for d.calls.hasEnded() {
		if call := d.calls.nextEnded(); d.ended(ev, call) {
			if call.source.Totals != nil {
				d.totals.ended(ev, call)
			}
			return true
		}
	}
	r := d.record
	d.record = nil
	own := false
	if r != nil && d.source.Totals != nil {
		own = d.convertTotal(ev, r, d.source)
	} else if r != nil {
		own = d.convert(ev, r, d.source)
	}
	if len(d.calls.returned) > 0 {
		d.calls.ended, d.calls.returned = append(d.calls.ended, d.calls.returned...), d.calls.returned[:0]
		return own || d.Next(ev)
	}
	return own
}

// Clean bounds the open calls, when threads exit and calls never return. Call it
// now and then, when nothing is Pending and all records up to time seen have
// been fed. Next may then have events, just after that time.
func (d *Decoder) Clean(seen event.Time, now func() event.Time) {
	d.time = seen + 1
	d.calls.clean(seen, now)
}

// TakeOff says that calls will have no more exits, so that they do not seem unwound.
func (d *Decoder) TakeOff(starts []*plan.Start) {
	for _, s := range starts {
		d.off.Store(s, true)
	}
}

func (d *Decoder) isOff(s *source) bool {
	_, off := d.off.Load(&s.Call.Start)
	return off
}

// OpenCalls counts the entries that wait for their exits.
func (d *Decoder) OpenCalls() int { return d.calls.open }

// Counters returns what the decoder has counted, to which an engine adds its own.
func (d *Decoder) Counters() Counters {
	return Counters{Lost: d.lost.Load(), Unwound: d.unwound.Load()}
}

// Notice decodes the record of a watch. Any goroutine may call it.
func (d *Decoder) Notice(r lower.Record, t event.Time) Notice {
	s, v := d.sourceOf(r), new(evaluator)
	notice := Notice{Tag: s.Watch.Tag, PID: r.PID(), TID: r.TID(), Time: t, Held: r.Marked()}
	v.at(r, s, &s.Watch.Site)
	for _, shape := range s.Watch.Site.Fetches {
		number, _ := shape.(plan.Number)
		notice.Values = append(notice.Values, v.number(number.X))
	}
	return notice
}

// lose reports that the call behind a record cannot be given its event.
func (d *Decoder) lose(ev *event.Event, r lower.Record) bool {
	d.lost.Add(1)
	*ev = event.Event{Kind: event.Lost, Time: d.time, PID: r.PID(), TID: r.TID(), Count: 1}
	return true
}

// convert makes a record's event, if it has one.
func (d *Decoder) convert(ev *event.Event, r lower.Record, s *source) bool {
	call := d.calls.current
	switch {
	case s.Catch != nil:
		return false
	case s.Hit != nil:
		d.builder.hit(ev, r, s)
	case s.Exit == nil && call.paired:
		d.builder.entry(ev, call)
	case s.Exit == nil, r.Marked():
		return false
	case call == nil && s.Stateless && r.Missed() == 0: // A forked child inherits its parent's return probes.
		return false
	case call == nil && s.Exit.Resumed: // Control has jumped there, after the call was unwound.
		return false
	case call == nil && d.isOff(s):
		return false
	case call == nil || call.record.Missed() != r.Missed():
		return d.lose(ev, r)
	default:
		d.builder.exit(ev, call, r, s, d.time)
	}
	ev.Time = d.time
	return true
}

// ended makes the event, if there is one, for a call that had no exit.
func (d *Decoder) ended(ev *event.Event, call *openCall) bool {
	if d.isOff(call.source) && call.outcome != returned {
		return false
	}
	switch call.outcome {
	case lost:
		return d.lose(ev, call.record)
	case returned:
		d.builder.exit(ev, call, call.exit, call.exitSource, d.time)
		ev.Time = d.time
		return true
	case unwound:
		d.unwound.Add(1)
		if call.paired { // Otherwise its filter cannot be decided.
			d.builder.unwound(ev, call, d.time)
			return true
		}
	}
	return false
}
