package tracefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Reader streams a trace's events. A cut or damage gives a Note, and events that
// it took from the middle of the trace give a Lost.
type Reader struct {
	scanner  scanner
	unpacker *zstd.Decoder
	info     event.Info
	pending  []event.Event // go ahead of the chunk's events
	err      error         // follows them
	complete bool          // the last chunk was the end mark
	sawNewer bool          // it has warned of an unknown kind of event
	shown    uint64        // visible events so far, read or lost
	batches  *batches      // nil unless they are allowed

	// The chunk that is being read.
	offset     int64
	buffer     []byte // holds the columns
	columns    [columns]column
	tables     tables
	thread     *threadState
	time       event.Time
	events     int
	hasBatches bool // batches are allowed, and some site fits one
}

// NewReader reads the start of a trace.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{scanner: scanner{in: in}, info: event.Info{Format: formatName}}
	s := &r.scanner
	whole := s.need(headerSize)
	switch {
	case !whole && !errors.Is(s.err, io.EOF):
		return nil, s.err
	case !Is(s.unread):
		return nil, errors.New("not a sonde trace")
	case whole:
		if v := binary.LittleEndian.Uint32(s.unread[len(magic):]); v != version {
			return nil, fmt.Errorf("the trace has format version %d, and this sonde reads version %d; use a newer sonde", v, version)
		}
		s.skip(headerSize)
	}
	var err error
	r.unpacker, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxChunkBytes),
		zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return nil, err
	}
	r.nextChunk()
	return r, nil
}

// Info describes the recording.
func (r *Reader) Info() *event.Info { return &r.info }

// Read gives the next event.
func (r *Reader) Read(e *event.Event) error {
	for {
		switch {
		case len(r.pending) > 0:
			*e, r.pending = r.pending[0], r.pending[1:]
			return nil
		case r.columns[columnSteps].at < len(r.columns[columnSteps].data):
			if r.hasBatches && r.decodeBatch(e) {
				return nil
			}
			if !r.decode(e) {
				r.malformed(errors.New("an event refers to something that is not there, or is one too many"))
			} else if e.Kind != 0 {
				return nil
			} else if !r.sawNewer {
				r.sawNewer = true
				r.warn("the trace has kinds of event that only a newer sonde can show")
			}
		case r.err != nil:
			return r.err
		default:
			r.nextChunk()
		}
	}
}

func (r *Reader) warn(format string, args ...any) {
	r.pending = append(r.pending, event.Event{Kind: event.Note, Flags: event.Warning, Time: r.time, Text: fmt.Sprintf(format, args...)})
}

func (r *Reader) malformed(err error) {
	r.columns = [columns]column{}
	r.warn("the trace has a malformed chunk at byte %d, and the rest of that chunk was skipped: %v", r.offset, err)
}

func (r *Reader) nextChunk() {
	from := r.scanner.offset
	c, err := r.scanner.next()
	if err != nil {
		r.finish(from, err)
		return
	}
	if r.complete {
		r.finish(from, io.EOF)
		return
	}
	if c.offset > from {
		r.warn("the trace is damaged from byte %d to byte %d; the events and mappings there are missing", from, c.offset)
	}
	r.offset = c.offset
	body := wire.Little(c.body)
	switch c.kind {
	case chunkInfo:
		if from == int64(headerSize) {
			r.info = readInfo(&body)
		}
	case chunkEvents:
		r.countLost(body.ULEB())
		err = r.load(&body)
	case chunkEnd:
		r.countLost(body.ULEB())
		r.complete = true
	}
	if err = errors.Join(err, body.Err()); err != nil {
		r.malformed(err)
	}
}

// finish ends the reading, of which the last whole chunk ended at offset.
func (r *Reader) finish(offset int64, err error) {
	r.err = err
	switch {
	case !errors.Is(err, io.EOF):
	case !r.complete:
		r.warn("the trace is cut short after byte %d, so later events are missing: "+
			"the recording was killed or still runs, or the copy is incomplete", offset)
	case r.scanner.offset > offset:
		r.warn("the trace ends at byte %d, and what follows was ignored", offset)
	}
}

func (r *Reader) countLost(before uint64) {
	if before > r.shown {
		r.pending = append(r.pending, event.Event{Kind: event.Lost, Time: r.time, Count: before - r.shown})
	}
	r.shown = before
}

func (r *Reader) load(body *wire.Cursor) error {
	r.time, r.thread, r.events = event.Time(body.Varint()), nil, 0
	var (
		sizes  [columns]uint64
		packed [columns][]byte
		total  uint64
	)
	for i := range columns {
		if sizes[i], packed[i] = body.ULEB(), body.Bytes(body.ULEB()); sizes[i] > maxChunkBytes-total {
			return fmt.Errorf("it is larger than %d bytes", maxChunkBytes)
		}
		total += sizes[i]
	}
	const spare = 64 // lets the decompressor take its faster path
	if need := int(total) + spare; len(r.buffer) < need {
		r.buffer = make([]byte, need+need/4)
	}
	room := r.buffer
	for i, size := range sizes {
		data, err := r.unpacker.DecodeAll(packed[i], room[:0:size+spare])
		if err != nil {
			return err
		}
		if uint64(len(data)) != size {
			return errors.New("a column has the wrong size")
		}
		r.columns[i], room = column{data: data}, room[size:]
	}
	err := r.tables.load(r.columns[columnRecords].data)
	r.hasBatches = r.batches != nil && slices.ContainsFunc(r.tables.sites, func(s site) bool { return s.fitsBatch() })
	return err
}

// column is a lighter cursor than wire's, for the work that is done per event.
type column struct {
	data []byte
	at   int
	bad  bool
}

// short reads a number of one or two bytes, with no branch on which it is.
// Unlike uint, it can be inlined.
func (c *column) short() (v uint64, ok bool) {
	if len(c.data)-c.at < 2 {
		return 0, false
	}
	low, high := uint64(c.data[c.at]), uint64(c.data[c.at+1])
	if low&high >= 0x80 {
		return 0, false
	}
	c.at += 1 + int(low>>7)
	return low&0x7f | high<<7&-(low>>7), true
}

func (c *column) uint() uint64 {
	v, n := binary.Uvarint(c.data[c.at:])
	if n <= 0 {
		c.bad = true
		return 0
	}
	c.at += n
	return v
}

func (c *column) bytes() []byte {
	n, ok := c.short()
	if !ok {
		n = c.uint()
	}
	if n > uint64(len(c.data)-c.at) {
		c.bad = true
		return nil
	}
	b := c.data[c.at:][:n:n]
	c.at += int(n)
	return b
}

// decode reads one event, and reports whether it was well formed.
func (r *Reader) decode(e *event.Event) bool {
	steps, times := &r.columns[columnSteps], &r.columns[columnTimes]
	step, ok := steps.short()
	if !ok {
		step = steps.uint()
	}
	if step == stepThread {
		i := steps.uint()
		if i >= uint64(len(r.tables.threads)) {
			return false
		}
		r.thread, step = &r.tables.threads[i], steps.uint()
	}
	t := r.thread
	gap, ok := times.short()
	if !ok {
		gap = times.uint()
	}
	r.time += event.Time(gap)
	if r.events++; t == nil || steps.bad || times.bad || r.events > maxChunkEvents {
		return false
	}
	open := len(t.calls)
	if step == stepReturn && open > 0 {
		call := t.calls[open-1]
		t.calls = t.calls[:open-1]
		r.fill(e, &r.tables.sites[call.site])
		e.Kind, e.Duration = event.Return, time.Duration(r.time-call.time)
		return true
	}
	id := step - stepFirstSite
	if id >= uint64(len(r.tables.sites)) {
		return false
	}
	s := &r.tables.sites[id]
	r.fill(e, s)
	if startsCall(s.kind, s.flags) {
		t.calls = append(t.calls, openCall{uint32(id), r.time})
	} else if open > 0 && endsCall(s.kind, s.flags) {
		t.calls = t.calls[:open-1]
	}
	return s.has == 0 || r.fillContent(e, s.has)
}

func (r *Reader) fill(e *event.Event, s *site) {
	*e = event.Event{}
	e.Kind, e.Flags, e.Parent, e.Addr = s.kind, s.flags, s.parent, s.addr
	e.Schema, e.Stack, e.Mapping = s.schema, s.stack, s.mapping
	e.Time, e.PID, e.TID, e.Goroutine, e.Comm = r.time, r.thread.pid, r.thread.tid, r.thread.goroutine, r.thread.comm
	if s.kind.Visible(s.flags) {
		r.shown++
	}
}

func (r *Reader) fillContent(e *event.Event, has uint8) bool {
	numbers, values := &r.columns[columnNumbers], &r.columns[columnValues]
	if has&hasDuration != 0 {
		n, ok := numbers.short()
		if !ok {
			n = numbers.uint()
		}
		e.Duration = time.Duration(n)
	}
	if has&hasCount != 0 {
		e.Count = numbers.uint()
	}
	if has&hasValues != 0 {
		e.Data = values.bytes()
	}
	if has&hasText != 0 {
		e.Text = string(values.bytes())
	}
	return !numbers.bad && !values.bad
}
