package fetch

import (
	"debug/dwarf"
	"debug/elf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// frame is the state of the program at a point. It is the environment of the
// locations there.
type frame struct {
	*Planner
	Point
	*reader
	machine *abi.Machine

	// outer is the out-of-line function that holds the point, and start its entry.
	outer debuginfo.DIE
	start addr.Linked
	unit  *unit
	lang  language

	// These are found when they are first needed.
	scopes     [][]*variable
	entered    []place
	row        *cfi.Row
	cfa        *plan.Expr
	followed   *abi.Prologue
	ahead      *abi.Prologue // the code from the point on
	mentioned  []int64
	optimizing *bool

	unwritten        int
	usesRawRegisters bool
	// references and opsLeft bound the location that is being evaluated.
	references, opsLeft int
}

// language is what differs between source languages.
type language interface {
	// enter returns the place of each of the function's parameters at its entry.
	enter(f *frame) []place
	// result returns the function's result, unless it has none.
	result(x *exit) (object, bool)
	// byAddress reports whether a parameter is passed as the address of a copy.
	byAddress(f *frame, v *variable) bool
	// view returns what a library type stands for, or nil.
	view(e *evaluator, o object) view
}

func (p *Planner) frameAt(at Point) *frame {
	f := &frame{Planner: p, Point: at, reader: newReader(p), machine: p.machine, lang: cFamily{}}
	f.outer = at.Function
	for depth := 0; f.outer.Valid() && f.outer.Tag() != dwarf.TagSubprogram && depth < maxScopes; depth++ {
		f.outer = f.outer.Parent()
	}
	f.unit = p.unitOf(f.outer.Unit())
	source := f.unit.language
	if origin := at.Function.Origin().Unit(); origin != nil && origin.Language() != debuginfo.LangUnknown {
		source = origin.Language() // Link-time optimization mixes languages in a unit.
	}
	switch {
	case at.Go || source == debuginfo.LangGo:
		f.Go, f.lang = true, golang{}
	case source == debuginfo.LangRust:
		f.lang = rust{}
	}
	f.start, _ = f.outer.EntryPC()
	if at.AtEntry {
		f.start = at.PC
	}
	return f
}

// maxScopes bounds how deeply blocks and inlined calls nest.
const maxScopes = 1000

// unit is what is known of a compilation unit as a whole.
type unit struct {
	*debuginfo.Unit // nil without debug information
	language        debuginfo.Language
	// gcc is set for that compiler. Any other but Go's is taken to be built on LLVM.
	gcc bool
	// marksRewrites says that the compiler marks a function from which it removed
	// a parameter or the result. LLVM does since release 15.
	marksRewrites bool
	// optimized is set if the unit as a whole is known to be.
	optimized bool

	typed *bool
	calls map[addr.Linked][]callSite
}

func (p *Planner) unitOf(u *debuginfo.Unit) *unit {
	if known := p.units[u]; known != nil {
		return known
	}
	found := &unit{Unit: u}
	p.units[u] = found
	if u == nil {
		return found
	}
	found.language, found.gcc = u.Language(), u.ByGCC()
	for flag := range strings.FieldsSeq(u.Producer()) {
		if strings.HasPrefix(flag, "-O") {
			found.optimized = flag != "-O0"
		}
	}
	if found.language == debuginfo.LangRust {
		found.optimized = rustOptimized(u)
	}
	found.marksRewrites = u.ProducerVersion("clang version ") >= 15 || u.ProducerVersion("rustc version 1.") >= 65
	return found
}

// described reports whether the function's parameters and result are known.
// Assembly and builds with line tables only have functions, but no types.
func (f *frame) described() bool {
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
func (f *frame) inlined() bool { return f.Function != f.outer }

// atFirstInstruction reports whether nothing of the frame is set up yet.
func (f *frame) atFirstInstruction() bool { return f.AtEntry || f.outer.Valid() && f.PC == f.start }

// The attributes by which a function says that all its calls are described.
var allCalls = []dwarf.Attr{dwarf.AttrCallAllCalls, 0x2117, dwarf.AttrCallAllTailCalls, 0x2116}

// optimized reports whether variables may live anywhere but in their own slots.
func (f *frame) optimized() bool {
	if f.optimizing == nil {
		f.optimizing = new(f.unit.optimized || !f.unit.gcc && slices.ContainsFunc(allCalls, f.outer.Has) || f.looksOptimized())
	}
	return *f.optimizing
}

// looksOptimized reports whether a parameter lacks a slot of its own.
func (f *frame) looksOptimized() bool {
	if f.unit.language == debuginfo.LangRust {
		return false
	}
	for _, v := range f.declared(f.outer) {
		location := v.die.Attr(dwarf.AttrLocation)
		if v.param && v.typ.Size > 1 && location.Class() != debuginfo.ClassBlock && !f.lang.byAddress(f, v) {
			return true
		}
	}
	return false
}

// binding returns the most visible binding among the function's symbols.
func (f *frame) binding() elf.SymBind {
	best := elf.STB_LOCAL
	for _, s := range f.module.SymbolsAt(f.start) {
		best = max(best, s.Bind)
	}
	return best
}

// code returns the function's instructions from its entry on, without its cold part.
func (f *frame) code() []byte {
	code := f.module.ELF().At(f.start)
	for _, r := range f.outer.Ranges() {
		if r.Contains(f.start) {
			code = code[:min(uint64(len(code)), uint64(r.End-f.start))]
		}
	}
	return code
}

func (f *frame) prologue() *abi.Prologue {
	if f.followed == nil {
		f.followed = f.machine.Follow(f.code())
	}
	return f.followed
}

// rows returns the function's part of the line table.
func (f *frame) rows() (rows []debuginfo.Row) {
	for _, r := range f.Function.Ranges() {
		rows = f.unit.AppendRows(rows, r)
	}
	return rows
}

// inFrame returns the value that a register has once the frame is set up,
// relative to the stack pointer at the entry.
func (f *frame) inFrame(r addr.Reg) (int64, bool) {
	offset, ok := f.prologue().Frame[r]
	switch {
	case r != f.machine.Arch.SP():
		return offset, ok
	case f.unit.gcc || ok:
		return offset, !f.unit.gcc
	}
	fde, ok := f.callFrames().FDE(f.start)
	for row := range fde.Rows() {
		ok = ok && row.CFA.Reg == r && row.CFA.Offset == f.machine.ReturnAddress
	}
	return 0, ok
}

// rules returns how to unwind from the point, or nil.
func (f *frame) rules() *cfi.Row {
	if f.row == nil {
		if row, ok := f.callFrames().RowAt(f.PC); ok {
			f.row = &row
		}
	}
	return f.row
}

// frameAddress returns the stack pointer from before the call.
func (f *frame) frameAddress() *plan.Expr {
	if f.cfa != nil {
		return f.cfa
	}
	f.cfa = plan.Unavailable("no call frame information")
	if f.atFirstInstruction() {
		f.cfa = f.sp().Plus(f.machine.ReturnAddress)
	} else if row := f.rules(); row != nil {
		f.cfa = f.canonical(rawRegisters{f}, row.CFA)
	}
	return f.cfa
}

func (f *frame) canonical(env environment, rule cfi.CFA) *plan.Expr {
	if rule.Expr == nil {
		return env.register(rule.Reg).Plus(rule.Offset)
	}
	return f.pointsTo(f.evaluate(env, rule.Expr, f.unit.Unit))
}

// pointsTo returns the address that an expression computed, or that it says a register holds.
func (f *frame) pointsTo(p place) *plan.Expr {
	if address := p.address(); address != nil {
		return address
	}
	return f.word(p, 0)
}

// rawRegisters is the environment of call frame information, which is exact at
// every instruction.
type rawRegisters struct{ *frame }

func (r rawRegisters) register(reg addr.Reg) *plan.Expr { return r.reg(reg) }

// frameOffset tells how far an address lies from the stack pointer at the entry.
func (f *frame) frameOffset(address *plan.Expr) (int64, bool) {
	base, offset := split(address)
	cfaBase, cfaOffset := split(f.frameAddress())
	return offset - cfaOffset + f.machine.ReturnAddress, base == cfaBase
}

// isStack reports whether an address is at a fixed distance from the stack pointer.
func (f *frame) isStack(address *plan.Expr) bool {
	base, _ := split(address)
	return base.Op == plan.OpReg && addr.Reg(base.K) == f.machine.Arch.SP()
}

// register returns a register as locations mean it. Those that count from the
// stack or frame pointer assume a complete frame even where there is none yet.
func (f *frame) register(r addr.Reg) *plan.Expr {
	arch := f.machine.Arch
	switch {
	case f.Go:
	case f.atFirstInstruction() && (r == arch.SP() || slices.Contains(f.machine.Saved, r)):
		return f.complete(r)
	case r == arch.SP() && !f.unit.gcc && f.rules() != nil && f.rules().CFA.Reg == r:
		if offset, ok := f.inFrame(r); ok && f.rules().CFA.Offset < f.machine.ReturnAddress-offset {
			return f.complete(r)
		}
	}
	return f.reg(r)
}

// complete returns what a register would hold if the frame were set up.
func (f *frame) complete(r addr.Reg) *plan.Expr {
	offset, ok := f.inFrame(r)
	if !ok || offset <= abi.Realigned/2 && !f.atFirstInstruction() {
		return plan.Unavailable(plan.NotStoredYet)
	}
	return f.frameAddress().Plus(offset - f.machine.ReturnAddress)
}

func (f *frame) frameBase() *plan.Expr {
	attr := f.outer.Attr(dwarf.AttrFrameBase)
	expr, _ := f.locationHere(attr)
	fp := f.machine.Arch.FP()
	if ops := dwarfop.Of(expr, attr.Unit()); ops.Is(dwarfop.Regx) && ops[0].A == uint64(fp) && !f.atFirstInstruction() && f.rules() != nil && f.rules().CFA.Reg != fp {
		return f.complete(fp)
	}
	if attr.Class() == debuginfo.ClassList && f.atFirstInstruction() { // Such a list follows the prologue.
		return f.pointsTo(f.evaluate(rawRegisters{f}, expr, attr.Unit()))
	}
	return f.pointsTo(f.evaluate(f, expr, attr.Unit()))
}

func (f *frame) load(address *plan.Expr, size int64) *plan.Expr {
	return f.number(inMemory(address), 8*size, false)
}

// locationHere picks a location attribute's expression for the point, and
// tells whether it is meant for the whole scope.
func (f *frame) locationHere(attr debuginfo.Value) (expr []byte, everywhere bool) {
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
