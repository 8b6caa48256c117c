package stream

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// forged is a reader of memory that the test writes, as if the recording had
// begun a second ago.
type forged struct {
	*Reader
	chunks, streams uint32
}

func forge(t *testing.T, o Options) *forged {
	memory, err := unix.Mmap(-1, 0, int(unsafe.Sizeof(layout.Shared{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testprog.Check(t, err)
	o.Epoch = monotonic() - 1e9
	f := &forged{Reader: New((*layout.Shared)(unsafe.Pointer(&memory[0])), new(layout.Settings), o)}
	*f.clock = clock{origin: uint64(o.Epoch), epoch: o.Epoch}
	f.timeline, f.horizon, f.floor = timeline{}, 0, 0
	t.Cleanup(func() {
		f.Close()
		testprog.Check(t, unix.Munmap(memory))
	})
	return f
}

func (f *forged) addStream(words []uint64) {
	s := &f.memory.Stream[f.streams]
	f.memory.Control.StreamTaken[0] |= 1 << f.streams
	f.streams++
	*s = layout.Stream{Ready: 1, First: f.chunks, PID: uint32(os.Getpid()), TID: f.streams, Life: 1}
	for part := range slices.Chunk(words, lastWord) {
		copy(f.memory.Pool[f.chunks][:], part)
		f.memory.Pool[f.chunks][lastWord] = uint64(f.chunks + 1)
		f.chunks++
	}
	s.Count = uint32(len(words) + (len(words)-1)/lastWord)
}

// all reads to the end, and checks that time never steps back.
func (f *forged) all(t *testing.T) (events []event.Event) {
	f.Stop()
	for range 2 {
		upTo, _ := f.Poll(0)
		for e := (event.Event{}); f.Next(&e, upTo); {
			if e.Kind != event.Batch {
				events = append(events, e)
				continue
			}
			for _, s := range e.Calls.List {
				events = append(events, event.Event{})
				event.Expand(&events[len(events)-1], &e, s)
			}
		}
	}
	if !slices.IsSortedFunc(events, func(a, b event.Event) int { return int(a.Time - b.Time) }) {
		t.Error("the events are out of order")
	}
	return events
}

func entry(function addr.Runtime, ticks uint64) uint64 {
	return uint64(function)<<16 | ticks&entryTimeMask<<1 | 1
}

func TestThreadsMergeInTimeOrderWithAndWithoutRuns(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	var (
		streams [3][]uint64
		open    [3][]event.Event
		latest  [3]uint64
		want    []event.Event
	)
	for now, who := uint64(1), 0; len(want) < 30_000; now += 1 + r.Uint64N(50) {
		if r.IntN(10) == 0 {
			who, now = r.IntN(len(streams)), now+r.Uint64N(1<<r.IntN(17))
		}
		e := event.Event{Kind: event.Call, Flags: event.Paired, PID: int32(os.Getpid()), TID: int32(who + 1), Schema: callSchema}
		if top := len(open[who]) - 1; top >= 0 && r.IntN(2) == 0 {
			e, open[who] = open[who][top], open[who][:top]
			e.Kind, e.Duration = event.Return, time.Duration(event.Time(now)-e.Time)
			streams[who] = append(streams[who], now<<8|layout.TagExit)
		} else {
			if now-latest[who] > entryTimeMask {
				streams[who] = append(streams[who], now<<8|layout.TagTime)
			}
			e.Addr, e.Time = addr.Runtime(0x401000+16*r.IntN(5000)), event.Time(now)
			streams[who], open[who] = append(streams[who], entry(e.Addr, now)), append(open[who], e)
		}
		e.Time, latest[who] = event.Time(now), now
		want = append(want, e)
	}
	for _, runs := range []bool{false, true} {
		f := forge(t, Options{Batches: runs})
		for _, words := range streams {
			f.addStream(words)
		}
		if got := f.all(t); !slices.EqualFunc(got, want, func(a, b event.Event) bool { return reflect.DeepEqual(a, b) }) {
			t.Errorf("with runs %v, of %d events:\n%.2000s", runs, len(got), cmp.Diff(want[:min(len(got), 100)], got[:min(len(got), 100)]))
		}
	}
}

func TestTimelineFollowsAClockThatIsAdjusted(t *testing.T) {
	l := timeline{later: []reading{{3000, 1000}, {5000, 2000}, {1<<40 + 5000, 1<<39 + 2000}}}
	for _, want := range []reading{{1500, 500}, {4000, 1500}, {5000, 2000}, {1<<39 + 5000, 1<<38 + 2000}} {
		l.reach(want.ticks)
		if got := l.at(want.ticks); got < want.time-1 || got > want.time {
			t.Errorf("%d ticks are %d ns, want %d", want.ticks, got, want.time)
		}
	}
}

func FuzzSharedMemory(f *testing.F) {
	encode := func(parts ...any) (data []byte) {
		for _, part := range parts {
			data, _ = binary.Append(data, binary.LittleEndian, part)
		}
		return data
	}
	calls := encode([]uint64{
		entry(0x1000, 5), 9<<8 | layout.TagSite, entry(0x2000, 6), 7<<8 | layout.TagUnwind, 4<<8 | layout.TagLost,
		layout.TagKeep, 0x1000<<8 | layout.TagReopen, 9<<8 | layout.TagExit,
	})
	records := encode([]uint64{5<<8 | layout.TagRecord, 5 << 32, 0x1000, 0x2000, 0x2000, 8<<32 | 8, 42})
	notices := encode(
		layout.Message{State: layout.StateNotice, Kind: layout.NoticeForked, Life: 2, PID: 1 << 30, TID: 1, Args: [5]uint64{1}},
		layout.Message{State: layout.StateNotice, Kind: layout.NoticeCode, Life: 2, PID: 1 << 30, Args: [5]uint64{0x1000, 0x1000, 5}})
	f.Add(calls, records, notices, []byte{}, true)
	f.Add(calls, records, notices, encode(layout.Stream{Ready: 1, Count: 1 << 20, PID: 1, TID: 1, Keep: 1}), false)
	word := plan.Load(plan.Reg(addr.RDI), 8)
	hit := plan.Hit{Kind: event.Call}
	hit.Schema, hit.Fetches = &event.Schema{Fields: make([]event.Field, 1)}, []plan.Shape{plan.Number{X: word}}
	code, err := lower.Compile(&plan.Plan{Arch: addr.AMD64, Hits: []plan.Hit{hit}}, lower.Options{})
	testprog.Check(f, err)
	f.Fuzz(func(t *testing.T, calls, records, notices, stream []byte, runs bool) {
		x := forge(t, Options{Loader: true, Batches: runs, Stacks: !runs})
		x.Register(code)
		for _, data := range [][]byte{calls, records} {
			words := make([]uint64, 1+len(data)/8)
			_, _ = binary.Decode(data, binary.LittleEndian, words[:len(data)/8])
			x.addStream(words[:max(1, len(data)/8)])
		}
		x.memory.Control.MessageTaken[0] = 1<<8 - 1
		_, _ = binary.Decode(notices, binary.LittleEndian, x.memory.Message[:min(8, len(notices)/binary.Size(layout.Message{}))])
		_, _ = binary.Decode(stream, binary.LittleEndian, &x.memory.Stream[0])
		x.memory.Stream[0].PID = uint32(os.Getpid())
		for _, e := range x.all(t) {
			if e.Duration < 0 || e.Kind.HasSchema() && e.Schema == nil || (e.Kind == event.Map || e.Kind == event.Unmap) && e.Mapping == nil {
				t.Fatalf("a bad event: %+v", e)
			}
		}
	})
}
