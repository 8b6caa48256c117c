package stream

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// records gives the records of probes their full headers, and decodes them.
type records struct {
	decoder *engine.Decoder
	// bodies has, for each source, where the pieces of its records start.
	bodies atomic.Pointer[[]int]
	buffer []uint64
}

func (x *records) init(stacks bool) {
	x.decoder, x.buffer = engine.NewDecoder(stacks), make([]uint64, lower.RecordFixed/8)
	x.bodies.Store(new([]int))
}

// Decoder returns that of the probes' records.
func (x *records) Decoder() *engine.Decoder { return x.decoder }

// Register returns the number that a program's first source must have in its
// records. One goroutine may call it, while another reads.
func (x *records) Register(code *lower.Code) (firstSource int) {
	firstSource, bodies := x.decoder.Register(code, nil), *x.bodies.Load()
	for range code.Sources {
		bodies = append(bodies, code.Layout.Body)
	}
	x.bodies.Store(&bodies)
	return firstSource
}

// feed decodes the record that starts at a thread's word, and leaves the thread at its last word.
func (x *records) feed(t *thread, at event.Time) {
	const tagWord, pcWord = lower.RecordFixed/8 - 2, lower.RecordFixed/8 - 1
	words := t.appendWords(x.buffer[:tagWord], 1)
	if len(words) > tagWord && words[tagWord]>>32 <= lower.MaxRecord/8 {
		words = t.appendWords(words, int(words[tagWord]>>32))
	}
	x.buffer = words
	if len(words) <= pcWord || uint64(len(words)-pcWord) != words[tagWord]>>32 {
		t.memory.damaged.Store(true)
		return
	}
	words[lower.RecordTime/8], words[lower.RecordPC/8] = t.base, words[pcWord]
	words[lower.RecordTID/8], words[lower.RecordTag/8] = uint64(t.life.PID)<<32|uint64(t.tid), uint64(uint32(words[tagWord]))
	record := lower.Record(unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words)))
	*(*[16]byte)(record[lower.RecordComm:]) = [16]byte(t.name[:])
	if bodies := *x.bodies.Load(); record.Source() >= len(bodies) || !hasWholePieces(record, bodies[record.Source()]) {
		t.memory.damaged.Store(true)
		return
	}
	x.decoder.Feed(record, at)
}

// appendWords takes the n words after the current one, or as many as are written.
func (t *thread) appendWords(into []uint64, n int) []uint64 {
	if n < len(t.words) {
		into, t.words = append(into, t.words[1:1+n]...), t.words[n:]
		return into
	}
	for rest := t.words[min(1, len(t.words)):]; ; {
		if n <= len(rest) {
			t.words = rest[n-1:]
			return append(into, rest[:n]...)
		}
		into, n = append(into, rest...), n-len(rest)
		if rest = t.take(); len(rest) == 0 {
			t.words = nil
			return into
		}
	}
}

func hasWholePieces(r lower.Record, at int) bool {
	for at+lower.PieceHeader <= len(r) {
		asked, got := binary.LittleEndian.Uint32(r[at+lower.PieceAsked:]), binary.LittleEndian.Uint32(r[at+lower.PieceGot:])
		if got > asked&(1<<lower.AskedBits-1) {
			return false
		}
		at += lower.PieceHeader + int(got+7)&^7
	}
	return at == len(r)
}
