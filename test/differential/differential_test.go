package differential

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/debugger"
)

// The second is the in-process engine, but for the few sites that no jump fits.
const bothEngines = "kernel,auto"

var (
	engines   = flag.String("engines", bothEngines, "the engines to trace with; none for a sonde that has only one")
	seed      = flag.Uint64("seed", 1, "the seed of the first random program")
	seeds     = flag.Uint64("seeds", 1, "the number of programs for each build")
	functions = flag.Int("functions", 24, "the number of functions in each program")
	flows     = flag.Int("flows", 4, "the number of functions of loops and branches in each program")
	unusual   = flag.Bool("unusual", true, "whether to use rare types and conventions")
	only      = flag.String("build", "", "a command that ends in prog.c, prog.cc, prog.go or prog.rs, to use instead of the usual ones")
	sonde     = flag.String("sonde", "", "a program to run in place of the sonde built from this source, such as one that starts a virtual machine")
	keep      = flag.String("keep", "", "a folder in which to keep each program with its source, and to reuse it from")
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

// smallFaults has the same for the programs of scripts/differential.
var smallFaults = map[string][]uint64{"gcc-O2": {1068, 1126, 1127}, "clang-O2": {1105}}

// tracer runs a program with its probes, and checks the events.
type tracer func(t *testing.T, c *Comparison, dir *testprog.Dir, p *Program, probes []string)

func TestRandomFunctions(t *testing.T) {
	testprog.NeedRoot(t)
	if *sonde == "" {
		*sonde = testprog.Sonde(t)
	}
	compareBuilds(t, builds, faults, func(t *testing.T, c *Comparison, dir *testprog.Dir, p *Program, probes []string) {
		var traces []string
		for engine := range strings.SplitSeq(*engines, ",") {
			command := []string{"trace", "--json", "-o", "events"}
			if engine != "" {
				command = append(command, "--engine", engine)
			}
			printed := dir.Must(*sonde, slices.Concat(command, probes, []string{"--", "./prog"})...)
			traced, err := os.ReadFile(dir.Join("events"))
			testprog.Check(t, err)
			traces = append(traces, string(traced))
			c.Check(p, printed, string(traced))
		}
		if *engines == bothEngines {
			c.Agree(traces[0], traces[1])
		}
	})
}

// TestRandomPlans needs no root: it runs the plans in the reference interpreter, which
// reads vector registers too.
func TestRandomPlans(t *testing.T) {
	quick := slices.DeleteFunc(slices.Clone(builds), func(build [2]string) bool {
		return !slices.Contains([]string{"gcc-O2", "clang-O0", "clang-O2", "go"}, build[0])
	})
	compareBuilds(t, quick, nil, func(t *testing.T, c *Comparison, dir *testprog.Dir, p *Program, probes []string) {
		events, printed := debugger.Trace(t, dir, resolve.Options{Target: plantarget.InProcess{}}, probes...)
		var traced []byte
		var lines line.JSON
		for i := range events {
			traced = lines.Append(traced, &events[i])
		}
		c.Check(p, printed, string(traced))
	})
}

func compareBuilds(t *testing.T, chosen [][2]string, faults map[string][]uint64, trace tracer) {
	if *only != "" {
		chosen = [][2]string{{"chosen", *only}}
	}
	for _, named := range chosen {
		name, command := named[0], named[1]
		t.Run(name, func(t *testing.T) {
			c, dir := NewComparison(t), testprog.NewDir(t, nil)
			check := func(seed uint64, mix Mix) {
				p := Generate(filepath.Ext(command), seed, mix)
				build(t, dir, p, command)
				trace(t, c, dir, p, append(p.Probes(), p.FlowProbes(t, dir.Join("prog"))...))
			}
			for n := range *seeds {
				check(*seed+n, Mix{Functions: *functions, Flows: *flows, Unusual: *unusual})
			}
			if *seed == 1 && *seeds == 1 {
				for _, n := range faults[name] {
					check(n, Mix{Functions: 40})
				}
				for _, n := range smallFaults[name] {
					check(n, Mix{Functions: 4, Flows: 2, Unusual: true})
				}
			}
			c.Report()
		})
	}
}

// build makes dir's prog, or takes it from an earlier run that kept it.
func build(t *testing.T, dir *testprog.Dir, p *Program, command string) {
	dir.Write(p.File, p.Text())
	if *keep == "" {
		dir.Build("prog", command)
		return
	}
	kept := filepath.Join(*keep, fmt.Sprint(p.seed))
	source, binary := filepath.Join(kept, p.File), filepath.Join(kept, "prog")
	if text, _ := os.ReadFile(source); string(text) != p.Text() { // There may be none.
		testprog.Check(t, os.MkdirAll(kept, 0o777))
		dir.Build(binary, command)
		testprog.Check(t, os.WriteFile(source, []byte(p.Text()), 0o666))
	}
	testprog.Check(t, os.RemoveAll(dir.Join("prog")))
	testprog.Check(t, os.Symlink(binary, dir.Join("prog")))
}
