package trace_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/capture/tracepoint"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// forkerSource starts children in every way, from a thread that is older than the probes.
const forkerSource = `
static char *self;
static void *family(void *unused) {
	pid_t pid;
	char before = *(char *)work;
	while (step(before == *(char *)work ? "clean" : "probed"))
		for (int i = 0; i < 20; i++) {
			if (!fork()) { if (fork()) work(1); else work(2); wait(NULL), _exit(0); }
			if (!vfork()) work(3), _exit(0);
			posix_spawn(&pid, self, NULL, NULL, (char *[]){self, "child", NULL}, environ);
			while (wait(NULL) > 0) {}
		}
	return NULL;
}
int main(int argc, char **argv) {
	pthread_t t;
	if (argc > 1) return work(4), 0;
	self = argv[0], pthread_create(&t, NULL, family, NULL);
	return pthread_join(t, NULL);
}`

func TestChildrenOfARunningProcessAreProbedFromTheirFirstCall(t *testing.T) {
	b := newBench(t, forkerSource)
	for _, flags := range []string{"work(n)", "work%return(n)", "--fast-returns work%return(n)"} {
		target, bystander := b.Start("./prog"), b.Start("./prog")
		target.Await("clean")
		bystander.Await("clean")
		sonde := b.attach(target, strings.Fields(flags)...)
		sonde.Signal(syscall.SIGSTOP) // It has no part in this.
		target.Proceed()
		target.Await("probed")
		sonde.Signal(syscall.SIGCONT)
		bystander.Proceed()
		bystander.Await("clean")
		target.Stdin.Close()
		testprog.Contains(t, sonde.Finish().Stderr, "80 events, 0 lost\n")
		for n := 1; n <= 4; n++ {
			if count := strings.Count(calls(b.events()), fmt.Sprintf("work(%d)", n)); count != 20 {
				t.Errorf("%s: %d calls with %d", flags, count, n)
			}
		}
	}
}

func TestKillLeavesNoEventInTracefs(t *testing.T) {
	b := newBench(t, repeatSource)
	target := b.Start("./prog")
	target.Await("clean")
	sonde := b.attach(target, "work(n)")
	root, err := tracepoint.Mount()
	testprog.Check(t, err)
	defer root.Close()
	var group string
	testprog.Eventually(t, "the guardian's arguments", func() bool {
		for child := range strings.FieldsSeq(b.Must("sh", "-c", "cat /proc/$0/task/*/children", fmt.Sprint(sonde.PID))) {
			if args, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.HasPrefix(string(args), "uprobe-guardian") {
				group = strings.Split(string(args), "\x00")[1]
			}
		}
		return group != ""
	})
	defined := func() bool {
		list, err := os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/uprobe_events", root.Fd()))
		testprog.Check(t, err)
		return strings.Contains(string(list), group+"/")
	}
	if !defined() {
		t.Fatalf("tracefs has no event in %s", group)
	}
	testprog.Check(t, syscall.Kill(-sonde.PID, syscall.SIGKILL))
	testprog.Eventually(t, "the event to be deleted", func() bool { return !defined() })
}

func TestAStaticProgramThatAShellRuns(t *testing.T) {
	b := newBench(t, `int main(int argc, char **argv) { return work(argc), 0; }`, "-static")
	forEachEngine(t, func(t *testing.T, engine string) {
		r := b.trace(engine, "*:work(n)", "--", "sh", "-c", "./prog; cd /; exec $OLDPWD/prog again")
		b.expect(r, "work(1) work(2)")
		testprog.Contains(t, r.Stderr, "2 events, 0 lost;")
	})
}

// reloaderSource overwrites a plugin with one whose instructions lie elsewhere, and back.
const reloaderSource = `
static int run(const char *from) {
	int in = open(from, O_RDONLY), out = open("live.so", O_WRONLY | O_TRUNC);
	sendfile(out, in, NULL, 1 << 20), close(in), close(out);
	void *h = load("./live.so");
	int result = ((int (*)(int))dlsym(h, "plug"))(2);
	return dlclose(h), result;
}
int main(void) {
	step("ready");
	for (int i = 0; i < 3; i++) {
		if (run("v2.so") != -536 || run("v1.so") != 3) return 1;
		usleep(30000);
	}
	return 0;
}`

func TestAPluginIsOverwrittenInPlace(t *testing.T) {
	b := newBench(t, reloaderSource)
	b.Write("v1.c", "int plug(int n) { return n + 1; }")
	b.Write("v2.c", "long pad(long a) { return a * 0x1122334455667788 + 0x7766554433221100; } int plug(int n) { return pad(n) % 1000; }")
	b.Build("v1.so", "gcc -g -shared -fPIC v1.c")
	b.Build("v2.so", "gcc -g -shared -fPIC v2.c")
	for _, flag := range []string{"--no-hold", "--no-follow", "--hold"} {
		b.Must("cp", "v1.so", "live.so")
		target := b.Start("./prog")
		target.Await("ready")
		sonde := b.attach(target, flag, "./live.so:plug%return(n)")
		target.Proceed()
		r := sonde.Finish()
		if status := target.Finish().Status; status != 0 {
			t.Errorf("%s: the program's status is %d", flag, status)
		}
		if flag == "--hold" || !strings.Contains(r.Stderr, "armed late") {
			b.expect(r, strings.TrimSpace(strings.Repeat("plug(2) ", 6)))
		}
	}
}

func TestProbesComeBackAfterAWriterThatChangesNothing(t *testing.T) {
	b := newBench(t, `int main(void) { void *h = load("./liba.so"); while (step("again")) call(h, "alpha", 1); }`)
	b.plugin("liba.so", "alpha")
	target := b.Start("./prog")
	target.Await("again")
	sonde := b.attach(target, "liba:alpha(n)")
	b.Must("sh", "-c", ": >> liba.so")
	b.awaitCall(target, "again", "alpha(1)")
	target.Stdin.Close()
	testprog.Contains(t, sonde.Finish().Stderr, "1 armed late")
}
