package elffile

import (
	"bytes"
	"debug/elf"
	"math"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
)

// scansBeforeIndex is about how many scans of the tables cost as much as sorting them.
const scansBeforeIndex = 4

// symbolFinder is the state of [File.SymbolAt].
type symbolFinder struct {
	scans atomic.Int32
	index cache.Lazy[symbolIndex]
	last  atomic.Int64 // where the last search of the index ended; the next is often the same
}

// symbolIndex has the sorted symbols, and for each the answer that it last led to.
type symbolIndex struct {
	list    []placedSymbol
	starts  []addr.Linked // apart, so that a search touches few cache lines
	answers []atomic.Pointer[symbolAnswer]
}

// symbolAnswer is the symbol for every address from its start up to end.
type symbolAnswer struct {
	end addr.Linked
	Symbol
}

// placedSymbol is a symbol that names a place in memory.
type placedSymbol struct {
	addr.Range
	reach   addr.Linked // the greatest End so far, in a sorted list
	index   uint32
	dynamic bool
}

// SymbolAt returns the symbol that covers a, from either table. Of aliases it
// picks the one that a programmer would call. An entry of the PLT is named as
// in "puts@plt".
//
// Code with no size, as hand-written assembly often is, reaches to the next
// symbol or the end of its section. That needs .symtab, since in a stripped
// file the next function may have no symbol.
func (f *File) SymbolAt(a addr.Linked) (Symbol, bool) {
	if s, ok := f.pltSymbol(a); ok {
		return s, true
	}
	if f.finder.scans.Load() < scansBeforeIndex {
		f.finder.scans.Add(1)
		return f.chooseSymbol(f.scanSymbols(a), a)
	}
	index := f.finder.index.Get(f.indexSymbols)
	n := int(f.finder.last.Load())
	if n == 0 || n == len(index.starts) || a < index.starts[n-1] || a >= index.starts[n] {
		n = sort.Search(len(index.starts), func(i int) bool { return index.starts[i] > a })
		f.finder.last.Store(int64(n))
	}
	if n == 0 {
		return Symbol{}, false
	}
	known := index.answers[n-1].Load()
	if known != nil && a < known.end {
		return known.Symbol, true
	}
	s, ok := f.chooseSymbol(index.list[:n], a)
	if known == nil && s.Addr == index.starts[n-1] {
		// The choice among aliases holds until the shortest of them ends.
		end := s.Addr + addr.Linked(s.Size)
		for i := n - 1; i >= 0 && index.starts[i] == s.Addr; i-- {
			if alias := index.list[i]; alias.End > alias.Start {
				end = min(end, alias.End)
			}
		}
		if a < end {
			index.answers[n-1].Store(&symbolAnswer{end, s})
		}
	}
	return s, ok
}

// chooseSymbol picks from a sorted list in which no symbol starts after a.
func (f *File) chooseSymbol(list []placedSymbol, a addr.Linked) (Symbol, bool) {
	best := -1
	for i := len(list) - 1; i >= 0 && list[i].reach > a && (best < 0 || list[i].Start == list[best].Start); i-- {
		if list[i].End > a && (best < 0 || f.aliasRank(list[i]) <= f.aliasRank(list[best])) {
			best = i
		}
	}
	if best < 0 {
		best = f.sizelessAt(list, a)
	}
	if best < 0 {
		return Symbol{}, false
	}
	return f.tableOf(list[best]).symbol(int(list[best].index)), true
}

// sizelessAt returns which of the last symbols in list covers a, or -1.
func (f *File) sizelessAt(list []placedSymbol, a addr.Linked) int {
	best := -1
	for i := len(list) - 1; i >= 0 && list[i].Start == list[len(list)-1].Start; i-- {
		if list[i].End > list[i].Start {
			return -1 // An alias knows the size, and a is past it.
		}
		inside := list[i].Start == a && f.IsCode(a)
		if s := f.sectionAt(uint32(f.tableOf(list[i]).raw(int(list[i].index)).section)); s != nil {
			inside = s.span().Contains(a) && (list[i].Start == a || s.isCode() && f.HasSymtab())
		}
		if inside && (best < 0 || f.aliasRank(list[i]) <= f.aliasRank(list[best])) {
			best = i
		}
	}
	return best
}

func (f *File) tableOf(p placedSymbol) *symbolTable {
	if p.dynamic {
		return f.dynamicSymbolTable()
	}
	return f.staticTable()
}

// aliasRank is lower for the better of the names that one address has.
func (f *File) aliasRank(p placedSymbol) int {
	s := f.tableOf(p).symbol(int(p.index))
	rank := 0
	for _, worse := range [...]bool{
		s.Type == elf.STT_NOTYPE, s.Hidden, s.Bind == elf.STB_LOCAL,
		len(s.Name) > 1 && s.Name[:2] == "__", len(s.Name) > 0 && s.Name[0] == '_', s.Bind == elf.STB_WEAK,
	} {
		rank <<= 1
		if worse {
			rank++
		}
	}
	return rank
}

// scanSymbols returns the symbols that contain a, and the last to start at or before it.
func (f *File) scanSymbols(a addr.Linked) []placedSymbol {
	var near []placedSymbol
	var last addr.Linked
	f.eachPlacedSymbol(a, &last, func(p placedSymbol) {
		if n := len(near) - 1; n >= 0 && p.Start > last && near[n].End <= a {
			near = near[:n] // Drop the symbols that this one supersedes, or a sorted table would be collected whole.
		}
		near, last = append(near, p), max(last, p.Start)
	})
	return sortSymbols(slices.DeleteFunc(near, func(p placedSymbol) bool { return p.Start < last && p.End <= a }))
}

func (f *File) indexSymbols() symbolIndex {
	static, dynamic := f.staticTable(), f.dynamicSymbolTable()
	all := make([]placedSymbol, 0, static.count+dynamic.count)
	f.eachPlacedSymbol(math.MaxUint64, new(addr.Linked), func(p placedSymbol) { all = append(all, p) })
	index := symbolIndex{sortSymbols(all), make([]addr.Linked, len(all)), make([]atomic.Pointer[symbolAnswer], len(all))}
	for i, p := range index.list {
		index.starts[i] = p.Start
	}
	return index
}

// eachPlacedSymbol visits the symbols that name a place and start no later than
// a, except those that start before *from and end by a. Visit may raise *from.
func (f *File) eachPlacedSymbol(a addr.Linked, from *addr.Linked, visit func(placedSymbol)) {
	for n, t := range []*symbolTable{f.staticTable(), f.dynamicSymbolTable()} {
		for i := 1; i < t.count; i++ {
			r := t.raw(i)
			span := addr.Range{Start: addr.Linked(r.value), End: addr.Linked(r.value + r.size)}
			if span.Start <= a && (span.Start >= *from || span.End > a) && span.End >= span.Start && t.namesPlace(r) {
				visit(placedSymbol{Range: span, index: uint32(i), dynamic: n == 1})
			}
		}
	}
}

func (t *symbolTable) namesPlace(r rawSymbol) bool {
	if r.name == 0 || t.file.isUnlinked() || r.section == elf.SHN_UNDEF || r.section >= elf.SHN_LORESERVE && r.section != elf.SHN_XINDEX {
		return false
	}
	if s := t.file.sectionAt(uint32(r.section)); s != nil && s.Flags&elf.SHF_ALLOC == 0 {
		return false
	}
	if r.kind() == elf.STT_NOTYPE {
		// Not Arm's and RISC-V's mapping symbols, nor an assembler's or annobin's labels.
		name := CString(t.names, uint64(r.name), maxSymbolName)
		return len(name) > 0 && name[0] != '$' && !bytes.HasPrefix(name, []byte(".L")) && !bytes.HasPrefix(name, []byte(".annobin"))
	}
	return isFunc(r.kind()) || r.kind() == elf.STT_OBJECT
}

// sortSymbols orders by start, and keeps the order of aliases.
func sortSymbols(list []placedSymbol) []placedSymbol {
	var varying addr.Linked
	for _, p := range list {
		varying |= p.Start ^ list[0].Start
	}
	// A radix sort takes two or three passes, and a fifth of the time of comparing.
	const digitBits = 11
	spare := make([]placedSymbol, len(list))
	for shift := 0; varying>>shift != 0; shift += digitBits {
		var next [1 << digitBits]int
		for i := range list {
			next[list[i].Start>>shift%(1<<digitBits)]++
		}
		total := 0
		for i, n := range next {
			next[i], total = total, total+n
		}
		for i := range list {
			at := &next[list[i].Start>>shift%(1<<digitBits)]
			spare[*at] = list[i]
			*at++
		}
		list, spare = spare, list
	}
	var reach addr.Linked
	for i := range list {
		reach = max(reach, list[i].End)
		list[i].reach = reach
	}
	return list
}
