package tracefile

import (
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/zstd"

	"github.com/sonde-trace/sonde/internal/core/event"
)

const (
	// A chunk is closed once its records or its values reach this size, so that
	// one more event of maxEventBytes still fits.
	fullBytes     = 4 << 20
	maxEventBytes = 8 << 20
	// A Tick closes a chunk a little before it is a second old, to leave time
	// for the next Tick's lateness and for writing.
	tickAge = maxChunkSpan * 3 / 4
	// Finished chunks that may wait for the disk before Write does.
	queueLength = 4
)

// Writer writes a trace. It compresses and writes on a goroutine of its own, so
// a failure shows in a later Write or in Close. It stores an event's Stack, but
// not its Thread or Callers.
type Writer struct {
	builder
	index      batchIndex
	full, free chan *batch
	done       chan struct{}
	failure    atomic.Pointer[error]
}

// batch is a chunk of events before compression.
type batch struct {
	before  uint64 // the visible events of earlier chunks
	start   event.Time
	columns [columns]encoder
}

// NewWriter writes the start of a trace to out.
func NewWriter(out io.Writer, info *event.Info) (*Writer, error) {
	header := binary.LittleEndian.AppendUint32([]byte(magic), version)
	if _, err := out.Write(append(header, endChunk(encoder(beginChunk(nil)).info(info), chunkInfo)...)); err != nil {
		return nil, err
	}
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(1<<20))
	if err != nil {
		return nil, err
	}
	w := &Writer{full: make(chan *batch, queueLength), free: make(chan *batch, queueLength), done: make(chan struct{})}
	for range queueLength - 1 {
		w.free <- &batch{}
	}
	w.reset(&batch{})
	go w.store(out, packer)
	return w, nil
}

// Write adds an event. A Tick is not stored, but sends an old chunk on its way.
func (w *Writer) Write(e *event.Event) error {
	age := uint64(e.Time - w.start) // The unsigned age is huge if time has stepped back to before the chunk.
	if e.Kind == event.Tick {
		if e.Time > w.start && age >= uint64(tickAge) {
			w.flush()
		}
		return w.err()
	}
	if len(e.Data) > maxEventBytes {
		return fmt.Errorf("an event has %d bytes of values, and a trace holds at most %d", len(e.Data), maxEventBytes)
	}
	if w.isFull || age >= uint64(maxChunkSpan) {
		w.flush()
		if err := w.err(); err != nil {
			return err
		}
	}
	w.add(e)
	return nil
}

// Close writes the last events and marks the trace as complete.
func (w *Writer) Close() error {
	if w.batch != nil {
		w.flush()
		w.batch = nil
		close(w.full)
		<-w.done
	}
	return w.err()
}

func (w *Writer) err() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (w *Writer) flush() {
	if w.events > 0 {
		w.full <- w.batch
		w.reset(<-w.free)
	}
}

func (w *Writer) store(out io.Writer, packer *zstd.Encoder) {
	defer close(w.done)
	write := func(chunk []byte, kind uint32) {
		if w.err() != nil {
			return
		}
		if _, err := out.Write(endChunk(chunk, kind)); err != nil {
			w.failure.Store(&err)
		}
	}
	var chunk encoder
	var packed []byte
	coder := huff0.Scratch{Reuse: huff0.ReusePolicyNone}
	for b := range w.full {
		chunk = encoder(beginChunk(chunk[:0])).uint(b.before).int(int64(b.start))
		size := 0
		for i, column := range b.columns {
			if packed = packed[:0]; i == columnTimes {
				packed = appendHuffmanFrame(packed, column, &coder)
			}
			if len(packed) == 0 && len(column) > 0 {
				packed = packer.EncodeAll(column, packed)
			}
			chunk = append(chunk.uint(uint64(len(column))).uint(uint64(len(packed))), packed...)
			size += len(column)
		}
		w.free <- b
		if max(size, len(chunk)) > maxChunkBytes {
			err := fmt.Errorf("an event's names take more than the %d bytes that a chunk of a trace holds", maxChunkBytes)
			w.failure.CompareAndSwap(nil, &err)
		}
		write(chunk, chunkEvents)
	}
	write(encoder(beginChunk(nil)).uint(w.shown), chunkEnd)
}

// appendHuffmanFrame appends a Zstandard frame of one block that has only
// literals (RFC 8878, 3.1.1.3.1), or nothing if data does not suit that. Times
// are noise: looking for repeats in them takes several times as long, for little.
func appendHuffmanFrame(dst, data []byte, coder *huff0.Scratch) []byte {
	const (
		start            = "\x28\xb5\x2f\xfd\xa0" // one segment, whose size takes 4 bytes
		lastCompressed   = 1 | 2<<1
		fourLargeStreams = 2 | 3<<2
	)
	if len(data) < 1<<14 || len(data) > 1<<17 {
		return dst
	}
	coded, _, err := huff0.Compress4X(data, coder)
	if err != nil || len(coded)+6 >= len(data) {
		return dst
	}
	dst = binary.LittleEndian.AppendUint32(append(dst, start...), uint32(len(data)))
	block, literals := uint64(lastCompressed|(5+len(coded)+1)<<3), uint64(fourLargeStreams|len(data)<<4)|uint64(len(coded))<<22
	return append(append(binary.LittleEndian.AppendUint64(dst, block|literals<<24), coded...), 0) // no sequences
}
