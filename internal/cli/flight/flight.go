// Package flight is the flight recorder: it keeps the last events of a recording
// in bounded memory, and writes them at the end.
//
// What those events need from earlier is written ahead of them: the mappings that
// were in place, the recording's notes, and the starts of the calls that never ended.
package flight

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

// Budget is the most bytes that the compressed events may take. The changes of
// mappings among them may take a quarter as much again.
const Budget = 256 << 20

const (
	// pendingSize is roughly what an entry of Recorder.pending takes, with its mapping.
	pendingSize = 512
	// maxNotes bounds the notes from before the window.
	maxNotes = 1024
)

// Recorder is a writer that passes on nothing until it is closed.
type Recorder struct {
	next   event.Writer
	last   time.Duration
	budget int
	note   func(string)

	ring   *tracefile.Ring
	nester calls.Nester
	now    event.Time
	// from is where the window starts.
	from    event.Time
	pending []pending // in the order of until
	size    int       // of pending

	// These hold what came before the window.
	spaces       addrspace.Current
	forked       map[int32]event.Time
	notes        []event.Event
	droppedNotes int

	kept uint64
}

// pending is a note or a change of mappings in the window, or the start of a
// call that was still open when its process ended there.
type pending struct {
	event.Event
	until event.Time
}

// New returns a recorder that gives next the events of the last stretch of time.
// It tells note if they do not fit in budget bytes.
func New(next event.Writer, info *event.Info, last time.Duration, budget int, note func(string)) (r *Recorder, err error) {
	r = &Recorder{next: next, last: last, budget: budget, note: note, from: math.MinInt64, forked: map[int32]event.Time{}}
	r.nester.Visitor, r.nester.OnlyUnfinished = (*openCalls)(r), true
	r.ring, err = tracefile.NewRing(info, last, budget)
	return r, err
}

// Write takes the next event.
func (r *Recorder) Write(e *event.Event) error {
	r.now = max(r.now, e.Time)
	r.nester.Add(e)
	if e.Kind.HasSchema() || e.Kind == event.Lost {
		return r.ring.Write(e)
	}
	history := *e
	if history.Time = r.now; e.Kind != event.Tick {
		r.add(pending{history, r.now})
	}
	return cmp.Or(r.ring.Write(&history), r.advance())
}

// WriteBatch takes a batch.
func (r *Recorder) WriteBatch(batch *event.Event) error {
	r.now = max(r.now, batch.Time+event.Time(batch.Calls.List[len(batch.Calls.List)-1].After))
	r.nester.AddBatch(batch)
	return r.ring.WriteBatch(batch)
}

func (p *pending) size() int { return pendingSize + len(p.Data) + len(p.Text) }

func (r *Recorder) add(p pending) { r.pending, r.size = append(r.pending, p), r.size+p.size() }

// openCalls is told of the calls that never ended.
type openCalls Recorder

func (*openCalls) Open(*calls.Call) {}

func (o *openCalls) Finish(c *calls.Call) {
	if c.Ending != calls.Unfinished || !c.Entered || c.Doubtful() {
		return
	}
	t := c.Thread
	start := event.Event{
		Kind: event.Call, Flags: event.Paired, Time: c.Start, PID: t.PID, TID: t.TID, Goroutine: t.Goroutine, Comm: t.Comm,
		Addr: c.Addr, Schema: c.Schema, Data: slices.Clone(c.EntryData()), Stack: c.Stack,
	}
	if !c.Counted() {
		start.Flags |= event.Hidden
	}
	(*Recorder)(o).add(pending{start, o.now})
}

// advance moves the start of the window.
func (r *Recorder) advance() error {
	r.from = max(r.from, r.now-event.Time(r.last), r.ring.Since())
	for len(r.pending) > 0 && (r.pending[0].until < r.from || r.size > r.budget/4) {
		p := r.pending[0]
		r.pending[0], r.pending, r.size, r.from = pending{}, r.pending[1:], r.size-p.size(), max(r.from, p.until+1)
		switch {
		case p.Kind == event.Fork:
			r.forked[p.PID] = p.Time
		case p.Kind == event.Exit:
			delete(r.forked, p.PID)
		case p.Kind == event.Note && len(r.notes) < maxNotes:
			r.notes = append(r.notes, p.Event)
		case p.Kind == event.Note:
			r.droppedNotes++
		}
		if err := r.spaces.Apply(&p.Event); err != nil {
			return err
		}
	}
	return nil
}

// Close writes the window, and closes the next writer.
func (r *Recorder) Close() error {
	err := cmp.Or(r.ring.Close(), r.advance())
	if r.nester.Close(); err == nil {
		err = r.replay()
	}
	return cmp.Or(err, r.next.Close())
}

// Kept returns how many events were written, once the recorder is closed.
func (r *Recorder) Kept() uint64 { return r.kept }

func (r *Recorder) replay() error {
	reader, err := r.ring.Reader()
	if err != nil {
		return err
	}
	for _, e := range r.prelude() {
		if err := r.pass(&e); err != nil {
			return err
		}
	}
	return event.Each(reader, func(e *event.Event) error {
		if e.Time < r.from {
			return nil
		}
		return r.pass(e)
	})
}

func (r *Recorder) pass(e *event.Event) error {
	if e.Kind.Visible(e.Flags) {
		r.kept++
	}
	return r.next.Write(e)
}

// prelude returns what goes ahead of the window, in time order.
func (r *Recorder) prelude() []event.Event {
	events := r.notes
	for _, s := range r.spaces.Spans() {
		events = append(events, event.Event{Kind: event.Map, Flags: event.Snapshot, Time: max(s.From, r.forked[s.PID]), PID: s.PID, Mapping: &s.Mapping})
	}
	for _, p := range slices.Backward(r.pending) { // Outer calls are given up last.
		if p.Kind == event.Call && p.Time < r.from {
			events = append(events, p.Event)
		}
	}
	slices.SortStableFunc(events, func(a, b event.Event) int { return cmp.Compare(a.Time, b.Time) })
	add := func(flags event.Flags, format string, args ...any) {
		events = append(events, event.Event{Kind: event.Note, Flags: flags, Time: r.from, Text: fmt.Sprintf(format, args...)})
	}
	if r.droppedNotes > 0 {
		add(event.Warning, "%d more notes from before the last %s were not kept", r.droppedNotes, r.last)
	}
	switch from := line.AppendTime(nil, r.from); {
	case r.from <= 0:
	case r.from > r.now-event.Time(r.last):
		add(event.Warning, "only the last %s, from %s, fit in the recorder's %d MiB, and not the %s that were asked for",
			line.Duration(time.Duration(max(0, r.now-r.from))), from, r.budget>>20, r.last)
		r.note("warning: " + events[len(events)-1].Text)
	default:
		add(0, "the trace has the last %s of the recording, from %s", r.last, from)
	}
	return events
}
