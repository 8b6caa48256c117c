package places

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var seeds = flag.Int("seeds", 2, "random programs for each compiler")

// generator writes a random C program that counts its own calls and lines.
type generator struct {
	*rand.Rand
	lines     []string
	probes    []string // counter i counts probes[i]
	functions int
}

func (g *generator) emit(format string, args ...any) {
	g.lines = append(g.lines, fmt.Sprintf(format, args...))
}

// counter returns a statement that counts a probe.
func (g *generator) counter(location string) string {
	g.probes = append(g.probes, fmt.Sprintf("p%d=%s()", len(g.probes), location))
	return fmt.Sprintf("count[%d]++;", len(g.probes)-1)
}

func (g *generator) block(depth int) {
	for range 1 + g.IntN(3) {
		switch choice := g.IntN(8); {
		case choice < 2 && g.functions > 0:
			g.emit("x += f%d(x + %d);", g.IntN(g.functions), g.IntN(9))
		case choice == 2 && depth < 2:
			g.emit("if (x %% %d == 1) {", 2+g.IntN(3))
			g.block(depth + 1)
			g.emit("} else {")
			g.block(depth + 1)
			g.emit("}")
		case choice == 3 && depth < 2:
			g.emit("for (unsigned i%d = 0; i%[1]d < %s; i%[1]d++) {", depth, []string{"2", "3", "(n & 3)"}[g.IntN(3)])
			g.block(depth + 1)
			g.emit("}")
		case choice == 4 && depth > 0:
			g.emit("if (x %% 5 == 2)")
			g.emit("return x + %d;", g.IntN(9))
		default:
			g.emit("%s", g.counter(fmt.Sprintf("main.c:%d", len(g.lines)+1)))
			g.emit("x = x * %d + n;", 3+g.IntN(9))
		}
	}
}

func (g *generator) program() string {
	g.emit("#include <stdio.h>")
	g.emit("volatile unsigned count[999], input = 7;")
	for ; g.functions < 7; g.functions++ {
		linkage := []string{"static", "static inline", "", "static __attribute__((noinline))", "static inline __attribute__((always_inline))"}
		g.emit("%s unsigned f%d(unsigned n)", linkage[g.IntN(len(linkage))], g.functions)
		g.emit("{")
		g.emit("%s", g.counter(fmt.Sprint("f", g.functions)))
		g.emit("unsigned x = n;")
		g.block(0)
		g.emit("return x;")
		g.emit("}")
	}
	g.emit("int main(void) {\nunsigned x = input;\nfor (unsigned i = 0; i < input; i++) {")
	for f := range g.functions {
		g.emit("x += f%d(x + i);", f)
	}
	g.emit("}\nfor (int i = 0; i < %d; i++)\nprintf(\"%%u \", count[i]);\nreturn x == 1;\n}", len(g.probes))
	return strings.Join(g.lines, "\n") + "\n"
}

func TestEventsEqualTheProgramsOwnCounts(t *testing.T) {
	builds := []string{"gcc -O0", "gcc -O1", "gcc -O2", "clang-19 -O0", "clang-19 -O1", "clang-19 -O2"}
	testprog.EachBuild(t, builds, func(t *testing.T, compiler string) {
		checked, wrong := 0, 0
		for seed := range uint64(*seeds) {
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 1))}
			dir := testprog.NewDir(t, testprog.Files{"main.c": g.program()})
			program := dir.Build("prog", compiler+" -g main.c")
			counts := strings.Fields(dir.Must(program))
			var probes []string
			for i, probe := range g.probes {
				if counts[i] != "0" { // A line that never runs may have no code.
					probes = append(probes, probe)
				}
			}
			rows, _ := trace(t, dir, program, append(probes, "--count")...)
			events, inexact := map[string]int{}, map[string]bool{}
			for _, r := range rows {
				events[r.Name], inexact[r.Name] = events[r.Name]+r.Count, r.Inexact
				if r.Inexact && strings.HasSuffix(compiler, "-O0") {
					t.Errorf("seed %d: %s is marked in unoptimized code", seed, r.Name)
				}
			}
			for i, probe := range g.probes {
				name, _, _ := strings.Cut(probe, "=")
				if checked++; fmt.Sprint(events[name]) != counts[i] {
					wrong++
					t.Logf("seed %d: %s gave %d events, but ran %s times", seed, probe, events[name], counts[i])
					if !inexact[name] {
						t.Errorf("seed %d: that count has no mark", seed)
					}
				}
			}
		}
		// LLVM's optimizer merges and duplicates code and leaves no record of it.
		allowed := 0
		if strings.HasPrefix(compiler, "clang") && !strings.HasSuffix(compiler, "-O0") {
			allowed = checked / 20
		}
		if t.Logf("%d of %d counts differ", wrong, checked); wrong > allowed {
			t.Fail()
		}
	})
}
