// Package measure has what the benchmarks share: the cost of a command, and the
// best of several rounds.
package measure

import (
	"cmp"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// Usage is the cost of one command.
type Usage struct {
	Wall, CPU time.Duration
	PeakMB    float64 // resident; never less than the benchmark's own, which a child inherits
	Stderr    string
}

// Run runs a command that has to succeed. Its output is thrown away, unless Stdout is set.
func Run(b *testing.B, cmd *exec.Cmd) Usage {
	b.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	if err := cmd.Run(); err != nil {
		b.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	state := cmd.ProcessState
	return Usage{time.Since(start), state.UserTime() + state.SystemTime(), float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024, stderr.String()}
}

// Least takes turns with the contenders, and returns the best of each.
func Least[T cmp.Ordered](rounds int, contenders ...func() T) []T {
	best := make([]T, len(contenders))
	for round := range rounds {
		for i, run := range contenders {
			if n := run(); round == 0 || n < best[i] {
				best[i] = n
			}
		}
	}
	return best
}

// Number parses a figure that a command printed.
func Number(b *testing.B, text string) float64 {
	b.Helper()
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	testprog.Check(b, err)
	return n
}

// Size returns the bytes in a file.
func Size(b *testing.B, path string) float64 {
	b.Helper()
	info, err := os.Stat(path)
	testprog.Check(b, err)
	return float64(info.Size())
}

// PeakMB returns the most memory that a running process has held so far, or 0 if it has ended.
func PeakMB(pid int) float64 {
	kB, _ := strconv.ParseFloat(testprog.Status(pid, "VmHWM"), 64)
	return kB / 1024
}
