package bpfgen

import (
	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// pageSize divides the page size of every architecture.
const pageSize = 4096

// The registers of a read, and the stack of a step.
const (
	from, size = r8, r9

	intoAt, askedAt, spareAt            = -8, -16, -24
	mappingStart, mappingEnd, mappingIO = -48, -40, -32
)

// piece turns r, a position in the record's body of at most limit, into a pointer.
func (a *assembler) piece(r asm.Register, limit int) {
	a.do(asm.JGT.Imm(r, int32(limit), toStop), add(r, scratch), addImm(r, a.BodyAt()))
}

// flag goes to a label unless the step has a flag. It uses r5.
func (a *assembler) flag(flag int, without string) {
	a.do(load(r5, current, lower.AtFlags, u16), andImm(r5, flag), asm.JEq.Imm(r5, 0, without))
}

// beginRead checks a read's operands, and writes the header of the next piece.
// It sets r8 to the address and r9 to the bytes that are asked for.
func (a *assembler) beginRead(nothing string) {
	a.do(storeImm(scratch, lower.CellEnded.Offset(), 0))
	a.operand(r9, lower.AtB, toUnavailable)
	a.do(load(r0, current, lower.AtN, u32))
	a.clamp(r9, r0)
	a.do(load(r1, scratch, lower.CellEnd.Offset(), u64))
	a.piece(r1, a.MaxBody)
	a.do(load(r0, current, lower.AtFlags, u16), andImm(r0, lower.ReadTerminated|lower.ReadStack), asm.LSh.Imm(r0, lower.AskedBits), asm.Or.Reg(r0, r9),
		store(r1, lower.PieceAsked, r0, u32), storeImm(r1, lower.PieceAddress, 0), asm.JEq.Imm(r9, 0, nothing))
	a.operand(r8, lower.AtA, toUnavailable)
	a.do(asm.JLT.Imm(r8, interp.NullPage, toUnavailable), store(r1, lower.PieceAddress, r8, u64))
}

// endRead makes the next piece, with r9 bytes, the step's result.
func (a *assembler) endRead() {
	a.do(load(r0, scratch, lower.CellEnd.Offset(), u64), mov(r1, r0))
	a.piece(r1, a.MaxBody)
	a.do(store(r1, lower.PieceGot, r9, u32),
		load(r1, scratch, lower.CellEnded.Offset(), u64), mov(r2, r9), sub(r2, r1), store(scratch, lower.CellGot.Offset(), r2, u64),
		load(r5, current, lower.AtFlags, u16), andImm(r5, lower.ReadDiscard), asm.JNE.Imm(r5, 0, toResult),
		addImm(r9, lower.PieceHeader+7), andImm(r9, -8), add(r9, r0), store(scratch, lower.CellEnd.Offset(), r9, u64), jump(toResult))
}

// read copies all of a range or nothing.
func (a *assembler) read() {
	fresh, end := a.label(), a.label()
	a.flag(lower.ReadOnce, fresh)
	a.cell(r1, lower.AtDst)
	a.do(load(r1, r1, lower.CellBad, u64), asm.JNE.Imm(r1, lower.Pending, toNext))
	a.at(fresh)
	a.beginRead(end)
	a.do(asm.JGT.Imm(r9, int32(max(a.MaxRead, a.MaxStack, 1)), toStop), addImm(r1, lower.PieceHeader), store(fp, intoAt, r1, u64))
	a.avoidDevices(false, toUnavailable)
	a.avoidDevices(true, toUnavailable)
	a.copyFromUser(toUnavailable)
	a.at(end)
	a.endRead()
}

// readPages copies up to the end of one page, and repeats until it is done. So
// a string that ends just before unmapped memory can still be read.
func (a *assembler) readPages() {
	end, ended, copied, plain, partial := a.label(), a.label(), a.label(), a.label(), a.label()
	progress := lower.CellProgress.Offset()
	a.beginRead(end)
	a.do(store(fp, askedAt, size, u64), load(r0, scratch, progress, u64), add(from, r0), sub(size, r0),
		load(r1, scratch, lower.CellEnd.Offset(), u64), add(r1, r0))
	a.piece(r1, a.LongestBody())
	a.do(addImm(r1, lower.PieceHeader), store(fp, intoAt, r1, u64),
		mov(r0, from), andImm(r0, pageSize-1), set(r2, pageSize), sub(r2, r0))
	a.clamp(size, r2)
	a.do(asm.JGT.Imm(size, pageSize, toStop))
	a.avoidDevices(false, partial)

	// One call is enough for a string that ends inside a page that is present.
	a.flag(lower.ReadTerminated, plain)
	a.do(load(r1, fp, intoAt, u64), mov(r2, size), mov(r3, from), asm.FnProbeReadUserStr.Call())
	a.unless(ifImm(asm.JNE, r0, 0), func() { a.do(set(r0, 1)) }) // Older kernels do not count the NUL of an empty string.
	a.do(asm.JLT.Reg(r0, size, ended))
	a.at(plain)
	a.copyFromUser(partial)
	a.flag(lower.ReadTerminated, copied)
	a.do(load(r1, fp, intoAt, u64), mov(r3, r1), mov(r2, size), addImm(r2, 1), // Copying it onto itself measures it.
		asm.FnProbeReadKernelStr.Call(), asm.JLE.Reg(r0, size, ended))
	a.at(copied)
	a.do(load(r0, scratch, progress, u64), add(r0, size), store(scratch, progress, r0, u64),
		load(r1, fp, askedAt, u64), asm.JLT.Reg(r0, r1, toRepeat))
	a.at(partial)
	a.do(load(size, scratch, progress, u64), asm.JEq.Imm(size, 0, toUnavailable), jump(end))
	a.at(ended)
	a.do(load(size, scratch, progress, u64), add(size, r0), storeImm(scratch, lower.CellEnded.Offset(), 1))
	a.at(end)
	a.do(storeImm(scratch, progress, 0))
	a.endRead()
}

func (a *assembler) note() {
	a.operand(r2, lower.AtA, toNext)
	a.operand(r3, lower.AtB, toNext)
	a.input(r4, lower.AtC, toNext)
	a.do(load(r0, scratch, lower.CellEnd.Offset(), u64), mov(r1, r0))
	a.piece(r1, a.MaxBody)
	a.do(store(r1, lower.PieceAddress, r2, u64), store(r1, lower.PieceHeader, r3, u64), store(r1, lower.PieceHeader+8, r4, u64),
		set(r2, lower.NoteSize|lower.PieceNoted<<lower.AskedBits), store(r1, lower.PieceAsked, r2, u32),
		set(r2, lower.NoteSize), store(r1, lower.PieceGot, r2, u32),
		addImm(r0, lower.PieceHeader+lower.NoteSize), store(scratch, lower.CellEnd.Offset(), r0, u64), jump(toNext))
}

func (a *assembler) header() {
	a.do(load(r1, current, lower.AtN, u32), asm.JGT.Imm(r1, lower.RecordFixed-8, toStop), andImm(r1, -8),
		add(r1, scratch), addImm(r1, a.RecordAt()), load(r0, r1, 0, u64), jump(toResult))
}

func (a *assembler) load() {
	a.input(r1, lower.AtA, toUnavailable)
	a.do(load(r0, current, lower.AtN, u32), add(r0, r1))
	a.piece(r1, a.MaxBody)
	a.do(load(r1, r1, lower.PieceGot, u32), load(r2, current, lower.AtC, u32), asm.JGT.Reg(r2, r1, toUnavailable))
	a.piece(r0, a.MaxBody)
	a.do(load(r0, r0, lower.PieceHeader, u64), load(r1, current, lower.AtBK, u64), asm.And.Reg(r0, r1), jump(toResult))
}

// The registers of a string test. position points to four 32-bit numbers.
const (
	position, inString, inText, textLen = r8, r9, r4, r3

	atString, atText, atStar, atResume = 0, 4, 8, 12
)

// beginTest loads the position of a string test, and its length into r2.
func (a *assembler) beginTest(unknown string) {
	a.input(r0, lower.AtA, unknown)
	a.input(r2, lower.AtB, unknown)
	a.cell(position, lower.AtDst)
	a.do(load(inString, position, atString, u32), load(inText, position, atText, u32), load(textLen, current, lower.AtN, u32))
}

// stringByte turns the piece in r0 into its byte at inString.
func (a *assembler) stringByte() {
	a.do(add(r0, inString))
	a.piece(r0, a.MaxBody)
	a.do(load(r0, r0, lower.PieceHeader, u8))
}

// textByte loads the byte at inText into r1, through r5.
func (a *assembler) textByte() {
	a.do(load(r5, current, lower.AtAK, u64), add(r5, inText), asm.JGE.Imm(r5, int32(len(a.Table)), toStop),
		asm.LoadMapValue(r1, a.env.Table, 0), add(r1, r5), load(r1, r1, 0, u8))
}

// advance moves on by a byte in both the string and the text.
func (a *assembler) advance() {
	a.do(addImm(inString, 1), addImm(inText, 1))
	a.resume()
}

func (a *assembler) resume() {
	a.do(store(position, atString, inString, u32), store(position, atText, inText, u32), jump(toRepeat))
}

// endOfString answers when the string is used up, by whether the text is too.
func (a *assembler) endOfString(both, stringOnly uint64, unknown string) {
	a.input(r0, lower.AtC, unknown)
	a.do(asm.JNE.Imm(r0, 0, unknown), set(r0, int(both)), asm.JEq.Reg(inText, textLen, toResult))
	a.answer(stringOnly)
	a.at(unknown)
	a.answer(lower.IsUnknown)
}

// compare compares one byte. It is given the answers for less and for equal.
func (a *assembler) compare(less, equal uint64) {
	unknown, greater := a.label(), a.label()
	a.beginTest(unknown)
	a.unless(ifReg(asm.JLT, inString, r2), func() { a.endOfString(equal, less, unknown) })
	a.do(asm.JGE.Reg(inText, textLen, greater))
	a.stringByte()
	a.textByte()
	a.unless(ifReg(asm.JNE, r0, r1), a.advance)
	a.do(asm.JGT.Reg(r0, r1, greater))
	a.answer(less)
	a.at(greater)
	a.answer(lower.IsFalse)
}

// glob takes one turn of the loop in text.Match.
func (a *assembler) glob() {
	const noByte = 256
	unknown, same := a.label(), a.label()
	a.beginTest(unknown)
	a.do(set(r1, noByte))
	a.unless(ifReg(asm.JGE, inText, textLen), a.textByte)
	a.unless(ifImm(asm.JNE, r1, '*'), func() {
		a.do(addImm(inText, 1), set(r0, int(lower.IsTrue)), asm.JEq.Reg(inText, textLen, toResult),
			store(position, atStar, inText, u32), store(position, atResume, inString, u32))
		a.resume()
	})
	a.unless(ifReg(asm.JLT, inString, r2), func() { a.endOfString(lower.IsTrue, lower.IsFalse, unknown) })
	a.stringByte()
	a.do(asm.JEq.Imm(r1, '?', same), asm.JEq.Reg(r0, r1, same),
		load(inText, position, atStar, u32), set(r0, int(lower.IsFalse)), asm.JEq.Imm(inText, 0, toResult),
		load(inString, position, atResume, u32), addImm(inString, 1), store(position, atResume, inString, u32))
	a.resume()
	a.at(same)
	a.advance()
}
