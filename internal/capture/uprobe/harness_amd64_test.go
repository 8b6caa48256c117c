package uprobe

import (
	"bufio"
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"math"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// prelude makes every fixture wait until its probes are armed.
const prelude = `
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
static void await(void) { char c; if (write(1, "ready\n", 6) != 6 || read(0, &c, 1) != 1) exit(9); }
__attribute__((constructor)) static void start(void) { await(); }
`

// fixture is a C program, for which plans are built by hand.
type fixture struct {
	t       *testing.T
	dir     *testprog.Dir
	path    string
	file    *elf.File
	symbols []elf.Symbol
	clone   uintptr // flags for the processes that it starts
}

func build(t *testing.T, source string) *fixture {
	t.Helper()
	testprog.NeedRoot(t)
	f := &fixture{t: t, dir: testprog.NewDir(t, testprog.Files{"main.c": prelude + source})}
	f.path = f.dir.Build("main", "gcc -O0 -fcf-protection=none -pthread main.c")
	f.file = must(elf.Open(f.path))
	t.Cleanup(func() { f.file.Close() })
	f.symbols = must(f.file.Symbols())
	return f
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%+v", err)
	}
}

func (f *fixture) symbol(name string) elf.Symbol {
	i := slices.IndexFunc(f.symbols, func(s elf.Symbol) bool { return s.Name == name })
	if i < 0 {
		f.t.Fatalf("no symbol %s", name)
	}
	return f.symbols[i]
}

func (f *fixture) site(name string) plan.Site {
	s := f.symbol(name)
	section := f.file.Sections[s.Section]
	return plan.Site{At: addr.Offset(s.Value - section.Addr + section.Offset), Linked: addr.Linked(s.Value)}
}

func (f *fixture) start(name string, fetches []plan.Shape) plan.Start {
	s := plan.Start{Site: f.site(name), Schema: &event.Schema{Name: name, Fields: make([]event.Field, len(fetches))}}
	s.Origin, s.Fetches = s.Linked, fetches
	return s
}

func (f *fixture) hit(name string, fetches ...plan.Shape) plan.Hit {
	return plan.Hit{Start: f.start(name, fetches), Kind: event.Call}
}

var (
	arg1, arg2, arg3 = plan.Reg(addr.RDI), plan.Reg(addr.RSI), plan.Reg(addr.RDX)
	result, sp       = plan.Reg(addr.RAX), plan.Reg(addr.RSP)
	position         = plan.Position{Frame: sp, Caller: plan.Load(sp, 8)}
)

func integer(x *plan.Expr) plan.Shape { return plan.Number{Kind: value.Int, X: x} }
func text(x *plan.Expr, most int) plan.String {
	return plan.String{Addr: x, Max: most, Terminated: true}
}
func equals(x *plan.Expr, k uint64) plan.Cond {
	return plan.NonZero{X: plan.Binary(plan.OpEq, x, plan.Const(k))}
}

// call shows a function's first argument and its result. Its exits are the
// returns of the other functions named, or else its own.
func (f *fixture) call(name string, endsIn ...string) plan.Call {
	c := plan.Call{Start: f.start(name, []plan.Shape{integer(arg1), nil}), Position: position, UnwindsUnseen: true} // These plans have no Catches.
	if endsIn == nil {
		endsIn = []string{name}
	}
	for _, function := range endsIn {
		s, site := f.symbol(function), f.site(function)
		section := f.file.Sections[s.Section]
		site.Fetches = []plan.Shape{nil, integer(result)}
		for code := must(section.Data())[s.Value-section.Addr:][:s.Size]; len(code) > 0; {
			ins := must(x86asm.Decode(code, 64))
			if ins.Op == x86asm.RET {
				c.Exits = append(c.Exits, plan.Exit{Site: site, Position: position})
			}
			code, site.At, site.Linked = code[ins.Len:], site.At+addr.Offset(ins.Len), site.Linked+addr.Linked(ins.Len)
		}
	}
	return c
}

func fast(c plan.Call) plan.Call {
	exit := plan.Exit{Site: c.Site, Position: plan.Position{Frame: sp.Plus(-8), Caller: plan.Reg(addr.RIP)}}
	exit.Fetches = c.Exits[0].Fetches
	c.ReturnProbe, c.Exits = true, []plan.Exit{exit}
	return c
}

func hits(all ...plan.Hit) *plan.Plan { return &plan.Plan{Object: "main", Arch: addr.AMD64, Hits: all} }
func returns(all ...plan.Call) *plan.Plan {
	return &plan.Plan{Object: "main", Arch: addr.AMD64, Calls: all}
}

// target is a running fixture.
type target struct {
	t      *testing.T
	cmd    *exec.Cmd
	pid    int
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

// launch starts the program and waits until it waits.
func (f *fixture) launch() *target {
	cmd := f.dir.Command(f.path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: f.clone}
	p := &target{t: f.t, cmd: cmd, stdin: must(cmd.StdinPipe()), stdout: bufio.NewReader(must(cmd.StdoutPipe()))}
	check(f.t, cmd.Start())
	p.pid = cmd.Process.Pid
	p.await()
	return p
}

func (p *target) await() {
	p.t.Helper()
	if line, err := p.stdout.ReadString('\n'); line != "ready\n" {
		p.t.Fatalf("the fixture said %q, %v", line, err)
	}
}

func (p *target) resume() { must(p.stdin.Write([]byte{0})) }

// finish lets the program run to its end, and returns what it printed.
func (p *target) finish() string {
	p.t.Helper()
	_, _ = p.stdin.Write([]byte{0}) // It may have ended already.
	p.stdin.Close()
	out := must(io.ReadAll(p.stdout))
	check(p.t, p.cmd.Wait())
	return string(out)
}

func open(t *testing.T, o Options) *Engine {
	t.Helper()
	o.Epoch = clock.Now()
	if o.RingBytes == 0 {
		o.RingBytes = 8 << 20
	}
	e, err := Open(o)
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

func (f *fixture) arm(e *Engine, p *plan.Plan, pid int) *Program {
	f.t.Helper()
	program, err := e.Load(p)
	check(f.t, err)
	check(f.t, program.Attach(f.path, pid))
	return program.(*Program)
}

// collect returns copies of the events up to a time, and checks their order.
func collect(t *testing.T, e *Engine, until event.Time) (all []event.Event) {
	t.Helper()
	for last, mark := event.Time(0), event.Time(-1); mark < until; {
		previous := mark
		mark = must(e.Poll(time.Millisecond))
		for ev := (event.Event{}); e.Next(&ev, math.MaxInt64); {
			if ev.Time < last || ev.Time <= previous || ev.Time > mark {
				t.Fatalf("an event at %d follows one at %d, between watermarks %d and %d", ev.Time, last, previous, mark)
			}
			last, ev.Data = ev.Time, bytes.Clone(ev.Data)
			if ev.Thread != nil {
				ev.Thread = &event.Thread{Regs: ev.Thread.Regs, Valid: ev.Thread.Valid, Memory: bytes.Clone(ev.Thread.Memory)}
			}
			all = append(all, ev)
		}
	}
	return all
}

func collectAll(t *testing.T, e *Engine) []event.Event {
	t.Helper()
	e.DetachAll()
	return collect(t, e, math.MaxInt64)
}

// trace runs the program under a plan.
func (f *fixture) trace(o Options, p *plan.Plan) ([]event.Event, *Engine) {
	f.t.Helper()
	e, target := open(f.t, o), f.launch()
	f.arm(e, p, target.pid)
	target.finish()
	return collectAll(f.t, e), e
}

func describe(ev event.Event) string {
	if ev.Kind == event.Lost {
		return fmt.Sprint("lost ", ev.Count)
	}
	words := []string{ev.Kind.String(), ev.Schema.Name}
	for data := ev.Data; len(data) > 0; {
		var v value.Value
		switch v, data = value.Next(data); {
		case v.Kind == value.String && v.Cut:
			words = append(words, string(v.Text)+"...")
		case v.Kind == value.String:
			words = append(words, string(v.Text))
		case v.Kind == value.Missing:
			words = append(words, "<"+string(v.Text)+">")
		case v.Kind != value.Absent:
			words = append(words, v.String())
		}
	}
	return strings.Join(words, " ")
}

// expect compares the events that are not hidden.
func expect(t *testing.T, events []event.Event, want ...string) {
	t.Helper()
	var got []string
	for _, ev := range events {
		if ev.Flags&event.Hidden == 0 {
			got = append(got, describe(ev))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("events (-want +got):\n%s", diff)
	}
}

// eachAttachment runs a test with links and with perf events.
func eachAttachment(t *testing.T, test func(t *testing.T, o Options)) {
	t.Run("links", func(t *testing.T) { test(t, Options{}) })
	t.Run("perf events", func(t *testing.T) { test(t, Options{perfEvents: true}) })
}
