// Package stream reads what the in-process runtime writes to shared memory, and
// gives it as events in time order, with the history of the processes.
//
// The program can write anything to that memory: each word is read once and
// checked, and at the first bad one the recording ends.
package stream

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// Options says how to read.
type Options struct {
	// Epoch is CLOCK_MONOTONIC at event time 0, as sonde's time namespace shows it.
	Epoch int64
	// Stacks gives each call its Callers, and each hit its Thread.
	Stacks bool
	// Batches allows events of the kind [event.Batch].
	Batches bool
	// Loader gives Dlopen and Dlclose events.
	Loader bool
}

// Reader merges the streams into one. Poll and Next belong to one goroutine.
//
// A hook reads the clock before its word can be seen, so a word may turn up that
// is older than events already given. It gets the time of the latest of those,
// which is no lie: the hook was still running then.
type Reader struct {
	*Processes
	records
	stacks bool

	timeline         timeline
	horizon          uint64 // every event up to these ticks is known
	floor            uint64 // the ticks of the latest event
	last             event.Time
	finished, gaveUp bool

	known   [layout.Streams / 64]uint64
	threads []*thread
	ready   []*thread // a heap of those with an event, the earliest first
	ended   []*thread // those whose streams can be given back
	changes []change  // in time order
	history history
	runs    *runs // nil unless they are wanted

	grown           uint64 // the words that the latest poll found
	strays, unheard uint64 // reported so far
}

// New starts to read memory that is all zeros, and fills in the settings of the clock.
func New(shared *layout.Shared, settings *layout.Settings, o Options) *Reader {
	c := newClock(o.Epoch)
	shared.Control.Canary = canary
	if settings.Origin, settings.Rate = c.origin, c.rate; c.counter {
		settings.Counter = 1
	}
	start := c.read()
	r := &Reader{
		Processes: newProcesses(&memory{Shared: shared}, c), stacks: o.Stacks,
		timeline: timeline{from: start, to: start}, horizon: start.ticks, floor: start.ticks,
		history: history{loader: o.Loader, processes: map[int32]*process{}},
	}
	if r.init(o.Stacks); o.Batches && !o.Stacks {
		r.runs = &runs{steps: event.Calls{List: make([]event.BatchEntry, 0, event.MaxBatch)}}
	}
	return r
}

// Counters returns the totals so far. Any goroutine may call it.
func (r *Reader) Counters() engine.Counters {
	c := r.decoder.Counters()
	c.Unknown = atomic.LoadUint64(&r.memory.Control.Unknown)
	return c
}

// Poll waits for as long as timeout at most, and returns a time up to which Next
// has every event.
func (r *Reader) Poll(timeout time.Duration) (event.Time, error) {
	control := &r.memory.Control
	r.memory.announceRoom()
	if r.grown < layout.Stretch*layout.ChunkWords && atomic.LoadUint32(&control.Impatient) != 0 {
		atomic.StoreUint32(&control.Impatient, 0)
	}
	// The sooner chunks come back, the fewer pages the program has to touch.
	if r.grown > 0 {
		timeout = min(timeout, time.Millisecond)
	}
	if r.finished { // The caller goes on while the kernel's probes are removed.
		time.Sleep(min(timeout, time.Millisecond))
	}
	if filled := atomic.LoadUint32(&control.Filled); r.grown < 16*layout.ChunkWords && timeout > 0 && !r.stopped.Load() {
		Await(&control.Filled, filled, timeout)
	}
	if r.last > 0 && !r.decoder.Pending() {
		r.decoder.Clean(r.last-1, func() event.Time { return r.clock.read().time })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.memory.check(); r.memory.damaged.Load() {
		r.giveUp()
	}
	if !r.finished {
		if now := r.collect(); r.end == nil {
			return now.time, nil
		}
		r.finished = true
		if r.memory.damaged.Load() {
			r.giveUp()
		}
	}
	return r.clock.read().time, nil
}

// collect finds out what has been written. The order matters: whatever is found
// to be over has written all its words before they are counted.
func (r *Reader) collect() reading {
	for _, t := range r.ended {
		r.release(&t.cursor)
	}
	r.ended = r.ended[:0]
	r.receive()
	r.findExits()
	now := r.clock.read()
	if r.end != nil {
		now = *r.end
	}
	r.timeline.add(now)
	r.horizon = max(r.horizon, now.ticks)
	r.receive()
	r.discover()
	r.refreshThreads()
	r.bury(r.horizon)
	r.checkCounters()
	r.changes, r.queue = append(r.changes, r.queue...), r.queue[:0]
	slices.SortStableFunc(r.changes, func(a, b change) int { return cmp.Compare(a.ticks, b.ticks) })
	return now
}

// discover takes on the streams that are new.
func (r *Reader) discover() {
	m := r.memory
	r.threads = slices.DeleteFunc(r.threads, func(t *thread) bool { return t.retired })
	for index := range setBits(m.Control.StreamTaken[:], r.known[:]) {
		s := &m.Stream[index]
		if atomic.LoadUint32(&s.Ready) == 0 {
			continue
		}
		r.known[index/64] |= 1 << (index % 64)
		c := cursor{memory: m, stream: s, index: index, chunk: atomic.LoadUint32(&s.First)}
		pid, tid := int32(atomic.LoadUint32(&s.PID)), int32(atomic.LoadUint32(&s.TID))
		if c.chunk >= layout.Chunks || pid <= 0 || tid <= 0 {
			m.damaged.Store(true)
			return
		}
		life := r.lifeOf(atomic.LoadUint32(&s.Life), pid)
		r.threads = append(r.threads, &thread{cursor: c, life: life, tid: tid, cap: never, stacks: r.stacks})
	}
}

// release gives back a stream whose writer is gone.
func (r *Reader) release(c *cursor) {
	if r.end == nil {
		atomic.StoreUint32(&c.stream.Ready, 0)
		r.known[c.index/64] &^= 1 << (c.index % 64)
		r.memory.giveBack(c.chunk)
		clearBit(r.memory.Control.StreamTaken[:], c.index)
	}
}

func (r *Reader) refreshThreads() {
	r.ready, r.grown = r.ready[:0], 0
	for _, t := range r.threads {
		if t.crashed = t.life.exited; t.crashed || r.end != nil {
			t.cap = min(t.cap, r.horizon-1)
		}
		t.leaving = atomic.LoadUint32(&t.stream.Ended) != 0
		if t.ended = t.ended || t.leaving || t.life.over() || r.end != nil; t.ended {
			t.finalLoss = atomic.LoadUint64(&t.stream.Lost)
		}
		r.grown += uint64(t.refresh())
	}
	if r.grown > layout.Chunks*layout.ChunkWords {
		r.memory.damaged.Store(true)
	}
	limit := r.clock.latest()
	for _, t := range r.threads {
		if t.limit = limit; t.word == 0 {
			t.advance()
		}
		if t.ticks = min(t.ticks, t.cap); t.ticks != never {
			r.ready = append(r.ready, t)
		}
	}
	for i := len(r.ready)/2 - 1; i >= 0; i-- {
		r.sink(i)
	}
}

func (r *Reader) checkCounters() {
	control := &r.memory.Control
	if strays := atomic.LoadUint64(&control.Strays); strays > r.strays {
		r.queue = append(r.queue, change{kind: event.Lost, ticks: r.horizon, number: strays - r.strays})
		r.strays = strays
	}
	if unheard := atomic.LoadUint64(&control.Unheard); unheard > r.unheard {
		r.note("sonde did not answer in time, so some libraries or processes ran untraced", r.horizon)
		r.queue = append(r.queue, change{kind: event.Lost, ticks: r.horizon, number: unheard - r.unheard})
		r.unheard = unheard
	}
}

// giveUp ends a recording whose memory makes no sense.
func (r *Reader) giveUp() {
	if r.gaveUp {
		return
	}
	r.finish()
	r.finished, r.gaveUp, r.threads, r.ready = true, true, nil, nil
	r.changes = append(slices.DeleteFunc(r.changes, func(c change) bool { return c.ticks > r.horizon }),
		change{kind: event.Note, ticks: r.horizon, text: "the program wrote over sonde's buffers, so the events end here; the last of them may be wrong"},
		change{kind: event.Lost, ticks: r.horizon})
}

// sink restores the heap below a thread whose time has grown.
func (r *Reader) sink(i int) {
	for h := r.ready; ; {
		child := 2*i + 1
		if child+1 < len(h) && h[child+1].ticks < h[child].ticks {
			child++
		}
		if child >= len(h) || h[i].ticks <= h[child].ticks {
			return
		}
		h[i], h[child], i = h[child], h[i], child
	}
}

// Next overwrites e with the next event, unless there is none up to the time given.
func (r *Reader) Next(e *event.Event, upTo event.Time) bool {
	for !r.history.next(e) {
		if r.decoder.Pending() && r.decoder.Next(e) {
			return true
		}
		var t *thread
		ticks := uint64(never)
		if len(r.ready) > 0 {
			t, ticks = r.ready[0], r.ready[0].ticks
		}
		if len(r.changes) > 0 && r.changes[0].ticks <= ticks {
			t, ticks = nil, r.changes[0].ticks
		}
		if ticks > r.horizon {
			return false
		}
		ticks = max(ticks, r.floor)
		r.timeline.reach(ticks)
		at := max(r.timeline.at(ticks), r.last)
		if at > upTo {
			return false
		}
		r.floor, r.last = ticks, at
		if t == nil {
			r.history.apply(&r.changes[0], at)
			r.changes = r.changes[1:]
		} else if r.runs != nil && upTo >= r.timeline.to.time && r.gather(e) || r.step(t, e, at) {
			return true
		}
	}
	return true
}

// step deals with the earliest thread's word, and reports whether that gave an event.
func (r *Reader) step(t *thread, e *event.Event, at event.Time) (gave bool) {
	if r.memory.damaged.Load() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.giveUp()
		return false
	}
	again := false
	switch {
	case t.word != 0 && (t.base <= t.cap || t.crashed): // What comes after Stop is left out.
		if uint8(t.word) == layout.TagRecord {
			r.feed(t, at)
		} else {
			gave, again = t.step(e, at)
		}
		if !again {
			t.advance()
		}
	case t.closeGap(e, at):
		return true
	default:
		t.ticks, t.retired = never, true
		r.ended = append(r.ended, t)
		r.history.strand(t, at)
	}
	if len(r.ready) > 1 {
		r.sink(0)
	}
	return gave
}
