package main

import (
	"os"
	"runtime"
	"strconv"
)

//go:noinline
func say() {
	_, _, line, _ := runtime.Caller(1)
	os.Stdout.WriteString(`{"line":` + strconv.Itoa(line+1) + "}\n")
}

func double(n int) int { return 2 * n }

//go:noinline
func exitEarly(n int) int {
	defer func() { n++ }()
	if n == 0 {
		say()
		return -22
	}
	if n == 1 {
		say()
		return -22
	}
	say()
	return double(n)
}

//go:noinline
func exitPlain(n int) int {
	if n&1 == 0 {
		say()
		return -22
	}
	say()
	return double(n)
}

func main() {
	for n := range 3 {
		exitEarly(n)
		exitPlain(n)
	}
}
