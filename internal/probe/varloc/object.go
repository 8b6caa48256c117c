package varloc

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Object is a value of the program: its type, and where its bits are.
type Object struct {
	Type *types.Type
	At   Location
	// Bits is the width of a bit-field, and otherwise zero.
	Bits int64
	// Untyped marks memory whose type is only a default, so that a format or a
	// cast says what is there instead of converting it.
	Untyped bool
	// MayPoint marks an untyped variable that could be a pointer as well as an array.
	MayPoint bool
	// Parts holds the members of a Go function's several results.
	Parts []Object
}

// RawType is the type of a word of which nothing is known.
var RawType = types.Scalar(types.Int, WordSize, true, "")

// RawWord is a number of which nothing more is known.
func RawWord(x *plan.Expr) Object { return Object{Type: RawType, At: InWord(x)} }

// UntypedOfSize is the type of a symbol that has no debug information.
func UntypedOfSize(size uint64) *types.Type {
	if size == 1 || size == 2 || size == 4 {
		return types.Scalar(types.Int, int64(size), true, "")
	}
	return RawType
}

// unsizedType is the type of a variable of which only the address is known.
var unsizedType = types.Scalar(types.Void, types.Unsized, false, "")

// typeAt returns the type of the integer or pointer parameter that arrives at a location.
func (f *Frame) typeAt(p Location) *types.Type {
	for _, v := range f.params() {
		at := f.arrived(v).slice(0, 8*v.Type.Size)
		if agree, _ := compare(at, p); agree && len(at) == 1 && (v.Type.Kind == types.Pointer || v.Type.Kind == types.Int && v.Type.Size <= WordSize) {
			return v.Type
		}
	}
	return RawType
}

// IsNumber reports whether the object is a number of any kind.
func (o Object) IsNumber() bool {
	switch o.Type.Kind {
	case types.Bool, types.Int, types.Char, types.Enum, types.Float:
		return true
	}
	return false
}

// MemberOf returns a direct member of an object.
func (f *Frame) MemberOf(o Object, m types.Member) Object {
	part := Object{Type: m.Type, At: o.At.slice(m.Offset, Endless), Bits: m.Bits}
	if m.Locator != nil {
		part.At = f.evaluate(rawRegisters{f}, m.Locator, m.DIE.Unit(), o.At.AddressOrMissing())
	}
	return part
}

// ArrayLength returns the number of an array's elements, or nil.
func (f *Frame) ArrayLength(t *types.Type) *plan.Expr {
	n := plan.Unavailable(plan.NotSetYet)
	switch class := t.Bound.Class(); {
	case class == debuginfo.ClassNone && t.Count == types.Unsized:
		return nil
	case class == debuginfo.ClassNone:
		return plan.Const(uint64(t.Count))
	case class == debuginfo.ClassReference:
		n = f.valueOf(t.Bound.Ref())
	case !f.atFirstInstruction():
		n = f.pointsTo(f.evaluate(f, t.Bound.Block(), t.Bound.Unit()))
	}
	if t.BoundIsLast {
		return n.Plus(1)
	}
	return n
}

// Argument returns what the calling convention passes as the nth integer, from 1.
func (f *Frame) Argument(n int64) Object {
	f.UsesRawRegisters = true
	source, ok := f.Machine.Arg(max(0, n-1), f.Go)
	switch {
	case !f.atFirstInstruction() || f.inlined():
		return Object{Type: RawType, At: Missing(plan.NotAtEntry)}
	case !ok:
		return Object{Type: RawType, At: Missing(plan.Uncertain)}
	}
	at := f.source(source, f.SP())
	return Object{Type: f.typeAt(at), At: at}
}

// Describe spells a location: "rdi", "[rsp+8]", or its pieces in order.
func (f *Frame) Describe(o Object) string {
	size := 8 * o.Type.Size
	if size < 0 {
		size = Endless
	}
	spell := func(x *plan.Expr) string {
		return plan.DescribeShape(plan.Number{Kind: value.Uint, X: x}, f.Machine.Arch)
	}
	var parts []string
	end := int64(0)
	for _, c := range o.At.slice(0, size) {
		if c.Start > end {
			parts = append(parts, "-")
		}
		end = c.Start + c.Size
		switch {
		case c.Address != nil:
			parts = append(parts, "["+spell(c.Address.Plus(c.Skip/8))+"]")
		case c.Pointee != nil:
			parts = append(parts, "only its target")
		case c.Word.Op == plan.OpUnavailable:
			parts = append(parts, "-")
		default:
			parts = append(parts, spell(f.pieceBits(c, c.Size)))
		}
	}
	return strings.Join(parts, ", ")
}

// leafAt returns the number or pointer that holds a byte of a value, and which of its bytes that is.
func leafAt(t *types.Type, offset int64) (*types.Type, int64) {
	for range types.MaxNesting {
		holder := slices.IndexFunc(t.Members(), func(m types.Member) bool { return m.Offset/8 <= offset && offset < m.Offset/8+m.Type.Size })
		switch {
		case holder >= 0:
			t, offset = t.Members()[holder].Type, offset-t.Members()[holder].Offset/8
		case t.Kind == types.Array && t.Elem().Size > 0:
			t, offset = t.Elem(), offset%t.Elem().Size
		default:
			return t, offset
		}
	}
	return t, offset
}
