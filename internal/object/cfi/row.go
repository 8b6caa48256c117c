package cfi

import (
	"iter"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Row holds the rules for a range of instructions.
type Row struct {
	addr.Range
	CFA CFA
	// Regs tells where the caller's value of each general register is.
	Regs [addr.MaxRegs]Rule
	// RA is the register whose rule gives the return address.
	RA addr.Reg
	// SignedRA says that the return address carries an arm64 signature.
	SignedRA bool
}

// CFA is the canonical frame address: the stack pointer as it was before the
// call. It is Reg plus Offset or, if Expr is not nil, that DWARF expression.
type CFA struct {
	Reg    addr.Reg
	Offset int64
	Expr   []byte
}

// Rule tells how to find the value that a register had in the caller.
type Rule struct {
	Kind   RuleKind
	Reg    addr.Reg
	Offset int64
	Expr   []byte // starts with the CFA on its stack
}

// RuleKind says which fields of a [Rule] apply.
type RuleKind uint8

// The kinds of rule.
const (
	Unspecified RuleKind = iota // as the calling convention says
	Undefined                   // lost; for the return address, there is no caller
	Same                        // unchanged
	AtOffset                    // saved at CFA+Offset
	IsOffset                    // equal to CFA+Offset
	InRegister                  // held in Reg
	AtExpr                      // saved at the address that Expr gives
	IsExpr                      // equal to what Expr gives
)

// RowAt returns the rules that hold before the instruction at pc runs.
func (f FDE) RowAt(pc addr.Linked) (Row, bool) {
	var m machine
	for m.start(&f); m.next(); {
		if m.row.Contains(pc) {
			return m.row, true
		}
	}
	return Row{}, false
}

// Rows yields the entry's rows by address. It ends early at damage.
func (f FDE) Rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		var m machine
		for m.start(&f); m.next() && yield(m.row); {
			continue
		}
	}
}

// CFAs is a quicker [FDE.Rows] that yields only each row's end and CFA.
func (f FDE) CFAs() iter.Seq2[addr.Linked, CFA] {
	return func(yield func(addr.Linked, CFA) bool) {
		var m machine
		for m.start(&f); m.next() && yield(m.row.End, m.row.CFA); {
			continue
		}
	}
}

// The call frame instructions (DW_CFA_*). The first three hold an operand in
// their low six bits.
const (
	opAdvanceLoc = 0x40
	opOffset     = 0x80
	opRestore    = 0xc0
	opOperand    = 0x3f

	opNop               = 0x00
	opSetLoc            = 0x01
	opAdvanceLoc1       = 0x02
	opAdvanceLoc2       = 0x03
	opAdvanceLoc4       = 0x04
	opOffsetExtended    = 0x05
	opRestoreExtended   = 0x06
	opUndefined         = 0x07
	opSameValue         = 0x08
	opRegister          = 0x09
	opRememberState     = 0x0a
	opRestoreState      = 0x0b
	opDefCFA            = 0x0c
	opDefCFARegister    = 0x0d
	opDefCFAOffset      = 0x0e
	opDefCFAExpression  = 0x0f
	opExpression        = 0x10
	opOffsetExtendedSF  = 0x11
	opDefCFASF          = 0x12
	opDefCFAOffsetSF    = 0x13
	opValOffset         = 0x14
	opValOffsetSF       = 0x15
	opValExpression     = 0x16
	opNegateRAState     = 0x2d
	opGNUArgsSize       = 0x2e
	opGNUNegativeOffset = 0x2f
)

// maxRemembered bounds the nesting of DW_CFA_remember_state.
const maxRemembered = 64

// machine runs an entry's instructions.
type machine struct {
	fde        FDE
	program    wire.Cursor
	row        Row
	initial    [addr.MaxRegs]Rule
	remembered []Row
}

func (m *machine) start(f *FDE) {
	if f.cie == nil {
		return
	}
	m.fde, m.program = *f, f.cie.program
	m.row.RA, m.row.End = f.cie.ra, f.Start
	for m.program.Len() > 0 {
		m.execute()
	}
	if m.program.Err() == nil {
		m.program, m.initial, m.row.End = f.program, m.row.Regs, f.Start
	}
}

// next makes m.row the following row, and reports whether there is one.
func (m *machine) next() bool {
	m.row.Start = m.row.End
	for m.program.Len() > 0 && m.row.End == m.row.Start {
		m.execute()
	}
	if m.row.End == m.row.Start || m.row.End > m.fde.End {
		m.row.End = m.fde.End
	}
	return m.program.Err() == nil && m.row.Start < m.row.End
}

// execute runs one instruction. One that advances the location moves row.End.
func (m *machine) execute() {
	c, common := &m.program, m.fde.cie
	switch op := c.U8(); {
	case op&^opOperand == opAdvanceLoc:
		m.row.End += addr.Linked(uint64(op&opOperand) * common.codeAlign)
	case op&^opOperand == opOffset:
		m.set(addr.Reg(op&opOperand), Rule{Kind: AtOffset, Offset: int64(c.ULEB()) * common.dataAlign})
	case op&^opOperand == opRestore:
		m.restore(addr.Reg(op & opOperand))
	case op == opNop:
	case op == opSetLoc:
		m.row.End = m.fde.section.pointer(c, common.pointerEncoding)
	case op <= opAdvanceLoc4:
		m.row.End += addr.Linked(c.Uint(1<<(op-opAdvanceLoc1)) * common.codeAlign)
	case op == opRememberState && len(m.remembered) < maxRemembered:
		m.remembered = append(m.remembered, m.row)
	case op == opRestoreState && len(m.remembered) > 0:
		// The CFA is restored too: DWARF does not say so, but compilers rely on it.
		here, last := m.row.Range, len(m.remembered)-1
		m.row, m.remembered = m.remembered[last], m.remembered[:last]
		m.row.Range = here
	case op == opNegateRAState:
		m.row.SignedRA = !m.row.SignedRA
	case op == opGNUArgsSize:
		c.ULEB()
	case m.defineCFA(op):
	default:
		m.defineRegister(op)
	}
}

func (m *machine) defineCFA(op uint8) bool {
	c, cfa, align := &m.program, &m.row.CFA, m.fde.cie.dataAlign
	switch op {
	case opDefCFA:
		*cfa = CFA{Reg: register(c), Offset: int64(c.ULEB())}
	case opDefCFASF:
		*cfa = CFA{Reg: register(c), Offset: c.SLEB() * align}
	case opDefCFARegister:
		cfa.Reg, cfa.Expr = register(c), nil
	case opDefCFAOffset:
		cfa.Offset = int64(c.ULEB())
	case opDefCFAOffsetSF:
		cfa.Offset = c.SLEB() * align
	case opDefCFAExpression:
		cfa.Expr = c.Bytes(c.ULEB())
	default:
		return false
	}
	return true
}

func (m *machine) defineRegister(op uint8) {
	c, align := &m.program, m.fde.cie.dataAlign
	switch r := register(c); op {
	case opOffsetExtended:
		m.set(r, Rule{Kind: AtOffset, Offset: int64(c.ULEB()) * align})
	case opOffsetExtendedSF:
		m.set(r, Rule{Kind: AtOffset, Offset: c.SLEB() * align})
	case opGNUNegativeOffset:
		m.set(r, Rule{Kind: AtOffset, Offset: -int64(c.ULEB()) * align})
	case opValOffset:
		m.set(r, Rule{Kind: IsOffset, Offset: int64(c.ULEB()) * align})
	case opValOffsetSF:
		m.set(r, Rule{Kind: IsOffset, Offset: c.SLEB() * align})
	case opRestoreExtended:
		m.restore(r)
	case opUndefined:
		m.set(r, Rule{Kind: Undefined})
	case opSameValue:
		m.set(r, Rule{Kind: Same})
	case opRegister:
		m.set(r, Rule{Kind: InRegister, Reg: register(c)})
	case opExpression:
		m.set(r, Rule{Kind: AtExpr, Expr: c.Bytes(c.ULEB())})
	case opValExpression:
		m.set(r, Rule{Kind: IsExpr, Expr: c.Bytes(c.ULEB())})
	default:
		c.Fail("call frame instruction is unknown or out of place")
	}
}

func (m *machine) set(r addr.Reg, rule Rule) {
	if r < addr.MaxRegs {
		m.row.Regs[r] = rule
	}
}

func (m *machine) restore(r addr.Reg) {
	if r < addr.MaxRegs {
		m.row.Regs[r] = m.initial[r]
	}
}
