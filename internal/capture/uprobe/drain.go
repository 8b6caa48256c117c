package uprobe

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
)

// drain turns the ring's records into events.
//
// It sorts nothing. A thread reads the clock when it comes to a probe, and
// takes its place in the ring before it leaves. If the record ahead of it, or a
// watermark, has a later time, the thread was therefore still inside the probe
// at that time, which is then as true a time for its event. So the ring's order
// is kept, and an event's time is raised to the latest one before it.
type drain struct {
	// Records from position to end make up the batch that Poll has announced.
	position, end, released uint64
	watermark               event.Time
	floor                   event.Time // the least time that the next event can have
	backlog                 bool       // finished records lie behind the batch

	lostSeen uint64        // the kernel's count, as far as Lost events have told it
	lostThen uint64        // its count at the watermark
	dropped  atomic.Uint64 // events that were lost here rather than in the kernel

	decoder
	calls calls
	// prepared says that the record at position has had its effect on calls.
	prepared bool
}

const (
	// maxBatch keeps a batch in the cache between Poll and Next.
	maxBatch = 256 << 10
	// releaseEvery spares the targets a cache miss for every record that is read.
	releaseEvery = 32 << 10
)

func (d *drain) init(e *Engine) {
	d.stacks, d.watermark = e.options.Stacks, -1
	d.calls.init()
}

func (e *Engine) timeOf(r bpfgen.Record) event.Time { return event.Time(r.Time() - e.options.Epoch) }
func (e *Engine) now() event.Time                   { return event.Time(clock.Now() - e.options.Epoch) }

// Poll waits until the ring fills to its mark or the timeout is over, and
// returns a watermark: Next now gives every event up to that time, and all
// other events will be later. It does not wait if there is a backlog.
//
// After DetachAll, the last events come with a watermark of math.MaxInt64.
func (e *Engine) Poll(timeout time.Duration) (event.Time, error) {
	d := &e.drain
	if d.position < d.end || d.calls.hasEnded() || d.watermark == math.MaxInt64 {
		return d.watermark, nil
	}
	e.events.release(d.position)
	d.floor = d.watermark + 1
	d.calls.tidy(d.watermark, e.now)
	if timeout > 0 && !d.backlog && !e.detached.Load() && e.events.written()-d.position < uint64(e.events.mark()) {
		if err := e.events.wait(timeout); err != nil {
			return d.watermark, err
		}
	}
	e.scan()
	return d.watermark, nil
}

// scan finds the next batch, and its watermark.
func (e *Engine) scan() {
	d := &e.drain
	final, lost, now := e.detached.Load(), e.counter(bpfgen.Lost).Load(), e.now()
	written, latest := e.events.written(), d.floor
	for d.end < written && d.end-d.position < maxBatch {
		r, next := e.events.at(d.end)
		if r == nil {
			break
		}
		d.end, latest = next, max(latest, e.timeOf(r))
	}
	d.watermark, d.backlog = latest, d.end < written && d.end > d.position
	if d.end == written {
		d.lostThen, d.watermark = lost, max(latest, now)
		if final {
			d.watermark = math.MaxInt64
		}
	}
}

// Wake makes a waiting Poll return.
func (e *Engine) Wake() { e.events.wake() }

// Next overwrites ev with the next event, unless that is later than upTo or the
// watermark. Its Data and Thread are valid until the next call of Next or Poll.
func (e *Engine) Next(ev *event.Event, upTo event.Time) bool {
	d := &e.drain
	for d.floor <= min(upTo, d.watermark) {
		if call := d.calls.nextEnded(); call != nil {
			if e.ended(ev, call) {
				return true
			}
			continue
		}
		if d.position == d.end {
			return d.lostThen > d.lostSeen && d.reportLost(ev, d.lostThen-d.lostSeen)
		}
		if d.position-d.released >= releaseEvery {
			d.released = d.position
			e.events.release(d.position)
		}
		r, next := e.events.at(d.position)
		if lost := int32(r.Lost() - uint32(d.lostSeen)); lost > 0 {
			return d.reportLost(ev, uint64(lost))
		}
		t := max(d.floor, e.timeOf(r))
		if t > upTo {
			break
		}
		d.floor = t
		s := e.sourceOf(r)
		if s.Hit == nil && !d.prepared {
			d.prepared = true
			if d.prepare(r, s); d.calls.hasEnded() {
				continue
			}
		}
		d.position, d.prepared = next, false
		if d.convert(ev, r, s) {
			return true
		}
	}
	return false
}

// reportLost gives the kernel's losses the time of the last event before them.
func (d *drain) reportLost(ev *event.Event, count uint64) bool {
	d.lostSeen += count
	*ev = event.Event{Kind: event.Lost, Time: d.floor, Count: count}
	return true
}

// lose reports that the call behind a record cannot be given its event.
func (d *drain) lose(ev *event.Event, r bpfgen.Record) bool {
	d.dropped.Add(1)
	*ev = event.Event{Kind: event.Lost, Time: d.floor, PID: r.PID(), TID: r.TID(), Count: 1}
	return true
}

// prepare tells calls of an entry, an exit or a catch, which may show that others have ended.
func (d *drain) prepare(r bpfgen.Record, s *source) {
	switch {
	case s.Catch != nil:
		if frame, why := d.start.at(r, s, &s.Catch.Site).Eval(s.Catch.Frame); why == "" {
			d.calls.catch(taskOf(r, d.start.number(s.Catch.Task)), int64(frame), r)
		}
	case s.Exit == nil:
		d.calls.enter(d.entered(r, s, d.calls.allocate()), d.floor)
	default:
		task, frame := d.exited(r, s)
		d.calls.leave(task, frame, s, r)
	}
}

// convert makes a record's event, if it has one.
func (d *drain) convert(ev *event.Event, r bpfgen.Record, s *source) bool {
	call := d.calls.current
	switch {
	case s.Catch != nil:
		return false
	case s.Hit != nil:
		d.hit(ev, r, s)
	case s.Exit == nil && call.paired:
		d.entry(ev, call)
	case s.Exit == nil, r.Marked():
		return false
	case call == nil && s.Stateless && r.Missed() == 0: // A forked child inherits its parent's return probes.
		return false
	case call == nil || call.record.Missed() != r.Missed():
		return d.lose(ev, r)
	default:
		d.exit(ev, call, r, s, d.floor)
	}
	ev.Time = d.floor
	return true
}

// ended makes the event, if there is one, for a call that had no exit.
func (e *Engine) ended(ev *event.Event, call *openCall) bool {
	d := &e.drain
	switch call.fate {
	case lost:
		return d.lose(ev, call.record)
	case unwound:
		e.unwound.Add(1)
		if call.paired { // Otherwise its filter cannot be decided.
			d.unwound(ev, call, d.floor)
			return true
		}
	}
	return false
}
