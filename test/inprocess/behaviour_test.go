package inprocess_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestWaysOutOfACall(t *testing.T) {
	t.Parallel()
	const handled = "raiser(handler(leaf) after) raiser(handler(leaf thrower!)!)! roomy"
	ways := map[string][]string{
		"jumps":              {"jumps(middle(thrower!)! roomy middle(thrower!)! middle(thrower!)!)"},
		"jumps_in_recursion": {"jumps_in_recursion(descend(descend(descend(descend!)!) after))"},
		"signals":            {"signals(" + handled + ")"},
		"low_stack":          {"low_stack(" + handled + ")"},
		"high_stack":         {handled},
		"forks":              {"forks(forker after)", "forks(forker child(leaf))~"},
		"vforks":             {"vforks(after)", "vforks(child(leaf))~ leaf"},
		"execs":              {"execs~ child(leaf)"},
		"execs_in_thread":    {"execs_in_thread~ child(leaf)", "in_thread(execs~)~"},
		"spawns":             {"spawns", "leaf", "child(leaf)", "after"},
		"thread_exits":       {"thread_exits", "quitter(leaf)!"},
		"exits":              {"exits(leaf)~"},
		"closes":             {"closes(leaf)~", "child(leaf)"},
	}
	l := newLab(t, nil)
	for _, compiler := range []string{"gcc -O0", "gcc -O2", "clang-19 -O2"} {
		l.Build("ways", compiler+" -g -pthread -rdynamic -finstrument-functions ways.c")
		for way, want := range ways {
			t.Run(compiler+" "+way, func(t *testing.T) {
				if notes := l.in(t).record("--calls", "./ways", way); strings.Contains(notes, "note:") {
					t.Errorf("there is a note:\n%s", notes)
				}
				l.in(t).expect(want...)
			})
		}
	}
}

func TestEveryCallIsCounted(t *testing.T) {
	t.Parallel()
	l := newLab(t, nil)
	l.Build("ways", gcc+"-O2 -rdynamic ways.c")
	for command, want := range map[string]map[string]int{
		"keeps_errno":       {"keeps_errno": 1, "leaf": 3001},
		"many_threads 8000": {"many_threads": 1, "brief": 8000, "leaf": 8000}, // more than there are streams
		"busy_forks":        {"busy_forks": 1, "spinner": 1, "pair": 200000, "leaf": 200000, "after": 40},
		"deep":              {"deep": 1, "deeper": 50001},
		"coroutines":        {"coroutines": 1, "resume": 4, "coroutine": 1, "leaf": 3, "yield": 3, "after": 1},
	} {
		l.record("--calls", strings.Fields("./ways "+command)...)
		equal(t, command, l.counts(), want)
	}

	r := l.sonde("record --calls -- ./ways storm")
	ticks, err := strconv.Atoi(strings.TrimSpace(r.Stdout))
	testprog.Check(t, err)
	l.contains(r.Stderr, " 0 lost")
	equal(t, "a storm of signals", l.counts(), map[string]int{"storm": 1, "pair": 1e6, "leaf": 1e6, "tick": ticks, "tock": ticks})
	if top := l.Must("./sonde", "report", "--top"); strings.Contains(top, "<") {
		t.Errorf("a signal broke the nesting:\n%s", top)
	}

	l.record("--calls", "./ways", "escapes")
	equal(t, "escapes", l.counts()["escape"], 300)
	if shape := shapes(l.rows("report --tree --max-depth 2"))[0]; !strings.HasSuffix(shape, "! after)") {
		t.Errorf("the calls are %s", shape)
	}

	l.record("--calls", "./ways", "names")
	for _, r := range l.rows("report --only leaf") {
		equal(t, "the thread's name", r.Comm, "worker")
	}
}

func TestExceptionsThatSkipTheExitHook(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"throw.cc": `
		__attribute__((noinline)) void thrower() { throw 1; }
		__attribute__((noinline)) void middle() { thrower(); }
		void after() {}
		int main() { for (int i = 0; i < 2; i++) try { middle(); } catch (int) {} after(); }`})
	for _, level := range []string{"-O0", "-O2"} {
		l.Build("throw", "clang++-19 -g -finstrument-functions throw.cc "+level)
		l.record("--calls", "./throw")
		l.expect("main(middle(thrower!)! middle(thrower!)! after)")
	}
}

func TestResolversThatRunBeforeMain(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"ifunc.c": `
		static int real(void) { return 0; }
		static int (*resolve(void))(void) { return real; }
		int chosen(void) __attribute__((ifunc("resolve")));
		int main(void) { return chosen(); }`})
	l.Build("ifunc", gcc+"-fno-plt -Wl,-z,now ifunc.c")
	l.record("--calls", "./ifunc")
	l.expect("resolve main(real)")
}

func TestOwnAllocatorAndPreloads(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{
		"own.c": `#include "common.h"
			static char heap[1 << 20];
			static long used, calls;
			void *malloc(size_t n) { calls++; return heap + (used += (n + 15 & -16)) - (n + 15 & -16); }
			void *calloc(size_t n, size_t size) { return malloc(n * size); }
			void *realloc(void *old, size_t n) { return old ? memmove(malloc(n), old, n) : malloc(n); }
			void free(void *old) {}
			void *thread(void *unused) { return NULL; }
			int main(void) {
				pthread_t t;
				pthread_create(&t, NULL, thread, NULL);
				pthread_join(t, NULL);
				dprintf(1, "%d %ld\n", getppid(), calls);
			}`,
		"preload.c": `#include "common.h"
			int getppid(void) { return -(((int (*)(void))dlsym(RTLD_NEXT, "getppid"))() > 0); }`,
		"hooks.c": `#include "common.h"
			void __cyg_profile_func_enter(void *f, void *site) { write(1, "+", 1); }
			void __cyg_profile_func_exit(void *f, void *site) { write(1, "-", 1); }`,
		"wrapper": `LD_PRELOAD=./preload.so exec ./own`,
	})
	l.Build("own", gcc+"own.c")
	l.Build("preload.so", gcc+"-shared -fPIC preload.c")
	l.Build("hooks.so", "gcc -shared -fPIC hooks.c")
	l.record("--calls", "sh", "wrapper")
	if counts := l.counts(); counts["getppid"] != 1 || counts["malloc"] == 0 {
		t.Errorf("the calls are %v", counts)
	}

	preloaded := func(list string, command ...string) string {
		return testprog.Finish(t, l.user("env", append([]string{"LD_PRELOAD=" + list}, command...)...)).Stdout
	}
	for _, list := range []string{"./preload.so", "./hooks.so ./preload.so"} {
		equal(t, list, preloaded(list, "./sonde", "record", "--calls", "--", "./own"), preloaded(list, "./own"))
		equal(t, "calls with "+list, l.counts()["getppid"], 1)
	}
}

func TestLargeThreadLocalsAndSanitizers(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{
		"big.c":  `__thread char big[9000] __attribute__((tls_model("initial-exec"))); int get(void) { return big[7]; }`,
		"main.c": `int get(void); int main(void) { return get(); }`,
		"bare.c": `int main(void) { return 0; }`,
	})
	l.Build("libbig.so", "gcc -shared -fPIC big.c")
	l.Build("linked", gcc+"main.c -L. -lbig -Wl,-rpath,$ORIGIN")
	l.Build("bare", gcc+"bare.c")
	l.Build("asan", gcc+"-fsanitize=address bare.c")
	for _, command := range [][]string{
		{"./linked"}, {"./asan"}, {"env", "PATH=.", "linked"}, {"sh", "-c", "LD_PRELOAD=./libbig.so ./bare"},
	} {
		l.record("--calls", command...)
		l.expect("main")
	}
}
