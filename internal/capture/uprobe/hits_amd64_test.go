package uprobe

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

func TestHit(t *testing.T) {
	f := build(t, `
		long global = 77;
		__thread long local = 5;
		void f(long n, const char *s) {}
		void *other(void *_) { prctl(PR_SET_NAME, "second"); local = 6; f(gettid(), "b"); return 0; }
		int main(void) {
			pthread_t t;
			f(gettid(), "a");
			pthread_create(&t, 0, other, 0);
			pthread_join(t, 0);
			printf("%p", f);
		}`)
	tls := (&plan.Expr{Op: plan.OpThreadPointer}).Plus(-8)
	hit := f.hit("f", text(arg2, 8), integer(plan.Load(plan.Address(f.site("global").Linked), 8)), integer(plan.Load(tls, 8)),
		integer(plan.Binary(plan.OpSub, arg1, &plan.Expr{Op: plan.OpTID})))
	eachAttachment(t, func(t *testing.T, o Options) {
		e, target, bystander := open(t, o), f.launch(), f.launch()
		f.arm(e, hits(hit), target.pid)
		bystander.finish()
		address := target.finish()
		events := collectAll(t, e)
		expect(t, events, "call f a 77 5 0", "call f b 77 6 0")
		for i, comm := range []string{"main", "second"} {
			ev := events[i]
			if ev.Comm != comm || int(ev.PID) != target.pid || (ev.TID == ev.PID) != (i == 0) || fmt.Sprintf("%#x", ev.Addr) != address {
				t.Errorf("event %d is %+v; want %s in process %d at %s", i, ev, comm, target.pid, address)
			}
		}
	})
	t.Run("without kernel types", func(t *testing.T) {
		events, _ := f.trace(Options{noTypes: true}, hits(hit))
		expect(t, events[:1], "call f a 77 <the thread pointer is not known> 0")
	})
}

func TestStrings(t *testing.T) {
	f := build(t, `
		static const char untouched[1 << 20] = {[600000] = 'o', 'k'};
		void f(const char *s) {}
		int main(void) {
			char *p = mmap(0, 11 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = p + 10 * 4096;
			munmap(end, 4096);
			memset(p, 'x', end - p);
			f(untouched + 600000), f(""), f(0), f(end), f(end - 3);
			end[-1] = 0;
			f(end - 1), f(end - 3), f(end - 32769), f(end - 32770);
		}`)
	events, _ := f.trace(Options{}, hits(f.hit("f", text(arg1, plan.MaxString))))
	long := "call f " + strings.Repeat("x", plan.MaxString)
	expect(t, events, "call f ok", "call f ", "call f <null pointer>", "call f <unreadable memory>", "call f xxx...",
		"call f ", "call f xx", long, long+"...")
}

func TestLargestSite(t *testing.T) {
	f := build(t, `
		char text[1 << 20];
		void f(const char *s) {}
		int main(void) { memset(text, 'y', sizeof text); f(text); }`)
	const each = plan.MaxSiteBytes / plan.MaxSiteReads
	var fetches []plan.Shape
	for i := range plan.MaxSiteReads {
		fetches = append(fetches, text(arg1.Plus(int64(i*1001)), each))
	}
	events, _ := f.trace(Options{Stacks: true}, hits(f.hit("f", fetches...)))
	expect(t, events, "call f"+strings.Repeat(" "+strings.Repeat("y", each)+"...", plan.MaxSiteReads))
}

func TestConditionsAreCounted(t *testing.T) {
	f := build(t, `
		void f(long n, const char *s) {}
		int main(void) { f(1, "/api/users"), f(2, "/health"), f(3, 0), f(4, 0), f(5, "/api/longer than the limit/users"); }`)
	hit := f.hit("f", integer(arg1))
	hit.Filter = plan.Or{A: plan.Glob{String: text(arg2, 16), Pattern: "/a?i/*s"}, B: equals(arg1, 4)}
	events, e := f.trace(Options{}, hits(hit))
	expect(t, events, "call f 1", "call f 4")
	if got := e.Counters(); got != (engine.Counters{Unknown: 2}) {
		t.Errorf("counters are %+v, want 2 unknown", got)
	}
}

func TestSitesShareAnInstruction(t *testing.T) {
	f := build(t, `
		asm(".text; .globl f; f: ret; .size f, 1");
		long f(long n, const char *s);
		int main(void) { f(1, "one"); }`)
	p := returns(f.call("f"), f.call("f"))
	p.Hits = []plan.Hit{f.hit("f", text(arg2, 8)), f.hit("f", text(arg2, 2))}
	for probe, start := range []*plan.Start{&p.Hits[1].Start, &p.Calls[1].Start, &p.Hits[0].Start, &p.Calls[0].Start} {
		start.Probe, start.Schema.Name = probe, fmt.Sprint("probe", probe)
	}
	for i := range p.Calls {
		p.Calls[i].Exits[0].Fetches = nil
	}
	events, _ := f.trace(Options{}, p)
	for i := range events {
		events[i].Flags = 0
	}
	expect(t, events, "call probe0 on...", "call probe1 1", "call probe2 one", "call probe3 1", "return probe3 1", "return probe1 1")
}

func TestGuardsAndRepeats(t *testing.T) {
	f := build(t, `
		asm(".text; .globl f, back; f: dec %rsi; back: jnz f; ret");
		void f(long n, long rounds);
		int main(void) { f(1, 1), f(2, 5), f(0, 2), f(3, 1); }`)
	const zeroFlag = 1 << 6
	hit, back := f.hit("f", integer(arg1), integer(arg2)), f.site("back")
	back.Guard = plan.Binary(plan.OpEq, plan.Binary(plan.OpAnd, plan.Reg(addr.RFLAGS), plan.Const(zeroFlag)), plan.Const(0))
	hit.Guard, hit.Repeats = arg1, []plan.Site{back}
	events, _ := f.trace(Options{}, hits(hit))
	expect(t, events, "call f 1 1", "call f 2 5", "call f 3 1")
}

func TestSemaphore(t *testing.T) {
	f := build(t, `
		__attribute__((section(".probes"))) volatile unsigned short enabled = 0;
		void f(long n) {}
		int main(void) { f(enabled); await(); printf("%d", enabled); }`)
	hit := f.hit("f", integer(arg1))
	hit.Kind, hit.Semaphore = event.USDT, f.site("enabled").At
	eachAttachment(t, func(t *testing.T, o Options) {
		e, target := open(t, o), f.launch()
		f.arm(e, hits(hit), target.pid)
		target.resume()
		target.await()
		expect(t, collectAll(t, e), "usdt f 1")
		if out := target.finish(); out != "0" {
			t.Errorf("the semaphore is %s after detaching", out)
		}
	})
}

func TestStacks(t *testing.T) {
	f := build(t, `
		long f(long caller) { return 0; }
		long g(long depth) {
			volatile char room[1000];
			if (depth) return g(depth - 1);
			asm volatile("lea 1f(%%rip), %%rdi; call f; 1:" ::: "rax", "rdi", "memory");
			return 0;
		}
		void *thread(void *_) { g(0); return 0; }
		void coroutine(void) { g(0); }
		int main(void) {
			pthread_t t;
			ucontext_t here, there;
			g(0), g(30), g(100);
			pthread_create(&t, 0, thread, 0);
			pthread_join(t, 0);
			getcontext(&there);
			there.uc_link = &here;
			there.uc_stack.ss_sp = mmap(0, 17 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
			there.uc_stack.ss_size = 16 * 4096;
			mprotect(there.uc_stack.ss_sp + 16 * 4096, 4096, PROT_NONE);
			makecontext(&there, coroutine, 0);
			swapcontext(&here, &there);
		}`)
	sizes := [][2]int{{1000, 5000}, {31000, 38000}, {64 << 10, 64 << 10}, {1000, 5000}, {1000, 2000}}
	for name, p := range map[string]*plan.Plan{
		"hit": hits(f.hit("f", integer(arg1))), "return": returns(f.call("f")), "fast return": returns(fast(f.call("f"))),
	} {
		events, _ := f.trace(Options{Stacks: true}, p)
		seen := 0
		for _, ev := range events {
			if ev.Flags&event.Hidden != 0 {
				continue
			}
			caller, _ := value.Next(ev.Data)
			thread, size := ev.Thread, sizes[seen]
			if n := len(thread.Memory); n < size[0] || n > size[1]+8 {
				t.Fatalf("%s %d: %d bytes of stack, want from %d to %d", name, seen, n, size[0], size[1])
			}
			if top := binary.LittleEndian.Uint64(thread.Memory); top != caller.Num || thread.Regs[addr.RIP] != uint64(ev.Addr) {
				t.Errorf("%s %d: at %#x, returning to %#x; want %#x and %#x", name, seen, thread.Regs[addr.RIP], top, ev.Addr, caller.Num)
			}
			if thread.Valid != 1<<17-1 || thread.Regs[addr.RSP]%16 != 8 || thread.Regs[addr.RBP]-thread.Regs[addr.RSP] > 1100 {
				t.Errorf("%s %d: registers %x, valid %b", name, seen, thread.Regs, thread.Valid)
			}
			seen++
		}
		if seen != len(sizes) {
			t.Errorf("%s: %d events, want %d", name, seen, len(sizes))
		}
	}
}
