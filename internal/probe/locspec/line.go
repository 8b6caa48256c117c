package locspec

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Source is a source file, or one function in it, with the lines that have code.
type Source struct {
	File string
	// Function and Start, its first line, are set for a function.
	Function string
	Start    int
	// Lines has the addresses where each line's statements start.
	Lines map[int][]addr.Linked
}

// Sources returns the files that a location's name ends, or else the functions
// that it names. It ignores the line.
func (f *Finder) Sources(p *spec.Probe) []Source {
	l := &p.Location
	if l.File == "" {
		if files := f.fileSources(l.Name); len(files) > 0 {
			return files
		}
	}
	var sources []Source
	for _, c := range f.instances(p) {
		if c.decl.Line == 0 || hasSuffix(c.suffix, "cold") { // A cold part has its function's lines.
			continue
		}
		i := slices.IndexFunc(sources, func(s Source) bool { return s.File == c.decl.File && s.Start == c.decl.Line })
		if i < 0 {
			i = len(sources)
			sources = append(sources, Source{strings.Clone(c.decl.File), c.name, c.decl.Line, map[int][]addr.Linked{}})
		}
		f.addLines(&sources[i], c)
	}
	return sources
}

func (f *Finder) fileSources(name string) []Source {
	byFile := map[string]Source{}
	matches := map[string]bool{}
	add := func(file string, line int, at addr.Linked) {
		match := grow.Entry(&matches, file, func() bool { return fileMatches(name, file) })
		if !match || line == 0 {
			return
		}
		if _, ok := byFile[file]; !ok {
			byFile[file] = Source{File: strings.Clone(file), Lines: map[int][]addr.Linked{}}
		}
		byFile[file].Lines[line] = append(byFile[file].Lines[line], at)
	}
	if d := f.Module.DWARF(); d != nil {
		for _, unit := range d.UnitsWithFile(func(file string) bool { return fileMatches(name, file) }) {
			for row := range unit.Rows() {
				if row.IsStmt && !row.EndSequence {
					add(row.File, row.Line, row.Addr)
				}
			}
		}
	} else if t := f.Module.GoTable(); t != nil {
		for fn := range t.Funcs() {
			for _, row := range t.Lines(fn) {
				add(row.File, row.Line, row.Start)
			}
		}
	}
	var sources []Source
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		sources = append(sources, byFile[file])
	}
	return sources
}

// addLines adds the lines of one copy of a function, without those of the
// functions that were inlined into it.
func (f *Finder) addLines(s *Source, c instance) {
	add := func(file string, line int, at addr.Linked) {
		if file == s.File && line >= s.Start {
			s.Lines[line] = append(s.Lines[line], at)
		}
	}
	if fn, ok := f.Module.GoFunc(c.entry); ok && !c.die.Valid() {
		t := f.Module.GoTable()
		for _, row := range t.Lines(fn) {
			if frames := t.Frames(nil, row.Start); len(frames) > 0 && frames[0].Func == c.name {
				add(row.File, row.Line, row.Start)
			}
		}
		return
	}
	if !c.die.Valid() { // assembly
		if unit, body := f.Module.DWARF().UnitAt(c.entry), f.BodyAt(c.entry); unit != nil && body != nil {
			for _, row := range unit.RowsIn(body.Ranges) {
				add(row.File, row.Line, row.Addr)
			}
			return
		}
	}
	if sub := f.Module.DWARF().FunctionAt(c.entry); sub.Valid() {
		fn := f.newFunctionLines(sub)
		for _, row := range fn.rows {
			if row.IsStmt && row.File == s.File && row.Line >= s.Start && fn.owner(row).Decl() == c.decl {
				add(row.File, row.Line, row.Addr)
			}
		}
	}
}

func (f *Finder) findLine(found *Found, p *spec.Probe) error {
	l := &p.Location
	sources := f.Sources(p)
	if len(sources) > 0 && sources[0].Function != "" && l.Line == 0 {
		return f.findEntries(found, p)
	}
	for _, s := range sources {
		found.Places = append(found.Places, f.placesOf(s, s.Start+l.Line)...)
	}
	if len(found.Places) == 0 && len(sources) > 0 {
		return f.noCode(l, sources[0])
	}
	return nil
}

func (f *Finder) placesOf(s Source, line int) (places []Place) {
	seen := map[addr.Linked]bool{}
	for _, a := range s.Lines[line] {
		if body := f.BodyAt(a); body != nil && grow.Add(&seen, body.Entry) {
			places = append(places, f.linePlaces(body, s.File, line)...)
		}
	}
	return places
}

func (f *Finder) noCode(l *spec.Location, s Source) error {
	lines := slices.Sorted(maps.Keys(s.Lines))
	i, _ := slices.BinarySearch(lines, s.Start+l.Line)
	slices.Reverse(lines[:i])
	var near []string
	for _, side := range [][]int{lines[:i], lines[i:]} {
		if j := slices.IndexFunc(side, func(line int) bool { return len(f.placesOf(s, line)) > 0 }); j >= 0 {
			near = append(near, strconv.Itoa(side[j]-s.Start))
		}
	}
	where := fmt.Sprintf("%s:%d", l.Name, l.Line)
	if s.Function != "" {
		where += fmt.Sprintf(" (%s:%d)", path.Base(s.File), s.Start+l.Line)
	}
	if len(near) == 0 {
		return fmt.Errorf("%s has no code, nor has any line near it", where)
	}
	why := "has no code"
	if line := s.Start + l.Line; s.Lines[line] == nil && f.hasRow(s.File, line) {
		why = "has no code that the compiler marked as a statement"
	}
	return fmt.Errorf("%s %s; nearest lines: %s", where, why, strings.Join(near, ", "))
}

func (f *Finder) hasRow(file string, line int) bool {
	if d := f.Module.DWARF(); d != nil {
		for _, unit := range d.UnitsWithFile(func(name string) bool { return name == file }) {
			for row := range unit.Rows() {
				if row.Line == line && row.File == file && !row.EndSequence {
					return true
				}
			}
		}
	}
	return false
}

// files returns the paths of the module's source files. They may repeat.
func (f *Finder) files() []string {
	var files []string
	if d := f.Module.DWARF(); d != nil {
		for u := range d.Units() {
			files = append(files, u.Files()...)
		}
	} else if t := f.Module.GoTable(); t != nil {
		for fn := range t.Funcs() {
			files = append(files, fn.File)
		}
	}
	return files
}
