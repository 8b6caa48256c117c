package bpfgen

import (
	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// current points to the step that is running.
const current = r7

// The ways out of a step.
const (
	toNext  = "next"
	toOther = "other"
	// toUnavailable marks dst, and toResult stores r0 in it. Both go on to the next step.
	toUnavailable = "unavailable"
	toResult      = "result"
	// toRepeat runs the same step again. It stands in for loops, each round of
	// which the verifier would follow.
	toRepeat = "repeat"
	// toStop ends the hit. Bounds checks that only the verifier needs lead here too.
	toStop = "stop"
)

// step is the callback that runs one step. It returns 1 after the last.
func (a *assembler) step() {
	a.do(load(scratch, r2, 0, u64), load(r1, scratch, lower.CellStep.Offset(), u64),
		asm.JGT.Imm(r1, int32(len(a.Table)-lower.StepSize), toStop), asm.JEq.Imm(r1, 0, toStop),
		asm.LoadMapValue(current, a.env.Table, 0), add(current, r1), load(r1, current, lower.AtKind, u16))
	var kinds []lower.StepKind
	for kind, used := range a.Used {
		if used {
			kinds = append(kinds, lower.StepKind(kind))
		}
	}
	start := len(a.out)
	a.dispatch(kinds)

	// The verifier refuses code that nothing leads to.
	reached := map[string]bool{}
	for _, ins := range a.out[start:] {
		reached[ins.Reference()] = true
	}
	way := func(name string, body func()) {
		if reached[name] {
			a.at(name)
			body()
		}
	}
	way(toUnavailable, func() { a.cell(r1, lower.AtDst); a.do(storeImm(r1, lower.CellBad, 1)); a.follow(lower.AtNext) })
	way(toResult, func() {
		a.cell(r1, lower.AtDst)
		a.do(store(r1, 0, r0, u64), storeImm(r1, lower.CellBad, 0))
		a.follow(lower.AtNext)
	})
	way(toNext, func() { a.follow(lower.AtNext) })
	way(toOther, func() { a.follow(lower.AtOther) })
	way(toRepeat, func() { a.leave(0) })
	a.at(toStop)
	a.leave(1)
}

// follow leaves the step for the one that it names at an offset.
func (a *assembler) follow(successor int16) {
	a.do(load(r1, current, successor, u32), store(scratch, lower.CellStep.Offset(), r1, u64), asm.JEq.Imm(r1, 0, toStop))
	a.leave(0)
}

// dispatch searches for the kind in r1, and runs its code.
func (a *assembler) dispatch(kinds []lower.StepKind) {
	switch half := len(kinds) / 2; len(kinds) {
	case 0:
	case 1:
		a.handle(kinds[0])
	default:
		a.unless(ifImm(asm.JGE, r1, int(kinds[half])), func() { a.dispatch(kinds[:half]) })
		a.dispatch(kinds[half:])
	}
}

func (a *assembler) handle(kind lower.StepKind) {
	if kind >= lower.StepBinary {
		a.binary(kind)
		return
	}
	[...]func(){
		lower.StepSet: a.set, lower.StepIf: a.ifEqual, lower.StepSelect: a.choose, lower.StepTruth: a.truth, lower.StepLoad: a.load,
		lower.StepRead: a.read, lower.StepPages: a.readPages,
		lower.StepEqual: func() { a.compare(lower.IsFalse, lower.IsTrue) }, lower.StepLess: func() { a.compare(lower.IsTrue, lower.IsFalse) }, lower.StepGlob: a.glob,
		lower.StepKey: a.key, lower.StepPut: a.put, lower.StepTake: a.take, lower.StepPeek: a.peek, lower.StepDelete: a.remove,
		lower.StepRoots: a.roots, lower.StepSetRoots: a.setRoots,
		lower.StepSave: a.save, lower.StepRestore: a.restore,
		lower.StepEmit: a.emit, lower.StepCount: a.countStep,
		lower.StepNote: a.note, lower.StepHeader: a.header,
		lower.StepWait: a.wait,
		lower.StepFold: a.fold, lower.StepFoldText: a.foldText, lower.StepRow: a.row, lower.StepAbove: a.above, lower.StepBump: a.bump,
		lower.StepSum: a.sum, lower.StepRange: a.extend, lower.StepOpen: a.open, lower.StepClose: a.close,
	}[kind]()
}

// cell points dst to the cell that the step names at an offset.
func (a *assembler) cell(dst asm.Register, at int16) {
	a.do(load(dst, current, at, u32), andImm(dst, a.CellBytes()-lower.CellSize), add(dst, scratch))
}

// input loads the value of the cell that the step names, through r5, or goes to
// a label if it is unavailable.
func (a *assembler) input(dst asm.Register, at int16, unavailable string) {
	a.cell(dst, at)
	a.do(load(r5, dst, lower.CellBad, u64), asm.JNE.Imm(r5, 0, unavailable), load(dst, dst, 0, u64))
}

// operand is input with the constant added, for lower.AtA or lower.AtB.
func (a *assembler) operand(dst asm.Register, at int16, unavailable string) {
	a.input(dst, at, unavailable)
	a.do(load(r5, current, lower.AtAK+2*(at-lower.AtA), u64), add(dst, r5))
}

// answer ends the step with a constant for its result.
func (a *assembler) answer(k uint64) { a.do(set(r0, int(k)), jump(toResult)) }

func (a *assembler) set() {
	a.cell(r1, lower.AtDst)
	a.do(load(r0, current, lower.AtAK, u64), store(r1, 0, r0, u64), load(r0, current, lower.AtN, u32), store(r1, lower.CellBad, r0, u64), jump(toNext))
}

func (a *assembler) ifEqual() {
	a.operand(r1, lower.AtA, toOther)
	a.operand(r2, lower.AtB, toOther)
	a.do(asm.JEq.Reg(r1, r2, toNext), jump(toOther))
}

func (a *assembler) choose() {
	a.operand(r0, lower.AtA, toUnavailable)
	a.unless(ifImm(asm.JEq, r0, 0), func() {
		a.operand(r0, lower.AtB, toUnavailable)
		a.do(jump(toResult))
	})
	a.input(r0, lower.AtC, toUnavailable)
	a.do(jump(toResult))
}

func (a *assembler) truth() {
	unknown := a.label()
	a.operand(r0, lower.AtA, unknown)
	a.do(asm.JEq.Imm(r0, int32(lower.IsFalse), toResult))
	a.answer(lower.IsTrue)
	a.at(unknown)
	a.answer(lower.IsUnknown)
}

var (
	arithmetic = map[plan.Op]asm.ALUOp{
		plan.OpAdd: asm.Add, plan.OpSub: asm.Sub, plan.OpMul: asm.Mul, plan.OpDivU: asm.Div, plan.OpModU: asm.Mod,
		plan.OpAnd: asm.And, plan.OpOr: asm.Or, plan.OpXor: asm.Xor, plan.OpShl: asm.LSh, plan.OpShrU: asm.RSh, plan.OpShrS: asm.ArSh,
	}
	comparisons = map[plan.Op]asm.JumpOp{
		plan.OpEq: asm.JEq, plan.OpNe: asm.JNE, plan.OpLtU: asm.JLT, plan.OpLtS: asm.JSLT, plan.OpLeU: asm.JLE, plan.OpLeS: asm.JSLE,
	}
)

func (a *assembler) binary(kind lower.StepKind) {
	a.operand(r0, lower.AtA, toUnavailable)
	a.operand(r1, lower.AtB, toUnavailable)
	op := plan.OpAdd + plan.Op(kind-lower.StepBinary)
	switch op {
	case plan.OpDivU, plan.OpDivS, plan.OpModU:
		a.do(asm.JEq.Imm(r1, 0, toUnavailable))
	case plan.OpShl, plan.OpShrU, plan.OpShrS:
		a.do(andImm(r1, 63))
	}
	switch compare, isComparison := comparisons[op]; {
	case kind == lower.StepMin:
		a.clamp(r0, r1)
	case kind == lower.StepMax:
		a.do(asm.JGE.Reg(r0, r1, toResult), mov(r0, r1))
	case isComparison:
		a.do(mov(r2, r0), set(r0, 1), compare.Reg(r2, r1, toResult), set(r0, 0))
	case op == plan.OpDivS: // BPF has no such instruction before Linux 6.6.
		a.do(mov(r2, r0), asm.Xor.Reg(r2, r1))
		for _, r := range []asm.Register{r0, r1} {
			a.unless(ifImm(asm.JSGE, r, 0), func() { a.do(asm.Neg.Imm(r, 0)) })
		}
		a.do(asm.Div.Reg(r0, r1), asm.JSGE.Imm(r2, 0, toResult), asm.Neg.Imm(r0, 0))
	default:
		a.do(arithmetic[op].Reg(r0, r1))
	}
	a.do(jump(toResult))
}

// The flags and queries of the ring buffer's helpers.
const (
	ringNoWakeup, ringForceWakeup = 1, 2
	ringAvailableData             = 0
	ringRecordHeader              = 8
)

// emit writes the record. Waking the reader costs the target more than all the
// rest, so only the record that fills the ring to its mark does.
func (a *assembler) emit() {
	const record, size = r8, r9
	a.pointer(record, scratch, a.RecordAt())
	a.do(load(r0, current, lower.AtN, u32), addImm(r0, int(lower.Tag(uint32(a.env.FirstSource), false))), store(record, lower.RecordTag, r0, u32),
		load(size, scratch, lower.CellEnd.Offset(), u64), asm.JGT.Imm(size, int32(a.LongestBody()), toStop), addImm(size, a.Layout.Body))
	if a.env.WakeAt == 0 {
		a.do(set(r4, ringForceWakeup))
	} else {
		a.do(asm.LoadMapPtr(r1, a.env.Ring), set(r2, ringAvailableData), asm.FnRingbufQuery.Call(),
			set(r1, a.env.WakeAt-1), sub(r1, r0), // the room below the mark, or a huge number above it
			// Not a copy of size plus a constant: comparing that makes Linux 6.12's verifier forget the bounds of size.
			set(r2, ringRecordHeader), add(r2, size), set(r4, ringNoWakeup))
		a.unless(ifReg(asm.JGE, r1, r2), func() { a.do(set(r4, ringForceWakeup)) })
	}
	a.do(asm.LoadMapPtr(r1, a.env.Ring), mov(r2, record), mov(r3, size), asm.FnRingbufOutput.Call(),
		asm.JEq.Imm(r0, 0, toNext), jump(toOther))
}

func (a *assembler) countStep() {
	a.do(load(r0, current, lower.AtN, u32), asm.LSh.Imm(r0, 3), andImm(r0, lower.ControlSize-8),
		asm.LoadMapValue(r1, a.env.Control, 0), add(r1, r0), set(r2, 1), atomic(asm.AddAtomic, r1, 0, r2), jump(toNext))
}
