package places

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// Debian builds so: the units that declare functions have the mapped folder, and
// those with the code have the real one.
func TestLinkTimeOptimizationWithMappedFolders(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{
		"net/util.c": `#include <stdio.h>
volatile int sink;
int report(int n) {
	if (n == 0)
		return 0;
	printf("%d\n", n); printf("%d\n", n * 2); printf("%d\n", n * 3);
	printf("%d\n", n * n); printf("%d\n", n / 2); printf("%d\n", n / 3);
	return n;
}
static inline int twice(int k) {
	sink = k;
	return 2 * k;
}
__attribute__((noinline)) int net(int id) { return twice(id) + 1; }`,
		"disk/util.c": "extern volatile int sink;\n__attribute__((noinline)) int disk(int id) {\n\tsink = id;\n\treturn id + 1;\n}\n",
		"main.c": `int report(int), net(int), disk(int);
volatile int in[] = { 3, 0 };
__attribute__((flatten)) int main(void) { report(in[0]); report(in[1]); return net(in[0]) + disk(in[0]) != 11; }`,
	})
	for _, to := range []string{".", "/usr/src/package-1.0"} {
		dir.Must("gcc", "-c", "-g", "-O2", "-flto", "-ffile-prefix-map="+dir.Path+"="+to, "main.c", "net/util.c")
		dir.Must("gcc", "-c", "-g", "-O2", "-flto", "-ffile-prefix-map="+dir.Path+"="+to, "-o", "disk.o", "disk/util.c")
		program := dir.Build("prog", "gcc -g -O2 -flto main.o util.o disk.o")
		expect(t, dir, program, "report(n)", "n", "report 3", "report 0")
		expect(t, dir, program, "twice:1(k)", "k", "twice 3")
		expect(t, dir, program, "disk:1(id)", "id", "disk 3")
		expect(t, dir, program, "net/util.c:11(k)", "k", "twice 3")
	}
}

// LLVM starts an inlined copy's range ahead of the padding that aligns it, which never runs.
func TestInlinedCopyAfterPadding(t *testing.T) {
	const source = `#include <stdio.h>
volatile int sink;
static inline void rare(int n) { sink = n; sink = n * 3; }
__attribute__((noinline)) void shout(void) { puts("!"); }
void release(int *held) { sink = *held; }
void (*volatile hook)(void) = shout;
__attribute__((noinline)) void choose(int n) {
	int held __attribute__((cleanup(release))) = 1;
	if (__builtin_expect(n > 1, 0))
		rare(n);
	else
		hook();
	hook();
}
int main(void) { for (int i = 0; i < 4; i++) choose(i); }`
	testprog.EachBuild(t, []string{"clang-19", "clang-19 -fexceptions"}, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		program := dir.Build("prog", compiler+" -g -O2 -mllvm -align-all-nofallthru-blocks=5 main.c")
		expect(t, dir, program, "rare(n)", "n", "rare 2", "rare 3")
	})
}

// Each function here is one call that the optimizer makes look like several.
func TestInlinedCopiesThatLoopOrShareCode(t *testing.T) {
	const source = `#include <stdio.h>
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))
struct node { struct node *next; };
volatile int sink;
unsigned char table[64] = { 1, 255, 7, 255, 255, 3 };
OUTLINE int byte(void) { return sink++; }
OUTLINE void visit(struct node *n) { sink += !n; }
INLINE int word(void) { int high = byte(); return high << 8 | byte(); }
INLINE int header(void) { int size = word(); return size + word(); }
INLINE void walk(struct node *n) { while (n) { struct node *next = n->next; visit(n); n = next; } }
INLINE void scan(const unsigned char *from, short *to) {
	for (int i = 0; i < 64; i++) {
		to[i] = 0;
		if (from[i] < 255 && byte() & 1)
			to[i] = byte();
	}
}
INLINE void put(char *to, char a, char b) { sink = a; to[0] = a; to[1] = b; byte(); }
OUTLINE void either(char *to, int n) { if (n) { byte(); put(to, n, 2); } else put(to + 9, sink, 2); }
OUTLINE int all(struct node *n, short *to) { walk(n); scan(table, to); return header(); }
int main(void) {
	struct node c = { 0 }, b = { &c }, a = { &b };
	short to[64];
	for (int i = 0; i < 2; i++)
		all(&a, to), either((char *)to, i + sink * 0);
}`
	testprog.EachBuild(t, []string{"clang-19 -O1", "clang-19 -O2", "clang-22 -O2", "gcc -O2"}, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		program := dir.Build("prog", compiler+" -g main.c")
		for _, function := range []string{"header", "walk", "scan", "put"} {
			expect(t, dir, program, function+"()", "", function, function)
		}
	})
}

func TestCountsInRewrittenLoopsAreRightOrMarked(t *testing.T) {
	const source = `#include <stdio.h>
static inline int triple(int n) { return 3 * n; }
__attribute__((noinline)) void fill(int *a, int n) {
	for (int i = 0; i < n; i++)
		a[i] = triple(i);
}
__attribute__((noinline)) void clear(int *a, int n) {
	for (int i = 0; i < n; i++)
		a[i] = 0;
}
int main(int one, char **argv) {
	int a[400];
	clear(a, 80 * one), fill(a, 80 * one);
	printf("%d\n", a[39]);
}`
	testprog.EachBuild(t, []string{"gcc -O3", "clang-19 -O2"}, func(t *testing.T, compiler string) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": source})
		kept := map[string]string{"gcc -O3": "triple()", "clang-19 -O2": "main.c:9()"}[compiler] // Each leaves no trace of the other.
		rows, _ := trace(t, dir, dir.Build("prog", compiler+" -g main.c"), "--count", kept, "main.c:5()", "once=main.c:14()")
		for _, r := range rows {
			if r.Name == "once" && (r.Count != 1 || r.Inexact) || r.Name != "once" && r.Count != 80 && !r.Inexact {
				t.Errorf("got %+v", r)
			}
		}
		if len(rows) < 3 {
			t.Errorf("got only %+v", rows)
		}
	})
}

// An unoptimized build has the true counts. An optimized one cannot have them all:
// it computes some calls ahead, and does others several at a time.
func TestCountsInRealLibraries(t *testing.T) {
	testprog.NeedFile(t, "/usr/include/stb/stb_image.h", "libstb-dev")
	font := testprog.NeedFile(t, "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf", "fonts-dejavu-core")
	source, err := os.ReadFile("testdata/pictures.c")
	testprog.Check(t, err)
	count := func(t *testing.T, compiler string) (counts map[string]int, inexact map[string]bool) {
		dir := testprog.NewDir(t, testprog.Files{"main.c": "#define FONT \"" + font + "\"\n" + string(source)})
		rows, _ := trace(t, dir, dir.Build("prog", compiler+" -g main.c -lm"), "stb*()", "--count")
		counts, inexact = map[string]int{}, map[string]bool{}
		for _, r := range rows {
			if counts[r.Function] += r.Count; r.Inexact {
				inexact[r.Function] = true
			}
		}
		return counts, inexact
	}
	want, _ := count(t, "gcc -O0")
	// These loop at their start, share their end, or call one function twice.
	exact := []string{"stbi__build_fast_ac", "stbi__fill_bits", "stbtt__hheap_cleanup", "stbiw__write3", "stbtt_setvertex", "stbi__get_chunk_header", "stbi__bmp_load"}
	allowed := map[string]int{"clang-19 -O0": 0, "gcc -O2": 12, "clang-19 -O2": 21}
	testprog.EachBuild(t, slices.Collect(maps.Keys(allowed)), func(t *testing.T, compiler string) {
		got, inexact := count(t, compiler)
		wrong := 0
		for function, n := range want {
			if got[function] != n {
				wrong++
				t.Logf("%s gave %d events for %d calls", function, got[function], n)
				if got[function] > 0 && !inexact[function] {
					t.Errorf("the count of %s has no mark", function)
				}
			}
		}
		if t.Logf("%d of %d counts differ, and %d are marked", wrong, len(want), len(inexact)); wrong > allowed[compiler] || len(inexact) > 4*allowed[compiler] {
			t.Fail()
		}
		for _, function := range exact {
			if got[function] != want[function] || want[function] == 0 {
				t.Errorf("%s gave %d events for %d calls", function, got[function], want[function])
			}
		}
	})
}
