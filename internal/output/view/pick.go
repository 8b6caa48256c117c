package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// Picker finds one value in each call, by the name that the user gave: a
// field, a member inside a field, or something that every event has.
type Picker struct {
	name         string
	paths        cache.ByPointer[event.Schema, valuePath]
	tried, found bool
	others       map[string]bool // what could have been picked, while nothing is found
}

type valuePath struct {
	field   int // -1 if there is none
	members []string
}

// NewPicker returns a picker of the value with this name.
func NewPicker(name string) *Picker { return &Picker{name: name} }

func newPickers(names []string) (pickers []*Picker) {
	for _, name := range names {
		pickers = append(pickers, &Picker{name: name})
	}
	return pickers
}

func (p *Picker) pathIn(s *event.Schema) valuePath {
	if known, ok := p.paths.Get(s); ok {
		return known
	}
	for _, f := range s.Fields {
		p.offer(f.Name)
	}
	field, members := s.Locate(p.name)
	return p.paths.Put(s, valuePath{field, members}, 0)
}

func (p *Picker) offer(name string) {
	const most = 1000
	if len(p.others) < most {
		grow.Add(&p.others, name)
	}
}

// pick returns the value, which is Absent if the call has none of that name.
func (p *Picker) pick(c *calls.Call) value.Value {
	at := p.pathIn(c.Schema)
	p.tried = true
	if at.field < 0 {
		return p.builtin(c)
	}
	v, _ := value.Next(at.in(c.Data))
	for _, name := range at.members {
		v = member(v, name)
	}
	p.found = p.found || v.Kind != value.Absent || at.members == nil
	return v
}

// in returns the values from the path's field on.
func (at valuePath) in(data []byte) []byte {
	for range at.field {
		data = value.Skip(data)
	}
	return data
}

// peek returns the value if it is a field and an integer, and otherwise Absent.
func (p *Picker) peek(c *calls.Call) (kind value.Kind, num uint64) {
	if at := p.pathIn(c.Schema); at.field >= 0 && at.members == nil {
		kind, num, _ = value.NextInteger(at.in(c.Data))
	}
	return kind, num
}

func member(v value.Value, name string) value.Value {
	if v.Kind == value.Missing {
		return v
	}
	for partName, part := range v.Parts() {
		if string(partName) == name {
			return part
		}
	}
	return value.Value{}
}

func (p *Picker) builtin(c *calls.Call) value.Value {
	v := value.Value{Kind: value.Int}
	switch {
	case p.name == "$pid":
		v.Num = uint64(c.Thread.PID)
	case p.name == "$tid":
		v.Num = uint64(c.Thread.TID)
	case p.name == "$duration" && c.Measured():
		v.Num = uint64(c.Duration())
	case p.name == "$duration" && c.Bound != 0 && c.Ending == calls.Returned:
		v = value.Value{Kind: value.Missing, Text: []byte("only a bound is known")}
	case p.name == "$comm":
		v = value.Value{Kind: value.String, Text: []byte(c.Thread.Comm)}
	default:
		return value.Value{}
	}
	p.found = true
	return v
}

// Check returns an error if there were events, but none had the value.
func (p *Picker) Check() error {
	if p.found || !p.tried {
		return nil
	}
	hint := "list it in the probe, as in 'FUNCTION(" + p.name + ")'"
	if near := text.Nearest(p.name, maps.Keys(p.others), 1); len(near) > 0 {
		hint = "did you mean: " + near[0]
	} else if names := slices.Sorted(maps.Keys(p.others)); len(names) > 0 {
		hint += "; the events have " + strings.Join(names[:min(len(names), 12)], ", ")
	}
	return fmt.Errorf("no event has a value named %q\n  %s", p.name, hint)
}

func checkEach(pickers []*Picker) (problems []error) {
	for _, p := range pickers {
		problems = append(problems, p.Check())
	}
	return problems
}

// Pick returns the value, which is Absent if the event has none of that name.
func (p *Picker) Pick(e *event.Event) value.Value {
	return p.pick(&calls.Call{Schema: e.Schema, Data: e.Data, Thread: &calls.Thread{PID: e.PID, TID: e.TID, Comm: e.Comm}})
}
