package trace_test

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestGroupSignalArrivesOnce(t *testing.T) {
	b := newBench(t, `
static volatile int count;
static void caught(int sig) { count++, write(1, "caught\n", 7); }
int main(void) {
	signal(SIGTERM, caught), signal(SIGHUP, caught), signal(SIGUSR1, caught), signal(SIGINT, caught);
	printf("pid %d\n", getpid()), step("waiting");
	return count;
}`)
	sonde, _ := b.launch("--no-hold", "work", "--", "./prog")
	sonde.Await("waiting")
	signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGINT}
	for _, to := range []int{-sonde.PID, sonde.PID} {
		for _, sig := range signals {
			testprog.Check(t, syscall.Kill(to, sig))
			sonde.Await("caught")
		}
		time.Sleep(time.Second) // Time for second copies.
	}
	sonde.Stdin.Close()
	if r := sonde.Finish(); r.Status != 2*len(signals) {
		t.Errorf("the command caught %d signals, want %d\n%s", r.Status, 2*len(signals), r.Stderr)
	}
}

func TestSondeDiesOfTheCommandsInterrupt(t *testing.T) {
	b := newBench(t, `int main(void) { signal(SIGINT, SIG_DFL), work(1), raise(SIGINT); }`)
	cmd := b.Command(b.sonde, traceArgs([]string{"work(n)", "--", "./prog"})...)
	testprog.Contains(t, testprog.Finish(t, cmd).Stderr, "1 event", "killed by SIGINT")
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGINT {
		t.Errorf("sonde ended with %v", cmd.ProcessState)
	}
}

func TestCommandInItsOwnGroupSuspends(t *testing.T) {
	b := newBench(t, `
int main(void) {
	signal(SIGTTOU, SIG_IGN), setpgid(0, 0), tcsetpgrp(0, getpid());
	work(1), kill(0, SIGSTOP);
	return tcgetpgrp(0) == getpid() ? 7 : 1;
}`)
	keyboard, device := openTerminal(t)
	shell := b.Command("sh", append([]string{"-mc", `"$@"; echo stopped; fg; echo "status $?"`, "sh", b.sonde}, traceArgs([]string{"work", "--", "./prog"})...)...)
	shell.Stdin, shell.Stdout, shell.Stderr = device, device, device
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testprog.Check(t, shell.Start())
	device.Close()
	screen, _ := io.ReadAll(keyboard) // It ends with EIO.
	testprog.Contains(t, string(screen), "stopped", "status 7")
	testprog.Check(t, shell.Wait())
}

func TestSharedOutputMadeNonBlocking(t *testing.T) {
	b := newBench(t, `int main(void) { fcntl(1, F_SETFL, O_NONBLOCK); for (int i = 0; i < 5000; i++) work(i); }`)
	r := b.Run("sh", "-c", `"$0" trace 'work(n)' -- ./prog | { read -r line; sleep 0.5; wc -l; }`, b.sonde)
	if strings.TrimSpace(r.Stdout) != "4999" {
		t.Errorf("%s lines after the first\n%s", r.Stdout, r.Stderr)
	}
}

func TestTraceKeepsWhatItMissed(t *testing.T) {
	b := newBench(t, `
int peek(int *p) { return p != 0; }
int main(void) { peek((int *)8); if (!fork()) close(1), close(2), sleep(2); }`)
	b.Must(b.sonde, "record", "peek if *p == 1", "*:absent", "--", "./prog")
	missed := []string{"was never armed", "1 left out because their condition", "1 of its children"}
	for _, args := range []string{"report", "report --top", "report --info", "convert --to folded -o - trace.sonde"} {
		testprog.Contains(t, b.Run(b.sonde, strings.Fields(args)...).Stderr, missed...)
	}
	testprog.Contains(t, b.Must(b.sonde, "report", "--info", "--json"), missed...)
	testprog.Contains(t, b.Must(b.sonde, "convert", "--to", "perfetto", "-o", "-", "trace.sonde"), missed...)
	testprog.Contains(t, b.Must("sh", "-c", `"$0" convert --to pprof -o - trace.sonde | gunzip`, b.sonde), missed...)
}

func TestOutputsBelongToTheUserOfSudo(t *testing.T) {
	b := newBench(t, `int main(void) { return work(1), 0; }`)
	b.Write("existing", "")
	b.Must("env", "SUDO_UID=54321", "SUDO_GID=54322", "sh", "-ec", `"$0" record work -- ./prog; "$0" trace -o lines work -- ./prog
		"$0" trace -o existing work -- ./prog; "$0" report --html page; "$0" convert --to ctf -o ctf trace.sonde`, b.sonde)
	got := b.Must("stat", "-c", "%u:%g %a", "trace.sonde", "lines", "page", "ctf/metadata", "ctf", "existing")
	if want := strings.Repeat("54321:54322 600\n", 4) + "54321:54322 700\n0:0 644\n"; got != want {
		t.Errorf("owners and modes:\n%swant\n%s", got, want)
	}
}
