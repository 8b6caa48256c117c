// Package cfi reads call frame information: for each instruction, where the
// caller's registers can be found.
//
// It reads .eh_frame (Linux Standard Base, Core, section 10.6) and .debug_frame
// (DWARF 5, section 6.4). Nothing is parsed until it is asked for. Damage never
// panics: an entry that cannot be read covers no address.
package cfi

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"slices"
	"sort"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// Table is one binary's call frame information. It is safe for concurrent use,
// and valid until its files are closed.
type Table struct {
	sources [2]func() *index
}

// New returns the table of bin. Its separate debug file, which may be nil, is
// read only for addresses that .eh_frame does not cover.
func New(bin, debug *elffile.File) *Table {
	return &Table{sources: [2]func() *index{
		sync.OnceValue(func() *index { return indexEHFrame(bin) }),
		sync.OnceValue(func() *index { return indexDebugFrame(bin, debug) }),
	}}
}

// FDE returns the entry that covers pc.
func (t *Table) FDE(pc addr.Linked) (FDE, bool) {
	for _, source := range t.sources {
		if f, ok := source().find(pc); ok {
			return f, true
		}
	}
	return FDE{}, false
}

// Around returns the last entry of .eh_frame that starts at or before pc, which
// need not cover pc and is empty if there is none, and where the next one starts.
func (t *Table) Around(pc addr.Linked) (last FDE, next addr.Linked) {
	x := t.sources[0]()
	i := sort.Search(x.count, func(i int) bool { return x.entry(i).start > pc })
	if next = math.MaxUint64; i < x.count {
		next = x.entry(i).start
	}
	const maxEmpty = 64 // entries in a row that cover nothing
	for j := i - 1; j >= max(0, i-maxEmpty); j-- {
		if f, ok := x.section.fdeAt(x.entry(j).offset); ok && f.Start < f.End && f.Start <= pc {
			return f, next
		}
	}
	return FDE{}, next
}

// FDEs yields the entries of .eh_frame by address, and then those of .debug_frame.
func (t *Table) FDEs() iter.Seq[FDE] {
	return func(yield func(FDE) bool) {
		for _, source := range t.sources {
			x := source()
			for i := range x.count {
				if f, ok := x.section.fdeAt(x.entry(i).offset); ok && !yield(f) {
					return
				}
			}
		}
	}
}

// RowAt returns the rules that hold before the instruction at pc runs.
func (t *Table) RowAt(pc addr.Linked) (Row, bool) {
	f, ok := t.FDE(pc)
	if !ok {
		return Row{}, false
	}
	return f.RowAt(pc)
}

// index lists a section's entries by their first address.
type index struct {
	section *section
	count   int
	entry   func(i int) indexEntry
}

type indexEntry struct {
	start  addr.Linked
	offset uint64
}

func (x *index) find(pc addr.Linked) (FDE, bool) {
	i := sort.Search(x.count, func(i int) bool { return x.entry(i).start > pc }) - 1
	// An entry for an empty function may share its address with the real one.
	for last := i; i >= 0 && x.entry(i).start == x.entry(last).start; i-- {
		if f, ok := x.section.fdeAt(x.entry(i).offset); ok && f.Contains(pc) {
			return f, true
		}
	}
	return FDE{}, false
}

func newSection(f *elffile.File, data []byte, at addr.Linked, eh bool) *section {
	return &section{data: data, addr: at, eh: eh, bigEndian: f.BigEndian, addrSize: f.AddrSize}
}

func indexEHFrame(bin *elffile.File) *index {
	if segment, ok := bin.Segment(elf.PT_GNU_EH_FRAME); ok {
		if x := indexFromHeader(bin, segment.Addr); x != nil {
			return x
		}
	}
	s := bin.Section(".eh_frame")
	data, _ := s.Data() // A section that cannot be read covers nothing.
	if len(data) == 0 {
		return &index{}
	}
	return scan(newSection(bin, data, s.Addr, true), bin.IsCode)
}

// indexFromHeader uses .eh_frame_hdr, which finds .eh_frame without section
// headers and usually holds the linker's sorted table.
func indexFromHeader(bin *elffile.File, at addr.Linked) *index {
	header := newSection(bin, bin.At(at), at, true)
	c := header.cursor()
	version, frameEncoding, countEncoding, tableEncoding := c.U8(), c.U8(), c.U8(), c.U8()
	frameAddr := header.pointer(&c, frameEncoding)
	frames := newSection(bin, bin.At(frameAddr), frameAddr, true)
	if version != 1 || c.Err() != nil || len(frames.data) == 0 {
		return nil
	}
	count := uint64(header.pointer(&c, countEncoding))
	if tableEncoding != encDataRelative|encS4 || count == 0 || count > uint64(c.Len()/8) {
		return scan(frames, bin.IsCode)
	}
	table := c.Rest()
	return &index{section: frames, count: int(count), entry: func(i int) indexEntry {
		row := binary.LittleEndian.Uint64(table[8*i:])
		if bin.BigEndian {
			row = bits.RotateLeft64(bits.ReverseBytes64(row), 32)
		}
		start, entry := at+addr.Linked(int32(row)), at+addr.Linked(int32(row>>32))
		return indexEntry{start: start, offset: uint64(entry - frameAddr)}
	}}
}

func indexDebugFrame(bin, debug *elffile.File) *index {
	for _, f := range []*elffile.File{bin, debug} {
		if f == nil {
			continue
		}
		if data, _ := f.Section(".debug_frame").Data(); len(data) > 0 { // Unreadable is the same as absent.
			return scan(newSection(f, data, 0, false), bin.IsCode)
		}
	}
	return &index{}
}

// scan indexes a section by reading all of it. It leaves out the entries of
// functions that the linker discarded, which claim addresses near zero.
func scan(s *section, isCode func(addr.Linked) bool) *index {
	var entries []indexEntry
	for offset := uint64(0); ; {
		h, ok := s.headerAt(offset)
		if !ok {
			break
		}
		if f, ok := s.fdeAt(offset); ok && f.Start < f.End && isCode(f.Start) {
			entries = append(entries, indexEntry{start: f.Start, offset: offset})
		}
		offset = h.next
	}
	slices.SortStableFunc(entries, func(a, b indexEntry) int { return cmp.Compare(a.start, b.start) })
	return &index{section: s, count: len(entries), entry: func(i int) indexEntry { return entries[i] }}
}
