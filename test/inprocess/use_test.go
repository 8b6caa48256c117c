package inprocess_test

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const app = `#include "common.h"
long shared_step(long n, long (*back)(long));
static inline int tiny(int n) { return n + 1; }
__attribute__((noinline)) long leaf(long n) { sink += n; return tiny(n); }
UNSEEN __attribute__((noinline)) void unseen(int n) { sink += leaf(n); }
__attribute__((noinline)) void work(int n) {
	unseen(n);
	sink += shared_step(n, leaf);
}
int main(void) {
	work(1);
	usleep(20000);
	return !&shared_step + (sink = (long)shared_step) * 0;
}`

const appShape = "main(work(leaf(tiny) shared_step(own leaf(tiny))))"

func newApp(t *testing.T, flags string) lab {
	t.Parallel()
	l := newLab(t, testprog.Files{"app.c": app})
	l.Build("libwork.so", gcc+"-shared -fPIC work_library.c")
	l.Build("app", gcc+"app.c -L. -lwork -Wl,-rpath,$ORIGIN "+flags)
	return l
}

// Without PIE, a library's function has the address of the program's stub for it.
func TestFiltersWorkInsideTheProgramAsInAReport(t *testing.T) {
	l := newApp(t, "-O2 -no-pie -fno-pic")
	l.record("--calls -o all.sonde", "./app")
	for flags, want := range map[string]string{
		"":                                      appShape,
		"--only l*f --only s*":                  "leaf shared_step(leaf)",
		"--skip work --skip t??y":               "main(leaf shared_step(own leaf))",
		"--only *e* --skip leaf":                "shared_step",
		"--max-depth 2":                         "main(work)",
		"--skip main --skip work --max-depth 1": "leaf shared_step",
	} {
		l.record("--calls "+flags, "./app")
		l.expect(want)
		equal(t, "report "+flags, shapes(l.rows("report --tree all.sonde "+flags)), []string{want})
		equal(t, "trace "+flags, shapes(l.rows("trace --tree --calls "+flags+" -- ./app")), []string{want})
	}
	l.contains(l.record("--calls --only laef", "./app"), "left no function to record")
	l.contains(l.sonde("report --info").Stdout, "--calls --only=laef")
}

func TestStacksHaveEveryOpenCall(t *testing.T) {
	l := newApp(t, "-O2")
	l.record("--calls -s", "./app")
	var got []string
	for _, r := range l.rows("report --only leaf --only tiny") {
		var frames []string
		for _, f := range r.Stack[:len(r.Stack)-1] { // The last is libc's.
			frames = append(frames, fmt.Sprint(f.Function, ":", f.Line))
		}
		if r.Kind == "call" {
			got = append(got, strings.Join(frames, " "))
		}
	}
	equal(t, "the stacks", got, []string{
		"leaf:4 unseen:5 work:0 main:11", "tiny:3 leaf:0 unseen:5 work:0 main:11",
		"leaf:4 shared_step:2 work:8 main:11", "tiny:3 leaf:0 shared_step:2 work:8 main:11",
	})
}

func TestEveryViewAndExport(t *testing.T) {
	l := newApp(t, "")
	l.record("--calls --loader", "./app")
	for view, want := range map[string]string{
		"": "dlopen(path=", "--tree": "} shared_step", "--top": "tiny  app.c:3", "--hist": "leaf: 2 calls",
		"--count": "2  tiny", "--slower 19ms": "main()", "--count=path": "libwork.so",
	} {
		l.contains(l.sonde("report "+view).Stdout, want)
		l.contains(l.sonde("trace --calls --loader "+view+" -- ./app").Stdout, want)
	}
	l.Must("./sonde", "report", "--html", "page.html")
	l.contains(l.Must("./sonde", "convert", "--to", "folded", "-o", "-", "trace.sonde"), "main;work;shared_step;leaf;tiny ")
	for _, format := range []string{"sonde", "perf", "trace-cmd", "ctf", "perfetto", "pprof", "parquet"} {
		l.Must("./sonde", "convert", "--to", format, "-o", "as."+format, "trace.sonde")
	}
}

// A probe on a line lies between the hooks, so its time checks the counter's.
func TestProbesFallBetweenTheHooks(t *testing.T) {
	testprog.NeedRoot(t)
	t.Parallel()
	l := newLab(t, testprog.Files{"loop.c": `#include "common.h"
		void step(int n) {
			sink += n;
		}
		int main(int argc, char **argv) { for (int n = 0; n < 3000; n++) { step(n); if (n % 100 == 0) usleep(1000); } return argc > 1 ? 0 : system("./loop2 last"); }`})
	l.Build("loop", gcc+"loop.c")
	l.Build("loop2", gcc+"loop.c")
	const hideCounter = "mount -t tmpfs none /sys/devices/system/clocksource"
	for _, setUp := range []string{"true", hideCounter} {
		l.Must("unshare", "-m", "sh", "-ec", setUp+"; ./sonde record --calls --loader 'loop.c:3(n)' 'system()' -- ./loop")
		rows := l.rows("report")
		if !slices.IsSortedFunc(rows, func(a, b row) int { return cmp.Compare(a.Time, b.Time) }) {
			t.Error("the events are out of order")
		}
		seen := map[string]int{}
		for i, r := range rows {
			if seen[r.Kind+" "+r.Name]++; r.Kind == "line" && rows[i-1].Kind+rows[i+1].Kind != "callreturn" {
				t.Fatalf("after %q, the line with n=%d is outside its call", setUp, r.Values.N)
			}
			if strings.Contains(r.Object+r.Values.Path, "sonde-") {
				t.Errorf("an event is of the runtime: %+v", r)
			}
		}
		equal(t, "the events", seen, map[string]int{
			"call main": 2, "return main": 2, "call step": 6000, "return step": 6000, "line step": 6000, "call system": 1, "dlopen dlopen": 12,
		})
	}
}

func TestEveryKindOfProgram(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{
		"main.c":  `int puts(const char *); void say(void) { puts("ran"); } int main(void) { say(); return 0; }`,
		"hooks.c": `void __cyg_profile_func_enter(void *f, void *s) {} void __cyg_profile_func_exit(void *f, void *s) {}`,
	})
	l.Build("hooks.o", "gcc -c -fPIC hooks.c")
	for name, build := range map[string]string{
		"plain": "gcc", "static": "gcc -static", "instrumented": gcc + "-static", "own": gcc + "hooks.o",
		"musl": "musl-gcc", "musl-static": "musl-gcc -static", "static-pie": "gcc -static-pie",
	} {
		l.Build(name, build+" main.c")
		for _, command := range [][]string{{"./" + name}, {"env", "-i", "./" + name}} {
			l.record("--calls --loader --only main --only say", command...)
			l.expect("main(say)")
		}
	}
}

func TestCallsOfGoNestByGoroutine(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"main.go": `package main
		//go:noinline
		func grow(n int) int { var big [500]int; if big[n] = n; n > 0 { return grow(n-1) + big[n] }; return 0 }
		//go:noinline
		func send(c chan int) { c <- grow(40) }
		func main() { c := make(chan int); go send(c); println(<-c) }`})
	l.Build("prog", "go build main.go")
	l.record("--calls", "./prog")
	counts := l.counts()
	equal(t, "the calls", []int{counts["main.main"], counts["main.send"], counts["main.grow"], counts["runtime.gopark"]}, []int{1, 1, 41, 0})
	l.record("--calls --only main.grow --only runtime.chanrecv1 --max-depth 2", "./prog")
	counts = l.counts()
	equal(t, "the chosen calls", []bool{counts["main.grow"] == 2, counts["runtime.chanrecv1"] > 0}, []bool{true, true})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"main.c": `int main(void) { return 0; }`})
	l.Build("stripped", "gcc -s main.c")
	other := map[string]string{"amd64": "aarch64", "arm64": "x86_64"}[runtime.GOARCH]
	l.Build("foreign", "clang-19 --target="+other+"-linux-gnu -nostdlib -fuse-ld=lld -e main main.c")
	refusals := map[string]string{
		"--calls -- ./stripped": "has no function symbols",
		"--loader -- ./foreign": "another architecture",
		"--calls -p 1":          "only in a program that sonde starts",
	}
	if l.Must("id", "-u") == "0\n" {
		l.Must("chmod", "u+s", l.Build("setuid", "gcc main.c"))
		refusals["--calls -- ./setuid"] = "setuid"
	}
	for _, line := range slices.Sorted(maps.Keys(refusals)) {
		r := l.sonde("trace " + line)
		if l.contains(r.Stderr, refusals[line]); r.Status != 125 || r.Stdout != "" {
			t.Errorf("%s: %+v", line, r)
		}
	}
}

func TestSetuidChildKeepsItsPrivileges(t *testing.T) {
	testprog.NeedRoot(t)
	t.Parallel()
	l := newLab(t, testprog.Files{"main.c": `int geteuid(void); int main(void) { return geteuid() != 0; }`})
	l.Must("chmod", "u+s", l.Build("setuid", "gcc main.c"))
	plain := testprog.Finish(t, l.user("./setuid")) // The folder may be mounted nosuid.
	r := l.sonde("record --loader -- sh -c ./setuid")
	if equal(t, "the status", r.Status, plain.Status); plain.Status == 0 {
		l.contains(r.Stderr, "setuid runs untraced: it is setuid", "1 lost")
	}
}

func TestChildOfAnotherUser(t *testing.T) {
	testprog.NeedRoot(t)
	l := newApp(t, "")
	l.Must("./sonde", strings.Fields("record --calls -- setpriv --reuid=65534 --regid=65534 --clear-groups ./app")...)
	l.expect(appShape)
}

// Capabilities close sonde's folder in /proc to the program.
func TestSondeWithCapabilities(t *testing.T) {
	testprog.NeedRoot(t)
	l := newApp(t, "")
	l.Must("setcap", "cap_bpf,cap_perfmon=ep", "sonde")
	l.record("--calls", "sh", "-c", "./app; ./app")
	l.expect(appShape, appShape)
}

func TestLoaderRunAsTheProgram(t *testing.T) {
	l := newApp(t, "")
	interpreter := regexp.MustCompile(`interpreter: (.*)]`).FindStringSubmatch(l.Must("readelf", "-l", "app"))[1]
	l.record("--calls", interpreter, "./app")
	l.expect(appShape)
}

func TestPIDNamespaces(t *testing.T) {
	testprog.NeedRoot(t)
	l := newApp(t, "")
	for _, line := range []string{
		"unshare --pid --fork --mount-proc ./sonde record --calls -- ./app",
		"./sonde record --calls -- unshare --pid --fork ./app",
	} {
		l.Must("sh", "-c", line)
		l.expect(appShape)
	}
}

func TestAProcessWithNoRoomForTheBuffers(t *testing.T) {
	l := newApp(t, "-O2")
	l.Write("small", "prlimit --pid $$ --as=50000000\n./app") // The runtime cannot add to a limit that is set from outside.
	r := l.sonde("record --calls -- sh small")
	l.contains(r.Stderr, "had no room for sonde's", "1 lost", "exited 0")
	equal(t, "the status", r.Status, 0)
}

// The hooks of an inlined constructor are given the address of the library's copy.
func TestOnlyCoversAnotherFilesInlineFunctions(t *testing.T) {
	t.Parallel()
	l := newLab(t, testprog.Files{"text.cc": `#include <string>
		int main(int, char **argv) { std::allocator<char> a; return std::string(argv[0], a).empty(); }`})
	l.Build("text", "g++ -std=c++17 -O2 -g -finstrument-functions text.cc")
	l.sonde("record --calls --only main -- ./text")
	equal(t, "the calls", l.counts(), map[string]int{"main": 1})
}
