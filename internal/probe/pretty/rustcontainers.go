package pretty

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// rustMap reads a map, or a set, which is a map whose values are empty.
func rustMap(style value.Style, layout layoutFunc, length string) reader {
	return container(style, func(e *eval.Evaluator, o varloc.Object) *eval.Layout {
		l := layout(e, o)
		if l != nil && style == value.Set {
			walk := l.Walk
			l.Key, l.Value = nil, l.Key
			l.Walk = func(s *eval.Scanner, visit visitor) { walk(s, func(key, _ *plan.Expr) { visit(key, key) }) }
		}
		return l
	}, length)
}

func rustHashTable(style value.Style) reader {
	return func(e *eval.Evaluator, o varloc.Object) eval.View {
		table, ok := nested(e, o, func(t *types.Type) bool { return templateName(t) == "RawTable" }, "table")
		if !ok {
			return nil
		}
		return rustMap(style, rawTable, "items")(e, table)
	}
}

// rawTable reads hashbrown's table, whose pairs lie before its control bytes, in reverse.
func rawTable(e *eval.Evaluator, o varloc.Object) *eval.Layout {
	pair := o.Type.TypeArgument()
	control, hasControl := nested(e, o, anyType, "ctrl")
	mask, hasMask := unpaired(e, o, types.Int, "bucket_mask")
	if pair == nil || !hasControl || !hasMask || len(pair.Members()) != 2 {
		return nil
	}
	parts := placesOf(e, pair, "__0", "__1")
	if parts == nil {
		return nil
	}
	return &eval.Layout{Key: parts[0].Type, Value: parts[1].Type, Unordered: true, Walk: func(s *eval.Scanner, visit visitor) {
		bytes, last, first := s.Input(e.Word(control.At, 0)), s.Input(mask), s.Var(plan.Const(0).Plus(-slotsPerGroup))
		eachSlot(s, func() *plan.Expr {
			s.Set(first, first.Plus(slotsPerGroup))
			s.If(last.Below(first), s.Break)
			return withoutHighBit(word(0).in(bytes.Add(first)))
		}, func(slot *plan.Expr) {
			payload{parts[0], parts[1]}.visit(s.Var(bytes.Sub(first.Add(slot).Plus(1).Times(pair.Size))), visit)
		})
	}}
}

// btree is a B-tree. An inner node is a leaf followed by the pointers to its children.
type btree struct {
	root, height                          *plan.Expr
	parent, position, count, keys, values memberOffset
	leafSize                              int64
}

func rustTree(e *eval.Evaluator, o varloc.Object) *eval.Layout {
	isSet := templateName(o.Type) == "BTreeSet"
	if isSet {
		o, _ = e.Field(o, "map")
	}
	option, _ := e.Field(o, "root")
	choice, _ := e.View(option).(eval.Choice)
	some, arguments := slices.IndexFunc(choice.Arms, func(a eval.Arm) bool { return a.Content != nil }), o.Type.TypeArguments()
	if some < 0 || len(arguments) < 2 {
		return nil
	}
	root, hasRoot := nested(e, *choice.Arms[some].Content, ofKind(types.Pointer), "pointer")
	height, hasHeight := unpaired(e, *choice.Arms[some].Content, types.Int, "height")
	parts := placesOf(e, root.Type.Elem(), "parent", "parent_idx", "len", "keys", "vals")
	if !hasRoot || !hasHeight || parts == nil {
		return nil
	}
	t := btree{e.BitsOf(root), height, parts[0], parts[1], parts[2], parts[3], parts[4], root.Type.Elem().Size}
	if isSet {
		t.values = t.keys
	}
	l := &eval.Layout{Key: arguments[0], Value: arguments[1], Walk: t.walk}
	if sortsPlainly(l.Key) {
		l.Descend = t.descend
	}
	return l
}

func itemOf(array memberOffset, node, i *plan.Expr) *plan.Expr {
	return node.Add(i.Times(array.Elem().Size)).Plus(array.offset)
}

// enter reads how many keys a node has.
func (t btree) enter(s *eval.Scanner, node, count *plan.Expr) {
	s.Set(count, t.count.in(node))
	s.Require(count.Below(plan.Const(uint64(t.keys.Count + 1))))
}

// down goes to the start of child i, which must point back.
func (t btree) down(s *eval.Scanner, node, i, height, count *plan.Expr) {
	child := s.Var(word(t.leafSize).in(node.Add(i.Times(varloc.WordSize))))
	s.Require(t.parent.in(child).Equals(node))
	s.Set(node, child)
	s.Set(i, plan.Const(0))
	s.Set(height, height.Plus(-1))
	t.enter(s, node, count)
}

func (t btree) walk(s *eval.Scanner, visit visitor) {
	root, height, i, count := s.Input(t.root), s.Input(t.height), s.Var(plan.Const(0)), s.Var(plan.Const(0))
	node := s.Var(root)
	t.enter(s, node, count)
	s.Loop(func() {
		s.If(height, func() { s.While(height, func() { t.down(s, node, i, height, count) }) })
		s.If(i.Below(count).Is(0), func() {
			s.While(i.Below(count).Is(0), func() {
				s.Require(node.Differs(root))
				s.Set(i, t.position.in(node))
				s.Set(node, t.parent.in(node))
				s.Set(height, height.Plus(1))
				t.enter(s, node, count)
			})
		})
		visit(s.Var(itemOf(t.keys, node, i)), itemOf(t.values, node, i))
		s.Set(i, i.Plus(1))
	})
}

func (t btree) descend(s *eval.Scanner, order func(key *plan.Expr) *plan.Expr) {
	node, height, i, count := s.Input(t.root), s.Input(t.height), s.Var(plan.Const(0)), s.Var(plan.Const(0))
	t.enter(s, node, count)
	s.Loop(func() {
		s.While(i.Below(count), func() {
			sign := order(s.Var(itemOf(t.keys, node, i)))
			s.If(sign.Is(0), func() { s.Yield(itemOf(t.values, node, i), node) })
			s.If(sign.IsNegative().Is(0), s.Break)
			s.Set(i, i.Plus(1))
		})
		s.If(height.Is(0), s.Break)
		t.down(s, node, i, height, count)
	})
}

// rustDeque reads a ring.
func rustDeque(e *eval.Evaluator, o varloc.Object) *eval.Layout {
	item := o.Type.TypeArgument()
	start, hasStart := pointerNamed(e, o, "pointer")
	head, hasHead := e.Field(o, "head")
	capacity, hasCapacity := nested(e, o, anyType, "cap")
	if item == nil || !hasStart || !hasHead || !hasCapacity {
		return nil
	}
	return indexed(item, func(s *eval.Scanner) func(*plan.Expr) *plan.Expr {
		start, head, capacity := s.Input(start), s.Input(e.Word(head.At, 0)), s.Input(e.Word(capacity.At, 0))
		return func(index *plan.Expr) *plan.Expr {
			if item.Size == 0 {
				return start
			}
			return start.Add(modulo(head.Add(index), capacity).Times(item.Size)).Only(index.Below(capacity), plan.Inconsistent)
		}
	})
}
