package debuginfo

import "debug/dwarf"

// full returns the unit that has u's entries: its split unit if u is a
// skeleton and that can be found, and otherwise u.
func (u *Unit) full() *Unit {
	if u.load().id == 0 && u.kind != unitSkeleton {
		return u
	}
	if split := u.split.Get(u.openSplit); split != nil {
		return split
	}
	return u
}

func (u *Unit) openSplit() *Unit {
	name := u.root.Attr(dwarf.AttrDwoName)
	if !name.Valid() {
		name = u.root.Attr(attrGNUDwoName)
	}
	if !name.Valid() {
		return nil
	}
	d := u.file.Data
	split := d.dwp().unit(u.id)
	if split == nil && d.config.DWO != nil {
		d.config.DWO(u.CompDir(), name.Str(), func(source Source) bool {
			split = d.newFile(source, true).splitUnit(u.id)
			return split != nil
		})
	}
	if split == nil {
		d.incomplete.Store(true)
		return nil
	}
	// Callers get a unit of their own for each skeleton, so that two skeletons
	// with one ID, as empty sources give, cannot disturb each other.
	own := &Unit{unitHeader: split.unitHeader, skeleton: u}
	return own.load()
}

// splitUnit finds a compile unit in a .dwo file.
func (f *file) splitUnit(id uint64) *Unit {
	for u := range f.units() {
		if u.isCompileUnit() && u.id == id {
			return u
		}
	}
	return nil
}

// setSplitBases sets the bases that a split unit implies instead of stating.
func (u *Unit) setSplitBases() {
	if u.file.isPackage() {
		u.base = u.file.dwp().bases(u)
	}
	if u.version < 5 {
		if u.skeleton != nil {
			u.base.ranges = u.skeleton.root.Attr(attrGNURangesBase).raw
		}
		return
	}
	// Each table starts after its header (DWARF 5, sections 7.26, 7.28 and 7.29).
	lengthSize := uint64(2*u.offsetSize - 4)
	u.base.strOffsets += lengthSize + 4
	u.base.locIndex = u.base.loc + lengthSize + 8
	u.base.rangesIndex = u.base.ranges + lengthSize + 8
}

func (f *file) isPackage() bool { return f.cuIndex.source != nil || f.tuIndex.source != nil }

// dwarfPackage is a .dwp file (DWARF 5, section 7.3.5). A nil one is empty.
type dwarfPackage struct {
	file   *file
	byID   map[uint64]uint64 // compile units' offsets
	shares map[unitPlace]bases
}

type unitPlace struct {
	offset  uint64
	inTypes bool // in .debug_types
}

func readPackage(f *file) *dwarfPackage {
	if f == nil || len(f.info) == 0 {
		return nil
	}
	p := &dwarfPackage{file: f, byID: map[uint64]uint64{}, shares: map[unitPlace]bases{}}
	p.readIndex(&f.cuIndex, p.byID)
	p.readIndex(&f.tuIndex, map[uint64]uint64{})
	return p
}

func (p *dwarfPackage) readIndex(s *section, byID map[uint64]uint64) {
	c := s.cursor(0, uint64(len(s.all())))
	if c.Len() == 0 {
		return
	}
	// GNU's version 2 takes four bytes; version 5 takes two, and two of padding.
	gnu := c.U32() == 2
	columns, units, slots := uint64(c.U32()), uint64(c.U32()), uint64(c.U32())
	const maxColumns = 16
	if columns > maxColumns {
		c.Fail("index has too many columns")
	}
	ids, rows, kinds, offsets := c.Sub(8*slots), c.Sub(4*slots), c.Sub(4*columns), c.Sub(4*columns*units)
	if !s.check(&c) {
		return
	}
	for range slots {
		id, row := ids.U64(), uint64(rows.U32())
		if row == 0 || row > units {
			continue
		}
		kind, offset := kinds, offsets
		offset.Skip(4 * columns * (row - 1))
		var unit unitPlace
		var share bases
		for range columns {
			share.set(&unit, kind.U32(), uint64(offset.U32()), gnu)
		}
		byID[id], p.shares[unit] = unit.offset, share
	}
}

// set takes one column of a package's index.
func (b *bases) set(unit *unitPlace, column uint32, offset uint64, gnu bool) {
	const info, types, abbrev, line, loc, strOffsets, rnglists = 1, 2, 3, 4, 5, 6, 8
	switch column {
	case info, types:
		*unit = unitPlace{offset, column == types}
	case abbrev:
		b.abbrev = offset
	case line:
		b.line = offset
	case loc:
		b.loc = offset
	case strOffsets:
		b.strOffsets = offset
	case rnglists:
		if !gnu {
			b.ranges = offset
		}
	}
}

func (p *dwarfPackage) unit(id uint64) *Unit {
	if p == nil {
		return nil
	}
	offset, ok := p.byID[id]
	if !ok {
		return nil
	}
	return p.file.info[0].containing(offset)
}

func (p *dwarfPackage) bases(u *Unit) bases {
	if p == nil {
		return bases{}
	}
	return p.shares[unitPlace{u.start, u.list.typeUnits}]
}
