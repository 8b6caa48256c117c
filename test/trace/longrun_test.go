package trace_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestFindsRunningProcesses(t *testing.T) {
	b := newBench(t, `
int main(void) {
	int up[2], down[2], n = 0;
	char c;
	pipe(up), pipe(down);
	while (n < 2 && !fork()) n++;
	if (n) close(down[1]), write(up[1], "", 1), read(down[0], &c, 1);
	else read(up[0], &c, 1), read(up[0], &c, 1), step("ready"), close(down[1]);
	wait(NULL);
	work(n);
}`)
	name := fmt.Sprint("a-long-name-of-", os.Getpid())
	testprog.Check(t, os.Rename(b.Join("prog"), b.Join(name)))
	for _, tt := range []struct{ scope, want, says string }{
		{"-p $PARENT", "work(0)", "2 child processes that run already are left out; --children"},
		{"-p $PARENT --children", "work(2) work(1) work(0)", "3 processes"},
		{"-p " + name, "work(2) work(1) work(0)", "3 processes"},
		{"-p $(echo $PARENT $CHILD)", "work(1) work(0)", "1 child process"},
		{`-p "$(printf '%s\n' $PARENT $CHILD)"`, "work(1) work(0)", "2 processes"},
	} {
		target := b.Start("./" + name)
		target.Await("ready")
		child := b.Must("sh", "-c", fmt.Sprintf(`grep -ls '^PPid:.%d$' /proc/[0-9]*/status | cut -d/ -f3`, target.PID))
		sonde := b.Start("sh", "-c", fmt.Sprintf("PARENT=%d CHILD=%s\nexec %s trace --json -o events %s 'work(n)'", target.PID, child, b.sonde, tt.scope))
		sonde.AwaitNote("sonde: tracing")
		target.Proceed()
		r := sonde.Finish()
		b.expect(r, tt.want)
		testprog.Contains(t, r.Stderr, tt.says)
	}
	if r := b.trace("work", "-p", name); r.Status != 125 || !strings.Contains(r.Stderr, "no process is named") {
		t.Errorf("status %d\n%s", r.Status, r.Stderr)
	}
}

func TestFlightRecorder(t *testing.T) {
	b := newBench(t, `
void handle(int n) { work(n); if (n == 4) usleep(300000); }
void serve(int n) {
	handle(1), usleep(1500000), handle(2), handle(3), handle(4), handle(5);
	if (n == 2) abort();
	if (n == 3) step("ready");
}
int main(int argc, char **argv) { serve(argc); }`)
	report := func(flags ...string) []line {
		return testprog.JSONLines[line](t, b.Must(b.sonde, append([]string{"report", "--json"}, flags...)...))
	}
	expect := func(want string, flags ...string) {
		t.Helper()
		if got := calls(report(flags...)); got != want {
			t.Errorf("report %s: %s, want %s", flags, got, want)
		}
	}
	record := []string{"record", "-s", "--last", "1.2s", "handle%return(n)", "serve%return(n)"}

	r := b.Run(b.sonde, slices.Concat(record, []string{"--stop-on", "handle%return if n == 4 && $duration > 200ms", "--", "./prog"})...)
	testprog.Contains(t, r.Stderr, "stopped on", "handle(n=4)", "wrote the last 3 events", "prog exited 0")
	expect("handle(2) handle(3) handle(4)")
	expect("serve(1)", "--unfinished")
	if stack := report()[0].Stack; len(stack) < 3 || stack[2].Function != "main" {
		t.Errorf("the stack is %v", stack)
	}
	testprog.Contains(t, b.Must(b.sonde, "maps", "trace.sonde"), b.Join("prog"))

	r = b.Run(b.sonde, slices.Concat(record, []string{"--stop-on", "work if n == 9", "--", "./prog", "crash"})...)
	testprog.Contains(t, r.Stderr, "never fired", "killed by SIGABRT")
	expect("handle(2) handle(3) handle(4) handle(5)")

	job := b.Start(b.sonde, slices.Concat(record, []string{"--", "./prog", "and", "wait"})...)
	job.Await("ready")
	job.Signal(syscall.SIGINT)
	job.Finish()
	expect("serve(3)", "--unfinished")

	b.expect(b.trace("--stop-on", "work(n) if n == 1", "handle(n)", "--", "./prog"), "handle(1) work(1)")
}

func TestWallClockTimes(t *testing.T) {
	b := newBench(t, `int main(void) { work(1); }`)
	from := time.Now()
	b.Must(b.sonde, "record", "work", "--", "./prog")
	live := b.Must(b.sonde, "trace", "--wall", "work", "--", "./prog")
	stored := testprog.JSONLines[struct{ Time time.Time }](t, b.Must(b.sonde, "report", "--wall", "--json"))
	at, err := time.ParseInLocation("2006-01-02T15:04:05.000000", strings.Fields(live)[0], time.Local)
	if testprog.Check(t, err); stored[0].Time.Before(from) || at.Before(stored[0].Time) || at.After(time.Now()) {
		t.Errorf("runs from %v have events at %v and %v", from, stored[0].Time, at)
	}
}
