package stress_test

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// traceOnce traces one answer, and returns what the output adds up to.
func (r *rig) traceOnce(flags string, visit func(*event)) tally {
	r.t.Helper()
	sonde := r.launch(strings.Fields("trace --json -o events " + flags)...)
	r.ask(sonde)
	notes := r.finish(sonde, exitStatus)
	n := r.countFile("events", visit)
	r.balance(n, notes, 1)
	if n.seen == 0 {
		r.t.Errorf("%s: every event was lost", flags)
	}
	return n
}

func (r *rig) checkResult(e *event) {
	if v := e.Values; e.Kind == "return" && v.Result != v.N+v.Levels {
		r.t.Fatalf("a return has another call's values: %+v", e)
	}
}

func TestSixtyFourThreads(t *testing.T) {
	r := newRig(t, "calls", "64", strconv.Itoa(300**scale), "1")
	for _, flags := range []string{"work", "work%return", "--fast-returns work%return", "-s work"} {
		next := map[int]int{}
		n := r.traceOnce(flags, func(e *event) {
			r.checkResult(e)
			if e.Values.N < next[e.TID] || e.Stack != nil && e.Stack[1].Function != "run" {
				t.Fatalf("%s: after call %d comes %+v", flags, next[e.TID]-1, e)
			}
			next[e.TID] = e.Values.N + 1
		})
		if n.lost == 0 && len(next) != 64 {
			t.Errorf("%s: events of %d threads", flags, len(next))
		}
	}
}

func TestDeepRecursion(t *testing.T) {
	r := newRig(t, "calls", "2", strconv.Itoa(*scale), "10000")
	if n := r.traceOnce("work%return", r.checkResult); *scale == 1 && n.lost > 0 { // They all fit in the ring.
		t.Errorf("got %+v", n)
	}
	// The kernel keeps 64 return probes for a thread.
	if n := r.traceOnce("--fast-returns work%return", r.checkResult); *scale == 1 && n.seen != 2*64 {
		t.Errorf("with fast returns, got %+v", n)
	}
	r.calls /= 10000
	r.Write("probes", "work if levels == 1")
	r.traceOnce("-s --probes probes", func(e *event) {
		if len(e.Stack) < 100 || e.Stack[99].Function != "work" {
			t.Fatalf("the stack at the bottom is %v", e.Stack)
		}
	})
}

func TestStorm(t *testing.T) {
	r := newRig(t, "storm", "20")
	for _, flags := range []string{"work(n) *:plugin(n)", "-s work%return ./liba.so:plugin%return libb:plugin%return"} {
		sonde := r.launch(strings.Fields("record " + flags)...)
		for range *scale {
			r.ask(sonde)
		}
		testprog.Eventually(t, "the links of ended processes to be closed", func() bool {
			open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", sonde.PID))
			return len(open) < 110+2*runtime.NumCPU() // About 90 stay open at any scale, and a few more for a parent that was promoted.
		})
		held := objects(sonde.PID)
		notes := r.finish(sonde, exitStatus)
		r.freed(held)
		r.balance(r.count(strings.NewReader(r.Must(r.sonde, "report", "--json", "trace.sonde")), func(e *event) {
			if e.Stack != nil && (len(e.Stack) < 2 || e.Stack[1].Function == "") {
				t.Fatalf("a stack has no names: %+v", e)
			}
		}), notes, *scale)
	}
}

// With no hold, calls may be missed, but never doubled, and the summary must say so.
func TestStormWithNoHold(t *testing.T) {
	r := newRig(t, "storm", strconv.Itoa(20**scale))
	target := r.serving()
	sonde := r.attach(target, "trace", "--json", "-o", "events", "work%return", "*:plugin")
	sonde.AwaitNote("sonde: tracing")
	r.ask(target)
	r.finish(target, exitStatus)
	notes := r.finish(sonde, 0)
	n := r.countFile("events", nil)
	if missed := r.calls - n.seen - n.lost; missed < 0 || missed > 0 && missed > 2*number(t, `(\d+) armed late`, notes)+20**scale*2 {
		t.Errorf("%d calls gave %+v\n%s", r.calls, n, notes)
	}
}
