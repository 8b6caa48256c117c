package varloc

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// gcc sees which members of a structure a function of the same unit reads, and lets its
// callers leave out the stores to the others. The caller's code shows what it has not stored.

// loan is an object in a caller's frame whose address a call passes.
type loan struct {
	call callSite
	// offset counts from the caller's canonical frame address.
	offset int64
	// shared says that other code has had the address before, and may have filled the object.
	shared bool
	flow   *dataflow
}

// loansOf returns the type that a parameter leads to, and what each call passes for it.
func (f *Frame) loansOf(v *Variable) (*types.Type, []loan) {
	if !v.lent.found {
		v.lent.found = true
		v.lent.target, v.lent.loans = f.findLoans(v)
	}
	return v.lent.target, v.lent.loans
}

func (f *Frame) findLoans(v *Variable) (target *types.Type, all []loan) {
	if target = v.Type; target.Kind == types.Pointer || target.Kind == types.Reference {
		target = target.Elem()
	} else if !f.lang.byAddress(f, v) {
		return nil, nil
	}
	if !f.unit.gcc || f.inlined() || !f.Optimized() || target.Size <= 0 || target.Size > largestFollowed {
		return nil, nil
	}
	calls := f.callSites()
	if len(calls) == 0 {
		return target, nil
	}
	from, ok := f.arrivesIn(v)
	if !ok {
		return nil, nil
	}
	for _, call := range calls[:min(len(calls), maxCallSites)] {
		if flow := f.flowOfCaller(call); flow != nil {
			if l, isLoan := flow.loanAt(call, from, target.Size); isLoan {
				all = append(all, l)
			}
		}
	}
	return target, all
}

// arrivesIn returns the register or stack slot of a parameter at the entry.
func (f *Frame) arrivesIn(v *Variable) (abi.Source, bool) {
	expr, _ := locationAt(v.DIE.Attr(dwarf.AttrLocation).Locations(), f.start, 0)
	if ops := dwarfop.Of(expr, v.DIE.Unit()); ops.Is(dwarfop.Regx) {
		return abi.Source{Reg: addr.Reg(ops[0].A)}, true
	}
	signature := f.signatureOfC()
	if slot := signature.Params[v.Index]; !f.Clone && slot.Known && len(slot.Parts) == 1 && !f.looksLikeMSABI(signature) {
		return slot.Parts[0].Source, true
	}
	return abi.Source{}, false
}

// largestCaller is the size in bytes of the largest caller that is searched.
const largestCaller = 1 << 14

// flowOfCaller returns nil for a caller that takes no address in its frame, or is too large.
func (b *File) flowOfCaller(call callSite) *dataflow {
	entry, ok := call.caller.EntryPC()
	if !ok || call.returnTo < entry || call.returnTo-entry > largestCaller {
		return nil
	}
	lends, known := b.lenders.Get(entry)
	if known && !lends {
		return nil
	}
	flow := b.flowAt(entry, call.caller)
	if !known {
		lends = slices.ContainsFunc(flow.body.Insts, func(in isa.Inst) bool {
			_, takes := flow.frameAddressIn(in)
			return takes && !in.Padding
		})
		if !b.lenders.Put(entry, lends, 0) {
			return nil
		}
	}
	return flow
}

// frameAddressIn tells which offset in the frame an instruction takes the address of.
func (d *dataflow) frameAddressIn(in isa.Inst) (int64, bool) {
	effect := d.Module.Text().Effect(in)
	if effect.CopyBits != WordBits || effect.To == effect.From || effect.From != d.Machine.Arch.SP() && effect.From != d.Machine.Arch.FP() {
		return 0, false
	}
	row, _ := d.Module.CallFrames().RowAt(in.Addr)
	return effect.Delta - row.CFA.Offset, effect.From == row.CFA.Reg && row.CFA.Expr == nil
}

func (d *dataflow) loanAt(call callSite, argument abi.Source, size int64) (loan, bool) {
	l, at := loan{call: call, flow: d}, call.returnTo-d.Machine.CallSize
	passed := cell{n: int64(argument.Reg)}
	if argument.Memory {
		row, _ := d.Module.CallFrames().RowAt(at)
		passed = cell{true, argument.At - d.Machine.ReturnAddress - row.CFA.Offset}
	}
	isFrameAddress := func(defs []definition) bool {
		i, ok := d.body.Find(version{defs: defs}.madeBy())
		if ok {
			l.offset, ok = d.frameAddressIn(d.body.Insts[i])
		}
		return ok
	}
	if d.reachingIf(passed, at, isFrameAddress) == nil {
		return l, false
	}
	taken := false
	l.shared = slices.ContainsFunc(d.loops, func(loop addr.Range) bool { return loop.Start <= at })
	for _, in := range d.body.Insts {
		if in.Addr >= at || l.shared {
			break
		}
		effect := d.Module.Text().Effect(in)
		l.shared = taken && !in.Padding && (!effect.Known || effect.Store == isa.StoreAnywhere || effect.Store == isa.StoreRelative && effect.StoreBase != d.Machine.Arch.SP())
		// The address of an enclosing object serves as well.
		if offset, takes := d.frameAddressIn(in); takes && offset < l.offset+size {
			taken = true
		}
	}
	return l, true
}

// unfilled returns the memory that the caller has passed without storing to it.
func (f *Frame) unfilled() (all []extent) {
	for _, v := range f.params() {
		target, loans := f.loansOf(v)
		for _, l := range loans {
			var base *plan.Expr
			for at := int64(0); at < target.Size && !l.shared; at++ {
				if isPadding(target, at) || len(l.stores(at)) > 0 {
					continue
				}
				if base == nil {
					isThatCall := f.ReturnsTo().Equals(f.Address(l.call.returnTo))
					base = plan.Select(isThatCall, caller{f, l.call}.frameAddress(), plan.Const(allMemory))
				}
				if last := len(all) - 1; last >= 0 && all[last].base == base && all[last].offset+all[last].size == l.offset+at {
					all[last].size++
				} else {
					all = append(all, extent{base, l.offset + at, 1})
				}
			}
		}
	}
	return all
}

func isPadding(t *types.Type, at int64) bool {
	leaf, into := leafAt(t, at)
	return leaf.IsRecord() || into >= leaf.Size
}

// stores returns the instructions whose stores to a byte of the object reach the call.
func (l loan) stores(at int64) (all []addr.Linked) {
	d, slot := l.flow, cell{true, l.offset + at}
	call, _ := d.body.Find(l.call.returnTo - d.Machine.CallSize)
	seen := map[int]bool{}
	for pending := d.predecessors(call); len(pending) > 0; pending = pending[1:] {
		if i := pending[0]; grow.Add(&seen, i) {
			if from, isCopy := d.step(i).source(slot); isCopy && from == slot && len(seen) < maxSearch && slot.n < 0 {
				pending = append(pending, d.predecessors(i)...)
			} else {
				all = append(all, d.body.Insts[i].Addr)
			}
		}
	}
	return all
}

// isStoredInScope reports whether the caller stores each member of the object in a block
// that holds the call. An object of another block may have had the same slot.
func (l loan) isStoredInScope(t *types.Type) bool {
	isElsewhere := func(store addr.Linked) bool {
		for _, scope := range slices.Backward(l.flow.Module.DWARF().Scopes(store)) {
			if !scope.Contains(l.call.returnTo - 1) {
				return scope.Tag() == dwarf.TagLexDwarfBlock
			}
		}
		return false
	}
	for at := range t.Size {
		if _, into := leafAt(t, at); into == 0 && !isPadding(t, at) {
			if stores := l.stores(at); len(stores) == 0 || slices.ContainsFunc(stores, isElsewhere) {
				return false
			}
		}
	}
	return true
}

// mayBeUnfilled reports whether the function ignores a parameter that leads to an object
// in a caller's frame. Where the caller's code does not tell, nothing else does.
func (f *Frame) mayBeUnfilled(v *Variable) bool {
	target, loans := f.loansOf(v)
	if target != nil && f.mayOutliveLender(v, target) {
		return f.ignores(v)
	}
	return slices.ContainsFunc(loans, func(l loan) bool { return l.shared }) && target.IsRecord() && f.ignores(v) &&
		slices.ContainsFunc(loans, func(l loan) bool { return l.shared && !l.isStoredInScope(target) })
}

// mayOutliveLender reports whether a tail call passes an address in the frame that it gives up.
// gcc allows that if the function ignores the parameter.
func (f *Frame) mayOutliveLender(v *Variable, target *types.Type) bool {
	calls := f.tailCalls()
	if len(calls) == 0 {
		return false
	}
	from, ok := f.arrivesIn(v)
	return ok && slices.ContainsFunc(calls, func(call callSite) bool {
		flow := f.flowOfCaller(call)
		if flow == nil {
			return false
		}
		jump, _ := flow.body.Find(call.returnTo)
		call.returnTo = flow.body.Insts[max(jump-1, 0)].Addr + f.Machine.CallSize // A jump may be shorter than a call.
		_, isLoan := flow.loanAt(call, from, target.Size)
		return isLoan
	})
}

func (f *Frame) ignores(v *Variable) bool {
	from, _ := f.arrivesIn(v)
	if from.Memory {
		return !f.mentions(from.At, WordSize)
	}
	used := false
	for call := range callsIn(f.outer) {
		for argument := range call.Children() {
			value := argument.Attr(dwarf.AttrCallValue)
			used = used || isArgument(argument, from.Reg, debuginfo.DIE{}) && (!value.Valid() || dwarfop.Of(value.Block(), value.Unit()).Has(dwarfop.EntryValue))
		}
	}
	flow := f.flowAt(f.start, f.outer)
	flow.body.Walk(func(at addr.Linked, holds bool) bool {
		if !holds || used {
			return false
		}
		i, _ := flow.body.Find(at)
		s := flow.step(i)
		used = s.unknown && flow.body.Insts[i].Flow == isa.Onward || slices.Contains(s.reads, abi.Source{Reg: from.Reg})
		source, isCopy := s.source(cell{n: int64(from.Reg)})
		return isCopy && source == cell{n: int64(from.Reg)}
	})
	return !used
}
