package engine

import (
	"slices"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// calls keeps the entries that wait for their exits.
//
// The steps do the pairing: an exit's record names its entry by its time, or
// comes from a return probe, so no mistake here can make a wrong pair. What is
// decided here is that a call will never return, because its frame is gone.
type calls struct {
	tasks    map[taskID]*task
	lastID   taskID
	last     *task
	open     int // calls in tasks
	bytes    int // in their records
	free     []*openCall
	ended    []*openCall // calls with no exit, in the order in which to report them
	reported int
	returned []*openCall // calls to add to ended after the current record's own event
	// current is the call of the last entry or exit. It is nil after an exit
	// whose entry had been given up.
	current *openCall
	// contested has the keys of calls whose frames were taken over with no sign of
	// unwinding. Coroutines that take turns on one stack do that, and come back:
	// a later exit there may belong to any of the calls.
	contested map[staleKey]bool

	cleanup
}

// taskID is a thread or a goroutine, as in lower.StateKey.
type taskID struct {
	pid int64
	id  uint64
}

func taskOf(r lower.Record, goroutine uint64) taskID {
	if goroutine == 0 {
		return taskID{int64(r.PID()), uint64(r.TID()) | lower.ThreadBit}
	}
	return taskID{int64(r.PID()), goroutine}
}

func (t taskID) goroutine() uint64 {
	if t.id&lower.ThreadBit != 0 {
		return 0
	}
	return t.id
}

// task has its open calls from the highest frame down, and those that share a
// frame in the order in which they began.
type task struct{ open []*openCall }

type openCall struct {
	source  *source
	record  lower.Record // a copy
	task    taskID
	frame   int64
	caller  uint64
	time    event.Time
	paired  bool
	outcome outcome
	// contested says that its exit may be that of an earlier call.
	contested bool
	// caught says that an exception or a longjmp has ended above its frame, and
	// timely that this is the evidence by which it ended.
	caught, timely bool
	// exit is a copy of the exit that ended it together with a later call.
	exit       lower.Record
	exitSource *source
	// silent says that its entry gives no event, because the probes keep totals.
	silent bool
}

// outcome is what to report if a call has no exit.
type outcome uint8

const (
	unwound   outcome = iota
	lost              // its return cannot be seen
	forgotten         // nothing: its exit may have been lost and counted, or its thread is gone
	returned          // it ended with the calls that it had reached by tail calls
)

// maxContested bounds the contested keys.
const maxContested = 1 << 16

// A thread may have several stacks, for coroutines and signals, and nothing
// marks where one ends. A frame is taken to be gone only if it lies this close
// below one that is gone or new; further ones wait for better evidence.
const (
	// nearFrame is less than the distance from a handler on a small signal stack
	// to whatever lies below that stack.
	nearFrame = 2 << 10
	// nearCallee is for calls that began during one that has returned.
	nearCallee = 8 << 10
)

// MaxReturnProbeDepth is the kernel's MAX_URETPROBE_DEPTH.
const MaxReturnProbeDepth = 64

func (c *calls) init() {
	c.tasks, c.stale, c.contested = map[taskID]*task{}, map[staleKey]int64{}, map[staleKey]bool{}
}

func (c *calls) task(id taskID) *task {
	if c.last == nil || id != c.lastID {
		if c.lastID, c.last = id, c.tasks[id]; c.last == nil {
			c.last = new(task)
			c.tasks[id] = c.last
		}
	}
	return c.last
}

func (c *calls) allocate() *openCall {
	if len(c.free) == 0 {
		return new(openCall)
	}
	call := c.free[len(c.free)-1]
	c.free = c.free[:len(c.free)-1]
	return call
}

// recycle lets the next entry overwrite a call.
func (c *calls) recycle(call *openCall) {
	const maxFree, maxKept = 1024, 4096
	if len(c.free) < maxFree && cap(call.record) <= maxKept {
		c.free = append(c.free, call)
	}
}

// below returns the index of the first call whose frame is lower than this one.
func (t *task) below(frame int64) int {
	if n := len(t.open); n == 0 || t.open[n-1].frame >= frame {
		return n
	}
	return sort.Search(len(t.open), func(i int) bool { return t.open[i].frame < frame })
}

// enter adds a call, and ends those whose frames it has taken over.
func (c *calls) enter(call *openCall, now event.Time) {
	t := c.task(call.task)
	i := t.below(call.frame)
	c.endBelow(t, i, call.frame, call.record, func(*openCall) int64 { return nearFrame })
	for j := i - 1; j >= 0 && t.open[j].frame == call.frame; j-- {
		// Another probe of the function, or a function that jumped to it, has the same caller.
		other := t.open[j]
		sameCaller, again := lower.SameCaller(other.caller, call.caller), other.source.Call == call.source.Call
		if sameCaller && again && call.source.Call.Reenters && !other.caught {
			break
		}
		if sameCaller && again && other.mayComeBack(call.record) {
			other.outcome = lost // Its state has just been overwritten.
		}
		if again || !sameCaller {
			c.end(t, j, j+1, call.record)
			i--
		}
	}
	if call.contested = len(c.contested) > 0 && c.contested[call.key()]; call.contested {
		call.paired = false
	}
	if call.source.Call.ReturnProbe && len(t.open) >= MaxReturnProbeDepth {
		call.outcome = lost
	}
	call.time, c.current = now, call
	t.open = slices.Insert(t.open, i, call)
	c.open, c.bytes = c.open+1, c.bytes+len(call.record)
	if len(c.stale) > 0 {
		delete(c.stale, call.key())
	}
}

// leave makes the call that an exit belongs to the current one, and ends what
// it had called.
func (c *calls) leave(id taskID, frame int64, s *source, exit lower.Record) {
	if c.current = nil; c.leaveIn(c.task(id), frame, s, exit) || s.Call.ReturnProbe || s.Call.Task != nil {
		return
	}
	// A coroutine has taken the call to this thread from another.
	c.last = nil
	for other, t := range c.tasks {
		if len(t.open) == 0 && len(c.dead) == 0 {
			delete(c.tasks, other) // It would only slow the next search.
		} else if other.pid == id.pid && c.leaveIn(t, frame, s, exit) {
			return
		}
	}
}

func (c *calls) leaveIn(t *task, frame int64, s *source, exit lower.Record) (found bool) {
	i := t.below(frame)
	for j := i - 1; j >= 0 && t.open[j].frame == frame; j-- {
		call := t.open[j]
		if call.source.Call != s.Call || !s.Stateless && call.record.Time() != exit.Began() {
			continue
		}
		c.endBelow(t, i, frame, exit, func(other *openCall) int64 {
			if other.time >= call.time {
				return nearCallee
			}
			return 0
		})
		c.remove(t, j, j+1)
		c.recycle(call)
		c.current = call
		if j > 0 && t.open[j-1].frame == frame {
			c.leaveCycle(t, frame, s, exit)
		}
		return true
	}
	return false
}

// leaveCycle ends the earlier calls of a cycle of tail calls, of which the steps
// know only the last of each function. They end, innermost first, once the exits
// of all functions in the cycle have come.
func (c *calls) leaveCycle(t *task, frame int64, s *source, exit lower.Record) {
	end := t.below(frame)
	start, copied := end, lower.Record(nil)
	for j := end - 1; j >= 0 && t.open[j].frame == frame; j-- {
		call := t.open[j]
		if call.source.Call == s.Call && s.Call.Reenters {
			if copied == nil {
				copied = slices.Clone(exit)
			}
			if call.exit, call.exitSource, call.outcome = copied, s, returned; !call.paired {
				call.outcome = lost // The steps have tested the condition for the last call alone.
			}
		}
		if call.exit != nil && start == j+1 {
			start = j
		}
	}
	for _, call := range slices.Backward(t.open[start:end]) {
		c.returned = append(c.returned, call)
	}
	c.remove(t, start, end)
}

// mayComeBack reports whether a call whose frame is gone can still return.
func (call *openCall) mayComeBack(evidence lower.Record) bool {
	return !call.caught && !call.source.Call.UnwindsUnseen && call.task.goroutine() == 0 && call.record.Gaps() == evidence.Gaps()
}

// catch ends the calls that an exception, a panic or a longjmp has unwound.
func (c *calls) catch(id taskID, frame int64, evidence lower.Record) {
	t := c.tasks[id]
	if t == nil {
		return
	}
	i, before := t.below(frame+1), len(c.ended)
	for _, call := range t.open[i:] {
		call.caught = true
	}
	c.endBelow(t, i, frame, evidence, func(*openCall) int64 { return nearCallee })
	for _, call := range c.ended[before:] {
		call.timely = true
	}
}

// endBelow ends the calls from index i on, as long as each lies within reach of
// the frame above it. A goroutine has only one stack.
func (c *calls) endBelow(t *task, i int, frame int64, evidence lower.Record, reach func(*openCall) int64) {
	j := i
	for ; j < len(t.open) && (t.open[j].task.goroutine() != 0 || frame-t.open[j].frame <= reach(t.open[j])); j++ {
		frame = t.open[j].frame
	}
	if j > i {
		c.end(t, i, j, evidence)
	}
}

// end gives up on calls, the innermost first. evidence is the record that
// shows their frames to be gone, if there is one.
func (c *calls) end(t *task, from, to int, evidence lower.Record) {
	for _, call := range slices.Backward(t.open[from:to]) {
		if evidence != nil && call.outcome == unwound && call.record.Gaps() != evidence.Gaps() {
			call.outcome = forgotten
		}
		if evidence != nil && call.mayComeBack(evidence) && len(c.contested) < maxContested {
			c.contested[call.key()] = true
		}
		c.ended = append(c.ended, call)
		if !call.source.Stateless && call.source.state != nil {
			c.stale[call.key()] = call.record.Time()
		}
	}
	c.remove(t, from, to)
}

func (c *calls) remove(t *task, from, to int) {
	for _, call := range t.open[from:to] {
		c.open, c.bytes = c.open-1, c.bytes-len(call.record)
	}
	t.open = slices.Delete(t.open, from, to)
}

func (c *calls) hasEnded() bool { return len(c.ended) > 0 }

// nextEnded returns a call that had no exit, which is valid until the next entry.
func (c *calls) nextEnded() *openCall {
	call := c.ended[c.reported]
	if c.reported++; c.reported == len(c.ended) {
		clear(c.ended)
		c.ended, c.reported = c.ended[:0], 0
	}
	c.recycle(call)
	return call
}
