package uprobe

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestDeadMainThread(t *testing.T) {
	f := build(t, `
		void f(long n) {}
		void *work(void *first) { pthread_join((pthread_t)first, 0); await(); f(getpid()); return 0; }
		int main(void) { pthread_t t; pthread_create(&t, 0, work, (void *)pthread_self()); pthread_exit(0); }`)
	eachAttachment(t, func(t *testing.T, o Options) {
		e := open(t, o)
		program := must(e.Load(hits(f.hit("f", integer(arg1)))))
		var targets []*target
		for i := range 4 {
			p := f.launch()
			p.resume()
			p.await()
			if targets = append(targets, p); i > 0 {
				check(t, program.AttachFiltered(f.path, p.pid))
			}
		}
		e.Exited(targets[2].pid)
		for _, p := range targets {
			p.finish()
		}
		expect(t, collectAll(t, e), fmt.Sprint("call f ", targets[1].pid), fmt.Sprint("call f ", targets[3].pid))
	})
}

func TestDetach(t *testing.T) {
	f := build(t, `
		void f(long n) {}
		int main(void) { f(1); await(); f(2); printf("%#x", *(unsigned char *)f); }`)
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	eachAttachment(t, func(t *testing.T, o Options) {
		before := descriptors()
		e, target := open(t, o), f.launch()
		program := f.arm(e, hits(f.hit("f", integer(arg1))), target.pid)
		target.resume()
		target.await()
		program.Detach(target.pid)
		if first := target.finish(); first != "0x55" {
			t.Errorf("the function starts with %s, not its push", first)
		}
		if err := program.Attach(f.path, target.pid); !errors.Is(err, unix.ESRCH) {
			t.Errorf("attaching to a process that is gone: %v", err)
		}
		expect(t, collectAll(t, e), "call f 1")
		if err := program.Attach(f.path, 0); !errors.Is(err, errDetached) {
			t.Errorf("attaching after DetachAll: %v", err)
		}
		check(t, e.Close())
		if after := descriptors(); after != before {
			t.Errorf("%d descriptors before, and %d after", before, after)
		}
	})
}

func TestAttachErrors(t *testing.T) {
	f := build(t, `asm(".text; .globl f; f: lock incl (%rdi); .fill 300, 1, 0x90"); int main(void) {}`)
	e, target := open(t, Options{perfEvents: true}), f.launch()
	many := hits()
	for i := range MaxPerfEvents + 1 {
		hit := f.hit("f")
		hit.At += addr.Offset(3 + i)
		many.Hits = append(many.Hits, hit)
	}
	for want, p := range map[string]*plan.Plan{"cannot probe one of the instructions": hits(f.hit("f")), "sets at most 256": many} {
		if err := must(e.Load(p)).Attach(f.path, target.pid); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	target.finish()
}

// The test runs itself again as the first process of a namespace, and traces a
// process in that namespace and one in a namespace below it.
func TestPIDNamespaces(t *testing.T) {
	testprog.NeedRoot(t)
	if os.Getpid() != 1 {
		testprog.NewDir(t, nil).Must("unshare", "--pid", "--fork", "--mount-proc", must(os.Executable()), "-test.run=^TestPIDNamespaces$")
		return
	}
	f := build(t, `
		void f(long n) {}
		void *work(void *_) { f(gettid()); await(); return 0; }
		int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }`)
	for _, flags := range []uintptr{0, syscall.CLONE_NEWPID} {
		f.clone = flags
		e, target := open(t, Options{}), f.launch()
		f.arm(e, hits(f.hit("f", integer(arg1))), target.pid)
		target.resume()
		target.await()
		ev := collectAll(t, e)[0]
		_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", ev.PID, ev.TID))
		if own, _ := numbers(ev); err != nil || int(ev.PID) != target.pid || ev.TID == ev.PID || (own == uint64(ev.TID)) != (flags == 0) {
			t.Errorf("flags %#x: event of %d/%d in process %d, thread %d to itself: %v", flags, ev.PID, ev.TID, target.pid, own, err)
		}
		target.finish()
	}
}

func TestHold(t *testing.T) {
	f := build(t, `
		void f(long n) {}
		int main(void) { f(1), await(), f(2), await(); }`)
	e, target := open(t, Options{}), f.launch()
	watch := lower.Watch{Site: f.site("f"), Tag: 7, Hold: true}
	watch.Site.Fetches = []plan.Shape{integer(arg1)}
	check(t, must(e.LoadWatches(addr.AMD64, []lower.Watch{watch})).Attach(f.path, target.pid))
	notice := func(n uint64) engine.Notice {
		t.Helper()
		target.resume()
		all := e.Notices()
		for ; len(all) == 0; all = e.Notices() {
			check(t, e.WaitNotices())
		}
		if got := all[0]; len(all) != 1 || got.Tag != 7 || int(got.TID) != target.pid || got.Values[0] != n || !got.Held {
			t.Fatalf("notices are %+v; want %d", all, n)
		}
		return all[0]
	}
	first := notice(1)
	time.Sleep(50 * time.Millisecond)
	if !e.Resume(first) {
		t.Error("the thread did not wait")
	}
	target.await()

	done := e.mayBlock()
	second := notice(2)
	target.await()
	if done(); e.Resume(second) {
		t.Error("a thread that gave up counts as waiting")
	}
	target.finish()
	if events := collectAll(t, e); len(events) != 0 {
		t.Errorf("watches gave events: %+v", events)
	}
}

func TestFillingRingWakesTheReader(t *testing.T) {
	f := build(t, `void f(void) {} int main(void) { await(); for (int i = 0; i < 200; i++) f(); }`)
	e, target := open(t, Options{RingBytes: 64 << 10}), f.launch()
	f.arm(e, hits(f.hit("f")), target.pid)
	target.resume()
	target.await()
	time.AfterFunc(10*time.Millisecond, target.resume)
	for !e.Next(new(event.Event), 1<<62) {
		must(e.Poll(time.Hour))
	}
	check(t, target.cmd.Wait())
}
