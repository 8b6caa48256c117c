package differential

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/debugger"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of the first random program")
	seeds     = flag.Uint64("seeds", 1, "the number of programs for each build")
	functions = flag.Int("functions", 40, "the number of functions in each program")
	only      = flag.String("build", "", "a command that ends in prog.c, prog.cc, prog.go or prog.rs, to use instead of the usual ones")
	sonde     = flag.String("sonde", "", "a program to run in place of the sonde built from this source, such as one that starts a virtual machine")
	keep      = flag.String("keep", "", "a folder to copy each program, its source and its events to")
)

var builds = [][2]string{
	{"gcc-O0", "gcc -g -w -O0 prog.c"},
	{"gcc-O2", "gcc -g -w -O2 prog.c"},
	{"gcc-O1-dwarf4", "gcc -gdwarf-4 -w -O1 -fno-omit-frame-pointer prog.c"},
	{"clang-O0", "clang-19 -g -w -O0 prog.c"},
	{"clang-O2", "clang-19 -g -w -O2 prog.c"},
	{"clang22-O2", "clang-22 -g -w -O2 prog.c"},
	{"g++-O0", "g++ -std=c++20 -g -w -O0 prog.cc"},
	{"g++-O2", "g++ -std=c++20 -g -w -O2 prog.cc"},
	{"clang++-O0", "clang++-19 -std=c++20 -g -w -O0 prog.cc"},
	{"clang++-O2-libc++", "clang++-19 -std=c++20 -stdlib=libc++ -g -w -O2 prog.cc"},
	{"go-N", "go build -gcflags=-N prog.go"},
	{"go", "go build prog.go"},
	{"go-newest", testprog.NewestGo + " build prog.go"},
	{"rustc", "rustc --edition=2021 -g prog.rs"},
	{"rustc-O", "rustc --edition=2021 -g -O prog.rs"},
}

// faults has, by build, seeds of 40 functions on which the compiler's debug
// information is wrong in a way of its own. They are tried unless a seed is given.
var faults = map[string][]uint64{
	"gcc-O2":   {212, 239, 409},
	"clang-O0": {410},
	"clang-O2": {101, 209, 232, 234, 237, 324, 433},
	"go":       {1008},
	"rustc-O":  {213},
}

// tracer runs a program with its probes, and returns what it printed and the JSON of the events.
type tracer func(t *testing.T, dir *testprog.Dir, p *Program) (printed, traced string)

func TestRandomFunctions(t *testing.T) {
	testprog.NeedRoot(t)
	if *sonde == "" {
		*sonde = testprog.Sonde(t)
	}
	compareBuilds(t, builds, faults, func(t *testing.T, dir *testprog.Dir, p *Program) (string, string) {
		printed := dir.Must(*sonde, slices.Concat([]string{"trace", "--json", "-o", "events"}, p.Probes(), []string{"--", "./prog"})...)
		traced, err := os.ReadFile(dir.Join("events"))
		testprog.Check(t, err)
		return printed, string(traced)
	})
}

// TestRandomPlans needs no root: it runs the plans in the reference interpreter, which
// reads vector registers too.
func TestRandomPlans(t *testing.T) {
	quick := slices.DeleteFunc(slices.Clone(builds), func(build [2]string) bool {
		return !slices.Contains([]string{"gcc-O2", "clang-O0", "clang-O2", "go"}, build[0])
	})
	compareBuilds(t, quick, nil, func(t *testing.T, dir *testprog.Dir, p *Program) (string, string) {
		events, printed := debugger.Trace(t, dir, resolve.Options{Target: plantarget.InProcess{}}, p.Probes()...)
		var traced []byte
		var lines line.JSON
		for i := range events {
			traced = lines.Append(traced, &events[i])
		}
		return printed, string(traced)
	})
}

func compareBuilds(t *testing.T, chosen [][2]string, faults map[string][]uint64, trace tracer) {
	if *only != "" {
		chosen = [][2]string{{"chosen", *only}}
	}
	for _, build := range chosen {
		name, command := build[0], build[1]
		t.Run(name, func(t *testing.T) {
			c, dir := NewComparison(t), testprog.NewDir(t, nil)
			var all []uint64
			for n := range *seeds {
				all = append(all, *seed+n)
			}
			if slices.Equal(all, []uint64{1}) {
				all = append(all, faults[name]...)
			}
			for _, n := range all {
				p := Generate(filepath.Ext(command), n, *functions)
				dir.Write(p.File, p.Text())
				dir.Build("prog", command)
				printed, traced := trace(t, dir, p)
				if *keep != "" {
					dir.Write("events", traced)
					dir.Must("cp", "prog", "events", p.File, *keep)
				}
				c.Check(p, printed, traced)
			}
			c.Report()
		})
	}
}
