package ctf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/interop/interoptest"
)

func pack(parts ...any) []byte { return interoptest.Pack(le, parts...) }

// openFiles writes a metadata file and streams to a folder, and opens that.
func openFiles(folder, metadata string, streams ...[]byte) (event.Reader, error) {
	err := os.WriteFile(filepath.Join(folder, metadataName), []byte(metadata), 0o600)
	for i, data := range streams {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, fmt.Sprint("ch_", i)), data, 0o600))
	}
	if err != nil {
		return nil, err
	}
	return Open(folder)
}

func expect(t *testing.T, metadata string, streams [][]byte, want string) {
	t.Helper()
	r, err := openFiles(t.TempDir(), metadata, streams...)
	if err != nil {
		t.Fatal(err)
	}
	interoptest.Expect(t, r, want)
}

const aliases = `/* CTF 1.8 */
typealias integer { size = 8; } := u8;
typealias integer { size = 8; encoding = UTF8; } := char;
typealias integer { size = 64; base = 16; } := x64;
`

// bitFields has no packets, a slow clock, and fields that are not whole bytes.
const bitFields = aliases + `
trace { byte_order = %s; };
clock { name = c; freq = 1000; offset_s = 2; offset = -1; };
stream { event.header := struct { integer { size = 4; map = clock.c.value; } t; }; };
event { name = e; fields := struct {
	integer { size = 5; signed = 1; } small;
	enum : integer { size = 7; } { _one = 1, _two } tag;
	integer { size = 16; align = 32; } aligned;
	variant <event.fields.tag> { u8 _one; struct { u8 n; char text[n]; } _two; } choice;
}; };`

func TestBitFields(t *testing.T) {
	const want = `
		2013000000 event /0/0 e(small=-2, tag=_one, aligned=258, choice=one(9))
		2016000000 event /0/0 e(small=1, tag=_two, aligned=3, choice=two{n=3, text="ab"})`
	// The header is followed by padding up to the payload's alignment. The clock wraps.
	expect(t, fmt.Sprintf(bitFields, "le"), [][]byte{pack(
		uint32(14), uint32(30|1<<5), uint16(258), uint8(9),
		uint8(1), uint32(1|2<<5), uint16(3), "\x03ab\x00")}, want)
	expect(t, fmt.Sprintf(bitFields, "be"), [][]byte{interoptest.Pack(binary.BigEndian,
		uint32(14<<28), uint32(30<<27|1<<20), uint16(258), uint8(9),
		uint8(1<<4), uint32(1<<27|2<<20), uint16(3), "\x03ab\x00")}, want)
}

// lttng is like LTTng's metadata, with smaller numbers.
const lttng = aliases + `
trace { byte_order = le; uuid = "u"; packet.header := struct { integer { size = 32; } magic; u8 stream_instance_id; }; };
stream {
	packet.context := struct { u8 timestamp_begin; x64 content_size; x64 packet_size; u8 packet_seq_num; u8 events_discarded; };
	event.header := struct { u8 id; u8 timestamp; };
	event.context := struct { u8 _vpid; u8 _vtid; };
};
event { id = 0; name = "app:text"; fields := struct { string _s; }; };
event { id = 1; name = "lttng_ust_cyg_profile:func_entry"; fields := struct { x64 _addr; }; };
event { id = 2; name = "lttng_ust_cyg_profile:func_exit"; fields := struct { x64 _addr; }; };
event { id = 3; name = "lttng_ust_cyg_profile_fast:func_exit"; };
event { id = 4; name = "lttng_ust_statedump:start"; };
event { id = 5; name = "lttng_ust_statedump:end"; };
struct object { u8 _baddr; u8 _memsz; string _path; u8 _has_build_id; };
event { id = 6; name = "lttng_ust_statedump:bin_info"; fields := struct object; };
event { id = 7; name = "lttng_ust_statedump:build_id"; fields := struct { u8 _baddr; u8 _build_id[1]; }; };
event { id = 8; name = "lttng_ust_dl:dlopen"; fields := struct object; };
event { id = 9; name = "lttng_ust_dl:dlclose"; fields := struct { u8 _baddr; }; };
`

// at is an event of thread 2 in process 1.
func at(time, id uint8, parts ...any) []byte { return pack([]uint8{id, time, 1, 2}, pack(parts...)) }

func say(time uint8, s string) []byte { return at(time, 0, s, "\x00") }

func packet(cpu, begin, sequence, discarded uint8, events ...[]byte) []byte {
	const headerSize, padding = 24, 3
	content := slices.Concat(events...)
	bits := 8 * uint64(headerSize+len(content))
	return pack(uint32(packetMagic), cpu, begin, bits, bits+8*padding, sequence, discarded, content, [padding]byte{})
}

func TestStreamsAndLosses(t *testing.T) {
	expect(t, lttng, [][]byte{
		slices.Concat(packet(0, 30, 1, 3, say(30, "c")), packet(0, 50, 3, 3, say(50, "e"))),
		slices.Concat(packet(0, 10, 0, 0, say(10, "a")), packet(0, 30, 1, 3, say(30, "c"))), // It comes first, and repeats a packet.
		slices.Concat(packet(1, 20, 7, 9, say(20, "b")), packet(1, 40, 8, 9, say(40, "d"), at(41, 77), say(42, "unreadable"))),
		[]byte("This is not a stream, though it is long enough."),
	}, `
		note: part of
		10 event /1/2 app:text(s="a")
		20 event /1/2 app:text(s="b")
		30 event /1/2 app:text(s="c")
		30 lost 3
		40 event /1/2 app:text(s="d")
		40 lost 0
		50 lost 0
		50 event /1/2 app:text(s="e")`)
}

func TestCountOfLossesWraps(t *testing.T) {
	expect(t, lttng, [][]byte{slices.Concat(packet(0, 1, 0, 250, say(1, "a")), packet(0, 2, 1, 4, say(2, "b")))}, `
		1 event /1/2 app:text(s="a")
		1 lost 250
		2 event /1/2 app:text(s="b")
		2 lost 10`)
}

func TestCalls(t *testing.T) {
	enter, leave := func(time uint8, f uint64) []byte { return at(time, 1, f) }, func(time uint8, f uint64) []byte { return at(time, 2, f) }
	expect(t, lttng, [][]byte{slices.Concat(
		packet(0, 1, 0, 4, leave(1, 9), enter(2, 0xa), enter(3, 0xb), leave(5, 0xa), enter(6, 0xc), at(8, 3), enter(9, 0xd)),
		packet(0, 20, 1, 4, at(20, 3)),
	)}, `
		1 return /1/2 (addr=0x9) at 9
		2 call /1/2 (addr=0xa) at a
		3 call /1/2 (addr=0xb) at b
		5 return /1/2 (addr=0xa) at a took 3
		6 call /1/2 (addr=0xc) at c
		8 return /1/2 () at c took 2
		9 call /1/2 (addr=0xd) at d
		9 lost 4
		20 return /1/2 lttng_ust_cyg_profile_fast:func_exit()`)
}

var loading = packet(0, 1, 0, 0,
	at(1, 4), at(2, 6, "\x10\x08/exe\x00\x01"), at(3, 7, "\x10\xab"), at(4, 6, "\x20\x08/lib\x00\x01"), at(5, 5),
	at(6, 8, "\x30\x08/plugin\x00\x00"), at(7, 8, "\x30\x08/plugin\x00\x00"), at(8, 9, "\x30"), at(9, 9, "\x30"),
	at(10, 8, "\x20\x08/lib\x00\x00"), at(11, 9, "\x20"),
	at(12, 4), at(13, 6, "\x20\x08/lib\x00\x00"), at(14, 5))

func history(t *testing.T, metadata string, stream []byte) []string {
	r, err := openFiles(t.TempDir(), metadata, stream)
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(interoptest.ReadAll(t, r), func(line string) bool { return strings.Contains(line, " event ") })
}

func TestLoading(t *testing.T) {
	// /lib never gets its build ID, and stays after dlclose. The second dump is that of another program.
	want := []string{"3 map 1 10-18 /exe ab", "5 map 1 20-28 /lib", "6 map 1 30-38 /plugin", "9 unmap 1 30-38 /plugin", "14 unmap 1 10-18 /exe ab"}
	if got := history(t, lttng, loading); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	got := history(t, strings.Replace(lttng, "_vpid", "_other", 1), loading)
	if len(got) != 7 || !strings.Contains(got[4], "does not tell them apart") || got[6] != "12 unmap 0 20-28 /lib" {
		t.Errorf("without process IDs: %q", got)
	}
}

func TestEventsLargerThanTheWindow(t *testing.T) {
	long := strings.Repeat("x", 3*maxWindow)
	expect(t, lttng, [][]byte{packet(0, 1, 0, 0, say(1, long), say(2, "y"))}, `1 event /1/2 app:text(s="`+long+`")
		2 event /1/2 app:text(s="y")`)
}

func TestCuts(t *testing.T) {
	folder := t.TempDir()
	if useful := interoptest.CheckCuts(t, loading, 1, func(data []byte) (event.Reader, error) { return openFiles(folder, lttng, data) }); useful < 100 {
		t.Errorf("only %d cuts gave events", useful)
	}
	expect(t, lttng[:len(lttng)-30], [][]byte{packet(0, 1, 0, 0, say(1, "a"))}, "note: /\n"+`1 event /1/2 app:text(s="a")`)
}

func packetized(metadata string, major uint8) (out []byte) {
	for piece := range slices.Chunk([]byte(metadata), 100) {
		var more []byte
		if major == 2 {
			more = pack([3]byte{}, uint32(8*44))
		}
		bits := 8 * uint32(37+len(more)+len(piece))
		out = pack(out, uint32(metadataMagic), [20]byte{}, bits, bits+16, []uint8{0, 0, 0, major, 8}, more, piece, "\x00\x00")
	}
	return out
}

func TestMetadata(t *testing.T) {
	expect(t, string(packetized(lttng, 1)), [][]byte{packet(0, 1, 0, 0, say(1, "a"))}, `1 event /1/2 app:text(s="a")`)

	bomb := aliases + "trace {}; typealias u8 := t0;"
	for i := range 30 {
		bomb += fmt.Sprintf("typealias struct { t%d a; t%[1]d b; } := t%d;", i, i+1)
	}
	for metadata, want := range map[string]string{
		aliases:                            "no trace block",
		bomb + "event { fields := t30; };": "limit of",
		aliases + "trace {}; event { fields := struct { u8 a[b]; u8 b; }; };": `a depends on "b"`,
	} {
		if _, err := openFiles(t.TempDir(), metadata); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAbsurdEvents(t *testing.T) {
	for _, fields := range []string{"x64 n; u8 a[n];", "x64 n; char a[n];", "u8 n; struct {} a[1000][1000][1000][1000];", ""} {
		expect(t, aliases+"trace {}; event { fields := struct { "+fields+" }; };", [][]byte{pack(uint64(1 << 60))}, "note: part of\n0 lost 0")
	}
}

func TestIs(t *testing.T) {
	root := t.TempDir()
	deep := filepath.Join(root, "ust", "uid", "0", "64-bit")
	if err := errors.Join(os.MkdirAll(deep, 0o700), os.WriteFile(filepath.Join(root, metadataName), []byte("something else"), 0o600)); err != nil || Is(root) {
		t.Fatalf("a folder without a trace is taken for one; error %v", err)
	}
	if _, err := openFiles(deep, lttng); err != nil || !Is(root) || !Is(filepath.Join(deep, metadataName)) {
		t.Errorf("the trace is not found; error %v", err)
	}
}

func written(t interoptest.Failer, folder string, events []event.Event) (*Writer, event.Reader) {
	w, err := NewWriter(func(name string) (io.WriteCloser, error) { return os.Create(filepath.Join(folder, name)) }, &event.Info{})
	if err != nil {
		t.Fatalf("%v", err)
	}
	interoptest.Write(t, w, events)
	r, err := Open(folder)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return w, r
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		events, lines := interoptest.Trace(rt)
		_, r := written(rt, t.TempDir(), events)
		interoptest.CheckRoundTrip(rt, r, events, lines)
	})
}

func TestWrittenValuesAndHistory(t *testing.T) {
	code := func(path string) *event.Mapping {
		return &event.Mapping{Start: 0x7001000, End: 0x7002000, Offset: 0x1000, Perms: event.Executable, Path: path, BuildID: "\xab", DebugLink: "d"}
	}
	data, mark := value.Begin(value.AppendNumber(nil, value.Float32, 0x3fc00000), value.List, false)
	data = value.End(value.AppendNumber(value.AppendNumber(data, value.Int, 1<<64-1), value.Int, 2), mark)
	hit := event.Event{Kind: event.Call, Time: 2, PID: 5, Schema: &event.Schema{Name: `a::"b"`, Fields: []event.Field{{Name: "r->w"}, {Name: "list"}}}, Data: data}
	w, r := written(t, t.TempDir(), []event.Event{
		{Kind: event.Map, Time: 1, PID: 5, Mapping: code("/old.so")}, hit,
		{Kind: event.Map, Time: 3, PID: 5, Mapping: code("/new.so")},
		{Kind: event.Fork, Time: 4, PID: 6, Parent: 5},
		{Kind: event.Lost, Time: 5},
	})
	got := slices.DeleteFunc(interoptest.ReadAll(t, r), func(line string) bool { return strings.Contains(line, "lttng_ust_") })
	want := []string{
		"1 map 5 7000000-7002000 /old.so ab d", `2 event /5/0 a::"b"(r_w=1.5, _list_length=2, list=[-1, 2])`, "3 unmap 5 7000000-7002000 /old.so ab d",
		"3 map 5 7000000-7002000 /new.so ab d", "4 map 6 7000000-7002000 /new.so ab d", "5 lost 0",
	}
	if !slices.Equal(got, want) || len(w.Omitted()) != 2 {
		t.Errorf("got %q, want %q; omitted %q", got, want, w.Omitted())
	}
}

func FuzzReader(f *testing.F) {
	f.Add(lttng, loading)
	f.Add(version2, []byte(version2Events))
	f.Add(string(packetized(fmt.Sprintf(bitFields, "be"), 1)), []byte("\x10\x00\x00\x00\x08\x20\x00\x00\x00\x03\x03ab\x00"))
	folder := f.TempDir()
	f.Fuzz(func(t *testing.T, metadata string, stream []byte) {
		if r, err := openFiles(folder, metadata, stream); err == nil {
			interoptest.ReadAll(t, r)
		}
	})
}
