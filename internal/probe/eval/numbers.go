package eval

import (
	"math"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/softfloat"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// This file has the types of numbers: of literals, and of what operators give.

var (
	intType          = types.Scalar(types.Int, 4, true, "int")
	unsignedType     = types.Scalar(types.Int, 4, false, "unsigned int")
	longType         = types.Scalar(types.Int, 8, true, "long")
	unsignedLongType = types.Scalar(types.Int, 8, false, "unsigned long")
	floatType        = types.Scalar(types.Float, 4, false, "float")
	doubleType       = types.Scalar(types.Float, 8, false, "double")
	boolType         = types.Scalar(types.Bool, 1, false, "bool")

	// A constant of Go or Rust takes the type of the other operand.
	constantInt   = types.Scalar(types.Int, 8, true, "integer constant")
	constantLarge = types.Scalar(types.Int, 8, false, "integer constant")
	constantFloat = types.Scalar(types.Float, 8, false, "floating-point constant")
)

// isStrict reports whether the language computes in its operands' own type, where C promotes them.
func (e *Evaluator) isStrict() bool { return e.Frame.Go || e.Frame.Language == debuginfo.LangRust }

func computed(t *types.Type, x *plan.Expr) varloc.Object {
	return varloc.Object{Type: t, At: varloc.InWord(x)}
}

// truth returns 0 or 1 as what a comparison gives: an int in C, and elsewhere a bool.
func (e *Evaluator) truth(x *plan.Expr) varloc.Object {
	if e.isStrict() || e.Frame.Language == debuginfo.LangCPP {
		return computed(boolType, x)
	}
	return computed(intType, x)
}

func isInteger(o varloc.Object) bool {
	return o.IsNumber() && o.Type.Kind != types.Float && o.Type.Size <= varloc.WordSize
}

func isFloat(o varloc.Object) bool {
	return o.Type.Kind == types.Float && (o.Type.Size == 4 || o.Type.Size == 8)
}

func isConstant(t *types.Type) bool {
	return t == constantInt || t == constantLarge || t == constantFloat
}

func formatOf(t *types.Type) softfloat.Format {
	if t.Size == 4 {
		return softfloat.Single
	}
	return softfloat.Double
}

// literal gives a literal the type that it has in the source.
func (e *Evaluator) literal(l spec.Literal) (varloc.Object, *Error) {
	switch {
	case l.Kind == spec.String:
		return e.viewed("string", literalText(l.Text)), nil
	case l.Kind == spec.Float && !l.Long:
		return computed(floatType, plan.Const(uint64(math.Float32bits(float32(l.Float))))), nil
	case l.Kind == spec.Float && e.isStrict():
		return computed(constantFloat, plan.Const(math.Float64bits(l.Float))), nil
	case l.Kind == spec.Float:
		return computed(doubleType, plan.Const(math.Float64bits(l.Float))), nil
	}
	l, bad := e.inSourceBase(l)
	n := plan.Const(l.Magnitude)
	if l.Notation == spec.Character && !e.isStrict() && e.Machine.Arch == addr.AMD64 {
		n = n.Extend(8, true)
	}
	if l.Negative {
		n = plan.Const(-n.K)
	}
	return computed(e.integerType(l), n), bad
}

// integerType returns the first type that holds a literal (C11 6.4.4.1).
func (e *Evaluator) integerType(l spec.Literal) *types.Type {
	huge := l.Magnitude > math.MaxInt64 && !l.Negative
	switch short := !l.Long && l.Notation != spec.Duration; {
	case e.isStrict() && huge:
		return constantLarge
	case e.isStrict():
		return constantInt
	case short && !l.Unsigned && l.Magnitude <= math.MaxInt32:
		return intType
	case short && (l.Unsigned || l.Notation != spec.Decimal) && l.Magnitude <= math.MaxUint32:
		return unsignedType
	case l.Unsigned || huge:
		return unsignedLongType
	}
	return longType
}

// promoted returns the type in which a number is computed with (C11 6.3.1.1).
func (e *Evaluator) promoted(o varloc.Object) *types.Type {
	t := o.Type
	switch {
	case t.Kind == types.Float, e.isStrict() && (t.Kind == types.Int || t.Kind == types.Bool):
		return t
	case e.isStrict():
	case t.Size < 4, 0 < o.Bits && o.Bits < 32:
		return intType
	case o.Bits == 32 && t.Signed:
		return intType
	case o.Bits == 32:
		return unsignedType
	case t.Kind == types.Int:
		return t
	}
	return types.Scalar(types.Int, t.Size, t.Signed, t.String())
}

// common returns the type to which an operator converts both its operands (C11 6.3.1.8).
func (e *Evaluator) common(a, b varloc.Object) *types.Type {
	x, y := e.promoted(a), e.promoted(b)
	if isConstant(x) && !isConstant(y) {
		b, x, y = a, y, x
	}
	if isConstant(y) && !isConstant(x) {
		n := e.BitsOf(b)
		fits := n.Op == plan.OpConst && n.Extend(8*int(x.Size), x.Signed).K == n.K && (int64(n.K) >= 0 || x.Signed == y.Signed)
		if x.Kind == types.Float || y.Kind == types.Int && fits {
			return x
		}
	}
	switch {
	case (x.Kind == types.Float) != (y.Kind == types.Float):
		if x.Kind == types.Float {
			return x
		}
		return y
	case y.Size > x.Size, y.Size == x.Size && x.Signed && (!y.Signed || y == varloc.RawType):
		return y
	}
	return x
}

// convert returns the bits of a number or an address as another type of number.
func (e *Evaluator) convert(o varloc.Object, to *types.Type) *plan.Expr {
	x, from := e.BitsOf(o), o.Type
	switch {
	case from.Kind == types.Float && to.Kind == types.Float:
		return formatOf(to).From(formatOf(from), x)
	case to.Kind == types.Float:
		return formatOf(to).FromInteger(x, from.Signed)
	case from.Kind == types.Float && to.Kind == types.Bool:
		return formatOf(from).IsTrue(x)
	case from.Kind == types.Float:
		n, fits := formatOf(from).Truncate(x, 8*int(to.Size), to.Signed)
		return n.Only(fits, plan.Overflow)
	case to.Kind == types.Bool:
		return x.Differs(plan.Const(0))
	case from.Size < to.Size && (to.Signed || !from.Signed), from.Size == to.Size && from.Signed == to.Signed:
		return x
	}
	return x.Extend(8*int(to.Size), to.Signed)
}
