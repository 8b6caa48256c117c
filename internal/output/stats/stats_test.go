package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/value"
)

func TestPercentilesKeepTheirBound(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		numbers, whole := make([]float64, 1+random.IntN(1<<random.IntN(13))), seed%2 == 0
		var q Quantiles
		for i := range numbers {
			if numbers[i] = (random.Float64() - float64(seed%3)/3) * math.Exp2(float64(random.IntN(1+int(seed)%45))); whole {
				numbers[i] = math.Round(numbers[i])
			}
			q.Add(numbers[i])
		}
		slices.Sort(numbers)
		for _, percent := range []int{1, 50, 99, 100} {
			want := numbers[int(math.Ceil(float64(len(numbers)*percent)/100))-1]
			allowed := math.Abs(want) / 128
			if len(numbers) <= exactUpTo || percent == 100 || whole && math.Abs(want) < 128 {
				allowed = 0
			}
			if got := q.Percentile(uint64(percent), whole); math.Abs(got-want) > allowed {
				t.Fatalf("seed %d: p%d of %d numbers = %v, want %v", seed, percent, len(numbers), got, want)
			}
		}
	}
}

func TestEachDurationLiesInItsBucket(t *testing.T) {
	for _, d := range []time.Duration{0, 1, 511, 512, 999, 1000, 999_999, 1e6, 1_023_999, 2e6 - 1, 1e9 - 1, 1e9, time.Hour, math.MaxInt64} {
		var l Latency
		l.Add(d)
		b := l.Buckets()[0]
		from, _ := strconv.ParseUint(b.From, 10, 64)
		to, _ := strconv.ParseUint(b.To, 10, 64)
		if low, err := time.ParseDuration(b.Low); uint64(d) < from || uint64(d) >= to || err != nil || uint64(low) != from {
			t.Errorf("%d is in %+v", d, b)
		}
	}
}

func TestNumbersAtTheExtremes(t *testing.T) {
	var n Numbers
	for _, x := range []int64{math.MinInt64 + 1, math.MinInt64, -3, -1, 0, 1, 1023, math.MaxInt64 - 1, math.MaxInt64} {
		n.AddTimes(value.Value{Kind: value.Int, Num: uint64(x)}, 1)
	}
	if n.AddTimes(value.Value{Kind: value.Float64, Num: math.Float64bits(math.NaN())}, 1) || n.AddTimes(value.Value{Kind: value.String}, 1) {
		t.Error("took something that is not a number")
	}
	got := []string{n.Least.String(), n.Percentile(50), n.Percentile(99)}
	for _, b := range n.Buckets() {
		got = append(got, b.Low+".."+b.High+":"+strconv.FormatUint(b.Count, 10))
	}
	want := []string{
		"-9223372036854775808", "0", "9223372036854775807",
		"-16E..-8E:1", "-8E..-4E:1", "-4..-2:1", "-1..:1", "0..:1", "1..:1", "2..4:0", "4..8:0", "8..16:0", "16..32:0",
		"32..64:0", "64..128:0", "128..256:0", "256..512:0", "512..1K:1", "4E..8E:2",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
