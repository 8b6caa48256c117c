package locspec

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// instance is one copy of a function: out of line, or inlined.
type instance struct {
	name    string
	symbol  string
	suffix  string // of the symbol of a clone or a part
	version string
	fit     fit
	form    Form // Entry, Inlined or Indirect
	entry   addr.Linked
	die     debuginfo.DIE // zero without debug information
	decl    debuginfo.Position
	// complete says that the other sources have nothing to add.
	complete bool

	// For an inlined copy.
	ranges []addr.Range
	caller string
	call   debuginfo.Position
}

// findEntries finds where each call of the matching functions starts.
func (f *Finder) findEntries(found *Found, p *spec.Probe) error {
	all := f.instances(p)
	copies := f.oncePerCall(all, p.Location.Name)
	if p.Location.Glob && slices.ContainsFunc(copies, func(c instance) bool { return !f.isWrapper(c) }) {
		copies = slices.DeleteFunc(copies, f.isWrapper)
	}
	var shared []string
	found.Places = make([]Place, 0, len(copies))
	for _, c := range copies {
		if c.form == Inlined {
			if p.Return { // It has none, so it does not matter where it starts.
				found.Places = append(found.Places, f.inlinedPlace(c, c.entry, 0, nil))
			}
			continue
		}
		at := f.entryPlace(c)
		if !p.Location.Glob {
			found.Notes = append(found.Notes, f.checkFolding(&at)...)
			if f.isWrapper(c) {
				found.Notes = append(found.Notes, c.name+" is a wrapper that Go made for calls through an interface or a value; direct calls do not pass it")
			}
		} else if len(f.sharers(&at)) > 0 {
			shared = append(shared, c.name)
		}
		found.Places = append(found.Places, at)
	}
	if len(shared) > 0 {
		found.Notes = append(found.Notes, fmt.Sprintf("%d of the matches, such as %s, share their code with other functions "+
			"(aliases, or folded by the linker), whose calls are shown under their names", len(shared), shared[0]))
	}
	if inlined := slices.DeleteFunc(copies, func(c instance) bool { return c.form != Inlined }); !p.Return && len(inlined) > 0 {
		found.Places = append(found.Places, f.inlinedPlaces(inlined, all)...)
	}
	return nil
}

func (f *Finder) entryPlace(c instance) Place {
	at := Place{Form: c.form, Symbol: c.symbol}
	at.PC, at.AtEntry, at.Function, at.Clone = c.entry, true, c.die, changesABI(c.suffix)
	at.Schema.Function, at.Schema.File, at.Schema.Line = c.name, strings.Clone(c.decl.File), c.decl.Line
	if hasSuffix(c.suffix, "cold") { // Asked for by its symbol: the middle of a function.
		return f.exactPlace(c.entry)
	}
	return at
}

// EntryAt returns the place for calls of the function that starts at an address,
// under the name given.
func (f *Finder) EntryAt(a addr.Linked, name string, p *spec.Probe) Place {
	c := instance{name: name, entry: a}
	f.describe(&c)
	at := f.entryPlace(c)
	f.finish(&at, p)
	return at
}

// matches returns every copy of the functions that fit a name at all.
func (f *Finder) matches(m *matcher) []instance {
	if found := f.fromGoNames(m); len(found) > 0 {
		return f.merge(found)
	}
	if f.Module.DWARF() != nil {
		return f.merge(append(fromDWARF(m, f.candidates(m)), f.fromSymbols(m)...))
	}
	var all []instance
	if t := f.Module.GoTable(); t != nil {
		for fn := range t.Funcs() {
			all = f.appendFromGoTable(all, m, fn)
		}
	}
	return f.merge(append(all, f.fromSymbols(m)...))
}

// instances returns every copy of the functions that best fit a location.
func (f *Finder) instances(p *spec.Probe) []instance {
	l := &p.Location
	m := newMatcher(l)
	all := f.matches(m)
	if l.File != "" {
		version := strings.TrimPrefix(l.File, "@")
		all = slices.DeleteFunc(all, func(c instance) bool { return !fileMatches(l.File, c.decl.File) && c.version != version })
	}
	best := noFit
	for _, c := range all {
		best = max(best, c.fit)
	}
	all = slices.DeleteFunc(all, func(c instance) bool { return c.fit != best })
	// A method of the same name, or a header's inline wrapper, must not hide the
	// library function that the file calls.
	defined := slices.ContainsFunc(all, func(c instance) bool { return c.fit == wholeFit && c.form != Inlined })
	if !defined && p.Object == "" && l.File == "" && f.imports(m) {
		return nil
	}
	return all
}

func (f *Finder) imports(m *matcher) bool {
	hint := symbolHint(m)
	return !m.location.Glob && slices.ContainsFunc(f.Module.ELF().DynamicSymbols(), func(s elffile.Symbol) bool {
		return !s.Defined() && strings.Contains(s.Name, hint) && m.fit(demangle.Name(s.Name), s.Name, debuginfo.DIE{}) == wholeFit
	})
}

func (f *Finder) fromSymbols(m *matcher) []instance {
	var all []instance
	symbols := f.Module.SymbolsContaining(symbolHint(m))
	for i := range symbols {
		s := &symbols[i]
		if !f.isCode(s) || !s.IsFunc() && (m.location.Glob || s.Name != m.location.Name) {
			continue
		}
		if _, isGo := f.Module.GoFunc(s.Addr); isGo && s.Name != m.location.Name {
			continue // Go's own tables have its functions, under their true names.
		}
		c := instance{name: f.Module.SymbolName(s), symbol: s.Name, version: s.Version, entry: s.Addr}
		c.decl.File = s.File
		if s.Type == elf.STT_GNU_IFUNC {
			c.form = Indirect
		}
		if c.fit = m.fit(c.name, s.Name, debuginfo.DIE{}); c.fit != noFit {
			all = append(all, c)
		}
	}
	return all
}

// symbolHint returns text that a matching symbol must contain, mangled or not.
func symbolHint(m *matcher) string {
	if m.location.Glob || strings.HasPrefix(m.base, "operator") || strings.ContainsAny(m.base, "{}") ||
		strings.IndexFunc(m.base, func(r rune) bool { return r > '~' }) >= 0 {
		return ""
	}
	return strings.TrimPrefix(m.base, "~")
}

func fromDWARF(m *matcher, candidates []debuginfo.DIE) []instance {
	all := make([]instance, 0, len(candidates))
	type named struct {
		name string
		fit  fit
	}
	// The variants of a constructor or destructor have one origin.
	type variant struct {
		origin debuginfo.DIE
		symbol string
	}
	known := map[variant]named{}
	for _, die := range candidates {
		key := variant{die.Origin(), die.LinkageName()}
		n, ok := known[key]
		if !ok {
			n.name = sourceName(die)
			n.fit = m.fit(n.name, key.symbol, die)
			known[key] = n
		}
		entry, live := die.EntryPC()
		if n.fit == noFit || !live {
			continue
		}
		c := instance{name: n.name, fit: n.fit, entry: entry, die: die, decl: die.Decl()}
		if die.Tag() == dwarf.TagInlinedSubroutine {
			c.form, c.ranges, c.call = Inlined, die.Ranges(), die.Call()
		}
		all = append(all, c)
	}
	return all
}

// candidates narrows the functions down by their unqualified names.
func (f *Finder) candidates(m *matcher) []debuginfo.DIE {
	d := f.Module.DWARF()
	switch {
	case m.location.Glob:
		// Whatever follows the last wildcard and scope ends the unqualified name.
		tail := m.base[strings.LastIndexAny(m.base, "*?")+1:]
		return d.InstancesFunc(func(name string) bool { return strings.Contains(withoutGenerics(name), tail) })
	case f.Module.GoTable() != nil:
		return d.InstancesFunc(func(name string) bool { return name == m.base || m.fit(name, "", debuginfo.DIE{}) != noFit })
	case demangle.IsMangled(m.base):
		return d.Instances(baseName(demangle.Name(m.base)))
	case strings.HasPrefix(m.base, "{"): // Debug information has several names for a closure.
		return d.InstancesFunc(func(name string) bool { return strings.HasPrefix(name, "{") })
	case strings.HasPrefix(m.base, "operator "): // Compilers spell a conversion's type in their own ways.
		return d.InstancesFunc(func(name string) bool { return strings.HasPrefix(name, "operator") })
	}
	return d.Instances(m.base)
}

// merge leaves one instance for each copy. Several sources, aliases, or units
// that share a template's code may each have listed it.
func (f *Finder) merge(all []instance) []instance {
	type key struct {
		entry addr.Linked
		view  uint64
		call  debuginfo.Position
		name  string // of an inlined copy
	}
	seen, merged := make(map[key]int, len(all)), all[:0]
	for _, c := range all {
		k := key{entry: c.entry}
		if c.form == Inlined {
			k.view, k.call, k.name = c.die.EntryView(), c.call, c.name
		}
		i, ok := seen[k]
		switch {
		case !ok:
			seen[k] = len(merged)
			merged = append(merged, c)
		case c.form == Indirect && merged[i].form != Indirect, c.fit > merged[i].fit:
			merged[i] = c
		case merged[i].symbol == "":
			merged[i].symbol, merged[i].version = c.symbol, c.version
		}
	}
	for i := range merged {
		if merged[i].form == Entry && !merged[i].complete {
			f.describe(&merged[i])
		}
	}
	return merged
}

// describe fills in what the other sources know of an out-of-line copy.
func (f *Finder) describe(c *instance) {
	if sub := f.Module.DWARF().FunctionAt(c.entry); !c.die.Valid() && sub.Valid() {
		if entry, _ := sub.EntryPC(); entry == c.entry && sub.Unit().Language() != debuginfo.LangAsm {
			c.die, c.decl = sub, sub.Decl()
		}
	}
	if c.die.Valid() && c.die.Unit().Language() == debuginfo.LangAsm {
		c.die = debuginfo.DIE{}
	}
	if c.decl.Line == 0 {
		if position, ok := f.Module.DWARF().LineAt(c.entry); ok {
			c.decl = position
		}
	}
	if c.symbol == "" {
		for _, s := range f.Module.SymbolsAt(c.entry) {
			if s.IsFunc() {
				c.symbol = cmp.Or(c.symbol, s.Name)
			}
		}
	}
	c.suffix = f.Module.CloneSuffix(&elffile.Symbol{Name: c.symbol, Addr: c.entry})
}
