// Package softfloat builds IEEE 754 arithmetic from a plan's integer operations,
// since no engine may use the floating-point unit: BPF has none, and in the traced
// process it holds the program's own state. Results round to nearest, ties to
// even, and are the hardware's bit for bit, except for the payload of a NaN.
package softfloat

import "github.com/sonde-trace/sonde/internal/probe/plan"

// Format is a binary floating-point format. Its numbers are words that hold their bits.
type Format struct{ fraction, exponent uint64 }

// The formats.
var (
	Single = Format{23, 8}
	Double = Format{52, 11}
)

// Word is an expression for 64 bits.
type Word = *plan.Expr

// top is where a normalized significand has its leading bit.
const top = 62

var k = plan.Const

func add(a, b Word) Word  { return a.Add(b) }
func sub(a, b Word) Word  { return a.Sub(b) }
func mul(a, b Word) Word  { return plan.Binary(plan.OpMul, a, b) }
func and(a, b Word) Word  { return a.And(b) }
func or(a, b Word) Word   { return a.Or(b) }
func xor(a, b Word) Word  { return plan.Binary(plan.OpXor, a, b) }
func shl(a, n Word) Word  { return plan.Binary(plan.OpShl, a, n) }
func shr(a, n Word) Word  { return plan.Binary(plan.OpShrU, a, n) }
func eq(a, b Word) Word   { return a.Equals(b) }
func less(a, b Word) Word { return plan.Binary(plan.OpLtS, a, b) }
func isSet(a Word) Word   { return a.Differs(k(0)) }

func (f Format) width() uint64 { return f.fraction + f.exponent + 1 }
func (f Format) bias() int64   { return 1<<(f.exponent-1) - 1 }
func (f Format) inf() Word     { return k((1<<f.exponent - 1) << f.fraction) }
func (f Format) nan() Word     { return k(f.inf().K | 1<<(f.fraction-1)) }

func (f Format) magnitude(x Word) Word { return x.Extend(int(f.width()-1), false) }
func (f Format) sign(x Word) Word      { return shr(x, k(f.width()-1)) }
func (f Format) isNaN(x Word) Word     { return less(f.inf(), f.magnitude(x)) }
func (f Format) isInf(x Word) Word     { return eq(f.magnitude(x), f.inf()) }
func (f Format) isZero(x Word) Word    { return eq(f.magnitude(x), k(0)) }

// signed gives a magnitude a sign, unless the result is not a number.
func (f Format) signed(sign, magnitude, invalid Word) Word {
	return plan.Select(invalid, f.nan(), or(shl(sign, k(f.width()-1)), magnitude))
}

// finite is significand × 2^(exponent-top).
type finite struct{ exponent, significand Word }

func (f Format) unpack(x Word) finite {
	field := shr(f.magnitude(x), k(f.fraction))
	significand := or(x.Extend(int(f.fraction), false), shl(isSet(field), k(f.fraction)))
	return finite{plan.Select(field, field, k(1)).Plus(-f.bias()), shl(significand, k(top-f.fraction))}
}

// normalized moves the leading bit, which must not be above top, to there.
func (n finite) normalized() finite {
	for step := uint64(32); step > 0; step /= 2 {
		by := mul(less(n.significand, k(1<<(top+1-step))), k(step))
		n = finite{sub(n.exponent, by), shl(n.significand, by)}
	}
	return n
}

// shiftSticky shifts right, and sets the lowest bit if any that was set is lost.
func shiftSticky(x, n Word) Word {
	n = plan.Select(less(n, k(63)), n, k(63))
	kept := shr(x, n)
	return or(kept, isSet(xor(shl(kept, n), x)))
}

// round returns the magnitude that is nearest to a normalized number.
func (f Format) round(n finite) Word {
	field := n.exponent.Plus(f.bias() - 1) // The leading bit adds one.
	subnormal := less(field, k(0))
	significand := plan.Select(subnormal, shiftSticky(n.significand, sub(k(0), field)), n.significand)
	extra := top - f.fraction
	odd := and(shr(significand, k(extra)), k(1))
	bits := add(shl(plan.Select(subnormal, k(0), field), k(f.fraction)), shr(add(significand.Plus(1<<(extra-1)-1), odd), k(extra)))
	return plan.Select(n.significand, plan.Select(less(field, k(1<<f.exponent-2)), bits, f.inf()), k(0))
}

// Negate returns -x.
func (f Format) Negate(x Word) Word { return xor(x, k(1<<(f.width()-1))) }

// Add returns a + b.
func (f Format) Add(a, b Word) Word {
	swap := less(f.magnitude(a), f.magnitude(b))
	a, b = plan.Select(swap, b, a), plan.Select(swap, a, b)
	large, small, opposed := f.unpack(a), f.unpack(b), f.sign(xor(a, b))
	x, y := shr(large.significand, k(1)), shiftSticky(small.significand, sub(large.exponent, small.exponent).Plus(1))
	sum := plan.Select(opposed, sub(x, y), add(x, y))
	magnitude := plan.Select(f.isInf(a), f.inf(), f.round(finite{large.exponent.Plus(1), sum}.normalized()))
	return f.signed(plan.Select(sum, f.sign(a), f.sign(and(a, b))), magnitude, or(f.isNaN(a), and(f.isInf(b), opposed)))
}

// Multiply returns a * b.
func (f Format) Multiply(a, b Word) Word {
	x, y := f.unpack(a).normalized(), f.unpack(b).normalized()
	halves := func(w Word) (high, low Word) { return shr(w, k(32)), w.Extend(32, false) }
	xHigh, xLow := halves(x.significand)
	yHigh, yLow := halves(y.significand)
	middle := add(add(mul(xHigh, yLow), mul(xLow, yHigh)), shr(mul(xLow, yLow), k(32)))
	high := or(add(mul(xHigh, yHigh), shr(middle, k(32))), isSet(mul(x.significand, y.significand)))
	product := f.round(finite{add(x.exponent, y.exponent).Plus(64 - top), high}.normalized())
	infinite := or(f.isInf(a), f.isInf(b))
	invalid := or(or(f.isNaN(a), f.isNaN(b)), and(infinite, or(f.isZero(a), f.isZero(b))))
	return f.signed(f.sign(xor(a, b)), plan.Select(infinite, f.inf(), product), invalid)
}

// Divide returns a / b, which for a zero b is infinite or not a number.
func (f Format) Divide(a, b Word) Word {
	const digit, digits = 10, 6 // Long division, with as many bits at a time as a Word has room for.
	x, y := f.unpack(a).normalized(), f.unpack(b).normalized()
	quotient, rest, divisor := k(0), shr(x.significand, k(digit)), shr(or(y.significand, k(1<<top)), k(digit))
	for range digits {
		rest = shl(rest, k(digit))
		quotient, rest = add(shl(quotient, k(digit)), plan.Binary(plan.OpDivU, rest, divisor)), plan.Binary(plan.OpModU, rest, divisor)
	}
	magnitude := f.round(finite{sub(x.exponent, y.exponent).Plus(top - digit*digits), or(quotient, isSet(rest))}.normalized())
	magnitude = plan.Select(or(f.isInf(a), f.isZero(b)), f.inf(), plan.Select(f.isInf(b), k(0), magnitude))
	invalid := or(or(f.isNaN(a), f.isNaN(b)), or(and(f.isInf(a), f.isInf(b)), and(f.isZero(a), f.isZero(b))))
	return f.signed(f.sign(xor(a, b)), magnitude, invalid)
}

// Compare applies plan.OpEq, OpLtS or OpLeS. Nothing holds of a NaN.
func (f Format) Compare(op plan.Op, a, b Word) Word {
	rank := func(x Word) Word { return plan.Select(f.sign(x), sub(k(0), f.magnitude(x)), f.magnitude(x)) }
	return plan.Select(or(f.isNaN(a), f.isNaN(b)), k(0), plan.Binary(op, rank(a), rank(b)))
}

// IsTrue gives 1 unless x is zero.
func (f Format) IsTrue(x Word) Word { return isSet(f.magnitude(x)) }

// From converts a number of another format.
func (f Format) From(other Format, x Word) Word {
	if f == other {
		return x
	}
	return f.signed(other.sign(x), plan.Select(other.isInf(x), f.inf(), f.round(other.unpack(x).normalized())), other.isNaN(x))
}

// FromInteger converts a 64-bit integer.
func (f Format) FromInteger(x Word, signed bool) Word {
	sign := k(0)
	if signed {
		sign = less(x, k(0))
		x = plan.Select(sign, sub(k(0), x), x)
	}
	excess := shr(x, k(top+1))
	return f.signed(sign, f.round(finite{excess.Plus(top), shiftSticky(x, excess)}.normalized()), k(0))
}

// Truncate converts x to an integer of some bits, and tells whether it fits there.
func (f Format) Truncate(x Word, bits int, signed bool) (integer, fits Word) {
	n := f.unpack(x)
	magnitude := plan.Select(less(n.exponent, k(0)), k(0), shr(shl(n.significand, k(1)), sub(k(top+1), n.exponent)))
	negative := and(f.sign(x), isSet(magnitude))
	integer = plan.Select(negative, sub(k(0), magnitude), magnitude)
	keepsSign := eq(negative, k(0))
	if signed {
		keepsSign = eq(negative, less(integer, k(0)))
	}
	return integer, and(and(less(n.exponent, k(64)), keepsSign), eq(integer.Extend(bits, signed), integer))
}
