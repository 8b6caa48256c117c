// Does what takes the most care in a Go program: it starts threads and another
// program, and collects garbage while a loop makes no calls.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
)

//go:noinline
func scale(x float64, n int) float64 { return x * float64(n) }

//go:noinline
func spin(stop *atomic.Bool) {
	for !stop.Load() {
	}
}

func main() {
	if len(os.Args) > 1 {
		scale(0.25, 2)
		return
	}
	var stop atomic.Bool
	go spin(&stop)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			runtime.LockOSThread()
			for range 100 {
				scale(1.5, 3)
			}
		})
	}
	group.Wait()
	runtime.GC()
	stop.Store(true)
	fmt.Println(exec.Command(os.Args[0], "child").Run())
	scale(2, 4)
}
