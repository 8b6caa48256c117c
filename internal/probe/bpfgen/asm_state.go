package bpfgen

import (
	"math"

	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

func (a *assembler) key() {
	a.operand(r1, lower.AtA, toOther)
	a.operand(r2, lower.AtB, toOther)
	a.setKey()
	a.do(jump(toNext))
}

// setKey makes the key of task r1, frame r2 and the step's source.
func (a *assembler) setKey() {
	key := lower.CellKey.Offset()
	a.unless(ifImm(asm.JNE, r1, 0), func() {
		a.do(load(r1, scratch, lower.CellTID.Offset(), u64), set(r0, math.MinInt64), asm.Or.Reg(r1, r0)) // ThreadBit
	})
	a.pointer(r3, scratch, a.RecordAt())
	a.do(store(scratch, key+lower.KeyTask, r1, u64), store(scratch, key+lower.KeyFrame, r2, u64),
		load(r0, r3, lower.RecordPID, u32), store(scratch, key+lower.KeyPID, r0, u32),
		load(r0, current, lower.AtN, u32), store(scratch, key+lower.KeySource, r0, u32))
}

// rootsArguments loads the map of roots and the key of task a, for a helper.
func (a *assembler) rootsArguments(unavailable string) {
	a.operand(r1, lower.AtA, unavailable)
	a.do(set(r2, 0))
	a.setKey()
	a.pointer(r2, scratch, int(lower.CellKey.Offset()))
	a.do(asm.LoadMapPtr(r1, a.env.Roots))
}

func (a *assembler) roots() {
	a.rootsArguments(toUnavailable)
	a.do(asm.FnMapLookupElem.Call(), asm.JEq.Imm(r0, 0, toResult), load(r0, r0, 0, u64), jump(toResult))
}

// setRoots removes a word that is zero, so that the map stays small.
func (a *assembler) setRoots() {
	const word = r8
	a.operand(word, lower.AtB, toOther)
	a.rootsArguments(toOther)
	a.unless(ifImm(asm.JNE, word, 0), func() { a.do(asm.FnMapDeleteElem.Call(), jump(toNext)) })
	a.pointer(r3, scratch, a.StateAt()+lower.StateTime) // No step reads it there.
	a.do(store(r3, 0, word, u64), set(r4, 0), asm.FnMapUpdateElem.Call(), asm.JEq.Imm(r0, 0, toNext), jump(toOther))
}

// onKey calls a helper with the state map and the key.
func (a *assembler) onKey(helper asm.BuiltinFunc) {
	a.pointer(r2, scratch, int(lower.CellKey.Offset()))
	a.do(asm.LoadMapPtr(r1, a.env.State), helper.Call())
}

func (a *assembler) put() {
	a.operand(r1, lower.AtA, toOther)
	a.pointer(r3, scratch, a.StateAt())
	a.do(store(r3, lower.StateCaller, r1, u64), load(r1, scratch, lower.CellTime.Offset(), u64), store(r3, lower.StateTime, r1, u64), set(r4, 0))
	a.onKey(asm.FnMapUpdateElem)
	a.do(asm.JEq.Imm(r0, 0, toNext), jump(toOther))
}

func (a *assembler) take() {
	const caller, state = r8, r9
	a.operand(caller, lower.AtA, toOther)
	a.lookup(a.env.State, scratch, int(lower.CellKey.Offset()), toOther)
	same := a.label()
	a.do(mov(state, r0), load(r0, state, lower.StateCaller, u64), asm.JEq.Reg(r0, caller, same), asm.JSet.Imm(caller, lower.PageOffset, toOther))
	a.at(same)
	a.pointer(r1, scratch, a.StateAt())
	a.copyWords(r1, state, a.StateSize())
	a.pointer(r1, scratch, a.RecordAt())
	a.do(load(r0, state, lower.StateTime, u64), store(r1, lower.RecordBegan, r0, u64), store(scratch, lower.CellBegan.Offset(), r0, u64))
	a.onKey(asm.FnMapDeleteElem)
	a.do(jump(toNext))
}

func (a *assembler) peek() {
	a.onKey(asm.FnMapLookupElem)
	a.do(asm.JEq.Imm(r0, 0, toResult), load(r0, r0, lower.StateTime, u64), jump(toResult))
}

func (a *assembler) remove() {
	a.onKey(asm.FnMapDeleteElem)
	a.do(asm.JEq.Imm(r0, 0, toNext), jump(toOther))
}

// savedCell points dst to the saved value that the step names.
func (a *assembler) savedCell(dst asm.Register) {
	a.do(load(dst, current, lower.AtN, u32), asm.JGE.Imm(dst, int32(a.Saved), toStop),
		asm.Mul.Imm(dst, lower.CellSize), add(dst, scratch), addImm(dst, a.StateAt()+lower.StateSaved))
}

func (a *assembler) save() {
	a.savedCell(r1)
	a.do(storeImm(r1, lower.CellBad, 1))
	a.operand(r0, lower.AtA, toNext)
	a.do(store(r1, 0, r0, u64), storeImm(r1, lower.CellBad, 0), jump(toNext))
}

func (a *assembler) restore() {
	a.savedCell(r1)
	a.cell(r2, lower.AtDst)
	a.copyWords(r2, r1, lower.CellSize)
	a.do(jump(toNext))
}
