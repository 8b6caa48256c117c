// Package bulk sorts and works through long lists.
package bulk

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

// Sort is a stable sort for large elements, each of which it moves only once.
func Sort[T any](all []T, compare func(a, b *T) int) {
	from := make([]int, len(all))
	for i := range from {
		from[i] = i
	}
	slices.SortFunc(from, func(i, j int) int { return cmp.Or(compare(&all[i], &all[j]), i-j) })
	for start := range from {
		displaced, i := all[start], start
		for from[i] != start {
			next := from[i]
			all[i], from[i], i = all[next], i, next
		}
		all[i], from[i] = displaced, i
	}
}

// Map splits items into batches of a size, and returns what work makes of each, in
// order. It uses all processors, but at least perWorker batches for each, since
// each calls newWorker for a function of its own.
func Map[T, R any](items []T, size int, newWorker func() (work func([]T) R)) []R {
	results := make([]R, (len(items)+size-1)/size)
	var next atomic.Int64
	run := func(work func([]T) R) {
		for i := int(next.Add(1)) - 1; i < len(results); i = int(next.Add(1)) - 1 {
			results[i] = work(items[i*size : min((i+1)*size, len(items))])
		}
	}
	count := min(runtime.GOMAXPROCS(0), len(results)/perWorker)
	if count <= 1 {
		run(newWorker())
		return results
	}
	var workers Group
	for range count {
		work := newWorker()
		workers.Go(func() { run(work) })
	}
	workers.Wait()
	return results
}

const perWorker = 8

// Group is a [sync.WaitGroup] for goroutines that read mapped files. A file that shrinks faults in
// whichever reads it, so a panic is raised again in the caller of Wait, who may be ready for it.
type Group struct {
	workers sync.WaitGroup
	failure atomic.Pointer[any]
}

// Go starts work.
func (g *Group) Go(work func()) {
	g.workers.Go(func() {
		defer func() {
			if r := recover(); r != nil {
				g.failure.Store(&r)
			}
		}()
		debug.SetPanicOnFault(true)
		work()
	})
}

// Wait returns when all work has ended.
func (g *Group) Wait() {
	if g.workers.Wait(); g.failure.Load() != nil {
		panic(*g.failure.Load())
	}
}
