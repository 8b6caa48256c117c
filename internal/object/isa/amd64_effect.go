package isa

import (
	"cmp"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// inEncodingOrder lists the general registers as instructions number them.
var inEncodingOrder = [16]addr.Reg{
	addr.RAX, addr.RCX, addr.RDX, addr.RBX, addr.RSP, addr.RBP, addr.RSI, addr.RDI,
	addr.R8, addr.R9, addr.R10, addr.R11, addr.R12, addr.R13, addr.R14, addr.R15,
}

// Register is the part of a register that an operand names.
type Register struct {
	Reg addr.Reg
	// At is the first byte, and Size the number of bytes.
	At, Size int64
}

// XMM0 is the DWARF number of the first vector register of amd64.
const XMM0 addr.Reg = 17

// RegisterOf gives a zero Size for an operand that is no general or xmm register.
func RegisterOf(arg x86asm.Arg) Register {
	switch r, _ := arg.(x86asm.Reg); {
	case x86asm.AL <= r && r <= x86asm.BL:
		return Register{Reg: inEncodingOrder[r-x86asm.AL], Size: 1}
	case x86asm.AH <= r && r <= x86asm.BH:
		return Register{Reg: inEncodingOrder[r-x86asm.AH], At: 1, Size: 1}
	case x86asm.SPB <= r && r <= x86asm.R15B:
		return Register{Reg: inEncodingOrder[r-x86asm.AH], Size: 1}
	case x86asm.AX <= r && r <= x86asm.R15:
		return Register{Reg: inEncodingOrder[(r-x86asm.AX)%16], Size: 2 << ((r - x86asm.AX) / 16)}
	case x86asm.X0 <= r && r <= x86asm.X15:
		return Register{Reg: XMM0 + addr.Reg(r-x86asm.X0), Size: 16}
	}
	return Register{}
}

// generalRegister returns the register that r is part of, and r's width, which
// is 0 if r is no general register.
func generalRegister(r x86asm.Reg) (addr.Reg, int) {
	part := RegisterOf(r)
	return part.Reg, int(part.Size % 16 * 8)
}

// widestStore is the most bytes that an instruction modelled here writes.
const widestStore = 16

// Effect models the instructions that prologues are made of. Any other has the
// zero effect, so no probe moves past it.
func (amd64) Effect(in Inst) Effect {
	x := Operands(in.Bytes)
	if v, ok := parseVector(SplitPrefixes(in.Bytes).Rest); ok && x.Op == 0 {
		return v.Effect()
	}
	e := Effect{Known: true, Clobbers: []addr.Reg{addr.RFLAGS}}
	switch x.Op {
	case x86asm.NOP:
		return Effect{Known: true}
	case x86asm.PUSH:
		if x.DataSize == 16 {
			return Effect{}
		}
		e.CopyBits, e.To, e.From, e.Delta = 64, addr.RSP, addr.RSP, -8
		e.Store, e.StoreBase = StoreRelative, addr.RSP
	case x86asm.CMP, x86asm.TEST, x86asm.UCOMISD, x86asm.UCOMISS, x86asm.COMISD, x86asm.COMISS:
	case x86asm.CDQE:
		e.write(x86asm.RAX, &x)
	case x86asm.IMUL:
		e.Known = x.Args[1] != nil
		e.write(x.Args[0], &x)
	case x86asm.XADD, x86asm.XCHG, x86asm.CMPXCHG:
		e.write(x.Args[0], &x)
		e.write(x.Args[1], &x)
		e.write(x86asm.RAX, &x)
	case x86asm.MOV, x86asm.MOVSXD, x86asm.LEA, x86asm.ADD, x86asm.SUB:
		e.write(x.Args[0], &x)
		e.noteCopy(&x)
	case x86asm.MOVZX, x86asm.MOVSX, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.NOT, x86asm.NEG, x86asm.INC, x86asm.DEC,
		x86asm.SHL, x86asm.SHR, x86asm.SAR, x86asm.ROL, x86asm.ROR, x86asm.BSWAP,
		x86asm.MOVAPS, x86asm.MOVAPD, x86asm.MOVUPS, x86asm.MOVUPD, x86asm.MOVDQA, x86asm.MOVDQU, x86asm.MOVSS, x86asm.MOVSD_XMM,
		x86asm.MOVD, x86asm.MOVQ, x86asm.PXOR, x86asm.XORPS, x86asm.XORPD:
		e.write(x.Args[0], &x)
	default:
		return Effect{}
	}
	for _, arg := range x.Args {
		if m, ok := arg.(x86asm.Mem); ok && x.Op != x86asm.LEA && !isGlobal(m) && (m.Base != x86asm.RSP || m.Index != 0) {
			e.MayFault = true
		}
	}
	return e
}

func isGlobal(m x86asm.Mem) bool { return m.Index == 0 && (m.Base == x86asm.RIP || m.Base == 0) }

func (e *Effect) write(arg x86asm.Arg, x *x86asm.Inst) {
	switch arg := arg.(type) {
	case x86asm.Reg:
		if r, bits := generalRegister(arg); bits > 0 {
			e.Clobbers = append(e.Clobbers, r)
		}
	case x86asm.Mem:
		base, bits := generalRegister(arg.Base)
		switch {
		case isGlobal(arg):
			e.Store = StoreGlobal
		case bits == 64 && arg.Index == 0 && arg.Segment == 0:
			size := cmp.Or(x.MemBytes, widestStore)
			e.Store, e.StoreBase, e.StoreEnd = StoreRelative, base, displacement(arg)+int64(size)
		default:
			e.Store = StoreAnywhere
		}
	}
}

// noteCopy recognizes an instruction that sets a register to another plus a constant.
func (e *Effect) noteCopy(x *x86asm.Inst) {
	target, _ := x.Args[0].(x86asm.Reg)
	var source x86asm.Reg
	var delta int64
	switch arg := x.Args[1].(type) {
	case x86asm.Reg:
		if x.Op == x86asm.MOV || x.Op == x86asm.MOVSXD {
			source = arg
		}
	case x86asm.Mem:
		if x.Op == x86asm.LEA && arg.Index == 0 {
			source, delta = arg.Base, displacement(arg)
		}
	case x86asm.Imm:
		switch x.Op {
		case x86asm.ADD:
			source, delta = target, int64(arg)
		case x86asm.SUB:
			source, delta = target, -int64(arg)
		}
	}
	to, toBits := generalRegister(target)
	from, fromBits := generalRegister(source)
	if bits := min(toBits, fromBits); bits >= 32 {
		e.CopyBits, e.To, e.From, e.Delta = bits, to, from, delta
	}
}
