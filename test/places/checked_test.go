package places

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// dryRun plans a probe for the kernel, and checks that it is refused with the
// words given, or accepted if there are none.
func dryRun(t *testing.T, dir *testprog.Dir, setting, probe, words string, command ...string) {
	t.Helper()
	cmd := dir.Command(testprog.Sonde(t), append([]string{"trace", "--engine=kernel", "--dry-run", probe, "--"}, command...)...)
	cmd.Env = append(cmd.Environ(), setting)
	if r := testprog.Finish(t, cmd); (r.Status == 0) != (words == "") || !strings.Contains(r.Stderr, words) {
		t.Errorf("%s %s on %q: status %d, want %q in:\n%s", setting, probe, command, r.Status, words, r.Stderr)
	}
}

func TestGoFIPSCodeIsRefusedOnlyIfItMayBeChecked(t *testing.T) {
	const program = "package main\nimport \"crypto/sha256\"\nfunc main() { println(sha256.Sum256(nil)[0]) }"
	const probe, refusal = "crypto/internal/fips140/sha256.(*Digest).Write()", "FIPS mode checks this code"
	dir := testprog.NewDir(t, testprog.Files{"main.go": program, "on.go": "//go:debug fips140=on\n" + program})
	dir.Must("go", "build", "-o", "prog", "main.go")
	dir.Must("go", "build", "-ldflags=-s", "-o", "on", "on.go")
	dryRun(t, dir, "GODEBUG=", probe, "", "./prog")
	dryRun(t, dir, "GODEBUG=fips140=only", probe, refusal, "./prog")
	dryRun(t, dir, "GODEBUG=fips140=on", "main.main", "", "./prog")
	dryRun(t, dir, "GODEBUG=", probe, refusal, "./on")
	dryRun(t, dir, "GODEBUG=fips140=off", probe, "", "./on")
	dryRun(t, dir, "GODEBUG=", "./prog:"+probe, refusal, "sh", "-c", "./prog")
}

func TestCodeThatIsCheckedOrCopiedIsRefused(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{
		"fips.c": `void wolfCrypt_FIPS_first(void) {} void inside(void) {} void wolfCrypt_FIPS_last(void) {} int main(void) {}`,
		"node.c": `__attribute__((section("lpstub"))) void move(void) {} int main(void) {}`,
	})
	dir.Build("fips", "gcc fips.c")
	dir.Build("node", "gcc node.c")
	dryRun(t, dir, "A=", "inside", "FIPS module", "./fips")
	dryRun(t, dir, "A=", "main", "", "./fips")
	dryRun(t, dir, "NODE_OPTIONS=", "main", "", "./node")
	dryRun(t, dir, "NODE_OPTIONS=", "main", "node copies this code", "./node", "--use_largepages=on")
	dryRun(t, dir, "NODE_OPTIONS=--use-largepages=silent", "main", "node copies this code", "./node")
}

func TestAttachToACopyOfTheCode(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.c": `#define _GNU_SOURCE
		#include <stdio.h>
		#include <string.h>
		#include <sys/mman.h>
		extern char _init[], etext[];
		void work(void) {}
		int main(void) {
			char *text = (char *)((long)_init & -4096);
			long size = (etext - text + 4095) & -4096;
			char *copy = memcpy(mmap(0, size, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), text, size);
			mremap(copy, size, size, MREMAP_FIXED | MREMAP_MAYMOVE, text);
			puts("ready"), fflush(stdout), getchar();
		}`})
	dir.Build("prog", "gcc -g main.c")
	job := dir.Start("./prog")
	job.Await("ready")
	for _, probe := range []string{"work", "wo*", "./prog:work"} {
		r := dir.Run(testprog.Sonde(t), "trace", "--dry-run", probe, "-p", strconv.Itoa(job.PID))
		testprog.Contains(t, r.Stderr, "runs a copy of the code of")
	}
	job.Proceed()
}
