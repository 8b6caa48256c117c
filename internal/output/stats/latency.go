package stats

import (
	"math"
	"math/bits"
	"strconv"
	"time"
)

// Latency is a histogram of durations. Its buckets double within each unit and
// start anew with the next: 256us, 512us, 1ms, 2ms. The zero value is ready.
type Latency [latencyBuckets]uint64

// There is a bucket for zero, ten for each of ns, us and ms, and the rest for seconds.
const latencyBuckets = 1 + 3*10 + 34

// Add counts a duration that is not negative.
func (l *Latency) Add(d time.Duration) { l.AddTimes(d, 1) }

// AddTimes counts it several times.
func (l *Latency) AddTimes(d time.Duration, times uint64) {
	switch ns := uint64(d); {
	case ns < 1e3:
		l[bits.Len64(ns)] += times
	case ns < 1e6:
		l[10+bits.Len64(ns/1e3)] += times
	case ns < 1e9:
		l[20+bits.Len64(ns/1e6)] += times
	default:
		l[30+bits.Len64(ns/1e9)] += times
	}
}

// Bucket counts the numbers from From up to, but not including, To. Both are
// written as JSON numbers.
type Bucket struct {
	From, To string
	// Low and High are the two ends as people read them. High is empty if the
	// bucket has room for one number only.
	Low, High string
	Count     uint64
}

// Used returns the range of buckets from the first that is not empty to the last.
func (l *Latency) Used() (first, end int) {
	end = len(l)
	for first < end && l[first] == 0 {
		first++
	}
	for first < end && l[end-1] == 0 {
		end--
	}
	return first, end
}

// Buckets returns the buckets that are [Latency.Used].
func (l *Latency) Buckets() []Bucket {
	var buckets []Bucket
	first, end := l.Used()
	for i := first; i < end; i++ {
		b := Bucket{Count: l[i]}
		b.From, b.Low = latencyBound(i)
		b.To, b.High = latencyBound(i + 1)
		buckets = append(buckets, b)
	}
	return buckets
}

func latencyBound(i int) (ns, label string) {
	if i == 0 {
		return "0", "0"
	}
	unit := min(3, (i-1)/10)
	n := uint64(1) << (i - 1 - 10*unit)
	return strconv.FormatUint(n*uint64(math.Pow10(3*unit)), 10), strconv.FormatUint(n, 10) + [...]string{"ns", "us", "ms", "s"}[unit]
}
