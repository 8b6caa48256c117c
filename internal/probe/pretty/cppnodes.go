package pretty

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// This file finds where the nodes of a C++ container have their keys and values.

func templateName(t *types.Type) string {
	name, _, _ := strings.Cut(t.Name, "<")
	return name
}

func isStandard(t *types.Type, template string) bool {
	return templateName(t) == template && strings.HasPrefix(t.DIE.QualifiedName(), "std::")
}

// nodeKind is how one library makes the nodes of one container.
type nodeKind struct {
	// holder is the container's member that stands for all of it, if it has one, and
	// argument the position of what a node holds among that one's template arguments.
	holder   string
	argument int
	// template names the node, whose links take header bytes.
	template string
	header   int64
}

// payload is where a node has its key and its value. In a set or a list they are the same.
type payload struct{ key, value memberOffset }

func (p payload) visit(node *plan.Expr, visit visitor) {
	visit(node.Plus(p.key.offset), node.Plus(p.value.offset))
}

func (p payload) layout(isMap bool) *eval.Layout {
	if isMap {
		return &eval.Layout{Key: p.key.Type, Value: p.value.Type}
	}
	return &eval.Layout{Value: p.value.Type}
}

func isMap(t *types.Type) bool { return strings.HasSuffix(templateName(t), "map") }

// payloadOf goes by the description of the node or, since compilers leave that out,
// by the alignment of what it holds.
func payloadOf(e *eval.Evaluator, container *types.Type, kind nodeKind) (p payload, ok bool) {
	holder := memberOffset{Type: container}
	if kind.holder != "" {
		if holder, ok = placeOf(e, container, kind.holder); !ok {
			return p, false
		}
	}
	arguments := holder.TypeArguments()
	if kind.argument >= len(arguments) {
		return p, false
	}
	held, described := memberOffset{Type: cppCompleted(arguments[kind.argument])}, false
	if node := nodeType(holder.Type, kind.template, arguments[kind.argument]); node != nil {
		var storage memberOffset
		if storage, described = placeOf(e, node, "_M_storage", "_M_data", "__value_"); described && held.Size < 0 {
			held.Type = storage.Type
		}
		held.offset = storage.offset
	}
	if !described {
		alignment, known := cppAlignment(held.Type, 0)
		if held.offset = addr.AlignUp(kind.header, alignment); !known {
			return p, false
		}
	}
	if !isMap(container) {
		return payload{held, held}, true
	}
	pair := placesOf(e, held.Type, "first", "second")
	if pair == nil {
		return p, false
	}
	return payload{memberOffset{cppCompleted(pair[0].Type), held.offset + pair[0].offset}, memberOffset{cppCompleted(pair[1].Type), held.offset + pair[1].offset}}, true
}

// nodeType finds, among all that a container's allocator mentions, the node for some type.
func nodeType(container *types.Type, template string, held *types.Type) *types.Type {
	const mostTypes = 200
	seen := map[*types.Def]bool{held.Def: true}
	for level := []*types.Type{container}; len(level) > 0 && len(seen) < mostTypes; level = level[1:] {
		t := level[0]
		if !grow.Add(&seen, t.Def) {
			continue
		}
		if first := t.TypeArgument(); templateName(t) == template && first != nil && first.Def == held.Def {
			return t
		}
		for _, m := range t.Members() {
			if m.Type.IsRecord() {
				level = append(level, m.Type)
			}
		}
		if strings.HasSuffix(templateName(t), "allocator") {
			level = append(level, t.TypeArguments()...)
		}
	}
	return nil
}

// cppAlignment returns a type's alignment, which is not known if a part is only declared.
func cppAlignment(t *types.Type, depth int) (alignment int64, known bool) {
	switch {
	case templateName(t) == "basic_string":
		return varloc.WordSize, true
	case t.Size < 0 || depth > maxAlignmentDepth:
		return 1, false
	case t.Kind == types.Array && !t.IsVector():
		return cppAlignment(t.Elem(), depth+1)
	}
	alignment = t.Align()
	for _, m := range t.Members() {
		inner, known := cppAlignment(m.Type, depth+1)
		if !known {
			return 1, false
		}
		if t.Size%inner == 0 {
			alignment = max(alignment, inner)
		}
	}
	return alignment, true
}

const maxAlignmentDepth = 16
