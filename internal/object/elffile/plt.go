package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"sort"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// PLTEntry is a stub through which the file calls a function that the loader finds.
type PLTEntry struct {
	addr.Range
	Slot   addr.Linked // the GOT word that it jumps through
	Symbol string      // empty for a local IFUNC whose symbol was stripped

	label string // Symbol@plt
}

// PLT returns the stubs by address, for amd64, arm64 and i386. Linkers order
// and size them differently, so each is named by the slot that its code reads.
// The caller must not change the result.
func (f *File) PLT() []PLTEntry {
	return f.plt.Get(func() (entries []PLTEntry) {
		var resolvers map[addr.Linked]string
		budget := len(f.data) // Forged headers may all point at the same bytes, so the total is bounded.
		for _, s := range f.Sections {
			if !s.isPLT() || budget < 0 {
				continue
			}
			code := f.slice(s.Offset, s.stored)
			budget -= len(code)
			for _, e := range f.findStubs(code, s.Addr) {
				r, ok := f.relocAt(e.Slot)
				if !ok {
					continue // the header, which calls the loader
				}
				if e.Symbol = r.Symbol; r.Kind == RelocIRelative {
					if resolvers == nil {
						resolvers = f.resolverNames()
					}
					e.Symbol = resolvers[addr.Linked(r.Addend)]
				}
				e.label = e.Symbol + "@plt"
				entries = append(entries, e)
			}
		}
		slices.SortFunc(entries, func(a, b PLTEntry) int { return cmp.Compare(a.Start, b.Start) })
		return entries
	})
}

func (s *Section) isPLT() bool {
	return s.isCode() && s.Type == elf.SHT_PROGBITS && (strings.HasPrefix(s.Name, ".plt") || s.Name == ".iplt")
}

// resolverNames names each IFUNC's resolver by its shortest alias.
func (f *File) resolverNames() map[addr.Linked]string {
	names := map[addr.Linked]string{}
	for _, t := range []*symbolTable{f.dynamicSymbolTable(), f.staticTable()} {
		for i := range t.count {
			if t.raw(i).kind() != elf.STT_GNU_IFUNC {
				continue
			}
			if s := t.symbol(i); names[s.Addr] == "" || len(s.Name) < len(names[s.Addr]) {
				names[s.Addr] = s.Name
			}
		}
	}
	return names
}

func (f *File) pltSymbol(a addr.Linked) (Symbol, bool) {
	for _, index := range f.pltSections {
		if !f.Sections[index].span().Contains(a) {
			continue
		}
		all := f.PLT()
		i := sort.Search(len(all), func(i int) bool { return all[i].Start > a }) - 1
		if i >= 0 && all[i].Contains(a) && all[i].Symbol != "" {
			e := &all[i]
			return Symbol{Name: e.label, Addr: e.Start, Size: uint64(e.End - e.Start), Type: elf.STT_FUNC, Section: index}, true
		}
	}
	return Symbol{}, false
}

func (f *File) findPLTSections() (indexes []elf.SectionIndex) {
	for i, s := range f.Sections {
		if s.isPLT() {
			indexes = append(indexes, elf.SectionIndex(i))
		}
	}
	return indexes
}

func (f *File) findStubs(code []byte, start addr.Linked) []PLTEntry {
	switch elf.Machine(f.Arch) {
	case elf.EM_X86_64, elf.EM_386:
		return f.findStubsX86(code, start)
	case elf.EM_AARCH64:
		return findStubsARM64(code, start)
	}
	return nil
}

// findStubsX86 finds entries of 8 or 16 bytes that begin with an indirect jump,
// after an optional endbr, mold's load of the entry's number, and a bnd prefix.
func (f *File) findStubsX86(code []byte, start addr.Linked) (stubs []PLTEntry) {
	got, _, _ := f.DynamicTag(elf.DT_PLTGOT)
	for at := 0; at+8 <= len(code); at += 8 {
		entry := code[at:min(at+16, len(code))]
		rest := entry
		if bytes.HasPrefix(rest, []byte{0xf3, 0x0f, 0x1e}) {
			rest = rest[4:]
		}
		if len(rest) >= 6 && rest[0] == 0x41 && rest[1] == 0xbb {
			rest = rest[6:]
		}
		rest = bytes.TrimPrefix(rest, []byte{0xf2})
		if len(rest) < 6 || rest[0] != 0xff {
			continue
		}
		here := start + addr.Linked(at)
		length := len(entry) - len(rest) + 6
		slot := addr.Linked(int32(binary.LittleEndian.Uint32(rest[2:])))
		switch is386 := elf.Machine(f.Arch) == elf.EM_386; {
		case rest[1] == 0x25 && !is386: // jmp *disp(%rip)
			slot += here + addr.Linked(length)
		case rest[1] == 0x25: // jmp *address
			slot &= 1<<32 - 1
		case rest[1] == 0xa3 && is386: // jmp *disp(%ebx)
			slot += addr.Linked(got)
		default:
			continue
		}
		if n := len(stubs); n > 0 {
			stubs[n-1].End = min(stubs[n-1].End, here)
		}
		stubs = append(stubs, PLTEntry{Range: addr.Range{Start: here, End: here + addr.Linked(len(entry))}, Slot: slot})
		if length > 8 {
			at += 8
		}
	}
	return stubs
}

// findStubsARM64 finds "adrp x16, page; ldr x17, [x16, #offset]; ...; br x17",
// with the landing pad before it, if there is one.
func findStubsARM64(code []byte, start addr.Linked) (stubs []PLTEntry) {
	const btiC, brX17, longest = 0xd503245f, 0xd61f0220, 24
	word := func(at int) uint32 {
		if at < 0 || at+4 > len(code) {
			return 0
		}
		return binary.LittleEndian.Uint32(code[at:])
	}
	for at := 0; at < len(code); at += 4 {
		adrp, ldr := word(at), word(at+4)
		if adrp&0x9f00001f != 0x90000010 || ldr&0xffc003ff != 0xf9400211 {
			continue
		}
		pages := int64(adrp>>5&0x7ffff<<2|adrp>>29&3) << 43 >> 43
		here := start + addr.Linked(at)
		e := PLTEntry{Slot: here&^0xfff + addr.Linked(pages<<12) + addr.Linked(ldr>>10&0xfff)*8}
		e.Start, e.End = here, here+8
		if word(at-4) == btiC {
			e.Start -= 4
		}
		for n := 8; n < longest; n += 4 {
			if word(at+n) == brX17 {
				e.End = here + addr.Linked(n+4)
				break
			}
		}
		stubs = append(stubs, e)
	}
	return stubs
}
