package uprobe

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

func visible(events []event.Event, kind event.Kind) (all []event.Event) {
	for _, ev := range events {
		if ev.Kind == kind && ev.Flags&event.Hidden == 0 {
			all = append(all, ev)
		}
	}
	return all
}

func numbers(ev event.Event) (first, second uint64) {
	a, rest := value.Next(ev.Data)
	b, _ := value.Next(rest)
	return a.Num, b.Num
}

func TestReturn(t *testing.T) {
	f := build(t, `
		long global = 9;
		long f(long n, long *out) { *out = n * 100; usleep(n * 1000); global++; return -n; }
		int main(void) { long out = 1; f(2, &out), f(30, &out); }`)
	call := f.call("f")
	call.Fetches = append(call.Fetches, integer(plan.Load(arg2, 8)), nil, nil)
	call.Exits[0].Fetches = append(call.Exits[0].Fetches, nil,
		integer(plan.Load(plan.AtEntry(arg2), 8)), integer(plan.Load(plan.Address(f.site("global").Linked), 8)))
	eachAttachment(t, func(t *testing.T, o Options) {
		for _, call := range []plan.Call{call, fast(call)} {
			events, _ := f.trace(o, returns(call))
			expect(t, events, "return f 2 -2 1 200 10", "return f 30 -30 200 3000 11")
			entry, exit := events[2], events[3]
			if entry.Kind != event.Call || entry.Flags != event.Hidden|event.Paired || exit.Flags != event.Paired ||
				exit.Duration < 30*time.Millisecond || exit.Time-event.Time(exit.Duration) != entry.Time || exit.Addr != entry.Addr {
				t.Errorf("fast=%v: the pair is\n%+v\n%+v", call.ReturnProbe, entry, exit)
			}
		}
	})
}

func TestReturnFilters(t *testing.T) {
	f := build(t, `
		long f(long n, const char *s) { if (n == 6) usleep(300000); return n * 10; }
		int main(void) { f(1, "a"), f(2, "b"), f(3, "a"), f(4, "b"), f(5, 0), f(6, "b"); }`)
	call := f.call("f")
	call.Filter = plan.Not{A: equals(arg1, 3)}
	slow := plan.NonZero{X: plan.Binary(plan.OpLeU, plan.Const(3e8), &plan.Expr{Op: plan.OpDuration})}
	call.Exits[0].Filter = plan.Or{A: plan.Or{A: plan.Earlier{A: plan.Compare{String: text(arg2, 0), Text: "a"}}, B: equals(result, 40)}, B: slow}
	events, e := f.trace(Options{}, returns(call))
	expect(t, events, "return f 1 10", "return f 4 40", "return f 6 60")
	if len(events) != 3 || events[0].Flags != 0 || e.Counters() != (engine.Counters{Unknown: 1}) || e.decoder.OpenCalls() != 0 {
		t.Errorf("%d events, flags %b, counters %+v, %d open calls", len(events), events[0].Flags, e.Counters(), e.decoder.OpenCalls())
	}
}

func TestTailCalls(t *testing.T) {
	f := build(t, `
		asm(".text; .globl a, b; a: inc %rdi; jmp b; b: inc %rdi; jmp c");
		long a(long), b(long);
		long c(long n) { return n * 2; }
		int main(void) { a(10), b(20), c(30); }`)
	b, a, c := f.call("b", "c"), f.call("a", "c"), f.call("c")
	a.Probe, c.Probe = 1, 2
	events, _ := f.trace(Options{}, returns(b, a, c))
	want := []string{"return c 12 24", "return b 11 24", "return a 10 24", "return c 21 42", "return b 20 42", "return c 30 60"}
	expect(t, events, want...)
	events, _ = f.trace(Options{}, returns(fast(b), fast(a), fast(c)))
	expect(t, events, want...)
	events, _ = f.trace(Options{}, returns(a))
	expect(t, events, "return a 10 24")
}

func TestDeepRecursion(t *testing.T) {
	f := build(t, `
		long f(long n) { return n ? f(n - 1) + 2 : 0; }
		int main(void) { f(9999); }`)
	events, _ := f.trace(Options{}, returns(f.call("f")))
	var want []string
	for n := range 10000 {
		want = append(want, fmt.Sprint("return f ", n, 2*n))
	}
	expect(t, events, want...)

	events, e := f.trace(Options{}, returns(fast(f.call("f"))))
	if seen, c := len(visible(events, event.Return)), e.Counters(); seen != engine.MaxReturnProbeDepth || c != (engine.Counters{Lost: 10000 - engine.MaxReturnProbeDepth}) {
		t.Errorf("with the kernel's return probe: %d returns and %+v", seen, c)
	}
}

func TestUnwinding(t *testing.T) {
	f := build(t, `
		jmp_buf out;
		long f(long n) { if (n % 10 > 1) f(n - 1); else if (n % 10) longjmp(out, 1); return n; }
		long outer(long n) { if (!setjmp(out)) f(n); return n; }
		int main(void) {
			outer(3);
			for (volatile long n = 11; n < 70; n += 19) if (!setjmp(out)) f(n); // 11, 30, 49 and 68, from one call site
		}`)
	call := f.call("f")
	call.Filter = plan.NonZero{X: plan.Binary(plan.OpLtU, arg1, plan.Const(42))}
	events, e := f.trace(Options{}, returns(call, f.call("outer")))
	expect(t, events, "unwound f 1", "unwound f 2", "unwound f 3", "return outer 3 3", "unwound f 11", "return f 30 30")
	if got := e.Counters(); got != (engine.Counters{Unwound: 4}) {
		t.Errorf("counters are %+v", got)
	}
}

func TestRejectedCallIsNotPairedWithAnUnwoundOne(t *testing.T) {
	f := build(t, `
		jmp_buf out;
		long f(long n) { if (n == 1) longjmp(out, 1); return n; }
		int main(void) { for (volatile long n = 1; n <= 3; n++) if (!setjmp(out)) f(n); }`)
	call := f.call("f")
	call.Filter = plan.Not{A: equals(arg1, 2)}
	events, _ := f.trace(Options{}, returns(call))
	expect(t, events, "unwound f 1", "return f 3 3")
}

func TestOtherStacks(t *testing.T) {
	f := build(t, `
		ucontext_t home, co[2];
		long f(long n) {
			if (n < 2) swapcontext(&co[n], &home);
			if (n == 2) raise(SIGUSR1);
			return n + 100;
		}
		long resume(long n) { swapcontext(&home, &co[n]); return n; }
		void handler(int _) { f(3); }
		int main(void) {
			static char stacks[2][16384];
			char signals[8192];
			for (long n = 0; n < 2; n++) {
				getcontext(&co[n]);
				co[n].uc_stack = (stack_t){.ss_sp = stacks[n], .ss_size = sizeof stacks[n]};
				co[n].uc_link = &home;
				makecontext(&co[n], (void (*)(void))f, 1, n);
			}
			resume(0), resume(1), resume(1), resume(0);
			sigaltstack(&(stack_t){.ss_sp = signals, .ss_size = sizeof signals}, 0);
			sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
			f(2);
		}`)
	events, _ := f.trace(Options{}, returns(f.call("f"), f.call("resume")))
	expect(t, events, "return resume 0 0", "return resume 1 1", "return f 1 101", "return resume 1 1", "return f 0 100",
		"return resume 0 0", "return f 3 103", "return f 2 102")
}

// A goroutine may return on another thread, and its frames are relative.
func TestTasksTakeThePlaceOfThreads(t *testing.T) {
	f := build(t, `
		void enter(long n, long task, long frame) {}
		void leave(long n, long task, long frame) {}
		void *other(void *_) { leave(0, 8, -16), leave(0, 7, -16); return 0; }
		int main(void) {
			pthread_t t;
			enter(1, 7, -16), enter(2, 7, -900000), enter(3, 8, -16);
			pthread_create(&t, 0, other, 0);
			pthread_join(t, 0);
		}`)
	at := plan.Position{Frame: arg3, Caller: plan.Const(0)}
	call := plan.Call{Start: f.start("enter", []plan.Shape{integer(arg1)}), Position: at, Exits: []plan.Exit{{Site: f.site("leave"), Position: at}}}
	call.Task, call.Exits[0].Task = arg2, arg2
	events, _ := f.trace(Options{}, returns(call))
	expect(t, events, "return enter 3", "unwound enter 2", "return enter 1")
	if first, last := events[0], events[len(events)-1]; last.Goroutine != 7 || first.Goroutine != 7 || last.TID == first.TID {
		t.Errorf("the call began as %+v and ended as %+v", first, last)
	}
}

func TestForkedChildIsSilentAboutItsParentsCalls(t *testing.T) {
	f := build(t, `
		long f(long n) { if (n == 1 && fork()) { wait(0); return 1; } return 0; }
		int main(void) { if (!f(1)) f(2); }`)
	for _, call := range []plan.Call{f.call("f"), fast(f.call("f"))} {
		e, target := open(t, Options{}), f.launch()
		f.arm(e, returns(call), 0)
		target.finish()
		expect(t, collectAll(t, e), "return f 2 0", "return f 1 1")
	}
}

func TestDeadThreadsLeaveNoState(t *testing.T) {
	f := build(t, `
		long f(long n) { if (n) f(n - 1); pthread_exit(0); return 0; }
		int main(void) {
			for (int i = 0; i < 300; i++) {
				pthread_t t;
				pthread_create(&t, 0, (void *(*)(void *))f, (void *)49);
				pthread_join(t, 0);
			}
		}`)
	e, target := open(t, Options{}), f.launch()
	program := f.arm(e, returns(f.call("f")), target.pid)
	target.finish()
	var events []event.Event
	for range 10 {
		events = append(events, collect(t, e, e.now())...)
	}
	expect(t, events)
	kept := 0
	for all := program.owned[1].(callState).Iterate(); all.Next(new(lower.StateKey), new([]byte)); {
		kept++
	}
	if len(events) != 15000 || kept > 8192 || e.decoder.OpenCalls() > 4096 {
		t.Errorf("of %d calls, %d are still in the kernel and %d here", len(events), kept, e.decoder.OpenCalls())
	}
}

func TestEveryCallIsSeenOrCountedAsLost(t *testing.T) {
	const threads, each = 16, 5000
	f := build(t, fmt.Sprintf(`
		long f(long n) { return ~n; }
		void *work(void *_) { for (long n = 0; n < %d; n++) f(n); return 0; }
		int main(void) {
			pthread_t t[%d];
			for (int i = 0; i < sizeof t / sizeof *t; i++) pthread_create(&t[i], 0, work, 0);
			for (int i = 0; i < sizeof t / sizeof *t; i++) pthread_join(t[i], 0);
			await();
			f(-1);
		}`, each, threads))
	hit := f.hit("f", integer(arg1), integer(plan.Binary(plan.OpXor, arg1, plan.Const(math.MaxUint64))))
	for p, kind := range map[*plan.Plan]event.Kind{hits(hit): event.Call, returns(f.call("f")): event.Return, returns(fast(f.call("f"))): event.Return} {
		e, target := open(t, Options{RingBytes: 16 << 10}), f.launch()
		f.arm(e, p, target.pid)
		target.resume()
		var events []event.Event
		for range 20 { // a slow reader, and then none
			time.Sleep(3 * time.Millisecond)
			events = append(events, collect(t, e, e.now())...)
		}
		target.await()
		events = append(events, collect(t, e, e.now())...)
		target.finish()
		events = append(events, collectAll(t, e)...)

		var lost uint64
		for _, ev := range visible(events, event.Lost) {
			lost += ev.Count
		}
		seen, last := visible(events, kind), map[int32]uint64{}
		for _, ev := range seen {
			n, inverse := numbers(ev)
			if inverse != ^n || n < last[ev.TID] {
				t.Fatalf("%s follows %d in its thread", describe(ev), last[ev.TID])
			}
			last[ev.TID] = n
		}
		if lost == 0 || uint64(len(seen))+lost != threads*each+1 || e.Counters() != (engine.Counters{Lost: lost}) {
			t.Errorf("%s: %d seen and %d lost of %d; counters %+v", kind, len(seen), lost, threads*each+1, e.Counters())
		}
		if n, _ := numbers(events[len(events)-1]); int64(n) != -1 {
			t.Errorf("%s: the last event is %s, not the call after the losses", kind, describe(events[len(events)-1]))
		}
	}
}
