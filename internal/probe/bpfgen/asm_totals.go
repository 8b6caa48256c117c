package bpfgen

import (
	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// mix folds x into the hash h, through r5.
func (a *assembler) mix(h, x asm.Register) {
	a.do(asm.Xor.Reg(h, x))
	for range 2 {
		a.do(set(r5, lower.FoldMultiplier), asm.Mul.Reg(h, r5), mov(r5, h), asm.RSh.Imm(r5, 32), asm.Xor.Reg(h, r5))
	}
}

func (a *assembler) fold() {
	const h, x, sign, bits = r0, r1, r2, r3
	missing, whole, unsigned := a.label(), a.label(), a.label()
	a.operand(h, lower.AtA, toStop)
	a.operand(x, lower.AtB, missing)
	a.do(load(bits, current, lower.AtN, u32), asm.JEq.Imm(bits, 0, whole), set(sign, 0))
	a.flag(lower.Signed, unsigned)
	a.do(mov(sign, x), asm.ArSh.Imm(sign, 63), asm.Xor.Reg(x, sign), sub(x, sign))
	a.at(unsigned)
	a.do(mov(r4, x)) // It gets all bits below the highest.
	for shift := int32(1); shift < 64; shift *= 2 {
		a.do(mov(r5, r4), asm.RSh.Imm(r5, shift), asm.Or.Reg(r4, r5))
	}
	a.do(andImm(bits, 63), asm.RSh.Reg(r4, bits), asm.Or.Reg(x, r4), asm.Xor.Reg(x, sign))
	a.at(whole)
	a.mix(h, x)
	a.do(jump(toResult))
	a.at(missing)
	a.do(set(x, lower.FoldUnavailable))
	a.mix(h, x)
	a.fail(h)
}

// fail ends a step that has failed, with a result.
func (a *assembler) fail(result asm.Register) {
	a.cell(r1, lower.AtDst)
	a.do(store(r1, 0, result, u64), storeImm(r1, lower.CellBad, 0), jump(toOther))
}

// foldText folds a word each time, and last the length.
func (a *assembler) foldText() {
	const h, word, left, at, dst = r0, r1, r2, r3, r4
	progress, last := lower.CellProgress.Offset(), a.label()
	a.input(word, lower.AtA, toOther)
	a.cell(dst, lower.AtDst)
	a.do(load(h, dst, 0, u64), load(at, scratch, progress, u64), mov(left, word))
	a.piece(left, a.MaxBody)
	a.do(load(left, left, lower.PieceGot, u32), asm.JGE.Reg(at, left, last), sub(left, at), add(word, at))
	a.piece(word, a.MaxBody)
	a.do(load(word, word, lower.PieceHeader, u64))
	a.unless(ifImm(asm.JGE, left, 8), func() { a.do(asm.Mul.Imm(left, -8), andImm(left, 63), asm.LSh.Reg(word, left)) })
	a.mix(h, word)
	a.do(store(dst, 0, h, u64), addImm(at, 8), store(scratch, progress, at, u64), jump(toRepeat))
	a.at(last)
	a.do(storeImm(scratch, progress, 0))
	a.mix(h, left)
	a.do(jump(toResult))
}

// inTotals turns r, the offset of a word in the totals, into a pointer. It uses r5.
func (a *assembler) inTotals(r asm.Register, outside string) {
	a.do(asm.JGT.Imm(r, lower.TotalsSize-lower.RowUnit, outside), andImm(r, lower.TotalsSize-8), asm.JGT.Imm(r, lower.TotalsSize-lower.RowUnit, outside),
		asm.LoadMapValue(r5, a.env.Totals, 0), add(r, r5))
}

// row tries one slot of the index each time.
func (a *assembler) row() {
	const key, slot, row = r8, r9, r4
	progress := lower.CellProgress.Offset()
	shared, taken, found, full, inKeys := a.label(), a.label(), a.label(), a.label(), a.label()
	a.operand(key, lower.AtA, toStop)
	a.do(set(r1, 0))
	a.flag(lower.PerThread, shared)
	a.do(load(r1, scratch, lower.CellTID.Offset(), u64), andImm(r1, lower.Shards-1))
	a.at(shared)
	a.mix(key, r1)
	a.do(load(slot, scratch, progress, u64), asm.JGE.Imm(slot, lower.IndexProbes, full),
		add(slot, key), andImm(slot, lower.IndexSlots-1), asm.LSh.Imm(slot, 2),
		asm.LoadMapValue(r1, a.env.Totals, lower.TotalsIndex), add(slot, r1), load(row, slot, 0, u32), asm.JNE.Imm(row, 0, taken))

	const used, start, room = r1, r2, r3
	a.do(asm.LoadMapValue(used, a.env.Totals, lower.TotalsKeysUsed), set(start, lower.TotalsKeys), set(room, lower.TotalsSpare-lower.TotalsKeys))
	a.flag(lower.InSpare, inKeys)
	a.do(asm.LoadMapValue(used, a.env.Totals, lower.TotalsSpareUsed), set(start, lower.TotalsSpare), set(room, lower.TotalsEnd-lower.TotalsSpare))
	a.at(inKeys)
	a.do(load(row, used, 0, u64), asm.JGE.Reg(row, room, full),
		load(row, current, lower.AtN, u32), atomic(asm.FetchAdd, used, 0, row), asm.JGE.Reg(row, room, full), add(row, start), mov(r1, row))
	a.inTotals(r1, full)
	a.operand(r2, lower.AtB, full)
	a.do(store(r1, lower.RowKey, key, u64), store(r1, lower.RowParent, r2, u64),
		set(r0, 0), sizedAtomic(asm.CmpXchg, slot, 0, row, u32), asm.JEq.Imm32(r0, 0, found), asm.Mov.Reg32(row, r0))

	a.at(taken)
	a.do(mov(r1, row))
	a.inTotals(r1, full)
	a.do(load(r1, r1, lower.RowKey, u64), asm.JEq.Reg(r1, key, found),
		load(r1, scratch, progress, u64), addImm(r1, 1), store(scratch, progress, r1, u64), jump(toRepeat))
	a.at(found)
	a.do(storeImm(scratch, progress, 0), mov(r0, row), jump(toResult))
	a.at(full)
	a.do(storeImm(scratch, progress, 0), set(r0, 0))
	a.fail(r0)
}

// The registers of the steps that work on the words of a row.
const rowWord, amount = r1, r2

// wordOfRow points to word n of row a, and loads b. Nothing is done without b.
func (a *assembler) wordOfRow() {
	a.operand(amount, lower.AtB, toNext)
	a.operand(rowWord, lower.AtA, toStop)
	a.do(load(r5, current, lower.AtN, u32), add(rowWord, r5))
	a.inTotals(rowWord, toStop)
}

func (a *assembler) above() {
	a.wordOfRow()
	a.do(load(r0, rowWord, 0, u64), asm.JSGE.Reg(r0, amount, toNext), jump(toOther))
}

func (a *assembler) bump() {
	a.wordOfRow()
	a.do(atomic(asm.AddAtomic, rowWord, 0, amount), jump(toNext))
}

func (a *assembler) sum() {
	const low, high = r3, r4
	unsigned := a.label()
	a.wordOfRow()
	a.do(set(high, 0))
	a.flag(lower.Signed, unsigned)
	a.do(mov(high, amount), asm.ArSh.Imm(high, 63))
	a.at(unsigned)
	a.do(mov(low, amount), atomic(asm.FetchAdd, rowWord, 0, low), add(low, amount))
	a.unless(ifReg(asm.JGE, low, amount), func() { a.do(addImm(high, 1)) })
	a.do(asm.JEq.Imm(high, 0, toNext), atomic(asm.AddAtomic, rowWord, 8, high), jump(toNext))
}

// extend repeats until neither end of the range has to move.
func (a *assembler) extend() {
	a.wordOfRow()
	for _, end := range []int16{0, 8} {
		a.do(load(r0, rowWord, end, u64))
		a.unless(ifReg(asm.JGE, r0, amount), func() { a.do(atomic(asm.CmpXchg, rowWord, end, amount), jump(toRepeat)) })
		a.do(asm.Xor.Imm(amount, -1))
	}
	a.do(jump(toNext))
}

// onLedger calls a helper with the map of ledgers and the key in spareAt.
func (a *assembler) onLedger(helper asm.BuiltinFunc) {
	a.pointer(r2, fp, spareAt)
	a.do(asm.LoadMapPtr(r1, a.env.Ledgers), helper.Call())
}

func (a *assembler) open() {
	a.operand(r0, lower.AtA, toUnavailable)
	a.do(store(fp, spareAt, r0, u64), storeImm(fp, askedAt, 0))
	a.onLedger(asm.FnMapLookupElem)
	a.unless(ifImm(asm.JEq, r0, 0), func() { a.do(load(r0, r0, 0, u64), asm.LSh.Imm(r0, 1), jump(toResult)) })
	a.pointer(r3, fp, askedAt)
	a.do(set(r4, 0))
	a.onLedger(asm.FnMapUpdateElem)
	a.do(asm.JNE.Imm(r0, 0, toUnavailable))
	a.answer(1)
}

func (a *assembler) close() {
	const mark, result, ledger = r8, r9, r0
	settled := a.label()
	a.operand(mark, lower.AtB, toUnavailable)
	a.operand(r0, lower.AtA, toUnavailable)
	a.do(store(fp, spareAt, r0, u64), set(result, 0))
	a.onLedger(asm.FnMapLookupElem)
	a.input(r1, lower.AtC, settled)
	a.do(mov(result, r1), asm.JEq.Imm(ledger, 0, settled),
		mov(r2, mark), asm.RSh.Imm(r2, 1), load(r3, ledger, 0, u64), sub(r3, r2), add(r2, r1), store(ledger, 0, r2, u64))
	a.clamp(r3, r1)
	a.do(sub(result, r3))
	a.at(settled)
	a.do(andImm(mark, 1))
	a.unless(ifImm(asm.JEq, mark, 0), func() { a.onLedger(asm.FnMapDeleteElem) })
	a.input(r0, lower.AtC, toUnavailable)
	a.do(mov(r0, result), jump(toResult))
}
