// Package span pairs the events of two probes into timed calls. It sits between
// a live recording and its view or trace, so it works alike for every engine.
//
// An end belongs to the newest open start of its own thread with its key, and
// failing that to the oldest of any thread: locks nest, and queues are served in
// order. An end with no start is dropped.
package span

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// Family is the spans of one NAME=, or one span without, whose starts and ends go together.
type Family struct {
	// Key names the value that pairs them within a process. If it is empty, they
	// pair within a thread or goroutine.
	Key string

	// Conditional says that an end has a condition.
	Conditional bool

	strings, numbers bool // the kinds of key that it has had
}

// Role is the part that a probe plays in a span.
type Role struct {
	Family *Family
	End    bool
}

// budget is roughly the most bytes that open spans may take.
const budget = 512 << 20

// Pairer is a writer that turns the events of the probes that have a role into
// spans, and passes the others on.
type Pairer struct {
	// Roles is by Schema.Probe.
	Roles map[int]Role
	// Armed reports whether both ends were probed at a time. Other starts are dropped.
	Armed func(event.Time) bool
	// Undecided reports whether any condition could not be read so far, which may have hidden an end.
	Undecided func() bool
	// Note takes warnings.
	Note func(string)
	Next event.Writer

	processes map[int32]map[key]*queue
	sides     cache.ByPointer[event.Schema, *side]
	now       event.Time
	serial    uint64
	gaps      uint64 // counts the places where an end may have been lost
	size      int
	data      []byte
	free      *start
	warned    map[string]bool
}

// key tells apart the spans that a process has open.
type key struct {
	family *Family
	number uint64 // the key if that is an integer or an address, or else the thread
	text   string
}

// queue is the open spans of one key, from the oldest.
type queue struct{ first, last *start }

type start struct {
	older, newer *start
	side         *side
	thread       calls.Key
	tid          int32
	comm         string
	time         event.Time
	addr         addr.Runtime
	stack        *event.Stack
	data         []byte
	serial, gaps uint64
}

const startSize = 240 // with its place in the map

// Write takes the next event.
func (p *Pairer) Write(e *event.Event) error {
	p.now = max(p.now, e.Time)
	switch {
	case e.Kind == event.Lost:
		p.gaps++
	case e.Kind == event.Exit || e.Kind == event.Exec:
		if err := p.abandon(e.PID); err != nil {
			return err
		}
	case e.Kind.HasSchema():
		if s := p.sideOf(e.Schema); s.Family != nil {
			return p.take(e, s)
		}
	}
	return p.Next.Write(e)
}

// WriteBatch passes on a batch, unless it has an end of a span.
func (p *Pairer) WriteBatch(batch *event.Event) error {
	if slices.ContainsFunc(batch.Calls.Sites, func(s event.BatchSite) bool { return p.sideOf(s.Schema).Family != nil }) {
		return event.WriteBatch(struct{ event.Writer }{p}, batch) // One at a time.
	}
	return event.WriteBatch(p.Next, batch)
}

func (p *Pairer) take(e *event.Event, s *side) error {
	if !e.Kind.Visible(e.Flags) { // Of a %return probe, only the return counts.
		return nil
	}
	thread := calls.KeyOf(e.PID, e.TID, e.Goroutine)
	k, ok := p.keyOf(e, s, thread)
	switch {
	case !ok:
		return nil
	case s.End:
		return p.end(e, s, k, thread)
	case !p.Armed(e.Time):
		return nil
	}
	return p.begin(e, s, k, thread)
}

func (p *Pairer) keyOf(e *event.Event, s *side, thread calls.Key) (k key, ok bool) {
	if k.family = s.Family; s.Family.Key == "" {
		k.number = thread.Goroutine<<1 | uint64(thread.TID)<<1 | min(1, thread.Goroutine)
		return k, true
	}
	switch v := s.key(e.Data); v.Kind {
	case value.Absent, value.Missing:
		if p.warn(fmt.Sprintf("the key of %s could not always be read (%s), so spans are missing", e.Schema.Name, v.Text)); s.End {
			p.gaps++
		}
		return k, false
	case value.Hex, value.Symbol: // A null pointer, as from a malloc that failed, is no key.
		k.number = v.Num
		return k, v.Num != 0 || s.schema.Fields[s.keyField].Class != event.Pointer
	case value.Int, value.Uint, value.Char, value.Bool:
		k.number = v.Num
	default:
		if v.AnyCut() {
			p.warn(fmt.Sprintf("some keys of %s were cut, and pair by their first part alone; raise --str or --elems", e.Schema.Name))
		}
		k.text = v.String()
	}
	return k, true
}

func (p *Pairer) warn(message string) {
	if grow.Add(&p.warned, message) {
		p.Note("warning: " + message)
	}
}

func (p *Pairer) begin(e *event.Event, s *side, k key, thread calls.Key) error {
	// One allocator may call another. Both then return the same block, and the outer call stands for it.
	if q := p.processes[e.PID][k]; q != nil && s.Family.Key != "" && e.Kind == event.Return {
		if inner := q.last; inner.thread == thread && inner.time >= e.Time-event.Time(e.Duration) {
			p.remove(k, q, inner)
		}
	}
	if p.size > budget {
		p.warn(fmt.Sprintf("the open spans fill their %d MiB, so further starts are lost", budget>>20))
		return p.Next.Write(&event.Event{Kind: event.Lost, Time: e.Time, PID: e.PID, TID: e.TID, Comm: e.Comm, Count: 1})
	}
	open := p.free
	if p.free = nil; open == nil {
		open = new(start)
	}
	p.serial++
	*open = start{
		side: s, thread: thread, tid: e.TID, comm: e.Comm, time: e.Time, addr: e.Addr, stack: e.Stack,
		data: s.appendValues(open.data[:0], e.Data), serial: p.serial, gaps: p.gaps,
	}
	p.insert(k, open)
	if s.Family.Key != "" {
		return nil
	}
	call := open.event(event.Call, open.time)
	call.Flags |= event.Hidden
	return p.Next.Write(&call)
}

func (p *Pairer) insert(k key, open *start) {
	queues := grow.Entry(&p.processes, open.thread.PID, func() map[key]*queue { return map[key]*queue{} })
	if q := queues[k]; q == nil {
		queues[k] = &queue{open, open}
	} else {
		open.older, q.last.newer, q.last = q.last, open, open
	}
	p.size += startSize + len(open.data) + len(k.text)
}

// remove leaves the start valid until the next begin.
func (p *Pairer) remove(k key, q *queue, open *start) {
	if open.older == nil {
		q.first = open.newer
	} else {
		open.older.newer = open.newer
	}
	if open.newer == nil {
		q.last = open.older
	} else {
		open.newer.older = open.older
	}
	if q.first == nil {
		delete(p.processes[open.thread.PID], k)
	}
	p.size, p.free = p.size-startSize-len(open.data)-len(k.text), open
}

func (p *Pairer) end(e *event.Event, s *side, k key, thread calls.Key) error {
	const maxSearch = 1024
	q := p.processes[e.PID][k]
	if q == nil {
		return nil
	}
	open := q.last
	for n := 0; open != nil && open.thread != thread && n < maxSearch; n++ {
		open = open.older
	}
	if open == nil || open.thread != thread {
		open = q.first
	}
	p.remove(k, q, open)
	span := open.event(event.Return, e.Time)
	p.data = s.appendValues(append(p.data[:0], open.data...), e.Data)
	span.Schema, span.Data = open.side.joinedWith(s), p.data
	if open.gaps != p.gaps { // Its own end and a later start may have been lost.
		span.Flags |= event.AtMost
	}
	return p.Next.Write(&span)
}

func (s *start) event(kind event.Kind, at event.Time) event.Event {
	e := event.Event{
		Kind: kind, Time: at, Duration: time.Duration(at - s.time), PID: s.thread.PID, TID: s.tid, Goroutine: s.thread.Goroutine, Comm: s.comm,
		Addr: s.addr, Schema: s.side.schema, Data: s.data, Stack: s.stack,
	}
	if e.Schema.Span == event.ThreadSpan {
		e.Flags = event.Paired
	}
	return e
}

// abandon reports the spans that a process has open as unfinished.
func (p *Pairer) abandon(pid int32) error {
	var all []*start
	for k, q := range p.processes[pid] {
		for open := q.first; open != nil; open = open.newer {
			all, p.size = append(all, open), p.size-startSize-len(open.data)-len(k.text)
		}
	}
	delete(p.processes, pid)
	order := func(s *start) int64 {
		if s.side.Family.Key == "" {
			return -int64(s.serial) // The innermost first.
		}
		return int64(s.serial)
	}
	slices.SortFunc(all, func(a, b *start) int { return cmp.Compare(order(a), order(b)) })
	for _, open := range all {
		e := open.event(event.Unwound, p.now)
		if e.Flags |= event.Hidden | event.Unfinished; open.gaps != p.gaps || open.side.Family.Conditional && p.Undecided() {
			e.Flags |= event.AtMost
		}
		if err := p.Next.Write(&e); err != nil {
			return err
		}
	}
	return nil
}

// Close reports the spans that are still open, and closes the next writer.
func (p *Pairer) Close() (err error) {
	for _, pid := range slices.Sorted(maps.Keys(p.processes)) {
		err = cmp.Or(err, p.abandon(pid))
	}
	return cmp.Or(err, p.Next.Close())
}
