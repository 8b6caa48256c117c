// Package symbolize times sonde's symbolizer beside its peers, in CPU time,
// with inlined frames and demangling, each in a new process writing to a file.
//
// To include ceph-osd, which is a download of 530 MB:
//
//	apt-get download ceph-osd ceph-osd-dbg
//	for deb in ceph-osd*.deb; do dpkg-deb -x $deb ceph; done
//	export SONDE_CEPH=$PWD/ceph
package symbolize

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/corpus"
)

// noCache is a cache folder in which nothing can be stored.
const noCache = "XDG_CACHE_HOME=/dev/null"

type runner struct {
	*testprog.Dir
	corpus.Program
	b           *testing.B
	sonde, llvm string
	env         []string
}

func eachProgram(b *testing.B, names []string, measure func(*runner)) {
	for _, name := range names {
		if slices.Contains(corpus.Names(), name) {
			b.Run(name, func(b *testing.B) {
				measure(&runner{
					Dir: testprog.NewDir(b, testprog.Files{"in": ""}), Program: corpus.Get(b, name), b: b,
					sonde: testprog.Sonde(b), llvm: testprog.Need(b, "llvm-symbolizer-22", "llvm-symbolizer-19"), env: []string{noCache},
				})
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

// run returns a command's CPU time in milliseconds.
func (r *runner) run(command ...string) float64 {
	in, err := os.Open(r.Join("in"))
	testprog.Check(r.b, err)
	defer in.Close()
	out, err := os.Create(r.Join("out"))
	testprog.Check(r.b, err)
	defer out.Close()
	cmd := r.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Env = in, out, append(cmd.Env, r.env...)
	usage := measure.Run(r.b, cmd)
	if measure.Size(r.b, out.Name()) == 0 {
		r.b.Fatalf("%s printed nothing\n%s", cmd, usage.Stderr)
	}
	return usage.CPU.Seconds() * 1000
}

// runWithMemory also returns the peak resident size in MB. That of our own child
// would be at least ours, so it asks GNU time.
func (r *runner) runWithMemory(command ...string) (ms, mb float64) {
	ms = r.run(append([]string{"time", "-o", "kb", "-f", "%M"}, command...)...)
	return ms, measure.Number(r.b, r.Must("cat", "kb")) / 1024
}

func (r *runner) report(ours, theirs []float64, peer string, pick func([]float64) float64) {
	r.b.ReportMetric(pick(ours), "sonde-ms")
	r.b.ReportMetric(pick(theirs), peer+"-ms")
	r.b.ReportMetric(pick(theirs)/pick(ours), "x-faster")
}

// rounds is how often to repeat a measurement. The peers take seconds on ceph-osd,
// but a single round would charge the first tool for reading the file from disk.
func (r *runner) rounds() int {
	if r.DebugDir != "" {
		return 2
	}
	return 3
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func BenchmarkManyAddresses(b *testing.B) {
	eachProgram(b, corpus.Names(), func(r *runner) {
		r.Write("in", corpus.Lines(r.Addresses(r.b, 100_000)))
		var ours, standIn, theirs []float64
		var ourMB, theirMB float64
		for range r.rounds() {
			ms, mb := r.runWithMemory(r.sonde, "symbolize", r.DWARF)
			ours, ourMB = append(ours, ms), max(ourMB, mb)
			ms, theirMB = r.runWithMemory(r.llvm, "--obj", r.DWARF)
			theirs, standIn = append(theirs, ms), append(standIn, r.run(r.sonde, "llvm-symbolizer", "--obj", r.DWARF))
		}
		r.report(ours, theirs, "llvm", slices.Min)
		r.b.ReportMetric(slices.Min(theirs)/slices.Min(standIn), "x-faster-as-llvm")
		r.b.ReportMetric(ourMB, "sonde-MB")
		r.b.ReportMetric(theirMB, "llvm-MB")
	})
}

func oneAddress(r *runner) {
	var ours, theirs []float64
	for _, a := range r.Addresses(r.b, 3+4*r.rounds()) {
		address := fmt.Sprintf("%#x", a)
		ours = append(ours, r.run(r.sonde, "symbolize", r.DWARF, address))
		theirs = append(theirs, r.run(r.llvm, "--obj", r.DWARF, address))
	}
	r.report(ours, theirs, "llvm", median)
}

func BenchmarkOneAddress(b *testing.B) { eachProgram(b, corpus.Names(), oneAddress) }

func BenchmarkOneAddressWithIndex(b *testing.B) {
	eachProgram(b, []string{"python", "ceph"}, func(r *runner) {
		r.env = nil
		r.b.ReportMetric(r.run(r.sonde, "symbolize", "--index", r.DWARF), "build-ms")
		oneAddress(r)
	})
}

func BenchmarkNameToSites(b *testing.B) {
	eachProgram(b, []string{"python", "ceph"}, func(r *runner) {
		// perf reads tracefs even for -D, and mounts it if it has to.
		testprog.NeedRoot(r.b)
		testprog.Need(r.b, "perf")
		sonde := []string{r.sonde, "trace", "--dry-run", "-x", r.Binary, "PyDict_SetItem()"}
		perf := []string{"unshare", "-m", "perf", "probe", "-x", r.Binary, "-D", "PyDict_SetItem"}
		if r.DebugDir != "" {
			sonde = []string{r.sonde, "trace", "--dry-run", "--debug-dir", r.DebugDir, "-x", r.Binary, "do_op()"}
			perf = []string{"unshare", "-m", "perf", "probe", "-x", r.DWARF, "-D", "do_op"}
		}
		r.env = append(r.env, "HOME="+r.Path)
		var ours, theirs []float64
		for range r.rounds() {
			ours, theirs = append(ours, r.run(sonde...)), append(theirs, r.run(perf...))
		}
		r.report(ours, theirs, "perf", slices.Min)
	})
}
