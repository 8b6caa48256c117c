package debuginfo

import (
	"bytes"
	"math"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Section is the contents of a section, which may be costly to produce.
type Section interface {
	// Prefix returns at least the first n bytes, or all if there are fewer.
	// With an error it returns the bytes before the damage.
	Prefix(n uint64) ([]byte, error)
}

// Source returns a file's sections of one name, such as ".debug_info". Only a
// .dwo file, which no linker has merged, has more than one.
type Source func(name string) []Section

// file is one object file's share of the DWARF.
type file struct {
	*Data
	split bool // a .dwo or .dwp file

	info, types []*unitList

	abbrev, str, strOffsets, line, lineStr, addr, aranges section
	ranges, rnglists, loc, loclists, cuIndex, tuIndex     section

	abbrevs      sync.Map      // abbrevKey -> *abbrevTable
	abbrevBytes  atomic.Uint64 // parsed into them
	indexedLines atomic.Uint64 // bytes of line programs that have a sequenceIndex
	signatures   func() map[uint64]*Unit
}

func (d *Data) newFile(source Source, split bool) *file {
	f := &file{Data: d, split: split}
	suffix := ""
	if split {
		suffix = ".dwo"
	}
	for _, s := range []struct {
		section *section
		name    string
	}{
		{&f.abbrev, ".debug_abbrev" + suffix},
		{&f.str, ".debug_str" + suffix},
		{&f.strOffsets, ".debug_str_offsets" + suffix},
		{&f.line, ".debug_line" + suffix},
		{&f.rnglists, ".debug_rnglists" + suffix},
		{&f.loc, ".debug_loc" + suffix},
		{&f.loclists, ".debug_loclists" + suffix},
		{&f.lineStr, ".debug_line_str"},
		{&f.addr, ".debug_addr"},
		{&f.aranges, ".debug_aranges"},
		{&f.ranges, ".debug_ranges"},
		{&f.cuIndex, ".debug_cu_index"},
		{&f.tuIndex, ".debug_tu_index"},
	} {
		s.section.owner, s.section.name = d, s.name
		if found := source(s.name); len(found) > 0 {
			s.section.source = found[0]
		}
	}
	f.info = f.unitLists(source, ".debug_info"+suffix, false)
	f.types = f.unitLists(source, ".debug_types"+suffix, true)
	f.signatures = sync.OnceValue(f.indexSignatures)
	return f
}

// section remembers how much of a Section has been produced.
type section struct {
	owner  *Data
	name   string
	source Section // nil if the file has no such section
	have   atomic.Pointer[prefix]
}

type prefix struct {
	data  []byte
	whole bool
}

// upTo returns at least the first n bytes, or as many as there are.
func (s *section) upTo(n uint64) []byte {
	if p := s.have.Load(); p != nil && (n <= uint64(len(p.data)) || p.whole) {
		return p.data
	}
	if s.source == nil {
		return nil
	}
	data, err := s.source.Prefix(n)
	if err != nil {
		s.owner.fail("%s: %w", s.name, err)
	}
	s.have.Store(&prefix{data, uint64(len(data)) < n})
	return data
}

func (s *section) all() []byte { return s.upTo(math.MaxUint64) }

// cursor returns a cursor at off that reaches at least n bytes on, if the
// section does.
func (s *section) cursor(off, n uint64) wire.Cursor {
	c := wire.New(s.upTo(saturatingAdd(off, n)), s.owner.config.BigEndian)
	c.Seek(off)
	return c
}

// check records a cursor's failure, and reports whether there was none.
func (s *section) check(c *wire.Cursor) bool {
	err := c.Err()
	if err != nil {
		s.owner.fail("%s: %w", s.name, err)
	}
	return err == nil
}

// firstReach is how far to read for an item whose length is not stated.
const firstReach = 1024

// retry reports whether a parse that began with s.cursor(off, *reach) may have
// failed only for want of bytes, and widens the reach. Otherwise it records
// the failure, if any.
func (s *section) retry(c *wire.Cursor, off uint64, reach *uint64) bool {
	if c.Err() == nil {
		return false
	}
	// A failed cursor stands at the end of what it was given.
	if end := uint64(c.Pos()); end >= saturatingAdd(off, *reach) {
		*reach = 2 * (end - off)
		return true
	}
	s.check(c)
	return false
}

// stringAt returns the NUL-terminated string at off.
func (s *section) stringAt(off uint64) string {
	for want := saturatingAdd(off, 1); ; {
		data := s.upTo(want)
		rest := data[min(off, uint64(len(data))):]
		if n := bytes.IndexByte(rest, 0); n >= 0 {
			return alias(rest[:n])
		}
		if uint64(len(data)) < want || len(rest) == 0 {
			s.owner.fail("%s: no string at offset %#x", s.name, off)
			return ""
		}
		want = 2*uint64(len(data)) - off
	}
}

// entry reads element i of an array of numbers that starts at base.
func (s *section) entry(base, i uint64, size uint8) (uint64, bool) {
	off := saturatingAdd(base, min(i, math.MaxUint64/8)*uint64(size))
	data := s.upTo(saturatingAdd(off, uint64(size)))
	v, next := encoding{bigEndian: s.owner.config.BigEndian}.fixed(data[min(off, uint64(len(data))):], 0, size)
	if next == pastEnd {
		s.owner.fail("%s: no entry at offset %#x", s.name, off)
	}
	return v, next != pastEnd
}

func readSized(c *wire.Cursor, size uint8) uint64 {
	switch size {
	case 4:
		return uint64(c.U32())
	case 8:
		return c.U64()
	}
	return c.Uint(int(size))
}

// readLength reads an initial length (DWARF 5, section 7.4), which also tells
// the size of offsets.
func readLength(c *wire.Cursor) (length uint64, offsetSize uint8) {
	if length = uint64(c.U32()); length != math.MaxUint32 {
		return length, 4
	}
	return c.U64(), 8
}

func saturatingAdd(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

func alias(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
