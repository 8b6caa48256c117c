package event

import (
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// MaxBatch is the most entries that a batch has.
const MaxBatch = 4096

// Calls is the content of a Batch: calls and returns whose only flag is Paired,
// and that have no values, stack or goroutine. Instrumented programs make these
// faster than they can be handed on one at a time. It is valid until the next Read.
type Calls struct {
	Threads []BatchThread
	Sites   []BatchSite
	List    []BatchEntry // at least one, in time order
}

// BatchThread is a thread that has entries in a batch.
type BatchThread struct {
	PID, TID int32
	Comm     string
}

// BatchSite is a function in one process.
type BatchSite struct {
	Schema *Schema
	Addr   addr.Runtime
	PID    int32
}

// BatchEntry is a Call if its Duration is [Entering], and otherwise a Return.
type BatchEntry struct {
	Duration     time.Duration
	After        uint32 // nanoseconds since the Time of the batch
	Thread, Site uint16 // indexes into Calls.Threads and Calls.Sites
}

// Entering is the Duration of an entry that is a Call.
const Entering = -1

// Reset empties c.
func (c *Calls) Reset() { c.Threads, c.Sites, c.List = c.Threads[:0], c.Sites[:0], c.List[:0] }

// Expand overwrites e with one entry of a batch.
func Expand(e, batch *Event, entry BatchEntry) {
	t, s := &batch.Calls.Threads[entry.Thread], &batch.Calls.Sites[entry.Site]
	*e = Event{}
	e.Kind, e.Flags, e.Time = Call, Paired, batch.Time+Time(entry.After)
	e.PID, e.TID, e.Comm, e.Schema, e.Addr = t.PID, t.TID, t.Comm, s.Schema, s.Addr
	if entry.Duration != Entering {
		e.Kind, e.Duration = Return, entry.Duration
	}
}

// BatchWriter is a Writer that is quicker with a batch than with each of its events.
type BatchWriter interface {
	WriteBatch(batch *Event) error
}

// Write gives any writer an event, which may be a batch.
func Write(w Writer, e *Event) error {
	if e.Kind == Batch {
		return WriteBatch(w, e)
	}
	return w.Write(e)
}

// WriteBatch gives a batch to any writer.
func WriteBatch(w Writer, batch *Event) error {
	if quick, ok := w.(BatchWriter); ok {
		return quick.WriteBatch(batch)
	}
	var e Event
	for _, entry := range batch.Calls.List {
		Expand(&e, batch, entry)
		if err := w.Write(&e); err != nil {
			return err
		}
	}
	return nil
}
