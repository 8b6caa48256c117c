package ctf

import (
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

const (
	// maxOpenCalls bounds the calls of all threads that have not returned.
	maxOpenCalls = 1 << 20
	// maxSkipped bounds the search for a call that longjmp or an exception went back to.
	maxSkipped = 4096
)

type thread struct{ pid, tid int32 }

type openCall struct {
	function addr.Runtime
	start    event.Time
	schema   *event.Schema
}

// calls turns the events of liblttng-ust-cyg-profile into calls and returns.
type calls struct {
	backlog *interop.Backlog
	stacks  map[thread]*[]openCall
	open    int
	// schemas has one for each kind of entry, which its exits share. It has no
	// name, so that it gets the function's.
	schemas map[*eventClass]*event.Schema

	last      thread
	lastStack *[]openCall
	data      []byte
}

// forget drops the open calls after lost events, when an exit may be that of a call that was not seen.
func (c *calls) forget() { c.stacks, c.open, c.lastStack = nil, 0, nil }

func (c *calls) stackOf(t thread) *[]openCall {
	if t == c.last && c.lastStack != nil && c.open < maxOpenCalls {
		return c.lastStack
	}
	if c.stacks == nil || c.open+len(c.stacks) >= maxOpenCalls {
		c.stacks, c.open = map[thread]*[]openCall{}, 0
	}
	c.last, c.lastStack = t, grow.Entry(&c.stacks, t, func() *[]openCall { return new([]openCall) })
	return c.lastStack
}

func (c *calls) schemaOf(class *eventClass) *event.Schema {
	return grow.Entry(&c.schemas, class, func() *event.Schema { return &event.Schema{ByAddress: true, Fields: class.schema.Fields} })
}

func (c *calls) pair(e *event.Event, class *eventClass) {
	// The fast variant's exit has no address.
	hasAddress := class.payload.member("addr") != nil
	if e.Addr = 0; hasAddress {
		function, _ := value.Next(e.Data)
		e.Addr, e.Schema = addr.Runtime(function.Num), c.schemaOf(class)
	}
	if e.Kind = event.Call; class.meaning == exits {
		e.Kind, e.Flags = event.Return, event.Untimed
	}
	if !class.hasTID {
		c.backlog.Note("calls have no durations, because the trace does not tell threads apart; record with `lttng add-context -u -t vtid`")
		return
	}
	stack := c.stackOf(thread{e.PID, e.TID})
	if e.Flags |= event.Paired; e.Kind == event.Call {
		*stack, c.open = append(*stack, openCall{e.Addr, e.Time, e.Schema}), c.open+1
		return
	}
	for i, call := range slices.Backward(*stack) {
		if len(*stack)-i > maxSkipped {
			return
		}
		if hasAddress && call.function != e.Addr {
			continue
		}
		if !hasAddress {
			e.Data = c.withoutAddress(e.Data)
		}
		e.Flags, e.Addr, e.Schema, e.Duration = event.Paired, call.function, call.schema, time.Duration(e.Time-call.start)
		*stack, c.open = (*stack)[:i], c.open-(len(*stack)-i)
		return
	}
}

// withoutAddress fits the values of a fast exit to the schema of its entry.
func (c *calls) withoutAddress(data []byte) []byte {
	c.data = append(value.AppendAbsent(c.data[:0]), data...)
	return c.data
}
