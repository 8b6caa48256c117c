package varloc

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// An optimizer may schedule an earlier statement's store after the first
// instruction of a line or of an inlined call. Memory is then not yet as the
// source has it, and what such a store will write is missing.

const (
	// delayedWithin is how many bytes of code are searched for such stores.
	delayedWithin = 96
	// textChecked is how many bytes of a string are kept clear of them.
	textChecked = 16
	allMemory   = 1 << 62
)

// extent is size bytes of memory, from an address plus an offset.
type extent struct {
	base         *plan.Expr
	offset, size int64
}

// delayedStores returns what earlier statements write between the point and the next call.
func (f *Frame) delayedStores() (all []extent) {
	if f.Go || f.IsUSDT || !f.inlined() && (!f.IsLine || f.atFirstInstruction()) || !f.Function.Valid() || !f.Optimized() {
		return nil
	}
	code := f.Module.ELF().At(f.PC)
	if f.callerGoesOn(code) {
		return []extent{{plan.Const(0), 0, allMemory}}
	}
	if code = code[:min(len(code), delayedWithin)]; !f.mayStoreLate(code) {
		return nil
	}
	for r := range f.Machine.Arch.PC() { // The integer registers are numbered below it.
		ahead := f.Machine.FollowWithin(code, r)
		isLate := func(s abi.Store) bool {
			return s.Size > 0 && (ahead.Called == 0 || s.Done <= ahead.Called) && f.precedes(f.PC+addr.Linked(s.Done-1))
		}
		for _, s := range ahead.Beyond {
			if s.From.Reg == r && isLate(s) {
				all = append(all, extent{f.load(f.Reg(r).Plus(s.From.At), WordSize), s.At, s.Size})
			}
		}
		for _, s := range ahead.Stores {
			if s.At < abi.Realigned/2 || !isLate(s) {
				continue
			}
			if last := len(all) - 1; last >= 0 && all[last].base == f.Reg(r) && all[last].offset+all[last].size == s.At {
				all[last].size += s.Size
			} else {
				all = append(all, extent{f.Reg(r), s.At, s.Size})
			}
		}
	}
	return all
}

// mayStoreLate is a quick test that spares most points the search from each register.
func (f *Frame) mayStoreLate(code []byte) bool {
	set, own := f.Module.Text(), f.Function.Ranges()
	for at, jumped := 0, false; at < len(code); {
		in := set.DecodeInst(code[at:], f.PC+addr.Linked(at))
		switch at += len(in.Bytes); in.Flow {
		case isa.Undecodable:
			return jumped && len(code)-at > 16
		case isa.Call, isa.Return:
			if !jumped {
				return false
			}
		case isa.Onward:
			if !f.IsLine && addr.Covers(own, in.Next()-1) {
				continue
			}
			if e := set.Effect(in); (!e.Known || e.Store != isa.StoreNone) && f.precedes(in.Next()-1) {
				return true
			}
		case isa.Jump:
			jumped = true
		}
	}
	return false
}

// callerGoesOn reports whether an inlined copy starts with a stray instruction,
// after which its caller still makes calls for earlier statements.
func (f *Frame) callerGoesOn(code []byte) bool {
	ranges := f.Function.Ranges()
	if f.IsLine || len(ranges) < 2 {
		return false
	}
	called := f.Machine.FollowWithin(code, f.Machine.Arch.SP()).Called
	call := f.PC + addr.Linked(called) - 1
	resumes := slices.ContainsFunc(ranges, func(r addr.Range) bool { return r.Start > call })
	return called > 0 && resumes && f.precedes(call)
}

// precedes reports whether an instruction comes before the point in the source.
func (f *Frame) precedes(pc addr.Linked) bool {
	there := Point{PC: pc, Scopes: f.Module.DWARF().Scopes(pc), Function: f.Function}
	if slices.Contains(there.Scopes, f.Function) {
		line := f.positionOf(there).Line
		return f.IsLine && 0 < line && line < f.Position().Line
	}
	// It is a caller's, and what the line of the call does may be for an argument.
	call := f.Function.Call()
	for scope := f.Function.Enclosing(); scope.Valid(); call, scope = scope.Call(), scope.Enclosing() {
		if there.Function = scope; slices.Contains(there.Scopes, scope) {
			return f.inlined() && f.positionOf(there).Line <= call.Line
		}
	}
	return false
}

// AvoidDelayedStores rewrites a site so that it shows no memory that has yet to be written.
func (f *Frame) AvoidDelayedStores(site plan.Site) plan.Site {
	if f.Reads == 0 {
		return site
	}
	stale := append(f.delayedStores(), f.unfilled()...)
	if len(stale) == 0 {
		return site
	}
	guard := func(x, address *plan.Expr, size int64) *plan.Expr {
		base, offset := address.Split()
		for _, s := range stale {
			distance := base.Sub(s.base)
			if base == s.base {
				distance = plan.Const(0)
			}
			overlaps := distance.Plus(offset + size - 1 - s.offset).Below(plan.Const(uint64(size + s.size - 1)))
			x = plan.Select(overlaps, plan.Unavailable(plan.NotStoredYet), x)
		}
		return x
	}
	r := &plan.Rewriter{Address: func(_, text *plan.Expr) *plan.Expr { return guard(text, text, textChecked) }}
	r.Replace = func(x *plan.Expr) *plan.Expr {
		if x.Op != plan.OpLoad {
			return nil
		}
		return guard(x, r.Expr(x.Memory.Addr).Plus(int64(x.K)), int64(x.Size))
	}
	return r.Site(site)
}
