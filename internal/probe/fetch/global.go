package fetch

import (
	"debug/dwarf"
	"debug/elf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// global is a variable outside any function.
type global struct {
	// die defines or declares it, and is zero if only a symbol does.
	die debuginfo.DIE
	// symbol is the name by which the loader may bind it elsewhere, if any.
	symbol string
	// rivals are the files that each have a private variable of this name.
	rivals []string
}

type globalKey struct {
	name, scope string
	unit        *debuginfo.Unit
}

// findGlobal looks a name up as the function's source would, and then in the
// rest of the file. It returns nil if there is no such variable.
func (f *frame) findGlobal(name string) *global {
	key := globalKey{name, f.namespace(), f.Function.Origin().Unit()}
	found, ok := f.globals[key]
	if !ok {
		found = f.searchGlobal(key)
		f.globals[key] = found
	}
	return found
}

// namespace returns the qualified name of what holds the function, with its last separator.
func (f *frame) namespace() string {
	if f.Go {
		return goPackage(f.Function.Name()) + "."
	}
	return strings.TrimSuffix(f.Function.QualifiedName(), f.Function.Name())
}

func (f *frame) searchGlobal(key globalKey) *global {
	var best []debuginfo.DIE
	bestRank := 0
	for _, die := range f.globalsNamed(key) {
		switch rank := f.rankGlobal(die, key); {
		case rank > bestRank:
			best, bestRank = []debuginfo.DIE{die}, rank
		case rank == bestRank && rank > 0:
			best = append(best, die)
		}
	}
	// A unit that declares the name means the external variable, not another unit's static one.
	if bestRank < rankExternal && key.unit != nil {
		for child := range key.unit.Root().Children() {
			if child.Tag() == dwarf.TagVariable && child.Name() == key.name {
				return &global{die: child, symbol: symbolOf(child)}
			}
		}
	}
	if len(best) == 0 {
		return f.symbolOnly(key.name)
	}
	found := &global{die: best[0], symbol: symbolOf(best[0])}
	for _, die := range best[1:] {
		if bestRank < rankExternal && !sameVariable(die, best[0]) || die.QualifiedName() != best[0].QualifiedName() {
			found.rivals = append(found.rivals, die.QualifiedName()+" in "+die.Origin().Decl().File)
		}
	}
	return found
}

func sameVariable(a, b debuginfo.DIE) bool {
	location := a.Attr(dwarf.AttrLocation).Block()
	if location == nil { // A header's constant is in every unit.
		return a.Origin().Decl() == b.Origin().Decl()
	}
	return location[0] == dwarfop.Addr && slices.Equal(location, b.Attr(dwarf.AttrLocation).Block())
}

func (f *frame) globalsNamed(key globalKey) []debuginfo.DIE {
	data := f.module.DWARF()
	switch {
	case data == nil:
		return nil
	case f.Go && !strings.Contains(key.name, "."):
		return data.Globals(key.scope + key.name)
	}
	return data.Globals(types.LastName(key.name))
}

// The ranks of a variable that has the right name. One in a namespace around
// the function adds that namespace's length to rankNear.
const (
	rankElsewhere = 1 + iota
	rankExternal
	rankNear
)

func (f *frame) rankGlobal(die debuginfo.DIE, key globalKey) int {
	qualified := strings.ReplaceAll(die.QualifiedName(), "(anonymous namespace)::", "")
	if f.Go {
		return rankNear
	}
	if !types.EndsWithName(qualified, key.name) {
		return 0
	}
	scope := strings.TrimSuffix(qualified, strings.TrimPrefix(key.name, "::"))
	ours := die.Origin().Unit() == key.unit || f.unit.language == debuginfo.LangRust
	external := die.Inherited(dwarf.AttrExternal).Flag()
	switch {
	case !strings.HasPrefix(strings.ReplaceAll(key.scope, "(anonymous namespace)::", ""), scope) || !ours && !external:
		return rankElsewhere
	case ours:
		return rankNear + 2*len(scope)
	}
	return rankExternal + 2*len(scope)
}

func symbolOf(die debuginfo.DIE) string {
	switch {
	case !die.Inherited(dwarf.AttrExternal).Flag():
		return ""
	case die.LinkageName() != "":
		return die.LinkageName()
	}
	return die.Name()
}

func (f *frame) symbolOnly(name string) *global {
	if _, ok := f.dataSymbol(name); ok || f.relocation(name, elffile.RelocGlobDat, elffile.RelocTLSStatic, elffile.RelocTLSModule) != nil {
		return &global{symbol: name}
	}
	return nil
}

// dataSymbol finds a variable's symbol, unless several have the name.
func (p *Planner) dataSymbol(name string) (found elffile.Symbol, ok bool) {
	symbols := p.module.SymbolsNamed(name)
	if len(symbols) == 0 { // Thread-local ones have no address to be listed by.
		symbols = p.module.ELF().Lookup(name)
	}
	for _, s := range symbols {
		switch {
		case s.IsFunc() || s.Hidden:
		case s.Bind != elf.STB_LOCAL:
			return s, true
		case ok && s.Addr != found.Addr:
			return s, false
		default:
			found, ok = s, true
		}
	}
	return found, ok
}

func (p *Planner) relocation(symbol string, kinds ...elffile.RelocKind) *elffile.Reloc {
	all := p.module.ELF().Relocs()
	for i := range all {
		if all[i].Symbol == symbol && slices.Contains(kinds, all[i].Kind) {
			return &all[i]
		}
	}
	return nil
}

// locateGlobal finds a global where this file's own code does. That is through
// the global offset table if the executable may have copied or replaced it.
func (f *frame) locateGlobal(g *global) object {
	o := object{typ: f.table().Of(g.die.Type())}
	var symbol elffile.Symbol
	defined := false
	if g.symbol != "" && !hasLocation(g.die) {
		symbol, defined = f.dataSymbol(g.symbol)
	} else if g.die.Valid() && !hasLocation(g.die) {
		symbol, defined = f.privateThreadLocal(g.die)
	}
	if !g.die.Valid() {
		if o = (object{typ: untypedOfSize(symbol.Size), untyped: true}); uint64(o.typ.Size) != symbol.Size {
			o.typ = unsizedType
		}
		o.mayPoint = symbol.Size == 0 || symbol.Size == wordSize
	}
	switch bound := f.boundAddress(g.symbol); {
	case bound != nil:
		o.at = inMemory(bound)
	case !defined:
		o.at = f.placeOf(g.die)
	case symbol.Type == elf.STT_TLS:
		o.at = inMemory(f.threadBlock().Plus(int64(symbol.Addr)))
	default:
		o.at = inMemory(f.address(symbol.Addr))
	}
	return o
}

// boundAddress returns the address that the loader found for a symbol, or nil
// if the file does not ask it to.
func (f *frame) boundAddress(symbol string) *plan.Expr {
	if symbol == "" {
		return nil
	}
	r := f.relocation(symbol, elffile.RelocGlobDat, elffile.RelocTLSStatic, elffile.RelocTLSModule, elffile.RelocTLSDesc)
	switch {
	case r == nil:
		return nil
	case r.Kind == elffile.RelocGlobDat:
		return f.load(f.address(r.At), wordSize)
	case r.Kind == elffile.RelocTLSModule:
		return plan.Binary(plan.OpAdd, f.threadLocal(r), f.load(f.address(r.At+wordSize), wordSize))
	}
	return f.threadLocal(r).Plus(-r.Addend)
}
