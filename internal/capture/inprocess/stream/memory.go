package stream

import (
	"iter"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
)

// memory is what sonde shares with every traced process.
type memory struct {
	*layout.Shared
	// damaged says that something in it made no sense.
	damaged atomic.Bool
	// freed counts what has been given back since the runtime was last told.
	freed int
}

const canary = 0x736f6e64

// check looks for damage that would otherwise pass for silence.
func (m *memory) check() {
	if atomic.LoadUint32(&m.Control.Canary) != canary {
		m.damaged.Store(true)
	}
}

func clearBit(taken []uint64, index uint32) { atomic.AndUint64(&taken[index/64], ^(1 << (index % 64))) }

// setBits yields the numbers of the bits that are set in taken, but not in known if there is that.
func setBits(taken, known []uint64) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for i := range taken {
			word := atomic.LoadUint64(&taken[i])
			if known != nil {
				word &^= known[i]
			}
			for ; word != 0; word &= word - 1 {
				if !yield(uint32(64*i + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// giveBack frees a chunk. A thread that has run out resumes only once there is room for a good stretch.
func (m *memory) giveBack(chunk uint32) {
	clearBit(m.Control.ChunkTaken[:], chunk)
	if m.freed++; m.freed >= layout.Stretch {
		m.announceRoom()
	}
}

func (m *memory) announceRoom() {
	if m.freed > 0 {
		m.freed = 0
		atomic.AddUint32(&m.Control.Freed, 1)
		Wake(&m.Control.Freed)
	}
}

// cursor is the reading end of a stream.
type cursor struct {
	memory *memory
	stream *layout.Stream
	index  uint32
	chunk  uint32
	at     uint32 // the words that have been taken
	count  uint32 // the words that are known to be written
}

const lastWord = layout.ChunkWords - 1

// refresh learns how far the stream has been written, and returns by how much that grew.
func (c *cursor) refresh() uint32 {
	count := atomic.LoadUint32(&c.stream.Count)
	// A hook that a signal handler has overtaken sets the count back for a moment.
	switch grown := count - c.count; {
	case grown > math.MaxUint32-layout.Chunks*layout.ChunkWords:
	case grown > layout.Chunks*layout.ChunkWords:
		c.memory.damaged.Store(true)
	default:
		c.count = count
		return grown
	}
	return 0
}

// take returns the next written words, all of one chunk, or none. They are valid
// until the next call.
func (c *cursor) take() []uint64 {
	m := c.memory
	if c.at%layout.ChunkWords == lastWord && c.at != c.count {
		next := atomic.LoadUint64(&m.Pool[c.chunk][lastWord])
		if next >= layout.Chunks || next == uint64(c.chunk) {
			m.damaged.Store(true)
			return nil
		}
		m.giveBack(c.chunk)
		c.chunk = uint32(next)
		c.at++
	}
	from := c.at % layout.ChunkWords
	n := min(c.count-c.at, lastWord-from)
	c.at += n
	return m.Pool[c.chunk][from : from+n]
}

// The futexes are shared between processes, so they lack FUTEX_PRIVATE_FLAG.
const futexWait, futexWake = 0, 1

// Await sleeps until word is woken or is not old, or for as long as timeout.
func Await(word *uint32, old uint32, timeout time.Duration) {
	limit := unix.NsecToTimespec(int64(timeout))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(old), uintptr(unsafe.Pointer(&limit)), 0, 0)
}

// Wake wakes all who wait on a word.
func Wake(word *uint32) {
	_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, math.MaxInt32)
}
