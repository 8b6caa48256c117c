package symbolicate

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

// schemaCache gives one schema for each place, whichever process hits it.
type schemaCache struct {
	recent  [1 << recentBits]recentSchema
	entries cache.Map[schemaKey, *event.Schema]
}

const recentBits = 13

type recentSchema struct {
	layout       addrspace.Layout
	addr         addr.Runtime
	given, named *event.Schema
	pid          int32
}

type schemaKey struct {
	given    *event.Schema
	address         // linked is the run-time address if there is no binary
	object   string // and these tell the rest then
	function string
	offset   addr.Offset
	isCall   bool // so the place is the function as a whole
}

// schemaOf returns the schema for an event's address. The given one is either
// ByAddress, or of a binary that had no debug information when it was recorded.
func (r *Reader) schemaOf(e *event.Event) *event.Schema {
	slot := &r.schemas.recent[(uint64(e.Addr)+uint64(e.Kind)+uint64(e.PID)<<40)*0x9e3779b97f4a7c15>>(64-recentBits)]
	if slot.addr != e.Addr || slot.given != e.Schema || slot.layout != r.process.Layout || slot.pid != e.PID {
		*slot = recentSchema{r.process.Layout, e.Addr, e.Schema, r.findSchema(e), e.PID}
	}
	return slot.named
}

func (r *Reader) findSchema(e *event.Event) *event.Schema {
	given := e.Schema
	at := r.locate(r.process, e.Addr)
	if !given.ByAddress {
		if at.binary == nil || at.mapping.BuildID != given.BuildID {
			if given.Function == "" {
				r.Explain(at.mapping)
			}
			return given
		}
		if !at.mapping.WholeObject { // Both ends of a call must come to the same schema.
			at.addr = at.mapping.Start + addr.Runtime(given.Offset-at.mapping.Offset)
		}
	}
	found, where := r.framesAt(&at, true), at.unnamed()
	key := schemaKey{given: given, address: address{at.binary, at.linked()}, object: where.Object, offset: where.Offset}
	key.isCall = e.Kind <= event.Unwound
	if len(found) > 0 {
		key.function = found[0].Function
	} else {
		r.Explain(at.mapping)
	}
	if s, ok := r.schemas.entries.Get(key); ok {
		return s
	}
	s := *given
	if s.ByAddress {
		s.ByAddress, s.Object, s.BuildID, s.Offset = false, where.Object, where.BuildID, where.Offset
	}
	if len(found) > 0 {
		// The function is the one that holds the code, as a symbol table would have it.
		f := &found[len(found)-1]
		s.Function, s.File, s.Line = cmp.Or(s.Function, f.Function), f.File, f.Line
		if key.isCall && given.ByAddress { // A library's function has the address of the program's stub for it.
			s.Function = strings.TrimSuffix(s.Function, "@plt")
		}
		if key.isCall && f.StartLine != 0 {
			s.File, s.Line = f.StartFile, f.StartLine
		}
	}
	if nameless := placeholder(&s, e.Addr); s.Name == "" || s.Name == nameless {
		s.Name = cmp.Or(s.Function, nameless)
	}
	return r.schemas.entries.Put(key, &s, 0)
}

// nameOpenCalls moves a Note's Callers into its text, innermost first.
func (r *Reader) nameOpenCalls(e *event.Event) {
	const most = 12
	r.process = Process{e.PID, r.spaces.Of(e.PID)}
	var names []string
	for _, function := range e.Callers[:min(len(e.Callers), most)] {
		names = append(names, r.findSchema(&event.Event{Kind: event.Call, Addr: function, Schema: &anyFunction}).Name)
	}
	if len(e.Callers) > most {
		names = append(names, fmt.Sprintf("%d more", len(e.Callers)-most))
	}
	e.Text, e.Callers = e.Text+" "+strings.Join(names, " < "), nil
}

var anyFunction = event.Schema{ByAddress: true}

// placeholder stands for the name of a function that has none.
func placeholder(s *event.Schema, a addr.Runtime) string {
	if s.Object == "" || a>>63 != 0 {
		return fmt.Sprintf("%#x", uint64(a))
	}
	return fmt.Sprintf("%s+%#x", filepath.Base(s.Object), uint64(s.Offset))
}
