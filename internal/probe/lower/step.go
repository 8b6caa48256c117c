package lower

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Cell is a variable of the machine: a word with a value, then a word that is
// not zero if the value is unavailable. Cells lie at the start of the scratch
// space, which one hit has to itself.
type Cell uint32

// The layout of a cell.
const (
	CellSize = 16
	CellBad  = 8 // the offset of the second word
)

// The cells that mean the same in every program. Their second words stay zero.
const (
	CellLock Cell = iota // not zero while the scratch space is taken
	CellZero
	CellStep // where the current step lies in the table
	CellEnd  // the length of the record's body so far
	CellTime
	CellTID
	CellThreadPointer
	CellStackRoom // how much of the stack to copy
	CellBegan     // after StepTake, the time of the entry
	CellProgress  // the bytes that an unfinished StepPages has copied
	CellGot       // the bytes that the last read copied, before any NUL
	CellEnded     // 1 if it found a NUL
	CellKey       // a StateKey, which takes all of two cells
	_
	CellRegs      // a cell for each RegSlot
	FirstFreeCell = CellRegs + RegSlots
)

// Offset is where the cell lies in the scratch space, which is how a step names it.
func (c Cell) Offset() int16 { return int16(c) * CellSize }

// operand is a cell's value plus a constant.
type operand struct {
	cell Cell
	k    uint64
}

func constant(k uint64) operand { return operand{CellZero, k} }
func (c Cell) operand() operand { return operand{cell: c} }

// StepKind says what a step does. One that can fail goes to its "other" step
// then, and the rest always go to their next one.
type StepKind uint16

// The kinds of step. a and b are the values of cells AtA and AtB plus the
// constants a.k and b.k. A result is unavailable if an operand is.
const (
	StepJump StepKind = iota // only while compiling

	StepSet    // dst = a.k, with n as its second word
	StepIf     // fails unless a is available and equals b
	StepSelect // dst = b if a is not zero, else c
	StepTruth  // dst = the interp.Truth of a != 0
	StepLoad   // dst = the word at n in piece a, and b.k; the piece must have c bytes

	// These add a piece of memory to the record: up to b and n bytes from
	// address a. dst becomes the piece.
	StepRead  // all or nothing
	StepPages // page by page, as far as it can be read

	// These test b bytes of piece a, which go on if c is not zero, against the
	// n bytes at a.k in the table. dst becomes an interp.Truth, and is their
	// position until then, so it must start as zero.
	StepEqual
	StepLess
	StepGlob

	StepKey     // the key becomes that of task a, frame b and source n; fails if they are unavailable
	StepPut     // stores the time, caller a and the saved values under the key; fails if there is no room
	StepTake    // removes what StepPut stored, if its caller and a are a SameCaller; fails otherwise
	StepPeek    // dst = the time stored under the key, or zero
	StepDelete  // removes the key; fails if it is not there
	StepSave    // saved value n = a
	StepRestore // dst = saved value n

	// These may overwrite the key. See roots.go.
	StepRoots    // dst = the word of task a
	StepSetRoots // the word of task a becomes b; fails if they are unavailable or there is no room

	StepEmit  // writes the record with tag n; fails if the ring is full
	StepCount // adds one to Counter n

	StepWait // waits until the key is gone, or the time is past WaitUntil; only a Watch has it

	// StepNote adds a piece whose address is a, and whose NoteSize bytes are b and c.
	// It does nothing if one of them is unavailable.
	StepNote
	StepHeader // dst = the word at n in the record, below RecordFixed

	// These keep totals. See rows.go.
	StepFold     // dst = hash a with b, of which only the first n bits count unless n is zero; fails after that if b is unavailable
	StepFoldText // dst = hash dst with piece a; fails if that is unavailable
	StepRow      // dst = the row with key a, or a new one of n bytes with parent b; zero and fails if there is no room
	// These do nothing if b is unavailable.
	StepAbove // fails if word n of row a is less than b, as signed numbers
	StepBump  // adds b to word n of row a
	StepSum   // adds b to the 128 bits at n in row a
	StepRange // raises word n of row a to b, and the next to the complement of b
	// A ledger is a word under a key a. A mark is twice that word, plus one if it is new.
	StepOpen  // dst = a mark
	StepClose // dst = time c less what the ledger has gained since mark b, which becomes c; drops it if it was new

	// dst = a op b, for each of the plan's binary operations and two more.
	StepBinary
	StepMin   = StepBinary + StepKind(plan.OpLeS-plan.OpAdd) + 1
	StepMax   = StepMin + 1
	StepKinds = StepMax + 1
)

// BinaryStep returns the kind of step that computes a binary operation.
func BinaryStep(op plan.Op) StepKind { return StepBinary + StepKind(op-plan.OpAdd) }

// The flags of StepRead and StepPages. The first two are also those of a piece.
const (
	ReadTerminated = 1 << iota // stop after a NUL
	ReadStack                  // the piece is the stack
	ReadDiscard                // the next read may overwrite the piece
	ReadOnce                   // do nothing unless dst is still pending
	PieceNoted                 // of a piece only: StepNote made it
)

// DeleteUnwound is a flag of StepDelete, for an engine whose reader cannot remove
// keys. It removes all those of the key's task, from frame a up to the key's.
const DeleteUnwound = 1

// NoteSize is the size of a piece that StepNote makes.
const NoteSize = 16

// Pending is the second word of a piece that has not been read yet.
const Pending = 2

type step struct {
	kind  StepKind
	flags uint16
	dst   Cell
	a, b  operand
	c, n  uint32
	other label
}

// Where the parts of a step lie in the table.
const (
	AtKind   = 0
	AtFlags  = 2
	AtDst    = 4
	AtA      = 8
	AtB      = 12
	AtC      = 16
	AtN      = 20
	AtNext   = 24 // zero ends the hit
	AtOther  = 28
	AtAK     = 32
	AtBK     = 40
	StepSize = 48
)

func (s *step) appendTo(table []byte, next, other uint32) []byte {
	le := binary.LittleEndian
	table = le.AppendUint16(le.AppendUint16(table, uint16(s.kind)), s.flags)
	for _, word := range [...]uint32{s.dst.address(), s.a.cell.address(), s.b.cell.address(), s.c, s.n, next, other} {
		table = le.AppendUint32(table, word)
	}
	return le.AppendUint64(le.AppendUint64(table, s.a.k), s.b.k)
}

// address is how a step names a cell.
func (c Cell) address() uint32 { return uint32(c) * CellSize }

// A label names a place among the steps. The zero label ends the hit.
type label uint32

const stop label = 0

// flow is a list of steps with labels and jumps. Jumps cost nothing at run
// time, because each step in the table names its successors.
type flow struct {
	steps  []step
	labels []int // the index of the step that each label stands before
}

func newFlow() flow { return flow{labels: []int{stop: -1}} }

func (f *flow) emit(s step)  { f.steps = append(f.steps, s) }
func (f *flow) jump(l label) { f.emit(step{kind: StepJump, other: l}) }
func (f *flow) bind(l label) { f.labels[l] = len(f.steps) }

func (f *flow) label() label {
	f.labels = append(f.labels, -1)
	return label(len(f.labels) - 1)
}

// encode fills in the code's table, which starts with texts, and returns a
// function that tells where a label leads in it.
func (f *flow) encode(code *Code, texts []byte) func(label) uint32 {
	first := roundUp(len(texts) + 1) // No step lies at zero.
	offsets, size := make([]uint32, len(f.steps)), first
	for i := range f.steps {
		if f.steps[i].kind != StepJump {
			offsets[i] = uint32(size)
			size += StepSize
		}
	}
	follow := func(i int) uint32 {
		for i >= 0 && f.steps[i].kind == StepJump {
			i = f.labels[f.steps[i].other]
		}
		if i < 0 {
			return 0
		}
		return offsets[i]
	}
	code.Table = make([]byte, first, size+StepSize)
	copy(code.Table, texts)
	for i := range f.steps {
		if s := &f.steps[i]; s.kind != StepJump {
			code.Used[s.kind] = true
			code.Table = s.appendTo(code.Table, follow(i+1), follow(f.labels[s.other]))
		}
	}
	code.Table = code.Table[:cap(code.Table)] // Even an empty table has room for a step.
	return func(l label) uint32 { return follow(f.labels[l]) }
}

func roundUp(n int) int { return (n + 7) &^ 7 }
