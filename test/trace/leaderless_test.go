package trace_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// newLeaderless builds a program that runs before, ends its main thread, and runs
// after in another. It has a loader of its own, since the probes of such a process
// are set for all that map their files.
func newLeaderless(t *testing.T, before, after string) *bench {
	t.Helper()
	b := newBench(t, `
static pthread_t leader;
static void *h;
static int count;
static void *survive(void *unused) { pthread_join(leader, NULL); `+after+`; return NULL; }
int main(int argc, char **argv) {
	pthread_t t;
	leader = pthread_self(), count = argc;
	`+before+`;
	pthread_create(&t, NULL, survive, NULL);
	pthread_exit(NULL);
}`, "-Wl,--dynamic-linker=./loader")
	b.Must("sh", "-c", `cp "$(ldd /bin/true | grep -o '/lib[^ ]*/ld-[^ ]*' | head -1)" loader`)
	return b
}

func TestLibraryLoadedAfterTheMainThreadExits(t *testing.T) {
	b := newLeaderless(t, `work(1), h = load("./liba.so")`,
		`work(2), dlclose(h), call(load("./liba.so"), "alpha", 3), call(load("./libb.so"), "beta", 4)`)
	b.plugin("liba.so", "alpha")
	b.plugin("libb.so", "beta")
	b.expect(b.trace("work(n)", "liba:alpha(n)", "libb:beta(n)", "--", "./prog"), "work(1) alpha(0) work(2) alpha(0) alpha(3) beta(0) beta(4)")
}

// When any probe is removed, the kernel takes its breakpoint out of each process
// that it cannot match with another probe, as it cannot one with no main thread.
func TestAnotherProbeIsRemovedAfterTheMainThreadExits(t *testing.T) {
	b := newLeaderless(t, `if (argc > 1) return 0; step("ready")`, `step("alone"), work(1), step("worked"), work(2)`)
	for _, stopped := range []bool{false, true} {
		target := b.Start("./prog")
		target.Await("ready")
		// Without tracefs, each process gets a link of its own.
		sonde := b.Start("unshare", slices.Concat([]string{"--mount", "sh", "-c", `mount -t tmpfs none /sys/kernel/tracing &&
			exec setpriv --bounding-set=-sys_admin "$@"`, "sh", b.sonde}, traceArgs([]string{"work(n)", "-p", fmt.Sprint(target.PID)}))...)
		sonde.AwaitNote("sonde: tracing")
		if stopped {
			sonde.Signal(syscall.SIGSTOP)
			b.Must("sh", "-c", `while grep -qv ') T ' /proc/$0/task/*/stat; do sleep 0.01; done`, fmt.Sprint(sonde.PID))
		}
		target.Proceed()
		target.Await("alone")
		if !stopped {
			sonde.AwaitNote("main thread")
		}
		b.Must(b.sonde, "trace", "--engine", "kernel", "work(n)", "--", "./prog", "other")
		target.Proceed()
		target.Await("worked")
		sonde.Signal(syscall.SIGCONT)
		sonde.AwaitNote("main thread")
		target.Proceed()
		r := sonde.Finish()
		b.expect(r, map[bool]string{false: "work(1) work(2)", true: "work(2)"}[stopped])
		if strings.Contains(r.Stderr, "armed late") != stopped {
			t.Errorf("stopped is %t, and sonde says:\n%s", stopped, r.Stderr)
		}
	}
}

func TestPlansAreTheSameWhileAFileIsProbedInEveryProcess(t *testing.T) {
	b := newLeaderless(t, "", `step("ready")`)
	plan := func() string { return b.Must(b.sonde, "trace", "--dry-run", "-x", "./prog", "work%return", "step") }
	want, target := plan(), b.Start("./prog")
	target.Await("ready")
	sonde := b.attach(target, "work%return", "step")
	if got := plan(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	target.Proceed()
	sonde.Finish()
}

func TestAttachToAReplacedProgramWithNoMainThread(t *testing.T) {
	b := newLeaderless(t, "", `step("ready"), work(count)`)
	target, bystander := b.Start("./prog"), b.Start("./prog", "a")
	target.Await("ready")
	bystander.Await("ready")
	b.Must("sh", "-c", "cp /bin/true new && mv new prog")
	sonde := b.attach(target, "-s", "-x", "./prog", "work(n)")
	bystander.Proceed()
	bystander.Finish()
	target.Proceed()
	r := sonde.Finish()
	b.expect(r, "work(1)")
	testprog.Contains(t, r.Stderr, fmt.Sprintf("%s was replaced after pid %d started; tracing the running version (", b.Join("prog"), target.PID))
	if e := b.events(); len(e) == 1 && (len(e[0].Stack) < 2 || e[0].Stack[1].Function != "survive") {
		t.Errorf("the stack is %v", e[0].Stack)
	}
}
