package eval

import (
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// implicitMember finds a member of this, or what a lambda captured.
func (e *Evaluator) implicitMember(name string) (varloc.Object, bool) {
	for _, receiver := range []string{"this", "__closure"} {
		v := e.Frame.Lookup(receiver)
		if v == nil || !v.Param || v.Type.Kind != types.Pointer {
			continue
		}
		self, prefix := e.Target(e.Read(v)), ""
		if receiver == "__closure" { // That is gcc's, and so is this spelling.
			prefix = "__"
		}
		if member, ok := e.Field(self, prefix+name); ok {
			return member, true
		}
		if outer, ok := e.Field(self, prefix+"this"); ok {
			if member, ok := e.Field(e.Target(outer), name); ok {
				return member, true
			}
		}
	}
	return varloc.Object{}, false
}

// basePart returns the part of an object that is of a base class.
func (e *Evaluator) basePart(o varloc.Object, base *types.Type, depth int) (varloc.Object, bool) {
	for _, m := range o.Type.Members() {
		if !m.Base || depth > maxIndirections {
			continue
		}
		if m.Type.DIE.QualifiedName() == base.DIE.QualifiedName() {
			return e.Part(o, m), true
		}
		if part, ok := e.basePart(e.Part(o, m), base, depth+1); ok {
			return part, true
		}
	}
	return o, false
}

// convertPointer moves a pointer between a class and its base, as static_cast does.
func (e *Evaluator) convertPointer(address *plan.Expr, from, to *types.Type) *plan.Expr {
	moved := address
	if part, ok := e.basePart(varloc.Object{Type: from, At: varloc.InMemory(address)}, to, 0); ok {
		moved = part.At.AddressOrMissing()
	} else if part, ok := e.basePart(varloc.Object{Type: to, At: varloc.InMemory(plan.Const(0))}, from, 0); ok {
		moved = plan.Unavailable("cast from a virtual base")
		if offset := part.At.AddressOrMissing(); offset.Op == plan.OpConst {
			moved = address.Plus(-int64(offset.K))
		}
	}
	if moved == address {
		return address
	}
	return plan.Select(address, moved, address)
}
