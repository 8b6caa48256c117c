package pretty

import (
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// This file has what the containers of all languages share.

type (
	reader     = func(*eval.Evaluator, varloc.Object) eval.View
	visitor    = func(key, value *plan.Expr)
	layoutFunc = func(*eval.Evaluator, varloc.Object) *eval.Layout
)

// container reads a container that cannot be nil, and holds its length in a member
// that has one of the names.
func container(style value.Style, layout layoutFunc, names ...string) reader {
	return func(e *eval.Evaluator, o varloc.Object) eval.View {
		length, ok := unpaired(e, o, types.Int, names...)
		if !ok {
			return nil
		}
		return withLength(style, length, func() *eval.Layout { return layout(e, o) })
	}
}

func withLength(style value.Style, length *plan.Expr, layout func() *eval.Layout) eval.View {
	return eval.Container{Counted: eval.Counted{Address: plan.Const(1), Length: length}, Style: style, Layout: layout}
}

// unpaired reads an integer or pointer member, which libc++ may have paired with an allocator.
func unpaired(e *eval.Evaluator, o varloc.Object, kind types.Kind, names ...string) (*plan.Expr, bool) {
	member, ok := nested(e, o, anyType, names...)
	if ok && member.Type.IsRecord() {
		member, ok = nested(e, member, ofKind(kind), "__value_")
	}
	if !ok || member.Type.Kind != kind {
		return nil, false
	}
	return e.BitsOf(member), true
}

// memberOffset is where a member lies in a type.
type memberOffset struct {
	*types.Type
	offset int64
}

// placeOf finds a member as [nested] does.
func placeOf(e *eval.Evaluator, t *types.Type, names ...string) (memberOffset, bool) {
	member, ok := nested(e, varloc.Object{Type: t, At: varloc.InMemory(plan.Const(0))}, anyType, names...)
	if at := member.At.Address(); ok && at != nil && at.Op == plan.OpConst {
		return memberOffset{member.Type, int64(at.K)}, true
	}
	return memberOffset{}, false
}

// placesOf finds several members, or returns nil.
func placesOf(e *eval.Evaluator, t *types.Type, names ...string) (all []memberOffset) {
	for _, name := range names {
		p, ok := placeOf(e, t, name)
		if !ok {
			return nil
		}
		all = append(all, p)
	}
	return all
}

// loadAll reads, inside a scan and with one copy, some unsigned members of the object at an address.
func loadAll(s *eval.Scanner, address *plan.Expr, members ...memberOffset) []*plan.Expr {
	first, end := members[0].offset, int64(0)
	for _, m := range members {
		first, end = min(first, m.offset), max(end, m.offset+m.size())
	}
	memory := &plan.Memory{Addr: address.Plus(first), Size: int(end - first)}
	var loads []*plan.Expr
	for _, m := range members {
		loads = append(loads, memory.Load(int(m.offset-first), int(m.size())))
	}
	return s.Vars(loads...)
}

// size is that of a number, and otherwise of a word.
func (p memberOffset) size() int64 {
	if p.Type != nil && (p.Size == 1 || p.Size == 2 || p.Size == 4) {
		return p.Size
	}
	return varloc.WordSize
}

// in reads the member of the object at an address.
func (p memberOffset) in(address *plan.Expr) *plan.Expr {
	return plan.Load(address.Plus(p.offset), int(p.size()))
}

func word(offset int64) memberOffset { return memberOffset{offset: offset} }

func divide(x *plan.Expr, by int64) *plan.Expr {
	return plan.Binary(plan.OpDivU, x, plan.Const(uint64(by)))
}

func modulo(x, by *plan.Expr) *plan.Expr { return plan.Binary(plan.OpModU, x, by) }

func shiftLeft(x, by *plan.Expr) *plan.Expr { return plan.Binary(plan.OpShl, x, by) }

// indexed returns the layout of a list whose items are found by arithmetic. prepare
// gives a scan its inputs, and returns that arithmetic.
func indexed(item *types.Type, prepare func(s *eval.Scanner) func(index *plan.Expr) *plan.Expr) *eval.Layout {
	return &eval.Layout{
		Value: item,
		Item:  func(s *eval.Scanner, index *plan.Expr) *plan.Expr { return prepare(s)(index) },
		Walk: func(s *eval.Scanner, visit visitor) {
			at, i := prepare(s), s.Var(plan.Const(0))
			s.Loop(func() {
				address := s.Var(at(i))
				visit(address, address)
				s.Set(i, i.Plus(1))
			})
		},
	}
}

// The hash tables of Go and Rust have a byte for each slot, which is read eight at a time.
const (
	slotsPerGroup = 8
	highBits      = 0x8080808080808080
)

// withoutHighBit marks, by their high bits, the bytes of a word that lack theirs.
func withoutHighBit(bytes *plan.Expr) *plan.Expr {
	return plan.Binary(plan.OpXor, bytes.And(plan.Const(highBits)), plan.Const(highBits))
}

// eachSlot visits the full slots of a hash table. nextGroup goes on to the next eight
// slots and returns a word in which the full ones have their high bits set, or breaks.
func eachSlot(s *eval.Scanner, nextGroup func() *plan.Expr, visit func(slot *plan.Expr)) {
	const byteNumbers = 0x0001020304050607
	full := s.Var(plan.Const(0))
	s.Loop(func() {
		s.If(full.Is(0), func() { s.Set(full, nextGroup()) })
		s.If(full, func() {
			rest := s.Var(full.And(full.Plus(-1)))
			slot := s.Var(shiftRight(shiftRight(full.Sub(rest), 7).Times(byteNumbers), 56))
			s.Set(full, rest)
			visit(slot)
		})
	})
}

// sortsPlainly reports whether the language's own order of a type is that of its number or its bytes.
func sortsPlainly(t *types.Type) bool {
	switch templateName(t) {
	case "basic_string", "basic_string_view", "String", "&str":
		return true
	}
	return t.Kind == types.Int || t.Kind == types.Char || t.Kind == types.Bool
}
