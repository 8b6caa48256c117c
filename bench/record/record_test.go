// Package record_test measures recording and reporting, beside perf.
package record_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// "app CALLS THREADS" calls work below a few frames, and prints the CPU time of a call.
const program = `
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#define FN __attribute__((noipa))
volatile int sink;
long calls;
FN int other(int n) { return n + 1; }
FN int work(int id, int size) { return other(id) + size; }
FN void level(int depth, long i) { if (depth) level(depth - 1, i); else sink = work(i % 1000, i % 7); sink++; }
double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}
void *run(void *unused) {
	for (long i = 0; i < calls; i++) level(4 + i % 5, i);
	return 0;
}
int main(int argc, char **argv) {
	pthread_t second;
	int two = atoi(argv[2]) == 2;
	calls = atol(argv[1]);
	if (two) pthread_create(&second, 0, run, 0);
	double start = now();
	run(0);
	printf("%f\n", (now() - start) / calls);
	if (two) pthread_join(second, 0);
}`

type bench struct {
	*testprog.Dir
	b     *testing.B
	sonde string
}

func setUp(b *testing.B, flags string) bench {
	testprog.NeedRoot(b)
	d := testprog.NewDir(b, testprog.Files{"app.c": program})
	d.Build("app", "gcc -g -O2 -pthread app.c "+flags)
	return bench{d, b, testprog.Sonde(b)}
}

func (x bench) size(name string) float64 { return measure.Size(x.b, x.Join(name)) }

// record makes trace.sonde, and returns the program's cost per call.
func (x bench) record(calls int, flags ...string) float64 {
	args := append(append([]string{"record"}, flags...), "work(id, size)", "--", "./app", strconv.Itoa(calls), "1")
	r := x.Run(x.sonde, args...)
	if !strings.Contains(r.Stderr, fmt.Sprintf("%d events, 0 lost", calls)) {
		x.b.Fatalf("sonde did not get all %d events:\n%s", calls, r.Stderr)
	}
	return measure.Number(x.b, r.Stdout)
}

// recordWithPerf makes perf.data, and returns the program's cost per call. perf
// mounts tracefs, so it gets a mount namespace of its own.
func (x bench) recordWithPerf(calls int, flags string) float64 {
	testprog.Need(x.b, "perf")
	return measure.Number(x.b, x.Must("unshare", "-m", "sh", "-c", fmt.Sprintf(`
		perf probe -q -x ./app '%[1]s=work id size' || exit
		trap "perf probe -q -d %[1]s" EXIT
		perf record -q -N -o perf.data -m 64M -e %[1]s %[2]s -- ./app %[3]d 1`, fmt.Sprintf("bench%d:work", os.Getpid()), flags, calls)))
}

func BenchmarkFileSize(b *testing.B) {
	const calls = 500_000
	x := setUp(b, "")
	x.record(calls)
	x.recordWithPerf(calls, "")
	b.ReportMetric(x.size("trace.sonde")/calls, "bytes/event")
	b.ReportMetric(x.size("perf.data")/calls, "perf-bytes/event")
}

func BenchmarkStacksWithoutFramePointers(b *testing.B) {
	const calls = 30_000
	x := setUp(b, "-fomit-frame-pointer")
	ours, perf := x.record(calls, "-s"), x.recordWithPerf(calls, "--call-graph dwarf")
	for range 2 {
		ours, perf = min(ours, x.record(calls, "-s")), min(perf, x.recordWithPerf(calls, "--call-graph dwarf"))
	}
	b.ReportMetric(ours, "ns/hit")
	b.ReportMetric(ours/perf, "cost/perf's")
	b.ReportMetric(x.size("perf.data")/x.size("trace.sonde"), "perf's-size/ours")
}

// perf gets its best case: call chains by frame pointer, and no source lines.
func BenchmarkPrintingStacks(b *testing.B) {
	const calls = 1_000_000
	x := setUp(b, "-fno-omit-frame-pointer")
	x.record(calls, "-s")
	x.recordWithPerf(calls, "-g")
	ours := measure.Run(b, x.Command(x.sonde, "report", "-s")).Wall
	perf := measure.Run(b, x.Command("perf", "script")).Wall
	b.ReportMetric(ours.Seconds(), "s")
	b.ReportMetric(perf.Seconds()/ours.Seconds(), "x-faster-than-perf")
}

func BenchmarkTwoThreadsFor30Seconds(b *testing.B) {
	x := setUp(b, "")
	cmd := x.Command(x.sonde, "record", "-x", "./app", "work(id, size)", "--", "timeout", "30", "./app", "9000000000", "2")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	peakMB := func(after time.Duration) float64 {
		time.Sleep(after)
		return measure.PeakMB(cmd.Process.Pid)
	}
	b.ReportMetric(peakMB(10*time.Second), "MB-at-10s")
	b.ReportMetric(peakMB(19*time.Second), "MB-at-29s")
	_ = cmd.Wait() // It has the status of timeout.
	summary := regexp.MustCompile(`(\d+) events, (\d+) lost`).FindStringSubmatch(stderr.String())
	if summary == nil {
		b.Fatalf("no summary in:\n%s", &stderr)
	}
	b.ReportMetric(measure.Number(x.b, summary[1]), "events")
	b.ReportMetric(measure.Number(x.b, summary[2]), "lost")
}
