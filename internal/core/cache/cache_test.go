package cache

import "testing"

func TestAFullCacheStartsAgain(t *testing.T) {
	var c ByPointer[int, int]
	keys := make([]int, 100)
	for i := range keys {
		c.Put(&keys[i], i, budget/10)
		kept := 0
		for j := range keys {
			if v, ok := c.Get(&keys[j]); ok && v != j {
				t.Fatalf("key %d has the value %d", j, v)
			} else if ok {
				kept++
			}
		}
		if want := i%10 + 1; kept != want {
			t.Fatalf("after %d values of a tenth of the budget, %d are kept, want %d", i+1, kept, want)
		}
	}
}

func TestKeysThatShareASlot(t *testing.T) {
	var c ByPointer[int, int]
	keys := make([]int, 4<<recentBits)
	for i := range keys {
		c.Put(&keys[i], i, 0)
	}
	for i := range keys {
		if v, ok := c.Get(&keys[i]); !ok || v != i {
			t.Fatalf("key %d gives %d, %v", i, v, ok)
		}
	}
}
