package engine

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math/big"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// totals turns the rows that probes keep into events with an [event.Tally]. A traced
// process may be able to write the table, so no offset in it is trusted.
type totals struct {
	table   []byte
	samples map[uint64]*sample   // by the row of a hit or an exit
	entries map[uint64]*entryRow // by the row of an entry

	// Until a call can have gone unsent, calls are events of the usual kind, and
	// their consumer nests them. Afterwards only the probes know how they nest.
	nestedByProbes bool
	bytes          int
	caught         bool // an exception or a longjmp has been seen

	tally    event.Tally
	snapshot lower.Snapshot
}

// sample is the first event of a row.
type sample struct {
	source   *source
	kind     event.Kind
	flags    event.Flags
	pid, tid int32
	duration time.Duration
	comm     string
	data     []byte
}

// entryRow has the first entry with a row's values.
type entryRow struct {
	call     openCall
	returned int
	// reported counts the calls with no exit that have had an event of their own.
	reported int64
}

// KeepTotals gives the decoder the table of programs that were compiled with
// lower.Options.Needs. It must be called before the first record is fed.
func (d *Decoder) KeepTotals(table []byte) {
	d.totals = &totals{table: table, samples: map[uint64]*sample{}, entries: map[uint64]*entryRow{}}
}

func (t *totals) noted(r lower.Record, s *source, key uint64) ([2]uint64, bool) {
	t.snapshot.Reset(r, s.layout, 0)
	return t.snapshot.Noted(key)
}

func (t *totals) entryOf(call *openCall) *entryRow {
	rows, _ := t.noted(call.record, call.source, lower.NoteRows)
	return t.entries[rows[1]]
}

// isUnsent reports whether a record is the exit of a call whose entry had none.
func (t *totals) isUnsent(r lower.Record, s *source) bool {
	rows, _ := t.noted(r, s, lower.NoteRows)
	return rows[1]&lower.Unsent != 0
}

// convertTotal is convert for a source with totals.
func (d *Decoder) convertTotal(ev *event.Event, r lower.Record, s *source) bool {
	t := d.totals
	rows, _ := t.noted(r, s, lower.NoteRows)
	entry := t.entries[rows[1]&^lower.Unsent]
	const mostBeforeFull = 1 << 20 // A full ring makes calls go unsent too.
	t.bytes += len(r)
	t.nestedByProbes = t.nestedByProbes || t.bytes > mostBeforeFull || rows[1]&lower.Unsent != 0 || entry != nil && entry.returned > event.ExactUpTo/2
	switch {
	case s.Call != nil && s.Exit == nil:
		return t.entered(d.calls.current, rows[1]) && d.convert(ev, r, s) && t.finish(ev, nil)
	case rows[1]&lower.Unsent == 0:
		if !d.convert(ev, r, s) {
			return false
		}
		if s.Exit != nil && ev.Kind == event.Return {
			t.left(ev, d.calls.current, 0)
		}
	case entry == nil:
		return d.lose(ev, r)
	default:
		call := entry.call
		call.paired, call.contested = false, false
		d.builder.exit(ev, &call, r, s, d.time)
		ev.Time = d.time
	}
	if ev.Kind == event.Lost {
		return true
	}
	t.tally = event.Tally{Count: 1, Others: rows[0] >= lower.TotalsSpare}
	if s.Exit != nil && t.nestedByProbes {
		t.time(ev, r, s)
	}
	if rows[0] != 0 && t.samples[rows[0]] == nil {
		t.samples[rows[0]] = &sample{s, ev.Kind, ev.Flags, ev.PID, ev.TID, ev.Duration, ev.Comm, slices.Clone(ev.Data)}
	}
	if s.Exit != nil && !t.nestedByProbes {
		return t.finish(ev, nil)
	}
	return t.finish(ev, &t.tally)
}

// finish drops the address, by which the first events of a row could be named unlike the rest.
func (t *totals) finish(ev *event.Event, tally *event.Tally) bool {
	ev.Addr, ev.Tally = 0, tally
	return true
}

// entered keeps the first entry of a row, and reports whether this one gets an event.
func (t *totals) entered(call *openCall, row uint64) bool {
	if row == 0 {
		return true
	}
	entry := t.entries[row]
	if entry == nil {
		entry = &entryRow{call: *call}
		entry.call.record, t.entries[row] = slices.Clone(call.record), entry
	}
	if call.silent = t.nestedByProbes; !call.silent {
		entry.reported++ // If it never ends, its consumer knows.
	}
	return !call.silent
}

// left accounts for the end of a call whose entry was sent. If the
// probes have not seen that end, unseen is 1.
func (t *totals) left(ev *event.Event, call *openCall, unseen int64) {
	entry := t.entryOf(call)
	if entry == nil {
		return
	}
	if entry.returned++; call.silent {
		entry.reported += unseen
		ev.Flags &^= event.Paired
	} else {
		entry.reported -= 1 - unseen
	}
}

// time gives a call the times that its probes saw.
func (t *totals) time(ev *event.Event, r lower.Record, s *source) {
	if ev.Flags&event.Paired == 0 {
		ev.Duration = time.Duration(r.Time() - r.Began())
	}
	times, known := t.noted(r, s, lower.NoteTimes)
	t.tally.Self, t.tally.Net = time.Duration(times[0]), time.Duration(times[1])
	if s.Totals.Self && (!known || s.Totals.Unsplit && int64(times[1]) != r.Time()-r.Began()) {
		ev.Flags |= event.AtLeast
	}
}

// ended completes the event of a call that had no exit of its own. It is missing
// from the probes' ledgers, so its time is its caller's.
func (t *totals) ended(ev *event.Event, call *openCall) {
	if t.left(ev, call, 1); ev.Kind == event.Lost {
		return
	}
	if t.finish(ev, nil); t.nestedByProbes {
		if t.tally, ev.Tally = (event.Tally{Count: 1}), &t.tally; call.source.Totals.Self && ev.Flags&event.Bound == 0 {
			ev.Flags |= event.AtMost
		}
	}
}

func (t *totals) word(at uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&t.table[at]))
}

func isRow(at uint64) bool {
	return at >= lower.TotalsKeys && at < lower.TotalsEnd && at%lower.RowUnit == 0
}

// Totals yields events for what the probes have added up since the last call, once
// nothing is Pending. Each is valid until the next. Before the final call, when the
// probes are gone, only counts are exact.
func (d *Decoder) Totals(final bool) iter.Seq[*event.Event] {
	return func(yield func(*event.Event) bool) {
		t, lost := d.totals, uint64(0)
		if t == nil {
			return
		}
		for _, row := range t.rows() {
			own := cmp.Or(t.word(row+lower.RowParent).Load(), row)
			switch s := t.samples[own]; {
			case s != nil:
				if !t.spread(s, row, own >= lower.TotalsSpare, yield) {
					return
				}
			case final && t.entries[own] == nil:
				lost += t.word(row + lower.RowCount).Load()
			}
		}
		if d.lost.Add(lost); final && (lost == 0 || yield(&event.Event{Kind: event.Lost, Count: lost})) {
			d.unreturned(yield)
		}
	}
}

// rows returns the offsets of the rows that have a count, in order.
func (t *totals) rows() (rows []uint64) {
	if t.word(lower.TotalsKeysUsed).Load() == 0 {
		return nil
	}
	index := unsafe.Slice((*atomic.Uint32)(unsafe.Pointer(&t.table[lower.TotalsIndex])), lower.IndexSlots)
	for i := range index {
		if row := uint64(index[i].Load()); isRow(row) && t.word(row+lower.RowCount).Load() != 0 {
			rows = append(rows, row)
		}
	}
	slices.Sort(rows)
	return rows
}

// unreturned yields the calls with no exit that have had no event.
func (d *Decoder) unreturned(yield func(*event.Event) bool) {
	t := d.totals
	for _, row := range slices.Sorted(maps.Keys(t.entries)) {
		entry := t.entries[row]
		if !isRow(row) || !entry.call.paired {
			continue
		}
		open := int64(t.word(row+lower.RowCount).Load()) - entry.reported
		if open <= 0 {
			continue
		}
		var ev event.Event
		d.builder.entry(&ev, &entry.call)
		unsure := (t.caught || entry.call.source.Call.UnwindsUnseen) && entry.returned >= event.ExactUpTo
		ev.Kind, ev.Flags = event.Unwound, event.Hidden|event.Unfinished
		if t.finish(&ev, &event.Tally{Count: uint64(open), MaybeUnwound: unsure}); !yield(&ev) {
			return
		}
		const text = "%d calls of %s were unwound or are unfinished, and are not counted; record the calls to tell which"
		if unsure && !yield(&event.Event{Kind: event.Note, Text: fmt.Sprintf(text, open, ev.Schema.Name)}) {
			return
		}
	}
}

// spread yields a row as a few events that have its count, sums and extremes.
func (t *totals) spread(s *sample, row uint64, others bool, yield func(*event.Event) bool) bool {
	count, measures := t.word(row+lower.RowCount).Swap(0), s.source.Totals.Measures
	all, cuts := make([]series, len(measures)), []uint64{0, count}
	for i := range measures {
		all[i] = t.seriesOf(row, &measures[i], count)
		cuts = append(cuts, min(1, all[i].first), all[i].first, all[i].higher)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for i, from := range cuts[:len(cuts)-1] {
		tally := event.Tally{Count: cuts[i+1] - from, Others: others}
		ev := event.Event{
			Kind: s.kind, Flags: s.flags, PID: s.pid, TID: s.tid, Comm: s.comm, Duration: s.duration,
			Schema: startOf(s.source).Schema, Data: s.data, Tally: &tally,
		}
		for j, m := range measures {
			switch x := all[j].at(from); m.Field {
			case lower.FieldDuration:
				ev.Duration = time.Duration(x)
			case lower.FieldSelf:
				tally.Self = time.Duration(x)
			case lower.FieldNet:
				tally.Net = time.Duration(x)
			default:
				ev.Data = withNumber(ev.Data, m.Field, x)
			}
		}
		if !yield(&ev) {
			return false
		}
	}
	return true
}

func startOf(s *source) *plan.Start {
	if s.Hit != nil {
		return &s.Hit.Start
	}
	return &s.Call.Start
}

// series is numbers with a given sum and extremes: the extremes themselves up to
// index first, then mean+1 up to index higher, and then mean.
type series struct {
	extremes      [2]uint64
	mean          uint64
	first, higher uint64
}

func (s *series) at(i uint64) uint64 {
	switch {
	case i < s.first:
		return s.extremes[i]
	case i < s.higher:
		return s.mean + 1
	}
	return s.mean
}

func (t *totals) seriesOf(row uint64, m *lower.Measure, count uint64) (s series) {
	word := func(at int) uint64 { return t.word(row + uint64(at)).Load() }
	number, bias := new(big.Int).SetUint64, uint64(0)
	if m.IsSigned() {
		number, bias = func(x uint64) *big.Int { return big.NewInt(int64(x)) }, 1<<63
	}
	if m.Range != 0 {
		s.extremes = [2]uint64{word(m.Range) ^ bias, ^word(m.Range+8) ^ bias}
		s.mean, s.first = s.extremes[0], min(count, 2)
	}
	if s.higher = s.first; m.Sum == 0 || count == s.first {
		return s
	}
	sum := big.NewInt(int64(word(m.Sum + 8)))
	sum.Lsh(sum, 64).Add(sum, new(big.Int).SetUint64(word(m.Sum)))
	for _, x := range s.extremes[:s.first] {
		sum.Sub(sum, number(x))
	}
	mean, rest := sum.DivMod(sum, new(big.Int).SetUint64(count-s.first), new(big.Int))
	if s.mean, s.higher = mean.Uint64(), s.first+rest.Uint64(); mean.Sign() < 0 {
		s.mean = uint64(mean.Int64())
	}
	return s
}

// withNumber returns values with another number in a field, unless that is missing.
func withNumber(data []byte, field int, x uint64) []byte {
	rest := data
	for range field {
		_, rest = value.Next(rest)
	}
	v, after := value.Next(rest)
	if v.Kind == value.Missing {
		return data
	}
	return append(value.AppendNumber(slices.Clone(data[:len(data)-len(rest)]), v.Kind, x), after...)
}
