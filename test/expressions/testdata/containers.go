package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand"
	"sort"
	"strings"
	"time"
)

type (
	header map[string][]string
	large  struct{ A, B, C, D, E, F, G, H, I string }
	name   string
	object = map[string]any
)

type entry[K, V any] struct {
	Key   K `json:"key"`
	Value V `json:"value"`
}

type listing[K, V any] struct {
	Len     int           `json:"len"`
	Entries []entry[K, V] `json:"entries"`
}

func say(values object) {
	text, _ := json.Marshal(values)
	fmt.Println(string(text))
}

func sayAll[K int32 | uint8 | ~string, V any](c map[K]V) {
	all := listing[K, V]{len(c), []entry[K, V]{}}
	for k, v := range c {
		all.Entries = append(all.Entries, entry[K, V]{k, v})
	}
	sort.Slice(all.Entries, func(i, j int) bool { return all.Entries[i].Key < all.Entries[j].Key })
	say(object{"c": all})
}

func sayOne[K comparable, V any](c map[K]V, key K) {
	v, ok := c[key]
	sayFound(v, ok, len(c))
}

func sayFound(v any, ok bool, n int) {
	if !ok {
		v = nil
	}
	say(object{"at": v, "n": n})
}

//go:noinline
func listNumbers(c map[int32]int8) { sayAll(c) }

//go:noinline
func listHeader(c header) { sayAll(c) }

//go:noinline
func listLarge(c map[uint8]large) { sayAll(c) }

//go:noinline
func listSet(c map[name]struct{}) { sayAll(c) }

//go:noinline
func findNumber(c map[int32]int8, key int32) { sayOne(c, key) }

//go:noinline
func findHeader(c header, key string) { sayOne(c, key) }

//go:noinline
func findLarge(c map[uint8]large, key uint8) { sayOne(c, key) }

//go:noinline
func findAny(c map[any]int, key string) {
	v, ok := c[key]
	sayFound(v, ok, len(c))
}

//go:noinline
func findInContext(c context.Context, key name, n int) {
	type dynamic struct {
		Type  string `json:"type"`
		Value any    `json:"value"`
	}
	v := c.Value(key)
	sayFound(dynamic{fmt.Sprintf("%T", v), v}, v != nil, n)
}

func text(n int) string { return strings.Repeat("k", n%3*11) + fmt.Sprint(n) }

func main() {
	r := rand.New(rand.NewSource(1))
	// Those just past 6.5 for each bucket catch a map of buckets while it grows.
	for _, size := range []int{0, 1, 8, 9, 27, 53, 54, 105, 110, 420, 1000, 1300} {
		numbers, headers, larges, set, anys := map[int32]int8{}, header{}, map[uint8]large{}, map[name]struct{}{}, map[any]int{}
		for i := 0; i < size; i++ {
			numbers[int32(i-20)] = int8(i)
			if size < 200 {
				headers[text(i)], larges[uint8(i)], set[name(text(i))] = []string{text(i + 1)}, large{A: "a", I: text(i)}, struct{}{}
				anys[text(i)], anys[i] = i, -i
			}
		}
		listNumbers(numbers)
		listHeader(headers)
		listLarge(larges)
		listSet(set)
		for i := 0; i < 4; i++ {
			n := r.Intn(size*3/2 + 1)
			findNumber(numbers, int32(n-20))
			findHeader(headers, text(n))
			findLarge(larges, uint8(n))
			findAny(anys, text(n))
		}
		for i := 0; i < size; i++ {
			delete(numbers, int32(r.Intn(size)))
		}
		listNumbers(numbers)
	}
	findNumber(nil, 1)

	c, cancel := context.WithTimeout(context.WithValue(context.WithValue(context.Background(), name("user"), "ann"), name("id"), 1), time.Hour)
	defer cancel()
	c = context.WithValue(c, name("id"), 2)
	for _, key := range []name{"user", "id", "other"} {
		findInContext(c, key, 3)
	}
	findInContext(context.TODO(), "id", 0)
}
