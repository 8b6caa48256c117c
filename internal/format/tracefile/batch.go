package tracefile

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// batchIndex has the current chunk's numbers for the threads and places of a batch.
type batchIndex struct {
	threads []*threadState
	sites   []uint32 // plus one; 0 until known
}

func (x *batchIndex) reset(steps *event.Calls) {
	x.threads = slices.Grow(x.threads[:0], len(steps.Threads))[:len(steps.Threads)]
	x.sites = slices.Grow(x.sites[:0], len(steps.Sites))[:len(steps.Sites)]
	clear(x.threads)
	clear(x.sites)
}

// WriteBatch writes what Write would for each event of the batch.
func (w *Writer) WriteBatch(batch *event.Event) error {
	x := &w.index
	x.reset(batch.Calls)
	var e event.Event
	for rest := batch.Calls.List; len(rest) > 0; rest = rest[1:] {
		if rest = rest[w.addKnown(x, batch.Time, rest):]; len(rest) == 0 {
			break
		}
		s := rest[0]
		event.Expand(&e, batch, s)
		if err := w.Write(&e); err != nil {
			return err
		}
		if w.events == 1 { // Write began a new chunk, so the numbers are stale.
			x.reset(batch.Calls)
		}
		if x.threads[s.Thread] = w.current; s.Duration == event.Entering {
			x.sites[s.Site] = w.current.calls[len(w.current.calls)-1].site + 1
		}
	}
	return nil
}

// addKnown adds steps for as long as they fit and need no new record, and returns how many.
func (b *builder) addKnown(x *batchIndex, from event.Time, list []event.BatchEntry) (n int) {
	if b.isFull || uint64(from+event.Time(list[len(list)-1].After)-b.start) >= uint64(maxChunkSpan) {
		return 0
	}
	list = list[:min(len(list), maxChunkEvents-1-b.events)]
	for n < len(list) && x.threads[list[n].Thread] != nil {
		if t := x.threads[list[n].Thread]; t != b.current {
			b.switchTo(t)
		}
		added := b.addSteps(x.sites, from, list[n:])
		if added == 0 {
			break
		}
		b.addTimes(from, list[n:][:added])
		n += added
	}
	b.events += n
	b.shown += uint64(n)
	return n
}

// shortLimit bounds the numbers of one or two bytes.
const shortLimit = 1 << 14

// putShort writes such a number where there is room for two bytes, and returns its size.
func putShort(room []byte, v uint64) int {
	more := (v + shortLimit - 0x80) / shortLimit
	binary.LittleEndian.PutUint16(room, uint16(v&0x7f|more<<7|v>>7<<8))
	return 1 + int(more)
}

// addSteps is the part of addKnown for one thread and one column. Its loop makes
// no call, which keeps its variables in registers.
func (b *builder) addSteps(sites []uint32, from event.Time, list []event.BatchEntry) (n int) {
	t, size := b.current, len(b.columns[columnSteps])
	steps, calls, depth := slices.Grow(b.columns[columnSteps], 2*len(list)), t.calls[:cap(t.calls)], len(t.calls)
	steps = steps[:cap(steps)]
	for thread := list[0].Thread; n < len(list) && list[n].Thread == thread; n++ {
		s := &list[n]
		call := openCall{sites[s.Site] - 1, from + event.Time(s.After)}
		if s.Duration == event.Entering {
			if depth == len(calls) || call.site >= shortLimit-stepFirstSite {
				break
			}
			calls[depth], depth, size = call, depth+1, size+putShort(steps[size:], stepFirstSite+uint64(call.site))
		} else {
			if depth == 0 || calls[depth-1] != (openCall{call.site, call.time - event.Time(s.Duration)}) {
				break
			}
			steps[size], depth, size = stepReturn, depth-1, size+1
		}
	}
	b.columns[columnSteps], t.calls = steps[:size], calls[:depth]
	return n
}

func (b *builder) addTimes(from event.Time, list []event.BatchEntry) {
	size, last := len(b.columns[columnTimes]), b.last-from
	times := slices.Grow(b.columns[columnTimes], binary.MaxVarintLen64*len(list))
	times = times[:cap(times)]
	for i := range list {
		at := event.Time(list[i].After)
		if gap := uint64(at - last); gap < shortLimit {
			size += putShort(times[size:], gap)
		} else {
			size += binary.PutUvarint(times[size:], gap)
		}
		last = at
	}
	b.columns[columnTimes], b.last = times[:size], from+last
}

// batches is what a Reader needs to give batches.
type batches struct {
	steps   event.Calls
	from    event.Time
	serial  uint32
	threads []batchSlot // by the chunk's numbers, as are the
	places  []batchSlot
}

// batchSlot is a place in the tables of one batch, for one process.
type batchSlot struct {
	owner uint64
	index uint16
}

func (x *batches) owner(t *threadState) uint64 { return uint64(x.serial)<<32 | uint64(uint32(t.pid)) }

// AllowBatches lets Read give events of the kind [event.Batch].
func (r *Reader) AllowBatches() {
	r.batches = &batches{steps: event.Calls{List: make([]event.BatchEntry, 0, event.MaxBatch)}}
}

func (s *site) fitsBatch() bool {
	return s.kind == event.Call && s.flags == event.Paired && s.has == 0 && s.stack == nil && s.mapping == nil && s.parent == 0
}

// decodeBatch reads events for as long as they fit in a batch, and reports whether any did.
func (r *Reader) decodeBatch(e *event.Event) bool {
	x := r.batches
	x.steps.Reset()
	x.serial, x.from = x.serial+1, r.time
	x.threads = slices.Grow(x.threads[:0], len(r.tables.threads))[:len(r.tables.threads)]
	x.places = slices.Grow(x.places[:0], len(r.tables.sites))[:len(r.tables.sites)]
	for room := min(event.MaxBatch, maxChunkEvents-r.events); len(x.steps.List) < room; {
		t, steps := r.admit()
		if t == nil || !r.decodeOfThread(t, steps, x.steps.List[len(x.steps.List):room]) {
			break
		}
	}
	r.events += len(x.steps.List)
	r.shown += uint64(len(x.steps.List))
	*e = event.Event{Kind: event.Batch, Time: x.from, Calls: &x.steps}
	return len(x.steps.List) > 0
}

// admit gives the next event's thread and site their places in the batch, if they
// fit in one. It returns the thread, and the steps from the event's own on.
func (r *Reader) admit() (t *threadState, from column) {
	x, steps := r.batches, r.columns[columnSteps]
	t, from = r.thread, steps
	step := steps.uint()
	if step == stepThread {
		i := steps.uint()
		if i >= uint64(len(r.tables.threads)) {
			return nil, from
		}
		t, from = &r.tables.threads[i], steps
		step = steps.uint()
	}
	if t == nil || t.goroutine != 0 || steps.bad {
		return nil, from
	}
	id := step - stepFirstSite
	if step == stepReturn && len(t.calls) > 0 {
		id = uint64(t.calls[len(t.calls)-1].site)
	}
	if id >= uint64(len(x.places)) || !r.tables.sites[id].fitsBatch() {
		return nil, from
	}
	if s := &r.tables.sites[id]; x.places[id].owner != x.owner(t) {
		x.places[id] = batchSlot{x.owner(t), uint16(len(x.steps.Sites))}
		x.steps.Sites = append(x.steps.Sites, event.BatchSite{Schema: s.schema, Addr: s.addr, PID: t.pid})
	}
	if x.threads[t.index].owner != x.owner(t) {
		x.threads[t.index] = batchSlot{x.owner(t), uint16(len(x.steps.Threads))}
		x.steps.Threads = append(x.steps.Threads, event.BatchThread{PID: t.pid, TID: t.tid, Comm: t.comm})
	}
	t.calls = slices.Grow(t.calls, 1)
	return t, from
}

// decodeOfThread fills list for as long as the thread stays the same and the
// sites have places. It reports whether there was any such event.
func (r *Reader) decodeOfThread(t *threadState, from column, list []event.BatchEntry) bool {
	x := r.batches
	steps, times, places := from, r.columns[columnTimes], x.places
	owner, thread, calls, depth, n := x.owner(t), x.threads[t.index].index, t.calls[:cap(t.calls)], len(t.calls), 0
	after := uint64(r.time - x.from) // With so few events, the sum of their short time deltas cannot overflow a step's time.
	for ; n < len(list); n++ {
		step, stepEnd := shortAt(steps.data, steps.at)
		gap, gapEnd := shortAt(times.data, times.at)
		if stepEnd == 0 || gapEnd == 0 {
			break
		}
		s, at := &list[n], x.from+event.Time(after+gap)
		if step == stepReturn {
			if depth == 0 {
				break
			}
			call := &calls[depth-1]
			place := &places[call.site]
			if place.owner != owner || at-call.time < 0 {
				break
			}
			s.Duration, s.Site, depth = time.Duration(at-call.time), place.index, depth-1
		} else {
			id := step - stepFirstSite
			if id >= uint64(len(places)) || places[id].owner != owner || depth == len(calls) {
				break
			}
			s.Duration, s.Site, calls[depth], depth = event.Entering, places[id].index, openCall{uint32(id), at}, depth+1
		}
		steps.at, times.at, after = stepEnd, gapEnd, after+gap
		s.After, s.Thread = uint32(after), thread
	}
	if n > 0 {
		r.columns[columnSteps].at, r.columns[columnTimes].at = steps.at, times.at
		r.thread, t.calls, r.time, x.steps.List = t, calls[:depth], x.from+event.Time(after), x.steps.List[:len(x.steps.List)+n]
	}
	return n > 0
}

// shortAt returns the number at an offset and where it ends, or the end 0 unless it is short.
func shortAt(data []byte, at int) (v uint64, end int) {
	if uint(at+1) >= uint(len(data)) {
		return 0, 0
	}
	if v = uint64(data[at]); v < 0x80 {
		return v, at + 1
	}
	if high := uint64(data[at+1]); high < 0x80 {
		return v - 0x80 + high<<7, at + 2
	}
	return 0, 0
}
