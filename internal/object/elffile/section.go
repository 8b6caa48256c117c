package elffile

import (
	"debug/elf"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Section is a section header, and the way to its contents.
type Section struct {
	Name       string
	Type       elf.SectionType
	Flags      elf.SectionFlag
	Addr       addr.Linked
	Offset     addr.Offset
	Size       uint64 // once inflated
	Link, Info uint32

	file          *File
	align, stored uint64
	packed        *packed // nil unless the section is compressed
}

// Section returns the first section of that name with contents in the file, or
// nil. Asked for .debug_x, it also finds the older compressed form, .zdebug_x.
func (f *File) Section(name string) *Section {
	for _, s := range f.Sections {
		if s.Type != elf.SHT_NOBITS && (s.Name == name || s.isZdebug() && name == "."+s.Name[2:]) {
			return s
		}
	}
	return nil
}

// HasDWARF reports whether the file itself holds debug information.
func (f *File) HasDWARF() bool {
	s := f.Section(".debug_info")
	return s != nil && s.stored > 0 && !f.isUnlinked()
}

// Data returns the section's contents, inflated. A nil section is empty.
func (s *Section) Data() ([]byte, error) {
	if s == nil {
		return nil, nil
	}
	return s.Prefix(s.Size)
}

// Prefix returns at least the first n bytes of the contents, or all if there
// are fewer, and inflates little more than that. Every result has the same
// backing array. With an error comes whatever precedes the damage.
func (s *Section) Prefix(n uint64) ([]byte, error) {
	switch {
	case s == nil || s.Type == elf.SHT_NOBITS:
		return nil, nil
	case s.packed != nil:
		return s.inflate(min(n, s.Size))
	}
	data := s.file.slice(s.Offset, s.Size)
	if uint64(len(data)) < min(n, s.Size) {
		return data, s.file.cut("section " + s.Name)
	}
	return data, nil
}

// intact returns the contents up to any damage, for readers of tables that
// answer a damaged file with fewer entries.
func (s *Section) intact() []byte {
	data, _ := s.Data()
	return data
}

func (s *Section) isZdebug() bool { return strings.HasPrefix(s.Name, ".zdebug_") }

func (s *Section) isCode() bool {
	const code = elf.SHF_ALLOC | elf.SHF_EXECINSTR
	return s.Flags&code == code
}

func (s *Section) span() addr.Range {
	return addr.Range{Start: s.Addr, End: s.Addr + addr.Linked(s.Size)}
}

// sectionAt returns the section with an index, or nil.
func (f *File) sectionAt(index uint32) *Section {
	if index == 0 || uint64(index) >= uint64(len(f.Sections)) {
		return nil
	}
	return f.Sections[index]
}

func (f *File) sectionOfType(t elf.SectionType) *Section {
	for _, s := range f.Sections {
		if s.Type == t {
			return s
		}
	}
	return nil
}
