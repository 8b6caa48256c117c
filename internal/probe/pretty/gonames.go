package pretty

import (
	"debug/dwarf"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// This file finds Go types by the names that the source gives them.

var (
	goVersions = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(%2e|\.|/)v\d+\.`) })
	goAliases  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|[^\w./])(byte|rune|any)\b`) })
)

// sourceName leaves out the folders and versions of a type's packages.
func sourceName(full string) string {
	if !strings.Contains(full, "/") {
		return full
	}
	return withoutFolders(goVersions().ReplaceAllLiteralString(full, "."))
}

// goNamesLike returns those of some types' full names that a name stands for: itself, if
// it is there, or else all that have more folders in front.
func goNamesLike[T any](all map[string]T, name string) (found []string) {
	name = goAliases().ReplaceAllStringFunc(name, strings.NewReplacer("byte", "uint8", "rune", "int32", "any", "interface {}").Replace)
	name = strings.ReplaceAll(name, "interface{}", "interface {}")
	if _, ok := all[name]; ok {
		return []string{name}
	}
	short, bare := sourceName(name), strings.TrimLeft(name, "*[]")
	_, last, _ := strings.Cut(short, ".")
	for full := range all {
		if strings.Contains(full, last[strings.LastIndex(last, ".")+1:]) && sourceName(full) == short &&
			(name == short || strings.HasSuffix(strings.ReplaceAll(full, "%2e", "."), "/"+bare) || strings.HasSuffix(strings.ReplaceAll(full, "%2e", "."), name)) {
			found = append(found, full)
		}
	}
	slices.Sort(found)
	return found
}

// TypesCalled implements [eval.Printer].
func (p *Printers) TypesCalled(e *eval.Evaluator, name string) (found []*types.Type) {
	if p.goNamed == nil && e.Frame.Module.DWARF() != nil {
		p.goNamed = map[string]debuginfo.DIE{}
		for u := range e.Frame.Module.DWARF().Units() {
			for die := range u.Root().Children() {
				if tag := die.Tag(); tag == dwarf.TagTypedef || tag == dwarf.TagBaseType || tag == dwarf.TagStructType {
					p.goNamed[strings.Clone(die.Name())] = die
				}
			}
		}
	}
	for _, full := range goNamesLike(p.goNamed, name) {
		found = append(found, e.Frame.Types().Of(p.goNamed[full]))
	}
	return found
}

// Assert implements [eval.Asserter].
func (i goInterface) Assert(e *eval.Evaluator, x *spec.Expr) (varloc.Object, *eval.Error) {
	known := i.printers.runtimeTypes(e.Frame.File)
	names := goNamesLike(known.byName, x.Name)
	switch len(names) {
	case 0:
		return i.Object, known.noSuchType(x)
	case 1:
	default:
		return i.Object, eval.Errorf(x.NameSpan, "%q is ambiguous; write %s or %s", x.Name, names[0], names[1])
	}
	t := known.byName[names[0]]
	o := held(e, t, e.Word(i.At, varloc.WordSize))
	if _, isInterface := e.View(o).(goInterface); isInterface {
		return o, eval.Errorf(x.NameSpan, "%s is an interface; name the concrete type, which a listing of the value shows", x.Name)
	}
	descriptor, _ := i.descriptor(e)
	o.At = o.At.Only(descriptor.Equals(e.Address(t.at)).Only(i.table, plan.NullPointer), plan.Reason("not a "+sourceName(names[0])))
	return o, nil
}

func (g *goTypes) noSuchType(x *spec.Expr) *eval.Error {
	return &eval.Error{At: x.NameSpan, Reason: "no such type", Explain: func() string {
		message := "no interface in this program can hold a " + x.Name
		if near := text.Nearest(x.Name, slices.Values(slices.Sorted(maps.Values(g.names.Names))), 1); len(near) > 0 {
			return message + "; did you mean " + near[0] + "?"
		}
		return message + "; list the value to see its type"
	}}
}
