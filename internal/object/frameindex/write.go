package frameindex

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

var errTooLarge = errors.New("the index would pass its limits on size")

type function struct {
	name, mangled, file string
	line                int
}

type position struct {
	file                        string
	line, column, discriminator int
}

// call is a frame, without the position inside it.
type call struct {
	function
	site         position // in the caller, if there is one
	entry        addr.Linked
	preferSymbol bool
}

type row struct {
	start addr.Linked
	call  ref
	position
}

type writer struct {
	out     io.Writer
	written int
	err     error

	chunk, packed  []byte
	chunks, groups []byte // the directory's entries

	strings   map[string]ref
	functions map[function]ref
	calls     map[callKey]ref
	open      []openCall // the last answer, outermost first
	rows      []row      // of the unfinished group
}

type callKey struct {
	function, caller, file      ref
	line, column, discriminator int
	entry                       addr.Linked
	preferSymbol                bool
}

type openCall struct {
	call
	at ref
}

// write asks d about every address at which its answer can change.
func write(out io.Writer, key string, d *debuginfo.Data) error {
	w := &writer{
		out: out, chunk: []byte{0},
		strings: map[string]ref{"": 0},
	}
	var frames []debuginfo.Frame
	var last row
	for _, a := range slices.Compact(slices.Sorted(d.Boundaries)) {
		var preferSymbol bool
		frames, preferSymbol = d.Frames(frames[:0], a, debuginfo.AllDetail)
		if len(frames) > maxFrames {
			return errTooLarge
		}
		r := row{start: last.start}
		if len(frames) > 0 {
			r.call, r.position = w.stack(frames, preferSymbol), positionOf(&frames[0])
		}
		if r != last {
			r.start = a
			if last, w.rows = r, append(w.rows, r); len(w.rows) == rowsPerGroup {
				w.endGroup()
			}
		}
	}
	w.endGroup()
	w.endChunk()
	return w.finish(key)
}

func positionOf(f *debuginfo.Frame) position {
	return position{f.File, f.Line, f.Column, f.Discriminator}
}

// stack returns the record of the innermost call.
func (w *writer) stack(frames []debuginfo.Frame, preferSymbol bool) (at ref) {
	for depth := range frames {
		i := len(frames) - 1 - depth
		f := &frames[i]
		c := call{function: function{f.Function, f.Mangled, f.StartFile, f.StartLine}}
		if depth == 0 {
			c.entry, c.preferSymbol = f.Start, preferSymbol
		} else {
			c.site = positionOf(&frames[i+1])
		}
		if depth >= len(w.open) || w.open[depth].call != c {
			w.open = append(w.open[:depth], openCall{c, w.call(c, at)})
		}
		at = w.open[depth].at
	}
	return at
}

func (w *writer) call(c call, caller ref) ref {
	key := callKey{
		w.function(c.function), caller, w.string(c.site.file),
		c.site.line, c.site.column, c.site.discriminator, c.entry, c.preferSymbol,
	}
	return grow.Entry(&w.calls, key, func() ref {
		switch {
		case caller != 0:
			return w.record(uint64(key.function), uint64(caller), uint64(key.file), uint64(key.line), uint64(key.column), uint64(key.discriminator))
		case c.preferSymbol:
			return w.record(uint64(key.function), 0, uint64(c.entry), 1)
		}
		return w.record(uint64(key.function), 0, uint64(c.entry), 0)
	})
}

func (w *writer) function(f function) ref {
	return grow.Entry(&w.functions, f, func() ref {
		return w.record(uint64(w.string(f.name)), uint64(w.string(f.mangled)), uint64(w.string(f.file)), uint64(f.line))
	})
}

func (w *writer) string(s string) ref {
	at, ok := w.strings[s]
	if !ok {
		at = w.record(uint64(len(s)))
		w.strings[s], w.chunk = at, append(w.chunk, s...)
	}
	return at
}

func (w *writer) endGroup() {
	if len(w.rows) == 0 {
		return
	}
	var files [rowsPerGroup]ref
	for i, r := range w.rows {
		files[i] = w.string(r.file)
	}
	last := row{start: w.rows[0].start}
	w.groups = binary.LittleEndian.AppendUint64(w.groups, uint64(last.start))
	w.groups = binary.LittleEndian.AppendUint32(w.groups, uint32(w.record(uint64(len(w.rows)))))
	for i, r := range w.rows {
		w.numbers(uint64(r.start - last.start))
		w.chunk = binary.AppendVarint(w.chunk, int64(r.call)-int64(last.call))
		w.chunk = binary.AppendVarint(w.chunk, int64(r.line-last.line))
		w.numbers(uint64(files[i]), uint64(r.column), uint64(r.discriminator))
		last = r
	}
	w.rows = w.rows[:0]
}

// record starts a record with some numbers.
func (w *writer) record(numbers ...uint64) ref {
	if len(w.chunk) >= 1<<offsetBits {
		w.endChunk()
	}
	at := ref(len(w.chunks)/chunkEntrySize<<offsetBits | len(w.chunk))
	w.numbers(numbers...)
	return at
}

func (w *writer) numbers(numbers ...uint64) {
	for _, n := range numbers {
		w.chunk = binary.AppendUvarint(w.chunk, n)
	}
}

func (w *writer) endChunk() {
	if len(w.chunk) > maxChunkSize || len(w.chunks) == (maxChunks-1)*chunkEntrySize || w.written > math.MaxInt32-maxChunkSize {
		w.err = errTooLarge
	}
	if w.err == nil {
		w.packed = s2.EncodeBetter(w.packed[:cap(w.packed)], w.chunk)
		_, w.err = w.out.Write(w.packed)
		w.written += len(w.packed)
		w.chunks = binary.LittleEndian.AppendUint32(w.chunks, uint32(w.written))
		w.chunks = binary.LittleEndian.AppendUint32(w.chunks, checksum(w.packed))
	}
	w.chunk = w.chunk[:0]
}

func (w *writer) finish(key string) error {
	if w.err != nil {
		return w.err
	}
	var tail []byte
	for _, part := range [][]byte{[]byte(key), w.chunks, w.groups} {
		tail = append(binary.AppendUvarint(tail, uint64(len(part))), part...)
	}
	size, sum := uint32(len(tail)), checksum(tail)
	tail = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(tail, size), sum)
	_, err := w.out.Write(append(tail, magic...))
	return err
}
