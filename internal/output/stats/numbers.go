package stats

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// Numbers is a histogram of captured values, in powers of two on both sides of
// zero. The zero value is ready.
type Numbers struct {
	Quantiles
	// Least and Greatest are exact, where Min and Max have only 53 bits.
	Least, Greatest value.Value

	fractions bool
	// counts has 0 for zero, and ±(e+exponentBias) for sizes from 2^e up to 2^(e+1).
	counts map[int]uint64
}

const exponentBias = 1100

// AddTimes counts v once or more, and reports false if it is not a finite number.
func (n *Numbers) AddTimes(v value.Value, times uint64) bool {
	v = value.Value{Kind: v.Kind, Num: v.Num}
	var x float64
	var exponent int
	switch v.Kind {
	case value.Int, value.Char:
		v.Kind, x = value.Int, float64(int64(v.Num))
		exponent = bits.Len64(min(v.Num, -v.Num))
	case value.Uint, value.Hex, value.Bool:
		v.Kind, x = value.Uint, float64(v.Num)
		exponent = bits.Len64(v.Num)
	case value.Float32, value.Float64:
		if x = v.Float(); math.IsNaN(x) || math.IsInf(x, 0) {
			return false
		}
		_, exponent = math.Frexp(x)
		n.fractions = true
	default:
		return false
	}
	if n.Count == 0 || x < n.Min || x == n.Min && v.Num < n.Least.Num {
		n.Least = v
	}
	if n.Count == 0 || x > n.Max || x == n.Max && v.Num > n.Greatest.Num {
		n.Greatest = v
	}
	n.Quantiles.AddTimes(x, times)
	bucket := cmp.Compare(x, 0) * (exponent - 1 + exponentBias)
	grow.Put(&n.counts, bucket, n.counts[bucket]+times)
	return true
}

// Percentile is [Quantiles.Percentile], written as a JSON number.
func (n *Numbers) Percentile(percent uint64) string {
	switch x := n.Quantiles.Percentile(percent, !n.fractions); {
	case x == n.Max:
		return n.Greatest.String()
	case x == n.Min:
		return n.Least.String()
	case !n.fractions:
		return strconv.FormatFloat(x, 'f', 0, 64)
	default:
		return strconv.FormatFloat(x, 'g', 6, 64)
	}
}

// longestGap is the most empty buckets in a row that are listed.
const longestGap = 8

// Buckets returns the buckets in ascending order, without long empty runs.
// Below zero they mirror those above, so they hold To and not From.
func (n *Numbers) Buckets() []Bucket {
	var buckets []Bucket
	keys := slices.Sorted(maps.Keys(n.counts))
	for i, key := range keys {
		if i > 0 && key-keys[i-1] <= longestGap+1 {
			for empty := keys[i-1] + 1; empty < key; empty++ {
				buckets = append(buckets, n.bucket(empty))
			}
		}
		buckets = append(buckets, n.bucket(key))
	}
	return buckets
}

func (n *Numbers) bucket(key int) Bucket {
	b := Bucket{From: "0", To: "0", Low: "0", Count: n.counts[key]}
	if key == 0 {
		return b
	}
	exponent := max(key, -key) - exponentBias
	b.From, b.Low = powerOfTwo(exponent)
	b.To, b.High = powerOfTwo(exponent + 1)
	single := exponent == 0 && !n.fractions
	if key < 0 {
		b.From, b.To, b.Low, b.High = "-"+b.To, "-"+b.From, "-"+b.High, "-"+b.Low
		if single {
			b.Low = b.High
		}
	}
	if single {
		b.High = ""
	}
	return b
}

func powerOfTwo(exponent int) (number, label string) {
	x := new(big.Float).SetMantExp(big.NewFloat(1), exponent)
	switch {
	case exponent < 0 || exponent > 64:
		return x.Text('g', 17), x.Text('g', 3)
	case exponent < 10:
		return x.Text('f', 0), x.Text('f', 0)
	}
	return x.Text('f', 0), strconv.Itoa(1<<(exponent%10)) + "KMGTPE"[exponent/10-1:exponent/10]
}
