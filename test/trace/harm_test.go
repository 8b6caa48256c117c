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
