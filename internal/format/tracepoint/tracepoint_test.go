package tracepoint

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/interop/interoptest"
)

const (
	kallsyms = "ffffffff81000000 T _stext\nffffffff81000000 T start\nffffffff81000100 t helper\n" +
		"ffffffffc0000000 t probe\t[driver]\nffffffffc0000040 t last\t[driver]\n0000000000000000 T hidden\n"
	printk = "0x10 : \"%s took %3d%% of %llu, %#x at %pS\\n\"\n0x20 : \"plain %d\"\n0x30 : \"to %pI4 now\"\n"
)

func pack(parts ...any) []byte { return interoptest.Pack(binary.LittleEndian, parts...) }

// catalogOf describes one event, with the ID 1.
func catalogOf(t testing.TB, name, layout string) *Catalog {
	format := "name: " + name + "\nID: 1\nformat:\n" + layout
	data := pack(AppendStart(nil, "6"), NewEncoder(nil).AppendBlock(nil, Headers), appendFormats(nil, []string{format}), uint32(0),
		uint32(len(kallsyms)), kallsyms, uint32(len(printk)), printk)
	in := interop.NewInput(bytes.NewReader(data), int64(len(data)))
	c, err := NewCatalog(in)
	if err != nil || c.ReadBlocks(in, Printk) != nil {
		t.Fatal(in.Err())
	}
	return c
}

func decode(f *Format, payload []byte) string {
	line := interoptest.Print(&event.Event{Kind: event.Other, Schema: &event.Schema{Fields: f.Fields}, Data: f.AppendValues(nil, payload, false)})
	return line[strings.Index(line, "(")+1 : len(line)-1]
}

func declare(declaration string, offset, size, signed int) string {
	return fmt.Sprintf("\tfield:%s;\toffset:%d;\tsize:%d;\tsigned:%d;\n", declaration, offset, size, signed)
}

var (
	bprint      = declare("const char * fmt", 0, 8, 0) + declare("u32 buf[]", 8, 0, 0)
	decodeTests = []struct {
		name, layout string
		payload      []byte
		want         string
	}{
		{"numbers", declare("s8 a", 0, 1, 1) + declare("u16 b", 1, 2, 0) + declare("void * c", 3, 8, 0), pack(int8(-2), uint16(65535), uint64(255)), "a=-2, b=65535, c=0xff"},
		{"hints", declare("u32 a", 0, 4, 0) + declare("u32 b", 4, 4, 0) + declare("u8 c", 8, 1, 0) +
			`print fmt: "%s ==> a=%#x " "b=%*u %c", f(1, ","), (int)REC->a, 3, REC->b, REC->c`, pack(uint32(16), uint32(16), "x"), "a=0x10, b=16, c=120 'x'"},
		{"symbols", declare("unsigned long a", 0, 8, 0) + declare("unsigned long b", 8, 8, 0) + `print fmt: "%ps %pS", (void *)REC->a, (void *)REC->b`,
			pack(uint64(0xffffffff81000110), uint64(0xffffffffd0000000)), "a=helper, b=0xffffffffd0000000"},
		{"a system call's buffer", declare("u8 buf", 0, 1, 0) + declare("u8 count", 1, 1, 0) + declare("__data_loc char[] __buf_val", 2, 4, 0) +
			`print fmt: "%s", __print_dynamic_array(__buf_val, 1)`, pack("\x01\x09", uint32(3<<16|6), "a\x00b"), `buf=1, count=9, __buf_val="a\x00b"...`},
		{"arrays", declare("char comm[TASK_COMM_LEN]", 0, 4, 1) + declare("short pair[2]", 4, 4, 1) + declare("__u32 named[N]", 8, 4, 0) + declare("struct odd odd", 12, 3, 0),
			pack("ab\x00z", []int16{-1, 2}, uint32(7), "\x01\x02\x03"), `comm="ab", pair=[-1, 2], named=[7], odd=[1, 2, 3]`},
		{"dynamic", declare("__data_loc char[] a", 0, 4, 1) + declare("__rel_loc u16[] b", 4, 4, 0), pack([]uint16{8, 2, 2, 4}, "x\x00", []uint16{5, 6}), `a="x", b=[5, 6]`},
		{"fault", declare("unsigned long __probe_ip", 0, 8, 0) + declare("__data_loc char[] a", 8, 4, 1), pack(uint64(1), uint32(12)), "a=<the kernel could not read it>"},
		{"short", declare("u64 a", 0, 8, 0) + declare("__data_loc char[] b", 0, 4, 1), pack([]uint16{2, 9}), "a=<the event ends before it>, b=<the event ends before it>"},
		{"print", declare("char buf[]", 0, 0, 1), pack("hello\n\x00"), `buf="hello"`},
		{"bprint", bprint, pack(uint64(0x10), "job\x00", int32(-5), uint64(1<<40), uint32(255), uint64(0xffffffff81000004)), `message="job took  -5% of 1099511627776, 0xff at start"`},
		{"bprint", bprint, pack(uint64(0x30), uint64(1)), `message="to "...`},
		{"bprint", bprint, pack(uint64(0x40)), "message=<its format is not in the file>"},
		{"bputs", declare("const char * str", 0, 8, 0), pack(uint64(0x20)), `message="plain %d"`},
	}
)

func TestDecode(t *testing.T) {
	for _, tt := range decodeTests {
		if got := decode(catalogOf(t, tt.name, tt.layout).Format(1), tt.payload); got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

func TestKernelSymbols(t *testing.T) {
	c := catalogOf(t, "none", "")
	for a, want := range map[addr.Runtime]string{
		0xffffffff80ffffff: " [kernel.kallsyms]", 0xffffffff810000ff: "start [kernel.kallsyms]", 0xffffffff81000100: "helper [kernel.kallsyms]",
		0xffffffff82000000: " [kernel.kallsyms]", 0xffffffffc0000001: "probe [driver]", 0xffffffffc0000041: " [kernel.kallsyms]",
	} {
		if function, object := c.Locate(a); function+" "+object != want {
			t.Errorf("%#x is %q in %q, want %q", a, function, object, want)
		}
	}
	// A return address belongs to the call before it.
	frames := c.Kernel.Stack([]addr.Runtime{0xffffffff81000100, 0xffffffff81000100}).Frames
	if frames[0].Function != "helper" || frames[1].Function != "start" {
		t.Errorf("got %+v", frames)
	}
}

func TestEncodeKeepsNamesAndCutsStrings(t *testing.T) {
	omit := interop.Omissions{Format: "it"}
	enc := NewEncoder(&omit)
	schema := &event.Schema{Name: "f", Fields: []event.Field{{Name: "*r->id"}, {Name: "%di"}, {Name: "common_pid"}, {Name: "a"}, {Name: "b"}}}
	data := value.AppendNumber(value.AppendNumber(value.AppendNumber(nil, value.Int, 1<<64-1), value.Hex, 16), value.Uint, 3)
	data = value.AppendString(value.AppendString(data, strings.Repeat("x", 70000), false), "yyyyyy", false)
	payload, table, err := enc.Encode(nil, &event.Event{Kind: event.Call, TID: 8, PID: 7, Schema: schema, Data: data})
	if err != nil || len(payload) > MaxPayload || len(omit.Omitted()) != 1 {
		t.Fatalf("%d bytes, error %v, omitted %q", len(payload), err, omit.Omitted())
	}
	_, layout, _ := strings.Cut(describe(table, "f"), "format:\n")
	f := catalogOf(t, "f", layout).Format(1)
	if got, want := strings.ReplaceAll(decode(f, payload), "xxxx", "")[:39], `*r->id=-1, %di=0x10, _2_common_pid=3, a`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if tid, pid := f.Task(payload); tid != 8 || pid != 7 || !strings.HasSuffix(decode(f, payload), `x...", b="..."`) {
		t.Errorf("thread %d of %d", tid, pid)
	}
}

func FuzzFormat(f *testing.F) {
	for _, tt := range decodeTests {
		f.Add(tt.name, tt.layout, "%-*.*s %hhd %c", tt.payload)
	}
	f.Add("user_stack", declare("unsigned long caller[8]", 0, 64, 0), "", pack(uint64(5)))
	f.Fuzz(func(t *testing.T, name, layout, message string, payload []byte) {
		c := catalogOf(t, name, layout)
		c.printk[0x10] = message
		if format := c.Format(1); format != nil {
			format.Task(payload)
			format.AppendCallers([]addr.Runtime{format.Address(payload)}, payload)
			rest := format.AppendValues(nil, payload, false)
			for range format.Fields {
				_, rest = value.Next(rest)
			}
			if len(rest) > 0 {
				t.Errorf("%d bytes follow the last value", len(rest))
			}
		}
	})
}
