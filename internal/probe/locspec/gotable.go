package locspec

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/gotab"
)

// fromGoNames finds the copies of Go functions through the runtime's table of
// names, and reads debug information only for the functions that hold them.
func (f *Finder) fromGoNames(m *matcher) (all []instance) {
	t, word := f.Module.GoTable(), m.word
	if t == nil || !isGoName(m.location.Name) {
		return nil
	}
	if scopes := m.dots.scopes; !m.location.Glob && len(scopes) > 0 {
		word = scopes[len(scopes)-1].base
	}
	if word == "" {
		return nil
	}
	var dies []debuginfo.DIE
	// Before Go 1.21 the table leaves out type arguments.
	for _, fn := range t.Holding(word, func(name string) bool {
		return strings.Contains(name, "[...]") || m.fit(name, "", debuginfo.DIE{}) != noFit
	}) {
		var sub debuginfo.DIE
		if !f.NamesOnly {
			sub = f.Module.DWARF().FunctionAt(fn.Entry)
		}
		if sub.Valid() {
			dies = appendCopies(dies, sub)
		} else {
			all = f.appendFromGoTable(all, m, fn)
		}
	}
	all = append(all, fromDWARF(m, slices.DeleteFunc(dies, func(die debuginfo.DIE) bool { return !strings.Contains(die.Name(), word) }))...)
	for i := range all {
		if c := &all[i]; c.form == Entry && (c.decl.Line > 0 || f.NamesOnly) {
			c.symbol, c.complete = c.name, true
		}
	}
	return all
}

// appendCopies appends a function and the copies inlined into it, each before those inside it.
func appendCopies(dst []debuginfo.DIE, sub debuginfo.DIE) []debuginfo.DIE {
	dst = append(dst, sub)
	for die, function := range sub.Descendants {
		if die.Tag() == dwarf.TagInlinedSubroutine && function == sub {
			dst = append(dst, die)
		}
	}
	return dst
}

// appendFromGoTable appends what matches of a function and the copies inlined
// into it, without debug information.
func (f *Finder) appendFromGoTable(all []instance, m *matcher, fn gotab.Func) []instance {
	if fit := m.fit(fn.Name, "", debuginfo.DIE{}); fit != noFit && fn.File != "" {
		all = append(all, instance{name: fn.Name, fit: fit, entry: fn.Entry, decl: debuginfo.Position{File: fn.File, Line: fn.StartLine}})
	}
	t := f.Module.GoTable()
	inlines := t.Inlines(fn)
	for _, in := range inlines {
		c := instance{name: in.Name, fit: m.fit(in.Name, "", debuginfo.DIE{}), form: Inlined, ranges: in.Ranges, caller: fn.Name}
		if c.fit == noFit || len(in.Ranges) == 0 {
			continue
		}
		c.entry, c.call, c.decl.Line = in.Ranges[0].Start, debuginfo.Position{File: in.CallFile, Line: in.CallLine}, in.StartLine
		if in.Parent >= 0 {
			c.caller = inlines[in.Parent].Name
		}
		for _, frame := range t.Frames(nil, c.entry) {
			if frame.Func == in.Name {
				c.decl.File = frame.File
			}
		}
		all = append(all, c)
	}
	return all
}
