package formats

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/formats/peers"
)

// perfRecord names its output, which would otherwise be the pipe that it prints to. A later -o wins.
const perfRecord = "perf record -q --no-bpf-event -e page-faults:u -c 1 -o perf.data "

func shell(t *testing.T, d *testprog.Dir, script string) testprog.Result {
	t.Helper()
	testprog.NeedRoot(t)
	testprog.Need(t, "perf")
	return peers.Run(t, d, "sh", "-euc", script, testprog.Sonde(t))
}

// checkWorkers checks that the workers come up in order, by their own names.
func checkWorkers(t *testing.T, lines []line) {
	t.Helper()
	var got []string
	for _, l := range lines {
		if name := frameName(l.Function, l.Object); slices.Contains(workers, name) {
			got = append(got, name)
		}
	}
	if got = slices.Compact(got); !slices.Equal(got, workers) {
		t.Errorf("found %q, want %q", got, workers)
	}
}

func TestReadPerf(t *testing.T) {
	d := buildProgram(t, "")
	for name, flags := range map[string]string{
		"chains":          "-g -o %s ./host",
		"IDs in mappings": "-g --buildid-mmap -k CLOCK_MONOTONIC -o %s ./host",
		"zstd":            "-g -z -o %s ./host",
		"pipe":            "-g -o - ./host > %s",
		"zstd in a pipe":  "-g -z -o - ./host > %s",
		"two events":      "-g -e minor-faults:u -o %s ./host",
		"folder":          "-g --threads -z -o %s ./host",
		"overwrite":       "-g --overwrite -o %s ./host",
	} {
		t.Run(name, func(t *testing.T) {
			file := strings.ReplaceAll(name, " ", "-") + ".data"
			shell(t, d, perfRecord+fmt.Sprintf(flags, file))
			lines, _, _ := report(t, d, file)
			checkWorkers(t, lines)
			same(t, perfRows(shell(t, d, "perf script --ns --no-inline -i "+map[bool]string{true: "- <"}[strings.Contains(name, "pipe")]+file).Stdout), rowsOf(lines))
			if name == "folder" {
				return
			}
			piped, _ := parseReport(t, shell(t, d, `cat `+file+` | "$0" report --json -`).Stdout)
			same(t, rowsOf(lines), rowsOf(piped))
		})
	}
}

func TestReadPerfStackCopies(t *testing.T) {
	d := buildProgram(t, "-fomit-frame-pointer")
	shell(t, d, perfRecord+"-m 1024 --call-graph dwarf ./host")
	lines, _, _ := report(t, d, "perf.data")
	rows := slices.DeleteFunc(rowsOf(lines), func(r row) bool { return len(r.Frames) == 0 || r.Frames[0] != "beta_work@beta.so" })
	want := []string{"beta_work@beta.so", "entry@beta.so", "use@host", "main@host", "-", "-", "_start@host"}
	if len(rows) < 4 || slices.ContainsFunc(rows, func(r row) bool { return !slices.Equal(r.Frames, want) }) {
		t.Errorf("want at least 4 stacks of %q, got %+v", want, rows)
	}
}

func TestReadPerfGroup(t *testing.T) {
	d := buildProgram(t, "")
	shell(t, d, "perf record -q --no-bpf-event -e '{page-faults,minor-faults}:Su' -c 2 -o perf.data ./other")
	lines, _, _ := report(t, d, "perf.data")
	same(t, perfScript(t, d, "perf.data", "-F", "comm,tid,time,event"), rowsOf(lines))
}

func TestReadPerfKernelFrames(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"main.c": `
#include <fcntl.h>
#include <unistd.h>
static char memory[1 << 16];
int main(void) { return read(open("/dev/zero", O_RDONLY), memory, sizeof memory) < 0; }`})
	d.Build("main", "gcc -g main.c")
	shell(t, d, "perf record -q --no-bpf-event -e page-faults:k -c 1 -g -o perf.data ./main")
	lines, _, _ := report(t, d, "perf.data")
	same(t, perfScript(t, d, "perf.data"), rowsOf(lines))
	for _, l := range lines {
		if !strings.HasPrefix(l.Address, "0xffff") || l.Stack[0].Address != l.Address {
			t.Fatalf("the kernel's address is not kept in %+v", l)
		}
	}
	var names []string
	for _, l := range lines {
		names = append(names, l.Function)
	}
	want := strings.Fields(peers.Run(t, d, "sh", "-c", "perf script -G -F ip,sym | awk '{print $2}'").Stdout)
	if !slices.Equal(names, want) {
		t.Errorf("the kernel's functions are %q, and perf has %q", names, want)
	}
}

func TestPerfCacheAndRebuiltBinary(t *testing.T) {
	d := buildProgram(t, "")
	shell(t, d, perfRecord+"./host")
	for _, name := range []string{"host", "other", "alpha.so", "beta.so"} { // perf's copies are hard links.
		if err := os.Remove(d.Join(name)); err != nil {
			t.Fatal(err)
		}
	}
	d.Build("alpha.so", "gcc -g -O0 -Wl,--build-id -shared -fPIC -DNAME=wrong_name plugin.c")
	lines, _, _ := report(t, d, "perf.data")
	checkWorkers(t, lines)

	if err := os.RemoveAll(d.Join(".debug")); err != nil {
		t.Fatal(err)
	}
	lines, _, notes := report(t, d, "perf.data")
	if slices.ContainsFunc(lines, func(l line) bool { return l.Function == "wrong_name" }) {
		t.Error("a name came from the rebuilt library")
	}
	wantText(t, notes, d.Join("alpha.so"), "build ID")
}

func TestPerfJITMap(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"jit.c": `
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
__attribute__((noinline)) void store(volatile char *p) { *p = 1; }
int main(void) {
	char *code = mmap(0, 8192, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
	memcpy(code, store, 32);
	__builtin___clear_cache(code, code + 32);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	fprintf(fopen(path, "w"), "%lx 20 Compiled::method (int)\n", (long)code);
	((void (*)(char *))code)(code + 4096);
	puts(path);
}`})
	d.Build("jit", "gcc -O1 jit.c")
	path := strings.TrimSpace(shell(t, d, perfRecord+"./jit").Stdout)
	defer os.Remove(path)
	if lines, _, _ := report(t, d, "perf.data"); !slices.ContainsFunc(lines, func(l line) bool { return l.Function == "Compiled::method (int)" }) {
		t.Error("no sample has the name from the map")
	}
}

func TestPerfTop(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"touch.h": sources["touch.h"], "main.c": `
#include "touch.h"
WORK(few) WORK(many)
int main(void) { few(10, "a"); many(50, "b"); }`})
	d.Build("main", "gcc -g main.c")
	out := shell(t, d, perfRecord+`./main; "$0" report --top perf.data`).Stdout
	if !regexp.MustCompile(`(?s)FUNCTION\n +5[01] [^\n]* many .*\n +1[01] [^\n]* few `).MatchString(out) {
		t.Errorf("the ranking is wrong:\n%s", out)
	}
}

func TestReadPerfUprobes(t *testing.T) {
	d := buildProgram(t, "")
	group := fmt.Sprintf("sonde_test_%d", time.Now().UnixNano())
	// The probes are on this test's own file, and are removed however it ends.
	peers.Isolated(t, d, strings.ReplaceAll(`
		mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
		trap 'perf probe -q -d "GROUP:*"' EXIT
		perf probe -q -x ./beta.so -a 'GROUP:work=beta_work pages why:string'
		perf probe -q -x ./beta.so -a 'GROUP:work=beta_work%return result=$retval:s64 raw=$retval'
		perf record -q --no-bpf-event -e 'GROUP:*' -g -o perf.data ./host`, "GROUP", group))
	lines, _, _ := report(t, d, "perf.data")
	got := rowsOf(lines)
	same(t, perfScript(t, d, "perf.data"), got)
	// perf sometimes stores a sample twice.
	same(t, []row{
		{Name: group + ":work", Values: map[string]string{"pages": "4", "why_string": "plugin"}},
		{Name: group + ":work__return", Values: map[string]string{"result": "-4", "raw": "0xfffffffffffffffc"}},
	}, slices.CompactFunc(got, func(a, b row) bool { return a.Name == b.Name }), "Time", "Comm", "TID", "Frames")
}

// faulter takes a number of page faults at once, says so, and waits for its input to end.
const faulter = `
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
void fault(long n) {
	volatile char *p = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	while (n--) { *p = 1; madvise((void *)p, 4096, MADV_DONTNEED); }
}
int main(int argc, char **argv) {
	if (argc > 1) { /* Stop perf for a while, so that its buffer overflows. */
		kill(getppid(), SIGSTOP); fault(20000); kill(getppid(), SIGCONT);
		for (int i = 0; i < 20; i++) { usleep(5000); fault(1); }
		return 0;
	}
	fault(50000);
	puts("done"); fflush(stdout);
	getchar();
}`

func TestPerfLosses(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"main.c": faulter})
	d.Build("main", "gcc -g main.c")
	shell(t, d, perfRecord+"-m 8 ./main stop")
	lines, lost, _ := report(t, d, "perf.data")
	if total := len(lines) + lost; lost < 15000 || total < 20000 || total > 20500 {
		t.Errorf("%d samples and %d lost, want a little over 20000 in all", len(lines), lost)
	}
}

func TestKilledPerf(t *testing.T) {
	testprog.NeedRoot(t)
	d := testprog.NewDir(t, testprog.Files{"main.c": faulter})
	d.Build("main", "gcc -g main.c")
	perf := peers.Command(d, "perf", append(strings.Fields(perfRecord)[1:], "./main")...)
	input, _ := perf.StdinPipe()
	output, _ := perf.StdoutPipe()
	if err := perf.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(output).ReadString('\n')
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if info, err := os.Stat(d.Join("perf.data")); err == nil && info.Size() > 100_000 {
			break
		}
	}
	_ = perf.Process.Kill()
	input.Close()
	_ = perf.Wait()

	lines, _, notes := report(t, d, "perf.data")
	wantText(t, notes, "may have been killed")
	if len(lines) < 1000 || lines[len(lines)-1].Name != "page-faults" || !slices.ContainsFunc(lines, func(l line) bool { return l.Function == "fault" }) {
		t.Errorf("%d samples, want thousands of page-faults in fault", len(lines))
	}
}

func TestPerfSystemCallBuffer(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"main.c": `
#include <unistd.h>
int main(void) { static char big[999] = "big"; return write(99, "a\0b\0", 4) + write(99, big, sizeof big) != -2; }`})
	d.Build("main", "gcc main.c")
	shell(t, d, "perf record -q --no-bpf-event -e syscalls:sys_enter_write -o perf.data ./main")
	out := d.Must(testprog.Sonde(t), "report", "perf.data")
	if wantText(t, out, "count=4", "count=999"); strings.Contains(out, "__buf_val") { // Older kernels do not copy it.
		wantText(t, out, `__buf_val="a\x00b\x00")`, `\x00"...)`)
	}
}
