package tracedat

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

const (
	sectionHeaderSize = 16
	sectionCompressed = 1
	// maxSections bounds the bytes of all sections together, apart from the pages.
	maxSections = 2 * interop.MaxBlock
)

// section is a part of a version 7 file.
type section struct {
	id         uint64
	compressed bool
	size       uint64
	body       *interop.Input // at its first byte
}

func (h *header) sectionAt(offset uint64) section {
	in := h.in.At(offset)
	c := in.Cursor(sectionHeaderSize)
	s := section{id: uint64(c.U16()), compressed: c.U16()&sectionCompressed != 0, body: in}
	c.Skip(4)
	s.size = c.U64()
	return s
}

// open returns the section's contents. The result carries any failure.
func (h *header) open(s section) *interop.Input {
	var data []byte
	if s.compressed {
		data = h.codec.unpack(nil, s.body, interop.MaxBlock)
	} else {
		data = s.body.Bytes(s.size)
	}
	in := h.in.Over(data)
	in.Fail(s.body.Err())
	if h.opened += len(data); h.opened > maxSections {
		in.Fail(fmt.Errorf("its sections are over the limit of %d MiB", maxSections>>20))
	}
	return in
}

func (h *header) readVersion7() error {
	h.codec.name = h.in.CString()
	h.in.CString()
	next := h.in.Uint(8)
	if err := h.in.Err(); err != nil {
		return err
	}
	if h.codec.name != "none" && h.codec.name != "zstd" && h.codec.name != "zlib" {
		return fmt.Errorf("compression %q is not supported; `trace-cmd convert --compression zstd` may rewrite the file", h.codec.name)
	}
	before := *h
	err := h.followOptions(next)
	if errors.Is(err, interop.ErrCut) {
		*h = before
		return h.salvage(err)
	}
	return err
}

// followOptions reads the chain of option sections, and all that they point to.
func (h *header) followOptions(next uint64) error {
	if next == 0 {
		return fmt.Errorf("%w: its table of contents was never written", interop.ErrCut)
	}
	for seen := map[uint64]bool{}; next != 0; {
		s := h.sectionAt(next)
		if !grow.Add(&seen, next) || s.id != optionDone {
			return fmt.Errorf("the chain of options is damaged at offset %#x", next)
		}
		in := h.open(s)
		if next = h.readOptions(in, true); in.Err() != nil {
			return in.Err()
		}
	}
	return nil
}

// readOptions reads one section of options, and returns the offset of the next.
func (h *header) readOptions(in *interop.Input, follow bool) uint64 {
	var seen [tracepoint.Comms + 1]bool
	for in.Err() == nil {
		id := in.Uint(2)
		data := in.Cursor(in.Uint(4))
		in.Fail(h.readOption(id, data))
		switch {
		case id == optionDone:
			return data.U64()
		case !follow:
		case id == optionBuffer:
			in.Fail(h.readBuffer(data))
		case isBlock(id) && !seen[id]:
			seen[id] = true
			in.Fail(h.readBlock(tracepoint.Block(id), data.U64()))
		}
	}
	return 0
}

func isBlock(id uint64) bool {
	return uint64(tracepoint.Headers) <= id && id <= uint64(tracepoint.Comms)
}

func (h *header) readBlock(block tracepoint.Block, offset uint64) error {
	if block == tracepoint.Kallsyms {
		h.catalog.SetKallsyms(func() *interop.Input { return h.open(h.sectionAt(offset)) })
		return nil
	}
	return h.catalog.ReadBlock(h.open(h.sectionAt(offset)), block)
}

func (h *header) readBuffer(data wire.Cursor) error {
	const cpuSize = 20
	compressed := h.sectionAt(data.U64()).compressed
	data.CString() // The instance's name.
	h.clock = string(data.CString())
	pageSize := uint64(data.U32())
	for cpus := data.Sub(cpuSize * uint64(data.U32())); cpus.Len() > 0; {
		cpus.Skip(4)
		if err := h.addSpan(span{cpus.U64(), cpus.U64(), pageSize, compressed}); err != nil {
			return err
		}
	}
	if err := data.Err(); err != nil {
		return fmt.Errorf("the table of CPUs is damaged: %w", err)
	}
	return nil
}

// salvage reads a file that has lost its end, and with it the table of CPUs, by
// walking from section to section. It returns cause if it finds no pages.
func (h *header) salvage(cause error) error {
	if err := checkPageSize(h.catalog.PageSize); err != nil {
		return err
	}
	for offset, count := h.in.Pos(), 0; count < maxStreams; count++ {
		s := h.sectionAt(offset)
		start, left := s.body.Pos(), s.body.Len()
		if s.id == optionBuffer {
			if err := h.findSpans(start, start+min(s.size, left), s.compressed); err != nil {
				return err
			}
		}
		if s.body.Err() != nil || s.size > left {
			break
		}
		if s.id == optionDone {
			if h.readOptions(h.open(s), false); h.opened > maxSections {
				break
			}
		} else if isBlock(s.id) {
			if err := h.readBlock(tracepoint.Block(s.id), offset); err != nil {
				return err
			}
		}
		offset = start + s.size
	}
	if len(h.spans) == 0 {
		return cause
	}
	h.noteCut()
	return nil
}

// findSpans splits a buffer's data by CPU. Each CPU starts on a page boundary.
// Compressed ones count their chunks; plain ones show by the time going back.
func (h *header) findSpans(start, end uint64, compressed bool) error {
	pageSize := h.catalog.PageSize
	for {
		if start = addr.AlignUp(start, pageSize); start >= end {
			return nil
		}
		in := h.in.At(start)
		if compressed {
			for chunks := in.Uint(4); chunks > 0 && in.Pos() < end; chunks-- {
				in.Skip(in.Uint(4) + 4)
			}
		} else {
			for last := uint64(0); in.Pos() < end; in.Skip(pageSize) {
				now := in.At(in.Pos()).Uint(8)
				if now < last {
					break
				}
				last = now
			}
		}
		if err := h.addSpan(span{start, min(in.Pos(), end) - start, pageSize, compressed}); err != nil {
			return err
		}
		start = in.Pos()
	}
}

// codec is a file's compression.
type codec struct {
	name   string
	zstd   *zstd.Decoder
	packed []byte
}

// unpack reads a compressed block of at most limit bytes, reusing buf.
func (c *codec) unpack(buf []byte, in *interop.Input, limit uint64) []byte {
	packedSize, size := in.Uint(4), in.Uint(4)
	if size > limit {
		in.Fail(fmt.Errorf("a compressed block of %d bytes at offset %#x is over the limit of %d MiB", size, in.Pos(), limit>>20))
	}
	if c.packed = in.Fill(c.packed, packedSize); in.Err() != nil {
		return nil
	}
	if uint64(cap(buf)) < size {
		buf = make([]byte, size)
	}
	if err := c.decompress(buf[:size]); err != nil {
		in.Fail(fmt.Errorf("the compressed block that ends at offset %#x is damaged: %w", in.Pos(), err))
		return nil
	}
	return buf[:size]
}

func (c *codec) decompress(dst []byte) (err error) {
	if c.name == "zlib" {
		z, err := zlib.NewReader(bytes.NewReader(c.packed))
		if err == nil {
			_, err = io.ReadFull(z, dst)
		}
		return err
	}
	if c.zstd == nil {
		c.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(interop.MaxBlock))
		if err != nil {
			return err
		}
	}
	out, err := c.zstd.DecodeAll(c.packed, dst[:0:len(dst)])
	if err == nil && len(out) != len(dst) {
		return io.ErrUnexpectedEOF
	}
	copy(dst, out)
	return err
}
