package inprocess_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func newFates(t *testing.T) lab {
	t.Parallel()
	l := newLab(t, nil)
	l.Build("fates", gcc+"-O2 -rdynamic fates.c")
	return l
}

func TestCrashShowsWhereEachThreadStood(t *testing.T) {
	l := newFates(t)
	for how, signal := range map[string]syscall.Signal{"segv": syscall.SIGSEGV, "abort": syscall.SIGABRT, "kill": syscall.SIGKILL} {
		r := l.sonde("record --calls -- ./fates dies " + how)
		equal(t, "the status after "+how, r.Status, 128+int(signal))
		l.expect("dies(doomed(leaf)~)~", "worker(sleeper~)~")
		for _, notes := range []string{r.Stderr, l.sonde("report").Stderr, l.sonde("report --top").Stderr} {
			l.contains(notes, "stood in doomed < dies\n", "stood in sleeper < worker\n")
		}
	}
}

func TestCancelledThreadIsUnwoundWhileTheProgramRuns(t *testing.T) {
	l := newFates(t)
	job := l.start("trace --calls --tree -o tree -- ./fates cancels")
	job.Await("cancelled")
	testprog.Eventually(t, "the thread's calls end", func() bool {
		tree, _ := os.ReadFile(l.Join("tree"))
		return strings.Contains(string(tree), "} worker  <unwound>")
	})
	job.Proceed()
	equal(t, "the status", job.Finish().Status, 0)
}

func TestOverflowIsCountedAndTheTreeResumes(t *testing.T) {
	l := newFates(t)
	job := l.start("record --calls -- ./fates overflows")
	job.Await("ready")
	job.Signal(syscall.SIGSTOP)
	testprog.Eventually(t, "sonde stops", func() bool { return testprog.State(job.PID) == "T" })
	job.Proceed()
	job.Await("flooded")
	job.Signal(syscall.SIGCONT)
	testprog.Eventually(t, "sonde has made room", func() bool {
		info, err := os.Stat(l.Join("trace.sonde"))
		return err == nil && info.Size() > 1<<19
	})
	job.Proceed()
	lost := checkSum(t, job.Finish().Stderr, 7_000_000+6)
	tree := l.rows("report --tree --skip leaf")
	equal(t, "the calls", shapes(tree), []string{"overflows(ends_in_gap(flood?)? begins_in_gap(late) late)"})
	l.contains(l.Must("./sonde", "report", "--tree", "--skip=leaf"), "} ends_in_gap  <end lost>", "} begins_in_gap  <start lost>")
	if i := slices.IndexFunc(tree, func(r row) bool { return r.Kind == "lost" }); i < 0 || tree[i].Values.Count != int64(lost) {
		t.Errorf("the tree does not show the gap: %+v", tree)
	}
}

func TestProgramThatEndsInAGap(t *testing.T) {
	l := newFates(t)
	job := l.start("record --calls -- ./fates exits_in_gap")
	pid, err := strconv.Atoi(strings.TrimSpace(job.Await("ready")))
	testprog.Check(t, err)
	job.Signal(syscall.SIGSTOP)
	testprog.Eventually(t, "sonde stops", func() bool { return testprog.State(job.PID) == "T" })
	job.Proceed()
	testprog.Eventually(t, "the program ends", func() bool { return testprog.State(pid) == "Z" })
	job.Signal(syscall.SIGCONT)
	checkSum(t, job.Finish().Stderr, 7_000_000+3)
	equal(t, "the calls", shapes(l.rows("report --tree --skip leaf")), []string{"exits_in_gap(ends_in_gap(flood?)?)?"})
}

// checkSum checks that each call's events were recorded or lost, and returns how many were lost.
func checkSum(t *testing.T, notes string, calls int) (lost int) {
	var events int
	_, err := fmt.Sscanf(notes[strings.LastIndex(notes, "sonde: "):], "sonde: %d events, %d lost", &events, &lost)
	if err != nil || lost == 0 || events+lost != 2*calls {
		t.Errorf("the events do not add up: %s", notes)
	}
	return lost
}

func TestBlockedOutputDoesNotStallTheProgram(t *testing.T) {
	l := newFates(t)
	l.Must("mkfifo", "-m666", "pipe")
	pipe, err := os.OpenFile(l.Join("pipe"), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	testprog.Check(t, err)
	job := l.start("trace --calls --loader -o pipe -- ./fates outlives")
	job.Await("ready")
	job.Proceed()
	for _, line := range []string{"1", "shell", "done"} {
		job.Await(line)
	}
	pipe.Close()
	equal(t, "the status", job.Finish().Status, 0)
}

func TestProgramRunsOnWhenSondeDies(t *testing.T) {
	l := newFates(t)
	l.Must("mkfifo", "-m666", "in", "out")
	in, err := os.OpenFile(l.Join("in"), os.O_RDWR, 0)
	testprog.Check(t, err)
	defer in.Close()
	job := l.start("record --calls --loader -- sh -c", "exec ./fates outlives <in >out 2>&1")
	out, err := os.Open(l.Join("out"))
	testprog.Check(t, err)
	defer out.Close()
	lines := bufio.NewReader(out)
	ready, _ := lines.ReadString('\n')
	pid, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(ready, "ready")))
	testprog.Check(t, err)
	// What has no name goes with its last user.
	for line := range strings.Lines(l.Must("cat", fmt.Sprintf("/proc/%d/maps", pid))) {
		if !strings.Contains(line, "/memfd:") && (strings.Contains(line, "sonde") || strings.Contains(line, "rw-s")) {
			t.Errorf("the program maps a file that would stay: %s", line)
		}
	}
	job.Signal(syscall.SIGKILL)
	testprog.Eventually(t, "sonde is dead", func() bool { return strings.Trim(testprog.State(job.PID), "Z") == "" })
	_, err = in.WriteString("\n")
	testprog.Check(t, err)
	rest, _ := io.ReadAll(lines)
	equal(t, "the program's output", string(rest), "1\nshell\ndone\n")
}

func TestLimitsEndTheRecordingButNotTheProgram(t *testing.T) {
	l := newFates(t)
	job := l.start("trace --calls -n 1 -o events -- ./fates outlives")
	job.Await("ready")
	job.Proceed()
	for _, line := range []string{"1", "shell", "done"} {
		job.Await(line)
	}
	l.contains(job.Finish().Stderr, "1 event, 0 lost; fates exited 0")
	l.contains(testprog.Finish(t, l.user("./sonde", "record", "--calls", "-d1ms", "--", "./fates", "outlives")).Stderr, " 0 lost")
}

func TestScribblingHarmsOnlyTheTrace(t *testing.T) {
	l := newFates(t)
	noticed, offsets := 0, []string{fmt.Sprint(unsafe.Offsetof(layout.Shared{}.Stream)), fmt.Sprint(unsafe.Offsetof(layout.Shared{}.Pool))}
	for seed := range 12 {
		r := l.sonde(fmt.Sprintf("record --calls --loader %s -- ./fates scribbles %d %d", []string{"", "-s", "--skip=x"}[seed%3], seed, 1<<seed), offsets...)
		if r.Stdout != "survived\n" || r.Status != 0 || l.sonde("report --tree").Status != 0 {
			t.Errorf("seed %d: %+v", seed, r)
		}
		noticed += strings.Count(r.Stderr, "wrote over sonde's buffers")
	}
	for _, fill := range []string{"0", "255"} {
		r := l.sonde("record --calls -- ./fates scribbles "+fill+" 0", offsets...)
		l.contains(r.Stdout+r.Stderr, "survived", "wrote over sonde's buffers", "exited 0")
	}
	if noticed == 0 {
		t.Error("sonde never noticed")
	}
}

// A child that is killed while it waits for its probes has run nothing without them.
func TestChildKilledAsItStarts(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"kills.c": `
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
	for (int i = 0, pid; argc == 1 && i < 500; i++) {
		if (i % 2) posix_spawn(&pid, argv[0], NULL, NULL, (char *[]){"kills", "child", NULL}, NULL);
		else if (!(pid = fork())) execl(argv[0], "kills", "child", NULL);
		usleep(i * 3), kill(pid, SIGKILL), waitpid(pid, NULL, 0);
	}
}`})
	l.Build("kills", "gcc -g kills.c")
	r := l.sonde("record main libc:getpid -- ./kills")
	l.contains(r.Stderr, "kills exited 0")
	for line := range strings.Lines(r.Stderr) {
		// Between the exec and the runtime's first message, sonde cannot tell.
		if strings.Contains(line, "note:") && !strings.Contains(line, "was killed at its start") {
			t.Error(line)
		}
	}
}
