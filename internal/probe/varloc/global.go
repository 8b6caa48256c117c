package varloc

import (
	"debug/dwarf"
	"debug/elf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Global is a variable outside any function.
type Global struct {
	// DIE defines or declares it, and is zero if only a symbol does.
	DIE debuginfo.DIE
	// symbol is the name by which the loader may bind it elsewhere, if any.
	symbol string
	// Rivals are the files that each have a private variable of this name.
	Rivals []string
}

type globalKey struct {
	name, scope string
	unit        *debuginfo.Unit
}

// FindGlobal looks a name up as the function's source would, and then in the
// rest of the file. It returns nil if there is no such variable.
func (f *Frame) FindGlobal(name string) *Global {
	key := globalKey{name, f.Namespace(), f.Function.Origin().Unit()}
	return grow.Entry(&f.globals, key, func() *Global { return f.searchGlobal(key) })
}

// Namespace returns the qualified name of what holds the function, with its last separator.
func (f *Frame) Namespace() string {
	if f.Go {
		return goPackage(f.Function.Name()) + "."
	}
	return strings.TrimSuffix(f.Function.QualifiedName(), f.Function.Name())
}

func (f *Frame) searchGlobal(key globalKey) *Global {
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
				return &Global{DIE: child, symbol: symbolOf(child)}
			}
		}
	}
	if len(best) == 0 {
		return f.symbolOnly(key.name)
	}
	found := &Global{DIE: best[0], symbol: symbolOf(best[0])}
	for _, die := range best[1:] {
		if bestRank < rankExternal && !sameVariable(die, best[0]) || die.QualifiedName() != best[0].QualifiedName() {
			found.Rivals = append(found.Rivals, die.QualifiedName()+" in "+die.Origin().Decl().File)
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

func (f *Frame) globalsNamed(key globalKey) []debuginfo.DIE {
	if f.Go && !strings.Contains(key.name, ".") {
		return f.Module.DWARF().Globals(key.scope + key.name)
	}
	return f.Module.DWARF().Globals(types.LastName(key.name))
}

// The ranks of a variable that has the right name. One in a namespace around
// the function adds that namespace's length to rankNear.
const (
	rankElsewhere = 1 + iota
	rankExternal
	rankNear
)

func (f *Frame) rankGlobal(die debuginfo.DIE, key globalKey) int {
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

func (f *Frame) symbolOnly(name string) *Global {
	if _, ok := f.DataSymbol(name); ok || f.relocation(name, elffile.RelocGlobDat, elffile.RelocTLSStatic, elffile.RelocTLSModule) != nil {
		return &Global{symbol: name}
	}
	return nil
}

// DataSymbol finds a variable's symbol, unless several have the name.
func (b *File) DataSymbol(name string) (found elffile.Symbol, ok bool) {
	symbols := b.Module.SymbolsNamed(name)
	if len(symbols) == 0 { // Thread-local ones have no address to be listed by.
		symbols = b.Module.ELF().Lookup(name)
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

func (b *File) relocation(symbol string, kinds ...elffile.RelocKind) *elffile.Reloc {
	all := b.Module.ELF().Relocs()
	for i := range all {
		if all[i].Symbol == symbol && slices.Contains(kinds, all[i].Kind) {
			return &all[i]
		}
	}
	return nil
}

// LocateGlobal finds a global where this file's own code does. That is through
// the global offset table if the executable may have copied or replaced it.
func (f *Frame) LocateGlobal(g *Global) Object {
	o := Object{Type: f.Types().Of(g.DIE.Type())}
	var symbol elffile.Symbol
	defined := false
	if g.symbol != "" && !hasLocation(g.DIE) {
		symbol, defined = f.DataSymbol(g.symbol)
	} else if g.DIE.Valid() && !hasLocation(g.DIE) {
		symbol, defined = f.privateThreadLocal(g.DIE)
	}
	if !g.DIE.Valid() {
		if o = (Object{Type: UntypedOfSize(symbol.Size), Untyped: true}); uint64(o.Type.Size) != symbol.Size {
			o.Type = unsizedType
		}
		o.MayPoint = symbol.Size == 0 || symbol.Size == WordSize
	}
	switch bound := f.boundAddress(g.symbol); {
	case bound != nil:
		o.At = InMemory(bound)
	case !defined:
		o.At = f.locationOf(g.DIE)
	case symbol.Type == elf.STT_TLS:
		o.At = InMemory(f.threadBlock().Plus(int64(symbol.Addr)))
	default:
		o.At = InMemory(f.Address(symbol.Addr))
	}
	return o
}

// boundAddress returns the address that the loader found for a symbol, or nil
// if the file does not ask it to.
func (f *Frame) boundAddress(symbol string) *plan.Expr {
	if symbol == "" {
		return nil
	}
	r := f.relocation(symbol, elffile.RelocGlobDat, elffile.RelocTLSStatic, elffile.RelocTLSModule, elffile.RelocTLSDesc)
	switch {
	case r == nil:
		return nil
	case r.Kind == elffile.RelocGlobDat:
		return f.load(f.Address(r.At), WordSize)
	case r.Kind == elffile.RelocTLSModule:
		return f.threadLocal(r).Add(f.load(f.Address(r.At+WordSize), WordSize))
	}
	return f.threadLocal(r).Plus(-r.Addend)
}
