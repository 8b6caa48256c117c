// Package pretty has the pretty printers of the standard libraries of C++, Go and
// Rust. Each turns an object into the [eval.View] that it stands for.
package pretty

import (
	"debug/dwarf"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Printers has the pretty printers of all languages, for one module.
type Printers struct {
	goTypes *goTypes
	goNamed map[string]debuginfo.DIE
	traits  *implementations
}

// View returns what an object stands for, or nil.
func (p *Printers) View(e *eval.Evaluator, o varloc.Object) eval.View {
	switch e.Frame.Language {
	case debuginfo.LangGo:
		return p.goView(e, o)
	case debuginfo.LangRust:
		return p.rustView(e, o)
	}
	if o.Type.DIE.Tag() == dwarf.TagUnionType {
		return socketArgument(e, o)
	}
	return cppView(e, o)
}

// nested finds the outermost member that has one of the names and passes a test.
func nested(e *eval.Evaluator, o varloc.Object, accept func(*types.Type) bool, names ...string) (varloc.Object, bool) {
	level := []varloc.Object{o}
	for steps := 0; len(level) > 0 && steps < eval.MaxFields; level = level[1:] {
		for _, m := range level[0].Type.Members() {
			steps++
			part := e.Part(level[0], m)
			for _, name := range names {
				if m.Name == name && accept(m.Type) {
					return part, true
				}
			}
			if m.Type.IsRecord() {
				level = append(level, part)
			}
		}
	}
	return o, false
}

func anyType(*types.Type) bool { return true }

func ofKind(kind types.Kind) func(*types.Type) bool {
	return func(t *types.Type) bool { return t.Kind == kind }
}

// pointerAndLength makes a sequence of two members, each known by several names.
func pointerAndLength(e *eval.Evaluator, o varloc.Object, pointers, lengths []string) (eval.Sequence, bool) {
	pointer, hasPointer := nested(e, o, ofKind(types.Pointer), pointers...)
	length, hasLength := nested(e, o, ofKind(types.Int), lengths...)
	if !hasPointer || !hasLength {
		return eval.Sequence{}, false
	}
	return eval.Sequence{At: e.Target(pointer).At, Length: e.BitsOf(length), Elem: pointer.Type.Elem()}, true
}

func asText(s eval.Sequence, ok bool) eval.View {
	if !ok {
		return nil
	}
	s.IsText = s.Elem.Size == 1 || s.Elem.CharSize() > 1
	return s
}

func newText(address, length *plan.Expr) eval.Sequence {
	return eval.Sequence{At: varloc.InMemory(address), Length: length, Elem: eval.ByteType, IsText: true}
}
