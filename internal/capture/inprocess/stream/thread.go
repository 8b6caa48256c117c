package stream

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// never is the time of the next event of a thread that has none.
const never = math.MaxUint64

// thread is a stream of calls or of records, read one event ahead.
type thread struct {
	cursor
	life *Life
	tid  int32

	words []uint64     // what has been taken, from word on
	word  uint64       // the next event, or 0 if there is none
	ticks uint64       // its time, or never; if the stream has ended, the time of that
	base  uint64       // the latest time in the stream
	limit uint64       // a later time would be damage
	cap   uint64       // a later time is taken as this one
	site  addr.Runtime // of the next call

	name [3 * 8]byte
	comm string
	open []openCall
	lost uint64 // reported so far

	stacks  bool
	sites   []addr.Runtime // of the open calls, if stacks are recorded
	callers []addr.Runtime

	ended     bool // nothing will be added, and the next two are known
	leaving   bool // the thread has exited by itself
	crashed   bool // its process has ended, and not by an exec
	finalLoss uint64
	retired   bool // all of it has been read

	// runIndex is its place among the threads of the run with this serial.
	run      uint32
	runIndex uint16
}

type openCall struct {
	function addr.Runtime
	time     event.Time
	end      event.Flags // those of its Return
	// place is its function's in the run with this serial.
	place uint16
	run   uint32
}

const entryTimeMask = 1<<layout.EntryTimeBits - 1

// advance moves to the next event.
func (t *thread) advance() {
	for {
		t.words = t.words[min(1, len(t.words)):]
		if len(t.words) == 0 {
			if t.words = t.take(); len(t.words) == 0 {
				if t.word, t.ticks = 0, never; t.ended {
					t.ticks = min(t.base, t.cap)
				}
				return
			}
		}
		if t.word = t.words[0]; t.decode() {
			t.ticks = min(t.base, t.cap)
			return
		}
	}
}

// decode takes in the current word, and reports whether it is an event.
func (t *thread) decode() bool {
	if t.word&1 != 0 {
		t.base += (t.word>>1 - t.base) & entryTimeMask
		return true
	}
	switch tag, number := uint8(t.word), t.word>>8; tag {
	case layout.TagExit, layout.TagUnwind, layout.TagLeft, layout.TagTime, layout.TagRecord:
		if t.base = number; number > t.limit {
			t.memory.damaged.Store(true)
			t.base = 0
		}
		return tag != layout.TagTime || number > t.limit
	case 0:
		t.memory.damaged.Store(true)
		return true
	case layout.TagSite:
		t.site = addr.Runtime(number & layout.AddressMask)
	case layout.TagName, layout.TagName + 2, layout.TagName + 4:
		binary.LittleEndian.PutUint64(t.name[(tag-layout.TagName)/2*7:], number)
		if tag == layout.TagName+4 {
			t.comm = unix.ByteSliceToString(t.name[:16])
		}
	default:
		return true
	}
	return false
}

// fill makes e an event of this thread.
func (t *thread) fill(e *event.Event, kind event.Kind, flags event.Flags, at event.Time) {
	*e = event.Event{}
	e.Kind, e.Flags, e.Time, e.PID, e.TID, e.Comm = kind, flags, at, t.life.PID, t.tid, t.comm
}

// callSchema stands for every function, until package symbolicate has seen the address.
var callSchema = &event.Schema{ByAddress: true}

func (t *thread) enter(e *event.Event, function uint64, at event.Time, start, end event.Flags) {
	t.fill(e, event.Call, start, at)
	e.Schema, e.Addr = callSchema, addr.Runtime(function)
	t.open = append(t.open, openCall{function: e.Addr, time: at, end: end})
	if t.stacks {
		t.sites, t.site = append(t.sites[:len(t.open)-1], t.site), 0
		t.addStack(e)
	}
}

// addStack gives e the open calls.
func (t *thread) addStack(e *event.Event) {
	t.callers = t.callers[:0]
	for i := len(t.open) - 1; i >= max(0, len(t.open)-event.MaxOpenCalls); i-- {
		t.callers = append(t.callers, t.open[i].function, t.sites[i])
	}
	e.Flags, e.Callers = e.Flags|event.OpenCalls, t.callers
}

// leave ends the innermost call, of which there must be one.
func (t *thread) leave(e *event.Event, kind event.Kind, flags event.Flags, at event.Time) {
	c := &t.open[len(t.open)-1]
	if t.fill(e, kind, c.end|flags, at); t.stacks && kind == event.Return {
		t.addStack(e)
	}
	t.open = t.open[:len(t.open)-1]
	if e.Schema, e.Addr = callSchema, c.function; e.Flags&event.Untimed == 0 {
		e.Duration = time.Duration(at - c.time)
	}
}

// step makes e the event of the current word, and reports whether it gave one.
// A word that stands for several stays current until it gives none.
func (t *thread) step(e *event.Event, at event.Time) (gave, again bool) {
	const unseen = event.Paired | event.Hidden
	tag, number := uint8(t.word), t.word>>8
	room := len(t.open) <= layout.MaxDepth
	switch {
	case tag&1 != 0 && room:
		t.enter(e, t.word>>16, at, event.Paired, event.Paired)
	case tag == layout.TagExit && len(t.open) > 0:
		t.leave(e, event.Return, 0, at)
	case tag == layout.TagUnwind && len(t.open) > 0:
		t.leave(e, event.Unwound, event.AtMost, at)
	case tag == layout.TagLeft && len(t.open) > 0:
		t.leave(e, event.Return, event.AtLeast, at)
	case tag == layout.TagInherit && room: // The parent's call is the one that counts.
		t.enter(e, number, at, unseen, unseen)
	case tag == layout.TagReopen && room:
		t.enter(e, number, at, unseen, event.Paired|event.Untimed)
	case tag == layout.TagLost:
		return t.reportLoss(e, number, at), false
	case tag == layout.TagKeep:
		gave = t.dropAbove(e, number, at)
		return gave, gave
	default:
		t.memory.damaged.Store(true)
		return false, false
	}
	return true, false
}

func (t *thread) reportLoss(e *event.Event, total uint64, at event.Time) bool {
	if total <= t.lost {
		return false
	}
	t.fill(e, event.Lost, 0, at)
	e.Count, t.lost = total-t.lost, total
	return true
}

// dropAbove ends one of the calls that ended in a gap, if any is left.
func (t *thread) dropAbove(e *event.Event, keep uint64, at event.Time) bool {
	if uint64(len(t.open)) <= keep {
		return false
	}
	t.leave(e, event.Return, event.Hidden|event.Untimed, at)
	return true
}

// closeGap gives the next event of a gap that the stream ended in, if any is left.
func (t *thread) closeGap(e *event.Event, at event.Time) bool {
	keep := atomic.LoadUint32(&t.stream.Keep)
	return t.reportLoss(e, t.finalLoss, at) || keep > 0 && t.dropAbove(e, uint64(keep-1), at)
}
