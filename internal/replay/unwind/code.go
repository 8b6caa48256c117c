package unwind

import (
	"bytes"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// entryReach is how far start-up code is taken to go past the ELF entry point.
const entryReach = 128

const (
	endbr64  = "\xf3\x0f\x1e\xfa"
	pushRBP  = "\x55"
	setRBP   = "\x48\x89\xe5"
	retAMD64 = "\xc3"
	retARM64 = "\xc0\x03\x5f\xd6"
)

// ruleFromCode is for an instruction that no table describes.
func (b *Binary) ruleFromCode(s site) *rule {
	arch, code := b.file.Arch, b.file.At(s.pc)
	if len(b.file.At(s.within())) == 0 {
		return noFile // Only a debug file was found, and it has no code.
	}
	symbol, named := b.module.SymbolFor(s.within())
	sized := named && symbol.Size > 0
	if !s.isReturn {
		if r := b.stubRule(s.pc); r != nil {
			return r
		}
		if r := edgeRule(arch, code); r != nil {
			return r
		}
	}
	entry := b.file.Entry
	switch {
	case entry != 0 && s.pc-entry < entryReach && (!sized || symbol.Addr == entry):
		return outermost
	case named && symbol.Addr == s.pc:
		return stackRule(arch, 0)
	case sized && arch == addr.AMD64:
		return followPrologue(b.file.At(symbol.Addr), int(s.pc-symbol.Addr))
	}
	return framePointerRule(arch)
}

// stubRule covers the procedure linkage table, which lld and mold do not describe.
func (b *Binary) stubRule(pc addr.Linked) *rule {
	stubs := b.file.PLT()
	i := slices.IndexFunc(stubs, func(e elffile.PLTEntry) bool { return e.Contains(pc) })
	if i < 0 {
		return nil
	}
	if b.file.Arch == addr.AMD64 {
		return followPrologue(b.file.At(stubs[i].Start), int(pc-stubs[i].Start))
	}
	return stackRule(b.file.Arch, 0)
}

// edgeRule knows the instructions at which a frame is not yet, or no longer, there.
func edgeRule(arch addr.Arch, code []byte) *rule {
	starts := func(s string) bool { return bytes.HasPrefix(code, []byte(s)) }
	switch {
	case arch == addr.ARM64 && starts(retARM64),
		arch == addr.AMD64 && (starts(retAMD64) || starts(pushRBP+setRBP) || starts(endbr64+pushRBP+setRBP)):
		return stackRule(arch, 0)
	}
	return nil
}

// followPrologue tracks the stack pointer through the first n bytes of an AMD64
// function, until it sets up a frame pointer or leaves the straight line.
func followPrologue(code []byte, n int) *rule {
	var depth int64
	var pushed []slot
	for at := 0; at < n; {
		if bytes.HasPrefix(code[at:], []byte(setRBP)) && slices.Contains(pushed, slot{addr.RBP, -16}) && depth == 8 {
			r := framePointerRule(addr.AMD64)
			r.guess = false
			return r
		}
		inst := isa.Operands(code[at:])
		grows, known := stackEffect(inst)
		if !known {
			return noRules
		}
		depth += grows
		if inst.Op == x86asm.PUSH && inst.Args[0] == x86asm.RBP {
			pushed = append(pushed, slot{addr.RBP, int32(-8 - depth)})
		}
		at += inst.Len
	}
	r := stackRule(addr.AMD64, depth)
	r.saved = append(r.saved, pushed[:min(len(pushed), 1)]...)
	return r
}

// stackEffect returns by how much an instruction lowers the stack pointer for
// the one after it.
func stackEffect(inst x86asm.Inst) (int64, bool) {
	amount, immediate := inst.Args[1].(x86asm.Imm)
	switch {
	case inst.Op == x86asm.PUSH || inst.Op == x86asm.PUSHFQ:
		return 8, true
	case inst.Op == x86asm.POP || inst.Op == x86asm.POPFQ:
		return -8, true
	case inst.Op == x86asm.JMP:
		// A lazy PLT stub's jump through the GOT first leads to the next instruction.
		target, ok := inst.Args[0].(x86asm.Mem)
		return 0, ok && target.Base == x86asm.RIP
	case inst.Args[0] != x86asm.RSP:
		return 0, inst.Op != 0 && inst.Op != x86asm.RET && inst.Op != x86asm.LEAVE && inst.Op != x86asm.ENTER
	case inst.Op == x86asm.SUB:
		return int64(amount), immediate
	case inst.Op == x86asm.ADD:
		return -int64(amount), immediate
	}
	return 0, false
}
