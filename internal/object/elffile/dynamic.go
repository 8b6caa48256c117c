package elffile

import (
	"bytes"
	"debug/elf"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

const (
	maxDynamicEntries = 1 << 16
	maxPathList       = 64 << 10
)

// Dynamic is what a file tells the dynamic loader.
type Dynamic struct {
	Interp, SOName string
	Needed         []string
	RPath, RunPath []string // $ORIGIN and the like are not expanded
	Flags1         elf.DynFlag1
}

type dynamicEntry struct {
	tag   elf.DynTag
	value uint64
	at    addr.Linked // of the value
}

// Dynamic reads the dynamic segment. It is empty for a static program.
func (f *File) Dynamic() Dynamic {
	var d Dynamic
	if s, ok := f.Segment(elf.PT_INTERP); ok {
		d.Interp = string(CString(f.slice(s.Offset, s.FileSize), 0, maxPathList))
	}
	names := f.DynamicStrings()
	budget := len(names) + maxPathList // Forged entries may all point at one long string, so the total is bounded.
	name := func(at uint64) string {
		s := CString(names, at, min(budget, maxPathList))
		budget -= len(s)
		return string(s)
	}
	for _, e := range f.dynamicEntries() {
		switch e.tag {
		case elf.DT_SONAME:
			d.SOName = name(e.value)
		case elf.DT_NEEDED:
			d.Needed = append(d.Needed, name(e.value))
		case elf.DT_RPATH:
			d.RPath = append(d.RPath, strings.Split(name(e.value), ":")...)
		case elf.DT_RUNPATH:
			d.RunPath = append(d.RunPath, strings.Split(name(e.value), ":")...)
		case elf.DT_FLAGS_1:
			d.Flags1 = elf.DynFlag1(e.value)
		}
	}
	return d
}

// DynamicTag returns the value of the first dynamic entry with a tag, and the
// address at which that value is stored.
func (f *File) DynamicTag(t elf.DynTag) (value uint64, at addr.Linked, ok bool) {
	for _, e := range f.dynamicEntries() {
		if e.tag == t {
			return e.value, e.at, true
		}
	}
	return 0, 0, false
}

// RelocatesCode reports whether the loader writes to the file's code.
func (f *File) RelocatesCode() bool {
	flags, _, _ := f.DynamicTag(elf.DT_FLAGS)
	_, _, marked := f.DynamicTag(elf.DT_TEXTREL)
	return marked || elf.DynFlag(flags)&elf.DF_TEXTREL != 0
}

func (f *File) dynamicEntries() []dynamicEntry {
	return f.dynamic.Get(func() (entries []dynamicEntry) {
		s, ok := f.Segment(elf.PT_DYNAMIC)
		// A debug file may keep the segment, but its section is then NOBITS.
		if !ok || len(f.Sections) > 0 && f.sectionOfType(elf.SHT_DYNAMIC) == nil {
			return nil
		}
		c := f.Cursor(f.slice(s.Offset, s.FileSize))
		for len(entries) < maxDynamicEntries {
			e := dynamicEntry{tag: elf.DynTag(f.word(&c))}
			e.at, e.value = s.Addr+addr.Linked(c.Pos()), f.word(&c)
			if e.tag == elf.DT_NULL || c.Err() != nil {
				break
			}
			entries = append(entries, e)
		}
		return entries
	})
}

// dynamicData returns the bytes from where a tag points to the end of that segment.
func (f *File) dynamicData(t elf.DynTag) []byte {
	if at, _, ok := f.DynamicTag(t); ok {
		return f.At(addr.Linked(at))
	}
	return nil
}

// dynamicTable returns the table whose address and size two tags give.
func (f *File) dynamicTable(at, size elf.DynTag) []byte {
	data := f.dynamicData(at)
	n, _, _ := f.DynamicTag(size)
	return data[:min(n, uint64(len(data)))]
}

// DynamicStrings returns the table of the dynamic symbols' names.
func (f *File) DynamicStrings() []byte { return f.dynamicTable(elf.DT_STRTAB, elf.DT_STRSZ) }

// dynamicSymbolCount works out the size of .dynsym without section headers.
// Nothing states it; it follows from the hash tables.
func (f *File) dynamicSymbolCount() uint64 {
	if data := f.dynamicData(elf.DT_HASH); data != nil {
		c := f.Cursor(data)
		c.Skip(4)
		return uint64(c.U32())
	}
	c := f.Cursor(f.dynamicData(elf.DT_GNU_HASH))
	buckets, firstHashed, bloomWords := c.U32(), uint64(c.U32()), uint64(c.U32())
	c.Skip(4 + bloomWords*uint64(f.AddrSize))
	var last uint64
	for i := uint32(0); i < buckets && c.Len() > 0; i++ {
		last = max(last, uint64(c.U32()))
	}
	if last < firstHashed {
		return firstHashed
	}
	// The low bit of a hash marks the end of its chain.
	for c.Skip(4 * (last - firstHashed)); c.U32()&1 == 0 && c.Len() > 0; {
		last++
	}
	return last + 1
}

// versionNames maps the indexes in .gnu.version to names, both those that the
// file defines and those that it needs (LSB Core, "Symbol Versioning").
func (f *File) versionNames(names []byte) map[uint16]string {
	const maxVersions, maxName = 1 << 15, 1024
	versions := map[uint16]string{}
	c := f.Cursor(f.dynamicData(elf.DT_VERDEF))
	for at, n := uint64(0), 0; c.Len() > 0 && n < maxVersions; n++ {
		c.Skip(4) // vd_version, vd_flags
		index := c.U16()
		c.Skip(6) // vd_cnt, vd_hash
		aux, next := uint64(c.U32()), uint64(c.U32())
		c.Seek(at + aux)
		versions[index] = string(CString(names, uint64(c.U32()), maxName))
		if next == 0 {
			break
		}
		at += next
		c.Seek(at)
	}
	c = f.Cursor(f.dynamicData(elf.DT_VERNEED))
	for at, n := uint64(0), 0; c.Len() > 0 && n < maxVersions; n++ {
		c.Skip(2) // vn_version
		count := c.U16()
		c.Skip(4) // vn_file
		aux, next := at+uint64(c.U32()), uint64(c.U32())
		for ; count > 0 && n < maxVersions; count, n = count-1, n+1 {
			c.Seek(aux + 6) // past vna_hash, vna_flags
			index := c.U16()
			versions[index] = string(CString(names, uint64(c.U32()), maxName))
			aux += uint64(c.U32())
		}
		if next == 0 {
			break
		}
		at += next
		c.Seek(at)
	}
	delete(versions, 0) // local
	delete(versions, 1) // global: its "name" is the file's
	return versions
}

// CString returns the string at an offset in a table. It is empty if it lies
// outside, or does not end within limit bytes.
func CString(table []byte, at uint64, limit int) []byte {
	if at >= uint64(len(table)) {
		return nil
	}
	rest := table[at:]
	return rest[:max(0, bytes.IndexByte(rest[:min(len(rest), limit)], 0))]
}
