package tracefile

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// underCaps runs the test again in a process with 512 MiB and 20 s of CPU, and
// reports whether this is that process.
func underCaps(t *testing.T) bool {
	const mark = "TRACEFILE_TEST_CAPPED"
	if os.Getenv(mark) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -d 524288 && ulimit -t 20 && exec "$@"`, "sh", os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), mark+"=1", "GOMAXPROCS=2", "GOMEMLIMIT=300MiB")
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name())) {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func TestChunksAtAndPastTheLimits(t *testing.T) {
	testprog.Long(t)
	if !underCaps(t) {
		return
	}
	aThread, aFrame := record(recordThread, encoder{}.thread(thread{})), record(recordFrame, encoder{}.frame(&event.Frame{}))
	anExit := record(recordSite, encoder{byte(event.Exit), 0, 0, 0, 0, 0, 0, 0})
	aStack := func(depth int) encoder {
		return record(recordStack, append(encoder{0}.uint(uint64(depth)), make([]byte, depth)...))
	}
	only := func(records ...encoder) []byte { return forge(slices.Concat(records...), nil, nil, nil, nil) }
	for _, tt := range []struct {
		name  string
		limit int
		chunk func(n int) []byte
	}{
		{"events", maxChunkEvents, func(n int) []byte {
			return forge(slices.Concat(aThread, anExit), append(encoder{stepThread, 0}, bytes.Repeat([]byte{stepFirstSite}, n)...), make(encoder, n), nil, nil)
		}},
		{"inflated bytes", maxChunkBytes, func(n int) []byte { return forge(nil, nil, nil, make(encoder, n/2), make(encoder, n-n/2)) }},
		{"records", maxChunkRecords, func(n int) []byte { return only(slices.Repeat(record(99, nil), n)) }},
		{"threads", maxChunkEvents, func(n int) []byte { return only(slices.Repeat(aThread, n)) }},
		{"sites", maxChunkEvents, func(n int) []byte { return only(slices.Repeat(anExit, n)) }},
		{"frames", maxChunkFrames, func(n int) []byte {
			var records encoder
			for i := range n {
				records = append(records, record(recordFrame, encoder{}.frame(&event.Frame{Line: i}))...)
			}
			return only(records)
		}},
		{"depth", maxStackFrames, func(n int) []byte { return only(aFrame, aStack(n)) }},
		{"frames of all stacks", maxChunkListItems, func(n int) []byte {
			records := slices.Clone(aFrame)
			for depth := maxStackFrames; n > 0; depth, n = depth-1, n-depth {
				records = append(records, aStack(min(depth, n))...)
			}
			return only(records)
		}},
		{"fields", maxChunkListItems, func(n int) []byte {
			return only(record(recordSchema, encoder{}.schema(&event.Schema{Fields: make([]event.Field, n)})))
		}},
		{"text of a stack", maxStackText >> 10, func(n int) []byte {
			return only(record(recordFrame, encoder{}.frame(&event.Frame{Function: strings.Repeat("f", 1<<10)})), aStack(n))
		}},
	} {
		for past := range 2 {
			chunk := tt.chunk(tt.limit + past)
			warnings := 0
			for _, e := range mustDecode(t, withChunks(t, chunk, chunk)) {
				if strings.Contains(e.Text, "malformed chunk") {
					warnings++
				}
			}
			if warnings != 2*past {
				t.Errorf("%s, %d past the limit: %d of two chunks were refused", tt.name, past, warnings)
			}
		}
	}
}

func TestForgedSizes(t *testing.T) {
	if !underCaps(t) {
		return
	}
	// A Zstandard frame that does not state its size, and has 8 GiB of zeros.
	zeros := append([]byte("\x28\xb5\x2f\xfd\x00\x38"), bytes.Repeat([]byte("\x02\x00\x10\x00"), 1<<16)...)
	bomb := endChunk(append(encoder(beginChunk(nil)).uint(0).int(0).uint(100).text(string(zeros)), make([]byte, 8)...), chunkEvents)
	if events := mustDecode(t, withChunks(t, bomb)); len(events) != 1 || !strings.Contains(events[0].Text, "malformed") {
		t.Errorf("a column that inflates past its size gives %+v", events)
	}
	// Each of these headers claims the next 4 MiB as its body.
	header := endChunk(make([]byte, chunkHeaderSize+4<<20), chunkEvents)[:chunkHeaderSize]
	if _, _, err := decode(bytes.NewReader(withChunks(t, bytes.Repeat(header, 1<<19)))); err == nil || !strings.Contains(err.Error(), "too damaged") {
		t.Errorf("overlapping chunks give %v", err)
	}
}

func TestTheWriterKeepsToTheLimits(t *testing.T) {
	var events []event.Event
	add := func(depth int, frame func(i int) event.Frame) {
		s := &event.Stack{Frames: make([]event.Frame, depth)}
		for i := range s.Frames {
			s.Frames[i] = frame(i)
		}
		events = append(events, event.Event{Kind: event.Sample, Schema: schema, Stack: s})
	}
	long := strings.Repeat("f", 1<<20)
	add(5, func(int) event.Frame { return event.Frame{Function: long} })
	for n := range 9 {
		add(maxStackFrames+1, func(i int) event.Frame { return event.Frame{Address: addr.Runtime(n<<20 + i)} })
	}
	got := mustDecode(t, encode(t, events))
	if len(got) != len(events) {
		t.Fatalf("%d events came back, want %d", len(got), len(events))
	}
	for i, e := range got {
		depth := maxStackFrames
		if i == 0 {
			depth = 4
		}
		if e.Stack == nil || e.Stack.Cut == "" || !slices.Equal(e.Stack.Frames, events[i].Stack.Frames[:depth]) {
			t.Errorf("stack %d is not cut to %d frames: %q", i, depth, e.Text)
		}
	}
}
