package tracefile

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
)

const second = event.Time(time.Second)

var (
	info = event.Info{
		Format: "sonde", Host: "build", Kernel: "6.1.0", Arch: addr.AMD64, Start: time.Unix(1_700_000_000, 5),
		Command: []string{"./srv", "-v"}, Probes: []string{"handle%return(id)"},
	}
	schema = &event.Schema{
		Name: "h", Function: "handle", InlinedIn: "main", CallFile: "/src/main.c", CallLine: 30, File: "/src/srv.c", Line: 19,
		Object: "/srv/srv", BuildID: "\x8b\x39", Offset: 0x1280, ByAddress: true,
		Fields: []event.Field{{Name: "id", Type: "int", Class: event.Signed, Result: true}},
	}
	stack = &event.Stack{Cut: "no unwind information", Frames: []event.Frame{
		{
			Function: "handle", Mangled: "_Z6handlei", File: "/src/srv.c", Line: 19, Column: 2, Inlined: true,
			Address: 0x5280, IsReturn: true, Object: "/srv/srv", BuildID: "\x8b\x39", Offset: 0x1280,
		},
		{Address: 0xffffffff81000000},
	}}
	mapping = &event.Mapping{
		Start: 0x5000, End: 0x6000, Offset: 0x1000, Perms: event.Readable | event.Executable, Path: "/srv/srv", Deleted: true,
		BuildID: "\x8b\x39", Major: 259, Minor: 3, Inode: 77, WholeObject: true, Bias: 0x4000, DebugLink: "srv.debug", DebugCRC: 9,
	}
)

// story has three chunks, with 2, 2 and 1 visible events.
func story() []event.Event {
	id := func(n int64) []byte { return value.AppendNumber(nil, value.Int, uint64(n)) }
	return []event.Event{
		{Kind: event.Map, Flags: event.Snapshot, PID: 7, Mapping: mapping},
		{Kind: event.Call, Flags: event.Paired, Time: 100, PID: 7, TID: 8, Comm: "srv", Addr: 0x5280, Schema: schema},
		{Kind: event.Return, Flags: event.Paired, Time: 150, Duration: 50, PID: 7, TID: 8, Comm: "srv", Addr: 0x5280, Schema: schema},
		{Kind: event.Fork, Time: 2 * second, PID: 9, Parent: 7},
		{Kind: event.Return, Time: 2*second + 1, Duration: 900, PID: 9, TID: 9, Goroutine: 3, Schema: schema, Data: id(-2), Stack: stack},
		{Kind: event.Sample, Time: 2*second + 2, Count: 4000, PID: 9, TID: 9, Schema: schema, Stack: stack},
		{Kind: event.Note, Time: 4 * second, Text: "the snapshot is cut"},
		{Kind: event.Line, Time: 4*second + 1, PID: 7, TID: 8, Schema: schema, Data: id(5), Stack: stack},
		{Kind: event.Exit, Time: 4*second + 2, PID: 7},
	}
}

func encode(t testing.TB, events []event.Event) []byte {
	t.Helper()
	var file bytes.Buffer
	w, err := NewWriter(&file, &info)
	for i := 0; err == nil && i < len(events); i++ {
		err = w.Write(&events[i])
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err, w.Close())
	}
	return file.Bytes()
}

func decode(in io.Reader) ([]event.Event, *event.Info, error) {
	r, err := NewReader(in)
	if err != nil {
		return nil, nil, err
	}
	var events []event.Event
	for {
		var e event.Event
		if err := r.Read(&e); errors.Is(err, io.EOF) {
			return events, r.Info(), nil
		} else if err != nil {
			return events, r.Info(), err
		}
		e.Data = bytes.Clone(e.Data)
		events = append(events, e)
	}
}

func mustDecode(t *testing.T, file []byte) []event.Event {
	t.Helper()
	events, _, err := decode(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return events
}

// chunkEnds returns the offset after each whole chunk.
func chunkEnds(file []byte) (ends []int) {
	s := scanner{in: bytes.NewReader(file)}
	for {
		if _, err := s.next(); err != nil {
			return ends
		}
		ends = append(ends, int(s.offset))
	}
}

func TestEveryCutGivesTheWholeChunks(t *testing.T) {
	file := encode(t, story())
	ends := chunkEnds(file)
	for size := 1; size < len(file); size++ {
		whole, _ := slices.BinarySearch(ends[1:], size+1)
		events := mustDecode(t, file[:size])
		last := events[len(events)-1]
		if diff := cmp.Diff(story()[:3*whole], events[:len(events)-1]); diff != "" || !strings.Contains(last.Text, "cut short") {
			t.Fatalf("cut at %d: the last event is %+v\n%s", size, last, diff)
		}
	}
}

func TestDamageCostsOneChunk(t *testing.T) {
	file := encode(t, story())
	ends := chunkEnds(file)
	for at := ends[1]; at < ends[2]; at++ {
		flipped := slices.Clone(file)
		flipped[at] ^= 0x10
		for _, damaged := range [][]byte{flipped, slices.Delete(slices.Clone(file), at, at+1)} {
			events := mustDecode(t, damaged)
			lost := event.Event{Kind: event.Lost, Time: 150, Count: 2}
			want := slices.Concat(story()[:3], []event.Event{events[3], lost}, story()[6:])
			if diff := cmp.Diff(want, events); diff != "" || !strings.Contains(events[3].Text, "damaged") {
				t.Fatalf("damage at %d: %+v\n%s", at, events[3], diff)
			}
		}
	}
}

func TestRandomEventsComeBack(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		var events []event.Event
		var open [3][]event.Event
		now := event.Time(r.Int64()) - 1<<62
		for range 2000 {
			now += event.Time(r.Int64N(1<<r.IntN(12+int(seed)))) - 3
			tid := r.IntN(1 + int(seed)%len(open))
			e := story()[r.IntN(9)]
			if n := len(open[tid]); n > 0 && r.IntN(3) == 0 {
				e, open[tid] = open[tid][n-1], open[tid][:n-1]
				e.Kind, e.Duration = event.Return+event.Kind(r.IntN(9)/8), time.Duration(now-e.Time)+time.Duration(r.IntN(9)/8)
			} else if r.IntN(2) == 0 {
				e = event.Event{Kind: event.Call, Flags: event.Paired, Time: now, Addr: addr.Runtime(r.IntN(300)), Schema: schema}
				open[tid] = append(open[tid], e)
			}
			e.Time, e.TID, e.Count = now, int32(64*tid), e.Count+uint64(r.IntN(20)/19)
			events = append(events, e)
		}
		if got := mustDecode(t, encode(t, events)); !reflect.DeepEqual(events, got) {
			t.Fatalf("seed %d:\n%s", seed, cmp.Diff(events, got))
		}
	}
}

// calls returns n instrumented calls of 200 functions, some tens of nanoseconds apart.
func calls(n int) []event.Event {
	r := rand.New(rand.NewPCG(1, 0))
	var functions [200]event.Schema
	var events, open []event.Event
	for now := event.Time(0); len(events) < 2*n; now += event.Time(10 + r.IntN(50)) {
		if last := len(open) - 1; last > 20 || last >= 0 && r.IntN(2) == 0 {
			e := open[last]
			e.Kind, e.Time, e.Duration = event.Return, now, time.Duration(now-e.Time)
			events, open = append(events, e), open[:last]
			continue
		}
		f := r.IntN(1 + r.IntN(len(functions)))
		functions[f] = event.Schema{Function: "function", Line: f, File: "/src/app.c", Object: "/srv/app"}
		e := event.Event{Kind: event.Call, Flags: event.Paired, Time: now, PID: 7, TID: 7, Comm: "app", Addr: addr.Runtime(0x401000 + 48*f), Schema: &functions[f]}
		events, open = append(events, e), append(open, e)
	}
	return events
}

func TestSizes(t *testing.T) {
	const n = 70_000
	file := encode(t, calls(n))
	if len(file) > 4*n {
		t.Errorf("%.2f bytes a call, want at most 4", float64(len(file))/n)
	}
	if chunks := len(chunkEnds(file)) - 2; chunks != 3 {
		t.Errorf("%d events take %d chunks, want 3", 2*n, chunks)
	}
	r := rand.New(rand.NewPCG(1, 0))
	hits := make([]event.Event, n)
	for i := range hits {
		data := value.AppendNumber(value.AppendNumber(nil, value.Int, uint64(i)), value.Int, r.Uint64N(1000))
		hits[i] = event.Event{Kind: event.Call, Time: event.Time(2000*i + r.IntN(1000)), TID: r.Int32N(2), Schema: schema, Data: data}
	}
	if size := len(encode(t, hits)); size > 10*n {
		t.Errorf("%.2f bytes for a time and two small integers, want at most 10", float64(size)/n)
	}
}

// disk takes a number of writes, and is then full.
type disk struct {
	writes chan int
	room   int
}

func (d *disk) Write(p []byte) (int, error) {
	if d.room--; d.room < 0 {
		return 0, syscall.ENOSPC
	}
	d.writes <- len(p)
	return len(p), nil
}

func TestTickFlushesAndAFullDiskIsReported(t *testing.T) {
	d := &disk{writes: make(chan int, 2), room: 2}
	w, err := NewWriter(d, &info)
	if err != nil {
		t.Fatal(err)
	}
	<-d.writes
	if err := errors.Join(w.Write(&story()[1]), w.Write(&event.Event{Kind: event.Tick, Time: second})); err != nil {
		t.Fatal(err)
	}
	<-d.writes // Hangs unless the Tick has flushed.
	for now := second; err == nil && now < 100*second; now += second {
		err = w.Write(&event.Event{Kind: event.Exit, Time: now})
	}
	if !errors.Is(err, syscall.ENOSPC) || !errors.Is(w.Close(), syscall.ENOSPC) {
		t.Errorf("Write gives %v and Close %v, want a full disk", err, w.Close())
	}
}

// FuzzChunk gets past the checksums and the compression, to the columns.
func FuzzChunk(f *testing.F) {
	var b builder
	b.reset(&batch{})
	for _, e := range story() {
		b.add(&e)
	}
	c := b.columns
	f.Add([]byte(c[0]), []byte(c[1]), []byte(c[2]), []byte(c[3]), []byte(c[4]))
	f.Fuzz(func(t *testing.T, records, steps, times, numbers, values []byte) {
		r := &Reader{err: io.EOF, columns: [columns]column{{}, {data: steps}, {data: times}, {data: numbers}, {data: values}}}
		if r.tables.load(records) != nil {
			return
		}
		if len(values)%2 == 1 {
			r.AllowBatches()
		}
		for e := (event.Event{}); r.Read(&e) == nil; {
			if e.Kind.HasSchema() && e.Schema == nil || e.Kind == event.Map && e.Mapping == nil {
				t.Fatalf("incomplete event: %+v", e)
			}
		}
	})
}

func FuzzFile(f *testing.F) {
	f.Add(encode(f, story()))
	f.Fuzz(func(t *testing.T, file []byte) {
		if events, _, err := decode(bytes.NewReader(file)); err == nil && len(events) == 0 && len(chunkEnds(file)) == 0 {
			t.Fatal("a file without chunks gives no warning")
		}
	})
}

func BenchmarkWriteCalls(b *testing.B) {
	events := calls(100) // A loop, which stays in the cache as a source's one event does.
	w, _ := NewWriter(io.Discard, &info)
	for n := 0; n < b.N; n += len(events) {
		for i := range events {
			events[i].Time += 7500
			_ = w.Write(&events[i])
		}
	}
	if err := w.Close(); err != nil {
		b.Fatal(err)
	}
}

func BenchmarkReadCalls(b *testing.B) {
	file := encode(b, calls(100_000))
	b.ResetTimer()
	for n, e := 0, new(event.Event); n < b.N; {
		for r, _ := NewReader(bytes.NewReader(file)); r.Read(e) == nil; {
			n++
		}
	}
}
