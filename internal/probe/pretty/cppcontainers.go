package pretty

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// The links of a node are where each library's ABI fixes them. The container's own
// members tell which library it is from, and that its pointers are plain ones.

func pointerNamed(e *eval.Evaluator, o varloc.Object, names ...string) (*plan.Expr, bool) {
	pointer, ok := nested(e, o, ofKind(types.Pointer), names...)
	if !ok {
		return nil, false
	}
	return e.BitsOf(pointer), true
}

// hasPolicy reports whether a container compares or hashes its keys by a standard template.
func hasPolicy(container *types.Type, template string) bool {
	position, arguments := 1, container.TypeArguments()
	if isMap(container) {
		position++
	}
	return position < len(arguments) && isStandard(arguments[position], template)
}

// tree is a red-black tree.
type tree struct {
	root, first         *plan.Expr
	parent, left, right memberOffset
	payload
}

func cppTree(e *eval.Evaluator, o varloc.Object) *eval.Layout {
	t, kind := tree{parent: word(8), left: word(16), right: word(24)}, nodeKind{"_M_t", 1, "_Rb_tree_node", 32}
	var hasRoot, hasFirst, hasPayload bool
	if t.root, hasRoot = pointerNamed(e, o, "_M_parent"); hasRoot {
		t.first, hasFirst = pointerNamed(e, o, "_M_left")
	} else {
		t, kind = tree{left: word(0), right: word(8), parent: word(16)}, nodeKind{"__tree_", 0, "__tree_node", 25}
		t.root, hasRoot = pointerNamed(e, o, "__left_")
		t.first, hasFirst = pointerNamed(e, o, "__begin_node_")
	}
	if t.payload, hasPayload = payloadOf(e, o.Type, kind); !hasRoot || !hasFirst || !hasPayload {
		return nil
	}
	l := t.layout(isMap(o.Type))
	if l.Walk = t.walk; hasPolicy(o.Type, "less") && sortsPlainly(t.key.Type) {
		l.Descend = t.descend
	}
	return l
}

// down goes to a child, which must point back.
func (t tree) down(s *eval.Scanner, node, child *plan.Expr) {
	s.Require(t.parent.in(child).Equals(node))
	s.Set(node, child)
}

func (t tree) walk(s *eval.Scanner, visit visitor) {
	root, node := s.Input(t.root), s.Input(t.first)
	s.Loop(func() {
		child := s.Var(t.right.in(node))
		t.visit(node, visit)
		s.IfElse(child, func() {
			s.Loop(func() {
				t.down(s, node, child)
				s.Set(child, t.left.in(node))
				s.If(child.Is(0), s.Break)
			})
		}, func() {
			s.Loop(func() {
				s.Require(node.Differs(root))
				s.Set(child, node)
				s.Set(node, t.parent.in(node))
				s.If(t.left.in(node).Equals(child), s.Break)
			})
		})
	})
}

// descend finds the first of the equal keys.
func (t tree) descend(s *eval.Scanner, order func(key *plan.Expr) *plan.Expr) {
	node, found := s.Input(t.root), s.Var(plan.Const(0))
	s.Loop(func() {
		sign := order(node.Plus(t.key.offset))
		s.If(sign.Is(0), func() { s.Set(found, node.Plus(t.value.offset)) })
		child := s.Var(plan.Load(node.Add(plan.Select(sign.IsNegative(), plan.Const(uint64(t.right.offset)), plan.Const(uint64(t.left.offset)))), varloc.WordSize))
		s.If(child.Is(0), s.Break)
		t.down(s, node, child)
	})
	s.If(found, func() { s.Yield(found, found) })
}

// cppHashTable reads a table that has all its nodes in one chain. A bucket points to
// the node before its first.
func cppHashTable(e *eval.Evaluator, o varloc.Object) *eval.Layout {
	kind, next := nodeKind{"_M_h", 1, "_Hash_node", 8}, word(0)
	first, hasFirst := pointerNamed(e, o, "_M_nxt")
	buckets, hasBuckets := pointerNamed(e, o, "_M_buckets")
	count, hasCount := unpaired(e, o, types.Int, "_M_bucket_count")
	if list, isLLVM := nested(e, o, anyType, "__bucket_list_"); isLLVM {
		kind = nodeKind{"__table_", 0, "__hash_node", 16}
		first, hasFirst = pointerNamed(e, o, "__next_")
		buckets, count = e.Word(list.At, 0), e.Word(list.At, varloc.WordSize)
		hasBuckets, hasCount = true, list.Type.Size == 2*varloc.WordSize
	}
	p, ok := payloadOf(e, o.Type, kind)
	if !ok || !hasFirst {
		return nil
	}
	l := p.layout(isMap(o.Type))
	l.Walk = func(s *eval.Scanner, visit visitor) {
		node := s.Input(first)
		s.While(node, func() {
			following := s.Var(next.in(node))
			p.visit(node, visit)
			s.Set(node, following)
		})
	}
	if hasBuckets && hasCount && hasPolicy(o.Type, "hash") && p.key.Kind == types.Int && p.key.Size <= varloc.WordSize {
		l.Bucket = func(s *eval.Scanner, key *plan.Expr, visit visitor) { // An integer is its own hash.
			size := s.Input(count)
			bucket := s.Var(modulo(key, size))
			node := s.Var(next.in(s.Input(buckets).Add(bucket.Times(varloc.WordSize))))
			s.While(node, func() {
				s.Set(node, next.in(node))
				s.If(node.Is(0), s.Break)
				s.If(modulo(p.key.in(node).Extend(8*int(p.key.Size), p.key.Signed), size).Differs(bucket), s.Break)
				p.visit(node, visit)
			})
		}
	}
	return l
}

func cppList(e *eval.Evaluator, o varloc.Object) *eval.Layout {
	kind, next, previous := nodeKind{template: "_List_node", header: 16}, word(0), word(8)
	first, ok := pointerNamed(e, o, "_M_next")
	if !ok {
		kind.template, next, previous = "__list_node", word(8), word(0)
		first, ok = pointerNamed(e, o, "__next_")
	}
	p, hasPayload := payloadOf(e, o.Type, kind)
	if !ok || !hasPayload {
		return nil
	}
	l := p.layout(false)
	l.Walk = func(s *eval.Scanner, visit visitor) {
		node := s.Input(first)
		head := s.Var(previous.in(node))
		before := s.Var(head)
		s.While(node.Differs(head), func() {
			links := loadAll(s, node, next, previous)
			s.Require(links[1].Equals(before))
			p.visit(node, visit)
			s.Set(before, node)
			s.Set(node, links[0])
		})
	}
	return l
}

// cppDeque reads an array of pointers to blocks of items.
func cppDeque(e *eval.Evaluator, o varloc.Object) eval.View {
	item := o.Type.TypeArgument()
	if item == nil || cppCompleted(item).Size <= 0 {
		return nil
	}
	item = cppCompleted(item)
	var perBlock int64
	var blocks, skipped, length *plan.Expr
	if start, isGNU := nested(e, o, anyType, "_M_start"); isGNU {
		const blockSize = 512
		finish, _ := nested(e, o, anyType, "_M_finish")
		if _, plain := nested(e, start, ofKind(types.Pointer), "_M_cur"); !plain {
			return nil
		}
		from, to := speller{e, start}, speller{e, finish}
		position := func(s speller) *plan.Expr { return divide(s.number("_M_cur").Sub(s.number("_M_first")), item.Size) }
		perBlock, blocks, skipped = max(1, blockSize/item.Size), from.number("_M_node"), position(from)
		length = divide(to.number("_M_node").Sub(blocks), varloc.WordSize).Times(perBlock).Add(position(to)).Sub(skipped)
	} else {
		const blockSize, fewest = 4096, 16
		var hasBlocks, hasStart, hasLength bool
		perBlock = max(fewest, blockSize/item.Size)
		blocks, hasBlocks = pointerNamed(e, o, "__begin_")
		skipped, hasStart = unpaired(e, o, types.Int, "__start_")
		if length, hasLength = unpaired(e, o, types.Int, "__size_"); !hasBlocks || !hasStart || !hasLength {
			return nil
		}
	}
	return withLength(value.Sequence, length, func() *eval.Layout {
		return indexed(item, func(s *eval.Scanner) func(*plan.Expr) *plan.Expr {
			blocks, skipped := s.Input(blocks), s.Input(skipped)
			return func(index *plan.Expr) *plan.Expr {
				n := index.Add(skipped)
				return word(0).in(blocks.Add(divide(n, perBlock).Times(varloc.WordSize))).Add(modulo(n, plan.Const(uint64(perBlock))).Times(item.Size))
			}
		})
	})
}

// cppVariant reads an index, and a union of the first alternative and a union of the rest.
func cppVariant(e *eval.Evaluator, o varloc.Object) eval.View {
	index, hasIndex := nested(e, o, ofKind(types.Int), "_M_index", "__index")
	union, hasUnion := nested(e, o, ofKind(types.Union), "_M_u", "__data")
	if !hasIndex || !hasUnion {
		return nil
	}
	direct := func(names ...string) *types.Type {
		if i := slices.IndexFunc(union.Type.Members(), func(m types.Member) bool { return slices.Contains(names, m.Name) }); i >= 0 {
			return union.Type.Members()[i].Type
		}
		return nil
	}
	c := eval.Choice{Tag: e.Number(index.At, 8*index.Type.Size, false), Numbered: true}
	for first := direct("_M_first", "__head"); first != nil && len(c.Arms) < eval.MaxFields; first = direct("_M_first", "__head") {
		if union.Type = direct("_M_rest", "__tail"); union.Type == nil || first.TypeArgument() == nil {
			return nil
		}
		c.Arms = append(c.Arms, eval.Arm{When: uint64(len(c.Arms)), Content: &varloc.Object{Type: cppCompleted(first.TypeArgument()), At: union.At}})
	}
	if len(c.Arms) == 0 {
		return nil
	}
	c.Arms = append(c.Arms, eval.Arm{Name: "valueless", When: 1<<(8*index.Type.Size) - 1})
	return c
}
