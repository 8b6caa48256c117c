package values_test

import (
	"strings"
	"testing"
)

// TestUnusualTypes reads the types and conventions whose description alone misleads.
func TestUnusualTypes(t *testing.T) {
	for _, command := range []string{
		"gcc -g -O2 unusual.c", "g++ -std=c++17 -g unusual.cc", "clang++-19 -std=c++17 -g -gsimple-template-names unusual.cc",
		"go build unusual.go", "rustc --edition=2021 -g unusual.rs",
	} {
		t.Run(command, func(t *testing.T) {
			source := command[strings.LastIndex(command, " ")+1:]
			dir := newDir(t, source)
			dir.Build("prog", command)
			runScript(t, dir, source+".txt")
		})
	}
}

// TestOptimizedCode wants each value right, missing or marked where its description is not to be trusted.
func TestOptimizedCode(t *testing.T) {
	for script, compiler := range map[string]string{"optimized.gcc.txt": "gcc", "optimized.clang.txt": "clang-19"} {
		t.Run(compiler, func(t *testing.T) {
			dir := newDir(t, "optimized.c")
			dir.Build("prog", compiler+" -g -O2 optimized.c")
			runScript(t, dir, script)
		})
	}
}
