package expressions_test

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// Each program fills containers of many sizes, and removes some of what it put in.
// It passes them to list, and with a key that is there or not to find.

func TestCppContainers(t *testing.T) {
	testprog.EachBuild(t, []string{"g++", "clang++-19 -stdlib=libc++", "clang++-19"}, func(t *testing.T, compiler string) {
		dir := build(t, compiler+" -std=c++17 -g containers.cc")
		agree(t, dir, "list(c)", "find(at=c[key], n=len(c))")
	})
}

func TestGoContainers(t *testing.T) {
	testprog.EachBuild(t, []string{"go", oldMapsGo, testprog.NewestGo}, func(t *testing.T, compiler string) {
		if compiler == oldMapsGo {
			testprog.NeedFile(t, compiler, "golang-1.19-go")
		}
		agree(t, build(t, compiler+" build containers.go"), "main.list*(c)", "main.find*(at=c[key], n=len(c))")
	})
}

// oldMapsGo has maps that are arrays of buckets, as all before Go 1.24 do.
const oldMapsGo = "/usr/lib/go-1.19/bin/go"

func TestRustContainers(t *testing.T) {
	dir := build(t, "rustc --edition=2021 -g containers.rs")
	agree(t, dir, "containers::list(c)", "containers::find(at=c[key], n=len(c))")
}
