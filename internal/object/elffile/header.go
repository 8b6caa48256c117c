package elffile

import (
	"cmp"
	"debug/elf"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

const (
	// manySegments, in e_phnum, says that section 0 holds the real count (PN_XNUM).
	manySegments = 0xffff
	// Limits on what is read. Linked files have tens of each.
	maxSegments    = 1 << 20
	maxSections    = 1 << 20
	maxSectionName = 4096
)

// headerTable says where the program or section headers are.
type headerTable struct{ offset, entrySize, count uint64 }

// entry returns a cursor at the i'th header.
func (t headerTable) entry(f *File, i uint64) wire.Cursor {
	return f.Cursor(f.slice(addr.Offset(t.offset+i*t.entrySize), t.entrySize))
}

func (t headerTable) fits(f *File) bool {
	return uint64(len(f.slice(addr.Offset(t.offset), t.count*t.entrySize))) == t.count*t.entrySize
}

func (f *File) readHeaders() error {
	if len(f.data) < elf.EI_NIDENT {
		return f.cut("the ELF header")
	}
	class, order := elf.Class(f.data[elf.EI_CLASS]), elf.Data(f.data[elf.EI_DATA])
	if class != elf.ELFCLASS32 && class != elf.ELFCLASS64 || order != elf.ELFDATA2LSB && order != elf.ELFDATA2MSB {
		return f.damaged("unknown ELF class %d or byte order %d", class, order)
	}
	f.AddrSize, f.BigEndian = 4*int(class), order == elf.ELFDATA2MSB

	var segments, sections headerTable
	c := f.Cursor(f.data)
	c.Skip(elf.EI_NIDENT)
	f.Type, f.Arch = elf.Type(c.U16()), addr.Arch(c.U16())
	c.Skip(4) // e_version
	f.Entry = addr.Linked(f.word(&c))
	segments.offset, sections.offset = f.word(&c), f.word(&c)
	c.Skip(6) // e_flags, e_ehsize
	segments.entrySize, segments.count = uint64(c.U16()), uint64(c.U16())
	sections.entrySize, sections.count = uint64(c.U16()), uint64(c.U16())
	names := uint32(c.U16())
	if c.Err() != nil {
		return f.cut("the ELF header")
	}

	if sections.offset != 0 {
		var first Section // holds the counts that overflow the file header
		f.readSection(&first, sections.entry(f, 0))
		sections.count = cmp.Or(sections.count, first.Size)
		if names == uint32(elf.SHN_XINDEX) {
			names = first.Link
		}
		if segments.count == manySegments {
			segments.count = uint64(first.Info)
		}
		f.damage = f.readSections(sections, names)
	}
	if err := f.readSegments(segments); err != nil {
		return err
	}
	if len(f.Segments) == 0 {
		return f.damage // There is nothing to fall back on.
	}
	return nil
}

// word reads an address or a size.
func (f *File) word(c *wire.Cursor) uint64 {
	if f.AddrSize == 8 {
		return c.U64()
	}
	return uint64(c.U32())
}

func (f *File) readSegments(t headerTable) error {
	switch {
	case t.count == 0:
		return nil
	case t.count > maxSegments || t.entrySize < uint64(8+6*f.AddrSize):
		return f.damaged("it claims %d program headers of %d bytes", t.count, t.entrySize)
	case !t.fits(f):
		return f.cut("the program headers")
	}
	f.Segments = make([]Segment, t.count)
	for i := range f.Segments {
		s, c := &f.Segments[i], t.entry(f, uint64(i))
		s.Type = elf.ProgType(c.U32())
		if f.AddrSize == 8 {
			s.Flags = elf.ProgFlag(c.U32())
		}
		s.Offset, s.Addr = addr.Offset(f.word(&c)), addr.Linked(f.word(&c))
		f.word(&c) // p_paddr
		s.FileSize, s.MemSize = f.word(&c), f.word(&c)
		if f.AddrSize == 4 {
			s.Flags = elf.ProgFlag(c.U32())
		}
		s.Align = f.word(&c)
		if len(f.Sections) == 0 && f.damage == nil && s.Type == elf.PT_LOAD && uint64(len(f.slice(s.Offset, s.FileSize))) < s.FileSize {
			f.damage = f.cut("all its segments")
		}
	}
	return nil
}

func (f *File) readSections(t headerTable, namesIndex uint32) error {
	switch {
	case t.count > maxSections || t.entrySize < uint64(16+6*f.AddrSize):
		return f.damaged("it claims %d section headers of %d bytes", t.count, t.entrySize)
	case !t.fits(f):
		return f.cut("the section headers")
	}
	var names string
	if namesIndex != 0 && uint64(namesIndex) < t.count {
		var s Section
		f.readSection(&s, t.entry(f, uint64(namesIndex)))
		names = string(f.slice(s.Offset, s.Size))
	}
	all := make([]Section, t.count)
	f.Sections = make([]*Section, t.count)
	for i := range all {
		s := &all[i]
		if at := f.readSection(s, t.entry(f, uint64(i))); uint64(at) < uint64(len(names)) {
			rest := names[at:]
			s.Name, _, _ = strings.Cut(rest[:min(len(rest), maxSectionName)], "\x00")
		}
		s.readCompressionHeader()
		f.Sections[i] = s
	}
	if t.count > 1 && namesIndex != 0 && names == "" {
		return f.damaged("its section names are missing")
	}
	return nil
}

// readSection fills s from a section header, and returns the offset of its name.
func (f *File) readSection(s *Section, c wire.Cursor) uint32 {
	name := c.U32()
	s.file = f
	s.Type, s.Flags = elf.SectionType(c.U32()), elf.SectionFlag(f.word(&c))
	s.Addr, s.Offset, s.Size = addr.Linked(f.word(&c)), addr.Offset(f.word(&c)), f.word(&c)
	s.Link, s.Info = c.U32(), c.U32()
	s.align = f.word(&c)
	s.stored = s.Size
	return name
}
