package tracefile

import (
	"encoding/binary"
	"errors"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// tables holds the records of the chunk that is being read.
type tables struct {
	threads []threadState
	schemas []*event.Schema
	frames  []*knownFrame
	stacks  []*event.Stack
	sites   []site
	items   int // how many more frames and fields its lists may have

	known known
	key   []byte
}

// known makes a schema or stack that every chunk repeats come out as one
// pointer, which is what consumers cache by.
type known struct {
	schemas map[string]*event.Schema
	frames  map[string]*knownFrame
	stacks  map[string]*event.Stack
	bytes   int // roughly what they take
}

type knownFrame struct {
	event.Frame
	id uint32
}

const (
	maxKnownBytes = 32 << 20
	entryBytes    = 160 // about the size of a frame or a schema
)

func (t *tables) load(records []byte) error {
	if t.known.schemas == nil || t.known.bytes > maxKnownBytes {
		t.known = known{schemas: map[string]*event.Schema{}, frames: map[string]*knownFrame{}, stacks: map[string]*event.Stack{}}
	}
	t.threads, t.schemas, t.frames, t.stacks, t.sites = t.threads[:0], t.schemas[:0], t.frames[:0], t.stacks[:0], t.sites[:0]
	t.items = maxChunkListItems
	c := wire.Little(records)
	for n := 0; c.Len() > 0; n++ {
		kind, body := c.ULEB(), c.Sub(c.ULEB())
		switch kind {
		case recordThread:
			t.threads = append(t.threads, threadState{thread: readThread(&body), index: len(t.threads)})
		case recordSchema:
			t.schemas = append(t.schemas, t.schema(&body))
		case recordFrame:
			t.frames = append(t.frames, t.frame(&body))
		case recordStack:
			t.stacks = append(t.stacks, t.stack(&body))
		case recordSite:
			t.sites = append(t.sites, t.site(&body))
		}
		if err := body.Err(); err != nil {
			t.known = known{} // The cache of known records may now hold the damaged one.
			return err
		}
		if n == maxChunkRecords || len(t.frames) > maxChunkFrames ||
			max(len(t.threads), len(t.schemas), len(t.stacks), len(t.sites)) > maxChunkEvents {
			return errors.New("it has too many records")
		}
	}
	return c.Err()
}

func (t *tables) schema(c *wire.Cursor) *event.Schema {
	key := c.Rest()
	s := t.known.schemas[string(key)]
	if s == nil {
		s = readSchema(c, t.items)
		t.known.schemas[string(key)] = s
		t.known.bytes += 2*len(key) + entryBytes*(1+len(s.Fields))
	}
	if t.items -= len(s.Fields); t.items < 0 {
		c.Fail("list is too long")
	}
	return s
}

func (t *tables) frame(c *wire.Cursor) *knownFrame {
	key := c.Rest()
	f := t.known.frames[string(key)]
	if f == nil {
		f = &knownFrame{readFrame(c), uint32(len(t.known.frames))}
		t.known.frames[string(key)] = f
		t.known.bytes += 2*len(key) + entryBytes
	}
	return f
}

func (t *tables) stack(c *wire.Cursor) *event.Stack {
	cut := c.Bytes(c.ULEB())
	depth := readCount(c, min(t.items, maxStackFrames))
	t.items -= depth
	list := *c
	t.key = append(encoder(t.key[:0]).uint(uint64(depth)), cut...)
	text := 0
	for range depth {
		f := pick(c, t.frames, c.ULEB())
		if f == nil {
			return nil
		}
		if text += textOf(&f.Frame); text > maxStackText {
			c.Fail("stack has too much text")
			return nil
		}
		t.key = binary.LittleEndian.AppendUint32(t.key, f.id)
	}
	s := t.known.stacks[string(t.key)]
	if s == nil {
		s = &event.Stack{Cut: string(cut), Frames: make([]event.Frame, depth)}
		for i := range s.Frames {
			s.Frames[i] = t.frames[list.ULEB()].Frame
		}
		t.known.stacks[string(t.key)] = s
		t.known.bytes += len(t.key) + entryBytes*(1+depth)
	}
	return s
}

func (t *tables) site(c *wire.Cursor) site {
	s := site{
		kind: readChoice(c, event.Tick-1), flags: event.Flags(c.ULEB()) & knownFlags, has: uint8(c.ULEB()) & knownContent,
		parent: int32(c.Varint()), addr: addr.Runtime(c.ULEB()),
	}
	if n := c.ULEB(); n > 0 {
		s.schema = pick(c, t.schemas, n-1)
	}
	if n := c.ULEB(); n > 0 {
		s.stack = pick(c, t.stacks, n-1)
	}
	if c.ULEB()&1 != 0 {
		s.mapping = readMapping(c)
	}
	// Consumers rely on these.
	if s.kind.HasSchema() && s.schema == nil || (s.kind == event.Map || s.kind == event.Unmap) && s.mapping == nil {
		c.Fail("site lacks the schema or mapping that its kind needs")
	}
	return s
}

func pick[T any](c *wire.Cursor, table []*T, i uint64) *T {
	if i >= uint64(len(table)) {
		c.Fail("record refers to one that is not there")
		return nil
	}
	return table[i]
}
