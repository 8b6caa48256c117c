package isa

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// maxDetachedSpan is the most instructions that one search for detached code passes.
const maxDetachedSpan = 4096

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
