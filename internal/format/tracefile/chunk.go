// Package tracefile reads and writes sonde's own trace format, which
// docs/trace-format.md specifies.
//
// A file is a header and then chunks. Each chunk has a checksum and defines all
// that its events refer to, so a cut or damage costs only the chunks it touches.
package tracefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"time"
)

const (
	formatName = "sonde"

	magic      = "\x89SONDE\r\n"
	version    = 1
	headerSize = len(magic) + 4

	chunkMark       = "\xf5\x9c\xc0\xde"
	chunkHeaderSize = 20 // the mark, kind, length, the body's checksum and its own
)

// The kinds of chunk.
const (
	chunkInfo = iota + 1
	chunkEvents
	chunkEnd
)

// The columns of a chunk of events.
const (
	columnRecords = iota
	columnSteps
	columnTimes
	columnNumbers
	columnValues
	columns
)

// The steps. Any higher number is an event at a site.
const (
	stepReturn = iota // the thread's innermost open call returns
	stepThread        // the following events belong to another thread
	stepFirstSite
)

// The limits of the format.
const (
	maxChunkEvents    = 1 << 16
	maxChunkSpan      = time.Second
	maxChunkBytes     = 32 << 20 // both as stored and once decompressed
	maxChunkListItems = 1 << 19  // the frames of all its stacks and the fields of all its schemas
	maxChunkRecords   = 1 << 20
	maxChunkFrames    = 1 << 17 // of other known records there are no more than events
	maxStackFrames    = 1 << 14
	maxStackText      = 4 << 20 // the names and paths of its frames, counted for each use
)

// Is reports whether a file that starts with head is a trace, or the first few
// bytes of one.
func Is(head []byte) bool {
	return len(head) > 0 && bytes.HasPrefix([]byte(magic), head[:min(len(head), len(magic))])
}

// beginChunk appends room for a chunk's header. The body follows, then endChunk.
func beginChunk(dst []byte) []byte { return append(dst, make([]byte, chunkHeaderSize)...) }

func endChunk(chunk []byte, kind uint32) []byte {
	body := chunk[chunkHeaderSize:]
	header := append(chunk[:0], chunkMark...)
	header = binary.LittleEndian.AppendUint32(header, kind)
	header = binary.LittleEndian.AppendUint32(header, uint32(len(body)))
	header = binary.LittleEndian.AppendUint32(header, crc32.ChecksumIEEE(body))
	binary.LittleEndian.PutUint32(chunk[len(header):], crc32.ChecksumIEEE(header))
	return chunk
}

// scanner finds the whole chunks in a stream.
type scanner struct {
	in      io.Reader
	err     error  // why in gives no more
	storage []byte // holds unread
	unread  []byte
	offset  int64 // of unread in the stream
	wasted  int64 // bytes of chunks that failed their checksums
}

// need reads until n bytes are at hand, and reports whether they are.
func (s *scanner) need(n int) bool {
	for len(s.unread) < n && s.err == nil {
		if cap(s.unread) < n {
			s.storage = slices.Grow(s.storage[:0], 2*n+64<<10)
			s.unread = append(s.storage, s.unread...)
		}
		var got int
		got, s.err = s.in.Read(s.unread[len(s.unread):cap(s.unread)])
		s.unread = s.unread[:len(s.unread)+got]
	}
	return len(s.unread) >= n
}

func (s *scanner) skip(n int) {
	s.unread = s.unread[n:]
	s.offset += int64(n)
}

// chunk is a whole chunk. Its body is valid until the scanner is used again.
type chunk struct {
	kind   uint32
	offset int64
	body   []byte
}

// next returns the next whole chunk, passing over whatever else comes first.
func (s *scanner) next() (chunk, error) {
	for s.need(chunkHeaderSize) {
		if c, ok := s.chunkHere(); ok {
			s.skip(chunkHeaderSize + len(c.body))
			return c, nil
		}
		// Accidental damage fails the checksum of each byte once. Forged, overlapping headers would take quadratic time.
		if s.wasted > s.offset+4*maxChunkBytes {
			return chunk{}, errors.New("the trace is too damaged to read on")
		}
		s.skip(1)
		if i := bytes.IndexByte(s.unread, chunkMark[0]); i >= 0 {
			s.skip(i)
		} else {
			s.skip(len(s.unread))
		}
	}
	s.skip(len(s.unread))
	return chunk{}, s.err
}

func (s *scanner) chunkHere() (chunk, bool) {
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(s.unread[4*i:]) }
	if string(s.unread[:len(chunkMark)]) != chunkMark || word(4) != crc32.ChecksumIEEE(s.unread[:16]) ||
		word(2) > maxChunkBytes || !s.need(chunkHeaderSize+int(word(2))) {
		return chunk{}, false
	}
	body := s.unread[chunkHeaderSize:][:word(2)]
	if word(3) != crc32.ChecksumIEEE(body) {
		s.wasted += int64(len(body))
		return chunk{}, false
	}
	return chunk{kind: word(1), offset: s.offset, body: body}, true
}
