package stress_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// attachToPipe starts sonde with a pipe for its stdout, and returns the other end.
func (r *rig) attachToPipe(target *testprog.Job, flags string) (*testprog.Job, *os.File) {
	reader, writer, err := os.Pipe()
	testprog.Check(r.t, err)
	defer writer.Close()
	r.t.Cleanup(func() { reader.Close() })
	cmd := r.Command(r.sonde, append(strings.Fields(flags), "-p", strconv.Itoa(target.PID))...)
	cmd.Stdout = writer
	sonde := r.StartCommand(cmd)
	sonde.AwaitNote("sonde: tracing")
	return sonde, reader
}

func TestBlockedStdout(t *testing.T) {
	r := newRig(t, "calls", "4", "500", "1")
	for _, probe := range []string{"work(n,big:string)", "work%return(n,levels,big:string)"} {
		target := r.serving()
		sonde, pipe := r.attachToPipe(target, "trace --json --hold --str 32000 "+probe)
		r.ask(target)
		r.ask(target)
		sonde.Signal(syscall.SIGINT) // It must let go though it cannot write.
		testprog.Eventually(t, "the detach", func() bool { return r.probedFile(target.PID) == "" })
		r.untouched(target.PID)
		r.finish(target, exitStatus)
		n := r.count(pipe, r.checkResult)
		if r.balance(n, r.finish(sonde, 0), 2); n.lost == 0 {
			t.Errorf("%s: the ring never filled", probe)
		}
	}
}

func TestClosedStdout(t *testing.T) {
	r := newRig(t, "storm", "4")
	target := r.serving()
	for _, flags := range []string{"trace --hold work *:plugin", "record -o - --hold -s work%return"} {
		stop := r.keepBusy(target)
		sonde, pipe := r.attachToPipe(target, flags)
		r.pause(50 * time.Millisecond)
		pipe.Close()
		if notes := r.finish(sonde, 0); !strings.Contains(notes, "the output was closed") {
			t.Errorf("%s:\n%s", flags, notes)
		}
		stop()
		r.untouched(target.PID)
	}
	r.finish(target, exitStatus)
}

// onSmallDisk runs sonde where ./disk is a file system of some size.
func (r *rig) onSmallDisk(size string, args ...string) *exec.Cmd {
	const script = `mkdir -p disk && mount -t tmpfs -o size=$0 none disk && "$@"; status=$?; cp disk/out out; exit $status`
	return r.Command("unshare", append([]string{"--mount", "sh", "-c", script, size, r.sonde}, args...)...)
}

func TestFullDisk(t *testing.T) {
	r := newRig(t, "calls", "2", "500", "1")
	for _, command := range []string{"trace", "record"} {
		sonde := r.StartCommand(r.onSmallDisk("512k", append([]string{command, "--engine", "kernel", "-o", "disk/out", "work", "--"}, r.command...)...))
		testprog.Eventually(t, "the disk to fill", func() bool {
			r.ask(sonde)
			return strings.Contains(sonde.Stderr(), "no space left on device")
		})
		sonde.AwaitNote("detaching")
		for _, pid := range members(sonde) {
			if testprog.Status(pid, "PPid") != strconv.Itoa(sonde.PID) && pid != sonde.PID {
				testprog.Eventually(t, "the detach", func() bool { return r.probedFile(pid) == "" })
				r.ask(sonde)
				r.untouched(pid)
			}
		}
		if notes := r.finish(sonde, 125); !strings.Contains(notes, "is incomplete") {
			t.Errorf("the summary hides the failure:\n%s", notes)
		}
		if command == "record" {
			report := r.Run(r.sonde, "report", "--json", "out")
			if n := r.count(strings.NewReader(report.Stdout), nil); n.seen == 0 || !strings.Contains(report.Stderr, "warning") {
				t.Errorf("the cut trace has %+v\n%s", n, report.Stderr)
			}
		}
	}
}

// A chunk is written within a second, also when nothing more happens.
func TestKillLosesOnlyTheLastSecond(t *testing.T) {
	r := newRig(t, "calls", "2", "100", "1")
	sonde := r.launch("record", "-s", "work")
	r.ask(sonde)
	testprog.Eventually(t, "the chunk", func() bool {
		time.Sleep(250 * time.Millisecond)
		return strings.Count(r.Run(r.sonde, "report", "--json", "trace.sonde").Stdout, "\n") == r.calls
	})
	sonde.Signal(syscall.SIGKILL)
	r.ask(sonde)
	r.finish(sonde, -1)
	report := r.Run(r.sonde, "report", "--json", "trace.sonde")
	n := r.count(strings.NewReader(report.Stdout), func(e *event) {
		if e.Stack[1].Function != "run" {
			t.Fatalf("a stack has no names: %+v", e)
		}
	})
	if n.seen < r.calls || report.Status != 0 || !strings.Contains(report.Stderr, "warning") {
		t.Errorf("the trace has %+v, with status %d\n%s", n, report.Status, report.Stderr)
	}
}
