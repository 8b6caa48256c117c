package cfi

import (
	"bytes"
	"math"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// FDE is a frame description entry: the rules for one stretch of code, usually
// a function or its cold part.
type FDE struct {
	addr.Range
	// LSDA is the address of the table of exception handlers, or 0.
	LSDA addr.Linked
	// Signal marks a signal trampoline: its caller was interrupted, and made no call.
	Signal bool

	section *section
	cie     *cie
	program wire.Cursor
}

// cie is a common information entry: what several FDEs share.
type cie struct {
	offset          uint64
	codeAlign       uint64
	dataAlign       int64
	ra              addr.Reg
	pointerEncoding uint8
	lsdaEncoding    uint8
	augmented       bool
	signal          bool
	program         wire.Cursor
}

// section is .eh_frame, .eh_frame_hdr or .debug_frame.
type section struct {
	data      []byte
	addr      addr.Linked
	eh        bool
	bigEndian bool
	addrSize  int
	cies      [7]atomic.Pointer[cie] // those read last, by a hash of their offsets
}

func (s *section) cursor() wire.Cursor { return wire.New(s.data, s.bigEndian) }

// header is the start of an entry of either kind.
type header struct {
	isCIE bool
	cie   uint64 // an FDE's: the offset of its CIE
	next  uint64
	body  wire.Cursor
}

// maxCIESize keeps the work per FDE small, since each may read its CIE again.
const maxCIESize = 1024

func (s *section) headerAt(offset uint64) (header, bool) {
	c := s.cursor()
	c.Seek(offset)
	length, idSize := uint64(c.U32()), 4
	if length == math.MaxUint32 {
		length = c.U64()
		if !s.eh {
			idSize = 8
		}
	}
	if length == 0 { // .eh_frame ends here; in .debug_frame this is padding.
		return header{isCIE: true, next: uint64(c.Pos())}, !s.eh && c.Err() == nil
	}
	h := header{body: c.Sub(length), next: uint64(c.Pos())}
	idAt := uint64(h.body.Pos())
	id := h.body.Uint(idSize)
	if s.eh {
		h.isCIE, h.cie = id == 0, idAt-id
	} else {
		h.isCIE, h.cie = id == math.MaxUint64>>(64-8*idSize), id
	}
	return h, h.body.Err() == nil
}

func (s *section) cieAt(offset uint64) (*cie, bool) {
	slot := &s.cies[offset%uint64(len(s.cies))]
	if known := slot.Load(); known != nil && known.offset == offset {
		return known, true
	}
	e, ok := s.readCIE(offset)
	if e.offset = offset; ok {
		slot.Store(&e)
	}
	return &e, ok
}

func (s *section) readCIE(offset uint64) (cie, bool) {
	h, ok := s.headerAt(offset)
	if !ok || !h.isCIE || h.body.Len() > maxCIESize {
		return cie{}, false
	}
	c := &h.body
	version, augmentation := c.U8(), c.CString()
	if version == 4 {
		c.Skip(2) // The sizes of an address, which the ELF class gives too, and of a segment.
	}
	e := cie{codeAlign: c.ULEB(), dataAlign: c.SLEB(), lsdaEncoding: encOmit}
	if version == 1 {
		e.ra = addr.Reg(c.U8())
	} else {
		e.ra = register(c)
	}
	augmentation, e.augmented = bytes.CutPrefix(augmentation, []byte("z"))
	var data wire.Cursor
	if e.augmented {
		data = c.Sub(c.ULEB())
	}
	for _, letter := range augmentation {
		switch letter {
		case 'L':
			e.lsdaEncoding = data.U8()
		case 'P':
			s.pointer(&data, data.U8())
		case 'R':
			e.pointerEncoding = data.U8()
		case 'S':
			e.signal = true
		case 'B', 'G': // arm64: the signing key and memory tags, which carry no data.
		default:
			return cie{}, false
		}
	}
	e.program = *c
	return e, (version == 1 || version == 3 || version == 4) && c.Err() == nil && data.Err() == nil
}

func (s *section) fdeAt(offset uint64) (FDE, bool) {
	h, ok := s.headerAt(offset)
	if !ok || h.isCIE {
		return FDE{}, false
	}
	common, ok := s.cieAt(h.cie)
	if !ok {
		return FDE{}, false
	}
	c := &h.body
	f := FDE{section: s, cie: common, Signal: common.signal}
	f.Start = s.pointer(c, common.pointerEncoding)
	f.End = f.Start + s.pointer(c, common.pointerEncoding&encFormat)
	if common.augmented {
		data := c.Sub(c.ULEB())
		f.LSDA = s.pointer(&data, common.lsdaEncoding)
	}
	f.program = *c
	return f, c.Err() == nil && f.Start <= f.End
}

// The pointer encodings (DW_EH_PE_*): a format, and what it is relative to.
const (
	encAddress = 0x00
	encULEB    = 0x01
	encU2      = 0x02
	encU4      = 0x03
	encU8      = 0x04
	encSLEB    = 0x09
	encS2      = 0x0a
	encS4      = 0x0b
	encS8      = 0x0c
	encFormat  = 0x0f

	encPCRelative   = 0x10
	encDataRelative = 0x30
	encBase         = 0x70
	encOmit         = 0xff
)

// pointer reads an encoded address. A stored zero means none, whatever the base.
func (s *section) pointer(c *wire.Cursor, encoding uint8) addr.Linked {
	if encoding == encOmit {
		return 0
	}
	here := s.addr + addr.Linked(c.Pos())
	v := addr.Linked(s.number(c, encoding&encFormat))
	switch base := encoding & encBase; {
	case v == 0 || base == 0:
	case base == encPCRelative:
		v += here
	case base == encDataRelative:
		v += s.addr
	default:
		c.Fail("pointer has an unknown base")
	}
	if s.addrSize == 4 {
		v &= math.MaxUint32
	}
	return v
}

func (s *section) number(c *wire.Cursor, format uint8) uint64 {
	switch format {
	case encAddress:
		return c.Uint(s.addrSize)
	case encULEB:
		return c.ULEB()
	case encU2:
		return uint64(c.U16())
	case encU4:
		return uint64(c.U32())
	case encU8, encS8:
		return c.U64()
	case encSLEB:
		return uint64(c.SLEB())
	case encS2:
		return uint64(int16(c.U16()))
	case encS4:
		return uint64(int32(c.U32()))
	}
	c.Fail("pointer has an unknown format")
	return 0
}

func register(c *wire.Cursor) addr.Reg { return addr.Reg(min(c.ULEB(), math.MaxUint16)) }
