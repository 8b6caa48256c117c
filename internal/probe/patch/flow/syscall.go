package flow

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// IsSyscall reports whether the i'th instruction makes a system call.
func (f *Func) IsSyscall(i int) bool {
	instruction, _ := f.code.arch.syscall()
	return string(f.Bytes(i)) == instruction
}

// Syscalls returns the system-call instructions whose number is wanted or
// unknown, and that of a restorer with padding. The error says that bytes which cannot be decoded look like another.
func (c *Code) Syscalls(wanted func(number uint32) bool) (found []addr.Linked, err error) {
	instruction, _ := c.arch.syscall()
	for _, r := range c.ELF.Code() {
		code := c.bytes(r)
		for at := range c.occurrences(code, instruction) {
			a := r.Start + addr.Linked(at)
			certain, doubt := c.judge(a, wanted)
			const setup = 48 // bytes between the choice of a call and the call
			if certain {
				found = append(found, a)
			} else if doubt != nil && err == nil && c.arch.setsNumber(code[max(0, at-setup):at], wanted) {
				err = fmt.Errorf("the bytes at %#x may be a system call, but %w", a, doubt)
			}
		}
	}
	return found, err
}

// occurrences yields the offsets in code of an instruction, of two bytes on amd64.
func (c *Code) occurrences(code []byte, text string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for base := 0; base < len(code); base += chunkSize {
			if c.Set.Arch == addr.ARM64 {
				for at := base; at+4 <= min(len(code), base+chunkSize); at += 4 {
					if string(code[at:at+4]) == text && !yield(at) {
						return
					}
				}
				continue
			}
			for _, n := range slices.Clone(c.matcher.find(code[base:], pair{exactly(text[0]), exactly(text[1])})) {
				if !yield(base + int(n)) {
					return
				}
			}
		}
	}
}

// judge tells whether a wanted system call is made at a, or else why that cannot be told.
func (c *Code) judge(a addr.Linked, wanted func(uint32) bool) (certain bool, doubt error) {
	f := c.FuncAt(a)
	if f.isPaddedRestorer(a + 2) {
		return true, nil
	} else if f.Err != nil {
		return false, fmt.Errorf("its function is not understood: %w", f.Err)
	}
	i, exact := f.Find(a)
	if !exact || !f.IsSyscall(i) {
		return false, nil
	}
	numbers, known := f.SyscallNumbers(i)
	switch {
	case known:
		return slices.ContainsFunc(numbers, wanted) && !f.exitsWithoutStack(i), nil
	case f.Frozen(i) == reasonCancellation:
		return false, nil
	case !f.Declared && !f.isEntered():
		return false, fmt.Errorf("nothing is known to lead to %#x", f.Start)
	}
	return true, nil
}

// Restorer is the code to which a C library for amd64 has signal handlers return.
const Restorer = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05" // mov $SYS_rt_sigreturn,%rax; syscall

// isPaddedRestorer recognizes one with a call frame, and padding after it. An unwinder takes
// the padding's address for the restorer's own, since it looks up the byte before a return address.
func (f *Func) isPaddedRestorer(end addr.Linked) bool {
	const padding = "\x0f\x1f\x80\x00\x00\x00\x00"
	return errors.Is(f.Err, errSignalReturn) && bytes.HasPrefix(f.code.ELF.At(end-addr.Linked(len(Restorer))), []byte(Restorer+padding))
}

// isEntered reports whether a fragment is called or jumped to, as data is not.
func (f *Func) isEntered() bool {
	for range f.code.index().jumpsInto(f.Range) {
		return true
	}
	for i := range f.Insts {
		if f.code.Called(f.Addr(i)) {
			return true
		}
	}
	return slices.ContainsFunc(f.shortJumps, func(j jump) bool {
		i, exact := f.Find(j.to)
		g := f.code.FuncAt(j.from)
		return exact && f.Pinned(i) && g != nil && g.Err == nil
	})
}

const reasonCancellation = "the handler that cancels threads knows this code by its addresses"

// freezeCancellation freezes the wrapper around the i'th instruction, a system call.
func (f *Func) freezeCancellation(i int) {
	first := i
	for first > 0 && f.Insts[first-1].Flow.Continues() {
		first--
	}
	f.freeze(addr.Range{Start: f.Addr(first), End: f.Next(i) + 1}, reasonCancellation)
}

// exitsWithoutStack recognizes the exit of a thread of musl that has just unmapped its own stack.
func (f *Func) exitsWithoutStack(i int) bool {
	munmap, exit := uint32(11), uint32(60)
	if f.code.Set.Arch == addr.ARM64 {
		munmap, exit = 215, 93
	}
	makes := func(j int, number uint32) bool {
		if !f.IsSyscall(j) {
			return false
		}
		numbers, _ := f.SyscallNumbers(j)
		return slices.Contains(numbers, number)
	}
	for j := i - 1; j >= max(0, i-4) && f.Insts[j].Flow == isa.Onward; j-- {
		if makes(j, munmap) {
			return makes(i, exit)
		}
	}
	return false
}

// UnmapsOwnStack reports whether the i'th instruction is the munmap before such an exit.
func (f *Func) UnmapsOwnStack(i int) bool {
	for j := i + 1; j < min(len(f.Insts), i+5); j++ {
		if f.IsSyscall(j) {
			return f.exitsWithoutStack(j)
		}
	}
	return false
}

// SyscallNumbers returns the calls that the i'th instruction can make, if a
// constant gives the number on every path to it.
func (f *Func) SyscallNumbers(i int) (numbers []uint32, known bool) {
	type question struct { // What is in the register before the instruction?
		inst int
		reg  addr.Reg
	}
	const maxQuestions = 64
	_, reg := f.code.arch.syscall()
	asked := append(make([]question, 0, maxQuestions), question{i, reg})
	follow := func(from int, reg addr.Reg) bool {
		if r, value, ok := f.code.arch.constant(f.Bytes(from)); ok && r == reg {
			numbers = append(numbers, value)
			return true
		} else if !ok {
			if reg, ok = f.before(from, reg); !ok {
				return false
			}
		}
		if q := (question{from, reg}); !slices.Contains(asked, q) {
			asked = append(asked, q)
		}
		return len(asked) < maxQuestions
	}
	for n := 0; n < len(asked); n++ {
		q := asked[n]
		if f.Pinned(q.inst) || f.FallsInto(q.inst) && !follow(q.inst-1, q.reg) {
			return nil, false
		}
		for source := range f.Sources(q.inst) {
			if !follow(source, q.reg) {
				return nil, false
			}
		}
	}
	return numbers, len(numbers) > 0
}

// before returns the register that held, before the i'th instruction, the low half of what reg holds after it.
func (f *Func) before(i int, reg addr.Reg) (addr.Reg, bool) {
	switch in := &f.Insts[i]; {
	case in.Flow.IsDirect():
		return reg, reg != addr.RCX || f.code.Set.Arch != addr.AMD64 // loop counts it down.
	case in.Padding:
		return reg, true
	case f.IsSyscall(i) && f.code.Set.Arch == addr.AMD64:
		return reg, reg != addr.RAX && reg != addr.RCX && reg != addr.R11
	case f.IsSyscall(i):
		return reg, reg != 0
	}
	if f.code.Set.Arch == addr.AMD64 && spares(f.Bytes(i), reg) {
		return reg, true
	}
	e := f.effect(i)
	if e.Known && e.CopyBits >= 32 && e.To == reg {
		return e.From, e.Delta == 0
	}
	return reg, e.Known && !slices.Contains(e.Clobbers, reg)
}
