// Package server_test runs the flight recorder on a loaded PostgreSQL.
//
// For a long run: go test -run '^$' -bench Flight -timeout 1h ./bench/server -args -for 30m -patience 1h
package server_test

import (
	"flag"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var (
	length = flag.Duration("for", 40*time.Second, "how long BenchmarkFlightRecorder waits for its slow query")
	rate   = flag.Int("rate", 500, "its transactions a second")
)

type server struct {
	*testprog.Dir
	*testprog.Postgres
	b     *testing.B
	sonde string
}

func start(b *testing.B) server {
	testprog.NeedRoot(b)
	d := testprog.NewDir(b, nil)
	s := server{d, d.StartPostgres(), b, testprog.Sonde(b)}
	measure.Run(b, s.Client("pgbench", "-iq"))
	return s
}

// record keeps each query's text and time until one runs for five seconds.
func (s server) record(flags ...string) *testprog.Job {
	job := s.Start(s.sonde, slices.Concat([]string{
		"record", "--last", "10s", "--stop-on", "PortalRun%return() if $duration > 5s", "-p", s.PID, "--children",
		"usdt:postgresql:query__start($arg1:string) .. usdt:postgresql:query__done()",
	}, flags)...)
	job.AwaitNote("sonde: tracing")
	return job
}

func (s server) load(length time.Duration, flags ...string) *exec.Cmd {
	return s.Client("pgbench", append(flags, "-n", "-c4", fmt.Sprint("-T", int(length.Seconds())))...)
}

// throughput returns the transactions a second of a run in which none failed.
func (s server) throughput(r testprog.Result) float64 {
	tps := regexp.MustCompile(`tps = ([\d.]+)`).FindStringSubmatch(r.Stdout)
	if r.Status != 0 || tps == nil || !strings.Contains(r.Stdout, "failed transactions: 0 ") {
		s.b.Fatalf("pgbench: %+v", r)
	}
	return measure.Number(s.b, tps[1])
}

func BenchmarkFlightRecorder(b *testing.B) {
	s := start(b)
	load := make(chan testprog.Result)
	go func() { load <- testprog.Finish(b, s.load(*length+20*time.Second, "-S", fmt.Sprint("-R", *rate))) }()
	time.Sleep(time.Second)
	sonde := s.record("-s")
	for _, part := range []string{"a-third", "two-thirds", "the-end"} {
		time.Sleep(*length / 3)
		b.ReportMetric(measure.PeakMB(sonde.PID), "MB-at-"+part)
	}
	s.Query("select pg_sleep(6)")
	summary := sonde.Finish().Stderr
	b.Log(summary, s.Must("ls", "-l", "trace.sonde"))
	testprog.Contains(b, summary, "stopped on", " 0 lost")
	testprog.Contains(b, s.Must(s.sonde, "report", "--unfinished", "-s"), "select pg_sleep(6)", "PostgresMain")
	kept := strings.Count(s.Must(s.sonde, "report"), "SELECT abalance")
	if b.ReportMetric(float64(kept), "queries-kept"); kept < 5**rate || kept > 15**rate {
		b.Errorf("ten seconds have %d queries", kept)
	}
	b.ReportMetric(s.throughput(<-load), "tps")
}

// BenchmarkThroughput takes turns with and without the recorder, at full load.
func BenchmarkThroughput(b *testing.B) {
	for _, script := range []string{"select-only", "tpcb-like"} {
		b.Run(script, func(b *testing.B) {
			s := start(b)
			run := func() float64 { return -s.throughput(testprog.Finish(b, s.load(4*time.Second, "-b", script))) }
			best := measure.Least(4, run, func() float64 {
				sonde := s.record()
				defer sonde.Finish()
				defer sonde.Signal(syscall.SIGINT)
				return run()
			})
			b.ReportMetric(-best[0], "untraced-tps")
			b.ReportMetric(best[1]/best[0], "traced/untraced")
		})
	}
}
