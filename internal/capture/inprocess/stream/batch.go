package stream

import (
	"math"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

const placeBits = 12

// runs gathers plain calls and returns into runs.
type runs struct {
	steps  event.Calls
	serial uint32
	// The current run's start on both clocks, and the rate between them.
	ticks, rate uint64
	time        event.Time
	places      [1 << placeBits]runPlace // by hash
}

type runPlace struct {
	function addr.Runtime
	owner    uint64
	index    uint16
}

// owner stands for a process in the current run.
func (x *runs) owner(pid int32) uint64 { return uint64(x.serial)<<32 | uint64(pid) }

func (x *runs) slot(function addr.Runtime) *runPlace {
	return &x.places[uint64(function)*0x9e3779b97f4a7c15>>(64-placeBits)]
}

func (x *runs) add(function addr.Runtime, pid int32) uint16 {
	p := x.slot(function)
	if p.function != function || p.owner != x.owner(pid) {
		*p = runPlace{function, x.owner(pid), uint16(len(x.steps.Sites))}
		x.steps.Sites = append(x.steps.Sites, event.BatchSite{Schema: callSchema, Addr: function, PID: pid})
	}
	return p.index
}

// gather makes e a run that starts at the reader's floor, unless the earliest
// thread's word does not fit in one.
func (r *Reader) gather(e *event.Event) bool {
	x := r.runs
	x.steps.Reset()
	x.serial = max(x.serial+1, 1)
	x.ticks, x.time, x.rate = r.floor, r.last, r.timeline.rate
	until := min(r.horizon, r.timeline.to.ticks, x.ticks+math.MaxInt64/max(x.rate, 1))
	if len(r.changes) > 0 {
		until = min(until, r.changes[0].ticks-1)
	}
	for t := r.ready[0]; t.word != 0 && r.floor <= t.base && t.base <= min(until, t.cap) && len(x.steps.List) < event.MaxBatch; t = r.ready[0] {
		bound := min(until, t.cap)
		for _, next := range r.ready[1:min(3, len(r.ready))] {
			bound = min(bound, next.ticks)
		}
		x.admit(t)
		n := x.take(t, bound)
		if n == 0 {
			break
		}
		r.floor, t.words = t.base, t.words[n-1:]
		t.advance()
		r.sink(0)
	}
	r.last = x.time + event.Time((r.floor-x.ticks)*x.rate>>32)
	*e = event.Event{Kind: event.Batch, Time: x.time, Calls: &x.steps}
	return len(x.steps.List) > 0
}

// take makes steps of a thread's words up to some ticks, and returns how many.
// It is the loop that has to keep up with the program.
func (x *runs) take(t *thread, bound uint64) (n int) {
	list := x.steps.List[len(x.steps.List):event.MaxBatch]
	words, base, depth := t.words[:min(len(t.words), len(list))], t.base, len(t.open)
	open, owner := t.open[:cap(t.open)], x.owner(t.life.PID)
	for ; n < len(words); n++ {
		word, s := words[n], &list[n]
		if word&1 == 0 {
			ticks := word >> 8
			if uint8(word) != layout.TagExit || ticks < base || ticks > bound || depth == 0 || open[depth-1].run != x.serial {
				break
			}
			base, depth = ticks, depth-1
			c, after := &open[depth], (ticks-x.ticks)*x.rate>>32
			s.Duration, s.After, s.Thread, s.Site = time.Duration(x.time+event.Time(after)-c.time), uint32(after), t.runIndex, c.place
			continue
		}
		ticks, function := base+(word>>1-base)&entryTimeMask, addr.Runtime(word>>16)
		p := x.slot(function)
		if ticks > bound || depth == len(open) || p.function != function || p.owner != owner {
			break
		}
		c, after := &open[depth], (ticks-x.ticks)*x.rate>>32
		c.function, c.time, c.end, c.run, c.place = function, x.time+event.Time(after), event.Paired, x.serial, p.index
		s.Duration, s.After, s.Thread, s.Site = event.Entering, uint32(after), t.runIndex, p.index
		base, depth = ticks, depth+1
	}
	t.open, t.base, x.steps.List = open[:depth], base, x.steps.List[:len(x.steps.List)+n]
	return n
}

// admit gives the function of a thread's word a place in the run, if the word can be a step.
func (x *runs) admit(t *thread) {
	depth := len(t.open)
	switch {
	case t.word&1 != 0 && depth <= layout.MaxDepth:
		x.add(addr.Runtime(t.word>>16), t.life.PID)
		t.open = slices.Grow(t.open, 1)
	case uint8(t.word) == layout.TagExit && depth > 0 && t.open[depth-1].end == event.Paired:
		c := &t.open[depth-1]
		c.run, c.place = x.serial, x.add(c.function, t.life.PID)
	}
	if t.run != x.serial || x.steps.Threads[t.runIndex].Comm != t.comm {
		t.run, t.runIndex = x.serial, uint16(len(x.steps.Threads))
		x.steps.Threads = append(x.steps.Threads, event.BatchThread{PID: t.life.PID, TID: t.tid, Comm: t.comm})
	}
}
