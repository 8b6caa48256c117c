package export

import (
	"io"
	"strconv"
	"time"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/parquet"
)

type table struct {
	nester calls.Nester
	file   *parquet.Writer
	err    error

	hostName  string
	start     time.Time
	clockless bool
	schemas   cache.ByPointer[event.Schema, *tableSchema]
	stacks    cache.ByPointer[event.Stack, []tableFrame]
	scratch   []byte

	host, time, timeNS, pid, tid, goroutine, comm, kind     *parquet.Column
	name, function, object, buildID, source, line           *parquet.Column
	duration, atLeast, atMost, self, depth, period          *parquet.Column
	keys, values, missingKeys, reasons, truncated, stackCut *parquet.Column
	unverified                                              *parquet.Column
	stack                                                   []*parquet.Column
}

// tableSchema and tableFrame hold text that is valid UTF-8.
type tableSchema struct {
	name, function, object, buildID, file string
	line                                  int64
	fields                                []string
}

type tableFrame struct {
	function, file, object string
	line                   int64
}

// Parquet writes a row for each call and for each other event, in the one
// schema that docs/export.md gives.
func Parquet(w io.Writer) Writer {
	f := parquet.NewWriter(w)
	t := &table{
		file: f,
		host: f.Column("host", parquet.Name), time: f.Column("time", parquet.Timestamp), timeNS: f.Column("time_ns", parquet.Int64),
		pid: f.Column("pid", parquet.Int32), tid: f.Column("tid", parquet.Int32), goroutine: f.Column("goroutine", parquet.Int64),
		comm: f.Column("comm", parquet.Name), kind: f.Column("kind", parquet.Name),
		name: f.Column("name", parquet.Name), function: f.Column("function", parquet.Name),
		object: f.Column("object", parquet.Name), buildID: f.Column("build_id", parquet.Name),
		source: f.Column("file", parquet.Name), line: f.Column("line", parquet.Int32),
		duration: f.Column("duration_ns", parquet.Int64), self: f.Column("self_ns", parquet.Int64),
		depth: f.Column("depth", parquet.Int32), period: f.Column("period", parquet.Int64),
	}
	t.keys, t.values = f.Map("values")
	t.missingKeys, t.reasons = f.Map("missing")
	t.truncated, t.unverified = f.Names("truncated"), f.Names("unverified")
	t.stack = f.List("stack",
		parquet.Field{Name: "function", Type: parquet.Name}, parquet.Field{Name: "file", Type: parquet.Name},
		parquet.Field{Name: "line", Type: parquet.Int32}, parquet.Field{Name: "object", Type: parquet.Name})
	t.stackCut = f.Column("stack_cut", parquet.Name)
	t.atLeast, t.atMost = f.Column("at_least_ns", parquet.Int64), f.Column("at_most_ns", parquet.Int64)
	t.nester.Visitor = t
	return t
}

func (t *table) Begin(info *event.Info) {
	t.nester.Close()
	t.hostName, t.start = validUTF8(info.Host), info.Start
	t.clockless = t.clockless || info.Start.IsZero()
}

func (t *table) Omitted() []string {
	if t.clockless {
		return []string{`a trace does not give the wall-clock time, so its "time" column is null`}
	}
	return nil
}

func (t *table) Write(e *event.Event) error {
	t.nester.Add(e)
	if e.Kind == event.Lost || e.Flags&event.Warning != 0 {
		t.lost(e)
	}
	return t.err
}

func (t *table) Close() error {
	t.nester.Close()
	return t.file.Close()
}

func (t *table) Open(*calls.Call) {}

func (t *table) Finish(c *calls.Call) {
	if !c.Counted() {
		return
	}
	s := t.schema(c)
	t.put(c, c.KindName(), s)
	data := c.Data
	for i, name := range s.fields {
		var v value.Value
		if v, data = value.Next(data); v.Kind != value.Absent {
			if t.putValue(name, v); c.Schema.Fields[i].Unverified {
				t.unverified.Name(name)
			}
		}
	}
	t.err = t.file.EndRow()
}

func (t *table) lost(e *event.Event) {
	thread := &calls.Thread{PID: e.PID, TID: e.TID, Goroutine: e.Goroutine, Comm: e.Comm}
	t.put(&calls.Call{Thread: thread, Start: e.Time}, "lost", &tableSchema{})
	if e.Text != "" {
		t.putValue("warning", value.Value{Kind: value.String, Text: []byte(e.Text)})
	}
	if e.Count > 0 {
		t.keys.Name("count")
		t.values.Text(strconv.AppendUint(nil, e.Count, 10))
	}
	t.err = t.file.EndRow()
}

// put fills every column but those of the values.
func (t *table) put(c *calls.Call, kind string, s *tableSchema) {
	t.host.Name(t.hostName)
	t.time.IntOrNull(t.start.Add(time.Duration(c.Start)).UnixMicro(), !t.start.IsZero())
	t.timeNS.Int(int64(c.Start))
	anyThread := c.Function == nil && c.Thread.TID == 0
	t.pid.IntOrNull(int64(c.Thread.PID), !anyThread)
	t.tid.IntOrNull(int64(c.Thread.TID), !anyThread)
	t.goroutine.IntOrNull(int64(c.Thread.Goroutine), c.Thread.Goroutine != 0)
	t.comm.Name(validUTF8(c.Thread.Comm))
	t.kind.Name(kind)
	t.name.Name(s.name)
	t.function.Name(s.function)
	t.object.Name(s.object)
	t.buildID.Name(s.buildID)
	t.source.Name(s.file)
	t.line.IntOrNull(s.line, s.line > 0)
	t.duration.IntOrNull(int64(c.Duration()), c.Timed())
	t.atLeast.IntOrNull(int64(c.Duration()), c.Bound == event.AtLeast)
	t.atMost.IntOrNull(int64(c.Duration()), c.Bound == event.AtMost)
	t.self.IntOrNull(int64(c.Self), c.Timed())
	t.depth.IntOrNull(int64(c.Depth), c.Function != nil)
	t.period.IntOrNull(int64(c.Period), c.Kind == event.Sample && c.Period > 0)
	if c.Stack == nil {
		t.stackCut.Null()
		return
	}
	t.stackCut.Name(validUTF8(c.Stack.Cut))
	for _, f := range t.frames(c.Stack) {
		t.stack[0].Name(f.function)
		t.stack[1].Name(f.file)
		t.stack[2].IntOrNull(f.line, f.line > 0)
		t.stack[3].Name(f.object)
	}
}

// putValue writes a value's JSON, without the quotes if that is a string.
func (t *table) putValue(name string, v value.Value) {
	t.keys.Name(name)
	switch {
	case v.Kind == value.Missing:
		t.values.Null()
	case v.Kind == value.String || v.Kind == value.Word || v.Kind == value.Symbol && len(v.Text) > 0:
		t.scratch = appendValidUTF8(t.scratch[:0], v.Text)
		t.values.Text(t.scratch)
	default:
		if t.scratch = v.AppendJSON(t.scratch[:0]); t.scratch[0] == '"' {
			t.values.Text(t.scratch[1 : len(t.scratch)-1])
		} else {
			t.values.Text(t.scratch)
		}
	}
	if v.Kind == value.Missing || v.Kind >= value.Struct {
		v.EachMissing(append(t.scratch[:0], name...), func(path, reason []byte) {
			t.missingKeys.Name(validUTF8(string(path)))
			t.reasons.Text(appendValidUTF8(nil, reason))
		})
	}
	if v.AnyCut() {
		t.truncated.Name(name)
	}
}

func (t *table) schema(c *calls.Call) *tableSchema {
	s := c.Schema
	if known, ok := t.schemas.Get(s); ok {
		return known
	}
	ts := &tableSchema{
		name: validUTF8(s.Name), function: validUTF8(s.Function), object: validUTF8(s.Object),
		buildID: s.BuildID.String(), file: validUTF8(s.File), line: int64(s.Line),
	}
	if s.Function == "" && (s.Name == "" || c.Kind == event.Sample) {
		ts.function = validUTF8(c.Function.Label)
	}
	// Engines refuse a map in which a key repeats.
	seen := map[string]bool{}
	for i, f := range s.Fields {
		name := validUTF8(f.Name)
		for seen[name] {
			name += "#" + strconv.Itoa(i+1)
		}
		seen[name], ts.fields = true, append(ts.fields, name)
	}
	return t.schemas.Put(s, ts, 32*len(s.Fields))
}

func (t *table) frames(s *event.Stack) []tableFrame {
	if known, ok := t.stacks.Get(s); ok {
		return known
	}
	frames := make([]tableFrame, len(s.Frames))
	for i := range frames {
		f := &s.Frames[i]
		frames[i] = tableFrame{validUTF8(line.FrameName(f)), validUTF8(f.File), validUTF8(f.Object), int64(f.Line)}
	}
	return t.stacks.Put(s, frames, 2*s.Size())
}
