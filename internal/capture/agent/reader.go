package agent

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/agent/layout"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// reader merges the streams into one, in time order.
//
// A hook reads the clock before its word can be seen, so a word may turn up that
// is older than events already given. It gets the time of the latest of those,
// which is no lie: the hook was still running then.
type reader struct {
	keeper *keeper
	stacks bool
	memory *memory

	timeline         timeline
	horizon          uint64 // every event up to these ticks is known
	floor            uint64 // the ticks of the latest event
	last             event.Time
	finished, gaveUp bool

	threads  []*thread
	ready    []*thread // a heap of those with an event, the earliest first
	ended    []*thread // those whose streams can be given back
	messages []message // in time order
	history  history
	runs     *runs // nil unless they are wanted

	grown          uint64 // the words that the latest poll found
	strays, missed uint64 // reported so far
	unfiltered     bool
	fds            []unix.PollFd
}

func (r *reader) init(o *Options, k *keeper) {
	r.keeper, r.memory, r.history = k, k.memory, newHistory(o)
	start := k.clock.read()
	r.timeline, r.horizon, r.floor = timeline{from: start, to: start}, start.ticks, start.ticks
	if r.stacks = o.Stacks; o.Batches && !o.Stacks {
		r.runs = &runs{steps: event.Calls{List: make([]event.BatchEntry, 0, event.MaxBatch)}}
	}
}

// Poll waits for as long as timeout at most, and returns a time up to which Next
// has every event.
func (r *reader) Poll(timeout time.Duration) (event.Time, error) {
	r.memory.announceRoom()
	// The sooner chunks come back, the fewer pages the program has to touch.
	if r.grown > 0 {
		timeout = min(timeout, time.Millisecond)
	}
	if r.grown < 16*layout.ChunkWords && timeout > 0 {
		r.fds = r.keeper.watched(r.fds[:0])
		_, _ = unix.Poll(r.fds, int(timeout.Milliseconds())) // An interruption only means another round.
	}
	k := r.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.memory.check(k.end != nil); r.memory.damaged.Load() {
		r.giveUp()
	}
	if !r.finished {
		if now := r.collect(); k.end == nil {
			return now.time, nil
		}
		r.finished = true
		if r.memory.damaged.Load() {
			r.giveUp()
		}
	}
	return k.clock.read().time, nil
}

// collect finds out what has been written. The order matters: whatever is found
// to be over has written all its words before they are counted.
func (r *reader) collect() reading {
	k := r.keeper
	for _, t := range r.ended {
		k.release(&t.cursor)
	}
	r.ended = r.ended[:0]
	k.discover()
	k.findExits()
	for _, t := range r.threads {
		t.ended = t.ended || t.gone()
	}
	now := k.clock.read()
	if k.end != nil {
		now = *k.end
	}
	r.timeline.add(now)
	r.horizon = max(r.horizon, now.ticks)
	k.discover()
	k.receive(math.MaxInt)
	r.refreshThreads()
	k.bury(r.horizon)
	r.checkCounters()
	r.messages, k.queue = append(r.messages, k.queue...), k.queue[:0]
	r.messages = r.history.overdue(r.messages, now)
	slices.SortStableFunc(r.messages, func(a, b message) int { return cmp.Compare(a.ticks, b.ticks) })
	return now
}

func (r *reader) refreshThreads() {
	k := r.keeper
	for _, t := range k.threads {
		t.cap, t.stacks = never, r.stacks
	}
	r.threads = append(slices.DeleteFunc(r.threads, func(t *thread) bool { return t.retired }), k.threads...)
	k.threads, r.ready, r.grown = nil, r.ready[:0], 0
	for _, t := range r.threads {
		if t.life.exited || k.end != nil {
			t.cap = min(t.cap, r.horizon-1)
		}
		if t.ended = t.ended || t.life.over() || k.end != nil; t.ended {
			t.finalLoss, t.leaving = atomic.LoadUint64(&t.stream.Lost), atomic.LoadUint32(&t.stream.Leaving) != 0
		}
		t.idle++
		if grown := t.refresh(); grown > 0 {
			t.idle, r.grown = 0, r.grown+uint64(grown)
		}
	}
	if r.grown > layout.Chunks*layout.ChunkWords {
		r.memory.damaged.Store(true)
	}
	limit := k.clock.latest()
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

func (r *reader) checkCounters() {
	control, k := &r.memory.Control, r.keeper
	say := func(text string) { k.queue = append(k.queue, message{kind: remark, ticks: r.horizon, text: text}) }
	if strays := atomic.LoadUint64(&control.Strays); strays > r.strays {
		k.queue = append(k.queue, message{kind: eventsLost, ticks: r.horizon, number: strays - r.strays})
		r.strays = strays
	}
	if missed := atomic.LoadUint64(&control.Missed); missed > r.missed {
		if r.missed == 0 {
			say("the agent could not report some libraries or processes; their calls may be missing, or have wrong names or none")
		}
		k.queue = append(k.queue, message{kind: eventsLost, ticks: r.horizon, number: missed - r.missed})
		r.missed = missed
	}
	if c := &k.catalog; k.end != nil && len(c.tables) > 0 && !c.matched {
		say("--only and --skip left no function to record; `sonde list FILE` shows the names")
	}
	if !r.unfiltered && atomic.LoadUint32(&control.Unfiltered) != 0 {
		r.unfiltered = true
		say("--only and --skip could not be applied to some object in time, so all its calls are recorded")
	}
}

// giveUp ends a recording whose memory makes no sense.
func (r *reader) giveUp() {
	if r.gaveUp {
		return
	}
	r.keeper.finish()
	r.finished, r.gaveUp, r.threads, r.ready = true, true, nil, nil
	r.messages = append(slices.DeleteFunc(r.messages, func(m message) bool { return m.ticks > r.horizon }),
		message{kind: remark, ticks: r.horizon, text: "the program wrote over the agent's buffers, so the agent's events end here; the last of them may be wrong"},
		message{kind: eventsLost, ticks: r.horizon})
}

// sink restores the heap below a thread whose time has grown.
func (r *reader) sink(i int) {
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
func (r *reader) Next(e *event.Event, upTo event.Time) bool {
	for !r.history.next(e) {
		var t *thread
		ticks := uint64(never)
		if len(r.ready) > 0 {
			t, ticks = r.ready[0], r.ready[0].ticks
		}
		if len(r.messages) > 0 && r.messages[0].ticks <= ticks {
			t, ticks = nil, r.messages[0].ticks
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
			r.history.apply(&r.messages[0], at)
			r.messages = r.messages[1:]
		} else if r.runs != nil && upTo >= r.timeline.to.time && r.gather(e) || r.step(t, e, at) {
			return true
		}
	}
	return true
}

// step deals with the earliest thread's word, and reports whether that gave an event.
func (r *reader) step(t *thread, e *event.Event, at event.Time) (gave bool) {
	if r.memory.damaged.Load() {
		r.keeper.mu.Lock()
		defer r.keeper.mu.Unlock()
		r.giveUp()
		return false
	}
	again := false
	switch {
	case t.word != 0 && (t.base <= t.cap || t.life.exited): // What comes after Stop is left out.
		if gave, again = t.step(e, at); !again {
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
