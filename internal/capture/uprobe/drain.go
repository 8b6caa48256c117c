package uprobe

import (
	"math"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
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

	records  uint64
	lostSeen uint64 // the kernel's count, as far as Lost events have told it
	lostThen uint64 // its count at the watermark
}

const (
	// maxBatch keeps a batch in the cache between Poll and Next.
	maxBatch = 256 << 10
	// releaseEvery spares the targets a cache miss for every record that is read.
	releaseEvery = 32 << 10
)

func (e *Engine) timeOf(r lower.Record) event.Time { return event.Time(r.Time() - e.options.Epoch) }
func (e *Engine) now() event.Time                  { return event.Time(clock.Now() - e.options.Epoch) }

// Poll waits until the ring fills to its mark or the timeout is over, and
// returns a watermark: Next now gives every event up to that time, and all
// other events will be later. It does not wait if there is a backlog.
//
// After DetachAll, the last events come with a watermark of math.MaxInt64.
func (e *Engine) Poll(timeout time.Duration) (event.Time, error) {
	d := &e.drain
	if d.position < d.end || e.decoder.Pending() || d.watermark == math.MaxInt64 {
		return d.watermark, nil
	}
	e.events.release(d.position)
	d.floor = d.watermark + 1
	e.decoder.Clean(d.watermark, e.now)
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
	final, lost, now := e.detached.Load(), e.counter(lower.Lost).Load(), e.now()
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
		if e.decoder.Next(ev) {
			return true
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
		d.floor, d.position = t, next
		e.sample(r.PID())
		e.decoder.Feed(r, t)
	}
	return false
}

// reportLost gives the kernel's losses the time of the last event before them.
func (d *drain) reportLost(ev *event.Event, count uint64) bool {
	d.lostSeen += count
	*ev = event.Event{Kind: event.Lost, Time: d.floor, Count: count}
	return true
}
