package lower

import (
	"encoding/binary"
	"maps"
	"math/bits"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Every record starts with these fields.
const (
	RecordTime  = 0
	RecordPC    = 8
	RecordTID   = 16
	RecordPID   = 20
	RecordTag   = 24
	RecordLost  = 28
	RecordComm  = 32
	RecordFixed = 48

	// These follow if the plan has calls.
	RecordBegan  = 48
	RecordGaps   = 56
	RecordMissed = 60
	RecordCalls  = 64
)

// Registers come next, and then pieces of memory, each with this header and
// padded to a multiple of 8 bytes. A read that fails leaves no piece.
const (
	PieceAddress = 0
	PieceAsked   = 8 // the bytes asked for, with ReadTerminated and ReadStack above AskedBits
	PieceGot     = 12
	PieceHeader  = 16

	AskedBits = 24
)

// How much of a stack is copied: up to its end if that is near, and otherwise
// enough for most coroutines and goroutines.
const (
	MaxStack     = 64 << 10
	ForeignStack = 16 << 10
)

// MaxRecord bounds the size of a record.
const MaxRecord = 512 << 10

// Tag is the word at RecordTag. StepEmit adds the tag of the program's first source to its own.
func Tag(source uint32, marked bool) uint32 {
	if marked {
		return source<<1 | 1
	}
	return source << 1
}

// RegSlots bounds the results of [RegSlot].
const RegSlots = addr.MaxRegs + 1 + 64

// RegSlot numbers the registers without gaps: the general ones, the flags, and
// then the halves of the vector registers.
func RegSlot(r addr.Reg) int {
	if r <= addr.RFLAGS {
		return min(int(r), addr.MaxRegs)
	}
	return addr.MaxRegs + 1 + int(r-addr.VectorReg(0, 0))
}

// Layout says where the records of one program have their registers.
type Layout struct {
	Arch addr.Arch
	// Calls says that the header goes on to RecordCalls.
	Calls bool
	// Registers are those that every record has, the program counter among them.
	Registers []Register
	// ThreadPointer is the offset of that word, or zero if it is not there.
	ThreadPointer int
	// Body is the offset of the first piece.
	Body int

	offsets [RegSlots]uint16
	general uint64 // a bit for each general register among Registers
}

// Register says where an interpreter puts a register at a hit.
type Register struct {
	Reg    addr.Reg
	Offset int  // in the record
	Cell   Cell // zero if no step reads it
}

func newLayout(arch addr.Arch, registers map[addr.Reg]bool, calls, threadPointer bool) *Layout {
	l := &Layout{Arch: arch, Calls: calls, Body: RecordFixed}
	if calls {
		l.Body = RecordCalls
	}
	for _, r := range slices.Sorted(maps.Keys(registers)) {
		register := Register{Reg: r, Offset: RecordPC}
		if r != arch.PC() {
			register.Offset, l.Body = l.Body, l.Body+8
		}
		if registers[r] {
			register.Cell = CellRegs + Cell(RegSlot(r))
		}
		if r < addr.MaxRegs {
			l.general |= 1 << r
		}
		l.Registers, l.offsets[RegSlot(r)] = append(l.Registers, register), uint16(register.Offset)
	}
	if threadPointer {
		l.ThreadPointer, l.Body = l.Body, l.Body+8
	}
	return l
}

// Record is what one site wrote at one pass.
type Record []byte

func (r Record) u32(at int) uint32 { return binary.LittleEndian.Uint32(r[at:]) }
func (r Record) u64(at int) uint64 { return binary.LittleEndian.Uint64(r[at:]) }

// Time is when the thread came to the instruction, in nanoseconds on the engine's clock.
func (r Record) Time() int64 { return int64(r.u64(RecordTime)) }

// PC is the address of the instruction, or at a fast exit the return address.
func (r Record) PC() uint64 { return r.u64(RecordPC) }

// PID is the process, in sonde's pid namespace.
func (r Record) PID() int32 { return int32(r.u32(RecordPID)) }

// TID is the thread, in sonde's pid namespace.
func (r Record) TID() int32 { return int32(r.u32(RecordTID)) }

// Comm is the thread's name, padded with NULs.
func (r Record) Comm() [16]byte { return [16]byte(r[RecordComm:]) }

// Source is the number of the program's first source plus an index into [Code.Sources].
func (r Record) Source() int { return int(r.u32(RecordTag) >> 1) }

// Marked says, of an exit, that its filter failed and it has no values. Of a
// watch it says that the thread is spinning.
func (r Record) Marked() bool { return r.u32(RecordTag)&1 != 0 }

// Lost is the low half of that counter as the thread found it.
func (r Record) Lost() uint32 { return r.u32(RecordLost) }

// Began is, at an exit, the Time of the entry's record.
func (r Record) Began() int64 { return int64(r.u64(RecordBegan)) }

// Gaps changes between two records of calls if an exit's record may be missing
// between them.
func (r Record) Gaps() uint32 { return r.u32(RecordGaps) + r.Missed() }

// Missed changes between two records of calls if an entry may have gone
// unnoticed in between. Its exit could then be taken for that of an older call.
func (r Record) Missed() uint32 { return r.u32(RecordMissed) }

// Snapshot is the interp.Machine that a record describes.
type Snapshot struct {
	record Record
	layout *Layout
	bias   uint64
	next   int // the piece after the one read last, which is the likeliest to be wanted
}

// Reset makes s describe a record of a file that was loaded with this bias.
func (s *Snapshot) Reset(r Record, l *Layout, bias uint64) { *s = Snapshot{r, l, bias, l.Body} }

// Reg returns a register that the plan uses.
func (s *Snapshot) Reg(r addr.Reg) uint64 { return s.record.u64(int(s.layout.offsets[RegSlot(r)])) }

// Bias returns the file's load bias.
func (s *Snapshot) Bias() uint64 { return s.bias }

// TID returns the thread's ID.
func (s *Snapshot) TID() uint64 { return uint64(s.record.TID()) }

// PID returns the process's ID.
func (s *Snapshot) PID() uint64 { return uint64(s.record.PID()) }

// Comm returns the thread's name.
func (s *Snapshot) Comm() [16]byte { return s.record.Comm() }

// ThreadPointer returns the base of thread-local storage.
func (s *Snapshot) ThreadPointer() uint64 {
	if s.layout.ThreadPointer == 0 {
		return 0
	}
	return s.record.u64(s.layout.ThreadPointer)
}

// Read returns what the program got when it made the same read.
func (s *Snapshot) Read(at uint64, n int, terminated bool) []byte {
	asked := uint32(n)
	if terminated {
		asked |= ReadTerminated << AskedBits
	}
	return s.find(at, asked)
}

// Noted returns the words that a scan noted under a key.
func (s *Snapshot) Noted(key uint64) (words [2]uint64, ok bool) {
	note := Record(s.find(key, NoteSize|PieceNoted<<AskedBits))
	if len(note) < NoteSize {
		return words, false
	}
	return [2]uint64{note.u64(0), note.u64(8)}, true
}

func (s *Snapshot) find(at uint64, asked uint32) []byte {
	for _, span := range [...][2]int{{s.next, len(s.record)}, {s.layout.Body, s.next}} {
		for i := span[0]; i < span[1]; {
			bytes, next := s.piece(i)
			if s.record.u64(i+PieceAddress) == at && s.record.u32(i+PieceAsked) == asked {
				s.next = next
				return bytes
			}
			i = next
		}
	}
	return nil
}

func (s *Snapshot) piece(at int) (bytes []byte, next int) {
	got := int(s.record.u32(at + PieceGot))
	return s.record[at+PieceHeader:][:got], at + PieceHeader + roundUp(got)
}

// Registers stores the general registers that the record has, and returns a
// bit for each.
func (s *Snapshot) Registers(into *[addr.MaxRegs]uint64) (valid uint64) {
	valid = s.layout.general
	for rest := valid; rest != 0; rest &= rest - 1 {
		r := bits.TrailingZeros64(rest)
		into[r] = s.Reg(addr.Reg(r))
	}
	return valid
}

// Stack returns the copy of the stack, from the stack pointer up.
func (s *Snapshot) Stack() []byte {
	for i := s.layout.Body; i < len(s.record); {
		bytes, next := s.piece(i)
		if s.record.u32(i+PieceAsked)>>AskedBits&ReadStack != 0 {
			return bytes
		}
		i = next
	}
	return nil
}
