package locspec

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// maxSuggestions is the most alternatives that one module offers.
const maxSuggestions = 3

// Suggest returns what a location that was not found may have meant, each as
// it would be typed and with where it is.
func (f *Finder) Suggest(p *spec.Probe) []string {
	l := &p.Location
	switch {
	case l.Kind == spec.AtUSDT:
		return f.suggestUSDT(l)
	case l.Glob:
		return nil
	case l.Kind == spec.AtLine && l.File == "":
		if files := f.suggestFiles(l.Name); len(files) > 0 {
			return files
		}
	}
	// The function may exist, but in another file or scope, or with other parameters.
	name, _ := splitSignature(l.Name)
	for _, wider := range []string{name, withoutGenerics(name), baseName(name), name[strings.LastIndexByte(name, '.')+1:]} {
		if found := f.describeFunctions(wider, name); len(found) > 0 {
			return found
		}
	}
	var found []string
	for _, near := range text.Nearest(baseName(name), f.functionNames, maxSuggestions) {
		found = append(found, f.describeFunctions(near, name)...)
	}
	return found[:min(len(found), maxSuggestions)]
}

func (f *Finder) functionNames(yield func(string) bool) {
	offer := func(name string) bool {
		_, inPackage, _ := strings.Cut(path.Base(name), ".")
		return yield(baseName(name)) && (inPackage == "" || yield(path.Base(name)))
	}
	for _, s := range f.Module.Symbols() {
		if s.IsFunc() && !offer(f.Module.SymbolName(&s)) {
			return
		}
	}
	if d := f.Module.DWARF(); d != nil {
		d.FunctionNames()(offer)
	} else if t := f.Module.GoTable(); t != nil {
		for fn := range t.Funcs() {
			if !offer(fn.Name) {
				return
			}
		}
	}
}

// describeFunctions lists the functions with a name, first those that start as typed does.
func (f *Finder) describeFunctions(base, typed string) []string {
	all := f.matches(newMatcher(&spec.Location{Name: base}))
	if glob, err := spec.Parse("*." + base); len(all) == 0 && err == nil && f.Module.GoTable() != nil {
		all = f.instances(glob) // A Go function without its package or receiver.
	}
	shared := func(c instance) (n int) {
		for name := strings.TrimPrefix(c.name, "<"); n < min(len(name), len(typed)) && name[n] == typed[n]; {
			n++
		}
		return n
	}
	all = slices.DeleteFunc(all, f.isWrapper)
	slices.SortStableFunc(all, func(a, b instance) int {
		return cmp.Or(shared(b)-shared(a), int(b.fit-a.fit), a.decl.Line-b.decl.Line)
	})
	var found []string
	for _, c := range all {
		description := c.name
		if params, ok := demangle.Params(c.symbol); ok {
			description = `"` + withoutDefaults(c.name+params) + `"`
		}
		if c.decl.Line > 0 {
			description += fmt.Sprintf(" (%s:%d)", path.Base(c.decl.File), c.decl.Line)
		}
		if !slices.Contains(found, description) && len(found) < maxSuggestions {
			found = append(found, description)
		}
	}
	return found
}

func (f *Finder) suggestFiles(name string) []string {
	var bases []string
	for _, file := range f.files() {
		bases = append(bases, path.Base(file))
	}
	return text.Nearest(path.Base(name), slices.Values(bases), maxSuggestions)
}

func (f *Finder) suggestUSDT(l *spec.Location) []string {
	probes, _ := f.Module.ELF().USDT() // Damage was reported by Find.
	var names, found []string
	for _, u := range probes {
		names = append(names, u.Name)
	}
	for _, near := range text.Nearest(l.Name, slices.Values(names), maxSuggestions) {
		found = append(found, "usdt:"+probes[slices.Index(names, near)].Provider+":"+near)
	}
	return found
}

// Discarded reports whether a function was compiled, but has no code in the
// module: the linker dropped it, or the compiler left nothing of it.
func (f *Finder) Discarded(name string) bool { return f.definition(name).Valid() }
