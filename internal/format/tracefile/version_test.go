package tracefile

import (
	"bytes"
	"encoding/hex"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// everyValue has a value of each kind, in the order of their tags.
func everyValue() (*event.Schema, []byte) {
	b := value.AppendMissing(value.AppendAbsent(nil), "optimized out")
	for i, n := range []uint64{1<<64 - 5, 1<<64 - 1, 0xbeef, 1, 'a', uint64(math.Float32bits(1.5)), math.Float64bits(-0.25)} {
		b = value.AppendNumber(b, value.Int+value.Kind(i), n)
	}
	b = value.AppendDigits(b, "18446744073709551616")
	b = value.AppendSymbol(value.AppendWord(value.AppendString(b, "a\xff", true), "GET"), 0x5280, "handle")
	b, mark := value.Begin(b, value.Struct, false)
	b = value.End(value.AppendNumber(value.AppendName(b, "id"), value.Int, 1), mark)
	for _, kind := range []value.Kind{value.List, value.Tuple} {
		b, mark = value.Begin(b, kind, kind == value.List)
		b = value.End(value.AppendNumber(value.AppendNumber(b, value.Int, 2), value.Int, 3), mark)
	}
	for _, kind := range []value.Kind{value.Variant, value.Dynamic} {
		b, mark = value.BeginNamed(b, kind, "Some")
		b = value.End(value.AppendNumber(b, value.Int, 4), mark)
	}
	s := &event.Schema{Name: "srv:all", Function: "main", Fields: make([]event.Field, value.Dynamic+1)}
	for i, class := range []event.Class{2: event.Signed, event.Unsigned, event.Pointer, 7: event.Float, 10: event.String, 17: event.Mixed} {
		s.Fields[i] = event.Field{Name: string(rune('a' + i)), Class: class}
	}
	return s, b
}

// everything is what the golden trace holds.
func everything() []event.Event {
	all, values := everyValue()
	loader := func(name string) *event.Schema {
		return &event.Schema{Name: name, Fields: []event.Field{{Name: "path", Class: event.String}}}
	}
	path := value.AppendString(nil, "/srv/plugin.so", false)
	heap := &event.Mapping{Start: 0x9000, End: 0xa000, Perms: event.Writable | event.Shared}
	more := []event.Event{
		{Kind: event.Exec},
		{Kind: event.Map, Mapping: heap},
		{Kind: event.Call, Flags: event.Paired | event.Hidden, Schema: schema},
		{Kind: event.USDT, Schema: all, Data: values},
		{Kind: event.Unwound, Flags: event.Paired, Duration: 2, Schema: schema},
		{Kind: event.Dlopen, Schema: loader("dlopen"), Data: path},
		{Kind: event.Dlsym, Schema: loader("dlsym"), Data: path},
		{Kind: event.Dlclose, Schema: loader("dlclose"), Data: path},
		{Kind: event.Unmap, Mapping: heap},
		{Kind: event.Lost, Count: 300},
		{Kind: event.Return, Flags: event.Untimed, Schema: schema},
		{Kind: event.Other, Schema: &event.Schema{Name: "sched:sched_switch"}},
	}
	for i := range more {
		more[i].Time, more[i].PID, more[i].TID, more[i].Comm = 6*second+event.Time(i), 9, 9, "child"
	}
	return append(story(), more...)
}

// The golden file pins version 1: never write it anew. What a later release adds
// goes into a second file.
func TestGoldenTraceOfVersion1(t *testing.T) {
	for name, file := range map[string][]byte{"golden": golden(t, "version1.hex"), "written now": encode(t, everything())} {
		events, got, err := decode(iotest.OneByteReader(bytes.NewReader(file)))
		if diff := cmp.Diff(everything(), events) + cmp.Diff(&info, got); diff != "" || err != nil {
			t.Fatalf("%s: %v\n%s", name, err, diff)
		}
		if events[1].Schema != events[7].Schema || events[4].Stack != events[7].Stack {
			t.Errorf("%s: equal schemas or stacks of two chunks are not shared", name)
		}
	}
}

func golden(t *testing.T, name string) []byte {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	file, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

var threadSpan, keyedSpan = event.Schema{Name: "query", Span: event.ThreadSpan}, event.Schema{Name: "heap", Span: event.KeyedSpan}

func TestGoldenTraceWithSpans(t *testing.T) {
	want := []event.Event{
		{Kind: event.Call, Flags: event.Paired | event.Hidden, Time: 1, Schema: &threadSpan},
		{Kind: event.Return, Flags: event.Paired, Time: 3, Duration: 2, Schema: &threadSpan},
		{Kind: event.Return, Flags: event.AtMost, Time: 4, Duration: 3, Schema: &keyedSpan},
		{Kind: event.Unwound, Flags: event.Hidden | event.Unfinished, Time: 5, Duration: 1, Schema: &keyedSpan},
	}
	for name, file := range map[string][]byte{"golden": golden(t, "version1-spans.hex"), "written now": encode(t, want)} {
		if diff := cmp.Diff(want, mustDecode(t, file)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

var doubtful = event.Schema{Name: "loop.c:7", Inexact: true, Fields: []event.Field{{Name: "i", Unverified: true}}}

func TestDoubtsAreStored(t *testing.T) {
	want := []event.Event{{Kind: event.Call, Time: 1, Schema: &doubtful, Data: value.AppendAbsent(nil)}}
	if diff := cmp.Diff(want, mustDecode(t, encode(t, want))); diff != "" {
		t.Error(diff)
	}
}

// What is added to the model must be added to the format, and to the examples.
func TestExamplesUseAllOfTheModel(t *testing.T) {
	events := everything()
	unstored := []string{"Thread", "Callers", "Calls", "Handle", "Root", "Probe", "Tally"}
	for _, examples := range []any{events, []event.Info{info}, []event.Schema{*schema, keyedSpan, doubtful}, slices.Concat(schema.Fields, doubtful.Fields), stack.Frames, []event.Mapping{*mapping}} {
		list := reflect.ValueOf(examples)
		for field := range list.Type().Elem().Fields() {
			used := slices.Contains(unstored, field.Name)
			for i := range list.Len() {
				used = used || !list.Index(i).FieldByIndex(field.Index).IsZero()
			}
			if !used {
				t.Errorf("no example sets %s.%s", list.Type().Elem(), field.Name)
			}
		}
	}
	for kind := event.Call; kind < event.Tick; kind++ {
		if !slices.ContainsFunc(events, func(e event.Event) bool { return e.Kind == kind }) {
			t.Errorf("no example is of kind %v", kind)
		}
	}
	_, rest := everyValue()
	kind := value.Absent
	for v := (value.Value{}); len(rest) > 0; kind++ {
		if v, rest = value.Next(rest); v.Kind != kind {
			t.Errorf("value %d is of kind %d", kind, v.Kind)
		}
	}
	if v, _ := value.Next([]byte{byte(kind), 0, 0, 0, 0, 0}); v.Kind != value.Missing {
		t.Errorf("no example has a value of kind %d", kind)
	}
}

// forge returns a chunk of events with any columns.
func forge(columns ...encoder) []byte {
	packer, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	chunk := encoder(beginChunk(nil)).uint(0).int(0)
	for _, c := range columns {
		chunk = chunk.uint(uint64(len(c))).text(string(packer.EncodeAll(c, nil)))
	}
	return endChunk(chunk, chunkEvents)
}

func record(kind uint64, body encoder) encoder { return encoder{}.uint(kind).text(string(body)) }

// withChunks returns a whole trace that has only these chunks of events.
func withChunks(t testing.TB, chunks ...[]byte) []byte {
	empty := encode(t, nil)
	return slices.Insert(empty, chunkEnds(empty)[0], slices.Concat(chunks...)...)
}

func TestLaterAdditionsArePassedOver(t *testing.T) {
	const newBit, more = 1 << 20, "more"
	site := func(kind uint64) encoder {
		return record(recordSite, encoder{}.uint(kind).uint(newBit).uint(hasValues|newBit).int(0).uint(0).uint(1).uint(0).uint(newBit).text(more))
	}
	fields := &event.Schema{Fields: []event.Field{{Name: "new", Class: event.String + 1}, {Name: "old"}}}
	records := slices.Concat(record(99, encoder(more)), record(recordThread, encoder{}.thread(thread{pid: 7}).text(more)),
		record(recordSchema, encoder{}.schema(fields).text(more)), site(uint64(event.Tick)), site(256+uint64(event.Call)), site(uint64(event.Call)))
	data := value.AppendWord(encoder{99}.text(more), "GET")
	events := mustDecode(t, withChunks(t, endChunk(append(beginChunk(nil), more...), 99),
		forge(records, encoder{stepThread, 0, 2, 3, 4}, encoder{0, 1, 1}, nil, encoder{}.text(more).text(more).text(string(data)), encoder(more))))

	fields.Fields[0].Class = event.Mixed
	want := []event.Event{
		{Kind: event.Note, Flags: event.Warning, Text: "the trace has kinds of event that only a newer sonde can show"},
		{Kind: event.Call, Time: 2, PID: 7, Schema: fields, Data: data},
	}
	if diff := cmp.Diff(want, events); diff != "" {
		t.Error(diff)
	}
	unknown, rest := value.Next(data)
	if known, _ := value.Next(rest); unknown.String() != "<needs a newer sonde>" || known.String() != "GET" {
		t.Errorf("the values are %v and %v", unknown, known)
	}
}

func TestWhatIsNotVersion1(t *testing.T) {
	file := encode(t, story())
	if events := mustDecode(t, slices.Concat(file, file)); len(events) != 10 || !strings.Contains(events[9].Text, "ignored") {
		t.Errorf("a second trace after the first gives %+v", events[9:])
	}
	file[len(magic)] = 2
	if _, err := NewReader(bytes.NewReader(file)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("version 2 gives %v", err)
	}
}
