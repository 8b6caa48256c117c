package stats

import (
	"math"
	"math/big"
	"math/bits"

	"github.com/sonde-trace/sonde/internal/core/value"
)

// Sum adds up captured numbers: integers exactly, in 128 bits. The zero value is ready.
type Sum struct {
	high      int64
	low       uint64
	fraction  float64
	fractions bool
}

// AddTimes adds v once or more, and reports false if it is not a finite number.
func (s *Sum) AddTimes(v value.Value, times uint64) bool {
	high, low := bits.Mul64(v.Num, times)
	switch v.Kind {
	case value.Int, value.Char:
		high -= times & uint64(int64(v.Num)>>63)
		fallthrough
	case value.Uint, value.Hex, value.Bool:
		var carry uint64
		s.low, carry = bits.Add64(s.low, low, 0)
		s.high += int64(high + carry)
	case value.Float32, value.Float64:
		total := s.fraction + v.Float()*float64(times)
		if math.IsNaN(total) || math.IsInf(total, 0) {
			return false
		}
		s.fraction, s.fractions = total, true
	default:
		return false
	}
	return true
}

func (s *Sum) integer() *big.Int {
	n := big.NewInt(s.high)
	return n.Add(n.Lsh(n, 64), new(big.Int).SetUint64(s.low))
}

// Float returns the sum, rounded.
func (s *Sum) Float() float64 {
	if s.high == int64(s.low)>>63 {
		return float64(int64(s.low)) + s.fraction
	}
	return math.Ldexp(float64(s.high), 64) + float64(s.low) + s.fraction
}

// String writes the sum as a JSON number.
func (s *Sum) String() string {
	if s.fractions {
		return value.Value{Kind: value.Float64, Num: math.Float64bits(s.Float())}.String()
	}
	return s.integer().String()
}
