package debugger

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// layout is what ptrace differs in between architectures.
type layout struct {
	breakpoint []byte
	// overshoot is how far past a breakpoint the program counter is when it traps.
	overshoot uint64
	// word has, by register, the index of its word in NT_PRSTATUS.
	word map[addr.Reg]int
	// tlsSet and tlsWord locate the thread pointer.
	tlsSet, tlsWord int
	// firstVector is the index in NT_PRFPREG of the first vector register's low word.
	firstVector int
}

var host = hostLayout()

func hostLayout() layout {
	if addr.Host() == addr.ARM64 {
		l := layout{breakpoint: []byte{0, 0, 0x20, 0xd4}, word: map[addr.Reg]int{addr.RFLAGS: 33}, tlsSet: unix.NT_ARM_TLS}
		for r := range addr.ARM64PC + 1 {
			l.word[r] = int(r)
		}
		return l
	}
	return layout{breakpoint: []byte{0xcc}, overshoot: 1, tlsSet: unix.NT_PRSTATUS, tlsWord: 21, firstVector: 20, word: map[addr.Reg]int{
		addr.R15: 0, addr.R14: 1, addr.R13: 2, addr.R12: 3, addr.RBP: 4, addr.RBX: 5, addr.R11: 6, addr.R10: 7, addr.R9: 8, addr.R8: 9,
		addr.RAX: 10, addr.RCX: 11, addr.RDX: 12, addr.RSI: 13, addr.RDI: 14, addr.RIP: 16, addr.RFLAGS: 18, addr.RSP: 19,
	}}
}

// thread is a thread that has stopped at a breakpoint. It is an interp.Machine.
type thread struct {
	tid    int
	memory *os.File
	bias   uint64
	regs   []byte
}

// transfer gets or sets a register set, and returns the part of data that it has.
func (t *thread) transfer(request, set int, data []byte) []byte {
	vector := unix.Iovec{Base: &data[0], Len: uint64(len(data))}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t.tid), uintptr(set), uintptr(unsafe.Pointer(&vector)), 0, 0); errno != 0 {
		panic(os.NewSyscallError("ptrace", errno))
	}
	return data[:vector.Len]
}

func (t *thread) get(set int) []byte {
	return t.transfer(unix.PTRACE_GETREGSET, set, make([]byte, 1024))
}

// rewind reads the registers, moves back to the breakpoint and returns its address.
func (t *thread) rewind() uint64 {
	t.regs = t.get(unix.NT_PRSTATUS)
	pc := t.Reg(addr.Host().PC()) - host.overshoot
	binary.LittleEndian.PutUint64(t.regs[8*host.word[addr.Host().PC()]:], pc)
	t.transfer(unix.PTRACE_SETREGSET, unix.NT_PRSTATUS, t.regs)
	return pc
}

func word(set []byte, i int) uint64 { return binary.LittleEndian.Uint64(set[8*i:]) }

func (t *thread) Reg(r addr.Reg) uint64 {
	if n, half, ok := r.Vector(); ok {
		return word(t.get(unix.NT_PRFPREG), host.firstVector+2*n+half)
	}
	return word(t.regs, host.word[r])
}

func (t *thread) Read(at uint64, n int, _ bool) []byte {
	data := make([]byte, n)
	n, _ = t.memory.ReadAt(data, int64(at))
	return data[:n]
}

func (t *thread) PID() uint64 {
	pid, _ := strconv.ParseUint(testprog.Status(t.tid, "Tgid"), 10, 64)
	return pid
}

func (t *thread) Comm() (name [16]byte) {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(t.tid) + "/comm")
	copy(name[:], strings.TrimSuffix(string(text), "\n"))
	return name
}

func (t *thread) Bias() uint64          { return t.bias }
func (t *thread) ThreadPointer() uint64 { return word(t.get(host.tlsSet), host.tlsWord) }
func (t *thread) TID() uint64           { return uint64(t.tid) }
