package inprocess_test

import (
	"bufio"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/record"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var (
	kills   = flag.Int("kills", 20, "how often to kill sonde")
	changes = flag.Int("changes", 1000, "how many mappings the hammer takes away")
)

// hammer runs the hammer without some safeguards, and returns the signal that ended it.
func hammer(t *testing.T, program string, omit uint8) syscall.Signal {
	probe, err := spec.Parse("touch() if p->next->n == 7")
	testprog.Check(t, err)
	c := record.Config{
		Probes: []*spec.Probe{probe}, Engine: record.EngineProcess, Command: []string{program, strconv.Itoa(*changes)},
		Modules: new(module.Options), Note: func(string) {},
	}
	c.Inside.Omit, c.Resolve.Limits = omit, eval.Limits{Str: 1, Elems: 1}
	s, err := record.Open(c)
	testprog.Check(t, err)
	defer s.Close()
	testprog.Check(t, s.Start())
	for e := new(event.Event); !errors.Is(err, io.EOF); err = s.Read(e) {
		testprog.Check(t, err)
	}
	if s.Totals().Unknown == 0 && omit == 0 {
		t.Error("no read has failed")
	}
	return s.Wait().Signal
}

func TestMemoryThatGoesAwayNeverFaults(t *testing.T) {
	program := newLab(t, nil).Build("hammer", "gcc -O2 -g -w -pthread hammer.c")
	equal(t, "the end with all safeguards", hammer(t, program, 0), 0)
	equal(t, "the end if pages are never forgotten", hammer(t, program, layout.OmitForgetting), syscall.SIGSEGV)
	if signal := hammer(t, program, layout.OmitFiles); signal != syscall.SIGBUS && signal != syscall.SIGSEGV {
		t.Errorf("the hammer survives although pages of files are marked: %v", signal)
	}
}

func TestKillingSondeAtAnyMoment(t *testing.T) {
	t.Parallel()
	l := newLab(t, nil)
	l.Build("churn", "gcc -O2 -g -pthread churn.c")
	random := rand.New(rand.NewPCG(1, 2))
	for i := range *kills {
		cmd := l.user("./sonde", "record", "--calls", "--loader", "work%return(*n)", "libm:cbrt()", "--", "./churn")
		in, err := cmd.StdinPipe()
		testprog.Check(t, err)
		out, end, err := os.Pipe()
		testprog.Check(t, err)
		cmd.Stdout = end
		testprog.Check(t, errors.Join(cmd.Start(), end.Close(), out.SetReadDeadline(time.Now().Add(time.Minute))))
		lines := bufio.NewReader(out)
		ready, _ := lines.ReadString('\n')
		time.Sleep(time.Duration(random.Int64N(int64(40 * time.Millisecond))))
		testprog.Check(t, cmd.Process.Kill())
		_ = cmd.Wait() // It was killed, and this closes the program's input.
		rest, err := io.ReadAll(lines)
		if _, _ = in.Close(), out.Close(); ready+string(rest) != "ready\ngood\n" {
			t.Fatalf("after kill %d, the program has printed %q: %v", i, ready+string(rest), err)
		}
	}
}

func TestProgramsThatRestrictThemselves(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"strict.c": `#include "common.h"
		#include <linux/filter.h>
		#include <linux/seccomp.h>
		#include <sys/prctl.h>
		#include <sys/syscall.h>
		__attribute__((noipa)) int work(const char *text) { sink++; return *text; }
		#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
		static struct sock_filter kills[] = { BPF_STMT(BPF_LD | BPF_ABS, 0), ALLOW(write), ALLOW(exit), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS) };
		int main(int argc, char **argv) {
			char *late = strdup("late"), line[256];
			work("early");
			prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
			switch (argv[1][0]) {
			case 's': prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); break;
			case 'f': prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ sizeof kills / sizeof *kills, kills }); break;
			case 'c': prctl(PR_SET_TSC, PR_TSC_SIGSEGV); break;
			case 'l':
				dprintf(1, "%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
				for (FILE *f = fopen("/proc/self/status", "r"); fgets(line, sizeof line, f);)
					if (!strncmp(line, "VmLck:", 6)) dprintf(1, "%d\n", atoi(line + 6) < 8000);
			}
			for (int i = 0; i < 20000; i++) work(late);
			write(1, "done\n", 5);
			syscall(SYS_exit, 0);
		}`})
	l.Build("strict", "gcc -O2 -g strict.c")
	for _, how := range []string{"strict", "filter", "counter", "lock"} {
		plain := testprog.Finish(t, l.user("./strict", how))
		for _, what := range []string{"--calls", "work%return(text)"} {
			r := l.sonde("record " + what + " -- ./strict " + how)
			if r.Stdout != plain.Stdout || r.Status != plain.Status {
				t.Errorf("%s with %s: %+v, but untraced %+v", how, what, r, plain)
			}
			if calls := l.counts()["work"]; calls == 0 || calls < 20001 && strings.Contains(r.Stderr, " 0 lost") {
				t.Errorf("%s with %s has %d calls:\n%s", how, what, calls, r.Stderr)
			}
		}
	}
}

func TestTheRuntimeDoesNotUseUpTheProgramsMemoryLimits(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"limits.c": `#include "common.h"
		#include <sys/resource.h>
		__attribute__((noipa)) int work(long megabytes) { char *volatile p = malloc(megabytes << 20); free(p); return p != NULL; }
		int main(int argc, char **argv) {
			int which = argv[1][0] == 'a' ? RLIMIT_AS : RLIMIT_DATA;
			struct rlimit set = { 100000001, 150000000 }, got;
			if (argc == 2) printf("%d ", setrlimit(which, &set));
			getrlimit(which, &got);
			printf("%ld %ld %d %d %d\n", got.rlim_cur, got.rlim_max, work(80), work(120), setrlimit(which, &(struct rlimit){ 1, 150000001 }));
			fflush(stdout);
			if (argc == 2 && argv[1][0] == 'a') execl(argv[0], argv[0], argv[1], "again", NULL);
		}`})
	l.Build("limits", "gcc -O2 -g limits.c")
	for which, calls := range map[string]int{"addresses": 4, "data": 2} {
		plain, r := testprog.Finish(t, l.user("./limits", which)), l.sonde("record work -- ./limits "+which)
		l.contains(plain.Stdout, "100000001 150000000 1 0 -1")
		equal(t, "the output", r.Stdout, plain.Stdout)
		equal(t, "the calls", l.counts()["work"], calls)
	}
}

func TestAMovedInstructionFaultsInItsOldPlace(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the fixture is for amd64")
	}
	t.Parallel()
	l := newLab(t, testprog.Files{"faults.cc": `#include <csignal>
		#include <cstdio>
		#include <execinfo.h>
		#include <sys/mman.h>
		#include <ucontext.h>
		struct Guard { ~Guard() { puts("destructor"); } };
		extern "C" __attribute__((noipa)) int first(int *p) { return p[0] + 3 * p[1]; }
		extern "C" __attribute__((noipa)) int divide(int a, int b) { return a / b + 1; }
		int *page = (int *)mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		void throws(int) { throw 1; }
		void mends(int number, siginfo_t *info, void *context) {
			void *frames[20];
			greg_t &pc = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
			printf("%d frames at %+lld, %d\n", backtrace(frames, 20), pc - (greg_t)first, info->si_addr == (void *)pc);
			if (number == SIGSEGV) mprotect(page, 4096, PROT_READ); else pc += 2;
		}
		int main() {
			struct sigaction action = {}, old;
			action.sa_handler = throws, action.sa_flags = SA_NODEFER;
			sigaction(SIGSEGV, &action, 0), sigaction(SIGFPE, &action, 0);
			auto *volatile load = first; // The compiler must not know that these never throw.
			auto *volatile share = divide;
			try { Guard g; load(0); } catch (int) { puts("caught"); }
			try { Guard g; share(1, 0); } catch (int) { puts("caught"); }
			action.sa_sigaction = mends, action.sa_flags = SA_SIGINFO;
			sigaction(SIGSEGV, &action, &old), sigaction(SIGFPE, &action, 0);
			printf("%d\n", old.sa_handler == throws);
			printf("%d\n", first(page));
			printf("%d\n", divide(7, 0));
		}`})
	for _, link := range []string{"-pie", "-static"} {
		l.Build("faults", "g++ -O2 -g faults.cc "+link)
		plain := testprog.Finish(t, l.user("./faults"))
		l.contains(plain.Stdout, "destructor\ncaught\ndestructor\ncaught\n1\n", "at +0, 0\n0\n", "1\n8\n")
		for _, what := range []string{"first() divide()", "--calls --only first --only divide"} {
			equal(t, "the output with "+what, l.sonde("record "+what+" -- ./faults").Stdout, plain.Stdout)
			equal(t, "the calls", []int{l.counts()["first"], l.counts()["divide"]}, []int{2, 2})
		}
	}
}
