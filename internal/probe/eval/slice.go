package eval

import (
	"cmp"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

func isByte(t *types.Type) bool { return t.Size == 1 && (t.Kind == types.Int || t.Kind == types.Char) }

// slice evaluates o[from:to]. Bytes are a string, and so is memory of no type.
func (e *Evaluator) slice(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	s, bad := e.sliceable(o, x.X.Span)
	if bad != nil {
		return o, bad
	}
	from, to := plan.Const(0), s.Length
	if x.Y != nil {
		if from, bad = e.bound(x.Y); bad != nil {
			return o, bad
		}
	}
	switch {
	case x.Z != nil:
		if to, bad = e.bound(x.Z); bad != nil {
			return o, bad
		}
	case to == nil:
		return o, Errorf(x.Span, "%s does not record a length; give the count, as in p[:n]", describeType(o.Type))
	}
	count := to.Sub(from)
	if x.Y != nil {
		count = count.Only(to.Below(from).Is(0), plan.NegativeCount)
	}
	if x.Z != nil && s.Length != nil {
		count = count.Only(s.Length.Below(to).Is(0), plan.OutOfRange)
	}
	return e.viewed(s.Elem.String()+"[]", Sequence{At: e.element(s, from).At, Length: count, Elem: s.Elem, IsText: isByte(s.Elem), isSlice: true}), nil
}

func (e *Evaluator) sliceable(o varloc.Object, at spec.Span) (Sequence, *Error) {
	o = e.referent(o)
	s, ok := e.elements(o)
	switch {
	case o.MayPoint:
		return s, errMayPoint(at)
	case !ok && o.Type.Kind == types.Int && o.Type.Size == varloc.WordSize:
		return Sequence{At: varloc.InMemory(e.BitsOf(o)), Elem: ByteType}, nil
	case !ok || s.IsBits || s.Elem.Kind == types.Func:
		return s, Errorf(at, "%s has no elements in a row; [a:b] takes a pointer, an array, a vector or a string", describeType(o.Type))
	case s.Elem.Kind == types.Void:
		s.Elem = ByteType
	case s.Elem.Size < 0 && !s.Elem.Bound.Valid():
		return s, Errorf(at, "the size of %s is not known; to count bytes, cast the pointer to (char *)", s.Elem)
	}
	if o.Type.Kind == types.Array && o.Type.Count <= 1 && !o.Type.Bound.Valid() && !e.isStrict() { // It is a flexible member.
		s.Length = nil
	}
	return s, nil
}

func (e *Evaluator) bound(x *spec.Expr) (*plan.Expr, *Error) {
	o, bad := e.Eval(x)
	if bad != nil {
		return nil, bad
	}
	if o = e.held(o); !isInteger(o) {
		return nil, Errorf(x.Span, "a count is an integer, and this is %s", describeType(o.Type))
	}
	n := e.BitsOf(o)
	if o.Type.Signed {
		n = n.Only(n.IsNegative().Is(0), plan.NegativeCount)
	}
	return n, nil
}

// projection is what some steps of an expression give for each element of a slice.
type projection struct {
	of    Sequence
	apply func(element varloc.Object) (varloc.Object, *Error)
}

// Shape implements [View].
func (p projection) Shape(e *Evaluator, room Budget) plan.Shape { return p.each(e, room, e.Shape) }

func (p projection) each(e *Evaluator, room Budget, show func(varloc.Object, Budget) plan.Shape) plan.Shape {
	return e.listBy(p.of, room, func(element varloc.Object, room Budget) plan.Shape {
		o, bad := p.apply(element)
		if bad != nil {
			return plan.Missing{Reason: bad.Reason}
		}
		return show(o, room)
	})
}

func (e *Evaluator) isProjection(o varloc.Object) bool {
	_, ok := e.made[o.Type.Def].(projection)
	return ok
}

// eachFormatted shows each element as a string, or as its bytes.
func (e *Evaluator) eachFormatted(p projection, format spec.Format, room Budget) (plan.Shape, *Error) {
	var first *Error
	list := p.each(e, room, func(o varloc.Object, room Budget) plan.Shape {
		shape, bad := e.Formatted(o, format, room)
		first = cmp.Or(first, bad)
		return shape
	})
	return list, first
}

// sample returns what the projection gives for some element.
func (p projection) sample() (varloc.Object, *Error) {
	return p.apply(entryAt(p.of.Elem, &plan.Expr{Op: plan.OpItem}))
}

// projected returns an object as a projection, if it is one or is a slice of more than bytes.
func (e *Evaluator) projected(o varloc.Object) (p projection, isSlice, ok bool) {
	switch v := e.made[o.Type.Def].(type) {
	case projection:
		return v, false, true
	case Sequence:
		return projection{v, func(element varloc.Object) (varloc.Object, *Error) { return element, nil }}, true, v.isSlice && !v.IsText
	}
	return p, false, false
}

// step applies a member, an index, a cast or the like to its operand. After a slice
// it applies to each element, except that the slice itself can be indexed.
func (e *Evaluator) step(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	p, isSlice, ok := e.projected(o)
	switch {
	case !ok, isSlice && (x.Op == spec.OpIndex || x.Op == spec.OpSlice):
		return e.apply(o, x)
	case x.Op == spec.OpLen:
		return computed(lengthType, p.of.Length), nil
	}
	longer := projection{p.of, func(element varloc.Object) (varloc.Object, *Error) {
		o, bad := p.apply(element)
		if bad != nil {
			return o, bad
		}
		return e.step(o, x)
	}}
	var bad *Error
	if e.Trial(func() { o, bad = longer.sample() }); bad != nil {
		return o, bad
	}
	return e.viewed(o.Type.String()+"[]", longer), nil
}

// asBytes shows an object's bytes in hexadecimal.
func (e *Evaluator) asBytes(o varloc.Object, at spec.Span) (plan.Shape, *Error) {
	o = e.held(o)
	var shape plan.Shape
	switch s, ok := e.elements(o); {
	case ok && s.Length != nil && !s.IsBits && s.Elem.Size > 0:
		shape = e.Text(s.Start(), byteCount(s, plan.MaxString+1), false)
	case ok && s.Elem.Kind == types.Char && s.Elem.Size == 1:
		shape = e.Text(s.Start(), nil, true)
	case !ok && o.Type.IsRecord() && o.Type.Size > 0:
		shape = e.Text(o.At.AddressOrMissing(), e.SizeOf(o.Type), false)
	case ok || o.Type == varloc.RawType:
		return nil, Errorf(at, "hex shows a number of bytes; give the count, as in p[:n]:hex, or write :x for the address")
	default:
		return nil, Errorf(at, "hex shows the bytes of a buffer or a structure; for a number, write :x")
	}
	if text, ok := shape.(plan.String); ok {
		text.Hex = true
		return text, nil
	}
	return shape, nil
}

// byteCount returns the size of a sequence, or of its first most elements, so that it cannot overflow.
func byteCount(s Sequence, most int64) *plan.Expr {
	if s.Elem.Size == 1 {
		return s.Length
	}
	limit := plan.Const(uint64(most))
	return plan.Select(s.Length.Below(limit), s.Length, limit).Times(s.Elem.Size)
}

// ByteType is that of the bytes of a text.
var ByteType = types.Scalar(types.Int, 1, false, "unsigned char")
