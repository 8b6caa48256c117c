package interp

import (
	"cmp"
	"math"
	"math/big"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Both wide floating-point formats have a sign and a 15-bit exponent.
const (
	exponentBias = 16383
	exponentMask = 0x7fff
	signBit      = 0x8000
)

func (p *Pass) appendWide(dst []byte, s plan.Wide) []byte {
	lo, loReason := p.Eval(s.Lo)
	hi, hiReason := p.Eval(s.Hi)
	if reason := cmp.Or(loReason, hiReason); reason != "" {
		return value.AppendMissing(dst, string(reason))
	}
	switch s.Format {
	case plan.Int128:
		return value.AppendDigits(dst, join(big.NewInt(int64(hi)), lo).String())
	case plan.Uint128:
		return value.AppendDigits(dst, join(new(big.Int).SetUint64(hi), lo).String())
	case plan.Hex128:
		return value.AppendWord(dst, "0x"+join(new(big.Int).SetUint64(hi), lo).Text(16))
	case plan.Float80:
		return appendFloat(dst, uint16(hi), new(big.Int).SetUint64(lo), 63)
	}
	top := uint16(hi >> 48)
	hi &= 1<<48 - 1
	if top&exponentMask != 0 {
		hi |= 1 << 48 // the integer bit, which this format leaves out
	}
	return appendFloat(dst, top, join(new(big.Int).SetUint64(hi), lo), 112)
}

func join(hi *big.Int, lo uint64) *big.Int { return hi.Add(hi.Lsh(hi, 64), new(big.Int).SetUint64(lo)) }

// appendFloat appends a number given by its sign and exponent, and a
// significand with an integer bit above its fraction bits.
func appendFloat(dst []byte, top uint16, significand *big.Int, fractionBits int) []byte {
	exponent, negative := int(top&exponentMask), top&signBit != 0
	if exponent == exponentMask {
		f := math.Inf(1)
		if significand.SetBit(significand, fractionBits, 0).Sign() != 0 {
			f = math.NaN()
		} else if negative {
			f = -f
		}
		return value.AppendNumber(dst, value.Float64, math.Float64bits(f))
	}
	f := new(big.Float).SetPrec(uint(fractionBits + 1)).SetInt(significand)
	f.SetMantExp(f, max(exponent, 1)-exponentBias-fractionBits)
	if negative {
		f.Neg(f)
	}
	return value.AppendDigits(dst, f.Text('g', -1))
}
