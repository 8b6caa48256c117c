package varloc

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Reader makes the expressions of one site. It gathers loads that lie close
// together into one copy of memory, gives equal registers and pointers the same
// node, and keeps the site within a plan's limits.
type Reader struct {
	target  plan.Target
	Machine *abi.Machine
	regs    map[addr.Reg]*plan.Expr
	bias    *plan.Expr
	blocks  []block
	// pointers holds the loads of whole words, which may be the base of others.
	pointers map[pointerKey]*plan.Expr
	// Blocks before first are not added to.
	first        int
	Reads, bytes int
}

// block is a copy of memory from base+start on. It grows as loads are added.
type block struct {
	base   *plan.Expr
	start  int64
	memory *plan.Memory
}

type pointerKey struct {
	memory *plan.Memory
	offset int64
}

const (
	// nearStart is how far into an object a copy still starts at the object itself.
	nearStart = 64
	// longestGap is how many unwanted bytes are cheaper to copy than to skip.
	longestGap = 256
)

func newReader(p *File) *Reader {
	return &Reader{Machine: p.Machine, target: p.target, regs: map[addr.Reg]*plan.Expr{}}
}

// Reg returns a register's value, if the engine can read it. For DWARF's number of
// a vector register that is its low half.
func (r *Reader) Reg(reg addr.Reg) *plan.Expr {
	if low, ok := r.Machine.Arch.DWARFVector(uint64(reg)); ok {
		reg = low
	}
	switch {
	case r.Machine.Extended && st0 <= reg && reg < st0+8:
		return plan.Unavailable(plan.InX87Register)
	case !r.target.CanRead(r.Machine.Arch, reg):
		return plan.Unavailable(plan.InVectorRegister)
	case r.regs[reg] == nil:
		r.regs[reg] = plan.Reg(reg)
	}
	return r.regs[reg]
}

// st0 is DWARF's number of the first of the x87's eight registers.
const st0 = 33

// inRegister returns the location of all of a register, which has DWARF's number.
// read gives its words.
func (r *Reader) inRegister(reg addr.Reg, read func(addr.Reg) *plan.Expr) Location {
	p := InWord(read(reg))
	if low, ok := r.Machine.Arch.DWARFVector(uint64(reg)); ok && p[0].Size == WordBits {
		p = p.put(WordBits, WordBits, InWord(read(low+1))).put(2*WordBits, Endless, Missing(plan.InVectorRegister))
	}
	return p
}

// registerOf returns DWARF's number of the register that x, an OpReg, reads.
func (r *Reader) registerOf(x *plan.Expr) addr.Reg {
	if n, _, ok := addr.Reg(x.K).Vector(); ok {
		return r.Machine.Vector + addr.Reg(n)
	}
	return addr.Reg(x.K)
}

// SP returns the stack pointer.
func (r *Reader) SP() *plan.Expr { return r.Reg(r.Machine.Arch.SP()) }

// Address returns where a link-time address is at run time.
func (r *Reader) Address(a addr.Linked) *plan.Expr {
	if r.bias == nil {
		r.bias = plan.Address(0)
	}
	return r.bias.Plus(int64(a))
}

// Load reads 1, 2, 4 or 8 bytes.
func (r *Reader) Load(address *plan.Expr, size int64) *plan.Expr {
	if address.Op == plan.OpUnavailable {
		return address
	}
	base, offset := address.Split()
	b := r.blockFor(base, offset)
	if b == nil {
		return plan.Unavailable(plan.TooMuchToRead)
	}
	if more := int(offset-b.start+size) - b.memory.Size; more > 0 {
		if r.bytes+more > plan.MaxSiteBytes {
			return plan.Unavailable(plan.TooMuchToRead)
		}
		r.bytes += more
		b.memory.Size += more
	}
	return r.loadFrom(b.memory, offset-b.start, size)
}

func (r *Reader) blockFor(base *plan.Expr, offset int64) *block {
	for i := len(r.blocks) - 1; i >= r.first; i-- {
		b := &r.blocks[i]
		if b.base == base && uint64(offset-b.start) <= uint64(b.memory.Size+longestGap) {
			return b
		}
	}
	if !r.Spend(0) {
		return nil
	}
	if 0 <= offset && offset <= nearStart {
		offset = 0
	}
	r.blocks = append(r.blocks, block{base, offset, &plan.Memory{Addr: base.Plus(offset)}})
	return &r.blocks[len(r.blocks)-1]
}

func (r *Reader) loadFrom(memory *plan.Memory, offset, size int64) *plan.Expr {
	if size != WordSize {
		return memory.Load(int(offset), int(size))
	}
	return grow.Entry(&r.pointers, pointerKey{memory, offset}, func() *plan.Expr { return memory.Load(int(offset), WordSize) })
}

// Apart runs build so that its loads share no copy with any others. That is for
// memory whose extent depends on a test at run time.
func (r *Reader) Apart(build func()) {
	first, count := r.first, len(r.blocks)
	r.first = count
	build()
	r.first, r.blocks = first, r.blocks[:count]
}

// Trial is Apart for expressions that are not kept, and so take none of the site's room.
func (r *Reader) Trial(build func()) {
	reads, bytes := r.Reads, r.bytes
	r.Apart(build)
	r.Reads, r.bytes = reads, bytes
}

// Spend accounts for one more read, and reports whether the site has room for it.
func (r *Reader) Spend(bytes int) bool {
	if r.Reads >= plan.MaxSiteReads || r.bytes+bytes > plan.MaxSiteBytes {
		return false
	}
	r.Reads++
	r.bytes += bytes
	return true
}

// Usage is how much of a site's room some expressions take.
type Usage struct{ reads, bytes int }

// Measure runs build [Reader.Apart]. ample says that the site's limits were far from cutting it short.
func (r *Reader) Measure(build func()) (u Usage, ample bool) {
	before := Usage{r.Reads, r.bytes}
	r.Apart(build)
	return Usage{r.Reads - before.reads, r.bytes - before.bytes}, r.Afford(Usage{})
}

// Afford accounts for expressions from another site, if there is ample room for them.
func (r *Reader) Afford(u Usage) bool {
	if r.Reads+u.reads > plan.MaxSiteReads/2 || r.bytes+u.bytes > plan.MaxSiteBytes/2 {
		return false
	}
	r.Reads, r.bytes = r.Reads+u.reads, r.bytes+u.bytes
	return true
}

// Share returns how many of the bytes wanted to read, so that some of the
// site's room is left for other values.
func (r *Reader) Share(wanted int) int { return max(1, min(wanted, (plan.MaxSiteBytes-r.bytes)/2)) }
