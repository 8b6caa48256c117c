package trace_test

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestReturnsBesideTheKernelsReturnProbes(t *testing.T) {
	b := newBench(t, `
__attribute__((noipa)) int inner(int n) { step("inside"); return n * 2; }
__attribute__((noipa)) int outer(int n) { return inner(n + 1); }
int main(void) { step("ready"); return outer(1) != 4; }`, "-O2")
	for _, theirs := range []string{"outer%return", "inner%return"} {
		target := b.Start("./prog")
		target.Await("ready")
		other := b.attach(target, "--fast-returns", theirs, "-o", "theirs")
		sonde := b.attach(target, "outer%return(n)", "inner%return(n)")
		target.Stdin.Close()
		b.expect(sonde.Finish(), "inner(2) outer(1)")
		testprog.Contains(t, other.Finish().Stderr, "1 event, 0 lost")
	}
	testprog.Contains(t, b.Must(b.sonde, "trace", "--engine=kernel", "-s", "--fast-returns", "outer%return", "step", "--", "./prog"),
		"<stack ends early: a return probe has replaced the caller's address>")
}

func TestProbesThatTheKernelLeavesOut(t *testing.T) {
	b := newBench(t, `
__asm__(".section .patchable, \"awx\"\n.globl patchable\n.type patchable, @function\npatchable: nop; ret\n.size patchable, 2\n.text");
int main(int argc, char **argv) {
	void *page = (void *)((long)work & -4096);
	if (*argv[1] == 'w') mprotect(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
	step("ready");
	if (*argv[1] == 'd') madvise(page, 4096, MADV_DONTNEED);
	work(1);
	return step("done");
}`, "-Wl,--no-warn-rwx-segments")
	testprog.Contains(t, b.trace("patchable", "--", "./prog", "plain").Stderr, "in a writable segment")
	for mode, want := range map[string]string{"writable": "", "discarded": "", "plain": "work(1)"} {
		target := b.Start("./prog", mode)
		target.Await("ready")
		sonde := b.attach(target, "work(n)")
		target.Proceed()
		target.Await("done")
		sonde.Signal(syscall.SIGINT)
		r := sonde.Finish()
		b.expect(r, want)
		if warned := strings.Contains(r.Stderr, "events may be missing"); warned != (want == "") {
			t.Errorf("%s: %s", mode, r.Stderr)
		}
	}
}

func TestAFileIsOverwrittenWhileEveryProcessIsTraced(t *testing.T) {
	b := newBench(t, `int main(void) { return work(1), 0; }`)
	b.Write("script", `
		"$1" trace -a './prog:work(n)' 2> notes & sonde=$!
		until grep -qs sonde: notes; do sleep 0.01; done
		links() { ls -l /proc/$sonde/fd | grep -c 'bpf.link'; }
		links
		cp /bin/true prog
		for i in $(seq 1000); do [ $(links) = 0 ] && break; sleep 0.01; done
		links
		kill $sonde; wait $sonde`)
	if got := b.Must("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "script", b.sonde); got != "1\n0\n" {
		t.Errorf("links before and after: %q", got)
	}
}

func TestCodeThatIsPatchedInMemoryIsNotProbed(t *testing.T) {
	needAMD64(t)
	b := newBench(t, `
int better(int n) { return n + 100; }
int main(void) {
	char *code = (char *)work;
	int distance = (char *)better - code - 5;
	mprotect((void *)((long)code & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
	*code = 0xe9, memcpy(code + 1, &distance, 4);
	mprotect((void *)((long)code & -4096), 4096, PROT_READ | PROT_EXEC);
	step("ready");
	return work(1) != 101;
}`)
	target := b.Start("./prog")
	target.Await("ready")
	testprog.Contains(t, b.trace("-d", "1s", "work", "-p", fmt.Sprint(target.PID)).Stderr, "has patched its code in work of")
	target.Proceed()
	if r := target.Finish(); r.Status != 0 {
		t.Errorf("status %d", r.Status)
	}
	testprog.Contains(t, b.Run("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", `
		mkfifo gate out; ./prog < gate > out & exec 3> gate; read ready < out
		"$0" trace -d 1s -a ./prog:work`, b.sonde).Stderr, "has patched its code in work of")
}

func TestAnInstructionThatTheLoaderChanges(t *testing.T) {
	needAMD64(t)
	b := newBench(t, `int main(void) { return ((int (*)(int))dlsym(load("./lib.so"), "get"))(1) != 42; }`)
	b.Write("lib.s", `.globl get; .type get, @function
		get: movabs $answer, %rax; mov (%rax), %eax; ret; .size get, .-get
		.data; answer: .long 42
		.section .note.GNU-stack, "", @progbits`)
	b.Build("lib.so", "gcc -shared -Wl,-z,notext lib.s")
	b.expect(b.trace("lib:get(n=$arg1)", "--", "./prog"), "get(1)")
}

func needAMD64(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the program has amd64 instructions")
	}
}
