package symbolicate

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// nameValues returns an event's values with names for the symbols that have none.
func (r *Reader) nameValues(e *event.Event) []byte {
	rest := e.Data
	for kind := value.Int; kind != value.Absent; {
		kind, _, rest = value.NextInteger(rest)
	}
	r.data = append(r.data[:0], e.Data[:len(e.Data)-len(rest)]...)
	for len(rest) > 0 {
		v, next := value.Next(rest)
		if lacksName(v) {
			r.data = r.appendValue(r.data, v)
		} else {
			r.data = append(r.data, rest[:len(rest)-len(next)]...)
		}
		rest = next
	}
	return r.data
}

func lacksName(v value.Value) bool {
	if v.Kind <= value.Symbol {
		return v.Kind == value.Symbol && len(v.Text) == 0
	}
	for _, part := range v.Parts() {
		if lacksName(part) {
			return true
		}
	}
	return false
}

// appendValue encodes v again.
func (r *Reader) appendValue(dst []byte, v value.Value) []byte {
	var body value.Mark
	if style := v.Style; style != value.Plain {
		var spelling []byte
		if v.Style = value.Plain; style == value.Spelled {
			spelling = v.Text
		}
		if dst, body = value.BeginStyled(dst, style, spelling); style == value.Caller && len(v.Text) == 0 {
			return value.EndStyled(value.AppendSymbol(dst, v.Num, r.callerAt(addr.Runtime(v.Num))), body)
		}
		return value.EndStyled(r.appendValue(dst, v), body)
	}
	switch v.Kind {
	case value.Absent:
		return value.AppendAbsent(dst)
	case value.String:
		return value.AppendString(dst, v.Text, v.Cut)
	case value.Missing, value.Digits, value.Word:
		return value.AppendName(append(dst, byte(v.Kind)), v.Text)
	case value.Symbol:
		if len(v.Text) > 0 {
			return value.AppendSymbol(dst, v.Num, string(v.Text))
		}
		return value.AppendSymbol(dst, v.Num, r.symbolAt(addr.Runtime(v.Num)))
	case value.Struct, value.List, value.Tuple:
		dst, body = value.Begin(dst, v.Kind, v.Cut)
	case value.Variant, value.Dynamic:
		dst, body = value.BeginNamed(dst, v.Kind, string(v.Text))
	default:
		return value.AppendNumber(dst, v.Kind, v.Num)
	}
	for name, part := range v.Parts() {
		if v.Kind == value.Struct {
			dst = value.AppendName(dst, name)
		}
		dst = r.appendValue(dst, part)
	}
	return value.End(dst, body)
}

// callerAt returns the function of the source whose call returns to an address, or "".
func (r *Reader) callerAt(returnTo addr.Runtime) string {
	at := r.locate(r.process, returnTo-1)
	if frames := r.framesAt(&at, r.live || r.format != "sonde"); len(frames) > 0 {
		return frames[0].Function
	}
	return ""
}

// symbolAt returns "name" or "name+0x10" for the address of a function or a
// variable, or "".
func (r *Reader) symbolAt(a addr.Runtime) string {
	at := r.locate(r.process, a)
	if at.binary == nil && !at.kernel {
		if data := r.locateData(r.process, a); data.binary != nil {
			at = data
		}
	}
	frames := r.framesAt(&at, r.live || r.format != "sonde")
	if len(frames) == 0 {
		return ""
	}
	f := &frames[len(frames)-1]
	name, start := f.Function, f.Start
	if at.binary == nil || start == at.linked() || name == "" {
		return name
	}
	// The address may be in a cold part, which does not count from the entry.
	if s, ok := at.binary.module.SymbolFor(at.linked()); ok && s.Addr != start {
		name, start = at.binary.module.SymbolName(&s)+at.binary.module.CloneSuffix(&s), s.Addr
	}
	switch {
	case start == at.linked():
		return name
	case start == 0 || start > at.linked():
		return ""
	}
	return fmt.Sprintf("%s+%#x", name, uint64(at.linked()-start))
}
