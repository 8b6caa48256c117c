package resolve

import (
	"debug/elf"
	"slices"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// A tail call through a pointer or the PLT leaves for code that is known only at
// run time. The call then ends where its caller resumes, if that is a direct call
// in this file, or else at a return of the callee, if that is one of those that the
// loader can pick in this file. Only if neither holds does it end at the jump.

const (
	// maxResumptions bounds the callers of one function that get a site.
	maxResumptions = 64
	// maxTailCallers is how many tail calls may lie between such a caller and the function.
	maxTailCallers = 3
)

// resumptions returns the instructions that follow the direct calls of a function.
func (pl *planner) resumptions(entry addr.Linked) (after []isa.Inst) {
	text := pl.finder.Text
	targets := append([]addr.Linked{entry}, pl.stubsByCallee()[entry]...)
	seen := slices.Clone(targets)
	for range 1 + maxTailCallers {
		var from []addr.Linked
		for _, target := range targets {
			long, short := text.References(addr.Range{Start: target, End: target + 1})
			from = slices.Concat(from, long, short)
		}
		if targets = nil; len(from)+len(after) > maxResumptions {
			break
		}
		for _, at := range from {
			caller := pl.finder.BodyAt(at)
			if caller == nil {
				continue
			}
			switch i, ok := caller.FindPrefixed(at); {
			case !ok:
			case caller.Insts[i].Flow.IsDirect() && !slices.Contains(seen, caller.Entry):
				seen, targets = append(seen, caller.Entry), append(targets, caller.Entry)
			case caller.Insts[i].Flow == isa.Call && i+1 < len(caller.Insts):
				next := caller.Insts[i+1]
				if next.Addr == caller.Insts[i].Next() && pl.refused(next) == "" && !pl.module.ELF().IsWritable(next.Addr) {
					after = append(after, next)
				}
			}
		}
	}
	return after
}

// resumedPosition locates a call where its caller resumes. Control can also jump
// there, so it takes the return address from where the return has left it.
func resumedPosition(arch addr.Arch) plan.Position {
	if arch == addr.ARM64 {
		return callPosition(arch, false)
	}
	frame := plan.Reg(arch.SP()).Plus(-8)
	return plan.Position{Frame: frame, Caller: plan.Load(frame, 8)}
}

// returnsElsewhere is not zero if a call's return address is none of the resumptions.
func returnsElsewhere(arch addr.Arch, position plan.Position, resumptions []isa.Inst) *plan.Expr {
	x, caller := plan.Const(1), position.Caller.Sub(plan.Address(0))
	if arch == addr.ARM64 {
		caller = caller.Extend(32, false)
	}
	for _, in := range resumptions {
		x = caller.Differs(plan.Const(uint64(in.Addr))).And(x)
	}
	return x
}

// stubAt returns the PLT stub that holds an address.
func (r *Resolver) stubAt(a addr.Linked) (elffile.PLTEntry, bool) {
	stubs := r.module.ELF().PLT()
	if i := sort.Search(len(stubs), func(i int) bool { return stubs[i].End > a }); i < len(stubs) && stubs[i].Contains(a) {
		return stubs[i], true
	}
	return elffile.PLTEntry{}, false
}

// slotOf returns the word of the GOT through which a jump leaves, or zero.
func (pl *planner) slotOf(jump isa.Inst) addr.Linked {
	if jump.Flow == isa.LinkedJump {
		return jump.Next() + addr.Linked(pl.finder.Text.JumpOperand(jump).Disp)
	}
	stub, _ := pl.stubAt(jump.Target)
	return stub.Slot
}

// ownDefinitions gives, for each word of the GOT that may be bound to a function
// of this very file, that function's symbol.
func (r *Resolver) ownDefinitions() map[addr.Linked]elffile.Symbol {
	bin := r.module.ELF()
	defined, slots := map[string]elffile.Symbol{}, map[addr.Linked]elffile.Symbol{}
	for _, s := range bin.DynamicSymbols() {
		if s.Defined() && s.IsFunc() {
			defined[s.Name] = s
		}
	}
	for _, reloc := range bin.Relocs() {
		if s, ok := defined[reloc.Symbol]; ok && (reloc.Kind == elffile.RelocJumpSlot || reloc.Kind == elffile.RelocGlobDat) {
			slots[reloc.At] = s
		} else if reloc.Kind == elffile.RelocIRelative {
			slots[reloc.At] = elffile.Symbol{Addr: addr.Linked(reloc.Addend), Type: elf.STT_GNU_IFUNC}
		}
	}
	return slots
}

// ownStubs gives the stubs through which the file calls each of its own functions.
func (r *Resolver) ownStubs() map[addr.Linked][]addr.Linked {
	stubs := map[addr.Linked][]addr.Linked{}
	for _, stub := range r.module.ELF().PLT() {
		if s, ok := r.definitions()[stub.Slot]; ok {
			stubs[s.Addr] = append(stubs[s.Addr], stub.Start)
		}
	}
	return stubs
}

// callees returns the functions of this file that a word of the GOT may hold.
func (pl *planner) callees(slot addr.Linked) (entries []addr.Linked) {
	s, ok := pl.definitions()[slot]
	if ok && s.Type != elf.STT_GNU_IFUNC {
		return []addr.Linked{s.Addr}
	}
	// Under a glob, the many versions of memcpy would be probed for most matches.
	if !ok || pl.probe.Location.Glob || pl.plan.Arch != addr.AMD64 {
		return nil
	}
	if resolver := pl.finder.BodyAt(s.Addr); resolver != nil {
		for _, in := range resolver.Insts {
			const lea = 0x8d
			if f := isa.FieldsOf(in.Bytes); f.Opcode == lea && f.Base == addr.RIP {
				if to := in.Next() + addr.Linked(f.Disp); pl.module.ELF().IsCode(to) && !slices.Contains(entries, to) {
					entries = append(entries, to)
				}
			}
		}
	}
	return entries
}

// withLowerBound rewrites a site at which $duration is only a lower bound. That
// settles a comparison once it is past the other side, and nothing else.
func withLowerBound(s plan.Site) plan.Site {
	unknown := plan.Unavailable(reasonTailCall)
	var r plan.Rewriter
	r.Replace = func(x *plan.Expr) *plan.Expr {
		orders := x.Op == plan.OpLtU || x.Op == plan.OpLtS || x.Op == plan.OpLeU || x.Op == plan.OpLeS
		switch {
		case x.Op == plan.OpDuration:
			return unknown
		case orders && x.B.Op == plan.OpDuration:
			return plan.Select(plan.Binary(x.Op, r.Expr(x.A), x.B), plan.Const(1), unknown)
		case orders && x.A.Op == plan.OpDuration:
			return plan.Select(plan.Binary(x.Op, x.A, r.Expr(x.B)), unknown, plan.Const(0))
		}
		return nil
	}
	return r.Site(s)
}
