package isa

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// maxDetachedSpan is the most instructions that one search for detached code passes.
const maxDetachedSpan = 4096

// order numbers the instructions that direct jumps reach so that control only
// goes to higher numbers, except around a loop.
type order struct {
	insts  []int32 // positions in Body.Insts, by number
	number []int32 // by position, from 1; 0 where no direct jump reaches
}

// successors returns the positions to which control goes directly, or -1.
func (b *Body) successors(i int32) [2]int32 {
	next, in := [2]int32{-1, -1}, &b.Insts[i]
	if in.Flow.Continues() && int(i)+1 < len(b.Insts) && b.Insts[i+1].Addr == in.Next() {
		next[0] = i + 1
	}
	if in.Flow.IsDirect() {
		if j, ok := b.Find(in.Target); ok {
			next[1] = int32(j)
		}
	}
	return next
}

// ordered returns the reverse of the order in which a depth-first search finishes.
func (b *Body) ordered() *order {
	if b.order != nil {
		return b.order
	}
	o := &order{number: make([]int32, len(b.Insts))}
	b.order = o
	entry, ok := b.Find(b.Entry)
	if !ok {
		return o
	}
	seen := make([]bool, len(b.Insts))
	seen[entry] = true
	for path := []int32{int32(entry)}; len(path) > 0; {
		at := path[len(path)-1]
		next := b.successors(at)
		if k := slices.IndexFunc(next[:], func(j int32) bool { return j >= 0 && !seen[j] }); k >= 0 {
			seen[next[k]], path = true, append(path, next[k])
		} else {
			o.insts, path = append(o.insts, at), path[:len(path)-1]
		}
	}
	slices.Reverse(o.insts)
	for n, i := range o.insts {
		o.number[i] = int32(n) + 1
	}
	return o
}

// Detached returns where control enters the code in ranges, if none of that code
// is on a path with any of the starts within one turn of a loop. It returns
// nothing in doubt: where indirect jumps or the unwinder may join them.
func (b *Body) Detached(ranges []addr.Range, starts []addr.Linked) []addr.Linked {
	if b.Err != nil || b.landingPads {
		return nil
	}
	o := b.ordered()
	var code, seeds []int32 // numbers
	for _, r := range ranges {
		for i, _ := b.Find(r.Start); i < len(b.Insts) && b.Insts[i].Addr < r.End; i++ {
			if b.Insts[i].Flow.Dispatches() {
				return nil
			} else if o.number[i] > 0 && !b.Insts[i].Padding {
				code = append(code, o.number[i])
			}
		}
	}
	for _, start := range starts {
		i, ok := b.Find(start)
		if !ok || o.number[i] == 0 {
			return nil
		}
		seeds = append(seeds, o.number[i])
	}
	if len(code) == 0 || len(seeds) == 0 {
		return nil
	}
	slices.Sort(code)
	low, high := min(code[0], slices.Min(seeds)), max(code[len(code)-1], slices.Max(seeds))
	if high-low > maxDetachedSpan {
		return nil
	}
	var found []addr.Linked
	joined := b.joinedTo(seeds, low, high)
	if slices.ContainsFunc(code, func(n int32) bool { return joined[n-low] }) {
		return nil
	}
	for _, n := range code {
		if !joined[n-low] {
			found, seeds = append(found, b.Insts[o.insts[n-1]].Addr), append(seeds, n)
			joined = b.joinedTo(seeds, low, high)
		}
	}
	return found
}

// joinedTo says, for each number from low to high, whether it is on a path with one of the seeds.
func (b *Body) joinedTo(seeds []int32, low, high int32) []bool {
	after := make([]bool, high-low+1)
	for _, n := range seeds {
		after[n-low] = true
	}
	before := slices.Clone(after)
	eachNext := func(n int32, visit func(next int32)) {
		for _, j := range b.successors(b.order.insts[n-1]) {
			if j >= 0 && n < b.order.number[j] && b.order.number[j] <= high {
				visit(b.order.number[j] - low)
			}
		}
	}
	for n := low; n <= high; n++ {
		if after[n-low] {
			eachNext(n, func(next int32) { after[next] = true })
		}
	}
	for n := high; n >= low; n-- {
		eachNext(n, func(next int32) { before[n-low] = before[n-low] || before[next] })
		after[n-low] = after[n-low] || before[n-low]
	}
	return after
}
