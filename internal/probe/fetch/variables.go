package fetch

import (
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/probe/plan"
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
func (p *Planner) Variables(at Point) []Variable {
	if p.check() != nil {
		return nil
	}
	f := p.frameAt(at)
	var all []Variable
	add := func(name, kind string, o object) {
		v := Variable{Name: name, Type: o.typ.String(), Kind: kind}
		if v.Missing = string(o.at.reason(endless)); v.Missing == "" || o.typ.Size == 0 {
			v.Location, v.Missing = f.describe(o), ""
		}
		all = append(all, v)
	}
	for i, o := range f.operands() {
		add("$arg"+strconv.Itoa(i+1), "operand", o)
	}
	for _, v := range f.visible() {
		kind := "local"
		if v.param {
			kind = "parameter"
		} else if v.result {
			kind = "result"
		}
		add(v.name, kind, f.locate(v))
	}
	return all
}

// Optimized reports whether the function at a point may keep its variables
// anywhere but in its frame.
func (p *Planner) Optimized(at Point) bool {
	return p.check() != nil || !at.Function.Valid() || at.Go || p.frameAt(at).optimized()
}

// describe spells a place: "rdi", "[rsp+8]", or its pieces in order.
func (f *frame) describe(o object) string {
	size := 8 * o.typ.Size
	if size < 0 {
		size = endless
	}
	var parts []string
	end := int64(0)
	for _, c := range o.at.slice(0, size) {
		if c.start > end {
			parts = append(parts, "-")
		}
		end = c.start + c.size
		switch {
		case c.address != nil:
			parts = append(parts, "["+f.spell(c.address.Plus(c.skip/8))+"]")
		case c.pointee != nil:
			parts = append(parts, "only its target")
		case c.word.Op == plan.OpUnavailable:
			parts = append(parts, "-")
		default:
			parts = append(parts, f.spell(f.pieceBits(c, c.size)))
		}
	}
	return strings.Join(parts, ", ")
}

func (f *frame) spell(x *plan.Expr) string { return plan.DescribeShape(unsigned(x), f.machine.Arch) }
