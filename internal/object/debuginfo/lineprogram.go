package debuginfo

import (
	"iter"
	"math"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Opcodes of a line program (DWARF 5, section 7.22).
const (
	lnsExtended = iota
	lnsCopy
	lnsAdvancePC
	lnsAdvanceLine
	lnsSetFile
	lnsSetColumn
	lnsNegateStmt
	lnsSetBasicBlock
	lnsConstAddPC
	lnsFixedAdvancePC
	lnsSetPrologueEnd

	lneEndSequence      = 1
	lneSetAddress       = 2
	lneSetDiscriminator = 4
)

// Flags of a lineState.
const (
	flagIsStmt = 1 << iota
	flagPrologueEnd
	flagEndSequence
	flagAddressSet // by DW_LNE_set_address, which restarts the count of views
)

// lineState is a row, and with it all that is needed to go on to the next.
type lineState struct {
	addr                              uint64
	pos                               uint32
	file, line, column, discriminator uint32
	flags                             uint8
}

// begin returns the state before the first row.
func (t *lineTable) begin() lineState {
	return lineState{pos: uint32(t.program), flags: flagEndSequence}
}

// next moves s to the next row, and reports whether there is one.
func (t *lineTable) next(s *lineState) bool { return t.run(s, 1, math.MaxUint64) }

// run moves s on by a number of rows. It stops early at the end of a sequence,
// and before a row whose address is above limit. It reports whether s moved.
func (t *lineTable) run(s *lineState, rows int, limit uint64) bool {
	// What changes at most rows is kept apart from r, so that it stays in registers.
	r := lineState{file: s.file, flags: s.flags & flagIsStmt}
	address, line, column, from := s.addr, s.line, s.column, s.pos
	if s.flags&flagEndSequence != 0 {
		if address, line, column, r = 0, 1, 0, (lineState{file: 1}); t.defaultIsStmt {
			r.flags = flagIsStmt
		}
	}
	data, pos, special := t.data, int(from), t.special
	for uint(pos) < uint(len(data)) {
		op := data[pos]
		pos++
		if op >= t.opcodeBase {
			address += uint64(special[op].addr)
			line += uint32(special[op].line)
		} else if op == lnsNegateStmt {
			r.flags ^= flagIsStmt
			continue
		} else if op == lnsSetColumn && pos < len(data) && data[pos] < 0x80 {
			column = uint32(data[pos])
			pos++
			continue
		} else if op == lnsAdvanceLine {
			var delta int64
			delta, pos = sleb(data, pos)
			line += uint32(delta)
			continue
		} else if op != lnsCopy {
			r.addr, r.column = address, column
			pos = t.execute(&r, op, pos)
			if address, column = r.addr, r.column; r.flags&flagEndSequence == 0 {
				continue
			}
			rows = 1
		}
		if address > limit {
			break
		}
		s.addr, s.pos, s.file, s.line, s.column = address, uint32(pos), r.file, line, column
		s.discriminator, s.flags = r.discriminator, r.flags
		if rows--; rows == 0 {
			break
		}
		r.flags, r.discriminator = r.flags&flagIsStmt, 0
	}
	if pos > len(data) {
		t.u.fail(0, "line program is cut short in the unit")
	}
	return s.pos != from
}

// execute runs one of the less common opcodes.
func (t *lineTable) execute(s *lineState, op uint8, pos int) (next int) {
	var n uint64
	switch op {
	case lnsSetFile:
		n, pos = uleb(t.data, pos)
		s.file = uint32(n)
	case lnsSetColumn:
		n, pos = uleb(t.data, pos)
		s.column = uint32(n)
	case lnsAdvancePC:
		n, pos = uleb(t.data, pos)
		s.addr += n * uint64(t.minInstLength)
	case lnsConstAddPC:
		s.addr += uint64(t.special[math.MaxUint8].addr)
	case lnsFixedAdvancePC:
		n, pos = t.fixed(t.data, pos, 2)
		s.addr += n
	case lnsSetPrologueEnd:
		s.flags |= flagPrologueEnd
	case lnsExtended:
		pos = t.extended(s, pos)
	default:
		for range t.operandCounts[op-1] {
			_, pos = uleb(t.data, pos)
		}
	}
	return pos
}

func (t *lineTable) extended(s *lineState, pos int) (next int) {
	length, pos := uleb(t.data, pos)
	if pos > len(t.data) || length > uint64(len(t.data)-pos) {
		return pastEnd
	}
	if length == 0 {
		return pos
	}
	switch t.data[pos] {
	case lneEndSequence:
		s.flags |= flagEndSequence
	case lneSetAddress:
		s.addr, _ = t.fixed(t.data, pos+1, uint8(min(length-1, 8)))
		s.flags |= flagAddressSet
	case lneSetDiscriminator:
		n, _ := uleb(t.data, pos+1)
		s.discriminator = uint32(n)
	}
	return pos + int(length)
}

// specialSteps is what each special opcode adds to the address and the line.
type specialSteps [math.MaxUint8 + 1]struct {
	addr uint16
	line int16
}

// lineTuning is the header's fields that decide the specialSteps.
type lineTuning struct {
	minInstLength, lineRange, opcodeBase uint8
	lineBase                             int8
}

// specialSteps returns a table that all units from one compiler share.
func (d *Data) specialSteps(t lineTuning) *specialSteps {
	if last := d.lastSteps.Load(); last != nil && last.lineTuning == t {
		return &last.steps
	}
	made := &tunedSteps{lineTuning: t}
	for n := range len(made.steps) - int(t.opcodeBase) {
		step := &made.steps[int(t.opcodeBase)+n]
		step.addr = uint16(n / int(t.lineRange) * int(t.minInstLength))
		step.line = int16(n%int(t.lineRange) + int(t.lineBase))
	}
	d.lastSteps.Store(made)
	return &made.steps
}

type tunedSteps struct {
	lineTuning
	steps specialSteps
}

// liveRows yields the rows of the sequences that the linker kept, and whether
// each is the first of its sequence. The row is valid until the next.
func (t *lineTable) liveRows(yield func(s *lineState, first bool) bool) {
	if t == nil {
		return
	}
	first, live := true, false
	for s := t.begin(); t.next(&s); first = s.flags&flagEndSequence != 0 {
		if first {
			live = t.u.file.live(s.addr)
		}
		if live && !yield(&s, first) {
			return
		}
	}
}

// Row is a row of a line table. Several can share an address.
type Row struct {
	Addr                        addr.Linked
	File                        string
	Line, Column, Discriminator int
	View                        uint64 // counts the rows at one address, from 0

	IsStmt, PrologueEnd, EndSequence bool
}

// Rows yields the rows for the unit's live code, in the program's order.
func (u *Unit) Rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		m := u.newRowMaker()
		for s, first := range m.table.liveRows {
			if m.fill(s, first); !yield(m.Row) {
				return
			}
		}
	}
}

// rowMaker makes rows of successive states.
type rowMaker struct {
	Row
	table *lineTable
	// keyed is for a clang that may mark as statements only the stores, calls and
	// branches, and each of them. That leaves lines with no mark and others with
	// many, so its rows are marked at each change of line, as by earlier releases.
	keyed bool
	last  lineState // with a line
}

func (u *Unit) newRowMaker() rowMaker {
	return rowMaker{table: u.lineTable(), keyed: u.ProducerVersion("clang version ") >= 21}
}

// fill turns the row before s into the row for s.
func (m *rowMaker) fill(s *lineState, first bool) {
	row, t := &m.Row, m.table
	if row.View++; first || row.Addr != addr.Linked(s.addr) || s.flags&flagAddressSet != 0 {
		row.View = 0
	}
	row.Addr, row.File = addr.Linked(s.addr), t.path(uint64(s.file))
	row.Line, row.Column, row.Discriminator = int(s.line), int(s.column), int(s.discriminator)
	row.IsStmt, row.EndSequence = s.flags&flagIsStmt != 0, s.flags&flagEndSequence != 0
	row.PrologueEnd = s.flags&flagPrologueEnd != 0
	if m.keyed {
		row.IsStmt = s.line != 0 && (first || s.line != m.last.line || s.file != m.last.file)
		if first || s.line != 0 {
			m.last = *s
		}
	}
}
