package tracefile

import (
	"encoding/binary"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// builder turns events into the columns of one chunk. It defines a thread,
// schema, frame, stack or site when the chunk first needs it.
type builder struct {
	*batch
	events     int
	shown      uint64 // visible events in all chunks so far
	last       event.Time
	isFull     bool
	listLength int // of all stacks and schemas

	current *threadState
	threads map[thread]*threadState
	schemas map[*event.Schema]int
	frames  map[event.Frame]int
	stacks  map[*event.Stack]int
	siteIDs map[site]uint32
	sites   []site

	// These spare most map look-ups. An entry is a guess, and is checked.
	recentThreads [64]*threadState
	recentSites   [1 << siteBits]uint32
	recentFrames  [1 << siteBits]uint32
	frameList     []*event.Frame

	scratch encoder
	indexes []int
}

const siteBits = 13

type threadState struct {
	thread
	index int
	calls []openCall
}

func (b *builder) reset(next *batch) {
	if b.threads == nil {
		b.threads, b.schemas, b.frames = map[thread]*threadState{}, map[*event.Schema]int{}, map[event.Frame]int{}
		b.stacks, b.siteIDs = map[*event.Stack]int{}, map[site]uint32{}
	}
	for i := range next.columns {
		next.columns[i] = next.columns[i][:0]
	}
	next.before = b.shown
	b.batch, b.events, b.isFull, b.listLength, b.current = next, 0, false, 0, nil
	b.sites, b.frameList = b.sites[:0], b.frameList[:0]
	clear(b.threads)
	clear(b.schemas)
	clear(b.frames)
	clear(b.stacks)
	clear(b.siteIDs)
	clear(b.recentThreads[:])
}

// put appends a number to a column. Most take one byte.
func (b *builder) put(column int, v uint64) {
	if c := &b.columns[column]; v < 0x80 {
		*c = append(*c, byte(v))
	} else {
		*c = c.uint(v)
	}
}

func (b *builder) add(e *event.Event) {
	if b.events == 0 {
		b.start, b.last = e.Time, e.Time
	}
	if b.events++; b.events == maxChunkEvents {
		b.isFull = true
	}
	if e.Kind.Visible(e.Flags) {
		b.shown++
	}
	if !b.current.runs(e) {
		b.switchThread(e)
	}
	b.put(columnTimes, uint64(e.Time-b.last))
	b.last = e.Time

	t := b.current
	if n := len(t.calls); n > 0 && endsCall(e.Kind, e.Flags) {
		call := t.calls[n-1]
		t.calls = t.calls[:n-1]
		if s := &b.sites[call.site]; e.Kind == event.Return && s.isAt(e) && e.Duration == time.Duration(e.Time-call.time) &&
			e.Count == 0 && len(e.Data) == 0 && e.Text == "" {
			b.put(columnSteps, stepReturn)
			return
		}
	}
	has := contentOf(e)
	id := b.siteOf(e, has)
	b.put(columnSteps, stepFirstSite+uint64(id))
	if startsCall(e.Kind, e.Flags) {
		t.calls = append(t.calls, openCall{id, e.Time})
	}
	if has != 0 {
		b.addContent(e, has)
	}
}

func startsCall(kind event.Kind, flags event.Flags) bool {
	return kind == event.Call && flags&event.Paired != 0
}

func endsCall(kind event.Kind, flags event.Flags) bool {
	return (kind == event.Return || kind == event.Unwound) && flags&event.Paired != 0
}

func contentOf(e *event.Event) (has uint8) {
	if e.Duration != 0 {
		has |= hasDuration
	}
	if e.Count != 0 {
		has |= hasCount
	}
	if len(e.Data) > 0 {
		has |= hasValues
	}
	if e.Text != "" {
		has |= hasText
	}
	return has
}

func (b *builder) addContent(e *event.Event, has uint8) {
	if has&hasDuration != 0 {
		b.put(columnNumbers, uint64(e.Duration))
	}
	if has&hasCount != 0 {
		b.put(columnNumbers, e.Count)
	}
	values := &b.columns[columnValues]
	if has&hasValues != 0 {
		b.put(columnValues, uint64(len(e.Data)))
		*values = append(*values, e.Data...)
	}
	if has&hasText != 0 {
		*values = values.text(e.Text)
	}
	b.isFull = b.isFull || len(*values) >= fullBytes
}

func (t *threadState) runs(e *event.Event) bool {
	return t != nil && t.tid == e.TID && t.pid == e.PID && t.goroutine == e.Goroutine && t.comm == e.Comm
}

func (b *builder) switchThread(e *event.Event) {
	recent := &b.recentThreads[(uint64(e.TID)+e.Goroutine)%uint64(len(b.recentThreads))]
	if !(*recent).runs(e) {
		key := thread{e.PID, e.TID, e.Goroutine, e.Comm}
		if *recent = b.threads[key]; *recent == nil {
			*recent = &threadState{thread: key, index: len(b.threads)}
			b.threads[key] = *recent
			b.define(recordThread, b.scratch.thread(key))
		}
	}
	b.switchTo(*recent)
}

func (b *builder) switchTo(t *threadState) {
	b.current = t
	b.put(columnSteps, stepThread)
	b.put(columnSteps, uint64(b.current.index))
}

// define adds a record whose body was built on b.scratch.
func (b *builder) define(kind uint64, body encoder) {
	records := &b.columns[columnRecords]
	*records = grow.Double(*records, len(body)+2*binary.MaxVarintLen64)
	*records = append(records.uint(kind).uint(uint64(len(body))), body...)
	b.scratch = body[:0]
	b.isFull = b.isFull || len(*records) >= fullBytes || b.listLength >= maxChunkListItems/2 ||
		len(b.frameList) >= maxChunkFrames-maxStackFrames
}

// isAt reports whether e has all that s says, apart from its kind and content.
func (s *site) isAt(e *event.Event) bool {
	return s.addr == e.Addr && s.schema == e.Schema && s.stack == e.Stack && s.flags == e.Flags &&
		s.parent == e.Parent && s.mapping == e.Mapping
}

func hashOf(v uint64) uint64 { return v * 0x9e3779b97f4a7c15 >> (64 - siteBits) }

func (b *builder) siteOf(e *event.Event, has uint8) uint32 {
	recent := &b.recentSites[hashOf(uint64(e.Addr)+uint64(e.Kind))]
	if int(*recent) < len(b.sites) {
		if s := &b.sites[*recent]; s.kind == e.Kind && s.has == has && s.isAt(e) {
			return *recent
		}
	}
	s := site{e.Kind, e.Flags, has, e.Parent, e.Addr, e.Schema, e.Stack, e.Mapping}
	id, ok := b.siteIDs[s]
	if !ok {
		id, b.sites = uint32(len(b.sites)), append(grow.Double(b.sites, 1), s)
		if e.Kind != event.Map { // A snapshot has thousands of mappings, all different, so looking for an equal one is wasted.
			b.siteIDs[s] = id
		}
		b.defineSite(&s)
	}
	*recent = id
	return id
}

func (b *builder) defineSite(s *site) {
	schema, stack := b.schemaOf(s.schema), b.stackOf(s.stack)
	body := b.scratch.uint(uint64(s.kind)).uint(uint64(s.flags)).uint(uint64(s.has)).int(int64(s.parent)).
		uint(uint64(s.addr)).uint(uint64(schema)).uint(uint64(stack)).bits(s.mapping != nil)
	if s.mapping != nil {
		body = body.mapping(s.mapping)
	}
	b.define(recordSite, body)
}

// schemaOf returns a schema's number plus one, or 0 for none.
func (b *builder) schemaOf(s *event.Schema) int {
	if s != nil && b.schemas[s] == 0 {
		b.schemas[s] = len(b.schemas) + 1
		b.listLength += len(s.Fields)
		b.define(recordSchema, b.scratch.schema(s))
	}
	return b.schemas[s]
}

// stackOf returns a stack's number plus one, or 0 for none.
func (b *builder) stackOf(s *event.Stack) int {
	if s == nil || b.stacks[s] != 0 {
		return b.stacks[s]
	}
	frames, cut := s.Frames, s.Cut
	b.indexes = b.indexes[:0]
	for i, text := 0, 0; i < len(frames); i++ {
		if text += textOf(&frames[i]); i == maxStackFrames || text > maxStackText {
			frames, cut = frames[:i], "deeper than a trace can hold"
			break
		}
		b.indexes = append(b.indexes, b.frameOf(&frames[i]))
	}
	body := b.scratch.text(cut).uint(uint64(len(frames)))
	for _, index := range b.indexes {
		body = body.uint(uint64(index))
	}
	b.stacks[s] = len(b.stacks) + 1
	b.listLength += len(frames)
	b.define(recordStack, body)
	return len(b.stacks)
}

func (b *builder) frameOf(f *event.Frame) int {
	recent := &b.recentFrames[hashOf(uint64(f.Address)+uint64(f.Line)<<32)]
	if int(*recent) < len(b.frameList) && *b.frameList[*recent] == *f {
		return int(*recent)
	}
	index, ok := b.frames[*f]
	if !ok {
		index = len(b.frameList)
		b.frames[*f], b.frameList = index, append(b.frameList, f)
		b.define(recordFrame, b.scratch.frame(f))
	}
	*recent = uint32(index)
	return index
}
