package inprocess_test

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// The calls are more than the runtime's table of open calls could keep.
func TestCallsThatPanicsUnwindLeaveNothingBehind(t *testing.T) {
	testprog.Long(t)
	t.Parallel()
	l := newLab(t, testprog.Files{"panics.go": `package main
		//go:noinline
		func descend(n int) int { if n == 0 { panic(n) }; return descend(n-1) + 1 }
		//go:noinline
		func rescue() int { defer func() { recover() }(); return descend(99) }
		func main() {
			done := make(chan int)
			for range 3000 { go func() { done <- rescue() }(); <-done }
		}`})
	l.Build("panics", "go build panics.go")
	l.contains(l.record("main.descend%return() main.rescue%return()", "./panics"), " 3000 events, 0 lost, 300000 ended with no return")
}
