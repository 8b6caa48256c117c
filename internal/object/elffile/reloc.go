package elffile

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// RelocKind is what the loader stores for a relocation, on any architecture.
type RelocKind uint8

// The kinds of dynamic relocation.
const (
	RelocOther     RelocKind = iota
	RelocJumpSlot            // the function that a PLT entry jumps to, perhaps only once it is called
	RelocGlobDat             // the symbol's address, in the GOT
	RelocIRelative           // what the resolver at Addend returns
	RelocRelative            // the run-time address of Addend
	RelocAbsolute            // the symbol's address plus Addend
	RelocCopy                // the symbol's contents
	RelocTLSModule           // the number of the module that has the thread-local (DTPMOD)
	RelocTLSOffset           // its offset in that module's block (DTPOFF)
	RelocTLSStatic           // its offset from the thread pointer (TPOFF)
	RelocTLSDesc             // a function that finds it, and that function's argument
)

// relocTypes gives each architecture's numbers for the kinds, in their order.
func relocTypes(arch addr.Arch) []uint32 {
	switch elf.Machine(arch) {
	case elf.EM_X86_64:
		return []uint32{0, 7, 6, 37, 8, 1, 5, 16, 17, 18, 36}
	case elf.EM_AARCH64:
		return []uint32{0, 1026, 1025, 1032, 1027, 257, 1024, 1028, 1029, 1030, 1031}
	case elf.EM_386:
		return []uint32{0, 7, 6, 42, 8, 1, 5, 35, 36, 14, 41}
	}
	return nil
}

// Reloc is a word that the dynamic loader fills in.
type Reloc struct {
	At              addr.Linked
	Kind            RelocKind
	Symbol, Version string
	Addend          int64
}

// Relocs returns the dynamic relocations by address, and those that a static
// program applies to itself. Packed relative ones (DT_RELR) are left out: their
// words already hold the link-time address. The caller must not change the result.
func (f *File) Relocs() []Reloc {
	return f.relocs.Get(func() (all []Reloc) {
		f.dynamicSymbolTable().copyNames()
		budget := len(f.data) // Forged headers may all point at the same bytes, so the total is bounded.
		for _, s := range f.Sections {
			if s.Flags&elf.SHF_ALLOC != 0 && (s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL) && budget > 0 {
				data := f.slice(s.Offset, s.stored)
				all, budget = f.appendRelocs(all, data, s.Type == elf.SHT_RELA), budget-len(data)
			}
		}
		if len(f.Sections) == 0 {
			form, _, _ := f.DynamicTag(elf.DT_PLTREL)
			all = f.appendRelocs(all, f.dynamicTable(elf.DT_RELA, elf.DT_RELASZ), true)
			all = f.appendRelocs(all, f.dynamicTable(elf.DT_REL, elf.DT_RELSZ), false)
			all = f.appendRelocs(all, f.dynamicTable(elf.DT_JMPREL, elf.DT_PLTRELSZ), elf.DynTag(form) == elf.DT_RELA)
		}
		slices.SortFunc(all, func(a, b Reloc) int { return cmp.Compare(a.At, b.At) })
		return slices.Compact(all) // DT_RELASZ may take in DT_JMPREL.
	})
}

func (f *File) appendRelocs(dst []Reloc, table []byte, hasAddends bool) []Reloc {
	symbols, types := f.dynamicSymbolTable(), relocTypes(f.Arch)
	typeBits := 8
	if f.AddrSize == 8 {
		typeBits = 32
	}
	dst = slices.Grow(dst, len(table)/(3*f.AddrSize))
	for c := f.Cursor(table); c.Len() > 0; {
		r := Reloc{At: addr.Linked(f.word(&c))}
		info := f.word(&c)
		r.Kind = RelocKind(max(0, slices.Index(types, uint32(info&(1<<typeBits-1)))))
		if hasAddends {
			r.Addend = int64(f.word(&c))
		} else if r.Kind != RelocJumpSlot {
			stored := f.Cursor(f.At(r.At))
			r.Addend = int64(f.word(&stored))
		}
		if f.AddrSize == 4 && r.Kind != RelocRelative && r.Kind != RelocIRelative {
			r.Addend = int64(int32(r.Addend))
		}
		if i := info >> typeBits; i > 0 && i < uint64(symbols.count) {
			s := symbols.symbol(int(i))
			r.Symbol, r.Version = s.Name, s.Version
		}
		if c.Err() == nil {
			dst = append(dst, r)
		}
	}
	return dst
}

func (f *File) relocAt(a addr.Linked) (Reloc, bool) {
	all := f.Relocs()
	if i, ok := slices.BinarySearchFunc(all, a, func(r Reloc, a addr.Linked) int { return cmp.Compare(r.At, a) }); ok {
		return all[i], true
	}
	return Reloc{}, false
}

// Pointer returns the link-time address that is stored at a. Some linkers
// leave such a word zero and keep the address in a relocation alone.
func (f *File) Pointer(a addr.Linked) (addr.Linked, bool) {
	c := f.Cursor(f.At(a))
	if stored := f.word(&c); stored != 0 || c.Err() != nil {
		return addr.Linked(stored), c.Err() == nil
	}
	r, relocated := f.relocAt(a)
	if relocated && r.Kind != RelocRelative {
		return 0, false
	}
	return addr.Linked(r.Addend), true
}
