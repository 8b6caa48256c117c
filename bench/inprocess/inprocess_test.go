// Package inprocess_test measures probes inside the process, beside uftrace's patched calls.
package inprocess_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// "app add N" and "app handle N" make N calls, and print the thread's CPU time for one.
const program = `
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
struct request { int id; const char *path; };
volatile long sink;
__attribute__((noipa)) long add(long a, long b) { return (a * 31 + b) ^ a >> 3 ^ b << 5; }
__attribute__((noipa)) void handle(struct request *r) { sink = r->id; }
static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}
int main(int argc, char **argv) {
	struct request *r = malloc(sizeof *r);
	r->path = strdup("/img/logo.png");
	long n = atol(argv[2]);
	double start = now();
	if (argv[1][0] == 'a') for (long i = 0; i < n; i++) sink = add(i, n);
	else for (long i = 0; i < n; i++) r->id = i, handle(r);
	printf("%f\n", (now() - start) / n);
}`

const rounds = 5

type bench struct {
	*testprog.Dir
	b     *testing.B
	sonde string
}

func setUp(b *testing.B) bench {
	d := testprog.NewDir(b, testprog.Files{"app.c": program})
	d.Build("app", "gcc -g -O2 app.c")
	return bench{d, b, testprog.Sonde(b)}
}

func (x bench) cost(output string) (ns float64) {
	_, err := fmt.Sscan(output, &ns)
	testprog.Check(x.b, err)
	return ns
}

// record returns the cost of a call under a probe, which must give so many events.
func (x bench) record(probe, load string, calls, events int) float64 {
	r := x.Run(x.sonde, "record", "--engine", "process", probe, "--", "./app", load, strconv.Itoa(calls))
	if !strings.Contains(r.Stderr, fmt.Sprintf(": %d events, 0 lost", events)) {
		x.b.Fatalf("sonde did not get %d events:\n%s", events, r.Stderr)
	}
	return x.cost(r.Stdout)
}

func BenchmarkHit(b *testing.B) {
	const calls = 3_000_000
	x := setUp(b)
	ns := measure.Least(rounds,
		func() float64 {
			return x.cost(x.Must("uftrace", "record", "--no-libcall", "--no-event", "-P", "add", "-a", "./app", "add", strconv.Itoa(calls)))
		},
		func() float64 { return x.record("add%return(a, b, $retval)", "add", calls, calls) },
		func() float64 { return x.record("handle(r->id, r->path)", "handle", calls, calls) },
		func() float64 { return x.record("handle(r->id, r->path) if r->id < 0", "handle", calls, 0) },
	)
	b.ReportMetric(ns[0], "uftrace-ns")
	for i, name := range []string{"call", "string", "false"} {
		b.ReportMetric(ns[i+1], name+"-ns")
		b.ReportMetric(ns[i+1]/ns[0], name+"/uftrace's")
	}
}

func (x bench) cpu(program string, args ...string) func() float64 {
	return func() float64 { return measure.Run(x.b, x.Command(program, args...)).CPU.Seconds() }
}

func BenchmarkEveryCallOfPython(b *testing.B) {
	x := setUp(b)
	python := []string{testprog.NeedFile(b, "/usr/bin/python3.11-dbg", "python3.11-dbg"), "-S", "-I", "-c", "pass"}
	s := measure.Least(rounds,
		x.cpu("uftrace", append(strings.Fields("record --no-libcall --no-event -P ."), python...)...),
		x.cpu(x.sonde, append(strings.Fields("record --calls --engine process --"), python...)...),
		x.cpu(x.sonde, append(strings.Fields("record --calls --"), python...)...),
	)
	b.ReportMetric(s[1], "s")
	b.ReportMetric(s[1]/s[0], "CPU/uftrace's")
	b.ReportMetric(s[2]/s[0], "with-kernel-probes/uftrace's")
}

func BenchmarkShellLoop(b *testing.B) {
	const loop = "i=0; while [ $i -lt 1000 ]; do /bin/true; i=$((i+1)); done"
	x := setUp(b)
	wall := func(program string, args ...string) func() float64 {
		return func() float64 { return measure.Run(b, x.Command(program, args...)).Wall.Seconds() }
	}
	s := measure.Least(rounds, wall("sh", "-c", loop), wall(x.sonde, "record", "--engine", "process", "libc:exit()", "--", "sh", "-c", loop))
	b.ReportMetric(s[1], "ms/child")
	b.ReportMetric(s[1]/s[0], "time/untraced")
}

func BenchmarkMemoryAtFullRate(b *testing.B) {
	x := setUp(b)
	for _, calls := range []int{5_000_000, 50_000_000} {
		use := measure.Run(b, x.Command(x.sonde, "record", "--engine", "process", "handle(r->id, r->path)", "--", "./app", "handle", strconv.Itoa(calls)))
		b.ReportMetric(use.PeakMB, fmt.Sprintf("MB-at-%dM", calls/1e6))
	}
}
