// Package unwind turns a thread's registers and a copy of its stack into the
// addresses of its callers.
//
// It goes by Go's own tables, then call frame information, then the function's
// first instructions, and last by frame pointers. Where none of these can be
// trusted it stops and says why, since a guess would skip or invent callers.
package unwind

import (
	"encoding/binary"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

// Step is one physical frame.
type Step struct {
	PC addr.Runtime
	// IsReturn says that PC follows a call. Otherwise it is about to run.
	IsReturn bool
}

// Why a stack ends early.
const (
	cutDeep        = "deeper than the copy of the stack"
	cutOtherStack  = "continues on another stack"
	cutNoRules     = "no unwind information"
	cutNoRegister  = "a register that is needed was not recorded"
	cutUnmapped    = "nothing is known to be mapped there"
	cutNoFile      = "the binary is not available"
	cutReturnProbe = "a return probe has replaced the caller's address"
	cutDamaged     = "the unwind information does not fit the stack"
)

// maxSteps bounds a stack whose rules lead in a circle.
const maxSteps = 4096

// Unwinder walks stacks. It is not safe for concurrent use.
type Unwinder struct {
	arch addr.Arch
	open func(*event.Mapping) (*Binary, uint64)
	// recent spares the look-ups of a mapping and a rule for addresses seen before.
	recent [1 << cacheBits]cachedRule
}

const cacheBits = 12

type cachedRule struct {
	layout addrspace.Layout
	step   Step
	rule   *rule
}

// New returns an Unwinder. open gives a mapping's binary, or nil, and what the
// process adds to the binary's addresses.
func New(arch addr.Arch, open func(*event.Mapping) (*Binary, uint64)) *Unwinder {
	return &Unwinder{arch: arch, open: open}
}

// Walk appends a thread's frames, innermost first. It also returns why they end
// before the thread's first function, or "" if they do not.
func (u *Unwinder) Walk(steps []Step, layout addrspace.Layout, t *event.Thread) ([]Step, string) {
	if u.arch != addr.AMD64 && u.arch != addr.ARM64 {
		return steps, "stacks of this architecture cannot be unwound"
	}
	f := frame{regs: t.Regs, valid: t.Valid, memory: t.Memory, sp: u.arch.SP(), pc: u.arch.PC()}
	if !f.has(f.pc) {
		return steps, cutNoRegister
	}
	f.base = f.regs[f.sp]
	step, guessed := Step{PC: addr.Runtime(f.regs[f.pc])}, false
	for range maxSteps {
		r := u.ruleAt(layout, step)
		if guessed && r == unmapped {
			return steps, cutNoRules
		}
		// A signal handler returns to the start of a trampoline that never called it.
		steps = append(steps, Step{step.PC, step.IsReturn && !r.trampoline})
		if r.ends {
			return steps, r.cut
		}
		if r.guess && guessed && f.regs[r.cfaReg] == 0 {
			return steps, "" // The ABI ends a chain of frame pointers with zero.
		}
		if cut := f.leave(r); cut != "" {
			return steps, cut
		}
		step, guessed = Step{PC: addr.Runtime(f.regs[f.pc]), IsReturn: !r.interrupts}, r.guess
		if step.PC == 0 && !guessed && step.IsReturn {
			return steps, ""
		}
	}
	return steps, cutDamaged
}

func (u *Unwinder) ruleAt(layout addrspace.Layout, s Step) *rule {
	slot := &u.recent[uint64(s.PC)*0x9e3779b97f4a7c15>>(64-cacheBits)]
	if slot.step != s || slot.layout != layout || slot.rule == nil {
		*slot = cachedRule{layout, s, u.findRule(layout, s)}
	}
	return slot.rule
}

var (
	unmapped    = &rule{ends: true, cut: cutUnmapped}
	noFile      = &rule{ends: true, cut: cutNoFile}
	returnProbe = &rule{ends: true, cut: cutReturnProbe}
)

func (u *Unwinder) findRule(layout addrspace.Layout, s Step) *rule {
	m := layout.At(s.PC)
	if m == nil && s.IsReturn {
		m = layout.At(s.PC - 1)
	}
	switch {
	case m == nil && s.IsReturn && s.PC%4096 == 0 && s.PC>>32 != 0:
		return returnProbe // Under a uretprobe it returns to the start of the [uprobes] page, which sonde's traces do not list.
	case m == nil:
		return unmapped
	case strings.HasPrefix(m.Path, "[uprobes"):
		return returnProbe
	}
	b, bias := u.open(m)
	switch {
	case b != nil && b.file.Arch == u.arch:
		return b.ruleAt(addr.Linked(uint64(s.PC)-bias), s.IsReturn)
	case b == nil && addrspace.IsAnonymous(m):
		return framePointerRule(u.arch)
	}
	return noFile
}

// frame is the state of the function that is being left.
type frame struct {
	regs   [addr.MaxRegs]uint64
	valid  uint64
	memory []byte
	base   uint64 // the address of memory[0]
	sp, pc addr.Reg
}

func (f *frame) has(r addr.Reg) bool { return r < addr.MaxRegs && f.valid&(1<<r) != 0 }

func (f *frame) set(r addr.Reg, v uint64, known bool) {
	f.regs[r] = v
	if f.valid &^= 1 << r; known {
		f.valid |= 1 << r
	}
}

func (f *frame) load(a uint64) (uint64, bool) {
	i := a - f.base
	if i >= uint64(len(f.memory)) || uint64(len(f.memory))-i < 8 {
		return 0, false
	}
	return binary.LittleEndian.Uint64(f.memory[i:]), true
}

// leave changes f into its caller's state, or returns why it cannot.
func (f *frame) leave(r *rule) string {
	sp := f.regs[f.sp]
	cfa, ok := f.cfa(r)
	switch {
	case !ok || !f.has(f.sp):
		return cutNoRegister
	case r.guess && (cfa <= sp || cfa-sp > maxFrameSize):
		return cutNoRules
	case !r.interrupts && (cfa < sp || cfa == sp && r.ra == f.pc):
		return cutDamaged
	}
	if len(r.computed) > 0 {
		f.compute(r.computed, cfa)
	}
	f.regs[f.sp] = cfa
	for _, s := range r.saved {
		// Compilers do not tell when an epilogue pops a register, so a slot
		// below the stack pointer means that the register is back.
		if at := cfa + uint64(s.offset); at >= sp || s.reg == r.ra {
			v, ok := f.load(at)
			f.set(s.reg, v, ok)
		}
	}
	if !f.has(r.ra) {
		if cfa-f.base > uint64(len(f.memory))+maxFrameSize {
			return cutOtherStack
		}
		return cutDeep
	}
	f.set(f.pc, f.regs[r.ra], true)
	if f.pc == addr.ARM64PC {
		f.regs[f.pc] &= 1<<48 - 1 // Pointer authentication keeps a signature above the address.
		if !r.interrupts {
			f.valid &^= 1 << addr.ARM64LR
		}
	}
	return ""
}

// maxFrameSize is the most that one function is believed to take of a stack.
const maxFrameSize = 8 << 20

func (f *frame) cfa(r *rule) (uint64, bool) {
	if r.cfaExpr != nil {
		return f.evaluate(r.cfaExpr)
	}
	if !f.has(r.cfaReg) {
		return 0, false
	}
	return f.regs[r.cfaReg] + uint64(r.cfaOffset), true
}
