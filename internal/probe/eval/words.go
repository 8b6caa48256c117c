package eval

import (
	"debug/dwarf"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

var nullType = types.PointerTo(types.Scalar(types.Void, types.Unsized, false, "void"))

// keyword evaluates the words that mean the same in every program.
func keyword(name string) (varloc.Object, bool) {
	switch name {
	case "true":
		return computed(boolType, plan.Const(1)), true
	case "false":
		return computed(boolType, plan.Const(0)), true
	case "NULL", "nullptr", "nil":
		return computed(nullType, plan.Const(0)), true
	}
	return varloc.Object{}, false
}

func enumerator(t *types.Type, name string) (varloc.Object, bool) {
	if t.Kind == types.Enum {
		for _, e := range t.Enumerators() {
			if e.Name == types.LastName(name) {
				return computed(t, plan.Const(e.Value)), true
			}
		}
	}
	return varloc.Object{}, false
}

// anyEnumerator finds Type::NAME, or a name that one enum of the function or its unit has.
func (e *Evaluator) anyEnumerator(name string) (found varloc.Object, ok bool) {
	f := e.Frame
	if scope, qualified := strings.CutSuffix(name, "::"+types.LastName(name)); qualified && scope != "" {
		if t := f.Types().Named(scope, f.CompileUnit()); t != nil && t.Kind == types.Enum {
			return enumerator(t, name)
		}
	}
	if !f.Function.Valid() {
		return found, false
	}
	ambiguous := false
	var search func(scope debuginfo.DIE, depth int)
	search = func(scope debuginfo.DIE, depth int) {
		for die := range scope.Children() {
			switch die.Tag() {
			case dwarf.TagEnumerationType:
				qualified := strings.TrimSuffix(die.QualifiedName(), die.Name()) + types.LastName(name)
				if o, has := enumerator(f.Types().Of(die), name); has && !die.Has(dwarf.AttrEnumClass) && (name == types.LastName(name) || types.EndsWithName(qualified, name)) {
					ambiguous = ambiguous || ok && o.At[0].Word.K != found.At[0].Word.K
					found, ok = o, true
				}
			case dwarf.TagNamespace, dwarf.TagStructType, dwarf.TagClassType:
				if depth < maxIndirections {
					search(die, depth+1)
				}
			}
		}
	}
	if search(f.Function.Origin(), 0); !ok {
		search(f.Function.Origin().Unit().Root(), 0)
	}
	if ok && f.Language != debuginfo.LangCPP && !e.isStrict() && found.Type.Size <= intType.Size && found.At[0].Word.Extend(32, true).K == found.At[0].Word.K {
		found.Type = intType // So C has it, even if the enum is unsigned.
	}
	return found, ok && !ambiguous
}
