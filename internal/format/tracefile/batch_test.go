package tracefile

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// mixedCalls returns the calls of three threads in two processes, with pauses of
// every size and now and then an event that no batch can hold.
func mixedCalls(r *rand.Rand, n int) (events []event.Event) {
	pool := calls(n)
	threads := [][]event.Event{pool, pool, pool}
	open := make([][]event.Time, len(threads))
	for who, now := 0, event.Time(0); len(threads[who]) > 0; {
		if now += event.Time(r.IntN(200)); r.IntN(5000) == 0 {
			now += 1 << r.IntN(34)
		}
		e := threads[who][0]
		e.Time, e.PID, e.TID, threads[who] = now, int32(7+who/2), int32(7+who), threads[who][1:]
		if top := len(open[who]) - 1; e.Kind == event.Return {
			e.Duration, open[who] = time.Duration(now-open[who][top]), open[who][:top]
		} else {
			open[who] = append(open[who], now)
		}
		if r.IntN(3000) == 0 {
			e.Data = []byte{3, 1}
		}
		if events = append(events, e); r.IntN(20) == 0 {
			who = r.IntN(len(threads))
		}
	}
	return events
}

// collector keeps what it is given.
type collector []event.Event

func (c *collector) Write(e *event.Event) error {
	*c = append(*c, *e)
	(*c)[len(*c)-1].Data = slices.Clone(e.Data)
	return nil
}

func (*collector) Close() error { return nil }

// copyBatches copies a trace in batches, and returns how many events those held.
func copyBatches(t *testing.T, w event.Writer, file []byte) (inBatches int) {
	r, err := NewReader(bytes.NewReader(file))
	testprog.Check(t, err)
	r.AllowBatches()
	for e := (event.Event{}); r.Read(&e) == nil; {
		if e.Kind == event.Batch {
			inBatches += len(e.Calls.List)
			testprog.Check(t, event.WriteBatch(w, &e))
		} else {
			testprog.Check(t, w.Write(&e))
		}
	}
	testprog.Check(t, w.Close())
	return inBatches
}

func TestBatchesHoldTheSameEvents(t *testing.T) {
	want := mixedCalls(rand.New(rand.NewPCG(1, 0)), 40_000)
	file := encode(t, want)
	check := func(what string, got []event.Event) {
		same := func(a, b event.Event) bool {
			return a.Kind == b.Kind && a.Flags == b.Flags && a.Time == b.Time && a.Duration == b.Duration && a.PID == b.PID &&
				a.TID == b.TID && a.Comm == b.Comm && a.Addr == b.Addr && a.Schema.Line == b.Schema.Line && bytes.Equal(a.Data, b.Data)
		}
		if !slices.EqualFunc(got, want, same) {
			t.Errorf("%s gave other events: %d for %d", what, len(got), len(want))
		}
	}
	var read collector
	if inBatches := copyBatches(t, &read, file); inBatches < len(want)*9/10 {
		t.Errorf("only %d of %d events came in batches", inBatches, len(want))
	}
	check("reading batches", read)

	var copied bytes.Buffer
	w, err := NewWriter(&copied, &info)
	testprog.Check(t, err)
	copyBatches(t, w, file)
	check("writing batches", mustDecode(t, copied.Bytes()))
}
