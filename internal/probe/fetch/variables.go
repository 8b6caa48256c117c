package fetch

import (
	"strconv"

	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Variable is something that is in scope at a point.
type Variable struct {
	Name, Type string
	// Kind is "parameter", "local", "result" or "operand".
	Kind string
	// Location says where it is, unless Missing says why it cannot be read.
	Location, Missing string
}

// Variables lists what $vars stands for at a point, after a USDT probe's operands.
func (p *Planner) Variables(at varloc.Point) []Variable {
	if p.check() != nil {
		return nil
	}
	f := p.FrameAt(at, p.probe.Location)
	var all []Variable
	add := func(name, kind string, o varloc.Object) {
		v := Variable{Name: name, Type: o.Type.String(), Kind: kind}
		if v.Missing = string(o.At.Reason(varloc.Endless)); v.Missing == "" || o.Type.Size == 0 {
			v.Location, v.Missing = f.Describe(o), ""
		}
		all = append(all, v)
	}
	for i, o := range f.Operands() {
		add("$arg"+strconv.Itoa(i+1), "operand", o)
	}
	for _, v := range f.Visible() {
		kind := "local"
		if v.Param {
			kind = "parameter"
		} else if v.Result {
			kind = "result"
		}
		add(v.Name, kind, f.Locate(v))
	}
	return all
}

// Optimized reports whether the function at a point may keep its variables
// anywhere but in its frame.
func (p *Planner) Optimized(at varloc.Point) bool {
	return p.check() != nil || !at.Function.Valid() || at.Go || p.FrameAt(at, p.probe.Location).Optimized()
}
