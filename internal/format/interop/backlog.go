// Package interop holds what the readers and writers of other tools' formats
// share: reading a file piece by piece, merging per-CPU streams, and fitting
// sonde's values into typed columns.
package interop

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// Backlog holds the events that a reader owes its caller ahead of the next one
// in the file. The zero value is empty.
type Backlog struct {
	// Now is the time of the last event given out. Notes take it.
	Now event.Time

	events []event.Event
	next   int
	said   map[string]bool
}

// Add queues an event.
func (b *Backlog) Add(e event.Event) { b.events = append(b.events, e) }

// Note queues a note, unless one with the same format was queued before: a
// damaged file must not give a warning for each of its records.
func (b *Backlog) Note(format string, args ...any) {
	if grow.Add(&b.said, format) {
		b.Add(event.Event{Kind: event.Note, Text: fmt.Sprintf(format, args...)})
	}
}

// Advance moves Now to the time of an event of the file.
func (b *Backlog) Advance(t event.Time) {
	if t < b.Now {
		b.Note("the file's times go backwards at %d.%09d, so some events are out of order", t/1e9, t%1e9)
	}
	b.Now = t
}

// Next moves the oldest queued event to e, if there is one. Its time is no
// earlier than Now.
func (b *Backlog) Next(e *event.Event) bool {
	if b.next == len(b.events) {
		return false
	}
	*e = b.events[b.next]
	b.Now = max(b.Now, e.Time)
	e.Time = b.Now
	if b.next++; b.next == len(b.events) {
		b.events, b.next = b.events[:0], 0
	}
	return true
}
