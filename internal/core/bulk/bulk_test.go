package bulk

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSortIsStable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 200 {
		got := make([][2]int, n)
		for i := range got {
			got[i] = [2]int{random.IntN(9), i}
		}
		want := slices.SortedStableFunc(slices.Values(got), func(a, b [2]int) int { return a[0] - b[0] })
		if Sort(got, func(a, b *[2]int) int { return a[0] - b[0] }); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestMapKeepsTheOrder(t *testing.T) {
	for _, n := range []int{0, 1, 7, 8, 1000} {
		items := rand.New(rand.NewPCG(1, 2)).Perm(n)
		batches := Map(items, 7, func() func([]int) []int { return slices.Clone })
		if got := slices.Concat(batches...); !slices.Equal(got, items) {
			t.Errorf("got %v, want %v", got, items)
		}
	}
}

func TestMapHandsAPanicToTheCaller(t *testing.T) {
	defer func() {
		if r := recover(); r != "fault" {
			t.Errorf("recovered %v", r)
		}
	}()
	Map(make([]int, 1000), 1, func() func([]int) int { return func([]int) int { panic("fault") } })
}
