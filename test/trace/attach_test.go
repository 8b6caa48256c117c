package trace_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// awaitCall has the target call again and again, until sonde reports the call.
func (b *bench) awaitCall(target *testprog.Job, say, call string) {
	b.t.Helper()
	testprog.Eventually(b.t, call, func() bool {
		target.Proceed()
		target.Await(say)
		return strings.Contains(calls(b.events()), call)
	})
}

const repeatSource = `
int main(int argc, char **argv) {
	char before = *(char *)work;
	while (step(before == *(char *)work ? "clean" : "probed")) work(argc);
	return 0;
}`

func TestAttachEndsWithoutATrace(t *testing.T) {
	b := newBench(t, repeatSource)
	target := b.Start("./prog")
	target.Await("clean")
	for name, tt := range map[string]struct {
		flag   string
		signal syscall.Signal
		status int
	}{
		"Ctrl-C": {"--no-hold", syscall.SIGINT, 0}, "SIGTERM": {"--hold", syscall.SIGTERM, 0}, "kill -9": {"--hold", syscall.SIGKILL, -1},
		"count": {"-n1", 0, 0},
	} {
		sonde := b.attach(target, tt.flag, "work(n)")
		if tracer := testprog.Status(target.PID, "TracerPid"); tracer != "0" {
			t.Errorf("%s: the target is traced by %s", name, tracer)
		}
		b.awaitCall(target, "", "work(1)") // Output is prompt.
		if tt.signal != 0 {
			sonde.Signal(tt.signal)
		}
		if r := sonde.Finish(); r.Status != tt.status || tt.status == 0 && !strings.Contains(r.Stderr, "0 lost") {
			t.Errorf("%s: status %d\n%s", name, r.Status, r.Stderr)
		}
		target.Proceed()
		target.Await("clean")
	}
	b.expect(b.attach(target, "-d", "50ms", "work(n)").Finish(), "")
}

func TestAttachToSeveralUntilTheLastEnds(t *testing.T) {
	b := newBench(t, repeatSource)
	first, second, bystander := b.Start("./prog"), b.Start("./prog", "a"), b.Start("./prog", "a", "b")
	for _, j := range []*testprog.Job{first, second, bystander} {
		j.Await("clean")
	}
	sonde := b.attach(second, "work(n)", "-p", fmt.Sprintf("%d,%[1]d", first.PID))
	bystander.Proceed()
	bystander.Await("clean")
	for _, j := range []*testprog.Job{first, second} {
		j.Proceed()
		j.Await("")
		j.Stdin.Close()
		j.Finish()
	}
	b.expect(sonde.Finish(), "work(1) work(2)")
}

func TestNewLibrariesAreArmedLateUnlessHeld(t *testing.T) {
	b := newBench(t, `
static void *old_thread(void *self) {
	step("ready");
	if (fork()) return wait(NULL), NULL;
	void *h = load("./liba.so");
	while (step("again")) work(1), call(h, "alpha", 2);
	_exit(0);
}
int main(int argc, char **argv) {
	pthread_t t;
	pthread_create(&t, NULL, old_thread, NULL);
	return pthread_join(t, NULL);
}`)
	b.plugin("liba.so", "alpha")
	for _, mode := range []string{"--no-hold", "--hold"} {
		target := b.Start("./prog")
		target.Await("ready")
		sonde := b.attach(target, mode, "work(n)", "liba:alpha(n)")
		b.awaitCall(target, "again", "work(1) alpha(2)")
		target.Stdin.Close()
		r := sonde.Finish()
		late := strings.Contains(r.Stderr, "armed late")
		if whole := strings.HasPrefix(calls(b.events()), "alpha(0) work(1)"); r.Status != 0 || late != (mode == "--no-hold") || !late && !whole {
			t.Errorf("%s: status %d with %s\n%s", mode, r.Status, calls(b.events()), r.Stderr)
		}
	}
}

func TestNamespaces(t *testing.T) {
	b := newBench(t, `int main(void) { work(getpid()); if (!fork()) work(getpid()), _exit(0); return wait(NULL), 0; }`)
	t.Run("the target is inside", func(t *testing.T) {
		b.Must("sh", "-c", "mkdir image cover && cp prog image && cp /bin/true cover/prog")
		b.expect(b.trace("-s", "prog:work(n)", "--", "unshare", "--mount", "--pid", "--fork", "sh", "-c", "mount --bind image cover && exec cover/prog"), "work(1) work(3)")
		for _, e := range b.events() {
			if e.PID <= 3 || len(e.Stack) < 2 || e.Stack[1].Function != "main" {
				t.Errorf("pid %d with stack %v", e.PID, e.Stack)
			}
		}
	})
	for _, proc := range []string{"--mount-proc", "--mount"} {
		t.Run("sonde is inside, with "+proc, func(t *testing.T) {
			r := b.Run("unshare", append([]string{"--pid", "--fork", proc, b.sonde}, traceArgs([]string{"-s", "work(n)", "--", "./prog"})...)...)
			events := b.events()
			if len(events) != 2 || r.Status != 0 {
				t.Fatalf("status %d with %s\n%s", r.Status, calls(events), r.Stderr)
			}
			for _, e := range events {
				if fmt.Sprint(e.PID) != fmt.Sprint(e.Values["n"]) || len(e.Stack) < 2 || e.Stack[1].Function != "main" {
					t.Errorf("pid %d is reported as %d, with stack %v", e.Values["n"], e.PID, e.Stack)
				}
			}
		})
	}
}

func TestEveryProcess(t *testing.T) {
	b := newBench(t, `int main(int argc, char **argv) { if (argc > 2) step("ready"); return work(atoi(argv[1])), 0; }`)
	b.Write("script", `
		mkfifo gate
		./prog 1 wait < gate > out & old=$!
		exec 3> gate
		until grep -q ready out; do sleep 0.01; done
		"$1" trace --json -o events -s -a -n 2 "$2" 2> notes & sonde=$!
		until grep -q sonde: notes; do sleep 0.01; done
		echo >&3; wait $old
		./prog 2
		wait $sonde`)
	for _, probe := range []string{"./prog:work(n)", "prog:work(n)"} {
		r := b.Run("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "script", b.sonde, probe)
		notes, _ := os.ReadFile(b.Join("notes"))
		r.Stderr += string(notes)
		b.expect(r, "work(1) work(2)")
		for _, e := range b.events() {
			if len(e.Stack) < 2 || e.Stack[1].Function != "main" {
				t.Errorf("the stack of %s is %v", calls([]line{e}), e.Stack)
			}
		}
		b.Must("rm", "gate", "out", "notes")
	}
}

func TestChildGetsTheLibraryThatItsParentJustLoaded(t *testing.T) {
	b := newBench(t, `
int main(void) {
	step("ready");
	void *h = load("./liba.so");
	if (fork()) return wait(NULL), 0;
	while (step("again")) call(h, "alpha", 1);
	return 0;
}`)
	b.plugin("liba.so", "alpha")
	target := b.Start("./prog")
	target.Await("ready")
	sonde := b.attach(target, "liba:alpha(n)")
	sonde.Signal(syscall.SIGSTOP) // So that it learns of both at once.
	testprog.Eventually(t, "the stop", func() bool { return testprog.State(sonde.PID) == "T" })
	target.Proceed()
	target.Await("again")
	sonde.Signal(syscall.SIGCONT)
	b.awaitCall(target, "again", "alpha(1)")
}

// Without these capabilities, root is refused as it is by FUSE and NFS.
func TestAProgramThatCannotBeRead(t *testing.T) {
	b := newBench(t, `int main(void) { return step("ready"); }`)
	target := b.Start("./prog")
	target.Await("ready")
	b.Must("chmod", "0", "prog")
	for command, want := range map[string]string{
		"trace -d 1s work": `no function "work"`, "list work": `no function "work"`,
		"trace -d 1s w*": "means the executable", "trace -d 1s 0x1000": "means the executable",
	} {
		r := b.Run("setpriv", slices.Concat([]string{"--bounding-set=-dac_override,-dac_read_search", b.sonde},
			strings.Fields(command), []string{"-p", fmt.Sprint(target.PID)})...)
		testprog.Contains(t, r.Stderr, "prog cannot be read, so it has no probes or names: permission denied", want)
	}
}
