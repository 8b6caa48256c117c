package places

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// expectReturns compares each return, written as "f(n) = result" and then its
// bound if it has one.
func expectReturns(t *testing.T, dir *testprog.Dir, program string, args []string, want ...string) testprog.Result {
	t.Helper()
	rows, result := trace(t, dir, program, args...)
	var got []string
	for _, r := range rows {
		if r.Kind != "call" {
			got = append(got, strings.TrimSpace(fmt.Sprintf("%s(%s) = %s %s", r.Function, r.Values["n"], r.Values["$retval"], r.Bound)))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s%s", args, diff, result.Stderr)
	}
	return result
}

func TestTailCallsToUnknownCode(t *testing.T) {
	const source = `#include <stdio.h>
		#include <stdlib.h>
		#include <unistd.h>
		#define APART __attribute__((noinline))
		static int twice(int n) { return usleep(20000) + 2 * n; }
		int (*volatile chosen)(int) = twice;
		APART int linked(int n) { return usleep(n * 1000); }
		APART int pointed(int n) { return chosen(n); }
		APART int outer(int n) { return pointed(n + 1); }
		int (*volatile hidden)(int) = pointed;
		int main(int one, char **argv) {
			printf("%d\n", linked(20 * one));
			printf("%d\n", pointed(one));
			printf("%d\n", outer(2 * one));
			printf("%d\n", hidden(4 * one));
			void *volatile block = calloc(1, 70001);
		}`
	builds := []string{"gcc", "gcc -fno-plt -fcf-protection", "gcc -fcf-protection=none -mindirect-branch=thunk -mfunction-return=thunk",
		"gcc -fcf-protection=none -mindirect-branch=thunk-inline -mfunction-return=thunk-inline", "clang-19", "clang-19 -mretpoline"}
	testprog.EachBuild(t, builds, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		program := dir.Build("prog", compiler+" -g -O2 main.c")
		expectReturns(t, dir, program, []string{"linked%return", "pointed%return", "outer%return"},
			"linked(20) = 0", "pointed(1) = 2", "pointed(3) = 6", "outer(2) = 6", "pointed(4) = null at_least")
		r := expectReturns(t, dir, program, []string{"linked%return if $duration > 15ms", "pointed%return if $duration > 15ms"},
			"linked(20) = 0", "pointed(1) = 2", "pointed(3) = 6")
		testprog.Contains(t, r.Stderr, "1 ", "condition")
		if compiler == "gcc" { // It ends in the memset that the loader has picked.
			rows, _ := trace(t, dir, program, "libc:calloc%return() if $arg2 == 70001")
			if len(rows) != 1 || rows[0].Bound != "" || string(rows[0].Values["$retval"]) == "null" {
				t.Errorf("calloc gave %+v", rows)
			}
		}
	})
}

func TestABoundIsMarkedInEveryView(t *testing.T) {
	testprog.NeedRoot(t)
	dir := testprog.NewDir(t, testprog.Files{"main.c": `#include <unistd.h>
		__attribute__((noipa)) int nap(int n) { return usleep(n); }
		int (*volatile hidden)(int) = nap;
		int main(void) { nap(1); return 2 * hidden(2); }`})
	sonde, program := testprog.Sonde(t), dir.Build("prog", "gcc -g -O2 main.c")
	dir.Must(sonde, "record", "nap%return", "--", program)
	for command, want := range map[string]string{
		"report":                               `nap\(n=2\) = <.*>  >\d`,
		"report --tree":                        `>[\d.]+.s +nap\(n=2\)`,
		"report --tree --json":                 `"bound":"at_least"`,
		"report --top":                         `(?m)^ +2 .* nap .*<1 untimed>`,
		"report --top --json":                  `"calls":2,.*"untimed":1`,
		"report --hist":                        `nap: 1 call .*<1 untimed>`,
		"report --sum=$duration":               `in 1  nap  <1 more missing`,
		"report --slower 1h":                   `--slower left out 1 call `,
		"convert --to folded -o - trace.sonde": `1 of the calls have only a bound`,
		"trace --slower 1h nap -- " + program:  `--slower left out 1 call `,
	} {
		if r := dir.Run(sonde, strings.Fields(command)...); !regexp.MustCompile(want).MatchString(r.Stdout + r.Stderr) {
			t.Errorf("sonde %s: no %s in\n%s%s", command, want, r.Stdout, r.Stderr)
		}
	}
}

func TestCycleOfTailCalls(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": `int odd(int n);
		__attribute__((noipa)) int even(int n) { return n ? odd(n - 1) : 1; }
		__attribute__((noipa)) int odd(int n) { return n ? even(n - 1) : 0; }
		int main(void) { return even(3) + odd(0); }`})
	program := dir.Build("prog", "gcc -g -O2 main.c")
	expectReturns(t, dir, program, []string{"even%return", "odd%return"}, "odd(0) = 0", "even(1) = 0", "odd(2) = 0", "even(3) = 0", "odd(0) = 0")
	expectReturns(t, dir, program, []string{"even%return if n > 1"}, "even(3) = 0")
}

func TestLongjmpEndsACall(t *testing.T) {
	testprog.EachBuild(t, []string{"gcc", "gcc -D_FORTIFY_SOURCE=2", "gcc -static", "musl-gcc"}, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": `#include <setjmp.h>
			jmp_buf back;
			__attribute__((noipa)) int query(int n) { if (n < 2) longjmp(back, 1); return n; }
			int main(void) { for (volatile int n = 1; n < 3; n++) if (!setjmp(back)) query(n); }`})
		expectReturns(t, dir, dir.Build("prog", compiler+" -g -O2 main.c"), []string{"--tree", "query"}, "query(1) =", "query(2) = 2")
	})
}

func TestCoroutinesThatShareAStack(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": `#include <string.h>
		#include <ucontext.h>
		char stack[1 << 16], saved[2][1 << 16];
		ucontext_t top, task[2];
		int now;
		int fetch(int n) { swapcontext(&task[now], &top); return n * 100; }
		void body(void) { fetch(now + 1); }
		int main(void) {
			for (now = 0; now < 2; now++) {
				getcontext(&task[now]);
				task[now].uc_stack = (stack_t){stack, 0, sizeof stack}, task[now].uc_link = &top;
				makecontext(&task[now], body, 0);
				swapcontext(&top, &task[now]);
				memcpy(saved[now], stack, sizeof stack);
			}
			for (now = 0; now < 2; now++) memcpy(stack, saved[now], sizeof stack), swapcontext(&top, &task[now]);
		}`})
	r := expectReturns(t, dir, dir.Build("prog", "gcc -g main.c"), []string{"fetch%return"}, "() =", "fetch(null) = 100 at_least")
	testprog.Contains(t, r.Stderr, "1 lost")
}

func TestOneCallIsOneEvent(t *testing.T) {
	const coroutine = `#include <coroutine>
		struct Task {
			struct promise_type {
				Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
				std::suspend_always initial_suspend() { return {}; }
				std::suspend_always final_suspend() noexcept { return {}; }
				void return_void() {}
				void unhandled_exception() {}
			};
			std::coroutine_handle<> handle;
		};
		volatile int sink;
		__attribute__((noinline)) Task f(int n) { sink = n; co_return; }
		int main(int n, char **) { for (; n < 3; n++) { Task t = f(n); t.handle.resume(), t.handle.destroy(); } }`
	const pointer = `__attribute__((noinline)) int f(int n) { return n + 1; }
		int (*volatile g)(int) = f;
		int main(int one, char **argv) { return g(f(one)) - 3; }`
	const fault = `#include <signal.h>
		#include <sys/mman.h>
		int *page;
		void open_page(int signal) { mprotect(page, 4096, PROT_READ); }
		__attribute__((noipa)) int f(int *p, int n) { return *p + n; }
		int main(void) {
			page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
			signal(SIGSEGV, open_page);
			return f(page, 1) + f(page, 2) - 3;
		}`
	const vector = `typedef long quad __attribute__((vector_size(32)));
		quad a, b;
		__attribute__((noipa)) void f(quad *to, quad *from, int n) { *to = *from; }
		int main(void) { if (__builtin_cpu_supports("avx2")) f(&a, &b, 1), f(&b, &a, 2); }`
	for build, source := range map[string]string{
		"g++ -std=c++20 -O0 -xc++": coroutine, "g++ -std=c++20 -O2 -xc++": coroutine, "clang++-19 -std=c++20 -O2 -xc++": coroutine,
		"clang-19 -O2 -flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist -fuse-ld=lld": pointer,
		"gcc -O2": fault, "gcc -O2 -mavx2": vector,
	} {
		t.Run(build, func(t *testing.T) {
			dir := testprog.NewDir(t, testprog.Files{"main.c": source})
			program := dir.Build("prog", build+" -g main.c")
			expect(t, dir, program, "f()", "", "f", "f")
			expect(t, dir, program, "f%return(n)", "n", "f 1", "f 2")
		})
	}
}

func TestSwitchIntoAFragment(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": `int split(int);
		int main(void) { return split(0) - 7; }
		__asm__(".text; .type split, @function; split: lea split.cold.0(%rip), %rax; jmp *%rax; .size split, .-split; int3\n"
			".type split.cold.0, @function; split.cold.0: mov $7, %eax; ret; .size split.cold.0, .-split.cold.0");`})
	rows, _ := trace(t, dir, dir.Build("prog", "gcc main.c"), "--tree", "split*")
	if len(rows) != 2 || rows[1].Bound != "" || len(rows[1].Values) > 0 {
		t.Errorf("got %+v, want one exact call, with no result since its type is unknown", rows)
	}
}
