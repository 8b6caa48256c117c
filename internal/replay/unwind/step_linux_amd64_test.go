package unwind

import (
	"encoding/binary"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// The test steps from one int3 to the next.
const cProgram = `
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#define FN __attribute__((noinline))
volatile int sink;
FN int leaf(int n) { return sink + n; }
FN int sized(int n) { volatile char a[n]; a[0] = n; return leaf(a[0]) + 1; }
FN int aligned(int n) { volatile char a[64] __attribute__((aligned(64))); a[0] = n; return sized(a[0]) + 1; }
FN int tail(int n) { return aligned(n + 1); }
FN int deep(int n) { sink = n ? deep(n - 1) + sink : tail(8); return sink; }
FN void handler(int sig) { sink = deep(1); }
int order(const void *a, const void *b) { return leaf(*(int *)a) - *(int *)b; }
int main(void) {
	struct timespec now;
	int numbers[] = {3, 1, 2};
	signal(SIGUSR1, handler);
	__asm__ volatile("int3");
	deep(3);
#ifndef NO_LIBC
	qsort(numbers, 3, sizeof(int), order);
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#endif
	kill(getpid(), SIGUSR1);
	__asm__ volatile("int3");
	return 0;
}`

const goProgram = `package main

import (
	"runtime"
	"sort"
)

func init() { runtime.LockOSThread() }

var numbers = []int{3, 1, 2}

//go:noinline
func deep(n int) int {
	if n == 0 {
		sort.Ints(numbers)
		return sort.SearchInts(numbers, 2)
	}
	return deep(n-1) + 1
}

func main() {
	deep(3)
	runtime.Breakpoint()
	deep(3)
	runtime.Breakpoint()
}`

// tracee is a stopped program, with the callers that it really has.
type tracee struct {
	t      *testing.T
	pid    int
	memory *os.File
	thread event.Thread
	// shadow holds the callers, outermost first. Each lasts until the stack
	// pointer passes its slot.
	shadow []caller
	layout addrspace.Layout
}

type caller struct {
	slot uint64
	pc   addr.Runtime
}

func (p *tracee) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *tracee) wait() syscall.Signal {
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.pid, &status, 0, nil)
	p.must(err)
	var r syscall.PtraceRegs
	p.must(syscall.PtraceGetRegs(p.pid, &r))
	p.thread.Regs = [addr.MaxRegs]uint64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip}
	p.thread.Valid = 1<<(addr.RIP+1) - 1
	if p.memory != nil {
		n, _ := p.memory.ReadAt(p.thread.Memory[:cap(p.thread.Memory)], int64(r.Rsp)) // Short at the stack's top.
		p.thread.Memory = p.thread.Memory[:n]
	}
	return status.StopSignal()
}

// start runs a program to its first breakpoint.
func start(t *testing.T, d *testprog.Dir, program string) *tracee {
	runtime.LockOSThread() // Only the thread that started a tracee may control it.
	cmd := d.Command(program)
	cmd.Env = append(cmd.Env, "GODEBUG=asyncpreemptoff=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	p := &tracee{t: t, thread: event.Thread{Memory: make([]byte, 32<<10)}}
	p.must(cmd.Start())
	p.pid = cmd.Process.Pid
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	p.wait()
	process, err := proc.Open(int32(p.pid))
	p.must(err)
	defer process.Close()
	p.memory, err = process.Memory(os.O_RDONLY)
	p.must(err)
	t.Cleanup(func() { p.memory.Close() })
	p.stopPreemption(program)
	p.must(syscall.PtraceCont(p.pid, 0))
	p.wait()

	files := new(proc.Files)
	t.Cleanup(func() { files.Close() })
	mappings, _, err := process.Snapshot(files, proc.Options{})
	p.must(err)
	for i := range mappings {
		p.layout = p.layout.With(&mappings[i])
	}
	return p
}

// stopPreemption makes a return of the function by which Go's runtime interrupts
// a goroutine that seems slow. That switches stacks, which shadow cannot follow.
func (p *tracee) stopPreemption(program string) {
	m, err := module.Open(program, nil)
	p.must(err)
	defer m.Close()
	if m.GoTable() == nil {
		return
	}
	for fn := range m.GoTable().Funcs() {
		if fn.Name == "runtime.retake" {
			_, err := syscall.PtracePokeText(p.pid, uintptr(fn.Entry), []byte{0xc3})
			p.must(err)
			return
		}
	}
	p.t.Fatal("Go's runtime has no function retake")
}

// step runs one instruction, and reports whether it was not a breakpoint.
func (p *tracee) step() bool {
	pc, sp := p.thread.Regs[addr.RIP], p.thread.Regs[addr.RSP]
	var opcode [1]byte
	if _, err := p.memory.ReadAt(opcode[:], int64(pc)); err != nil || opcode[0] == 0xcc {
		return false
	}
	p.must(syscall.PtraceSingleStep(p.pid))
	signal := p.wait()
	if signal != syscall.SIGTRAP {
		p.shadow = append(p.shadow, caller{p.thread.Regs[addr.RSP] - 1, addr.Runtime(p.thread.Regs[addr.RIP])})
		if _, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, syscall.PTRACE_SINGLESTEP, uintptr(p.pid), 0, uintptr(signal), 0, 0); errno != 0 {
			p.must(errno)
		}
		p.wait()
	}
	newPC, newSP, top := p.thread.Regs[addr.RIP], p.thread.Regs[addr.RSP], binary.LittleEndian.Uint64(p.thread.Memory)
	p.shadow = slices.DeleteFunc(p.shadow, func(c caller) bool { return c.slot < newSP })
	if signal != syscall.SIGTRAP || newSP == sp-8 && top > pc && top <= pc+8 && newPC != top {
		p.shadow = append(p.shadow, caller{newSP, addr.Runtime(top)})
	}
	return true
}

func (p *tracee) unwinder() *Unwinder {
	binaries := map[string]*Binary{}
	return New(addr.AMD64, func(m *event.Mapping) (*Binary, uint64) {
		if binaries[m.Handle] == nil {
			opened, err := module.Open(m.Handle, nil)
			p.must(err)
			p.t.Cleanup(func() { opened.Close() })
			binaries[m.Handle] = NewBinary(opened)
		}
		bias, _ := binaries[m.Handle].file.Bias(m.Start, m.Offset, true)
		return binaries[m.Handle], bias
	})
}

// TestEveryInstruction single-steps real programs, and holds each stack against
// the calls and signals that it saw happen.
func TestEveryInstruction(t *testing.T) {
	const noTables = " -fno-asynchronous-unwind-tables -fno-unwind-tables"
	tests := []struct {
		name, build string
		visits      string // a mapping that the program must pass through
		cutPercent  int    // how many stacks may end early. None may be wrong
	}{
		{"gcc without frame pointers", "gcc -O2 a.c", "[vdso]", 0},
		{"gcc unoptimized", "gcc -O0 -fcf-protection a.c", "libc", 0},
		{"static", "gcc -O2 -static a.c", "", 0},
		{"clang with lld's bare PLT", "clang-19 -O2 -fuse-ld=lld a.c", "ld-linux", 1},
		{"debug_frame", "gcc -O2 -g a.c" + noTables, "", 0},
		{"frame pointers only", "gcc -O1 -fno-omit-frame-pointer -DNO_LIBC a.c" + noTables, "", 0},
		{"no tables and no frame pointers", "gcc -O1 -DNO_LIBC a.c" + noTables, "", 25},
		{"musl", "musl-gcc -O2 -static -DNO_LIBC a.c", "", 5},
		{"stripped Go", "go build -ldflags=-s a.go", "", 0},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			d := testprog.NewDir(t, testprog.Files{"a.c": cProgram, "a.go": goProgram})
			p := start(t, d, d.Build("a", tt.build))
			if strings.HasPrefix(tt.build, "go") {
				p.step() // Out of runtime.Breakpoint.
				p.stepTo(func() bool { return len(p.shadow) > 0 })
			}
			u := p.unwinder()
			base, baseCut := u.Walk(nil, p.layout, &p.thread)
			base = base[1+len(p.shadow):]
			if len(base) == 0 || baseCut != "" {
				t.Fatalf("main has the callers %v, cut %q", base, baseCut)
			}
			steps, cuts, visited := 0, 0, false
			for ; p.step(); steps++ {
				want := []addr.Runtime{addr.Runtime(p.thread.Regs[addr.RIP])}
				for _, c := range slices.Backward(p.shadow) {
					want = append(want, c.pc)
				}
				found, cut := u.Walk(nil, p.layout, &p.thread)
				want, got := append(want, addresses(base)...), addresses(found)
				if len(got) < len(want) && cut != "" {
					want, cuts = want[:len(got)], cuts+1
				}
				m := p.layout.At(want[0])
				if visited = visited || strings.Contains(m.Path, tt.visits); !slices.Equal(got, want) {
					t.Fatalf("at %s+%#x: got %x (cut %q), want %x", m.Path, uint64(want[0]-m.Start)+uint64(m.Offset), got, cut, want)
				}
			}
			if steps < 100 || !visited || 100*cuts > tt.cutPercent*steps {
				t.Errorf("%d of %d stacks were cut; passed through %q: %v", cuts, steps, tt.visits, visited)
			}
		})
	}
}

func (p *tracee) stepTo(done func() bool) {
	for !done() && p.step() {
		continue
	}
}

func addresses(steps []Step) (list []addr.Runtime) {
	for _, s := range steps {
		list = append(list, s.PC)
	}
	return list
}

func TestAShortCopySaysSo(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"a.c": cProgram})
	p := start(t, d, d.Build("a", "gcc -O2 a.c"))
	p.stepTo(func() bool { return len(p.shadow) == 5 })
	u := p.unwinder()
	whole, _ := u.Walk(nil, p.layout, &p.thread)
	for size := range 1024 {
		short := p.thread
		short.Memory = short.Memory[:size]
		got, cut := u.Walk(nil, p.layout, &short)
		if !slices.Equal(got, whole[:len(got)]) || (len(got) < len(whole)) != (cut == cutDeep) {
			t.Fatalf("with %d bytes: %v, cut %q; the whole stack is %v", size, got, cut, whole)
		}
	}
}
