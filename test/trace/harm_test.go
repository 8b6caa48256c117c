package trace_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func (b *bench) launch(args ...string) (sonde *testprog.Job, pid int) {
	b.t.Helper()
	sonde = b.Start(b.sonde, traceArgs(args)...)
	pid, err := strconv.Atoi(sonde.Await("pid "))
	testprog.Check(b.t, err)
	return sonde, pid
}

const signalSource = `
static volatile int count;
static void caught(int sig) { count++, write(1, "caught\n", 7); }
int main(int argc, char **argv) {
	signal(SIGINT, caught), signal(SIGURG, caught);
	if (argc > 1) signal(SIGTSTP, SIG_IGN);
	printf("pid %d\n", getpid());
	for (int n = 1; step("waiting"); n++) {
		if (!fork()) work(n), _exit(0);
		wait(NULL);
	}
	return count;
}`

func TestSignalsReachTheCommandOnce(t *testing.T) {
	b := newBench(t, signalSource)
	for _, mode := range []string{"--hold", "--no-hold"} {
		sonde, pid := b.launch(mode, "work(n)", "--", "./prog")
		sonde.Await("waiting")
		want := 3
		for _, send := range []struct {
			to  int
			sig syscall.Signal
		}{{pid, syscall.SIGURG}, {-sonde.PID, syscall.SIGINT}} {
			testprog.Check(t, syscall.Kill(send.to, send.sig))
			sonde.Await("caught")
		}
		time.Sleep(400 * time.Millisecond) // Time for a second copy.
		sonde.Signal(syscall.SIGINT)
		sonde.Await("caught")
		sonde.Stdin.Close()
		if r := sonde.Finish(); r.Status != want {
			t.Errorf("%s: the command caught %d signals, want %d\n%s", mode, r.Status, want, r.Stderr)
		}

		sonde, _ = b.launch(mode, "work(n)", "--", "./prog")
		sonde.Signal(syscall.SIGTERM)
		if r := sonde.Finish(); r.Status != 128+int(syscall.SIGTERM) {
			t.Errorf("%s: status %d after SIGTERM\n%s", mode, r.Status, r.Stderr)
		}
	}
}

func TestJobControl(t *testing.T) {
	b := newBench(t, signalSource)
	sonde, pid := b.launch("work(n)", "--", "./prog")
	sonde.Await("waiting")
	turn := func() { sonde.Proceed(); sonde.Await("waiting") }
	running := func() bool { return testprog.State(pid) == "S" && testprog.State(sonde.PID) != "T" }

	// SIGSTOP stops the command alone.
	testprog.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	testprog.Eventually(t, "the stop", func() bool { return testprog.State(pid) == "T" })
	sonde.Proceed()
	time.Sleep(50 * time.Millisecond)
	if len(b.events()) > 0 {
		t.Error("the command ran while it was stopped")
	}
	testprog.Check(t, syscall.Kill(pid, syscall.SIGCONT))
	sonde.Await("waiting")

	// Ctrl-Z stops both.
	testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGTSTP))
	var stop syscall.WaitStatus
	if _, err := syscall.Wait4(sonde.PID, &stop, syscall.WUNTRACED, nil); err != nil || stop.StopSignal() != syscall.SIGTSTP {
		t.Fatalf("the shell would see %#x, %v", stop, err)
	}
	if state := testprog.State(pid); state != "T" {
		t.Errorf("sonde has stopped, and the command's state is %s", state)
	}
	testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGCONT))
	testprog.Eventually(t, "both to run", running)
	time.Sleep(100 * time.Millisecond)
	turn()

	// With only sonde stopped, the command runs on.
	sonde.Signal(syscall.SIGTSTP)
	testprog.Eventually(t, "sonde's stop", func() bool { return testprog.State(sonde.PID) == "T" })
	turn()
	sonde.Signal(syscall.SIGCONT)
	testprog.Eventually(t, "both to run", running)
	sonde.Stdin.Close()
	r := sonde.Finish()
	b.expect(r, "work(1) work(2) work(3)")
	testprog.Contains(t, r.Stderr, "3 events, 0 lost;")

	// A command that ignores Ctrl-Z keeps its job running.
	sonde, _ = b.launch("work(n)", "--", "./prog", "ignore")
	testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGTSTP))
	time.Sleep(100 * time.Millisecond)
	sonde.Proceed()
	sonde.Stdin.Close()
	b.expect(sonde.Finish(), "work(1)")
}

func TestSIGCONTRightAfterCtrlZ(t *testing.T) {
	b := newBench(t, `
static volatile int continues;
static void caught(int sig) { continues++; }
int main(void) {
	signal(SIGCONT, caught), printf("pid %d\n", getpid());
	while (step("waiting")) work(1);
	return continues;
}`)
	launched, pid := b.launch("work", "--", "./prog")
	attached := b.Start(b.sonde, traceArgs([]string{"-p", strconv.Itoa(pid), "main"})...)
	attached.AwaitNote("sonde: tracing")
	const rounds = 12 // Each waits out the time in which sonde takes two signals for one.
	for _, sonde := range []*testprog.Job{attached, launched} {
		for i := range rounds {
			testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGTSTP))
			time.Sleep(time.Duration(i*i) * 20 * time.Microsecond)
			testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGCONT))
			if time.Sleep(250 * time.Millisecond); testprog.State(sonde.PID) == "T" {
				t.Fatalf("round %d: sonde has stopped after its SIGCONT", i)
			}
		}
	}
	launched.Stdin.Close()
	if r := launched.Finish(); r.Status != rounds {
		t.Errorf("the command got %d SIGCONTs of %d", r.Status, rounds)
	}
	attached.Finish()
}

// The kernel gives a child the stop signal that came during its fork, but not the
// SIGCONT. So the shell must not see the job as stopped while a fork is under way.
func TestCtrlZDuringAFork(t *testing.T) {
	b := newBench(t, `
static void *forks(void *unused) {
	size_t size = 8ul << 30; /* Its page tables make a fork slow. */
	char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	madvise(memory, size, MADV_NOHUGEPAGE), memory[0] = 1;
	if (madvise(memory, size, MADV_POPULATE_READ)) abort();
	for (int status; step("waiting"); printf("stopped %d\n", WIFSTOPPED(status))) {
		puts("forking"), fflush(stdout);
		pid_t child = fork();
		if (!child) _exit(work(0));
		waitpid(child, &status, WUNTRACED), kill(child, SIGKILL);
	}
	return NULL;
}
int main(int argc, char **argv) {
	pthread_t thread;
	printf("pid %d\n", getpid());
	if (*argv[1] == 'c' && fork()) return wait(NULL), 0;
	if (*argv[1] == 't') return pthread_create(&thread, NULL, forks, NULL), pthread_join(thread, NULL);
	return forks(NULL), 0;
}`, "-include sys/mman.h")
	for forker, engine := range map[string]string{"main": "kernel", "thread": "auto", "child": "kernel"} {
		sonde, _ := b.launch("--engine", engine, "work", "--", "./prog", forker)
		for range 2 {
			sonde.Await("waiting")
			sonde.Proceed()
			sonde.Await("forking")
			time.Sleep(time.Millisecond)
			testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGTSTP))
			_, err := syscall.Wait4(sonde.PID, nil, syscall.WUNTRACED, nil)
			testprog.Check(t, err)
			testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGCONT))
			if sonde.Await("stopped ") != "0" {
				t.Errorf("%s: the new child stayed stopped", forker)
			}
			time.Sleep(100 * time.Millisecond) // A press just as sonde wakes is taken for the last one.
		}
		sonde.Stdin.Close()
		sonde.Finish()
	}
}

// The parent cannot stop before its child has run, and sonde must not wait for that.
func TestCtrlZDuringAVfork(t *testing.T) {
	b := newBench(t, `
int main(void) {
	printf("pid %d\n", getpid()), fflush(stdout);
	if (!vfork()) write(1, "waiting\n", 8), read(0, (char[1]){}, 1), _exit(0);
	return work(1);
}`)
	sonde, _ := b.launch("work(n)", "--", "./prog")
	sonde.Await("waiting")
	testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGTSTP))
	testprog.Eventually(t, "sonde's stop", func() bool { return testprog.State(sonde.PID) == "T" })
	testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGCONT))
	sonde.Stdin.Close()
	if r := sonde.Finish(); r.Status != 2 || calls(b.events()) != "work(1)" {
		t.Errorf("status %d\n%s", r.Status, r.Stderr)
	}
}

func TestIgnoredSignalDoesNotEndAWait(t *testing.T) {
	b := newBench(t, `
int main(void) {
	struct epoll_event e = {EPOLLIN};
	int ep = epoll_create(1);
	epoll_ctl(ep, EPOLL_CTL_ADD, 0, &e);
	printf("pid %d\n", getpid()), fflush(stdout);
	return work(epoll_wait(ep, &e, 1, -1)), 0;
}`)
	sonde, pid := b.launch("work(n)", "--", "./prog")
	testprog.Eventually(t, "the wait", func() bool { return testprog.State(pid) == "S" })
	testprog.Check(t, syscall.Kill(pid, syscall.SIGWINCH))
	time.Sleep(100 * time.Millisecond)
	sonde.Stdin.Close()
	b.expect(sonde.Finish(), "work(1)")
}

// stormSource forks, execs, loads and signals in four threads, and prints how
// often it called work and whether it got every signal.
const stormSource = `
static char *self;
static int rounds, signals, failures;
static void caught(int sig) { __sync_fetch_and_add(&signals, 1); }
static void *storm(void *id) {
	for (int i = 0; i < rounds; i++) {
		int status = 0;
		pid_t pid;
		switch ((long)id) {
		case 0:
			if (!(pid = fork())) work(i), _exit(0);
			waitpid(pid, &status, 0);
			break;
		case 1:
			posix_spawn(&pid, self, NULL, NULL, (char *[]){self, NULL}, environ), waitpid(pid, &status, 0);
			break;
		case 2: {
			void *h = load("./liba.so");
			work(i), dlclose(h);
			break;
		}
		default:
			for (int j = 0; j < 20; j++) raise(SIGUSR1);
			work(i);
		}
		if (status) __sync_fetch_and_add(&failures, 1);
	}
	return NULL;
}
int main(int argc, char **argv) {
	pthread_t t[4];
	if (argc == 1) return work(0), 0;
	self = argv[0], rounds = atoi(argv[1]), signal(SIGUSR1, caught);
	printf("pid %d\n", getpid()), fflush(stdout);
	for (long i = 0; i < 4; i++) pthread_create(&t[i], NULL, storm, (void *)i);
	for (int i = 0; i < 4; i++) pthread_join(t[i], NULL);
	printf("signals %d failures %d\n", signals, failures);
	return step("done"), 0;
}`

func TestStormLosesNothingAndLeavesNothing(t *testing.T) {
	b := newBench(t, stormSource)
	b.plugin("liba.so", "alpha")
	sonde, _ := b.launch("--engine=kernel", "-s", "work(n)", "liba:alpha(n)", "--", "./prog", "150")
	sonde.Await("signals 3000 failures 0")
	testprog.Eventually(t, "the links of ended processes to be closed", func() bool {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", sonde.PID))
		return len(open) < 90+2*runtime.NumCPU()
	})
	sonde.Stdin.Close()
	testprog.Contains(t, sonde.Finish().Stderr, "750 events, 0 lost; prog exited 0")
	var last int64
	for _, e := range b.events() {
		if e.Time < last || len(e.Stack) < 2 || e.Stack[1].Function == "" {
			t.Fatalf("after time %d comes %+v", last, e)
		}
		last = e.Time
	}
}

func TestCommandSurvivesKillOfSonde(t *testing.T) {
	b := newBench(t, stormSource)
	b.plugin("liba.so", "alpha")
	random := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		sonde, _ := b.launch("--engine=kernel", "work%return", "liba:alpha(n)", "--", "./prog", "100")
		time.Sleep(time.Duration(random.IntN(60_000)) * time.Microsecond)
		sonde.Signal(syscall.SIGKILL)
		sonde.Await("signals 2000 failures 0")
	}
}

const floodSource = `
int main(int argc, char **argv) {
	for (int i = atoi(argv[1]); i > 0; i--) work(i);
	for (int i = 0; i < 20; i++) if (fork()) wait(NULL); else work(0), _exit(0);
	fputs("finished\n", stderr);
	return 3;
}`

func TestBlockedOutputDoesNotStallTheCommand(t *testing.T) {
	b := newBench(t, "char big[32001];"+strings.Replace(floodSource, "{", "{ memset(big, 'x', 32000);", 1))
	sonde := b.Start(b.sonde, "trace", "--str", "32000", "work(n, big:string)", "--", "./prog", "20000")
	sonde.AwaitNote("finished")
	lines := 0
	for text := ""; ; {
		var err error
		if text, err = sonde.Stdout.ReadString('\n'); err != nil {
			break
		}
		lines += strings.Count(text, "work(n=")
	}
	r := sonde.Finish()
	var events, lost int
	_, _ = fmt.Sscanf(regexp.MustCompile(`\d+ events, \d+ lost`).FindString(r.Stderr), "%d events, %d lost", &events, &lost)
	if events != lines || events+lost != 20020 || lost == 0 || r.Status != 3 {
		t.Errorf("%d lines, status %d\n%s", lines, r.Status, r.Stderr)
	}
}

func TestFailedOutputLeavesTheCommandRunning(t *testing.T) {
	b := newBench(t, floodSource)
	for _, tt := range []struct{ script, says string }{
		{`{ "$0" trace work -- ./prog 100000; echo status $? >&2; } | true`, "the output was closed"},
		{`"$0" trace -o /dev/full work -- ./prog 100000; echo status $? >&2`, "no space left on device"},
		{`mkdir disk && mount -t tmpfs -o size=8k none disk && "$0" record -o disk/t work -- ./prog 400000; echo status $? >&2`, "no space left on device"},
	} {
		want := "status 125"
		if strings.Contains(tt.says, "closed") {
			want = "status 3"
		}
		testprog.Contains(t, b.Run("unshare", "--mount", "sh", "-c", tt.script, b.sonde).Stderr, tt.says, "finished", "exited 3", want)
	}
}

func TestDevicesAndUserfaultfdAreNotRead(t *testing.T) {
	source, err := os.ReadFile("../guest/testdata/waits.c")
	testprog.Check(t, err)
	b := newBench(t, string(source))
	r := b.Run(b.sonde, "trace", "--engine", "kernel", "look", "--", "./prog")
	lines := strings.Split(strings.TrimSpace(r.Stdout), "\n")
	if len(lines) != 3 || r.Status != 0 {
		t.Fatalf("status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
	for i, line := range lines {
		if read := strings.Contains(line, `{a=0, b=0}, s=""`); read != (i == 2) || !read && strings.Count(line, "<") < 2 {
			t.Errorf("call %d: %s", i+1, line)
		}
	}
}
