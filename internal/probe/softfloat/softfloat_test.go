package softfloat_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/softfloat"
)

const rounds = 3000

// near gives bits that are often zero, all ones or close to those of another number.
func near(r *rand.Rand, other uint64, width, fraction int) uint64 {
	exponents := []uint64{0, 1, math.MaxUint64, math.MaxUint64 - 1, r.Uint64(), other>>fraction + r.Uint64N(5), other>>fraction - r.Uint64N(70), 1<<(width-fraction-2) + r.Uint64N(66) - 3}
	fractions := []uint64{0, 1, math.MaxUint64, r.Uint64(), r.Uint64() >> r.IntN(64), r.Uint64() << r.IntN(64), other + r.Uint64N(3)}
	return (exponents[r.IntN(len(exponents))]<<fraction|fractions[r.IntN(len(fractions))]&(1<<fraction-1))&(1<<(width-1)-1) | r.Uint64N(2)<<(width-1)
}

// agree compares with the hardware. Expressions of constants are worked out as they are built.
func agree[F float32 | float64](t *testing.T, f softfloat.Format, width, fraction int, from func(uint64) F, bits func(F) uint64) {
	r := rand.New(rand.NewPCG(1, 2))
	var i, j uint64
	for range rounds {
		i = near(r, j, width, fraction)
		j = near(r, i, width, fraction)
		a, b, x, y := from(i), from(j), plan.Const(i), plan.Const(j)
		check := func(what string, got *plan.Expr, want F) {
			if got.Op != plan.OpConst || got.K != bits(want) && !(math.IsNaN(float64(want)) && math.IsNaN(float64(from(got.K)))) {
				t.Fatalf("%s of %g and %g is %g, want %g", what, a, b, from(got.K), want)
			}
		}
		check("sum", f.Add(x, y), a+b)
		check("difference", f.Add(x, f.Negate(y)), a-b)
		check("product", f.Multiply(x, y), a*b)
		check("quotient", f.Divide(x, y), a/b)
		n := r.Uint64() >> r.IntN(64) << r.IntN(64)
		check("signed", f.FromInteger(plan.Const(n), true), F(int64(n)))
		check("unsigned", f.FromInteger(plan.Const(n), false), F(n))
		double, single := near(r, 1023<<52-r.Uint64N(160)<<52, 64, 52), near(r, 0, 32, 23)
		check("double", f.From(softfloat.Double, plan.Const(double)), F(math.Float64frombits(double)))
		check("single", f.From(softfloat.Single, plan.Const(single)), F(math.Float32frombits(uint32(single))))
		for op, want := range map[plan.Op]bool{plan.OpEq: a == b, plan.OpLtS: a < b, plan.OpLeS: a <= b} {
			if got := f.Compare(op, x, y).K != 0; got != want {
				t.Fatalf("comparison %d of %g and %g is %v", op, a, b, got)
			}
		}
		whole := math.Trunc(float64(a))
		if got, fits := f.Truncate(x, 32, true); (fits.K != 0) != (whole >= -1<<31 && whole < 1<<31) || fits.K != 0 && float64(int64(got.K)) != whole {
			t.Fatalf("%g as int32 is %d, fits %d", a, int64(got.K), fits.K)
		}
		if got, fits := f.Truncate(x, 64, false); (fits.K != 0) != (whole >= 0 && whole < 1<<64) || fits.K != 0 && float64(got.K) != whole {
			t.Fatalf("%g as uint64 is %d, fits %d", a, got.K, fits.K)
		}
	}
}

func TestSingleAgreesWithTheHardware(t *testing.T) {
	agree(t, softfloat.Single, 32, 23, func(n uint64) float32 { return math.Float32frombits(uint32(n)) }, func(f float32) uint64 { return uint64(math.Float32bits(f)) })
}

func TestDoubleAgreesWithTheHardware(t *testing.T) {
	agree(t, softfloat.Double, 64, 52, math.Float64frombits, math.Float64bits)
}
