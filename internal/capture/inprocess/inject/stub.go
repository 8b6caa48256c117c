package inject

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Registers are those of a stopped thread.
type Registers struct {
	words [34]uint64 // struct user_regs_struct, or user_pt_regs
	size  uint64
}

// places gives the indexes of the program counter and the stack pointer, and how many words there are.
func places() (pc, sp int, count uint64) {
	if addr.Host() == addr.ARM64 {
		return 32, 31, 34
	}
	return 16, 19, 27
}

// PC is the program counter.
func (r *Registers) PC() addr.Runtime {
	pc, _, _ := places()
	return addr.Runtime(r.words[pc])
}

func (t *Tracee) transfer(request int, r *Registers) error {
	const general = 1 // NT_PRSTATUS
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&r.words)), Len: r.size}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t.TID), general, uintptr(unsafe.Pointer(&vector)), 0, 0)
	if r.size = vector.Len; errno != 0 {
		return errno
	}
	return nil
}

// ErrForeign says that a program is not a 64-bit one.
var ErrForeign = errors.New("it is not a 64-bit program")

// Registers returns those of a thread that is AtExec.
func (t *Tracee) Registers() (*Registers, error) {
	_, _, count := places()
	r := &Registers{size: 8 * count}
	err := t.transfer(unix.PTRACE_GETREGSET, r)
	if err == nil && r.size != 8*count {
		err = ErrForeign
	}
	return r, err
}

// Stub is what to run in a new program.
type Stub struct {
	Code    []byte
	Startup layout.Startup
	// Files are the two that Startup has no paths for, if it has none.
	Files []*os.File
	// Rooms are ranges of executable memory. The stub goes at the end of the first that has nothing there.
	Rooms [][2]addr.Runtime
}

// Start writes the stub into a thread that is AtExec, and lets it run.
func (t *Tracee) Start(r *Registers, memory *os.File, s *Stub) (State, error) {
	s.Startup.Entry = uint64(r.PC())
	code, _ := binary.Append(slices.Clone(s.Code), binary.LittleEndian, &s.Startup) // It has a fixed size.
	at, err := findRoom(memory, s.Rooms, len(code))
	if err != nil {
		return t.Detach(), err
	}
	if _, err := memory.WriteAt(code, int64(at)); err != nil {
		return t.Detach(), fmt.Errorf("the kernel does not let sonde write to its code: %w", err)
	}
	pc, sp, _ := places()
	r.words[pc] = uint64(at)
	if err := t.transfer(unix.PTRACE_SETREGSET, r); err != nil || s.Files == nil {
		return t.Detach(), err
	}
	t.files = s.Files
	t.pair = func() (int, error) {
		const frame = 256 // The stub's pair is at the bottom of that.
		var second [4]byte
		_, err := memory.ReadAt(second[:], int64(r.words[sp]-frame+4))
		return int(binary.LittleEndian.Uint32(second[:])), err
	}
	return Running, t.ptrace(unix.PTRACE_SYSCALL, 0, 0)
}

func findRoom(memory *os.File, rooms [][2]addr.Runtime, size int) (addr.Runtime, error) {
	const margin = 128 // An ELF file may end with a few zeros of its own.
	found := make([]byte, size+margin)
	for _, room := range rooms {
		at := room[1] - addr.Runtime(len(found))
		if _, err := memory.ReadAt(found, int64(at)); err == nil && at >= room[0] && bytes.Count(found, []byte{0}) == len(found) {
			return at + margin, nil
		}
	}
	return 0, errors.New("neither its vDSO nor its code has room for the few instructions that load sonde's runtime")
}
