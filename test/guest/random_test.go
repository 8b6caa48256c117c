package guest_test

import (
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/test/differential"
)

// A kernel without multi-uprobe links takes few probes. For more, set
// GUEST_SUITE=trixie and give -args -functions 100.
var (
	seed      = flag.Uint64("seed", 1, "the first seed of the random programs")
	seeds     = flag.Uint64("seeds", 1, "the number of programs for each build")
	functions = flag.Int("functions", 12, "the number of functions in each program")
)

var builds = [][2]string{
	{"gcc-O0", "$CC -g -w -O0 prog.c"},
	{"gcc-O2", "$CC -g -w -O2 -march=armv8.3-a -mbranch-protection=standard prog.c"},
	{"clang-O0", "clang-19 $TARGET -g -w -O0 -mbranch-protection=standard prog.c"},
	{"clang-O2", "clang-19 $TARGET -g -w -O2 prog.c"},
	{"g++-O2", "$CXX -std=c++20 -g -w -O2 prog.cc"},
	{"clang++-O2", "clang++-19 $TARGET -std=c++20 -g -w -O2 prog.cc"},
	{"go", "go build -trimpath prog.go"},
}

// addRandomPrograms compares traced values with what random programs print.
func addRandomPrograms(t *testing.T, m *machine) {
	for _, build := range builds {
		t.Run("random-"+build[0], func(t *testing.T) {
			job := m.newJob(t, "random-"+build[0])
			var programs []*differential.Program
			for n := range *seeds {
				p := differential.Generate(filepath.Ext(build[1]), *seed+n, differential.Mix{Functions: *functions})
				programs = append(programs, p)
				job.write(p.File, p.Text())
				job.write(fmt.Sprint("probes", n), strings.Join(p.Probes(), "\n"))
				job.build(strings.Replace(build[1], " prog.", fmt.Sprintf(" -o prog%d prog.", n), 1))
				job.add(fmt.Sprintf("sonde trace --json -o events --probes probes%d -- ./prog%[1]d", n))
				job.add("cat events")
			}
			c, results := differential.NewComparison(t), job.await()
			for n, p := range programs {
				if r := results[2*n]; r.Status != 0 {
					t.Fatalf("status %d\n%s", r.Status, r.Stderr)
				}
				c.Check(p, results[2*n].Stdout, results[2*n+1].Stdout)
			}
			c.Report()
		})
	}
}
