package module

import (
	"debug/elf"
	"fmt"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

func (m *Module) findSeparate() *elffile.File {
	if m.bin.HasDWARF() {
		return nil
	}
	f := m.keep(m.locate.Debug(m.bin))
	if f != nil {
		m.noteError(f.Damage())
	}
	return f
}

// DebugELF returns the file that holds the DWARF, which may be the binary
// itself, or nil.
func (m *Module) DebugELF() *elffile.File {
	if m.bin.HasDWARF() {
		return m.bin
	}
	if f := m.separate(); f != nil && f.HasDWARF() {
		return f
	}
	return nil
}

// DWARF returns the debug information, or nil if there is none.
func (m *Module) DWARF() *debuginfo.Data { return m.dwarf() }

func (m *Module) openDWARF() *debuginfo.Data {
	f := m.DebugELF()
	if f == nil {
		return nil
	}
	if f.Type == elf.ET_REL {
		m.note(f.Path + " has not been linked, so its debug information has no addresses yet; use the program or library")
		return nil
	}
	// A debug file keeps the section headers that its binary may have lost.
	code := f.Code()
	if len(code) == 0 {
		code = m.bin.Code()
	}
	return debuginfo.New(debuginfo.Config{
		Main:      sections(f),
		BigEndian: f.BigEndian,
		Code:      code,
		Alt:       func() debuginfo.Source { return sections(m.keep(m.locate.Alt(f))) },
		Package:   func() debuginfo.Source { return sections(m.keep(m.locate.DWP(m.bin))) },
		DWO: func(compDir, name string, accept func(debuginfo.Source) bool) {
			m.keep(m.locate.DWO(m.bin, compDir, name, func(dwo *elffile.File) bool { return accept(sections(dwo)) }))
		},
		IsFragment: func(a addr.Linked) bool {
			s, _ := m.SymbolFor(a)
			return s.Addr == a && (strings.Contains(s.Name, ".__part.") || strings.HasSuffix(s.Name, ".cold") || strings.HasSuffix(s.Name, ".eh"))
		},
		Damaged: func(err error) {
			m.note(fmt.Sprintf("the debug information in %s is damaged, so some names are missing: %v", f.Path, err))
		},
	})
}

// sections returns the debug sections of f, or nil if f is.
func sections(f *elffile.File) debuginfo.Source {
	if f == nil {
		return nil
	}
	return func(name string) (found []debuginfo.Section) {
		for _, s := range f.Sections {
			old, isOld := strings.CutPrefix(s.Name, ".z")
			if s.Type != elf.SHT_NOBITS && (s.Name == name || isOld && old == name[1:]) {
				found = append(found, s)
			}
		}
		return found
	}
}
