// Package start_test measures the time before tracing starts, beside the release that
// -baseline names, which it builds from git history.
package start_test

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var (
	baseline = flag.String("baseline", "815870b", "the commit to compare with")
	server   = flag.String("server", "", "a large Go program; by default, the Go command with its debug information")
)

type bench struct {
	*testprog.Dir
	now, before string
}

func setUp(b *testing.B) bench {
	d := testprog.NewDir(b, testprog.Files{"once.c": "int work(int n) { return n; } int main(void) { return work(0); }"})
	d.Must("sh", "-ec", `mkdir old; git -C "$0" archive "$1" | tar -x -C old; CGO_ENABLED=0 go build -C old -o ../before ./cmd/sonde`,
		testprog.Root(), *baseline)
	return bench{d, testprog.Sonde(b), d.Join("before")}
}

// compare reports the best of some rounds of a command, by both builds.
func (x bench) compare(b *testing.B, rounds int, args ...string) {
	var best [2]measure.Usage
	for round := range rounds {
		for i, sonde := range []string{x.now, x.before} {
			if use := measure.Run(b, x.Command(sonde, args...)); round == 0 || use.CPU < best[i].CPU {
				best[i] = use
			}
		}
	}
	b.ReportMetric(best[0].CPU.Seconds(), "CPU-s")
	b.ReportMetric(best[0].CPU.Seconds()/best[1].CPU.Seconds(), "CPU/before")
	b.ReportMetric(best[0].Wall.Seconds(), "wall-s")
	b.ReportMetric(best[0].Wall.Seconds()/best[1].Wall.Seconds(), "wall/before")
	b.ReportMetric(best[0].PeakMB, "MB")
	b.ReportMetric(best[1].PeakMB, "MB-before")
}

func BenchmarkStart(b *testing.B) {
	testprog.NeedRoot(b)
	x := setUp(b)
	plan := func(name, probe string, file func(*testing.B) string) {
		b.Run(name, func(b *testing.B) { x.compare(b, 2, "trace", "--dry-run", "-x", file(b), probe) })
	}
	found := func(pattern string) func(*testing.B) string {
		return func(b *testing.B) string {
			files, _ := filepath.Glob(pattern) // The patterns are valid.
			if len(files) == 0 {
				testprog.Skip(b, "there is no "+pattern)
			}
			return files[0]
		}
	}
	plan("python", "*", found("/usr/bin/python3.11-dbg"))
	plan("sonde", "*%return", found(x.before))
	plan("libstdc++", "*", found("/usr/lib/*/debug/libstdc++.so.6"))
	plan("node", "*()", func(b *testing.B) string { return testprog.Need(b, "node") })
	plan("rustc", "*()", found(strings.TrimSpace(x.Must("rustc", "--print", "sysroot"))+"/lib/librustc_driver-*.so"))
	b.Run("go", func(b *testing.B) {
		if *server == "" {
			*server = x.Build("server", "go build cmd/go")
		}
		b.Run("probe", func(b *testing.B) {
			x.compare(b, 3, "trace", "--dry-run", "-x", *server, "os.(*File).Write")
		})
		b.Run("list", func(b *testing.B) { x.compare(b, 3, "list", *server, "os.(*File).*") })
	})
	b.Run("once", func(b *testing.B) { x.compare(b, 15, "trace", "work", "--", x.Build("once", "gcc -g once.c")) })
}
