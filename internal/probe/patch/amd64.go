package patch

import (
	"bytes"
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// On amd64 a fixupKind says how far after the field's start the distance counts from.
const (
	fromNext fixupKind = 4
	fromNop  fixupKind = -3
)

type amd64 struct{}

func (amd64) jumpSize() int         { return 5 }
func (amd64) reach(fixupKind) int64 { return 1 << 31 }

func (amd64) resolve(code []byte, kind fixupKind, from, to addr.Linked) {
	binary.LittleEndian.PutUint32(code, uint32(to-from-addr.Linked(kind)))
}

func (amd64) isLandingMark(f *flow.Func, i int) bool { return string(f.Bytes(i)) == "\xf3\x0f\x1e\xfa" }

func (amd64) prefersEdges(f *flow.Func, i int) bool {
	return f.Insts[i].Flow == isa.Call || f.IsSyscall(i)
}

func (amd64) isLong(f *flow.Func, i int) bool {
	code := f.Bytes(i)
	return code[0] == 0xe9 || code[0] == 0x0f
}

func (amd64) mobility(f *flow.Func, i int) (effort, string) {
	in := &f.Insts[i]
	if in.Padding {
		return plain, ""
	}
	x := isa.FieldsOf(f.Bytes(i))
	switch op := x.Opcode; {
	case x.Narrow && (in.Flow != isa.Onward || x.Base == addr.RIP && isa.SplitPrefixes(f.Bytes(i)).Has(0x67)):
		return never, "it has an unusual prefix"
	case op == 0xc7 && x.Digit == 7:
		return never, "it starts a transaction"
	case !x.Vector && (op == 0xcd || op == 0xf1 || op == 0x134 || op == 0xff && x.Digit == 3):
		return never, "it enters the kernel or another segment"
	case !mayFault(f, x) || in.Flow.Dispatches() && f.Go != nil && !f.Go.Asm || !f.FaultsMatter():
	case f.Go != nil && in.Flow == isa.Onward && !usesStackPointer(x):
		return costly, ""
	default:
		return never, "the program may handle a fault there by its address"
	}
	if in.Flow == isa.Call && in.Size < 5 {
		return costly, ""
	} else if in.Flow == isa.Call {
		return waysIn, ""
	}
	return plain, ""
}

// mayFault reports whether an instruction divides, or uses memory other than the stack, globals and Go's g.
func mayFault(f *flow.Func, x isa.Fields) bool {
	switch op := x.Opcode; {
	case op == 0x1f7: // maskmov
		return true
	case x.Vector:
	case op == 0x8d, op == 0x10d, 0x118 <= op && op <= 0x11f: // lea and hints
		return false
	case op&^1 == 0xf6 && x.Digit >= 6 && x.Base != addr.RSP, 0xa0 <= op && op <= 0xaf && op&^1 != 0xa8, op == 0xd7:
		return true
	}
	isG := x.Base == addr.R14 && f.Go != nil && !f.Go.Asm
	return x.InMemory && !isG && x.Base != addr.RSP && x.Base != addr.RIP && !x.ThreadLocal
}

// usesStackPointer reports whether an instruction that may fault also reads or writes rsp.
func usesStackPointer(x isa.Fields) bool {
	switch op := x.Opcode; {
	case x.Vector:
		return false
	case op == 0x8f, op == 0xff && x.Digit == 6: // pop and push
		return true
	case op < 0x80, 0x84 <= op && op <= 0x8b, op&^0xf == 0x140, 0x1a3 <= op && op <= 0x1c1 && op != 0x1ba:
		return x.Reg == addr.RSP
	}
	return false
}

func (amd64) callOut(b *buffer, s Site, inGo bool) {
	hook := int(s.Hook)
	if inGo {
		hook += GoHooks
	} else {
		b.text("\x48\x8d\x64\x24\x80") // lea -128(%rsp),%rsp
	}
	b.bytes(0x68) // push
	b.word(s.Cookie)
	b.text("\xff\x15") // call *hook(%rip)
	b.word(uint32(8*hook - (len(b.code) + 4)))
	b.text("\x0f\x1f\x80") // nopl site-.(%rax)
	b.refer(0, fromNop, inFile(s.At))
	if inGo {
		amd64{}.dropReturnAddress(b)
	} else {
		b.text("\x48\x8d\xa4\x24\x88\x00\x00\x00") // lea 136(%rsp),%rsp
	}
}

func (m amd64) skipIfMade(b *buffer, s Site, inGo bool, to target) {
	m.callOut(b, s, inGo)
	b.text("\xe3\x02\xeb\x05") // jrcxz 1f; jmp 2f; 1: jmp to; 2:
	m.jump(b, to)
}

// linger leaves the flags alone, and counts in a byte below all that a hook uses.
// It goes back by a return that the processor mispredicts, so that interrupts land there.
func (m amd64) linger(b *buffer, at addr.Linked) {
	b.bytes(0x51, 0x49, 0x8b, 0x4e, stackGuardAt) // push %rcx; mov stackguard0(%r14),%rcx
	b.text("\x48\x8d\x89")                        // lea stackPreempt(%rcx),%rcx
	b.word(stackPreempt)
	b.text("\xe3\x02\xeb\x00") // jrcxz 1f; jmp 2f; 1:
	requested := len(b.code)
	b.text("\x8a\x4c\x24\xcf\x8d\x49\x01\x88\x4c\x24\xcf")     // mov -49(%rsp),%cl; lea 1(%rcx),%ecx; mov %cl,-49(%rsp)
	b.text("\x8d\x0c\xcd\x00\x00\x00\x00\x0f\xb6\xc9\xe3\x00") // lea (,%rcx,8),%ecx; movzbl %cl,%ecx; jrcxz 2f
	counted := len(b.code)
	b.bytes(0x59) // pop %rcx
	m.push(b, at)
	b.bytes(0xc3) // ret
	b.code[requested-1], b.code[counted-1] = byte(len(b.code)-requested), byte(len(b.code)-counted)
	b.bytes(0x59) // 2: pop %rcx
}

func (amd64) jump(b *buffer, to target) {
	b.bytes(0xe9)
	b.refer(0, fromNext, to)
}

// enterByCall is a call that prefixes stretch to size bytes.
func (amd64) enterByCall(b *buffer, size int, to target) {
	b.bytes(bytes.Repeat([]byte{0x2e}, size-5)...)
	b.bytes(0xe8)
	b.refer(0, fromNext, to)
}

func (amd64) dropReturnAddress(b *buffer) { b.text("\x48\x8d\x64\x24\x08") } // lea 8(%rsp),%rsp

// push pushes an address, and changes no register or flag.
func (amd64) push(b *buffer, a addr.Linked) {
	b.text("\x50\x50\x48\x8d\x05") // push %rax; push %rax; lea a(%rip),%rax
	b.refer(0, fromNext, inFile(a))
	b.text("\x48\x89\x44\x24\x08\x58") // mov %rax,8(%rsp); pop %rax
}

func (amd64) branchAround(b *buffer, f *flow.Func, i int) func() {
	if condition, ok := isa.ConditionCode(isa.Inst{Bytes: f.Bytes(i)}); ok {
		b.bytes(0x0f, 0x80|condition^1)
	} else { // loop and jrcxz have no opposite.
		b.bytes(isa.SplitPrefixes(f.Bytes(i)).Rest[0], 5, 0xe9)
	}
	b.word(0)
	start := len(b.code)
	return func() { binary.LittleEndian.PutUint32(b.code[start-4:], uint32(len(b.code)-start)) }
}

func (m amd64) branch(b *buffer, f *flow.Func, i int, to target) {
	if condition, ok := isa.ConditionCode(isa.Inst{Bytes: f.Bytes(i)}); ok {
		b.bytes(0x0f, 0x80|condition)
		b.refer(0, fromNext, to)
		return
	}
	end := m.branchAround(b, f, i)
	m.jump(b, to)
	end()
}

func (amd64) retarget(b *buffer, f *flow.Func, i int, to target) {
	code := f.Bytes(i)
	b.bytes(code[:len(code)-4]...)
	b.refer(0, fromNext, to)
}

func (m amd64) relocate(b *buffer, f *flow.Func, i int) {
	switch x := isa.FieldsOf(f.Bytes(i)); {
	case f.Insts[i].Flow == isa.Call:
		m.call(b, f, i, x)
	case f.Go != nil && f.Insts[i].Flow == isa.Onward && mayFault(f, x):
		// Go takes a fault outside its code for a call from the address on top of the
		// stack (runtime.shouldPushSigpanic), and so panics as from the old place.
		m.push(b, f.Addr(i))
		m.copy(b, f, i, x)
		m.dropReturnAddress(b)
	default:
		m.copy(b, f, i, x)
	}
}

// copy returns where in the buffer the instruction's ModRM byte is, if it has one.
func (amd64) copy(b *buffer, f *flow.Func, i int, x isa.Fields) int {
	code, modRM := f.Bytes(i), len(b.code)+x.DispAt-1
	if x.Base != addr.RIP {
		b.bytes(code...)
		return modRM
	}
	b.bytes(code[:x.DispAt]...)
	b.refer(0, fixupKind(len(code)-x.DispAt), inFile(f.Next(i)+addr.Linked(x.Disp)))
	b.bytes(code[x.DispAt+4:]...)
	return modRM
}

// call pushes the old return address and jumps, so that unwinders never meet a trampoline.
func (m amd64) call(b *buffer, f *flow.Func, i int, x isa.Fields) {
	const callToJump, callToPush = (2 ^ 4) << 3, (2 ^ 6) << 3
	switch {
	case f.Insts[i].Direct:
		m.push(b, f.Next(i))
		m.jump(b, inFile(f.Target(i)))
	case x.Base != addr.RSP && (!x.InMemory || x.Base == addr.RIP):
		m.push(b, f.Next(i))
		modRM := m.copy(b, f, i, x)
		b.code[modRM] ^= callToJump
	default: // The operand is read first, since the push may change it.
		modRM := m.copy(b, f, i, x)
		b.code[modRM] ^= callToPush
		b.text("\xff\x34\x24\x50\x48\x8d\x05") // push (%rsp); push %rax; lea next(%rip),%rax
		b.refer(0, fromNext, inFile(f.Next(i)))
		b.text("\x48\x89\x44\x24\x10\x58") // mov %rax,16(%rsp); pop %rax
		m.dropReturnAddress(b)
		b.text("\xff\x64\x24\xf8") // jmp *-8(%rsp)
	}
}
