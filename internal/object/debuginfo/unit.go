package debuginfo

import (
	"debug/dwarf"
	"strconv"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
)

// Attributes that debug/dwarf does not name.
const (
	attrMIPSLinkageName  dwarf.Attr = 0x2007
	attrGNUDwoName       dwarf.Attr = 0x2130
	attrGNUDwoID         dwarf.Attr = 0x2131
	attrGNURangesBase    dwarf.Attr = 0x2132
	attrGNUAddrBase      dwarf.Attr = 0x2133
	attrGNUDiscriminator dwarf.Attr = 0x2136
	attrGNULocviews      dwarf.Attr = 0x2137
	attrGNUEntryView     dwarf.Attr = 0x2138
)

// encoding is what decides the sizes of a unit's forms.
type encoding struct {
	version              uint16
	addrSize, offsetSize uint8
	bigEndian            bool
}

// bases are where a unit's share of each section starts.
type bases struct {
	abbrev, line, strOffsets, addr uint64
	loc, ranges                    uint64 // added to a list's offset, in split units
	locIndex, rangesIndex          uint64 // the offset tables of DW_FORM_loclistx and rnglistx
}

// unitHeader is what is known of a unit before it is loaded.
type unitHeader struct {
	encoding
	kind         uint8
	headerSize   uint32
	file         *file
	list         *unitList
	start, end   uint64
	abbrevOffset uint64
	id           uint64 // DWO ID or type signature; before DWARF 5, load sets the former
	typeOffset   uint64
}

// Unit is a compile, partial or type unit. A split unit and its skeleton appear
// as one, with the entries of the first and the lines of the second.
type Unit struct {
	unitHeader

	// Set by load.
	loadOnce sync.Once
	data     []byte // with the header, so that unit offsets index it
	abbrevs  []abbrev
	table    *abbrevTable
	root     DIE
	base     bases
	lowPC    uint64
	language Language

	skeleton *Unit // of a split unit
	split    cache.Lazy[*Unit]

	lines       cache.Lazy[*lineTable]
	filesByBase cache.Lazy[map[string][]string]

	outlineOnce sync.Once
	outlined    outline

	functionsMu sync.Mutex
	functions   map[uint32]*function // by the offset of the entry that names them
}

// load reads the abbreviations and the root entry, and returns u.
func (u *Unit) load() *Unit {
	u.loadOnce.Do(func() {
		u.table = new(abbrevTable) // in case reading faults
		data := u.list.upTo(u.end)
		if uint64(len(data)) < u.end {
			u.fail(0, "unit is cut short")
		}
		u.data = data[min(u.start, uint64(len(data))):min(u.end, uint64(len(data)))]
		if u.file.split {
			u.setSplitBases()
		}
		u.table = u.file.abbrevTable(u.base.abbrev+u.abbrevOffset, u.encoding)
		u.abbrevs = u.table.dense
		u.root = u.DIEAt(uint64(u.headerSize))
		u.readRoot()
	})
	return u
}

func (u *Unit) readRoot() {
	var low Value
	for attr, v := range u.root.attrs {
		switch attr {
		case dwarf.AttrLowpc:
			low = v
		case dwarf.AttrLanguage:
			u.language = languageOf(v.raw)
		case attrGNUDwoID:
			u.id = v.raw
		}
		if u.file.split {
			continue
		}
		switch attr {
		case dwarf.AttrStrOffsetsBase:
			u.base.strOffsets = v.raw
		case dwarf.AttrAddrBase, attrGNUAddrBase:
			u.base.addr = v.raw
		case dwarf.AttrRnglistsBase:
			u.base.rangesIndex = v.raw
		case dwarf.AttrLoclistsBase:
			u.base.locIndex = v.raw
		}
	}
	if a, ok := low.Addr(); ok {
		u.lowPC = uint64(a)
	}
}

func (u *Unit) fail(off int, cause string) {
	u.file.fail("%s: %s at offset %#x", u.list.name, cause, u.start+uint64(off))
}

func (u *Unit) isCompileUnit() bool {
	if u.kind == unitType || u.kind == unitPartial {
		return false
	}
	tag := u.load().root.Tag()
	return tag == dwarf.TagCompileUnit || tag == dwarf.TagSkeletonUnit
}

// linked returns the part of u that the linker saw.
func (u *Unit) linked() *Unit {
	if u.skeleton != nil {
		return u.skeleton
	}
	return u
}

// Root returns the entry that describes the unit itself.
func (u *Unit) Root() DIE { return u.root }

func (u *Unit) rootString(a dwarf.Attr) string {
	if s := u.root.Attr(a).Str(); s != "" {
		return s
	}
	return u.linked().root.Attr(a).Str()
}

// Name returns the main source file, as the compiler was given it.
func (u *Unit) Name() string { return u.rootString(dwarf.AttrName) }

// CompDir returns the compiler's working folder.
func (u *Unit) CompDir() string { return u.rootString(dwarf.AttrCompDir) }

// Producer returns the compiler's name, often with its flags.
func (u *Unit) Producer() string { return u.rootString(dwarf.AttrProducer) }

// ProducerVersion returns the number that follows prefix in the producer, or zero.
func (u *Unit) ProducerVersion(prefix string) int {
	_, rest, _ := strings.Cut(u.Producer(), prefix)
	n, _ := strconv.Atoi(rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))])
	return n
}

// ByGCC reports whether the producer is one of GNU's.
func (u *Unit) ByGCC() bool { return strings.HasPrefix(u.Producer(), "GNU ") }

// Language returns the source language. A dwz partial unit states none.
func (u *Unit) Language() Language { return u.language }

// Version returns the DWARF version.
func (u *Unit) Version() int { return int(u.version) }

// AddrSize returns the size of an address in bytes.
func (u *Unit) AddrSize() int { return int(u.addrSize) }

// OffsetSize returns the size of a section offset: 4, or 8 in DWARF64.
func (u *Unit) OffsetSize() int { return int(u.offsetSize) }

// BigEndian reports the byte order of expressions and blocks.
func (u *Unit) BigEndian() bool { return u.bigEndian }

// Addr returns an element of the unit's address table.
func (u *Unit) Addr(index uint64) (addr.Linked, bool) {
	a, ok := u.file.main.addr.entry(u.linked().base.addr, index, u.addrSize)
	return addr.Linked(a), ok
}

// DIEAt returns the entry at an offset from the start of the unit.
func (u *Unit) DIEAt(unitOffset uint64) DIE {
	if unitOffset < uint64(u.headerSize) || unitOffset >= uint64(len(u.data)) {
		u.fail(0, "a reference leads out of the unit")
		return DIE{}
	}
	code, attrs := uleb(u.data, int(unitOffset))
	ab := u.abbrev(code, int(unitOffset))
	if ab == nil {
		return DIE{}
	}
	return DIE{u, ab, uint32(unitOffset), uint32(attrs)}
}

// DIEAtSection returns the entry at an offset in the unit's .debug_info.
func (u *Unit) DIEAtSection(off uint64) DIE {
	if u.file.split {
		// The offset was never relocated, and a .dwo holds one compile unit.
		return u.DIEAt(off)
	}
	if !u.list.typeUnits && u.start <= off && off < u.end {
		return u.DIEAt(off - u.start)
	}
	return u.file.dieAt(off)
}

// Language is a source language, without its version.
type Language int

// The languages that are told apart.
const (
	LangUnknown Language = iota
	LangC
	LangCPP
	LangGo
	LangRust
	LangAsm
	LangOther
)

// languageOf maps the codes listed at dwarfstd.org/languages.html.
func languageOf(code uint64) Language {
	switch code {
	case 0x01, 0x02, 0x0c, 0x10, 0x1d, 0x2c, 0x3e:
		return LangC
	case 0x04, 0x11, 0x19, 0x1a, 0x21, 0x2a, 0x2b, 0x3a:
		return LangCPP
	case 0x16:
		return LangGo
	case 0x1c:
		return LangRust
	case 0x31, 0x8001:
		return LangAsm
	}
	return LangOther
}
