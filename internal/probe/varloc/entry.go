package varloc

import (
	"debug/dwarf"
	"debug/elf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// At a function's entry there are two descriptions of its parameters: the calling
// convention, and the debug information (corrected by stackslots.go).
//
// gcc renames a function when it changes how it is called. So unless it is a
// clone, the convention holds, and covers what the debug information leaves out.
// Where the two disagree the function has an attribute such as ms_abi, and only
// the debug information is used.
//
// LLVM changes internal functions in place, and lets callers pass nothing for a
// parameter that an external function ignores. So the convention holds only for
// external functions, and for the parameters that they are seen to use.

// cFamily is C and C++.
type cFamily struct{}

func (cFamily) enter(f *Frame) []Location { return f.enterBy(f.signatureOfC()) }

func (cFamily) byAddress(_ *Frame, v *Variable) bool {
	return v.Type.IsRecord() && abi.Passing(v.Type) == abi.ByAddress
}

func (cFamily) result(x *Exit) (Object, bool) {
	f := x.frame
	return x.resultBy(func() abi.Slot {
		signature := f.signatureOfC()
		if !isScalar(f.Types().Of(f.Function.Type())) && f.unit.gcc && f.hasOwnConvention(signature) {
			return abi.Slot{}
		}
		return signature.Results[0]
	})
}

// isScalar reports whether every convention of C returns a type in the same register.
func isScalar(t *types.Type) bool {
	return t.Size <= WordSize && !t.IsRecord() && t.Kind != types.Array && t.Kind != types.Complex
}

// hasOwnConvention reports whether a function that gcc has not cloned is seen to take
// its arguments otherwise than by the signature. gcc does not record ms_abi.
func (f *Frame) hasOwnConvention(signature abi.Signature) bool {
	if f.Clone || f.Machine.Arch != addr.AMD64 {
		return false
	}
	entry := f.FrameAt(Point{PC: f.start, Function: f.outer, AtEntry: true}, f.probed)
	for i, v := range entry.params() {
		slot := signature.Params[i]
		if _, disagree := compare(entry.parameter(v, arrivesOnStack(slot)), entry.slot(slot, entry.SP())); disagree && slot.Known {
			return true
		}
	}
	return f.looksLikeMSABI(signature)
}

// looksLikeMSABI reports whether the prologue saves a vector register that only that
// convention preserves, or takes a first argument from where only that one has it.
func (f *Frame) looksLikeMSABI(signature abi.Signature) bool {
	if f.Machine.Arch != addr.AMD64 {
		return false
	}
	saves := func(r addr.Reg) bool {
		return slices.ContainsFunc(f.prologue().Stores, func(s abi.Store) bool { return s.From == abi.Source{Reg: r} && s.Copied > 0 && s.At < 0 })
	}
	takesRCX := slices.ContainsFunc(signature.Params, func(slot abi.Slot) bool {
		return !slot.Known || slices.ContainsFunc(slot.Parts, func(p abi.Part) bool { return p.Reg == addr.RCX })
	})
	// Other functions read rcx only to push it, which makes room, or to save it for va_arg.
	return saves(f.Machine.Vector+8) || !takesRCX && !saves(addr.RCX) && slices.Contains(f.prologue().Reads, abi.Source{Reg: addr.RCX})
}

func arrivesOnStack(slot abi.Slot) bool {
	return len(slot.Parts) == 1 && slot.Parts[0].Memory || !slot.Known && len(slot.Parts) == 0
}

func (f *Frame) signatureOfC() abi.Signature {
	params, result := typesOf(f.params()), f.Types().Of(f.Function.Type())
	s := f.Machine.C(params, result, !f.unit.gcc)
	// Nothing is known of another language's convention, nor of what follows a type on which compilers differ.
	if f.Language == debuginfo.LangOther || !f.unit.gcc && abi.ClangDiffers(result) {
		return abi.Signature{Params: make([]abi.Slot, len(params)), Results: make([]abi.Slot, 1)}
	}
	for i, t := range params {
		if !f.unit.gcc && abi.ClangDiffers(t) {
			clear(s.Params[i:])
		}
		// Without a prototype, a float is passed as a double.
		if t.Kind == types.Float && t.Size < WordSize && f.Language == debuginfo.LangC && !f.Function.Inherited(dwarf.AttrPrototyped).Flag() {
			s.Params[i] = abi.Slot{}
		}
	}
	return s
}

func typesOf(all []*Variable) []*types.Type {
	list := make([]*types.Type, len(all))
	for i, v := range all {
		list[i] = v.Type
	}
	return list
}

// The values of DW_AT_calling_convention on a function.
const (
	conventionNormal = 1
	conventionNoCall = 3 // LLVM removed a parameter or the result
)

func (f *Frame) convention() uint64 {
	if convention, ok := f.outer.Inherited(dwarf.AttrCalling).Uint(); ok {
		return convention
	}
	return conventionNormal
}

// cloneSuffixes returns what the compiler added to the function's symbol.
func (f *Frame) cloneSuffixes() string {
	symbol, _ := f.Module.SymbolFor(f.start)
	_, suffixes, _ := strings.Cut(symbol.Name, ".")
	return suffixes
}

// mayBeRewritten reports whether LLVM was free to change how the function is called.
func (f *Frame) mayBeRewritten() bool {
	return !f.unit.gcc && f.Optimized() &&
		(f.Clone || !f.outer.Inherited(dwarf.AttrExternal).Flag() || f.binding() == elf.STB_LOCAL)
}

// keepsConvention reports whether nothing says that the function is called in its own way.
func (f *Frame) keepsConvention() bool {
	return !f.Clone && f.convention() == conventionNormal && !f.mayBeRewritten()
}

func (f *Frame) enterBy(signature abi.Signature) []Location {
	params := f.params()
	described, passed := make([]Location, len(params)), make([]Location, len(params))
	conflict := len(params)
	for i, v := range params {
		if described[i] = f.parameter(v, arrivesOnStack(signature.Params[i]) || f.Clone); f.unit.gcc && f.Clone {
			described[i] = f.checkRemoved(v, described[i])
		}
	}
	if !f.unit.gcc {
		f.backtrack(described)
	}
	for i, slot := range slices.Backward(signature.Params) {
		if !slot.Known {
			continue
		}
		passed[i] = f.slot(slot, f.SP())
		if _, disagree := compare(described[i], passed[i]); disagree {
			conflict = i
		}
	}
	trusted := f.keepsConvention()
	undescribed := slices.ContainsFunc(described, func(p Location) bool { return len(p) == 0 })
	if f.unit.gcc && (conflict < len(params) || undescribed && f.looksLikeMSABI(signature)) {
		trusted = false
	}
	for i, slot := range signature.Params {
		switch {
		case trusted && i == conflict:
			described[i] = Missing(plan.Uncertain)
		case trusted && i < conflict && slot.Known:
			described[i] = f.used(slot, passed[i], described[i])
		case !f.unit.gcc:
			described[i] = f.asPassed(slot, described[i])
		}
	}
	return described
}

// used returns the parts of a parameter that the caller is sure to have passed.
func (f *Frame) used(slot abi.Slot, passed, described Location) Location {
	if f.unit.gcc || !f.Optimized() || f.binding() == elf.STB_WEAK {
		return passed
	}
	isRead := func(part abi.Part) bool {
		if part.Memory {
			return f.mentions(part.At, part.Size)
		}
		return slices.ContainsFunc(f.prologue().Reads, func(s abi.Source) bool { return s.Reg == part.Reg && !s.Memory })
	}
	if agree, _ := compare(described, passed); len(slot.Parts) == 1 && (agree || isRead(slot.Parts[0])) {
		return passed
	}
	unreadable := func(part abi.Part) bool { return f.Reg(part.Reg).Op == plan.OpUnavailable } // It keeps that reason.
	if slot.Indirect || len(slot.Parts) == 1 && !unreadable(slot.Parts[0]) {
		return nil
	}
	var p Location
	for _, part := range slot.Parts {
		start, size := 8*part.Offset, 8*part.Size
		agree, _ := compare(described.slice(start, size), passed.slice(start, size))
		if agree || unreadable(part) || isRead(part) {
			p = p.put(start, size, passed.slice(start, size))
		}
	}
	return p
}

// asPassed makes what it can of LLVM's description alone. That has no views, so
// a value that is constant or computed may be from after the first statement. But members
// that travel together are all in the register that one of them is seen in.
func (f *Frame) asPassed(slot abi.Slot, described Location) Location {
	for i, c := range described {
		if c.Word != nil && isChanged(c.Word) {
			described[i].Word = plan.Unavailable(plan.Uncertain)
		}
	}
	if convention := f.convention(); slot.Indirect || convention != conventionNormal && convention != conventionNoCall {
		return described
	}
	for _, part := range slot.Parts {
		start, size := 8*part.Offset, 8*part.Size
		for _, c := range described.slice(start, size) {
			if from, ok := c.origin(); ok && !part.Memory && !from.memory && from.bit == c.Start && from.base != nil {
				described = described.slice(0, start).put(start, size, InWord(from.base)).put(start+size, Endless, described.slice(start+size, Endless))
				break
			}
		}
	}
	return described
}

// isChanged reports whether x does more to an argument than pick some of its bits.
func isChanged(x *plan.Expr) bool {
	_, isCopy := Piece{Word: x}.origin()
	return !isCopy && x.Op != plan.OpUnavailable
}

// origin is a bit of a register, or of the memory that an expression points to.
// A nil base stands for any vector register that the engine cannot read.
type origin struct {
	base   *plan.Expr
	memory bool
	bit    int64
}

// origin tells where a piece's first bit is, if the piece is a plain copy.
func (c Piece) origin() (origin, bool) {
	if c.Address != nil {
		base, offset := c.Address.Split()
		return origin{base, true, 8*offset + c.Skip}, true
	}
	x, bit := c.Word, c.Skip
	if x.Op == plan.OpShrS && x.A.Op == plan.OpShl && x.A.B == x.B { // an extension of the sign
		x = x.A.A
	}
	for x.B != nil && x.B.Op == plan.OpConst {
		switch k := x.B.K; {
		case x.Op == plan.OpShrU && k%8 == 0:
			bit += int64(k)
		case x.Op != plan.OpAnd || k != 1 && k != 0xff && k != 0xffff && k != 0xffffffff:
			return origin{}, false
		}
		x = x.A
	}
	switch x.Op {
	case plan.OpUnavailable:
		return origin{}, x.Reason == plan.InVectorRegister
	case plan.OpLoad:
		base, offset := x.Memory.Addr.Split()
		return origin{base, true, 8*(offset+int64(x.K)) + bit}, true
	}
	return origin{x, false, bit}, x.Op == plan.OpReg
}

// compare reports whether two locations put any bit in the same spot, and whether
// they put any in different ones.
func compare(a, b Location) (agree, disagree bool) {
	for _, c := range a {
		for _, d := range b.slice(c.Start, c.Size) {
			first, known := Location{c}.slice(c.Start+d.Start, d.Size)[0].origin()
			second, alsoKnown := d.origin()
			if known && alsoKnown {
				agree, disagree = agree || first == second, disagree || first != second
			}
		}
	}
	return agree, disagree
}
