// Prints the CPU time, in nanoseconds, of a call with a map of 10,000 entries: the least of some batches.
package main

import (
	"fmt"
	"math"
	"runtime"
	"syscall"
	"unsafe"
)

//go:noinline
func take(m map[int]int) int { return len(m) }

func now() int64 {
	const threadClock = 3
	var t syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&t)), 0)
	return t.Nano()
}

func main() {
	const batches, calls = 10, 200
	runtime.LockOSThread()
	m, least := map[int]int{}, int64(math.MaxInt64)
	for i := range 10000 {
		m[i] = i
	}
	for range batches {
		began := now()
		for range calls {
			take(m)
		}
		least = min(least, (now()-began)/calls)
	}
	fmt.Println(least)
}
