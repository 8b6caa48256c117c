package pretty

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Where internal/abi.Type has its flags and its kind.
const flagsOffset, kindOffset = 20, 23

// attrGoRuntimeType locates a type's descriptor (cmd/internal/dwarf).
const attrGoRuntimeType dwarf.Attr = 0x2904

// isDirect reports whether an interface holds a value of a type itself, not its
// address. The rule has changed, and Go 1.26 moved the bit from the kind to the flags.
func isDirect(descriptor []byte) bool {
	const direct = 1 << 5
	return len(descriptor) > kindOffset && (descriptor[flagsOffset]|descriptor[kindOffset])&direct != 0
}

// goTypes are the types that exist at run time.
type goTypes struct {
	names  *plan.Words // by link-time address
	byName map[string]goType
	// converted has, for each interface, the types that the program converts to it.
	converted map[string][]string
	ranked    map[string][]string
	prepared  map[string][]string // those of them whose content is read
}

type goType struct {
	die debuginfo.DIE
	at  addr.Linked
}

// withoutFolders spells a type as %T does.
func withoutFolders(name string) string {
	if !strings.Contains(name, "/") {
		return name
	}
	out := make([]byte, 0, len(name))
	for start, i := 0, 0; i < len(name); i++ {
		c := name[i]
		if out = append(out, c); c == '/' && len(out) > start+1 {
			out = out[:start]
		} else if c|0x20-'a' >= 26 && c-'0' >= 10 && strings.IndexByte("_.~%-", c) < 0 {
			start = len(out)
		}
	}
	return string(out)
}

func (p *Printers) runtimeTypes(f *varloc.File) *goTypes {
	if p.goTypes != nil {
		return p.goTypes
	}
	known := &goTypes{names: &plan.Words{Names: map[uint64]string{}}, byName: map[string]goType{}, converted: map[string][]string{}, ranked: map[string][]string{}}
	p.goTypes, known.prepared = known, map[string][]string{}
	section, ok := f.DataSymbol("runtime.types")
	if !ok {
		return known
	}
	base := addr.Linked(0)
	for u := range f.Module.DWARF().Units() {
		for die := range u.Root().Children() {
			attr := die.Attr(attrGoRuntimeType)
			at, isAddress := attr.Addr()
			if offset, _ := attr.Uint(); !isAddress {
				at = addr.Linked(offset)
			}
			if at != 0 {
				known.byName[strings.Clone(die.Name())] = goType{die, at}
			}
			if at != 0 && at < section.Addr { // Newer releases count from the start of the types.
				base = section.Addr
			}
		}
	}
	for name, t := range known.byName {
		t.at += base
		known.byName[name] = t
		// Types that share a descriptor go by the last of their names.
		if name = withoutFolders(name); name > known.names.Names[uint64(t.at)] {
			known.names.Names[uint64(t.at)] = name
		}
	}
	for _, symbol := range f.Module.SymbolsContaining("go:itab.") {
		if pair, ok := strings.CutPrefix(symbol.Name, "go:itab."); ok && strings.Contains(pair, ",") {
			comma := strings.LastIndex(pair, ",")
			known.converted[pair[comma+1:]] = append(known.converted[pair[comma+1:]], pair[:comma])
		}
	}
	known.addMethodTables(f, section.Addr)
	return known
}

// addMethodTables finds the conversions in a program of Go 1.27 or later, whose
// method tables have no symbols. Each starts with its interface and its type.
func (g *goTypes) addMethodTables(f *varloc.File, types addr.Linked) {
	file := f.Module.ELF()
	module, ok := f.DataSymbol("runtime.firstmoduledata")
	layout := f.Types().Named("runtime.moduledata", nil)
	if !ok || layout == nil {
		return
	}
	fields := map[string]addr.Linked{}
	for _, m := range layout.Members() {
		if strings.HasPrefix(m.Name, "itab") {
			c := file.Cursor(file.At(module.Addr + addr.Linked(m.Offset/8)))
			fields[m.Name] = addr.Linked(c.U64())
		}
	}
	byAddress := map[addr.Linked]string{}
	for name, t := range g.byName {
		byAddress[t.at] = max(name, byAddress[t.at])
	}
	start, before := types+fields["itaboffset"], ""
	for at := range min(fields["itabsize"], addr.Linked(len(file.At(start)))) / varloc.WordSize {
		word, _ := file.Pointer(start + at*varloc.WordSize)
		name := byAddress[word]
		if name != "" && before != "" {
			g.converted[before] = append(g.converted[before], name)
		}
		before = name
	}
}

// likely lists the types that an interface's content is prepared for, the most useful first.
func (g *goTypes) likely(name string, isEmpty bool) (kept []string) {
	if kept, ok := g.prepared[name]; ok {
		return kept
	}
	others := 0
	for _, t := range g.candidates(name, isEmpty) {
		if !hasText(t) && !isCommon(t) {
			if others++; others > maxDynamicTypes {
				continue
			}
		}
		kept = append(kept, t)
	}
	g.prepared[name] = kept
	return kept
}

func isCommon(t string) bool {
	return errorFormats[t] != "" || t == "*net.OpError" || slices.Contains(commonValues, t)
}

// candidates lists the types that an interface is known or likely to hold, the most useful first.
func (g *goTypes) candidates(name string, isEmpty bool) []string {
	if ranked, ok := g.ranked[name]; ok {
		return ranked
	}
	isOwn := func(t string) bool { return strings.HasPrefix(strings.TrimPrefix(t, "*"), "main.") }
	rank := func(t string) int {
		folder, _, _ := strings.Cut(t, "/")
		return slices.Index([]bool{hasText(t), isOwn(t), isCommon(t), folder != t && strings.Contains(folder, "."), true}, true)
	}
	all := slices.Clone(g.converted[name])
	if isEmpty {
		all = append(all, commonValues...)
	}
	if isEmpty || name == "error" {
		for t, described := range g.byName {
			if isEmpty && isOwn(t) && described.die.Tag() != dwarf.TagTypedef && described.die.Tag() != dwarf.TagBaseType || name == "error" && hasText(t) {
				all = append(all, t)
			}
		}
	}
	all = slices.DeleteFunc(all, func(t string) bool { return !g.byName[t].die.Valid() })
	slices.SortFunc(all, func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) })
	g.ranked[name] = slices.Compact(all)
	return g.ranked[name]
}
