// Package stats summarizes calls and numbers in flat memory: quantiles,
// histograms, and the table of functions.
package stats

import (
	"math"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
)

const (
	// exactUpTo is how many numbers are kept as they are, and the size of a batch.
	exactUpTo = event.ExactUpTo
	// Each power of two is split into 2^stepBits buckets. A bucket's middle is
	// then within 1/128 of anything in it.
	stepBits = event.RangeBits - 1
	// lowBits is the part of a float64 that does not choose its bucket.
	lowBits = 52 - stepBits
)

// Quantiles estimates the quantiles of the numbers that it is given: exactly
// for up to 256 numbers, and beyond that within 0.8%. The zero value is ready.
type Quantiles struct {
	Count    uint64
	Min, Max float64

	// pending waits to be counted in buckets. A batch misses the cache less often.
	pending            []float64
	zeros              uint64
	negative, positive octaves
}

// octaves counts numbers by their exponent and the leading bits of their mantissa.
type octaves struct {
	first int // the exponent of rows[0]
	rows  []*[1 << stepBits]uint64
}

// Add takes a finite number.
func (q *Quantiles) Add(x float64) {
	if x < q.Min || q.Count == 0 {
		q.Min = x
	}
	if x > q.Max || q.Count == 0 {
		q.Max = x
	}
	if q.Count++; len(q.pending) == exactUpTo {
		q.flush()
	}
	q.pending = append(q.pending, x)
}

// AddTimes takes a finite number once or more.
func (q *Quantiles) AddTimes(x float64, times uint64) {
	for q.Add(x); times > 1 && q.Count <= exactUpTo; times-- {
		q.Add(x)
	}
	if times > 1 {
		q.Count += times - 1
		q.count(x, times-1)
	}
}

func (q *Quantiles) flush() {
	for _, x := range q.pending {
		q.count(x, 1)
	}
	q.pending = q.pending[:0]
}

func (q *Quantiles) count(x float64, times uint64) {
	switch {
	case x > 0:
		q.positive.add(x, times)
	case x < 0:
		q.negative.add(-x, times)
	default:
		q.zeros += times
	}
}

func (o *octaves) add(x float64, times uint64) {
	bits := math.Float64bits(x) >> lowBits
	exponent := int(bits >> stepBits)
	if i := exponent - o.first; i < 0 || i >= len(o.rows) || o.rows[i] == nil {
		o.make(exponent)
	}
	o.rows[exponent-o.first][bits%(1<<stepBits)] += times
}

func (o *octaves) make(exponent int) {
	if o.rows == nil {
		o.first = exponent
	}
	for ; o.first > exponent; o.first-- {
		o.rows = slices.Insert(o.rows, 0, nil)
	}
	for o.first+len(o.rows) <= exponent {
		o.rows = append(o.rows, nil)
	}
	o.rows[exponent-o.first] = new([1 << stepBits]uint64)
}

func (o *octaves) count() (n uint64) {
	for _, row := range o.rows {
		if row != nil {
			for _, count := range row {
				n += count
			}
		}
	}
	return n
}

// at returns the middle of the bucket that holds the rank-th smallest number,
// from 1. A bucket with room for only one whole number gives its lower end, so
// that small integers stay exact.
func (o *octaves) at(rank uint64, whole bool) float64 {
	for i, row := range o.rows {
		for step := 0; row != nil && step < len(row); step++ {
			if rank > row[step] {
				rank -= row[step]
				continue
			}
			bits := uint64((o.first+i)<<stepBits|step) << lowBits
			middle := math.Float64frombits(bits | 1<<(lowBits-1))
			if whole {
				return math.Floor(middle)
			}
			return middle
		}
	}
	return 0
}

// Percentile returns the smallest number that at least that share of all the
// numbers do not exceed (the nearest rank). whole says that they are integers.
func (q *Quantiles) Percentile(percent uint64, whole bool) float64 {
	rank := max(1, (q.Count*percent+99)/100)
	if rank >= q.Count {
		return q.Max
	}
	if q.Count <= exactUpTo {
		slices.Sort(q.pending)
		return q.pending[rank-1]
	}
	q.flush()
	x := 0.0
	if negatives := q.negative.count(); rank <= negatives {
		x = -q.negative.at(negatives+1-rank, whole)
	} else if rank > negatives+q.zeros {
		x = q.positive.at(rank-negatives-q.zeros, whole)
	}
	return min(max(x, q.Min), q.Max)
}
