package engine

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// cleanup keeps the state of calls bounded, here and in each CallState, when
// threads exit and calls never return.
type cleanup struct {
	// stale holds the keys of calls that have been given up, with the
	// times of their entries. A new call at the same place overwrites it.
	stale map[staleKey]int64
	// dead lists tasks that were found gone at deadAt, and may have records
	// in the ring until then.
	dead   []taskID
	deadAt event.Time
	// alive is the number of tasks and calls that the last search found alive.
	alive int
}

type staleKey struct {
	lower.StateKey
	state CallState
}

// MaxCalls is the number of open calls that a CallState should have room for.
const MaxCalls = 1 << 18

const (
	// minGarbage is how much garbage is worth a search.
	minGarbage = 4096
	// Past either of these the oldest calls count as lost, to make room for new ones.
	maxOpen      = MaxCalls * 3 / 4
	maxOpenBytes = 64 << 20
)

func (call *openCall) key() staleKey {
	key := lower.StateKey{PID: int32(call.task.pid), Source: call.source.index, Task: call.task.id, Frame: call.frame}
	if call.source.Call.Task == nil {
		key.Task = lower.AnyThread
	}
	return staleKey{key, call.source.state}
}

// clean does what is due, given that all records up to seen have been handled.
func (c *calls) clean(seen event.Time, now func() event.Time) {
	if len(c.dead) > 0 && seen > c.deadAt {
		c.forgetDead()
	}
	if len(c.dead) == 0 && len(c.tasks)+c.open >= max(minGarbage, 2*c.alive) {
		c.findDead()
		c.deadAt = now()
	}
	if c.open > maxOpen || c.bytes > maxOpenBytes {
		c.evict()
	}
	if len(c.stale) >= minGarbage {
		c.deleteStale()
	}
}

func (c *calls) findDead() {
	c.last, c.alive = nil, 0
	for id, t := range c.tasks {
		switch {
		case len(t.open) == 0:
			delete(c.tasks, id)
		case id.isGone():
			c.dead = append(c.dead, id)
		default:
			c.alive += 1 + len(t.open)
		}
	}
}

// isGone knows of a goroutine's end only when its process ends.
func (t taskID) isGone() bool {
	if t.goroutine() != 0 {
		return errors.Is(unix.Kill(int(t.pid), 0), unix.ESRCH)
	}
	return errors.Is(unix.Tgkill(int(t.pid), int(int32(t.id)), 0), unix.ESRCH)
}

func (c *calls) forgetDead() {
	c.last = nil
	for _, id := range c.dead {
		t := c.tasks[id]
		// A later call is that of a new thread with the same ID.
		c.endIf(t, forgotten, func(call *openCall) bool { return call.time <= c.deadAt })
		if len(t.open) == 0 {
			delete(c.tasks, id)
		}
	}
	c.dead = nil
}

// evict gives up on the older third of the calls.
func (c *calls) evict() {
	var times []event.Time
	for _, t := range c.tasks {
		for _, call := range t.open {
			times = append(times, call.time)
		}
	}
	slices.Sort(times)
	for _, t := range c.tasks {
		c.endIf(t, lost, func(call *openCall) bool { return call.time <= times[len(times)/3] })
	}
	c.deleteStale() // Their exits must not be counted as well.
}

func (c *calls) endIf(t *task, outcome outcome, chosen func(*openCall) bool) {
	var ending, staying []*openCall
	for _, call := range t.open {
		if chosen(call) {
			call.outcome, ending = outcome, append(ending, call)
		} else {
			staying = append(staying, call)
		}
	}
	t.open = append(staying, ending...)
	c.end(t, len(staying), len(t.open), nil)
}

func (c *calls) deleteStale() {
	for key, began := range c.stale {
		key.state.Delete(key.StateKey, began)
	}
	clear(c.stale)
}
