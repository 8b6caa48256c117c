package trace_test

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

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
	const rounds = 12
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

// The parent cannot stop before its child has run. Sonde stops all the same, and the job resumes.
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
