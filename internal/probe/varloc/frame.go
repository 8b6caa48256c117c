package varloc

import (
	"debug/dwarf"
	"debug/elf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Frame is the state of the program at a point. It is the environment of the
// locations there.
type Frame struct {
	*File
	Point
	*Reader
	Machine *abi.Machine
	// Language is that of the function's source, and probed what the user wrote to get here.
	Language debuginfo.Language
	probed   spec.Location

	// outer is the out-of-line function that holds the point, and start its entry.
	outer debuginfo.DIE
	start addr.Linked
	unit  *unit
	lang  convention

	// These are found when they are first needed.
	scopes     [][]*Variable
	entered    []Location
	row        *cfi.Row
	cfa        *plan.Expr
	followed   *abi.Prologue
	ahead      *abi.Prologue // the code from the point on
	mentioned  []int64
	optimizing *bool

	// Unverified counts the variables that were located by the compiler's word alone.
	Unverified       int
	Unwritten        int
	UsesRawRegisters bool
	UsesLine         bool
	// references and opsLeft bound the location that is being evaluated.
	references, opsLeft int
}

// convention is how a source language passes parameters and results.
type convention interface {
	// enter returns the location of each of the function's parameters at its entry.
	enter(f *Frame) []Location
	// result returns the function's result, unless it has none.
	result(x *Exit) (Object, bool)
	// byAddress reports whether a parameter is passed as the address of a copy.
	byAddress(f *Frame, v *Variable) bool
}

// FrameAt returns the state at a point, to which the location probed has led.
func (b *File) FrameAt(at Point, probed spec.Location) *Frame {
	f := &Frame{File: b, Point: at, probed: probed, Reader: newReader(b), Machine: b.Machine, lang: cFamily{}}
	f.outer = at.Function.Subprogram()
	f.unit = b.unitOf(f.outer.Unit())
	f.Language = f.unit.language
	if origin := at.Function.Origin().Unit(); origin != nil && origin.Language() != debuginfo.LangUnknown {
		f.Language = origin.Language() // Link-time optimization mixes languages in a unit.
	}
	switch {
	case at.Go || f.Language == debuginfo.LangGo:
		f.Go, f.Language, f.lang = true, debuginfo.LangGo, golang{}
	case f.Language == debuginfo.LangRust:
		f.lang = rust{}
	}
	f.start, _ = f.outer.EntryPC()
	if at.AtEntry {
		f.start = at.PC
	}
	return f
}

// Described reports whether the function's parameters and result are known.
// Assembly and builds with line tables only have functions, but no types.
func (f *Frame) Described() bool {
	u := f.unit
	switch {
	case u.Unit == nil || u.language == debuginfo.LangAsm:
		return false
	case f.Go || f.Function.Type().Valid() || len(f.params()) > 0:
		return true
	case u.typed == nil:
		u.typed = new(bool)
		for child := range f.Function.Origin().Unit().Root().Children() {
			if tag := child.Tag(); tag == dwarf.TagBaseType || tag == dwarf.TagPointerType {
				*u.typed = true
				break
			}
		}
	}
	return *u.typed || f.Function.Inherited(dwarf.AttrPrototyped).Flag()
}

// inlined reports whether the probed function has no frame of its own here.
func (f *Frame) inlined() bool { return f.Function != f.outer }

// atFirstInstruction reports whether nothing of the frame is set up yet.
func (f *Frame) atFirstInstruction() bool { return f.AtEntry || f.outer.Valid() && f.PC == f.start }

// The attributes by which a function says that all its calls are described.
var allCalls = []dwarf.Attr{dwarf.AttrCallAllCalls, 0x2117, dwarf.AttrCallAllTailCalls, 0x2116}

// Optimized reports whether variables may live anywhere but in their own slots.
func (f *Frame) Optimized() bool {
	if f.optimizing == nil {
		f.optimizing = new(f.unit.optimized || !f.unit.gcc && slices.ContainsFunc(allCalls, f.outer.Has) || f.looksOptimized())
	}
	return *f.optimizing
}

// looksOptimized reports whether a parameter lacks a slot of its own.
func (f *Frame) looksOptimized() bool {
	if f.unit.language == debuginfo.LangRust {
		return false
	}
	for _, v := range f.declared(f.outer) {
		location := v.DIE.Attr(dwarf.AttrLocation)
		if v.Param && v.Type.Size > 1 && location.Class() != debuginfo.ClassBlock && !f.lang.byAddress(f, v) {
			return true
		}
	}
	return false
}

// binding returns the most visible binding among the function's symbols.
func (f *Frame) binding() elf.SymBind {
	best := elf.STB_LOCAL
	for _, s := range f.Module.SymbolsAt(f.start) {
		best = max(best, s.Bind)
	}
	return best
}

// code returns the function's instructions from its entry on, without its cold part.
func (f *Frame) code() []byte {
	code := f.Module.ELF().At(f.start)
	for _, r := range f.outer.Ranges() {
		if r.Contains(f.start) {
			code = code[:min(uint64(len(code)), uint64(r.End-f.start))]
		}
	}
	return code
}

func (f *Frame) prologue() *abi.Prologue {
	if f.followed == nil {
		f.followed = f.Machine.Follow(f.code())
	}
	return f.followed
}

// Rows returns the function's part of the line table.
func (f *Frame) Rows() []debuginfo.Row { return f.unit.RowsIn(f.Function.Ranges()) }

// inFrame returns the value that a register has once the frame is set up,
// relative to the stack pointer at the entry.
func (f *Frame) inFrame(r addr.Reg) (int64, bool) {
	offset, ok := f.prologue().Frame[r]
	switch {
	case r != f.Machine.Arch.SP():
		return offset, ok
	case f.convention() > conventionNoCall: // Its prologue saves other registers.
		return 0, false
	case f.unit.gcc || ok:
		return offset, !f.unit.gcc
	}
	fde, ok := f.Module.CallFrames().FDE(f.start)
	for row := range fde.Rows() {
		ok = ok && row.CFA.Reg == r && row.CFA.Offset == f.Machine.ReturnAddress
	}
	return 0, ok
}

// rules returns how to unwind from the point, or nil.
func (f *Frame) rules() *cfi.Row {
	if f.row == nil {
		if row, ok := f.Module.CallFrames().RowAt(f.PC); ok {
			f.row = &row
		}
	}
	return f.row
}

// frameAddress returns the stack pointer from before the call.
func (f *Frame) frameAddress() *plan.Expr {
	if f.cfa != nil {
		return f.cfa
	}
	f.cfa = plan.Unavailable("no call frame information")
	if f.atFirstInstruction() {
		f.cfa = f.SP().Plus(f.Machine.ReturnAddress)
	} else if row := f.rules(); row != nil {
		f.cfa = f.canonical(rawRegisters{f}, row.CFA)
	}
	return f.cfa
}

func (f *Frame) canonical(env environment, rule cfi.CFA) *plan.Expr {
	if rule.Expr == nil {
		return env.register(rule.Reg).Plus(rule.Offset)
	}
	return f.pointsTo(f.evaluate(env, rule.Expr, f.unit.Unit))
}

// pointsTo returns the address that an expression computed, or that it says a register holds.
func (f *Frame) pointsTo(p Location) *plan.Expr {
	if address := p.Address(); address != nil {
		return address
	}
	return f.Word(p, 0)
}

// rawRegisters is the environment of call frame information, which is exact at
// every instruction.
type rawRegisters struct{ *Frame }

func (r rawRegisters) register(reg addr.Reg) *plan.Expr { return r.Reg(reg) }

// frameOffset tells how far an address lies from the stack pointer at the entry.
func (f *Frame) frameOffset(address *plan.Expr) (int64, bool) {
	base, offset := address.Split()
	cfaBase, cfaOffset := f.frameAddress().Split()
	return offset - cfaOffset + f.Machine.ReturnAddress, base == cfaBase
}

// register returns a register as locations mean it. Those that count from the
// stack or frame pointer assume a complete frame even where there is none yet.
func (f *Frame) register(r addr.Reg) *plan.Expr {
	arch := f.Machine.Arch
	switch {
	case f.Go:
	case f.atFirstInstruction() && (r == arch.SP() || slices.Contains(f.Machine.Saved, r)):
		return f.complete(r)
	case r == arch.SP() && !f.unit.gcc && f.rules() != nil && f.rules().CFA.Reg == r:
		if offset, ok := f.inFrame(r); ok && f.rules().CFA.Offset < f.Machine.ReturnAddress-offset {
			return f.complete(r)
		}
	}
	return f.Reg(r)
}

// complete returns what a register would hold if the frame were set up.
func (f *Frame) complete(r addr.Reg) *plan.Expr {
	offset, ok := f.inFrame(r)
	if !ok || offset <= abi.Realigned/2 && !f.atFirstInstruction() {
		return plan.Unavailable(plan.NotStoredYet)
	}
	return f.frameAddress().Plus(offset - f.Machine.ReturnAddress)
}

func (f *Frame) frameBase() *plan.Expr {
	attr := f.outer.Attr(dwarf.AttrFrameBase)
	expr, _ := f.locationHere(attr)
	fp := f.Machine.Arch.FP()
	if ops := dwarfop.Of(expr, attr.Unit()); ops.Is(dwarfop.Regx) && ops[0].A == uint64(fp) && !f.atFirstInstruction() && f.rules() != nil && f.rules().CFA.Reg != fp {
		return f.complete(fp)
	}
	if attr.Class() == debuginfo.ClassList && f.atFirstInstruction() { // Such a list follows the prologue.
		return f.pointsTo(f.evaluate(rawRegisters{f}, expr, attr.Unit()))
	}
	return f.pointsTo(f.evaluate(f, expr, attr.Unit()))
}

func (f *Frame) load(address *plan.Expr, size int64) *plan.Expr {
	return f.Number(InMemory(address), 8*size, false)
}

// locationHere picks a location attribute's expression for the point, and
// tells whether it is meant for the whole scope.
func (f *Frame) locationHere(attr debuginfo.Value) (expr []byte, everywhere bool) {
	return locationAt(attr.Locations(), f.PC, f.View)
}

func locationAt(list []debuginfo.Location, pc addr.Linked, view uint64) (expr []byte, everywhere bool) {
	for _, l := range list {
		begun := l.Start < pc || l.Start == pc && l.StartView <= view
		ended := l.End < pc || l.End == pc && l.EndView <= view
		switch {
		case l.Everywhere:
			expr, everywhere = l.Expr, true
		case begun && !ended:
			return l.Expr, false
		}
	}
	return expr, everywhere
}

// CompileUnit returns the unit of the code, or nil without debug information.
func (f *Frame) CompileUnit() *debuginfo.Unit { return f.unit.Unit }
