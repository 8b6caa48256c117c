package trace_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestBareNameMeansTheFirstLibraryInUse(t *testing.T) {
	for _, cc := range []string{"gcc", "musl-gcc"} {
		b := newBench(t, `int main(void) { return 0; }`)
		b.Write("user.c", "int shared(int); int main(void) { return shared(1) - 1; }")
		b.Write("shared.c", "int shared(int n) { return n; }")
		b.Must("mkdir", "linked", "other")
		b.Build("linked/libs.so", cc+" -g -fPIC -shared shared.c")
		b.Must("sh", "-c", "cp linked/libs.so other && cp linked/libs.so first.so")
		b.Build("user", cc+" -g user.c -Llinked -ls -Wl,-rpath,$ORIGIN/linked")
		for env, want := range map[string]string{"A=1": "linked/libs.so", "LD_LIBRARY_PATH=other": "other/libs.so", "LD_PRELOAD=./first.so": "first.so"} {
			for _, args := range [][]string{
				append([]string{env, b.sonde}, traceArgs([]string{"--no-hold", "shared(n)", "--", "./user"})...),
				append([]string{b.sonde}, traceArgs([]string{"shared(n)", "--", "./wrapper", env, "./user"})...),
			} {
				// The wrapper has the name too, so the look-up must be made again.
				b.Write("wrapper.c", `#include <stdlib.h>
					#include <unistd.h>
					int shared(int n) { return n; }
					int main(int argc, char **argv) { putenv(argv[1]); return execv(argv[2], argv + 2); }`)
				if args[0] == b.sonde {
					b.Build("wrapper", "gcc -g wrapper.c")
				}
				b.expect(b.Run("env", args...), "shared(1)")
				if e := b.events(); len(e) == 1 && e[0].Object != b.Join(want) {
					t.Errorf("%s with %s: the object is %s, want %s", cc, env, e[0].Object, want)
				}
			}
		}
	}
}

func TestLibrariesLoadedLater(t *testing.T) {
	b := newBench(t, `
static void *use(void *arg) {
	void *h = load("./liba.so.1");
	call(h, "alpha", 1), dlclose(h);
	h = load("./libb.so");
	call(h, "beta", 2), dlclose(h);
	call(load("./liba.so.1"), "alpha", 3);
	return NULL;
}
int main(int argc, char **argv) {
	sigset_t all;
	if (argc > 1) sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
	use(NULL);
	sigpending(&all);
	return !sigisemptyset(&all);
}`)
	b.plugin("liba.so.1", "alpha")
	b.plugin("libb.so", "beta")
	const both = "alpha(0) alpha(1) beta(0) beta(2) alpha(0) alpha(3)"
	b.expect(b.trace("liba:alpha(n)", "*:beta(n)", "--", "./prog"), both)
	b.expect(b.trace("--no-hold", "./liba.so.1:alpha(n)", "./libb.so:beta(n)", "--", "./prog"), both)
	b.expect(b.trace("liba:alpha(n)", "*:beta(n)", "--", "./prog", "block"), both)

	r := b.trace("*:gamma_ray", "libz:f", "libb:betta", "--", "./prog")
	b.expect(r, "")
	testprog.Contains(t, r.Stderr, "warning: '*:gamma_ray' was never armed: no loaded object defined it",
		"'libz:f' was never armed: no object named libz", "'libb:betta' was never armed", "did you mean: beta")
	r = b.trace("alpha", "--", "./prog")
	testprog.Contains(t, r.Stderr, "'*:alpha'")
}

func TestLibrariesThatHaveNoLastingPath(t *testing.T) {
	b := newBench(t, `
int main(void) {
	char path[64];
	int fd = memfd_create("plugin", 0);
	sendfile(fd, open("liba.so", O_RDONLY), NULL, 1 << 20);
	sprintf(path, "/proc/self/fd/%d", fd);
	call(load(path), "alpha", 1);

	system("cp libb.so live.so");
	void *h = load("./live.so");
	call(h, "beta", 2), dlclose(h);
	system("cp libc.plugin live.so"); /* The same inode, with other code. */
	h = load("./live.so");
	unlink("live.so");
	call(h, "delta", 3);
	return 0;
}`)
	b.plugin("liba.so", "alpha")
	b.plugin("libb.so", "beta")
	b.plugin("libc.plugin", "delta")
	b.expect(b.trace("-s", "--no-follow", "*:alpha(n)", "*:beta(n)", "*:delta(n)", "--", "./prog"),
		"alpha(0) alpha(1) beta(0) beta(2) delta(0) delta(3)")
	for _, e := range b.events() {
		if len(e.Stack) == 0 || e.Stack[0].Function != e.Function {
			t.Errorf("the stack of %s is %v", e.Function, e.Stack)
		}
	}
}

const indirectSource = `
static int slow(int n) { return n * 2; }
static int fast(int n) { return n + n; }
static int (*choose(void))(int) { volatile int yes = 1; return yes ? fast : slow; }
int scale(int n) __attribute__((ifunc("choose")));
int main(int argc, char **argv) {
	if (argc > 1) strnlen(argv[0], 1), step("ready");
	scale(1);
	if (argc == 1 && !fork()) scale(2), _exit(0);
	wait(NULL);
	return strnlen(argv[0], 7777) != 6;
}`

func TestIndirectFunctions(t *testing.T) {
	values := func(b *bench, r testprog.Result, want string) {
		t.Helper()
		var got []string
		for _, e := range b.events() {
			got = append(got, fmt.Sprint(e.Values["n"]))
		}
		if strings.Join(got, " ") != want || r.Status != 0 {
			t.Errorf("status %d with values %q, want %q\n%s", r.Status, got, want, r.Stderr)
		}
	}
	probes := []string{"scale(n=$arg1:s32)", "strnlen(n=$arg2:u64) if $arg2 == 7777"}
	for _, link := range []string{"-Wl,-z,lazy", "-Wl,-z,now -fno-plt", "-static"} {
		b := newBench(t, indirectSource, "-fno-builtin", link)
		values(b, b.trace(append(probes, "--", "./prog")...), "1 2 7777")

		target := b.Start("./prog", "wait")
		target.Await("ready")
		sonde := b.attach(target, probes...)
		target.Proceed()
		values(b, sonde.Finish(), "1 7777")
	}
}

func TestAnIndirectFunctionThatOnlyDlsymBound(t *testing.T) {
	b := newBench(t, `int main(void) { void *handle = load("./scale.so"); dlsym(handle, "scale"); step("ready"); }`)
	b.Write("scale.c", `static int twice(int n) { return 2 * n; } static void *choose(void) { return twice; }
		int scale(int n) __attribute__((ifunc("choose")));`)
	b.Build("scale.so", "gcc -shared -fPIC scale.c")
	target := b.Start("./prog")
	target.Await("ready")
	sonde := b.attach(target, "scale()")
	target.Proceed()
	testprog.Contains(t, sonde.Finish().Stderr, "not bound yet, such as scale")
}

func TestCodeMappedWithoutTheLoaderIsLate(t *testing.T) {
	b := newBench(t, `int main(void) {
		mmap(NULL, 1 << 14, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("own.so", O_RDONLY), 0);
		return !load("libm.so.6");
	}`)
	b.plugin("own.so", "plug")
	testprog.Contains(t, b.trace("--engine", "kernel", "*:plug", "--", "./prog").Stderr, "1 armed late")
}
