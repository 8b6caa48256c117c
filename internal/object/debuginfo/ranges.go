package debuginfo

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// appendRanges appends the ranges that hold live code.
func (d DIE) appendRanges(dst []addr.Range) []addr.Range {
	if d.ab == nil {
		return dst
	}
	if d.u.skeleton != nil && d == d.u.root {
		return d.u.skeleton.root.appendRanges(dst)
	}
	var low, high Value
	pos := int(d.attrPos)
	for _, s := range d.ab.specs {
		switch dwarf.Attr(s.attr) {
		case dwarf.AttrLowpc:
			low, pos = d.value(s, pos)
		case dwarf.AttrHighpc:
			high, pos = d.value(s, pos)
		case dwarf.AttrRanges:
			list, _ := d.value(s, pos)
			return list.appendRangeList(dst)
		default:
			pos = d.u.skip(s, pos)
		}
	}
	start, ok := low.Addr()
	if !ok {
		return dst
	}
	size, isSize := high.Uint()
	end := start + addr.Linked(size)
	if !isSize {
		end, _ = high.Addr()
	}
	return d.u.file.appendLive(dst, uint64(start), uint64(end))
}

func (d *Data) appendLive(dst []addr.Range, start, end uint64) []addr.Range {
	if start >= end || !d.live(start) {
		return dst
	}
	return append(dst, addr.Range{Start: addr.Linked(start), End: addr.Linked(end)})
}

// Ranges returns the entry's live code in the order given, which with GCC puts
// a function's hot part first.
func (d DIE) Ranges() []addr.Range { return d.appendRanges(nil) }

// Contains reports whether pc lies in the entry's code.
func (d DIE) Contains(pc addr.Linked) bool {
	var buf [8]addr.Range
	return addr.Covers(d.appendRanges(buf[:0]), pc)
}

func (d DIE) isLive() bool {
	var buf [8]addr.Range
	return len(d.appendRanges(buf[:0])) > 0
}

// EntryPC returns the address at which the entry's code is entered.
func (d DIE) EntryPC() (addr.Linked, bool) {
	entry := d.Attr(dwarf.AttrEntrypc)
	if a, ok := entry.Addr(); ok && d.u.file.live(uint64(a)) {
		return a, true
	}
	base, ok := d.Attr(dwarf.AttrLowpc).Addr()
	if !ok || !d.u.file.live(uint64(base)) {
		var buf [8]addr.Range
		ranges := d.appendRanges(buf[:0])
		if len(ranges) == 0 {
			return 0, false
		}
		base = ranges[0].Start
		// With basic-block sections, LLVM lists the entry's range anywhere.
		if isFragment := d.u.file.config.IsFragment; len(ranges) > 1 && isFragment != nil && d.Tag() == dwarf.TagSubprogram && !d.u.ByGCC() {
			base = ranges[max(0, slices.IndexFunc(ranges, func(r addr.Range) bool { return !isFragment(r.Start) }))].Start
		}
	}
	offset, _ := entry.Uint()
	return base + addr.Linked(offset), true
}

// EntryView returns which of the views at [DIE.EntryPC] is the entry. Only GCC
// states it.
func (d DIE) EntryView() uint64 {
	view, _ := d.Attr(attrGNUEntryView).Uint()
	return view
}

// listOffset finds the list that v names in s. A list is named either by its
// offset from base, or by its place in the table of offsets at index.
func (v Value) listOffset(s *section, base, index uint64) (uint64, bool) {
	if v.form == formLoclistx || v.form == formRnglistx {
		off, ok := s.entry(index, v.raw, v.u.offsetSize)
		return index + off, ok
	}
	return base + v.raw, v.isOffset()
}

func (v Value) appendRangeList(dst []addr.Range) []addr.Range {
	if !v.Valid() {
		return dst
	}
	u := v.u
	s := &u.file.rnglists
	if u.version < 5 {
		s = &u.file.main.ranges
	}
	off, ok := v.listOffset(s, u.base.ranges, u.base.rangesIndex)
	if !ok {
		return dst
	}
	for reach := uint64(firstReach); ; {
		l, out := u.listReader(s.cursor(off, reach)), dst
		for l.nextRange() {
			if l.bounded {
				out = u.file.appendLive(out, l.start, l.end)
			}
		}
		if !s.retry(&l.c, off, &reach) {
			return out
		}
	}
}

// listReader reads the bounds in a range list or a location list.
type listReader struct {
	c          wire.Cursor
	u          *Unit
	base       uint64
	start, end uint64
	bounded    bool // the entry has set start and end
}

func (u *Unit) listReader(c wire.Cursor) listReader {
	return listReader{c: c, u: u, base: u.linked().lowPC}
}

// Kinds of range list entry (DWARF 5, section 7.25).
const (
	rleEnd = iota
	rleBaseAddressx
	rleStartxEndx
	rleStartxLength
	rleOffsetPair
	rleBaseAddress
	rleStartEnd
	rleStartLength
)

func (l *listReader) nextRange() bool {
	if l.u.version < 5 {
		return l.pair()
	}
	return l.entry(l.c.U8())
}

// pair reads an entry in the format before DWARF 5, and reports whether the
// list goes on.
func (l *listReader) pair() bool {
	start, end := l.address(), l.address()
	if l.bounded = start != allOnes(l.u.addrSize); l.bounded {
		l.setRelative(start, end)
	} else {
		l.base = end
	}
	return start|end != 0 && l.c.Err() == nil
}

// entry reads the operands of a DWARF 5 entry, and reports whether the list
// goes on.
func (l *listReader) entry(kind uint8) bool {
	l.bounded = true
	switch kind {
	case rleEnd:
		return false
	case rleBaseAddressx:
		l.base, l.bounded = l.indexed(), false
	case rleBaseAddress:
		l.base, l.bounded = l.address(), false
	case rleStartxEndx:
		l.start, l.end = l.indexed(), l.indexed()
	case rleStartxLength:
		l.start = l.indexed()
		l.end = l.start + l.c.ULEB()
	case rleOffsetPair:
		l.setRelative(l.c.ULEB(), l.c.ULEB())
	case rleStartEnd:
		l.start, l.end = l.address(), l.address()
	case rleStartLength:
		l.start = l.address()
		l.end = l.start + l.c.ULEB()
	default:
		l.c.Fail("unknown kind of list entry")
	}
	return l.c.Err() == nil
}

func (l *listReader) setRelative(start, end uint64) {
	if tombstone(l.base, l.u.addrSize) {
		start, end = 0, 0
	}
	l.start, l.end = l.base+start, l.base+end
}

func (l *listReader) address() uint64 { return readSized(&l.c, l.u.addrSize) }

func (l *listReader) indexed() uint64 {
	a, ok := l.u.Addr(l.c.ULEB())
	if !ok {
		return allOnes(l.u.addrSize)
	}
	return uint64(a)
}
