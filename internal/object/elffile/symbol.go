package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
)

// maxSymbolName limits a name; a longer one reads as empty. Heavy use of
// templates gives names of tens of kilobytes.
const maxSymbolName = 256 << 10

// Symbol is an entry of a symbol table.
type Symbol struct {
	Name    string // without its version
	Version string
	File    string      // the source file that a local symbol is listed under
	Addr    addr.Linked // for a thread-local, its offset in the file's block
	Size    uint64
	Type    elf.SymType
	Bind    elf.SymBind
	Section elf.SectionIndex
	Hidden  bool // name@Version, which new programs do not bind to, rather than name@@Version
}

// Defined reports whether the symbol is in this file, rather than imported.
func (s *Symbol) Defined() bool { return s.Section != elf.SHN_UNDEF }

// IsFunc reports whether the symbol is a function or an IFUNC's resolver.
func (s *Symbol) IsFunc() bool { return isFunc(s.Type) }

func isFunc(t elf.SymType) bool { return t == elf.STT_FUNC || t == elf.STT_GNU_IFUNC }

// Symbols returns .symtab in its own order. The caller must not change it.
func (f *File) Symbols() []Symbol { return f.staticTable().all() }

// DynamicSymbols is like [File.Symbols] for .dynsym, which it finds even
// without section headers.
func (f *File) DynamicSymbols() []Symbol { return f.dynamicSymbolTable().all() }

// CodeSymbols yields the symbols of both tables that lie in code, without
// their names, which is much quicker than decoding them.
func (f *File) CodeSymbols() iter.Seq[Symbol] {
	return func(yield func(Symbol) bool) {
		for _, t := range []*symbolTable{f.dynamicSymbolTable(), f.staticTable()} {
			for i := 1; i < t.count; i++ {
				r := t.raw(i)
				if r.section != elf.SHN_UNDEF && r.kind() != elf.STT_TLS && f.IsCode(addr.Linked(r.value)) &&
					!yield(Symbol{Addr: addr.Linked(r.value), Size: r.size, Type: r.kind(), Section: r.section}) {
					return
				}
			}
		}
	}
}

// HasSymtab reports whether the file has a .symtab, that is, is not stripped.
func (f *File) HasSymtab() bool { return f.staticTable().count > 1 }

// Lookup returns the defined symbols with exactly this name, one for each
// address and version. It scans both tables, which is quicker than decoding them.
func (f *File) Lookup(name string) []Symbol {
	if !bytes.Contains(f.dynamicSymbolTable().names, []byte(name)) && !bytes.Contains(f.staticTable().names, []byte(name)) {
		f.Evict(f.staticTable().names)
		return nil
	}
	found := f.scan(func(t *symbolTable, r rawSymbol) bool { return t.mayBeNamed(r, name) })
	return slices.DeleteFunc(found, func(s Symbol) bool { return s.Name != name })
}

// Imports reports whether one of the names is an undefined dynamic symbol.
func (f *File) Imports(names ...string) bool {
	t := f.dynamicSymbolTable()
	for i := 1; i < t.count; i++ {
		if raw := t.raw(i); raw.section == elf.SHN_UNDEF && slices.Contains(names, t.symbol(i).Name) {
			return true
		}
	}
	return false
}

// Containing is like [File.Lookup] for the symbols with text in their names.
func (f *File) Containing(text string) []Symbol {
	var table *symbolTable
	var starts []uint64
	found := f.scan(func(t *symbolTable, r rawSymbol) bool {
		if t != table {
			table, starts = t, startsOfNamesWith(t.names, []byte(text))
		}
		return int(r.name/64) < len(starts) && starts[r.name/64]>>(r.name%64)&1 != 0
	})
	return slices.DeleteFunc(found, func(s Symbol) bool { return !strings.Contains(s.Name, text) })
}

// startsOfNamesWith returns a bit for each offset in a string table, which is set
// if the string from there on has part in it. One pass over the table is much
// quicker than a visit to each symbol's name.
func startsOfNamesWith(names, part []byte) []uint64 {
	starts := make([]uint64, len(names)/64+1)
	for from := 0; from < len(names); {
		n := bytes.Index(names[from:], part)
		if n < 0 {
			break
		}
		for at := from + n; at >= from && names[at] != 0; at-- {
			starts[at/64] |= 1 << (at % 64)
		}
		from += n + 1
	}
	return starts
}

// StartingAt is like [File.Lookup] for the symbols at an address.
func (f *File) StartingAt(a addr.Linked) []Symbol {
	return f.scan(func(_ *symbolTable, r rawSymbol) bool { return r.value == uint64(a) })
}

func (f *File) scan(wanted func(*symbolTable, rawSymbol) bool) []Symbol {
	var found []Symbol
	type key struct {
		at            addr.Linked
		name, version string
	}
	seen := map[key]bool{}
	for _, t := range []*symbolTable{f.dynamicSymbolTable(), f.staticTable()} {
		for i := 1; i < t.count; i++ {
			if raw := t.raw(i); raw.section == elf.SHN_UNDEF || raw.kind() == elf.STT_FILE || raw.kind() == elf.STT_SECTION || !wanted(t, raw) {
				continue
			}
			if s := t.symbol(i); s.Name != "" && !seen[key{s.Addr, s.Name, s.Version}] {
				// .symtab repeats a dynamic symbol, often without the version.
				seen[key{s.Addr, s.Name, s.Version}], seen[key{s.Addr, s.Name, ""}] = true, true
				found = append(found, s)
			}
		}
	}
	f.Evict(f.staticTable().names)
	return found
}

// symbolTable decodes the entries of .symtab or .dynsym on demand.
type symbolTable struct {
	file           *File
	entries, names []byte
	count          int
	versym         []byte // for .dynsym: a version index for each entry

	versions cache.Lazy[map[uint16]string]
	sources  cache.Lazy[[]int] // indexes of the STT_FILE entries
	decoded  cache.Lazy[[]Symbol]
	// copied holds names on the heap once many are wanted, so that each need not be allocated.
	copied atomic.Pointer[string]
}

// rawSymbol is an entry with its strings not yet looked up.
type rawSymbol struct {
	value, size uint64
	name        uint32
	info        uint8
	section     elf.SectionIndex
}

func (r rawSymbol) kind() elf.SymType { return elf.ST_TYPE(r.info) }

func (f *File) symbolSize() int { return 8 + 2*f.AddrSize }

func (f *File) newSymbolTable(entries, names []byte) *symbolTable {
	return &symbolTable{file: f, entries: entries, names: names, count: len(entries) / f.symbolSize()}
}

func (f *File) staticTable() *symbolTable {
	return f.symtab.Get(func() *symbolTable {
		s := f.sectionOfType(elf.SHT_SYMTAB)
		if s == nil {
			return f.newSymbolTable(nil, nil)
		}
		return f.newSymbolTable(s.intact(), f.sectionAt(s.Link).intact())
	})
}

func (f *File) dynamicSymbolTable() *symbolTable {
	return f.dynsym.Get(func() *symbolTable {
		var entries, names []byte
		if s := f.sectionOfType(elf.SHT_DYNSYM); s != nil {
			entries, names = s.intact(), f.sectionAt(s.Link).intact()
		} else {
			entries, names = f.dynamicData(elf.DT_SYMTAB), f.DynamicStrings()
			entries = entries[:min(f.dynamicSymbolCount()*uint64(f.symbolSize()), uint64(len(entries)))]
		}
		t := f.newSymbolTable(entries, names)
		t.versym = f.dynamicData(elf.DT_VERSYM)
		return t
	})
}

func (t *symbolTable) raw(i int) (r rawSymbol) {
	f := t.file
	if f.AddrSize == 8 && !f.BigEndian && t.count > i { // Scans spend their time here.
		le, b := binary.LittleEndian, (*[24]byte)(t.entries[i*24:])
		return rawSymbol{le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint32(b[:]), b[4], elf.SectionIndex(le.Uint16(b[6:]))}
	}
	c := f.Cursor(t.entries)
	c.Seek(uint64(i) * uint64(f.symbolSize()))
	r.name = c.U32()
	if f.AddrSize == 4 {
		r.value, r.size = uint64(c.U32()), uint64(c.U32())
	}
	r.info = c.U8()
	c.Skip(1) // st_other
	r.section = elf.SectionIndex(c.U16())
	if f.AddrSize == 8 {
		r.value, r.size = c.U64(), c.U64()
	}
	if elf.Machine(f.Arch) == elf.EM_ARM && isFunc(r.kind()) {
		r.value &^= 1 // marks Thumb code
	}
	return r
}

// mayBeNamed reports whether an entry's text is name, or name and a version.
func (t *symbolTable) mayBeNamed(r rawSymbol, name string) bool {
	end := uint64(r.name) + uint64(len(name))
	return end < uint64(len(t.names)) && (t.names[end] == 0 || t.names[end] == '@') && string(t.names[r.name:end]) == name
}

func (t *symbolTable) text(at uint32) string {
	b := CString(t.names, uint64(at), maxSymbolName)
	if copied := t.copied.Load(); copied != nil && len(b) > 0 {
		return (*copied)[at:][:len(b)]
	}
	return string(b)
}

// copyNames makes every later call of text free of allocation.
func (t *symbolTable) copyNames() {
	if t.copied.Load() == nil {
		t.copied.Store(new(string(t.names)))
	}
}

func (t *symbolTable) symbol(i int) Symbol {
	r := t.raw(i)
	s := Symbol{Name: t.text(r.name), Addr: addr.Linked(r.value), Size: r.size, Type: r.kind(), Bind: elf.ST_BIND(r.info), Section: r.section}
	if 2*i+2 <= len(t.versym) {
		const hidden = 0x8000
		c := t.file.Cursor(t.versym[2*i:])
		index := c.U16()
		s.Version = t.versions.Get(func() map[uint16]string { return t.file.versionNames(t.names) })[index&^hidden]
		s.Hidden = index&hidden != 0 && s.Version != ""
	} else if s.Type != elf.STT_FILE {
		s.splitVersion()
	}
	if s.Bind == elf.STB_LOCAL && s.Type != elf.STT_FILE {
		s.File = t.sourceOf(i)
	}
	return s
}

// splitVersion takes apart name@VERSION and name@@VERSION, as .symtab spells them.
func (s *Symbol) splitVersion() {
	name, version, ok := strings.Cut(s.Name, "@")
	version, isDefault := strings.CutPrefix(version, "@")
	// Go puts type names and struct tags, which may hold any character, in symbols.
	// NASM's local labels start with "..@".
	if ok && name != "" && name != ".." && version != "" && !strings.ContainsAny(version, `/"[]{}() `) {
		s.Name, s.Version, s.Hidden = name, version, !isDefault && s.Defined()
	}
}

// sourceOf returns the name of the last STT_FILE entry before the i'th entry.
func (t *symbolTable) sourceOf(i int) string {
	sources := t.sources.Get(func() (indexes []int) {
		for j := range t.count {
			if t.raw(j).kind() == elf.STT_FILE {
				indexes = append(indexes, j)
			}
		}
		return indexes
	})
	if n, _ := slices.BinarySearch(sources, i); n > 0 {
		return t.text(t.raw(sources[n-1]).name)
	}
	return ""
}

func (t *symbolTable) all() []Symbol {
	return t.decoded.Get(func() []Symbol {
		t.copyNames()
		symbols := make([]Symbol, 0, t.count)
		// Linkers merge the tails of strings, but only in a forged table do the names sum to a thousand times its size.
		budget := 1000 * len(t.names)
		for i := 1; i < t.count && budget >= 0; i++ {
			symbols = append(symbols, t.symbol(i))
			budget -= len(symbols[i-1].Name)
		}
		return symbols
	})
}
