package symbolicate

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// The first instruction of NAME belongs to folded.
const library = `volatile int counter[4];
static inline __attribute__((always_inline)) void folded(void) {
	__asm__ volatile("nop");
}
static int NAME(int n) {
	folded();
	return counter[n];
}
void *entry = NAME;
`

const base = 0x7f0000000000

// object is a library as a process would map it.
type object struct {
	mapping       *event.Mapping
	function, end addr.Runtime
	counter       addr.Runtime
}

func build(t *testing.T, d *testprog.Dir, name, flags string) object {
	t.Helper()
	d.Write("lib.c", library)
	f, err := elffile.Open(d.Build(name+".so", "gcc -g -O2 -shared -fPIC -Wl,--build-id -DNAME="+name+" lib.c "+flags))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	s := f.Segments[slices.IndexFunc(f.Segments, func(s elffile.Segment) bool { return s.Flags&elf.PF_X != 0 })]
	fn := f.Lookup(name)[0]
	return object{
		mapping: &event.Mapping{
			Start: base + addr.Runtime(s.Addr&^0xfff), End: base + (addr.Runtime(s.Addr)+addr.Runtime(s.MemSize)+0xfff)&^0xfff,
			Offset: s.Offset &^ 0xfff, Perms: event.Readable | event.Executable, Path: f.Path, BuildID: f.BuildID(),
		},
		function: base + addr.Runtime(fn.Addr), end: base + addr.Runtime(fn.Addr) + addr.Runtime(fn.Size),
		counter: base + addr.Runtime(f.Lookup("counter")[0].Addr),
	}
}

func (o object) mapped(change ...func(*event.Mapping)) event.Event {
	m := *o.mapping
	for _, f := range change {
		f(&m)
	}
	return event.Event{Kind: event.Map, PID: 1, Mapping: &m}
}

var byAddress = &event.Schema{ByAddress: true}

func sample(pid int32, callers ...addr.Runtime) event.Event {
	return event.Event{Kind: event.Sample, PID: pid, Schema: byAddress, Addr: callers[0], Callers: callers}
}

type script struct {
	format string
	events []event.Event
}

func (s *script) Info() *event.Info { return &event.Info{Format: s.format, Arch: addr.Host()} }

func (s *script) Read(e *event.Event) error {
	if len(s.events) == 0 {
		return io.EOF
	}
	*e, s.events = s.events[0], s.events[1:]
	return nil
}

// name returns the named events that have a schema, and the notes.
func name(t *testing.T, format string, o Options, events ...event.Event) (hits []event.Event, notes []string) {
	t.Helper()
	r := NewReader(&script{format, events}, o)
	defer r.Close()
	for {
		var e event.Event
		switch err := r.Read(&e); {
		case errors.Is(err, io.EOF):
			return hits, notes
		case err != nil:
			t.Fatal(err)
		case e.Kind == event.Note:
			notes = append(notes, e.Text)
		case e.Kind.HasSchema():
			e.Data = bytes.Clone(e.Data)
			hits = append(hits, e)
		}
	}
}

// expect compares stacks, written as "folded:3 alpha:6", with "?" for no name.
func expect(t *testing.T, hits []event.Event, want ...string) {
	t.Helper()
	var got []string
	for _, e := range hits {
		var words []string
		for _, f := range e.Stack.Frames {
			words = append(words, strings.TrimSuffix(fmt.Sprintf("%s:%d", f.Function, f.Line), ":0"))
			if f.Function == "" {
				words[len(words)-1] = "?"
			}
		}
		got = append(got, strings.Join(words, " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the stacks %q, want %q", got, want)
	}
}

func expectNote(t *testing.T, notes []string, parts ...string) {
	t.Helper()
	if len(notes) != min(len(parts), 1) || slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(notes[0], p) }) {
		t.Errorf("got the notes %q, want one with %q", notes, parts)
	}
}

func TestNamesFollowProcessAndTime(t *testing.T) {
	d := testprog.NewDir(t, nil)
	alpha, omega := build(t, d, "alpha", ""), build(t, d, "omega", "")
	at := alpha.function
	hits, notes := name(t, "perf", Options{},
		sample(1, at), alpha.mapped(), sample(1, at, alpha.end), event.Event{Kind: event.Fork, PID: 2, Parent: 1},
		omega.mapped(), sample(1, at), sample(2, at, alpha.end), event.Event{Kind: event.Exec, PID: 2}, sample(2, at))
	expect(t, hits, "?", "folded:3 alpha:6 alpha:8", "folded:3 omega:6", "folded:3 alpha:6 alpha:8", "?")
	expectNote(t, notes)
	if s := hits[2].Schema; s.Name != "omega" || s.Function != "omega" || s.BuildID != omega.mapping.BuildID || s.ByAddress {
		t.Errorf("the sample in omega has the schema %+v", s)
	}
	if hits[1].Schema != hits[3].Schema || hits[1].Stack != hits[3].Stack {
		t.Error("parent and child do not share their schema and stack")
	}
}

func TestOnlyTheFileThatWasMappedIsUsed(t *testing.T) {
	d := testprog.NewDir(t, nil)
	alpha, omega := build(t, d, "alpha", ""), build(t, d, "omega", "")
	atOmega := func(m *event.Mapping) { m.Path = omega.mapping.Path }
	noID := func(m *event.Mapping) { m.BuildID = "" }
	handle := func(path string) func(*event.Mapping) { return func(m *event.Mapping) { m.Handle = path } }
	tests := []struct {
		name, format string
		mapped       event.Event
		want         string
		note         []string
	}{
		{"rebuilt", "perf", alpha.mapped(atOmega), "?", []string{"omega.so", alpha.mapping.BuildID.String()}},
		{"replaced but held open", "sonde", alpha.mapped(atOmega, handle(alpha.mapping.Path)), "folded:3 alpha:6", nil},
		{"rewritten in place", "sonde", alpha.mapped(atOmega, handle(omega.mapping.Path)), "?", []string{"another build"}},
		{"no build ID", "perf", alpha.mapped(noID), "folded:3 alpha:6", []string{"no build ID", "alpha.so"}},
		{"no build ID and deleted", "perf", alpha.mapped(noID, func(m *event.Mapping) { m.Deleted = true }), "?", []string{"deleted"}},
		{"no build ID in our own trace", "sonde", alpha.mapped(noID, atOmega), "?", []string{"--sysroot"}},
		{"whole object", "ctf", alpha.mapped(func(m *event.Mapping) { m.WholeObject, m.Start, m.Bias = true, base, base }), "folded:3 alpha:6", nil},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			hits, notes := name(t, tt.format, Options{}, tt.mapped, sample(1, alpha.function), tt.mapped, sample(1, alpha.function))
			expect(t, hits, tt.want, tt.want)
			expectNote(t, notes, tt.note...)
		})
	}
}

func TestStrippedTraceGainsNamesFromTheDebugFileAlone(t *testing.T) {
	for _, flags := range []string{"", "-fuse-ld=lld", "-Wl,-z,noseparate-code"} {
		d := testprog.NewDir(t, testprog.Files{"debug/.keep": ""})
		alpha := build(t, d, "alpha", flags)
		d.Must("objcopy", "--only-keep-debug", "alpha.so", "debug/alpha.so.debug")
		d.Must("strip", "alpha.so")
		call := event.Event{Kind: event.Call, PID: 1, Schema: byAddress, Addr: alpha.function}
		recorded, _ := name(t, "sonde", Options{}, alpha.mapped(), sample(1, alpha.function, alpha.end), call)
		if expect(t, recorded[:1], "? ?"); !strings.HasPrefix(recorded[1].Schema.Name, "alpha.so+0x") {
			t.Errorf("a function with no name is called %q", recorded[1].Schema.Name)
		}
		d.Must("rm", "alpha.so")
		where := Options{Module: &module.Options{DebugDirs: []string{d.Join("debug")}}}
		hits, notes := name(t, "sonde", where, alpha.mapped(), recorded[0], recorded[1])
		expect(t, hits[:1], "folded:3 alpha:6 alpha:8")
		expectNote(t, notes)
		if s := hits[1].Schema; s.Name != "alpha" || s.Line != 5 || filepath.Base(s.File) != "lib.c" {
			t.Errorf("%q: the call has the schema %+v", flags, s)
		}

		again, notes := name(t, "sonde", Options{}, alpha.mapped(), hits[0])
		if expectNote(t, notes); again[0].Stack != hits[0].Stack || again[0].Schema != hits[0].Schema {
			t.Errorf("names that were there did not pass through: %+v", again[0])
		}
		// The Map of alpha was lost with a damaged chunk, and another is in its place.
		stale, _ := name(t, "sonde", where, build(t, d, "omega", flags).mapped(), recorded[0])
		expect(t, stale, "? ?")
	}
}

func TestInnermostFrameIsTheProbedFunction(t *testing.T) {
	alpha := build(t, testprog.NewDir(t, nil), "alpha", "")
	hit := func(kind event.Kind, s event.Schema) event.Event {
		s.File = "lib.c"
		return event.Event{Kind: kind, PID: 1, Schema: &s, Addr: alpha.function, Callers: []addr.Runtime{alpha.end - 1}}
	}
	hits, _ := name(t, "sonde", Options{}, alpha.mapped(),
		hit(event.Call, event.Schema{Function: "alpha", Line: 5}),
		hit(event.Call, event.Schema{Function: "folded", Line: 2, InlinedIn: "alpha", CallLine: 6}),
		hit(event.Call, event.Schema{Function: "empty", Line: 20, InlinedIn: "alpha", CallLine: 21}),
		hit(event.Call, event.Schema{Function: "alias", Line: 5}),
		hit(event.Line, event.Schema{Function: "alpha", Line: 7}))
	expect(t, hits, "alpha:6", "folded:3 alpha:6", "empty:20 alpha:21", "alias:5", "alpha:7")
}

func TestKernelFrames(t *testing.T) {
	const kernel = 0xffffffff81000000
	alpha := build(t, testprog.NewDir(t, nil), "alpha", "")
	hits, notes := name(t, "perf", Options{}, alpha.mapped(),
		event.Event{Kind: event.Map, PID: -1, Mapping: &event.Mapping{Start: kernel, End: kernel + 99, Path: "[kernel.kallsyms]"}},
		sample(1, kernel+10, kernel+20, alpha.function, alpha.end))
	expect(t, hits, "? ? folded:3 alpha:6 alpha:8")
	if expectNote(t, notes); hits[0].Schema.Object != "[kernel.kallsyms]" {
		t.Errorf("the sample is in %q", hits[0].Schema.Object)
	}
}

func TestVDSOOfTheSameKernel(t *testing.T) {
	f, err := ownVDSO()
	if err != nil {
		t.Fatal(err)
	}
	symbols := f.DynamicSymbols()
	symbol := symbols[slices.IndexFunc(symbols, func(s elffile.Symbol) bool { return strings.HasSuffix(s.Name, "clock_getres") })]
	for id, named := range map[addr.BuildID]bool{f.BuildID(): true, "another kernel": false} {
		m := &event.Mapping{Start: base, End: base + 0x4000, Perms: event.Executable, Path: "[vdso]", BuildID: id}
		hits, _ := name(t, "perf", Options{}, event.Event{Kind: event.Map, PID: 1, Mapping: m}, sample(1, base+addr.Runtime(symbol.Addr)))
		if got := hits[0].Schema.Function; strings.HasSuffix(got, "clock_getres") != named {
			t.Errorf("with build ID %s, the function is %q", id, got)
		}
	}
}

func TestSymbolValues(t *testing.T) {
	alpha := build(t, testprog.NewDir(t, nil), "alpha", "")
	symbol := func(dst []byte, a addr.Runtime) []byte { return value.AppendNumber(dst, value.Symbol, uint64(a)) }
	data, list := value.Begin(nil, value.List, true)
	data = symbol(symbol(symbol(symbol(data, alpha.function), alpha.function+1), alpha.counter+4), 0x10)
	data, members := value.Begin(data, value.Struct, false)
	data = value.AppendString(value.AppendName(value.AppendNumber(value.AppendName(data, "n"), value.Int, 12), "s"), "x", true)
	data = value.AppendWord(value.End(value.End(data, members), list), "GET")
	hits, _ := name(t, "sonde", Options{}, alpha.mapped(), event.Event{Kind: event.Call, PID: 1, Schema: &event.Schema{}, Data: data})
	first, rest := value.Next(hits[0].Data)
	second, _ := value.Next(rest)
	if got, want := fmt.Sprint(first, second), `[alpha, alpha+0x1, counter+0x4, 0x10, {n=12, s="x"...}, ...] GET`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestJITMap(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"tmp/perf-1.map": "1000 100 old\nnonsense\n0x1000 0x10 LazyCompile:*run app.js:3\n1200 10 unfinis"})
	run := func() ([]event.Event, []string) {
		return name(t, "perf", Options{Module: &module.Options{Root: d.Path}}, event.Event{Kind: event.Map, PID: 1, Mapping: &event.Mapping{Start: 0x1000, End: 0x2000}},
			event.Event{Kind: event.Fork, PID: 2, Parent: 1}, sample(1, 0x1000, 0x1100, 0x1201), sample(2, 0x1000, 0x1100, 0x1201))
	}
	hits, _ := run()
	expect(t, hits, "LazyCompile:*run app.js:3 old ?", "? ? ?")

	refused := func(cause string, plant error) {
		t.Helper()
		if plant != nil {
			t.Fatal(plant)
		}
		hits, notes := run()
		expect(t, hits, "? ? ?", "? ? ?")
		expectNote(t, notes, "perf-1.map", cause)
	}
	path := d.Join("tmp/perf-1.map")
	refused("other users can write", os.Chmod(path, 0o666))
	refused("link", errors.Join(os.Chmod(path, 0o644), os.Rename(path, path+"~"), os.Symlink(path+"~", path)))
	refused("link", errors.Join(os.Remove(path), os.Link(path+"~", path)))
	refused("not a regular file", errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o644)))
	testprog.NeedRoot(t)
	refused("other users can write", errors.Join(os.Rename(path+"~", path), os.Chown(path, 0, 100), os.Chmod(path, 0o664)))
	refused("user 65534", os.Chown(path, 65534, 65534))
}

func FuzzJITMap(f *testing.F) {
	f.Add("1000 100 name\n", uint64(0x1000))
	f.Fuzz(func(t *testing.T, lines string, a uint64) {
		var j jitMap
		j.add(lines)
		if m := j.functions.At(addr.Runtime(a)); m != nil && (a < uint64(m.Start) || a >= uint64(m.End) || m.Path == "") {
			t.Errorf("%#x is named by %+v", a, m)
		}
	})
}
