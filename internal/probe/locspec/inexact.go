package locspec

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// An optimizer must keep calls and stores as often as the source has them, unless
// it does several at once. Other code it hoists, merges and runs ahead of its
// condition. gcc then still marks where each statement starts, and LLVM does not.

// Inexact says why a place in optimized code may be passed more or less often than
// the source says, or nothing.
func (f *Finder) Inexact(at *Place, body *isa.Body) string {
	if at.Form == Entry && at.Function.Valid() && !at.Go && f.recursesInALoop(at, body) {
		return "some of its calls of itself may have become a loop"
	}
	if at.Form != Inlined && (at.Form != Line || at.Go || !at.Function.Valid()) {
		return ""
	}
	return f.inexactStatement(at, body)
}

func (f *Finder) inexactStatement(at *Place, body *isa.Body) string {
	var own contents
	for _, r := range at.code {
		for i, _ := body.Find(r.Start); i < len(body.Insts) && body.Insts[i].Addr < r.End; i++ {
			own.add(f.Text, &body.Insts[i])
		}
	}
	loop := body.LoopAround(at.PC)
	marked, moved := at.Go || at.Function.Unit() != nil && at.Function.Unit().ByGCC(), own.branches || len(at.code) > 1
	switch pure := !own.calls && !own.stores; {
	case !at.Go && (own.packed && !own.calls || f.isVectorized(body, loop)):
		return "it may have been vectorized"
	case at.guessed, !marked && at.Function.Valid() && f.hasTwoFirstEffects(at, body):
		return "its code was duplicated or merged"
	case pure && (!marked || moved && at.Form == Inlined):
		return "it has no call or store, so its code may have been moved or merged"
	case !marked && at.Form == Inlined && own.testsFirst && len(at.code) > 1 && loop != nil:
		return "its first test may have been merged with its caller's"
	case at.Form == Line && loop == nil && len(at.Scopes) > 0 && at.Scopes[0].Tag() == dwarf.TagLexDwarfBlock && f.isBlockOperation(own.callee):
		return "it may be a loop that became one call"
	}
	return ""
}

// contents says what kinds of instruction some code has.
type contents struct {
	calls, stores, branches, packed bool
	testsFirst                      bool // a branch comes before any call or store
	callee                          addr.Linked
}

func (c *contents) add(text *isa.Text, in *isa.Inst) {
	switch {
	case in.Flow == isa.Call, in.Flow == isa.LinkedJump:
		c.calls, c.callee = true, in.Target
	case in.Flow == isa.Branch:
		c.branches, c.testsFirst = true, c.testsFirst || !c.calls && !c.stores
	case in.Flow == isa.Jump:
		c.callee = in.Target
	case in.Flow == isa.Onward && !c.calls:
		if c.packed = c.packed || text.IsPacked(*in); !c.stores {
			e := text.Effect(*in)
			c.stores = e.Store != isa.StoreNone && (e.Store != isa.StoreRelative || e.StoreBase != text.Arch.SP())
		}
	}
}

func (f *Finder) isVectorized(body *isa.Body, loop []int32) bool {
	return !slices.ContainsFunc(loop, func(i int32) bool { return body.Insts[i].Flow == isa.Call }) &&
		slices.ContainsFunc(loop, func(i int32) bool { return f.Text.IsPacked(body.Insts[i]) })
}

// hasTwoFirstEffects reports whether the first call or store after a start has a
// duplicate, which must then have a start of its own.
func (f *Finder) hasTwoFirstEffects(at *Place, body *isa.Body) bool {
	var first contents
	i, _ := body.Find(at.PC)
	for ; i < len(body.Insts) && !first.calls && !first.stores && !first.branches; i++ {
		if addr.Covers(at.code, body.Insts[i].Addr) {
			first.add(f.Text, &body.Insts[i])
		}
	}
	if !first.calls && !first.stores {
		return false
	}
	effect := &body.Insts[i-1]
	for _, r := range at.code {
		for j, _ := body.Find(r.Start); j < len(body.Insts) && body.Insts[j].Addr < r.End; j++ {
			in := &body.Insts[j]
			if in != effect && in.Flow == effect.Flow && len(in.Bytes) == len(effect.Bytes) && f.looksAlike(effect.Addr, in.Addr) &&
				f.innermostAt(in.Addr) == f.innermostAt(effect.Addr) {
				return true
			}
		}
	}
	return false
}

// isBlockOperation recognizes the functions with which compilers replace a loop.
func (f *Finder) isBlockOperation(callee addr.Linked) bool {
	frames, _ := f.Module.Frames(nil, callee) // One with no name is none of them.
	return callee != 0 && len(frames) > 0 && slices.Contains([]string{"memset", "memcpy", "memmove"}, strings.TrimSuffix(frames[0].Function, "@plt"))
}

// recursesInALoop reports whether a function calls itself in a loop that holds its
// first statement, as when the last of its recursive calls became a jump.
func (f *Finder) recursesInALoop(at *Place, body *isa.Body) bool {
	for i := range body.Insts {
		in := &body.Insts[i]
		if in.Flow != isa.Call || in.Target != body.Entry {
			continue
		}
		loop := body.LoopAround(in.Addr)
		end, ok := f.PrologueEnd(at)
		if !ok || loop == nil {
			continue
		}
		d := f.Module.DWARF()
		first, _ := d.LineAt(end.PC)
		if slices.ContainsFunc(loop, func(j int32) bool { p, _ := d.LineAt(body.Insts[j].Addr); return p.Line == first.Line }) {
			return true
		}
	}
	return false
}

func markSeveralStarts(places []Place) {
	first := map[debuginfo.DIE]int{}
	for i := range places {
		if j, seen := first[places[i].Function]; seen && places[i].Function.Valid() {
			places[i].guessed, places[j].guessed = true, true
		}
		first[places[i].Function] = i
	}
}
