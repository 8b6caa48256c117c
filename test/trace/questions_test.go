package trace_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestSpansAndSubtreesLiveAndStored(t *testing.T) {
	b := newBench(t, `
struct job { int n, state; };
void enqueue(struct job *j) { j->state = 1; }
void finish(struct job *j) {}
int handle(int n) { return work(10 * n); }
static void *worker(void *j) { return ((struct job *)j)->state = 2, finish(j), NULL; }
int main(void) {
	struct job jobs[3] = {{1}, {2}, {3}};
	pthread_t t;
	for (int i = 0; i < 3; i++) enqueue(&jobs[i]), handle(i), work(i);
	for (int i = 0; i < 2; i++) pthread_create(&t, NULL, worker, &jobs[i]), pthread_join(t, NULL);
}`)
	probes := []string{"enqueue(key=j, n=j->n) .. finish(key=j)", "handle%return(n)", "work(n)", "--", "./prog"}
	b.Must(b.sonde, append([]string{"record"}, probes...)...)
	for _, tt := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--only", "enqueue"}, "enqueue(1) enqueue(2)"},
		{[]string{"--unfinished"}, "enqueue(3)"},
		{[]string{"--under", "handle if n & 1 && !(n + 1 > 2)"}, "work(10) handle(1)"},
		{[]string{"--under", "handle if n == 2"}, "work(20) handle(2)"},
	} {
		b.expect(b.trace(slices.Concat(tt.flags, probes)...), tt.want)
		if got := calls(testprog.JSONLines[line](t, b.Must(b.sonde, append([]string{"report", "--json"}, tt.flags...)...))); got != tt.want {
			t.Errorf("report %s: %s, want %s", tt.flags, got, tt.want)
		}
	}
	r := b.trace("--unfinished", "enqueue(key=j) .. finish(key=j) if *(int *)8 == 1", "--", "./prog")
	b.expect(r, "")
	testprog.Contains(t, r.Stderr, "3 more had no end, but are left out")
	for _, format := range []string{"perfetto", "pprof", "folded", "parquet", "ctf", "perf", "trace-cmd"} {
		b.Must(b.sonde, "convert", "--to", format, "-o", format, "trace.sonde")
	}
	testprog.Contains(t, b.Must("cat", "folded"), "enqueue (span) 2")
	for args, says := range map[string]string{
		"report --under work": "no call of work", "report --by n": "apply to tables", "report --diff trace.sonde": "two with --diff",
		"report --top --by m": `"m"`, "report --unfinished --until 1": "--until",
	} {
		if r := b.Run(b.sonde, strings.Fields(args)...); r.Status == 0 || !strings.Contains(r.Stderr, says) {
			t.Errorf("%s: status %d\n%s", args, r.Status, r.Stderr)
		}
	}
}

// Four threads trade blocks of every kind, and leave some of them behind.
const heapSource = `
#include <malloc.h>
static void *slots[256];
static void *obtain(unsigned *seed, void *old) {
	size_t n = rand_r(seed) % 50 ? rand_r(seed) % 3000 + 1 : 300000;
	volatile size_t huge = 1ul << 62;
	void *p;
	switch (rand_r(seed) % 12) {
	case 0: case 1: return realloc(old, n);
	case 2: return reallocarray(old, n, 3);
	case 3: return realloc(old, huge) ?: old;
	case 4: return old ? realloc(old, 0) : malloc(huge);
	case 5: return free(old), calloc(n, 2);
	case 6: return free(old), memalign(n % 2 ? 8 : 64, n);
	case 7: return free(old), aligned_alloc(32, 32 * n);
	case 8: return free(old), posix_memalign(&p, 3, n) && !posix_memalign(&p, 128, n) ? p : NULL;
	case 9: return free(old), valloc(n);
	case 10: return free(old), strdup("leak");
	}
	return free(old), malloc(n);
}
static void *trade(void *first) {
	unsigned seed = (size_t)first;
	for (int i = 0; i < 300; i++) {
		void **slot = &slots[(size_t)first * 64 + rand_r(&seed) % 64];
		*slot = obtain(&seed, i % 47 ? *slot : NULL);
	}
	return NULL;
}
int main(void) {
	pthread_t t[4];
	for (size_t i = 0; i < 4; i++) trade((void *)i);
	for (size_t i = 0; i < 4; i++) pthread_create(&t[i], NULL, trade, (void *)i);
	for (int i = 0; i < 4; i++) pthread_join(t[i], NULL);
}`

func TestLeaksAgreeWithValgrind(t *testing.T) {
	b := newBench(t, heapSource, "-fno-builtin", "-w")
	says := b.Run("valgrind", "--run-libc-freeres=no", "./prog").Stderr
	want := regexp.MustCompile(`in use at exit: (.*) bytes in (.*) blocks`).FindStringSubmatch(strings.ReplaceAll(says, ",", ""))
	if want == nil {
		t.Fatal(says)
	}
	probes := filepath.Join(testprog.Root(), "examples", "leaks.probes")
	for _, engine := range []string{"kernel", "process"} {
		r := b.Run(b.sonde, "trace", "--engine", engine, "--json", "--unfinished", "--sum=bytes", "--probes", probes, "--", "./prog")
		var bytes, blocks int
		for _, row := range testprog.JSONLines[struct{ Sum, Count int }](t, r.Stdout) {
			bytes, blocks = bytes+row.Sum, blocks+row.Count
		}
		if fmt.Sprint(bytes, blocks) != want[1]+" "+want[2] {
			t.Errorf("%s: %d bytes in %d blocks, where valgrind has %s\n%s%s", engine, bytes, blocks, want[0], r.Stdout, r.Stderr)
		}
	}
}

// Far more calls lie outside the roots than any buffer holds, and none may be sent.
func TestUnderIsDecidedAtTheProbe(t *testing.T) {
	b := newBench(t, `
#include <setjmp.h>
static jmp_buf out;
static void *library;
static void *other(void *unused) { return work(-1), NULL; }
void handle(int n) {
	pthread_t t;
	work(n);
	if (n == 1) handle(0), handle(2), pthread_create(&t, NULL, other, NULL), pthread_join(t, NULL), call(library, "plug", 11);
	if (n == 3) longjmp(out, 1);
}
int main(void) {
	library = load("./plug.so");
	for (volatile int n = 0; n < 6; n++) {
		if (!setjmp(out)) handle(n);
		for (int i = 0; n != 3 && i < 1000; i++) work(-1), call(library, "plug", -1);
	}
}`)
	b.plugin("plug.so", "plug")
	for _, flags := range []string{"--engine=kernel work(n)", "--engine=kernel work%return(n)", "--engine=process work(n)", "--engine=process work%return(n)"} {
		r := b.trace(append(strings.Fields(flags), "--under", "handle(n) if n > 0 && n < 5", "./plug.so:plug(n)", "--", "./prog")...)
		b.expect(r, "work(1) work(0) work(2) handle(2) plug(11) handle(1) work(2) handle(2) work(3) work(4) handle(4)")
		if strings.Contains(r.Stderr, "not selected") {
			t.Errorf("events were sent from outside:\n%s", r.Stderr)
		}
	}
	b.expect(b.trace("--under", "handle if n == 2", "handle()", "--", "./prog"), "handle(<nil>) handle(<nil>)")

	r := b.Run(b.sonde, "trace", "--calls", "--count", "--under", "handle if n == 1", "--max-depth", "2", "--", "./prog")
	if testprog.Contains(t, r.Stdout, "3  handle", "1  work", "1  call"); !regexp.MustCompile(`0 lost, \d not selected`).MatchString(r.Stderr) {
		t.Errorf("calls were sent from outside:\n%s", r.Stderr)
	}
}

func TestUnderShowsEachCallOnce(t *testing.T) {
	b := newBench(t, `
#define FN __attribute__((noipa))
volatile int sink;
FN void leaf(void) { sink++; }
FN void last(void) { leaf(), sink++; }
FN void handle(int n) { if (n == 2) leaf(); if (n) handle(n - 1), sink++; last(); }
int main(void) { leaf(), handle(2), leaf(); }`, "-O2")
	b.Build("instrumented", "gcc -g -O2 -finstrument-functions -pthread main.c")
	for _, program := range []string{"./prog", "./instrumented"} {
		for root, want := range map[string]string{
			"handle":           "leaf:1 leaf:4 last:3 handle:2 leaf:3 last:2 handle:1 leaf:2 last:1 handle:0",
			"handle if n == 1": "leaf:3 last:2 handle:1 leaf:2 last:1 handle:0",
		} {
			var ends []string
			for _, e := range testprog.JSONLines[struct {
				Kind, Function string
				Depth          int
			}](t, b.Must(b.sonde, "trace", "--json", "--calls", "--tree", "--under", root, "--", program)) {
				if e.Kind != "call" {
					ends = append(ends, fmt.Sprint(e.Function, strings.TrimPrefix(e.Kind, "return"), ":", e.Depth))
				}
			}
			if got := strings.Join(ends, " "); got != want {
				t.Errorf("%s under %s:\n%s, want\n%s", program, root, got, want)
			}
		}
	}
}
