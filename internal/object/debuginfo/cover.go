package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// unitCover maps addresses to compile units. Where several claim an address the
// first in the file wins, since linkers keep the first copy of a function.
type unitCover struct {
	spans   spanSet  // a span's id indexes offsets and units
	offsets []uint64 // descending
	units   []atomic.Pointer[Unit]
}

// claim is the code that one unit says it has.
type claim struct {
	offset uint64
	ranges []addr.Range
}

func newUnitCover(claims []claim) *unitCover {
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(b.offset, a.offset) })
	c := &unitCover{offsets: make([]uint64, len(claims)), units: make([]atomic.Pointer[Unit], len(claims))}
	total := 0
	for _, cl := range claims {
		total += len(cl.ranges)
	}
	c.spans.spans = make([]span, 0, total)
	for i, cl := range claims {
		c.offsets[i] = cl.offset
		for _, r := range cl.ranges {
			c.spans.add(r, i)
		}
	}
	return c
}

func (c *unitCover) find(d *Data, pc addr.Linked) *Unit {
	i, ok := c.spans.find(pc)
	if !ok || len(d.main.info) == 0 {
		return nil
	}
	u := c.units[i].Load()
	if u == nil {
		u = d.main.info[0].containing(c.offsets[i])
		c.units[i].Store(u)
	}
	return u
}

// readAranges reads .debug_aranges (DWARF 5, section 6.1.2), which tells a
// unit's code without a look at .debug_info.
func (d *Data) readAranges() *unitCover {
	s := &d.main.aranges
	c := s.cursor(0, uint64(len(s.all())))
	var claims []claim
	ranges := make([]addr.Range, 0, c.Len()/16)
	for c.Len() > 0 {
		start := c.Pos()
		length, offsetSize := readLength(&c)
		set := c.Sub(length)
		version, offset, addrSize, segmentSize := set.U16(), readSized(&set, offsetSize), set.U8(), set.U8()
		if version != 2 || segmentSize != 0 || !validAddrSize(addrSize) {
			continue
		}
		tuple := 2 * int(addrSize)
		set.Skip(uint64((start - set.Pos()) & (tuple - 1)))
		first := len(ranges)
		// A pair of zeros ends the set, but discarded code can look the same.
		for set.Len() >= tuple {
			low := readSized(&set, addrSize)
			ranges = d.appendLive(ranges, low, low+readSized(&set, addrSize))
		}
		if len(ranges) > first {
			claims = append(claims, claim{offset, ranges[first:]})
		}
	}
	s.check(&c)
	return newUnitCover(claims)
}

// coverUnlisted asks the units themselves. Clang and Go write no aranges, so a
// program can have them for all of its units, for some, or for none.
func (d *Data) coverUnlisted() *unitCover {
	listed := map[uint64]bool{}
	for _, offset := range d.listed().offsets {
		listed[offset] = true
	}
	var claims []claim
	for u := range d.main.units() {
		if !listed[u.start] && u.isCompileUnit() {
			claims = append(claims, claim{u.start, u.codeRanges()})
		}
	}
	return newUnitCover(claims)
}

func (u *Unit) codeRanges() []addr.Range {
	if u.root.Has(dwarf.AttrRanges) || u.root.Has(dwarf.AttrHighpc) {
		return u.root.Ranges()
	}
	var ranges []addr.Range
	var start uint64
	for s, first := range u.lineTable().liveRows {
		if first {
			start = s.addr
		}
		if s.flags&flagEndSequence != 0 {
			ranges = u.file.appendLive(ranges, start, s.addr)
		}
	}
	return ranges
}

// linkedUnitAt is like UnitAt, but does not open a split unit.
func (d *Data) linkedUnitAt(pc addr.Linked) *Unit {
	if d == nil || !d.live(uint64(pc)) {
		return nil
	}
	if u := d.listed().find(d, pc); u != nil {
		return u
	}
	return d.unlisted().find(d, pc)
}

// UnitAt returns the compile unit that describes the code at pc, or nil.
func (d *Data) UnitAt(pc addr.Linked) *Unit {
	u := d.linkedUnitAt(pc)
	if u == nil {
		return nil
	}
	return u.full()
}
