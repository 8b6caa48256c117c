// Package formats compares sonde report with the tools whose recordings it reads.
package formats

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/formats/peers"
)

const million = 1_000_000

// workload has a few hundred functions that call one another four deep. With
// "faults", each innermost call takes a page fault, which perf can sample far
// more often than a clock, and an exact number of times.
func workload() string {
	const levels, width = 4, 64
	var b strings.Builder
	b.WriteString(`#include <stdlib.h>
#include <sys/mman.h>
enum { PAGES = 256, PAGE = 4096 };
static volatile char *memory;
static unsigned touched;
`)
	for level := range levels {
		var names []string
		for i := range width {
			body := fmt.Sprintf("return level%d[(n + %d) %% %d](n / 3) + 1;", level-1, i, width)
			if level == 0 {
				body = fmt.Sprintf("if (memory)\n\t\tmemory[touched++ %% PAGES * PAGE] = %d;\n\treturn n;", i)
			}
			names = append(names, fmt.Sprintf("work_%d_%d", level, i))
			fmt.Fprintf(&b, "__attribute__((noinline)) long %s(long n)\n{\n\t%s\n}\n", names[i], body)
		}
		fmt.Fprintf(&b, "long (*level%d[])(long) = {%s};\n", level, strings.Join(names, ", "))
	}
	fmt.Fprintf(&b, `int main(int argc, char **argv)
{
	if (argc > 2)
		memory = mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (long n = atol(argv[1]); n > 0; n--) {
		level%d[n %% %d](n %% 1000);
		if (memory && touched %% PAGES == 0)
			madvise((void *)memory, PAGES * PAGE, MADV_DONTNEED);
	}
}
`, levels-1, width)
	return b.String()
}

func build(b *testing.B, flags string) *testprog.Dir {
	d := testprog.NewDir(b, testprog.Files{"work.c": workload()})
	d.Build("work", "gcc -g -O1 -fno-omit-frame-pointer work.c "+flags)
	return d
}

func cost(b *testing.B, d *testprog.Dir, program string, args ...string) measure.Usage {
	return measure.Run(b, peers.Command(d, program, args...))
}

// compare reports how many times faster sonde is, by the clock and by CPU time.
func compare(b *testing.B, name string, peer, sonde measure.Usage) {
	b.ReportMetric(peer.Wall.Seconds()/sonde.Wall.Seconds(), "x-"+name)
	b.ReportMetric(peer.CPU.Seconds()/sonde.CPU.Seconds(), "x-"+name+"-cpu")
	b.ReportMetric(sonde.Wall.Seconds(), "sonde-s")
}

// checkNamed makes sure that what is timed is the whole job.
func checkNamed(b *testing.B, d *testprog.Dir, trace, pattern string, atLeast int) {
	b.Helper()
	out := peers.Run(b, d, "sh", "-c", `"$0" report "$1" | grep -c "$2"`, testprog.Sonde(b), trace, pattern).Stdout
	if n, _ := strconv.Atoi(strings.TrimSpace(out)); n < atLeast {
		b.Fatalf("%d events of %s match %q, want at least %d", n, trace, pattern, atLeast)
	}
}

// recordPerf records a little more than the given number of samples, in case some are lost.
func recordPerf(b *testing.B, d *testprog.Dir, output string, samples int, flags ...string) {
	args := append([]string{"record", "-q", "--no-bpf-event", "-e", "page-faults:u", "-c", "1", "-m", "1024", "-o", output}, flags...)
	peers.Run(b, d, "perf", append(args, "./work", strconv.Itoa(samples+samples/20), "faults")...)
	checkNamed(b, d, output, `in work_0_.* work\.c:`, samples)
}

func recordLTTng(b *testing.B, d *testprog.Dir, output string, events int) {
	const eventsPerRound = 8
	peers.Session{Output: output, Script: fmt.Sprintf("LD_PRELOAD=%s ./work %d", peers.PreloadCyg, events/eventsPerRound)}.Record(b, d)
	checkNamed(b, d, output, " work_[0-3]_", events)
}

func BenchmarkPerfScript(b *testing.B) {
	for _, chains := range []bool{false, true} {
		b.Run(fmt.Sprintf("chains=%t", chains), func(b *testing.B) {
			d, report := build(b, ""), []string{"report", "perf.data"}
			if chains {
				recordPerf(b, d, "perf.data", million, "-g")
				report = append(report, "--stack")
			} else {
				recordPerf(b, d, "perf.data", million)
			}
			for b.Loop() {
				sonde := cost(b, d, testprog.Sonde(b), report...)
				compare(b, "plain", cost(b, d, "perf", "script", "-i", "perf.data"), sonde)
				if !chains { // perf asks addr2line about every frame, which takes minutes.
					compare(b, "srcline", cost(b, d, "perf", "script", "-F", "+srcline", "-i", "perf.data"), sonde)
				}
			}
		})
	}
}

func BenchmarkBabeltrace(b *testing.B) {
	d := build(b, "-finstrument-functions")
	recordLTTng(b, d, "trace", million)
	for b.Loop() {
		peer := cost(b, d, "babeltrace2", "--debug-info", "trace")
		compare(b, "babeltrace2", peer, cost(b, d, testprog.Sonde(b), "report", "trace"))
		b.ReportMetric(peer.Wall.Seconds()/cost(b, d, testprog.Sonde(b), "report", "--json", "trace").Wall.Seconds(), "x-babeltrace2-json")
	}
}

// BenchmarkTraceCmd reads a converted file, since trace-cmd cannot record on every kernel.
func BenchmarkTraceCmd(b *testing.B) {
	d := build(b, "")
	recordPerf(b, d, "perf.data", million, "-g")
	peers.Run(b, d, testprog.Sonde(b), "convert", "--to", "trace-cmd", "-o", "trace.dat", "perf.data")
	for b.Loop() {
		compare(b, "trace-cmd", cost(b, d, "trace-cmd", "report", "trace.dat"), cost(b, d, testprog.Sonde(b), "report", "--stack", "trace.dat"))
	}
}

// BenchmarkMemory reports the peak for a million events, and how much it grows for ten million.
func BenchmarkMemory(b *testing.B) {
	formats := []struct {
		name, flags string
		record      func(b *testing.B, d *testprog.Dir, events int)
	}{
		{"perf", "", func(b *testing.B, d *testprog.Dir, n int) { recordPerf(b, d, "trace", n, "-g") }},
		{"ctf", "-finstrument-functions", func(b *testing.B, d *testprog.Dir, n int) { recordLTTng(b, d, "trace", n) }},
		{"trace-cmd", "", func(b *testing.B, d *testprog.Dir, n int) {
			recordPerf(b, d, "perf.data", n)
			peers.Run(b, d, testprog.Sonde(b), "convert", "--to", "trace-cmd", "-o", "trace", "perf.data")
		}},
	}
	for _, format := range formats {
		b.Run(format.name, func(b *testing.B) {
			d := build(b, format.flags)
			peak := func(events int) float64 {
				format.record(b, d, events)
				defer os.RemoveAll(d.Join("trace"))
				return cost(b, d, testprog.Sonde(b), "report", "--stack", "trace").PeakMB
			}
			for b.Loop() {
				small := peak(million)
				b.ReportMetric(small, "MB")
				b.ReportMetric(peak(10*million)/small, "growth-at-10x")
			}
		})
	}
}
