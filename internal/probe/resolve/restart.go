package resolve

import (
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// addRestart guards an entry whose instruction may fault. After a handler has
// dealt with that, the instruction runs again, and so does a breakpoint on it.
// A site further on would miss the call that crashes.
func (r run) addRestart(start *plan.Start) {
	text := r.finder.Text
	first := text.At(start.Linked)
	if !r.options.ResumesFaults || !start.Cost.Trap || r.at.Form != locspec.Entry || r.at.Go || first.Flow != isa.Onward {
		return
	}
	if e := text.Effect(first); e.Known && !e.MayFault {
		return
	}
	regs, sp := NewRegState(text.Set, false), text.Arch.SP()
	i, _ := r.body.Find(first.Addr)
	for ; i+1 < len(r.body.Insts) && r.body.Insts[i].Flow == isa.Onward && r.body.Insts[i].Next() == r.body.Insts[i+1].Addr; i++ {
		regs.Pass(r.body.Insts[i])
		frame, next := regs.find(sp, 64), r.body.Insts[i+1]
		if frame == nil {
			return
		}
		if r.refused(next) == "" && (start.Restart == nil || start.Restart.Passed.Cost.Rank == plan.Costly && r.isCheap(next) && !r.mayFault(r.body.Insts[i])) {
			start.Restart = &plan.Restart{Frame: plan.Reg(sp), State: r.argumentHash(), PassedFrame: frame}
			r.put(&start.Restart.Passed, next)
		} else if start.Restart != nil && r.mayFault(r.body.Insts[i]) {
			return
		}
	}
}

func (r run) isCheap(in isa.Inst) bool {
	cost, _ := r.cost(in)
	return cost.Rank == plan.Cheap
}

func (r run) mayFault(in isa.Inst) bool { return r.finder.Text.Effect(in).MayFault }

// argumentHash mixes the first arguments, so that a call is not taken for the
// restart of one whose handler left by longjmp. It is odd, and so never taken for
// the address of the kernel's return trampoline.
func (r run) argumentHash() *plan.Expr {
	const multiplier = 0x9e3779b97f4a7c15
	x := plan.Const(0)
	for _, reg := range r.values.Machine.Args[:3] {
		x = plan.Binary(plan.OpMul, plan.Reg(reg).Add(x), plan.Const(multiplier))
	}
	return plan.Binary(plan.OpShl, x, plan.Const(1)).Or(plan.Const(1))
}
