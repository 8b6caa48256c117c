package module

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// findSymbolFiles returns the files whose symbols count, the binary first.
func (m *Module) findSymbolFiles() []*elffile.File {
	files := []*elffile.File{m.bin}
	if f := m.separate(); f != nil && f.HasSymtab() {
		return append(files, f)
	}
	mini, err := m.bin.MiniDebugInfo()
	if m.noteError(err); mini != nil {
		files = append(files, mini)
	}
	return files
}

// Symbols returns the defined symbols of the binary, its debug file and its
// MiniDebugInfo, by address and without duplicates. Do not modify the result.
func (m *Module) Symbols() []elffile.Symbol { return m.symbols() }

func (m *Module) mergeSymbols() []elffile.Symbol {
	tables := [][]elffile.Symbol{m.bin.DynamicSymbols()}
	for _, f := range m.symbolFiles() {
		tables = append(tables, f.Symbols())
	}
	var all []*elffile.Symbol
	for _, table := range tables {
		all = slices.Grow(all, len(table))
		for i := range table {
			if s := &table[i]; s.Defined() && s.Name != "" && s.Type != elf.STT_FILE && s.Type != elf.STT_SECTION {
				all = append(all, s)
			}
		}
	}
	return withoutDuplicates(all)
}

// withoutDuplicates sorts symbols by address. A table that repeats a dynamic
// symbol often leaves out its version, so such a repeat is a duplicate too.
func withoutDuplicates(all []*elffile.Symbol) []elffile.Symbol {
	// Sorting pairs of address and index moves far less memory than sorting the symbols.
	type key struct {
		addr  addr.Linked
		index int
	}
	keys := make([]key, len(all))
	for i, s := range all {
		keys[i] = key{s.Addr, i}
	}
	slices.SortFunc(keys, func(x, y key) int {
		if x.addr != y.addr {
			return cmp.Compare(x.addr, y.addr)
		}
		a, b := all[x.index], all[y.index]
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(b.Version, a.Version), strings.Compare(b.File, a.File))
	})
	kept, last := make([]elffile.Symbol, 0, len(all)), new(elffile.Symbol)
	for _, k := range keys {
		s := all[k.index]
		if s.Addr != last.Addr || s.Name != last.Name || s.Version != "" && s.Version != last.Version {
			kept = append(kept, *s)
		}
		last = s
	}
	return kept
}

// scansBeforeMerge is about how many scans of the tables cost as much as merging them.
const scansBeforeMerge = 24

// scan merges what find gives for each file.
func (m *Module) scan(find func(*elffile.File) []elffile.Symbol) []elffile.Symbol {
	var all []*elffile.Symbol
	m.guard(func() {
		for _, f := range m.symbolFiles() {
			for _, s := range find(f) {
				all = append(all, &s)
			}
		}
	})
	return withoutDuplicates(all)
}

// SymbolsNamed returns the defined symbols of a name, in any version.
func (m *Module) SymbolsNamed(name string) []elffile.Symbol {
	return m.scan(func(f *elffile.File) []elffile.Symbol { return f.Lookup(name) })
}

// SymbolsContaining returns those of [Module.Symbols] with text in their names.
// Do not modify the result.
func (m *Module) SymbolsContaining(text string) (found []elffile.Symbol) {
	if text == "" {
		return m.Symbols()
	}
	const cost = 6 // reading the names, in scans of the addresses alone
	if m.scans.Add(cost) <= scansBeforeMerge {
		return m.scan(func(f *elffile.File) []elffile.Symbol { return f.Containing(text) })
	}
	for _, s := range m.Symbols() {
		if strings.Contains(s.Name, text) {
			found = append(found, s)
		}
	}
	return found
}

// SymbolsAt returns the symbols that start at a. Do not modify the result.
func (m *Module) SymbolsAt(a addr.Linked) []elffile.Symbol {
	if m.scans.Add(1) <= scansBeforeMerge {
		return m.scan(func(f *elffile.File) []elffile.Symbol { return f.StartingAt(a) })
	}
	all := m.Symbols()
	all = all[sort.Search(len(all), func(i int) bool { return all[i].Addr >= a }):]
	return slices.Clip(all[:sort.Search(len(all), func(i int) bool { return all[i].Addr > a })])
}

// SymbolFor returns the best symbol that covers a, as [elffile.File.SymbolAt]
// does for one file.
func (m *Module) SymbolFor(a addr.Linked) (s elffile.Symbol, ok bool) {
	m.guard(func() { s, ok = m.symbolFor(a) })
	return s, ok
}

func (m *Module) symbolFor(a addr.Linked) (best elffile.Symbol, found bool) {
	for _, f := range m.symbolFiles() {
		s, ok := f.SymbolAt(a)
		if ok && s.Size > 0 {
			return s, true
		}
		if ok && (!found || s.Addr > best.Addr) {
			best, found = s, true
		}
	}
	return best, found
}

// Imports reports whether the binary refers to one of the names in another file.
func (m *Module) Imports(names ...string) (found bool) {
	m.guard(func() { found = m.bin.Imports(names...) })
	return found
}
