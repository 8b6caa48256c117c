package trace_test

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestCommandInheritsWhatSondeWasGiven(t *testing.T) {
	b := newBench(t, `
int main(int argc, char **argv) {
	if (argc > 1) { /* Be an unusual parent. */
		sigset_t set;
		sigemptyset(&set), sigaddset(&set, SIGINT), sigaddset(&set, SIGUSR1), sigaddset(&set, SIGURG), sigaddset(&set, 63);
		sigprocmask(SIG_SETMASK, &set, NULL);
		signal(SIGPIPE, SIG_IGN), signal(SIGQUIT, SIG_IGN), signal(SIGCHLD, SIG_IGN), signal(SIGTSTP, SIG_IGN);
		struct rlimit files;
		getrlimit(RLIMIT_NOFILE, &files), files.rlim_cur = 200, setrlimit(RLIMIT_NOFILE, &files);
		dup2(open("main.c", O_RDONLY), 7), umask(027);
		return execv(argv[1], argv + 1);
	}
	work(1);
	char line[256];
	FILE *status = fopen("/proc/self/status", "r"), *limits = fopen("/proc/self/limits", "r");
	while (fgets(line, sizeof line, status))
		if (strstr(line, "SigBlk") || strstr(line, "SigIgn") || strstr(line, "Pnd") || strstr(line, "Umask")) fputs(line, stdout);
	while (fgets(line, sizeof line, limits)) fputs(line, stdout);
	for (int fd = 0; fd < 200; fd++)
		if (fcntl(fd, F_GETFD) >= 0) printf("fd %d %x\n", fd, fcntl(fd, F_GETFL));
	for (char **e = environ; *e; e++) puts(*e);
	printf("%s %s", argv[0], fgets(line, sizeof line, stdin));
	return 7;
}`, "-include sys/stat.h")
	run := func(args ...string) testprog.Result {
		cmd := b.Command("./prog", args...)
		cmd.Env = []string{"PATH=/bin", "EMPTY=", "XDG_CACHE_HOME=" + b.Path}
		cmd.Stdin = strings.NewReader("input\n")
		return testprog.Finish(t, cmd)
	}
	want := run("./prog")
	testprog.Contains(t, want.Stdout, "fd 7", "./prog input")
	for _, mode := range []string{"--hold", "--no-hold"} {
		got := run(append([]string{b.sonde}, traceArgs([]string{mode, "-s", "work(n)", "--", "./prog"})...)...)
		if diff := cmp.Diff(want.Stdout, got.Stdout); diff != "" || got.Status != 7 || calls(b.events()) != "work(1)" {
			t.Errorf("%s: status %d, %s(-alone +traced):\n%s", mode, got.Status, got.Stderr, diff)
		}
		testprog.Contains(t, got.Stderr, "sonde: tracing", "sonde: 1 event, 0 lost; prog exited 7\n")
	}
}

func TestExitStatuses(t *testing.T) {
	b := newBench(t, `int main(void) { puts("ran"); fflush(stdout); work(1); raise(SIGSEGV); }`)
	b.Write("plain", "not executable")
	b.Write("text", "echo no interpreter")
	b.Write("orphan", "#!/no/such/shell\n")
	b.Must("chmod", "+x", "text", "orphan")
	for _, tt := range []struct {
		args   string
		status int
		says   string
	}{
		{"work -- ./prog", 128 + 11, "1 event"},
		{"work -- ./absent", 127, "no such file"},
		{"work -- prog", 127, "did you mean ./prog"},
		{"work -- ./plain", 126, "permission denied"},
		{"work -- /", 126, "is a directory"},
		{"work -- ./text", 125, "ELF"},
		{"work -- ./orphan", 125, "/no/such/shell"},
		{"wurk -- ./prog", 125, "did you mean: work"},
		{"work work(m) -- ./prog", 125, `"m"`},
		{"work libc:wurk -- ./prog", 125, "libc"},
		{"work ./absent:f -- ./prog", 125, "./absent"},
		{"work -x main.c -- ./prog", 125, "main.c"},
		{"mallo*_usable_size -- ./prog", 125, "prog"},
		{"work -x absent -- ./prog", 125, "-x absent is not a file"},
		{"work -x absent --dry-run", 125, "absent is neither a file"},
		{"main.c:5-9 -- ./prog", 125, "one line number"},
		{"main.c:work -- ./prog", 125, "work@main.c"},
		{"work:* -- ./prog", 125, "work is a function"},
		{"work", 125, "nothing to trace"},
		{"-- ./prog", 125, "no probe"},
		{"work -a", 125, "-x FILE"},
		{"work -p 1 -- ./prog", 125, "only one"},
		{"work -p 2147483647", 125, "no such process"},
		{"work --str 40000 -- ./prog", 125, "--str"},
	} {
		r := b.trace(strings.Fields(tt.args)...)
		if ran := r.Stdout != ""; r.Status != tt.status || !strings.Contains(r.Stderr, tt.says) || ran != (tt.status > 128) {
			t.Errorf("%s: status %d, want %d and %q\n%s%s", tt.args, r.Status, tt.status, tt.says, r.Stdout, r.Stderr)
		}
	}
}

const familySource = `
static char *self;
static void *exec_self(void *arg) { return execl(self, self, arg, NULL), NULL; }
static void *fork_one(void *arg) { if (!fork()) work(5), _exit(0); return wait(NULL), NULL; }
int main(int argc, char **argv) {
	pthread_t t;
	pid_t pid;
	self = argv[0];
	if (argc > 1) return work(atoi(argv[1])), 0;
	work(1);
	if (!fork()) work(2), _exit(0);
	wait(NULL);
	if (!vfork()) work(3), _exit(0);
	wait(NULL);
	posix_spawn(&pid, self, NULL, NULL, (char *[]){self, "4", NULL}, environ), wait(NULL);
	pthread_create(&t, NULL, fork_one, NULL), pthread_join(t, NULL);
	system("./copy 6; true");
	pthread_create(&t, NULL, exec_self, "7"), pthread_join(t, NULL);
}`

func TestChildrenAndExecs(t *testing.T) {
	b := newBench(t, familySource)
	b.Must("cp", "prog", "copy")
	b.expect(b.trace("work(n)", "--", "./prog"), "work(1) work(2) work(3) work(4) work(5) work(6) work(7)")
	if e := b.events(); len(e) == 7 && (e[0].PID != e[6].PID || e[0].PID == e[1].PID || e[5].Comm != "copy" || e[5].Object != b.Join("copy")) {
		t.Errorf("wrong processes: %+v", e)
	}
	b.expect(b.trace("--no-follow", "work(n)", "--", "./prog"), "work(1) work(7)")
	b.expect(b.trace("-x", "copy", "work(n)", "--", "./prog"), "work(6)")
	b.expect(b.trace("-n", "2", "work(n)", "--", "./prog"), "work(1) work(2)")

	b.Write("list", "# A comment.\n./prog:work(n) if n > 4\n")
	b.expect(b.trace("--probes", "list", "--", "sh", "-c", "./prog"), "work(5) work(7)")
}

func TestScripts(t *testing.T) {
	b := newBench(t, `int main(int argc, char **argv) { return work(argc), 0; }`)
	b.Write("direct", "#!./prog -flag\n")
	b.Write("indirect", "#!/usr/bin/env ./prog\n")
	b.Must("chmod", "+x", "direct", "indirect")
	b.expect(b.trace("work(n)", "--", "./direct"), "work(3)")
	b.expect(b.trace("work(n)", "--", "./indirect"), "work(2)")
}

func TestLeakSanitizer(t *testing.T) {
	b := newBench(t, `int main(int argc, char **argv) { return work(argc), argc > 1 ? system("./prog") : 0; }`, "-fsanitize=address")
	b.expect(b.trace("work(n)", "--", "./prog"), "work(1)")
	b.expect(b.trace("-s", "*:work(n)", "--", "sh", "-c", "./prog && true"), "work(1)")
}

func TestSetuidProgram(t *testing.T) {
	b := newBench(t, `
int main(void) {
	work(geteuid());
	return call(load("./liba.so"), "alpha", 2), 0;
}`)
	b.plugin("liba.so", "alpha")
	b.Must("sh", "-c", "chown 54321 prog && chmod u+s prog && chmod a+rx . ..")
	b.expect(b.trace("-s", "work(n)", "*:alpha(n)", "--", "./prog"), "work(54321) alpha(0) alpha(2)")
	b.expect(b.trace("-s", "*:work(n)", "*:alpha(n)", "--", "env", "./prog"), "work(54321) alpha(0) alpha(2)")
	for _, e := range b.events() {
		if len(e.Stack) < 2 || e.Function == "work" && e.Stack[1].Function != "main" {
			t.Errorf("the stack of %s is %v", e.Function, e.Stack)
		}
	}
}

func TestDryRunNeedsNoPrivileges(t *testing.T) {
	b := newBench(t, `int main(void) { return creat("ran", 0600), work(1); }`)
	b.Must("cp", b.sonde, "sonde")
	b.Must("chmod", "a+rwx", ".", "..")
	unprivileged := []string{"--reuid=65534", "--regid=65534", "--clear-groups", "./sonde", "trace"}
	testprog.Contains(t, b.Must("setpriv", append(unprivileged, "--dry-run", "work(n)", "libc:getpid", "--", "./prog")...), "work", "getpid")
	testprog.Contains(t, b.Must("setpriv", append(unprivileged, "--dry-run", "-x", "prog", "work(n)")...), "work")
	r := b.Run("setpriv", append(unprivileged, "--engine=kernel", "work(n)", "--", "./prog")...)
	testprog.Contains(t, r.Stderr, "sudo")
	if _, err := os.Stat(b.Join("ran")); err == nil || r.Status != 125 {
		t.Errorf("status %d, and the command's file: %v", r.Status, err)
	}
}
