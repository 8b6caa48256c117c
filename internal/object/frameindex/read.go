package frameindex

import (
	"encoding/binary"
	"io"
	"sort"
	"sync/atomic"
	"unsafe"

	"github.com/klauspost/compress/s2"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// reader reads an index. It reads rather than maps, so that the bytes it has
// checked are the bytes it uses, whatever happens to the file.
type reader struct {
	file           io.ReaderAt
	size           int64
	chunks, groups []byte
	loaded         []atomic.Pointer[[]byte]
	damaged        atomic.Bool
}

// newReader returns nil unless the file is an index with that key.
func newReader(file io.ReaderAt, size int64, key string) *reader {
	r := &reader{file: file, size: size}
	end := size - int64(trailerSize)
	trailer := wire.Little(r.read(end, size))
	length, sum := int64(trailer.U32()), trailer.U32()
	if string(trailer.Rest()) != magic {
		return nil
	}
	directory := r.read(end-length, end)
	c := wire.Little(directory)
	if checksum(directory) != sum || string(c.Bytes(c.ULEB())) != key {
		return nil
	}
	r.chunks, r.groups = c.Bytes(c.ULEB()), c.Bytes(c.ULEB())
	r.loaded = make([]atomic.Pointer[[]byte], len(r.chunks)/chunkEntrySize)
	if c.Err() != nil {
		return nil
	}
	return r
}

func (r *reader) read(start, end int64) []byte {
	if start < 0 || start > end || end > r.size {
		return nil
	}
	data := make([]byte, end-start)
	if _, err := r.file.ReadAt(data, start); err != nil {
		return nil
	}
	return data
}

func (r *reader) chunk(i int) []byte {
	if i >= len(r.loaded) {
		return nil
	}
	if data := r.loaded[i].Load(); data != nil {
		return *data
	}
	le, start := binary.LittleEndian, uint32(0)
	if i > 0 {
		start = le.Uint32(r.chunks[(i-1)*chunkEntrySize:])
	}
	entry := r.chunks[i*chunkEntrySize:]
	packed := r.read(int64(start), int64(le.Uint32(entry)))
	if size, err := s2.DecodedLen(packed); err != nil || size > maxChunkSize || checksum(packed) != le.Uint32(entry[4:]) {
		return nil
	}
	data, err := s2.Decode(nil, packed)
	if err != nil {
		return nil
	}
	r.loaded[i].Store(&data)
	return data
}

func (r *reader) record(at uint64) wire.Cursor {
	c := wire.Little(r.chunk(int(ref(at) >> offsetBits)))
	c.Seek(at % (1 << offsetBits))
	return c
}

func (r *reader) check(c *wire.Cursor) {
	if c.Err() != nil {
		r.damaged.Store(true)
	}
}

// string aliases a chunk, which nothing changes and the collector keeps alive.
func (r *reader) string(at uint64) string {
	if at == 0 {
		return ""
	}
	c := r.record(at)
	text := c.Bytes(c.ULEB())
	r.check(&c)
	return unsafe.String(unsafe.SliceData(text), len(text))
}

// rowAt returns the innermost call at a, or 0, and sets the frame's position.
func (r *reader) rowAt(a addr.Linked, f *debuginfo.Frame) (call uint64) {
	le := binary.LittleEndian
	n := sort.Search(len(r.groups)/groupEntrySize, func(i int) bool { return le.Uint64(r.groups[i*groupEntrySize:]) > uint64(a) })
	if n == 0 {
		return 0
	}
	entry := r.groups[(n-1)*groupEntrySize:]
	start, c := le.Uint64(entry), r.record(uint64(le.Uint32(entry[8:])))
	var file uint64
	for range min(c.ULEB(), rowsPerGroup) {
		if start += c.ULEB(); start > uint64(a) {
			break
		}
		call += uint64(c.Varint())
		f.Line += int(c.Varint())
		file, f.Column, f.Discriminator = c.ULEB(), int(c.ULEB()), int(c.ULEB())
	}
	r.check(&c)
	f.File = r.string(file)
	return call
}

// frames answers as debuginfo.Data.Frames does. Afterwards the caller must see
// whether r is damaged.
func (r *reader) frames(dst []debuginfo.Frame, a addr.Linked, detail debuginfo.Detail) (_ []debuginfo.Frame, preferSymbol bool) {
	var f debuginfo.Frame
	call := r.rowAt(a, &f)
	for depth := 0; call != 0; depth++ {
		c := r.record(call)
		function := r.record(c.ULEB())
		if name := function.ULEB(); detail&debuginfo.WithFunction != 0 {
			f.Function = r.string(name)
		}
		f.Mangled = r.string(function.ULEB())
		if file := function.ULEB(); detail&debuginfo.WithStartFile != 0 {
			f.StartFile = r.string(file)
		}
		f.StartLine = int(function.ULEB())
		r.check(&function)
		if call = c.ULEB(); call == 0 {
			f.Start, preferSymbol = addr.Linked(c.ULEB()), c.ULEB() != 0
		}
		f.Inlined = call != 0
		if dst = append(dst, f); f.Inlined {
			f.File, f.Line, f.Column, f.Discriminator = r.string(c.ULEB()), int(c.ULEB()), int(c.ULEB()), int(c.ULEB())
		}
		if r.check(&c); depth > maxFrames {
			r.damaged.Store(true)
			break
		}
	}
	return dst, preferSymbol
}
