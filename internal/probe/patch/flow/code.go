// Package flow divides a file's machine code into functions, and finds every
// way by which control can come to each instruction. It needs neither symbols
// nor DWARF, and errs toward too many ways.
package flow

import (
	"errors"
	"iter"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/gotab"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// Code is the code of one file. It is analyzed as it is asked about, and is not
// safe for concurrent use.
type Code struct {
	Set    isa.Set
	ELF    *elffile.File
	module *module.Module
	arch   architecture
	frames *cfi.Table
	span   addr.Range // from the first code to the last

	declared  map[addr.Linked]*Func   // by entry
	fragments map[addr.Linked][]*Func // of code that nothing describes, by where that starts
	last      *Func
	lastFDE   cfi.FDE
	frameRows map[addr.Linked][]frameRow // by the start of an FDE
	scratch   []Inst
	matcher   matcher

	index          func() *index
	symbols        func() []addr.Range // of functions, by address; empty where the size is unknown
	landingPads    func() []addr.Linked
	relocated      func() []addr.Linked
	faultsUnwind   func() bool
	linksLibraries func() bool
}

// architecture is what differs between instruction sets.
type architecture interface {
	// scan reports to x whatever in code could refer to other code, without
	// regard to instruction boundaries.
	scan(c *Code, x *index, code []byte, at addr.Linked)
	// followIndirect pins where the function's indirect jumps may go.
	followIndirect(f *Func)
	// markSequences freezes the runs of instructions that only work as they are.
	markSequences(f *Func)
	// constant recognizes an instruction that sets a register to a constant.
	constant(code []byte) (addr.Reg, uint32, bool)
	// hasCall reports whether code may hold a call instruction.
	hasCall(code []byte) bool
	// setsNumber reports whether code, which was not decoded, looks as if it
	// chose a system call for which wanted holds.
	setsNumber(code []byte, wanted func(uint32) bool) bool
	// references yields the instructions that compute or load from a fixed address.
	references(f *Func) iter.Seq[reference]
	// mentions yields the places in code, which is not decoded, that may refer to target.
	mentions(code []byte, at, target addr.Linked) iter.Seq[addr.Linked]
	// mayWrite reports whether an instruction of unknown effect names a register as its result.
	mayWrite(code []byte, reg addr.Reg) bool
	survivesCalls(reg addr.Reg) bool
	syscall() (instruction string, number addr.Reg)
}

// maxCodeGaps bounds the space between a file's pieces of code, and maxCodeSpan all of it.
const (
	maxCodeGaps = 256 << 20
	maxCodeSpan = 1 << 30
)

// New prepares the analysis of a module's code.
func New(m *module.Module) (*Code, error) {
	bin := m.ELF()
	set, err := isa.For(bin.Arch)
	if err != nil {
		return nil, err
	}
	if bin.AddrSize != 8 || bin.BigEndian {
		return nil, errors.New("only 64-bit little-endian code can be patched")
	}
	if gotab.IsGo(bin) && m.GoTable() == nil {
		return nil, errors.New("its table of Go functions cannot be read")
	}
	c := &Code{Set: set, ELF: bin, module: m, arch: amd64{}, frames: cfi.New(bin, nil)}
	c.fragments, c.frameRows = map[addr.Linked][]*Func{}, map[addr.Linked][]frameRow{}
	if bin.Arch == addr.ARM64 {
		c.arch = arm64{}
	}
	for i, r := range bin.Code() {
		if i == 0 {
			c.span = r
		} else if r.Start < c.span.End {
			return nil, errors.New("its sections of code overlap")
		}
		if c.span.End = r.End; r.End < r.Start || r.End > 1<<62 {
			return nil, errors.New("its code lies outside the address space")
		}
	}
	if uint64(c.span.End-c.span.Start) > min(maxCodeSpan, uint64(len(bin.Bytes()))+maxCodeGaps) {
		return nil, errors.New("its code is spread too far for a jump to span it")
	}
	c.index, c.symbols = sync.OnceValue(c.buildIndex), sync.OnceValue(c.findSymbols)
	c.landingPads, c.relocated = sync.OnceValue(c.findLandingPads), sync.OnceValue(c.findRelocated)
	c.faultsUnwind = sync.OnceValue(c.hasNonCallExceptions)
	c.linksLibraries = sync.OnceValue(func() bool { return len(bin.Dynamic().Needed) > 0 })
	return c, nil
}

// bytes returns as much of r as the file holds.
func (c *Code) bytes(r addr.Range) []byte {
	code := c.ELF.At(r.Start)
	return code[:min(uint64(len(code)), uint64(r.End-r.Start))]
}
