package places

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var cCompilers = []string{"gcc -O0", "gcc -O2", "gcc -Os", "clang-19 -O0", "clang-19 -O2", "clang-22 -O2"}

func TestLoopsDoNotRepeatACall(t *testing.T) {
	const source = `#include <stdio.h>
volatile int left, sink;
__attribute__((noinline)) void drain(volatile int *n) { while (--*n > 0); }
static inline __attribute__((always_inline)) void spin(int tag) {
	while (--left > 0);
	sink = tag;
}
#define TWICE(x) do { sink = x; if (sink) sink = x + 1; } while (0)
int main(void) {
	for (int i = 1; i <= 2; i++) {
		left = 5;
		drain(&left);
		left = 5;
		spin(i);
		TWICE(i);
		printf("%d\n", sink);
	}
}`
	testprog.EachBuild(t, cCompilers, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		program := dir.Build("prog", compiler+" -g main.c")
		expect(t, dir, program, "drain(*n)", "*n", "drain 5", "drain 5")
		expect(t, dir, program, "drain%return(*n)", "*n", "drain 5", "drain 5")
		expect(t, dir, program, "spin()", "", "spin", "spin")
		expect(t, dir, program, "main.c:15()", "", "main", "main")
		expect(t, dir, program, "main:6()", "", "main", "main")
	})
}

func TestEveryWayOutIsAReturn(t *testing.T) {
	const source = `#include <stdio.h>
#include <stdlib.h>
#define KEEP __attribute__((noinline))
volatile int sink;
KEEP int leaf(int n) { sink = n; return n * 2; }
KEEP __attribute__((cold)) void complain(int n) { sink = n; }
int (*volatile pointer)(int) = leaf;
KEEP int route(int n) {
	switch (n) {
	case 0: return 10;
	case 1: return leaf(21);
	case 2: sink = 5; return sink + 7;
	case 3: sink = 6; return sink + 7;
	case 4: complain(n); complain(n); return -1;
	case 5: return pointer(50);
	case 6: return atoi("77");
	}
	return 0;
}
int main(void) { for (int i = 0; i < 7; i++) printf("%d %d\n", route(i), leaf(i)); }`
	testprog.EachBuild(t, append(cCompilers, "gcc -O2 -fcf-protection", "gcc -O2 -no-pie -fno-pie", "gcc -O2 -s -rdynamic"), func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		program := dir.Build("prog", compiler+" -g main.c")
		rows, _ := trace(t, dir, program, "route%return($retval:s32)")
		want := []string{"10", "42", "12", "13", "-1", "100", "77"}
		for i, r := range rows {
			if got := string(r.Values["$retval"]); i < len(want) && got != want[i] {
				t.Errorf("route(%d) gave %s, want %s", i, got, want[i])
			}
		}
		if len(rows) != len(want) {
			t.Errorf("%d returns, want %d", len(rows), len(want))
		}
	})
}

const assembly = `
#define FUNCTION(name) .globl name; .type name,@function; name:
#define END(name) .size name,.-name
FUNCTION(cheap) sub $8,%rsp; mov %rdi,%rax; xor %edi,%edi; push %rbx; pop %rbx; add $8,%rsp; ret; END(cheap)
FUNCTION(clobbers) mov %rdi,%rax; imul %rax,%rax; xor %edi,%edi; push %rbx; pop %rbx; ret; END(clobbers)
FUNCTION(loads) mov (%rdi),%rax; push %rbx; pop %rbx; ret; END(loads)
FUNCTION(intruder) lea 1(%rdi),%rax; jmp 1f; END(intruder)
FUNCTION(shared) mov %rdi,%rax; 1: push %rbx; pop %rbx; ret; END(shared)
FUNCTION(locked) lock incq (%rdi); mov %rsi,%rax; ret; END(locked)
FUNCTION(falls) inc %rdi; END(falls)
FUNCTION(sizeless) jmp 1f; 2: .byte 0xc3, 0, 0, 0; 1: mov 2b(%rip),%eax; add %rdi,%rax; ret
.section .note.GNU-stack,"",@progbits
`

func TestAssembly(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"a.S": assembly, "main.c": `#include <stdio.h>
long cheap(long), clobbers(long), loads(long *), intruder(long), shared(long), locked(long *, long), falls(long), sizeless(long);
int main(void) {
	long n = 3;
	printf("%ld %ld %ld %ld", cheap(1), clobbers(2), loads(&n), intruder(4));
	printf(" %ld %ld", shared(5), locked(&n, 6));
	printf(" %ld", falls(7));
	printf(" %ld\n", sizeless(8));
}`})
	program := dir.Build("prog", "gcc -O1 main.c a.S")
	for probe, want := range map[string]string{
		"cheap($arg1)": "emulated", "clobbers()": "emulated", "clobbers($arg1)": "stepped", "loads()": "stepped", "shared()": "stepped",
	} {
		if rows := testprog.JSONLines[row](t, dir.Must(testprog.Sonde(t), "trace", "--engine=kernel", "--dry-run", "--json", probe, "--", program)); len(rows) != 1 || rows[0].Cost != want {
			t.Errorf("%s has the sites %+v, want one that is %s", probe, rows, want)
		}
	}
	expect(t, dir, program, "cheap%return($arg1:s64)", "$arg1", "cheap 1")
	expect(t, dir, program, "shared($arg1:s64)", "$arg1", "shared 5")
	expect(t, dir, program, "intruder%return($retval:s64)", "$retval", "intruder 5")
	expect(t, dir, program, "locked($arg2:s64)", "$arg2", "locked 6")
	expect(t, dir, program, "locked(v=+0($arg1):s64)", "v", "locked null")
	expect(t, dir, program, "falls%return($retval:s64)", "$retval", "falls 203")
	expect(t, dir, program, "sizeless%return($retval:s64)", "$retval", "sizeless 203", "sizeless 203")
	expect(t, dir, program, "cheap+7(v=%rax:s64)", "v", "cheap 1")
	refuse(t, dir, program, "cheap+1", "cheap+0 and cheap+4")
	refuse(t, dir, program, "cheap+99", "past the end")
	refuse(t, dir, program, "locked+0", "lock prefix")

	listed := testprog.JSONLines[row](t, dir.Must(testprog.Sonde(t), "list", "--json", program, "cheap"))
	expect(t, dir, program, listed[0].Offset+"($arg1:s64)", "$arg1", "cheap 1")
	var offset int
	if _, err := fmt.Sscan(listed[0].Offset, &offset); err != nil {
		t.Fatal(err)
	}
	refuse(t, dir, program, fmt.Sprintf("%#x", offset+1), "no instruction starts")
	refuse(t, dir, program, "0x10", "no code")
}

func TestNoProbeOnACallWithAShadowStack(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": "void later(void), first(void);\nint main(void) { later(), first(); }", "a.S": assembly + `
.text
FUNCTION(later) sub $8,%rsp; call cheap; add $8,%rsp; ret; END(later)
FUNCTION(first) call cheap; ret; END(first)
`})
	program := dir.Build("prog", "gcc main.c a.S")
	for tunables, want := range map[string]string{"": "emulated", "glibc.cpu.hwcaps=SHSTK": "stepped"} {
		plan := func(probe string) testprog.Result {
			return dir.Run("env", "GLIBC_TUNABLES="+tunables, testprog.Sonde(t), "trace", "--engine=kernel", "--dry-run", "--json", probe, "--", program)
		}
		if rows := testprog.JSONLines[row](t, plan("later()").Stdout); len(rows) != 1 || rows[0].Cost != want {
			t.Errorf("with %q the sites are %+v, want one that is %s", tunables, rows, want)
		}
		if r := plan("first()"); strings.Contains(r.Stderr, "shadow stack") != (tunables != "") || (r.Status == 0) != (tunables == "") {
			t.Errorf("with %q, a function that starts with a call gave status %d and %s", tunables, r.Status, r.Stderr)
		}
	}
}

func TestLinesOfAssembly(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{
		"a.S":    ".text\n.globl next\n.type next, @function\nnext:\n\tlea 1(%rdi), %rax\n\tret\n.size next, .-next\n.section .note.GNU-stack\n",
		"main.c": "long next(long);\nint main(void) { return next(4) != 5; }",
	})
	expect(t, dir, dir.Build("prog", "gcc -g main.c a.S"), "next:1(v=%rax:s64)", "v", "next 5")
}

func TestClonesAndPieces(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": `#include <stdio.h>
volatile int in[] = { 3, 0 };
int report(int n) {
	if (n == 0)
		return 0;
	printf("%d\n", n); printf("%d\n", n * 2); printf("%d\n", n * 3);
	printf("%d\n", n * n); printf("%d\n", n / 2); printf("%d\n", n / 3);
	return n;
}
int (*volatile pointer)(int) = report;
static __attribute__((noinline)) int scale(int by, int n) { return printf("%d\n", by * n); }
__attribute__((target_clones("default", "sse4.2"))) int versioned(int n) { return n + in[0]; }
__attribute__((noinline)) int use(int i) { return report(in[i]) + 1; }
int main(void) { use(0); use(1); pointer(9); scale(7, in[0]); scale(7, in[1]); versioned(4); }`})
	program := dir.Build("prog", "gcc -g -O2 -fipa-cp-clone main.c")
	symbols := dir.Must("nm", program)
	if !strings.Contains(symbols, "report.part") || !strings.Contains(symbols, "scale.constprop") {
		t.Fatalf("gcc did not make the clones:\n%s", symbols)
	}
	expect(t, dir, program, "report(n)", "n", "report 3", "report 0", "report 9")
	expect(t, dir, program, "scale(n)", "n", "scale 3", "scale 0")
	if notes := expect(t, dir, program, "versioned()", "", "versioned"); strings.Contains(notes, "shares its code") {
		t.Errorf("a function's own versions are taken for other functions:\n%s", notes)
	}
	if notes := expect(t, dir, program, "report%return", "$retval", "report 9"); !strings.Contains(notes, "also inlined") {
		t.Errorf("no note of the inlined calls in:\n%s", notes)
	}
}

func TestFoldedAndDiscardedFunctions(t *testing.T) {
	const source = `#include <stdio.h>
__attribute__((noinline)) int first(int count) { return count + 1; }
__attribute__((noinline)) unsigned second(unsigned mask) { return mask + 1; }
int unused(int n) { return n * 3; }
int main(int argc, char **argv) { printf("%u\n", second(-argc - 1)); return first(-argc); }`
	testprog.EachBuild(t, []string{"clang-19 -fuse-ld=lld", "gcc -fno-ipa-icf -fuse-ld=gold"}, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		program := dir.Build("prog", compiler+" -g -O1 -ffunction-sections -Wl,--gc-sections,--icf=all main.c")
		if notes := expect(t, dir, program, "second(mask)", "mask", "second 4294967294", "second 4294967295"); !strings.Contains(notes, "with first") {
			t.Errorf("no note names the other function in:\n%s", notes)
		}
		expect(t, dir, program, "first(count)", "count", "first -2", "first -1")
		testprog.Contains(t, expect(t, dir, program, "sec*()", "", "second", "second"), "1 of the matches, such as second, share their code")
		refuse(t, dir, program, "unused", "discarded")
		refuse(t, dir, program, "main.c:4", "has no code; nearest lines: 3, 5")
	})
}

func TestFilesVersionsAndGlobs(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{
		"net/util.c":  "static int setup(int id) { return id; }\nint net_start(void) { return setup(1); }\n",
		"disk/util.c": "static int setup(int id) { return id; }\nint disk_start(void) { return setup(2); }\n",
		"lib.c": `int old_get(int n) { return n; } int new_get(int n) { return -n; }
__asm__(".symver old_get, get@V1"); __asm__(".symver new_get, get@@V2");`,
		"lib.map": "V1 { global: get; local: *; }; V2 { global: get; } V1;",
		"main.c": `int net_start(void), disk_start(void), get(int), get1(int);
__asm__(".symver get1, get@V1");
int main(void) { net_start(); disk_start(); get(3); get1(4); return 0; }`,
	})
	dir.Build("libv.so", "gcc -s -shared -fPIC -Wl,--version-script=lib.map lib.c")
	program := dir.Build("prog", "gcc -g main.c net/util.c disk/util.c -L. -lv -Wl,-rpath,$ORIGIN")
	expect(t, dir, program, "setup", "id", "setup 1", "setup 2")
	expect(t, dir, program, "setup@disk/util.c", "id", "setup 2")
	expect(t, dir, program, "*@net/util.c", "id", "net_start", "setup 1")
	expect(t, dir, program, "*_start@util.c", "", "net_start", "disk_start")
	expect(t, dir, program, "get($arg1:s32)", "$arg1", "get 3", "get 4")
	expect(t, dir, program, "get@V1($arg1:s32)", "$arg1", "get 4")
	refuse(t, dir, program, "setup@main.c", "did you mean: setup (util.c:1)")
	refuse(t, dir, program, "setpu", `no function "setpu"`, "did you mean: setup", "'*:setpu'")
	refuse(t, dir, program, "utl.c:1", "did you mean: util.c")
	refuse(t, dir, program, "nothing_*", "no function matches")
}

func TestListAndLines(t *testing.T) {
	dir := testprog.NewDir(t, nil)
	program := dir.Build("srv", "gcc -g -O2 "+testprog.Root()+"/examples/srv.c")
	var listed []string
	for _, r := range testprog.JSONLines[row](t, dir.Must(testprog.Sonde(t), "list", "--json", program, "c*")) {
		listed = append(listed, r.Kind+" "+r.Name)
	}
	if want := []string{"function checksum", "inlined clamp"}; len(listed) < 3 || !slices.Equal(slices.Compact(listed), want) {
		t.Errorf("listed %q, want %q", listed, want)
	}
	// Each line that is offered takes a probe, and each other is refused.
	for line := range strings.Lines(dir.Must(testprog.Sonde(t), "lines", "--json", program, "checksum")) {
		probe := fmt.Sprintf("srv.c:%d", testprog.JSONLines[row](t, line)[0].Line)
		r := dir.Run(testprog.Sonde(t), "trace", "--dry-run", probe, "--", program)
		if offered := strings.Contains(line, `"probe":true`); offered != (r.Status == 0) {
			t.Errorf("%s%s has status %d: %s", line, probe, r.Status, r.Stderr)
		}
	}
	refuse(t, dir, program, "clamp%return", "exists only inlined (2 copies)", "srv.c:25")
}

// gcc -O2 marks the start of clamp in checksum only on the path for an empty text.
func TestACopyWhoseStartIsOnAnotherPath(t *testing.T) {
	testprog.EachBuild(t, []string{"gcc -O0", "gcc -O2"}, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, nil)
		program := dir.Build("srv", compiler+" -g "+testprog.Root()+"/examples/srv.c")
		expect(t, dir, program, "clamp()", "", slices.Repeat([]string{"clamp"}, 6)...)
	})
}

// gcc describes such a parameter only from after the entry, or by the value that is assigned to it.
func TestConstantsOfAClone(t *testing.T) {
	const source = `volatile int sink;
__attribute__((noipa)) void put(int n) { sink = n; }
__attribute__((noinline)) static void kept(int k, int n) { put(k); put(n); sink++; }
__attribute__((noinline)) static void clamped(int k, int n) { if (k > 10) k = 10; put(k); put(n); sink++; }
__attribute__((noinline)) static void changed(int k, int n) { put(n); k ^= 5; put(k); sink++; }
int main(void) {
	for (int i = 0; i < 2; i++)
		kept(100, sink), clamped(100, sink), changed(100, sink);
}`
	dir := testprog.NewDir(t, testprog.Files{"main.c": source})
	program := dir.Build("prog", "gcc -O2 -g main.c")
	for _, function := range []string{"kept", "clamped", "changed"} {
		if !strings.Contains(dir.Must("nm", program), function+".constprop") {
			t.Errorf("%s has no clone", function)
		}
		expect(t, dir, program, function+"(k)", "k", function+" 100", function+" 100")
	}
}

func TestLineWithNoStatementMark(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.s": `.file 1 "main.c"
.globl main
.type main, %function
main:
.loc 1 5 0 is_stmt 1
	nop
.loc 1 6 0 is_stmt 0
	nop
.loc 1 8 0 is_stmt 1
	ret
.size main, .-main`})
	program := dir.Build("prog", "gcc -g -Wl,-z,noexecstack main.s")
	refuse(t, dir, program, "main.c:6", "has no code that the compiler marked as a statement; nearest lines: 5, 8")
	refuse(t, dir, program, "main.c:7", "has no code; nearest lines: 5, 8")
}
