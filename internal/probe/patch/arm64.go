package patch

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// The kinds of fixup on arm64.
const (
	branch26 fixupKind = iota
	page21             // adrp
	low12              // add
	siteWord           // a distance from the b that ends a call of a hook
)

const (
	opB    = 0x14000000
	opAdrp = 0x90000000
	opAdd  = 0x91000000
	opBr   = 0xd61f0000

	linkRegister = 30
	goRegister   = 28 // holds g

	saveScratch    = 0xa9be7bf0 // stp x16,x30,[sp,#-32]!
	restoreScratch = 0xa8c27bf0 // ldp x16,x30,[sp],#32
)

type arm64 struct{}

func (arm64) jumpSize() int { return a64.Size }

func (arm64) reach(kind fixupKind) int64 {
	if kind == branch26 {
		return 1 << 27
	}
	return 1 << 31
}

func (arm64) resolve(code []byte, kind fixupKind, from, to addr.Linked) {
	w := binary.LittleEndian.Uint32(code)
	switch kind {
	case branch26:
		w |= uint32((to-from)>>2) & (1<<26 - 1)
	case page21:
		pages := uint32(to>>12 - from>>12)
		w |= pages&3<<29 | pages>>2&(1<<19-1)<<5
	case low12:
		w |= uint32(to&0xfff) << 10
	case siteWord:
		w = uint32(to - (from - 8))
	}
	binary.LittleEndian.PutUint32(code, w)
}

func (arm64) isLandingMark(f *flow.Func, i int) bool { return a64.At(f.Bytes(i)).IsLandingMark() }

func (arm64) prefersEdges(f *flow.Func, i int) bool {
	return f.Insts[i].Flow == isa.Call || f.IsSyscall(i)
}

func (arm64) isLong(f *flow.Func, i int) bool { return a64.At(f.Bytes(i)).IsJump() }

func (m arm64) mobility(f *flow.Func, i int) (effort, string) {
	w := a64.At(f.Bytes(i))
	_, _, literal := w.Literal()
	switch {
	case w.IsLandingMark() && f.Pinned(i):
		return never, "the processor may require it where an indirect jump lands"
	case w.IsExclusive():
		return never, "it starts an atomic sequence"
	case literal && (w.Bits(26, 1) == 1 || w.Bits(30, 2) == 3 || w.Reg(0) == a64.Zero):
		return never, "it loads a constant that lies nearby"
	case f.Insts[i].Flow == isa.Call && !w.IsCall() && (!w.Is(0xfffffc1f, 0xd63f0000) || w.Bits(5, 5) == linkRegister):
		return never, "it calls through the link register or a signed pointer"
	case f.Insts[i].Flow == isa.Call:
		return waysIn, ""
	case !m.mayFault(f, w) || !f.FaultsMatter():
		return plain, ""
	case f.Go != nil && w.Bits(0, 5) != linkRegister && w.Bits(5, 5) != linkRegister &&
		(w.Bits(10, 5) != linkRegister && w.Bits(16, 5) != linkRegister || w.Is(0x3b000000, 0x39000000)):
		return costly, ""
	}
	return never, "the program may handle a fault there by its address"
}

// mayFault reports whether an instruction uses memory other than the stack, constants and Go's g.
func (arm64) mayFault(f *flow.Func, w a64.Word) bool {
	_, _, literal := w.Literal()
	base := w.RegOrSP(5)
	if w.Is(0x0a000000, 0x08000000) {
		return !literal && base != addr.ARM64SP && (base != goRegister || f.Go == nil)
	}
	return w.Is(0x9e000000, 0x84000000) || w.Is(0xfff80000, 0xd5080000) // of SVE, and dc
}

func (arm64) startCall(b *buffer, s Site, inGo bool) {
	hook := uint32(s.Hook)
	if inGo {
		hook += GoHooks
	}
	b.word(saveScratch)
	b.word(opAdrp | 16)
	arm64{}.resolve(b.code[len(b.code)-4:], page21, addr.Linked(len(b.code)-4), 0)
	b.word(0xf9400210 | hook<<10) // ldr x16,[x16,#8*hook]
	b.word(0xd63f0200)            // blr x16
	b.word(opB | 3)
	b.word(s.Cookie)
	b.refer(0, siteWord, inFile(s.At))
}

func (m arm64) callOut(b *buffer, s Site, inGo bool) {
	m.startCall(b, s, inGo)
	b.word(restoreScratch)
}

func (m arm64) skipIfMade(b *buffer, s Site, inGo bool, to target) {
	m.startCall(b, s, inGo)
	b.word(0xb5000000 | 3<<5 | 16) // cbnz x16,1f
	b.word(restoreScratch)
	m.jump(b, to)
	b.word(restoreScratch) // 1:
}

func (m arm64) linger(b *buffer, at addr.Linked) {
	b.word(saveScratch)
	b.word(0xf9400010 | stackGuardAt/8<<10 | goRegister<<5) // ldr x16,[x28,#stackguard0]
	b.word(opAdd | stackPreempt<<10 | 16<<5 | 16)
	b.word(0xb5000000 | 8<<5 | 16) // cbnz x16,1f
	b.word(0x394043f0)             // ldrb w16,[sp,#16]
	b.word(0x11000610)             // add w16,w16,#1
	b.word(0x390043f0)             // strb w16,[sp,#16]
	b.word(0x12001210)             // and w16,w16,#31
	b.word(0x34000000 | 3<<5 | 16) // cbz w16,1f
	b.word(restoreScratch)
	m.jump(b, inFile(at))
	b.word(restoreScratch) // 1:
}

func (arm64) jump(b *buffer, to target) { b.refer(opB, branch26, to) }

func (m arm64) retarget(b *buffer, _ *flow.Func, _ int, to target) { m.jump(b, to) }

func (arm64) branchAround(b *buffer, f *flow.Func, i int) func() {
	w, field := a64.At(f.Bytes(i)), uint32(1<<19-1)
	if w.IsTestJump() {
		field = 1<<14 - 1
	}
	b.word(uint32(w)&^(field<<5) | 2<<5) // over the next instruction
	start := len(b.code)
	b.word(0)
	return func() { binary.LittleEndian.PutUint32(b.code[start:], opB|uint32(len(b.code)-start)/a64.Size) }
}

func (m arm64) branch(b *buffer, f *flow.Func, i int, to target) {
	end := m.branchAround(b, f, i)
	m.jump(b, to)
	end()
}

// load sets a register to an address.
func (arm64) load(b *buffer, reg uint32, a addr.Linked) {
	b.refer(opAdrp|reg, page21, inFile(a))
	b.refer(opAdd|reg<<5|reg, low12, inFile(a))
}

func (m arm64) relocate(b *buffer, f *flow.Func, i int) {
	w, at := a64.At(f.Bytes(i)), f.Addr(i)
	reg := w.Bits(0, 5)
	address, isPage, isAddress := w.Address(at)
	distance, _, literal := w.Literal()
	switch {
	case isAddress && w.Reg(0) == a64.Zero:
	case isPage:
		b.refer(opAdrp|reg, page21, inFile(address))
	case isAddress:
		m.load(b, reg, address)
	case literal:
		m.load(b, reg, at+addr.Linked(distance))
		b.word([...]uint32{0xb9400000, 0xf9400000, 0xb9800000}[w.Bits(30, 2)] | reg<<5 | reg) // ldr w, ldr x, ldrsw
	case w.IsCall():
		m.load(b, linkRegister, f.Next(i))
		m.jump(b, inFile(f.Target(i)))
	case f.Insts[i].Flow == isa.Call:
		m.load(b, linkRegister, f.Next(i))
		b.word(opBr | w.Bits(5, 5)<<5)
	case f.Go != nil && m.mayFault(f, w) && f.HasGoFrame(i):
		// Go takes a fault outside its code for a call from the address in the link register
		// (runtime.shouldPushSigpanic). Without a frame, it panics as from the caller.
		b.word(0xf81e03fe) // stur x30,[sp,#-32]
		m.load(b, linkRegister, at)
		b.word(uint32(w))
		b.word(0xf85e03fe) // ldur x30,[sp,#-32]
	default:
		b.word(uint32(w))
	}
}
