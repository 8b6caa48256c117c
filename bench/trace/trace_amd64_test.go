// Package trace_test measures live tracing, beside perf record and bpftrace's printf.
package trace_test

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

type bench struct {
	*testprog.Dir
	b             *testing.B
	sonde, target string
}

func setUp(b *testing.B) bench {
	testprog.NeedRoot(b)
	source, err := os.ReadFile("testdata/target.c")
	if err != nil {
		b.Fatal(err)
	}
	d := testprog.NewDir(b, testprog.Files{"target.c": string(source)})
	return bench{d, b, testprog.Sonde(b), d.Build("target", "gcc -O2 target.c")}
}

// workload is what the target is asked to do, and what to trace of it.
type workload struct {
	function       string
	returns        bool
	calls, batches int
}

func (w workload) args() string { return fmt.Sprint(w.function, " ", w.calls, " ", w.batches) }

// cost finds the target's figure in what was printed.
func (x bench) cost(out string) float64 {
	x.b.Helper()
	ns, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^\d+$`).FindString(out), 64)
	if err != nil {
		x.b.Fatalf("the target printed no figure:\n%.500q", out)
	}
	return ns
}

func (x bench) sondeCommand(w workload, flags ...string) *exec.Cmd {
	probe := w.function + "($arg1)"
	if w.returns {
		probe += "%return"
	}
	args := append(append([]string{"trace", "--engine", "kernel", "-o", "sonde.txt"}, flags...), probe, "--", x.target)
	return x.Command(x.sonde, append(args, strings.Fields(w.args())...)...)
}

func (x bench) withSonde(w workload, flags ...string) float64 {
	r := testprog.Finish(x.b, x.sondeCommand(w, flags...))
	if !regexp.MustCompile(fmt.Sprintf(`\b%d events?, 0 lost`, w.calls*w.batches)).MatchString(r.Stderr) {
		x.b.Fatalf("sonde did not get every event:\n%s", r.Stderr)
	}
	return x.cost(r.Stdout)
}

// withPerf runs perf in a mount namespace of its own, since it mounts tracefs.
func (x bench) withPerf(w workload) float64 {
	testprog.Need(x.b, "perf")
	group := fmt.Sprint("trace", os.Getpid())
	probes := fmt.Sprintf("-a '%s:in=%s %%di'", group, w.function)
	if w.returns {
		probes += fmt.Sprintf(" -a '%s:out=%s%%return $retval'", group, w.function)
	}
	return x.cost(x.Must("unshare", "-m", "sh", "-c", fmt.Sprintf(`
		trap "perf probe -q -d '%[1]s:*'" EXIT
		perf probe -q -x ./target %[2]s && perf record -o perf.data -q -N -m 32M -e '%[1]s:*' -- ./target %[3]s`, group, probes, w.args())))
}

// withBpftrace prints one line for a call, as sonde does.
func (x bench) withBpftrace(w workload) float64 {
	at := x.target + ":" + w.function
	script := fmt.Sprintf(`uprobe:%s { printf("%%d %%d %%d\n", nsecs, tid, arg0); }`, at)
	if w.returns {
		script = fmt.Sprintf(`uprobe:%[1]s { @t[tid] = (nsecs, arg0); }
			uretprobe:%[1]s { $t = @t[tid]; printf("%%d %%d %%d %%d\n", nsecs - $t.0, tid, $t.1, retval); }`, at)
	}
	return x.withScript(w, script)
}

func (x bench) withScript(w workload, script string) float64 {
	return x.cost(x.Must("unshare", "-m", "sh", "-c", `mount -t tracefs none /sys/kernel/tracing; exec "$0" "$@"`,
		testprog.Need(x.b, "bpftrace"), "-o", "bpftrace.txt", "-e", script, "-c", x.target+" "+w.args()))
}

// BenchmarkHit measures the CPU time that a call takes in the target.
func BenchmarkHit(b *testing.B) {
	for _, c := range []struct {
		name, function string
		returns        bool
		flags          []string
	}{
		{name: "stepped", function: "stepped"},
		{name: "emulated", function: "emulated"},
		{name: "safe-return", function: "emulated", returns: true},
		{name: "fast-return", function: "emulated", returns: true, flags: []string{"--fast-returns"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			x, w := setUp(b), workload{c.function, c.returns, 5000, 12}
			ns := measure.Least(3, func() float64 { return x.withSonde(w, c.flags...) },
				func() float64 { return x.withPerf(w) }, func() float64 { return x.withBpftrace(w) })
			b.ReportMetric(ns[0], "sonde-ns")
			b.ReportMetric(ns[1], "perf-ns")
			b.ReportMetric(ns[2], "bpftrace-ns")
			b.ReportMetric(ns[0]/min(ns[1], ns[2]), "x-better-peer")
		})
	}
}

// BenchmarkTotals measures the same where only totals are kept.
func BenchmarkTotals(b *testing.B) {
	for name, c := range map[string]struct{ flag, action string }{
		"count": {"--count", "@ = count()"}, "by-value": {"--count=n", "@[arg0 & 63] = count()"}, "hist": {"--hist=n", "@ = hist(arg0)"},
	} {
		b.Run(name, func(b *testing.B) {
			x, w := setUp(b), workload{"emulated", false, 20000, 12}
			probe := "emulated(n=$arg1)"
			if name == "by-value" {
				probe = "emulated(n=$arg1 & 63)"
			}
			with := func(engine string) func() float64 {
				return func() float64 {
					return x.cost(x.Must(x.sonde, append([]string{"trace", "--engine", engine, "-o", "sonde.txt", c.flag, probe, "--", x.target}, strings.Fields(w.args())...)...))
				}
			}
			ns := measure.Least(3, with("kernel"), with("process"),
				func() float64 { return x.withScript(w, fmt.Sprintf("uprobe:%s:emulated { %s; }", x.target, c.action)) })
			b.ReportMetric(ns[2], "bpftrace-ns")
			b.ReportMetric(ns[0]/ns[2], "x-kernel")
			b.ReportMetric(ns[1]/ns[2], "x-process")
		})
	}
}

// BenchmarkStartUp measures a whole command that hits one probe once.
func BenchmarkStartUp(b *testing.B) {
	x, w := setUp(b), workload{function: "emulated", calls: 1, batches: 1}
	timed := func(run func()) func() float64 {
		return func() float64 {
			started := time.Now()
			run()
			return time.Since(started).Seconds() * 1000
		}
	}
	ms := measure.Least(9, timed(func() { x.withSonde(w) }), timed(func() { x.withBpftrace(w) }))
	b.ReportMetric(ms[0], "sonde-ms")
	b.ReportMetric(ms[1], "bpftrace-ms")
	b.ReportMetric(ms[0]/ms[1], "x-bpftrace")
}

// BenchmarkSustained writes five million events as text, and watches sonde's memory.
func BenchmarkSustained(b *testing.B) {
	x := setUp(b)
	cmd := x.sondeCommand(workload{function: "emulated", calls: 5_000_000, batches: 1})
	done := make(chan struct{})
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	testprog.Check(x.b, cmd.Start())
	go func() { _ = cmd.Wait(); close(done) }() // The summary tells how it went.
	var peaks []float64
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(100 * time.Millisecond):
			if mb := measure.PeakMB(cmd.Process.Pid); mb > 0 {
				peaks = append(peaks, mb)
			}
		}
	}
	var events, lost float64
	if _, err := fmt.Sscanf(regexp.MustCompile(`\d+ events, \d+ lost`).FindString(stderr.String()), "%g events, %g lost", &events, &lost); err != nil || events+lost != 5e6 {
		b.Fatalf("the summary does not account for every call:\n%s", stderr.String())
	}
	b.ReportMetric(lost, "lost")
	b.ReportMetric(x.cost(stdout.String()), "ns/hit")
	b.ReportMetric(peaks[len(peaks)/4], "MB-at-a-quarter")
	b.ReportMetric(peaks[len(peaks)-1], "MB-at-the-end")
}

// BenchmarkEveryFunction arms all of an idle python3.11-dbg, and detaches.
func BenchmarkEveryFunction(b *testing.B) {
	for name, probe := range map[string]string{"bare": "*()", "parameters": "*", "returns": "*%return"} {
		b.Run(name, func(b *testing.B) {
			x := setUp(b)
			python := x.Command("python3.11-dbg", "-c", "print(flush=True); input()")
			_, err := python.StdinPipe()
			testprog.Check(x.b, err)
			x.await(python, python.StdoutPipe, "")
			arm, detach := math.Inf(1), math.Inf(1)
			for range 2 {
				sonde, started := x.Command(x.sonde, "trace", "-p", strconv.Itoa(python.Process.Pid), probe), time.Now()
				rest := x.await(sonde, sonde.StderrPipe, "sonde: tracing")
				arm, started = min(arm, time.Since(started).Seconds()), time.Now()
				testprog.Check(x.b, sonde.Process.Signal(os.Interrupt))
				_, _ = io.Copy(io.Discard, rest)
				testprog.Check(x.b, sonde.Wait())
				detach = min(detach, time.Since(started).Seconds())
			}
			testprog.Check(x.b, python.Process.Kill())
			_ = python.Wait() // It was killed.
			b.ReportMetric(arm, "s-to-arm")
			b.ReportMetric(detach, "s-to-detach")
		})
	}
}

// await starts a command, and reads its output up to a line with a prefix.
func (x bench) await(cmd *exec.Cmd, pipe func() (io.ReadCloser, error), prefix string) io.Reader {
	out, err := pipe()
	testprog.Check(x.b, err)
	testprog.Check(x.b, cmd.Start())
	for lines, last := bufio.NewReader(out), ""; ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			x.b.Fatalf("%s ended after %q", cmd, last)
		}
		if last = line; strings.HasPrefix(line, prefix) {
			return lines
		}
	}
}
