package elffile

import (
	"debug/elf"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Note types. Each owner numbers its own.
const (
	noteBuildID = 3 // of "GNU"
	noteUSDT    = 3 // of "stapsdt"
)

// eachNote calls visit with the contents of the notes of one owner and type,
// until it returns false. The error is the first damage that was passed over.
func (f *File) eachNote(owner string, kind uint32, visit func([]byte) bool) (err error) {
	budget := len(f.data) // Forged headers may all point at the same bytes, so the total is bounded.
	read := func(data []byte, align uint64) bool {
		if align != 8 {
			align = 4
		}
		c := f.Cursor(data)
		for c.Len() >= 12 {
			nameSize, size, t := uint64(c.U32()), uint64(c.U32()), c.U32()
			name := c.Bytes(nameSize)
			skipPadding(&c, align)
			contents := c.Bytes(size)
			skipPadding(&c, align)
			if c.Err() == nil && t == kind && string(name) == owner+"\x00" && !visit(contents) {
				return false
			}
		}
		if err == nil {
			err = c.Err()
		}
		budget -= len(data)
		return budget >= 0
	}
	// A debug file's segments point at the wrong bytes, so sections come first.
	for _, s := range f.Sections {
		if s.Type == elf.SHT_NOTE && !read(f.slice(s.Offset, s.stored), s.align) {
			return err
		}
	}
	for _, s := range f.Segments {
		if len(f.Sections) == 0 && s.Type == elf.PT_NOTE && !read(f.slice(s.Offset, s.FileSize), s.Align) {
			return err
		}
	}
	return err
}

// skipPadding moves to a multiple of align, or to the end.
func skipPadding(c *wire.Cursor, align uint64) {
	c.Skip(min(-uint64(c.Pos())&(align-1), uint64(c.Len())))
}

// findNote returns the contents of the first readable note of an owner and type.
func (f *File) findNote(owner string, kind uint32) (contents []byte) {
	_ = f.eachNote(owner, kind, func(data []byte) bool { // A damaged note is an absent one.
		contents = data
		return false
	})
	return contents
}

// USDT is one site of a statically defined probe.
type USDT struct {
	Provider, Name string
	Args           string // in the assembler's syntax, as in "-4@%edi 8@8(%rsp)"
	Addr           addr.Linked
	Semaphore      addr.Linked // 0 if the probe has none
}

// USDT returns the sites that the file's SystemTap notes describe. With an
// error come the sites that could be read.
func (f *File) USDT() ([]USDT, error) {
	var base *Section
	for _, s := range f.Sections {
		if s.Name == ".stapsdt.base" {
			base = s
		}
	}
	var sites []USDT
	var bad error
	err := f.eachNote("stapsdt", noteUSDT, func(data []byte) bool {
		c := f.Cursor(data)
		at, notedBase, semaphore := addr.Linked(f.word(&c)), addr.Linked(f.word(&c)), addr.Linked(f.word(&c))
		site := USDT{Provider: string(c.CString()), Name: string(c.CString()), Args: strings.TrimSpace(string(c.CString()))}
		if c.Err() != nil {
			bad = c.Err()
			return true
		}
		if at == 0 {
			return true // The linker discarded the function.
		}
		// Prelinking moves sections but leaves notes as they are.
		var moved addr.Linked
		if base != nil && notedBase != 0 {
			moved = base.Addr - notedBase
		}
		site.Addr = at + moved
		if semaphore != 0 {
			site.Semaphore = semaphore + moved
		}
		sites = append(sites, site)
		return true
	})
	if bad != nil {
		err = bad
	}
	if err != nil {
		return sites, f.damaged("cannot read a note: %w", err)
	}
	return sites, nil
}
