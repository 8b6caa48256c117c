package lower

import "math/bits"

// Counter is the index of a 64-bit word in the control block.
type Counter uint32

// The words of the control block.
const (
	// Stopped is set by the tracer, and makes every program do nothing.
	Stopped Counter = iota
	// Lost counts events that could not be written.
	Lost
	Gaps   // exits that could not be written
	Missed // hits that found no scratch space, and stateless entries that could not be written
	// WaitUntil is the time at which held threads give up. The tracer keeps it ahead.
	WaitUntil
	// Unknown counts events whose condition could not be decided. It may change
	// often, and so keeps out of the cache line that every hit reads.
	Unknown Counter = 8

	// ControlSize is the size of the control block.
	ControlSize = 128
)

// Offset is where the counter lies in the control block.
func (c Counter) Offset() int16 { return int16(c) * 8 }

// StateKey identifies an open call, or a repeat that has been announced.
type StateKey struct {
	PID int32
	// Source is the index of the entry in Code.Sources.
	Source uint32
	// Task is a goroutine, a thread's ID with ThreadBit, or AnyThread.
	Task  uint64
	Frame int64
}

// ThreadBit tells threads from goroutines in a [StateKey].
const ThreadBit = 1 << 63

// AnyThread is the Task of a call that has no expression for one.
const AnyThread = ThreadBit

// repeatBit is set in the Source of a repeat's key.
const repeatBit = 1 << 31

// Where the parts of a key and of its state lie.
const (
	KeyPID    = 0
	KeySource = 4
	KeyTask   = 8
	KeyFrame  = 16

	StateTime   = 0
	StateCaller = 8
	StateSaved  = 16
)

// StateBegan returns the Time of the record of the entry that left the state.
func StateBegan(state []byte) int64 { return int64(Record(state).u64(StateTime)) }

// StateSize is the size of the state that is stored under a key, or zero if no
// step uses keys.
func (c *Code) StateSize() int {
	if !c.Used[StepKey] {
		return 0
	}
	return StateSaved + c.Saved*CellSize
}

// The scratch space has the cells, then room for one call's state, then the record.

// CellBytes is the size of the cells, rounded up to a power of two.
func (c *Code) CellBytes() int { return CellSize << bits.Len(uint(c.Cells-1)) }

// StateAt is where the state lies in the scratch space.
func (c *Code) StateAt() int { return c.CellBytes() }

// RecordAt is where the record lies in the scratch space.
func (c *Code) RecordAt() int { return c.StateAt() + c.StateSize() }

// BodyAt is where the record's first piece lies in the scratch space. A step's
// piece is an offset from there.
func (c *Code) BodyAt() int { return c.RecordAt() + c.Layout.Body }

// LongestBody is that of a record with every read at its longest, and a stack.
func (c *Code) LongestBody() int { return c.MaxBody + PieceHeader + c.MaxStack }
