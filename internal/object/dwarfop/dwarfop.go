// Package dwarfop decodes DWARF expressions. What an operation does is up to the
// caller: the unwinder computes with numbers, and the planner with expressions.
package dwarfop

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// The operation codes: DW_OP_addr and so on (DWARF 5, table 7.9).
const (
	Addr            = 0x03
	Deref           = 0x06
	Const1u         = 0x08 // to Const8s, unsigned and signed in turn
	Const8s         = 0x0f
	Constu          = 0x10
	Consts          = 0x11
	Dup             = 0x12
	Drop            = 0x13
	Over            = 0x14
	Pick            = 0x15
	Swap            = 0x16
	Rot             = 0x17
	Abs             = 0x19
	And             = 0x1a
	Div             = 0x1b
	Minus           = 0x1c
	Mod             = 0x1d
	Mul             = 0x1e
	Neg             = 0x1f
	Not             = 0x20
	Or              = 0x21
	Plus            = 0x22
	PlusUconst      = 0x23
	Shl             = 0x24
	Shr             = 0x25
	Shra            = 0x26
	Xor             = 0x27
	Bra             = 0x28
	Eq              = 0x29
	Ge              = 0x2a
	Gt              = 0x2b
	Le              = 0x2c
	Lt              = 0x2d
	Ne              = 0x2e
	Skip            = 0x2f
	Lit0            = 0x30
	Reg0            = 0x50
	Breg0           = 0x70
	Regx            = 0x90
	Fbreg           = 0x91
	Bregx           = 0x92
	Piece           = 0x93
	DerefSize       = 0x94
	Nop             = 0x96
	Call2           = 0x98
	Call4           = 0x99
	CallRef         = 0x9a
	FormTLSAddress  = 0x9b
	CallFrameCFA    = 0x9c
	BitPiece        = 0x9d
	ImplicitValue   = 0x9e
	StackValue      = 0x9f
	ImplicitPointer = 0xa0
	Addrx           = 0xa1
	Constx          = 0xa2
	EntryValue      = 0xa3
	ConstType       = 0xa4
	RegvalType      = 0xa5
	DerefType       = 0xa6
	Convert         = 0xa8
	Reinterpret     = 0xa9
	Uninit          = 0xf0
	ParameterRef    = 0xfa
	VariableValue   = 0xfd
)

// gnuOps are the extensions that DWARF 5 adopted under other numbers.
var gnuOps = [256]byte{
	0xe0: FormTLSAddress, 0xf2: ImplicitPointer, 0xf3: EntryValue, 0xf4: ConstType, 0xf5: RegvalType,
	0xf6: DerefType, 0xf7: Convert, 0xf9: Reinterpret, 0xfb: Addrx, 0xfc: Constx,
}

// maxOps bounds the length of an expression.
const maxOps = 2000

// Op is a decoded operation, in one standard spelling: every constant becomes
// Constu, a register in the code Regx or Bregx, and a GNU extension DWARF 5's.
type Op struct {
	Code  byte
	Start int // offset in the expression
	// A and B are the operands in order, with signs extended. But Fbreg's offset
	// and ConstType's type are in B, and a branch's A is its target's Start.
	A, B  uint64
	Block []byte
}

// Expr is a decoded expression.
type Expr []Op

// UnknownError is the code of an operation that cannot be decoded.
type UnknownError byte

func (e UnknownError) Error() string { return fmt.Sprintf("unsupported DWARF operation %#x", byte(e)) }

// Decode splits an expression into operations. The unit is nil for call frame information.
func Decode(expr []byte, unit *debuginfo.Unit) (Expr, error) {
	ops := make(Expr, 0, 4)
	for c := wire.New(expr, unit != nil && unit.BigEndian()); c.Len() > 0; {
		o, err := Read(&c, unit)
		if len(ops) == maxOps {
			err = errors.New("DWARF expression too long")
		}
		if err != nil {
			return nil, err
		}
		ops = append(ops, o)
	}
	return ops, nil
}

// Of is [Decode] for callers that look for a pattern: a bad expression is empty.
func Of(expr []byte, unit *debuginfo.Unit) Expr {
	ops, _ := Decode(expr, unit)
	return ops
}

// Is reports whether the operations have exactly these codes.
func (e Expr) Is(codes ...byte) bool {
	return slices.EqualFunc(e, codes, func(o Op, code byte) bool { return o.Code == code })
}

// Has reports whether any operation has one of the codes.
func (e Expr) Has(codes ...byte) bool {
	return slices.ContainsFunc(e, func(o Op) bool { return slices.Contains(codes, o.Code) })
}

// Read decodes the next operation, without allocating.
func Read(c *wire.Cursor, unit *debuginfo.Unit) (Op, error) {
	o := Op{Start: c.Pos(), Code: c.U8()}
	switch code := cmp.Or(gnuOps[o.Code], o.Code); {
	case Const1u <= code && code <= Const8s:
		size := 1 << ((code - Const1u) / 2)
		if o.Code, o.A = Constu, c.Uint(size); code%2 == 1 {
			o.A = uint64(int64(o.A) << (64 - 8*size) >> (64 - 8*size))
		}
	case Lit0 <= code && code < Reg0:
		o.Code, o.A = Constu, uint64(code-Lit0)
	case Reg0 <= code && code < Breg0:
		o.Code, o.A = Regx, uint64(code-Reg0)
	case Breg0 <= code && code < Regx:
		o.Code, o.A, o.B = Bregx, uint64(code-Breg0), uint64(c.SLEB())
	default:
		if o.Code = code; !o.readOperands(c, unit) {
			return o, UnknownError(code)
		}
	}
	return o, c.Err()
}

func (o *Op) readOperands(c *wire.Cursor, unit *debuginfo.Unit) bool {
	addressSize, referenceSize := 8, 4
	if unit != nil {
		if addressSize, referenceSize = unit.AddrSize(), unit.OffsetSize(); unit.Version() == 2 {
			referenceSize = addressSize
		}
	}
	switch o.Code {
	case Addr:
		o.A = c.Uint(addressSize)
	case Consts:
		o.Code, o.A = Constu, uint64(c.SLEB())
	case Fbreg:
		o.B = uint64(c.SLEB())
	case Pick, DerefSize:
		o.A = uint64(c.U8())
	case Constu, PlusUconst, Regx, Piece, Addrx, Constx, Convert, Reinterpret:
		o.A = c.ULEB()
	case Bra, Skip:
		distance := int(int16(c.U16()))
		o.A = uint64(c.Pos() + distance)
	case Bregx:
		o.A, o.B = c.ULEB(), uint64(c.SLEB())
	case BitPiece, RegvalType:
		o.A, o.B = c.ULEB(), c.ULEB()
	case DerefType:
		o.A, o.B = uint64(c.U8()), c.ULEB()
	case Call2:
		o.A = uint64(c.U16())
	case Call4, ParameterRef:
		o.A = uint64(c.U32())
	case CallRef, VariableValue:
		o.A = c.Uint(referenceSize)
	case ImplicitPointer:
		o.A, o.B = c.Uint(referenceSize), uint64(c.SLEB())
	case ImplicitValue, EntryValue:
		o.Block = c.Bytes(c.ULEB())
	case ConstType:
		o.B = c.ULEB()
		o.Block = c.Bytes(uint64(c.U8()))
	case Deref, Nop, FormTLSAddress, CallFrameCFA, StackValue, Uninit:
	default:
		return Dup <= o.Code && o.Code <= Ne && o.Code != Rot+1
	}
	return true
}
