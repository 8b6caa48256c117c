package resolve

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

const reasonAhead = "set too close to a return that cannot be probed"

// approach is an instruction from which control goes straight to another.
type approach struct {
	isa.Inst
	// Guard, unless nil, is not zero if control does go there.
	Guard *plan.Expr
	// Rewriter turns expressions for the other instruction into ones for this.
	Rewriter *plan.Rewriter
}

// approaches finds every way to an instruction that the target refuses, such as
// the retaa that ends a function with a signed return address. It returns nil
// if any of them cannot be probed either.
func (pl *planner) approaches(b *isa.Body, to isa.Inst) (all []approach) {
	t := pl.finder.Text
	if t.Arch != addr.ARM64 || to.Addr == b.Entry {
		return nil
	}
	for _, jump := range b.JumpsTo(to.Addr) {
		all = append(all, approach{jump, taken(t.Arch, jump), new(plan.Rewriter)})
	}
	if i, ok := b.Find(to.Addr - a64.Size); ok && b.Insts[i].Flow.Continues() {
		in := b.Insts[i]
		a := approach{in, nil, new(plan.Rewriter)}
		switch e := t.Effect(in); {
		case in.Flow == isa.Branch:
			a.Guard = taken(t.Arch, in).Is(0)
		case !e.Known:
			return nil
		default:
			a.Rewriter = ahead(a64.At(in.Bytes), e)
		}
		all = append(all, a)
	}
	if slices.ContainsFunc(all, func(a approach) bool { return pl.refused(a.Inst) != "" }) {
		return nil
	}
	return all
}

// ahead works out, before an instruction runs, what registers will hold after it.
func ahead(w a64.Word, e isa.Effect) *plan.Rewriter {
	after := map[addr.Reg]*plan.Expr{}
	for _, r := range e.Clobbers {
		after[r] = plan.Unavailable(reasonAhead)
	}
	after[addr.ARM64PC] = plan.Reg(addr.ARM64PC).Plus(a64.Size)
	if a, ok := w.Access(); ok && a.Load && !a.Signed {
		for i, r := range a.Regs {
			if r < addr.ARM64SP {
				after[r] = plan.Load(plan.Reg(a.Base).Plus(a.Offset+int64(i)*a.Size), int(a.Size))
			}
		}
	}
	if e.CopyBits > 0 {
		after[e.To] = plan.Reg(e.From).Plus(e.Delta).Extend(e.CopyBits, false)
	}
	r := &plan.Rewriter{Replace: func(x *plan.Expr) *plan.Expr {
		if x.Op != plan.OpReg {
			return nil
		}
		return after[addr.Reg(x.K)]
	}}
	if e.Store != isa.StoreNone {
		r.Address = func(_, _ *plan.Expr) *plan.Expr { return plan.Unavailable(reasonAhead) }
	}
	return r
}
