package abi

import (
	"cmp"
	"iter"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

const (
	pageSize     = 4096
	extendedSize = 10
)

type amd64Follower struct{ follower }

func followAMD64(code []byte) *Prologue {
	return (&amd64Follower{follower{base: addr.RSP, lowest: wordSize}}).follow(code)
}

func followWithinAMD64(code []byte, base addr.Reg) *Prologue {
	return (&amd64Follower{follower{base: base, lowest: Realigned / 2, settled: true}}).follow(code)
}

func (f *amd64Follower) follow(code []byte) *Prologue {
	f.begin(addr.RSP, xmm0+16)
	for range longestPrologue {
		inst := isa.Operands(code[min(f.done, len(code)):])
		if inst.Op == 0 {
			break
		}
		f.done += inst.Len
		if !f.step(&inst) {
			break
		}
		f.End = f.done
	}
	if !f.settled && f.Frame[addr.RSP] == 0 { // The frame may be set up on another path.
		delete(f.Frame, addr.RSP)
	}
	return f.finish()
}

// step interprets one instruction, and reports whether to go on.
func (f *amd64Follower) step(inst *x86asm.Inst) bool {
	dst, src := inst.Args[0], inst.Args[1]
	f.noteReads(inst)
	f.settle(inst)
	switch inst.Op {
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.MOVD, x86asm.MOVQ, x86asm.MOVSS, x86asm.MOVSD_XMM,
		x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVAPD, x86asm.MOVUPD, x86asm.MOVDQA, x86asm.MOVDQU, x86asm.MOVLPS, x86asm.MOVLPD:
		f.set(inst, dst, f.get(inst, src))
	case x86asm.LEA:
		at, ok := f.frameAddress(src)
		if ok {
			f.Stores = append(f.Stores, Store{Done: f.done, At: at})
		}
		f.set(inst, dst, held{isFrame: ok, at: at})
	case x86asm.PUSH:
		value := f.get(inst, dst)
		f.regs[addr.RSP].at -= wordSize
		if dst != x86asm.RAX { // That only makes room.
			f.store(f.regs[addr.RSP].at, wordSize, value)
		}
	case x86asm.POP:
		f.regs[addr.RSP].at += wordSize
		f.set(inst, dst, held{})
	case x86asm.ADD, x86asm.SUB, x86asm.AND, x86asm.SHR:
		f.set(inst, dst, arithmetic(inst.Op, f.get(inst, dst), src))
	case x86asm.CMP, x86asm.TEST, x86asm.NOP, x86asm.BT, x86asm.UCOMISS, x86asm.UCOMISD, x86asm.FLD:
	case x86asm.JMP:
		distance, _ := dst.(x86asm.Rel)
		f.done += max(0, int(distance))
		return distance > 0
	case x86asm.RET, x86asm.LEAVE, x86asm.UD2, x86asm.INT, x86asm.CPUID, x86asm.XCHG, x86asm.XADD:
		return false
	default:
		return f.other(inst)
	}
	if !f.settled && f.regs[addr.RSP].isFrame {
		f.Frame[addr.RSP] = f.regs[addr.RSP].at
	}
	return f.regs[addr.RSP].isFrame
}

func (f *amd64Follower) other(inst *x86asm.Inst) bool {
	switch inst.Op {
	case x86asm.CALL, x86asm.SYSCALL, x86asm.MOVSB, x86asm.MOVSW, x86asm.MOVSD, x86asm.MOVSQ, x86asm.STOSB, x86asm.STOSW,
		x86asm.STOSD, x86asm.STOSQ, x86asm.CMPSB, x86asm.SCASB, x86asm.RDTSCP, x86asm.PCMPISTRI:
		f.Called = cmp.Or(f.Called, f.done)
		for r := range addr.Reg(len(f.regs)) {
			if !isCalleeSaved(r) && r != addr.RSP {
				f.regs[r] = held{}
			}
		}
	case x86asm.MUL, x86asm.IMUL, x86asm.DIV, x86asm.IDIV, x86asm.CWD, x86asm.CDQ, x86asm.CQO, x86asm.RDTSC, x86asm.CMPXCHG:
		if inst.Args[1] == nil || inst.Op == x86asm.CMPXCHG {
			f.regs[addr.RAX], f.regs[addr.RDX] = held{}, held{}
		}
		f.set(inst, inst.Args[0], held{})
	case x86asm.CBW, x86asm.CWDE, x86asm.CDQE, x86asm.LAHF:
		f.regs[addr.RAX] = held{}
	default:
		if jump, ok := inst.Args[0].(x86asm.Rel); ok && jump < 0 {
			if f.regs[addr.R11].isFrame { // This loop probes a large frame, and ends with the stack pointer there.
				f.regs[addr.RSP] = f.regs[addr.R11]
				f.Frame[addr.RSP], f.settled, f.regs[addr.R11] = f.regs[addr.RSP].at, false, held{}
				return true
			}
			for r := range f.regs { // Later rounds of a loop may hold other things.
				f.regs[r].size = 0
			}
		}
		f.set(inst, inst.Args[0], held{})
	}
	return f.regs[addr.RSP].isFrame
}

func isCalleeSaved(r addr.Reg) bool { return slices.Contains(amd64Saved, r) }

// settle notices the end of the instructions with which LLVM sets up a frame,
// so that the pushes for a call are not taken for part of it. LLVM makes room
// for 8 bytes by pushing rax, and subtracts 8 only ahead of such pushes.
func (f *amd64Follower) settle(inst *x86asm.Inst) {
	dst, src := inst.Args[0], inst.Args[1]
	amount, _ := src.(x86asm.Imm)
	sp := f.regs[addr.RSP].at
	switch reg := isa.RegisterOf(dst); {
	case f.settled:
	case inst.Op == x86asm.PUSH && reg.Size > 0 && isCalleeSaved(reg.Reg) && f.regs[reg.Reg].from == Source{Reg: reg.Reg}:
	case inst.Op == x86asm.PUSH && dst == x86asm.RAX:
		f.Frame[addr.RSP], f.settled = sp-wordSize, true
	case inst.Op == x86asm.SUB && dst == x86asm.RSP && amount > wordSize:
		f.Frame[addr.RSP], f.settled = sp-int64(amount), amount != pageSize
	case src == x86asm.RSP, dst == x86asm.R11, inst.Op == x86asm.AND && dst == x86asm.RSP:
	default:
		probe, _ := dst.(x86asm.Mem)
		f.settled = sp != 0 && (probe.Base != x86asm.RSP || sp > -pageSize)
	}
}

func arithmetic(op x86asm.Op, value held, operand x86asm.Arg) held {
	amount, constant := operand.(x86asm.Imm)
	switch {
	case !constant:
	case value.isFrame && op == x86asm.ADD:
		return held{isFrame: true, at: value.at + int64(amount)}
	case value.isFrame && op == x86asm.SUB:
		return held{isFrame: true, at: value.at - int64(amount)}
	case value.isFrame && op == x86asm.AND && value.at > Realigned:
		return held{isFrame: true, at: Realigned}
	case op == x86asm.AND && amount == 1 && value.size > 0: // This tidies a bool.
		return held{size: 1, from: value.from}
	case op == x86asm.SHR && amount%8 == 0:
		return value.skip(int64(amount) / 8)
	}
	return held{}
}

func (f *amd64Follower) frameAddress(arg x86asm.Arg) (int64, bool) {
	base, offset := f.address(arg)
	return base.at + offset, base.isFrame
}

// address splits a memory operand that has no index.
func (f *amd64Follower) address(arg x86asm.Arg) (base held, offset int64) {
	mem, _ := arg.(x86asm.Mem)
	if reg := isa.RegisterOf(mem.Base); reg.Size == wordSize && mem.Index == 0 && mem.Segment == 0 {
		return f.regs[reg.Reg], int64(int32(mem.Disp))
	}
	return held{}, 0
}

func (f *amd64Follower) get(inst *x86asm.Inst, arg x86asm.Arg) held {
	if reg := isa.RegisterOf(arg); reg.Size > 0 {
		if reg.At > 0 {
			return f.regs[reg.Reg].skip(reg.At).limit(reg.Size)
		}
		return f.regs[reg.Reg].limit(reg.Size)
	}
	base, offset := f.address(arg)
	return f.through(base, offset, int64(inst.MemBytes))
}

func (f *amd64Follower) set(inst *x86asm.Inst, arg x86asm.Arg, value held) {
	switch inst.Op {
	case x86asm.MOVD, x86asm.MOVSS:
		value = value.limit(4)
	case x86asm.MOVQ, x86asm.MOVSD_XMM:
		value = value.limit(wordSize)
	}
	size := int64(inst.MemBytes)
	if inst.Op == x86asm.FSTP && size == 0 { // The decoder gives no size for a long double.
		size = extendedSize
	}
	base, offset := f.address(arg)
	f.storeAt(base, offset, size, value)
	reg := isa.RegisterOf(arg)
	if reg.Size == 0 {
		return
	}
	if reg.At > 0 {
		value = held{}
	}
	f.regs[reg.Reg] = value.limit(reg.Size)
	if _, seen := f.Frame[reg.Reg]; !seen && f.regs[reg.Reg].isFrame && isCalleeSaved(reg.Reg) {
		f.Frame[reg.Reg] = value.at
	}
}

// noteReads records the arguments that an instruction is sure to depend on.
func (f *amd64Follower) noteReads(inst *x86asm.Inst) {
	if inst.Op == x86asm.NOP || inst.Args[0] == inst.Args[1] && inst.Op != x86asm.TEST && inst.Op != x86asm.MOV {
		return
	}
	if inst.Op == x86asm.CDQE {
		f.noteRead(f.regs[addr.RAX])
	}
	for i, arg := range inst.Args {
		if mem, ok := arg.(x86asm.Mem); ok {
			f.noteRead(f.get(inst, mem.Base))
			f.noteRead(f.get(inst, mem.Index))
		}
		if arg != nil && (i > 0 || readsFirstOperand(inst)) {
			f.noteRead(f.get(inst, arg))
		}
	}
}

func readsFirstOperand(inst *x86asm.Inst) bool {
	switch inst.Op {
	case x86asm.ADD, x86asm.SUB, x86asm.XOR, x86asm.CMP, x86asm.TEST, x86asm.SHL, x86asm.SHR, x86asm.SAR,
		x86asm.INC, x86asm.DEC, x86asm.NEG, x86asm.NOT, x86asm.FLD, x86asm.UCOMISS, x86asm.UCOMISD,
		x86asm.ADDSS, x86asm.ADDSD, x86asm.SUBSS, x86asm.SUBSD, x86asm.MULSS, x86asm.MULSD, x86asm.DIVSS, x86asm.DIVSD:
		return true
	case x86asm.PUSH: // Pushing rax only makes room.
		return inst.Args[0] != x86asm.RAX
	case x86asm.AND, x86asm.OR:
		return inst.Args[1] != x86asm.Imm(0) && inst.Args[1] != x86asm.Imm(-1)
	}
	return false
}

func amd64Mentions(code []byte) iter.Seq2[int, Source] {
	return func(yield func(int, Source) bool) {
		for at := 0; at < len(code); {
			inst := isa.Operands(code[at:])
			for _, arg := range inst.Args {
				mem, _ := arg.(x86asm.Mem)
				base := isa.RegisterOf(mem.Base)
				offset := int64(int32(mem.Disp))
				if (base.Reg == addr.RSP || base.Reg == addr.RBP) && offset > 0 && !yield(at, Source{Reg: base.Reg, Memory: true, At: offset}) {
					return
				}
			}
			at += max(1, inst.Len)
		}
	}
}
