package line

import (
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// JSON renders events as docs/json.md describes them. The zero value is ready.
type JSON struct {
	Clock Clock

	schemas cache.ByPointer[event.Schema, *jsonSchema]
	stacks  cache.ByPointer[event.Stack, []byte]
	values  Values
}

type jsonSchema struct {
	members []byte   // name, function, object and so on
	keys    [][]byte // the quoted name of each field
	// unverified is that member, unless it would be empty.
	unverified []byte
}

func (j *JSON) schema(s *event.Schema) *jsonSchema {
	if known, ok := j.schemas.Get(s); ok {
		return known
	}
	m := AppendString(nil, "name", s.Name)
	m = AppendString(m, "function", s.Function)
	m = AppendString(m, "object", s.Object)
	m = AppendSourceMembers(m, s.File, s.Line)
	if s.InlinedIn != "" {
		m = text.AppendJSON(append(m, `,"inlined_in":{"function":`...), s.InlinedIn)
		m = append(AppendSourceMembers(m, s.CallFile, s.CallLine), '}')
	}
	js := &jsonSchema{members: m}
	size := len(m)
	for _, f := range s.Fields {
		js.keys = append(js.keys, text.AppendJSON(nil, f.Name))
		size += len(f.Name) + 32
		if f.Unverified {
			js.unverified = text.AppendJSON(append(js.unverified, ','), f.Name)
		}
	}
	if js.unverified != nil {
		js.unverified = append(append([]byte(`,"unverified":[`), js.unverified[1:]...), ']')
	}
	return j.schemas.Put(s, js, size)
}

// Append appends the line for an event that [Shown] accepts.
func (j *JSON) Append(dst []byte, e *event.Event) []byte {
	kind := e.Kind.String()
	if e.Flags&event.Unfinished != 0 {
		kind = "unfinished"
	}
	dst = append(append(append(dst, `{"kind":"`...), kind...), '"')
	return append(j.AppendMembers(dst, e), '}', '\n')
}

// AppendMembers appends all of an event's members but its kind, each after a comma.
func (j *JSON) AppendMembers(dst []byte, e *event.Event) []byte {
	dst = strconv.AppendInt(append(dst, `,"time_ns":`...), int64(e.Time), 10)
	dst = j.Clock.AppendMember(dst, "time", e.Time)
	if e.Kind != event.Lost || e.TID != 0 {
		dst = strconv.AppendInt(append(dst, `,"pid":`...), int64(e.PID), 10)
		dst = strconv.AppendInt(append(dst, `,"tid":`...), int64(e.TID), 10)
	}
	if e.Goroutine != 0 {
		dst = strconv.AppendUint(append(dst, `,"goroutine":`...), e.Goroutine, 10)
	}
	dst = AppendString(dst, "comm", e.Comm)
	if e.Kind == event.Lost {
		return appendLostCount(dst, e.Count)
	}
	dst = append(dst, j.schema(e.Schema).members...)
	if e.Kind == event.Return && e.Flags&event.Untimed == 0 {
		dst = strconv.AppendInt(append(dst, `,"duration_ns":`...), int64(e.Duration), 10)
		dst = AppendString(dst, "bound", e.Flags.BoundName())
	}
	if e.Kind == event.Sample || e.Kind == event.Other || e.Schema.Function == "" {
		dst = appendAddress(dst, e)
	}
	dst = j.AppendValues(dst, e.Schema, e.Data)
	if e.Stack != nil {
		dst = append(dst, j.Stack(e.Stack)...)
	}
	return dst
}

func appendLostCount(dst []byte, count uint64) []byte {
	if count == 0 {
		return append(dst, `,"values":{"count":null},"missing":{"count":"not recorded"}`...)
	}
	return append(strconv.AppendUint(append(dst, `,"values":{"count":`...), count, 10), '}')
}

func appendAddress(dst []byte, e *event.Event) []byte {
	if e.Addr != 0 {
		dst = AppendHex(dst, "address", uint64(e.Addr))
	}
	if e.Kind == event.Sample && e.Count != 0 {
		dst = strconv.AppendUint(append(dst, `,"period":`...), e.Count, 10)
	}
	return dst
}

// AppendValues appends the members "values", "missing", "truncated" and "unverified", each
// after a comma and only if it has content.
func (j *JSON) AppendValues(dst []byte, s *event.Schema, data []byte) []byte {
	if len(s.Fields) == 0 {
		return dst
	}
	j.values.Begin(dst)
	js := j.schema(s)
	for i, key := range js.keys {
		var v value.Value
		v, data = value.Next(data)
		dst = j.values.Append(dst, s.Fields[i].Name, key, &v)
	}
	return append(j.values.End(dst), js.unverified...)
}

// Stack returns the member "stack", after a comma, and "stack_cut" if it
// applies. The caller must not change the result.
func (j *JSON) Stack(s *event.Stack) []byte {
	if known, ok := j.stacks.Get(s); ok {
		return known
	}
	m := append(make([]byte, 0, 16+200*len(s.Frames)), `,"stack":[`...)
	for i := range s.Frames {
		if i > 0 {
			m = append(m, ',')
		}
		f, open := &s.Frames[i], len(m)
		m = AppendSourceMembers(AppendString(m, "function", f.Function), f.File, f.Line)
		m = strconv.AppendBool(append(m, `,"inlined":`...), f.Inlined)
		m = AppendString(AppendString(m, "object", f.Object), "build_id", f.BuildID.String())
		if f.Address != 0 {
			m = AppendHex(m, "address", uint64(f.Address))
		}
		if f.Function == "" && placed(f) {
			m = AppendHex(m, "offset", uint64(f.Offset))
		}
		m[open] = '{'
		m = append(m, '}')
	}
	m = AppendString(append(m, ']'), "stack_cut", s.Cut)
	return j.stacks.Put(s, m, cap(m)+s.Size())
}

// AppendSourceMembers appends the members "file" and "line", where they are known.
func AppendSourceMembers(dst []byte, file string, line int) []byte {
	dst = AppendString(dst, "file", file)
	if line > 0 {
		dst = AppendInt(dst, "line", int64(line))
	}
	return dst
}

// AppendKey appends a comma and a key that needs no escaping.
func AppendKey(dst []byte, key string) []byte {
	return append(append(append(dst, ',', '"'), key...), '"', ':')
}

// AppendString appends a comma and a member, unless s is empty.
func AppendString(dst []byte, key, s string) []byte {
	if s == "" {
		return dst
	}
	return text.AppendJSON(AppendKey(dst, key), s)
}

// AppendInt appends a comma and a member.
func AppendInt(dst []byte, key string, n int64) []byte {
	return strconv.AppendInt(AppendKey(dst, key), n, 10)
}

// AppendHex appends a comma and a member whose value is an address.
func AppendHex(dst []byte, key string, n uint64) []byte {
	return append(strconv.AppendUint(append(AppendKey(dst, key), `"0x`...), n, 16), '"')
}
