// Package calls_test measures --calls, beside uftrace and LTTng.
package calls_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/formats/peers"
)

// "app leaf N" makes N calls of one function, as fast as it can. "app mixed N"
// makes about as many of 64 functions, nested and in a random order, with some work
// in each. Both print the CPU time of a call, and the number of calls.
const program = `
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#define UNSEEN __attribute__((no_instrument_function))
static long calls;
static unsigned long seed = 1;
static void (*table[64])(int);
__attribute__((noipa)) void leaf(void) { calls++; }
UNSEEN static inline void body(int self, int depth) {
	calls++;
	for (int i = 0; i <= self; i++) seed = seed * 6364136223846793005 + 1;
	for (int n = depth < 12 ? seed >> 62 : 0; n > 0; n--) table[(self * 5 + n + (seed >> 61 & 1)) % 64](depth + 1);
}
#define F(a, b) void f##a##b(int depth) { body(8 * a + b, depth); }
#define T(a, b) table[8 * a + b] = f##a##b;
#define ROW(X, a) X(a, 0) X(a, 1) X(a, 2) X(a, 3) X(a, 4) X(a, 5) X(a, 6) X(a, 7)
#define ALL(X) ROW(X, 0) ROW(X, 1) ROW(X, 2) ROW(X, 3) ROW(X, 4) ROW(X, 5) ROW(X, 6) ROW(X, 7)
ALL(F)
UNSEEN static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}
UNSEEN int main(int argc, char **argv) {
	ALL(T)
	long goal = atol(argv[2]);
	double start = now();
	if (argv[1][0] == 'l') while (calls < goal) leaf();
	while (calls < goal) table[seed >> 58](0);
	printf("%f %ld\n", (now() - start) / calls, calls);
}`

type bench struct {
	*testprog.Dir
	b     *testing.B
	sonde string
}

func setUp(b *testing.B) bench {
	d := testprog.NewDir(b, testprog.Files{"app.c": program})
	d.Build("app", "gcc -g -O2 -finstrument-functions app.c")
	return bench{d, b, testprog.Sonde(b)}
}

// result is what the program says of its run.
type result struct{ cost, calls float64 }

func (x bench) parse(output string) (r result) {
	_, err := fmt.Sscan(output, &r.cost, &r.calls)
	testprog.Check(x.b, err)
	return r
}

func (x bench) record(load string, calls int) result {
	r := x.Run(x.sonde, "record", "--calls", "--", "./app", load, strconv.Itoa(calls))
	if !strings.Contains(r.Stderr, " 0 lost") {
		x.b.Fatalf("sonde did not get every call:\n%s", r.Stderr)
	}
	return x.parse(r.Stdout)
}

func (x bench) recordWithUftrace(load string, calls int) result {
	return x.parse(x.Must("uftrace", "record", "--no-libcall", "--no-event", "./app", load, strconv.Itoa(calls)))
}

func (x bench) recordWithLTTng(load string, calls int) result {
	testprog.Check(x.b, os.RemoveAll(x.Join("lttng")))
	peers.Session{
		Output: "lttng", Channel: "--subbuf-size=4M --num-subbuf=16", Contexts: "-t vtid",
		Script: fmt.Sprintf("LD_PRELOAD=%s ./app %s %d >result", peers.PreloadFast, load, calls),
	}.Record(x.b, x.Dir)
	return x.parse(x.Must("cat", "result"))
}

func (x bench) size(path string) (bytes float64) {
	_, err := fmt.Sscan(x.Must("du", "-sb", path), &bytes)
	testprog.Check(x.b, err)
	return bytes
}

func best(of func() float64) float64 { return measure.Least(3, of)[0] }

func BenchmarkCostPerCall(b *testing.B) {
	const calls = 5_000_000
	x := setUp(b)
	ours := best(func() float64 { return x.record("leaf", calls).cost })
	uftrace := best(func() float64 { return x.recordWithUftrace("leaf", calls).cost })
	lttng := best(func() float64 { return x.recordWithLTTng("leaf", calls/5).cost })
	b.ReportMetric(ours, "ns/call")
	b.ReportMetric(ours/uftrace, "cost/uftrace's")
	b.ReportMetric(ours/lttng, "cost/lttng's")
}

func BenchmarkHundredMillionCalls(b *testing.B) {
	x := setUp(b)
	cmd := x.Command(x.sonde, "record", "--calls", "--", "./app", "leaf", "100000000")
	r := testprog.Finish(b, cmd)
	lost, err := strconv.ParseFloat(regexp.MustCompile(`(\d+) lost`).FindStringSubmatch(r.Stderr)[1], 64)
	testprog.Check(b, err)
	program := x.parse(r.Stdout)
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	b.ReportMetric(lost, "lost")
	b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MB")
	// Sonde keeps up for as long as this is below 1, and it has a CPU of its own.
	b.ReportMetric(float64(cpu)/program.calls/program.cost-1, "sonde's-CPU/program's")
}

func BenchmarkFileSizeAndTop(b *testing.B) {
	const calls = 5_000_000
	x := setUp(b)
	for _, load := range []string{"leaf", "mixed"} {
		b.Run(load, func(b *testing.B) {
			made := x.record(load, calls).calls
			x.recordWithUftrace(load, calls)
			b.ReportMetric(x.size("trace.sonde")/made, "bytes/call")
			b.ReportMetric(x.size("uftrace.data")/made, "uftrace-bytes/call")
			seconds := func(program string, args ...string) float64 {
				return best(func() float64 { return measure.Run(b, x.Command(program, args...)).Wall.Seconds() })
			}
			ours := seconds(x.sonde, "report", "--top")
			b.ReportMetric(ours, "top-s")
			b.ReportMetric(seconds("uftrace", "report", "--no-pager")/ours, "x-faster-than-uftrace")
		})
	}
}
