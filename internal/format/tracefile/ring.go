package tracefile

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Ring is a trace in memory that drops its oldest chunks. Each chunk defines all
// that it refers to, so the rest stay readable.
type Ring struct {
	*Writer
	chunks ringChunks
}

// ringChunks takes what a Writer writes: the header, then one chunk at a time.
type ringChunks struct {
	keep   time.Duration
	budget int

	mu        sync.Mutex
	head, end []byte
	list      []ringChunk
	size      int
	since     event.Time
}

type ringChunk struct {
	before uint64
	start  event.Time
	data   []byte
}

// NewRing returns a ring that keeps at least a stretch of time, as far as that fits in budget bytes.
func NewRing(info *event.Info, keep time.Duration, budget int) (r *Ring, err error) {
	r = &Ring{chunks: ringChunks{keep: keep, budget: budget, since: math.MinInt64}}
	r.Writer, err = NewWriter(&r.chunks, info)
	return r, err
}

func (c *ringChunks) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch data = slices.Clone(data); {
	case c.head == nil:
		c.head = data
	case binary.LittleEndian.Uint32(data[len(chunkMark):]) == chunkEnd:
		c.end = data
	default:
		body := wire.Little(data[chunkHeaderSize:])
		added := ringChunk{body.ULEB(), event.Time(body.Varint()), data}
		c.list, c.size = append(c.list, added), c.size+len(data)
		for len(c.list) > 1 && (c.size > c.budget || c.list[1].start < added.start-event.Time(c.keep)) {
			c.size, c.since = c.size-len(c.list[0].data), max(c.since, c.list[1].start+1)
			c.list[0], c.list = ringChunk{}, c.list[1:]
		}
	}
	return len(data), nil
}

// Since returns the time from which no event has been dropped.
func (r *Ring) Since() event.Time {
	r.chunks.mu.Lock()
	defer r.chunks.mu.Unlock()
	return r.chunks.since
}

// Reader reads what a closed ring has kept.
func (r *Ring) Reader() (*Reader, error) {
	c := &r.chunks
	parts := []io.Reader{bytes.NewReader(c.head)}
	for _, chunk := range c.list {
		parts = append(parts, bytes.NewReader(chunk.data))
	}
	reader, err := NewReader(io.MultiReader(append(parts, bytes.NewReader(c.end))...))
	if err == nil && len(c.list) > 0 {
		reader.shown = c.list[0].before // The events of dropped chunks do not count as lost.
	}
	return reader, err
}
