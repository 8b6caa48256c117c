// Relies on what Go's runtime does by the addresses of instructions: it turns
// faults into panics, preempts loops, moves stacks and walks them.
package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
)

type node struct {
	next  *node
	value int
}

//go:noinline
func leaf(n *node) int { return n.value }

//go:noinline
func framed(n *node) int { return leaf(&node{}) + n.next.value }

//go:noinline
func store(n *node) int { n.value = 1; return 0 }

// recovered returns the panic of f, and the innermost place of this file in its stack.
//
//go:noinline
func recovered(f func(*node) int) (text string) {
	defer func() {
		text = fmt.Sprint(recover())
		for skip := 1; ; skip++ {
			if pc, file, line, ok := runtime.Caller(skip); !ok || strings.HasSuffix(file, "goroutines.go") {
				text += fmt.Sprint(" in ", runtime.FuncForPC(pc).Name(), " ", line)
				return
			}
		}
	}()
	return fmt.Sprint(f(nil))
}

//go:noinline
func grow(depth int, outer *node) int {
	inner := node{outer, depth}
	if depth == 0 {
		runtime.GC()
		return 0
	}
	return grow(depth-1, &inner) + inner.next.value
}

//go:noinline
func spin(stop *atomic.Bool) {
	for !stop.Load() {
	}
}

func main() {
	runtime.GOMAXPROCS(2)
	_ = pprof.StartCPUProfile(io.Discard)
	var stop atomic.Bool
	go spin(&stop)
	var group sync.WaitGroup
	sums := make([]int, 8)
	for i := range sums {
		group.Go(func() { sums[i] = grow(500*i, &node{}) })
	}
	group.Wait()
	stop.Store(true)
	fmt.Println(sums)
	var zero int
	for range 4 {
		for _, f := range []func(*node) int{leaf, framed, store, func(*node) int { return 1 / zero }, func(n *node) int { return sums[8+zero] }, nil} {
			fmt.Println(recovered(f))
		}
	}
}
