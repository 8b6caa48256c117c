// Package interp gives plans their meaning: it evaluates expressions, shapes
// and conditions against a thread's registers and memory.
//
// It is both the reference that engines are tested against and their one
// decoder. An engine copies the registers and memory that a site needs, and
// the values are then worked out here from that copy.
package interp

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Machine is a thread that has stopped at a site, or a copy of part of it.
type Machine interface {
	Reg(r addr.Reg) uint64
	// Read returns the n bytes at an address, or as many of the first of them as
	// can be read. If terminated is set it may stop after the first NUL. The
	// bytes must not change during the pass.
	Read(at uint64, n int, terminated bool) []byte
	Bias() uint64
	// ThreadPointer returns zero if the thread has none, or it is not known.
	ThreadPointer() uint64
	TID() uint64
}

// Identified is a Machine that knows its process and its thread's name.
type Identified interface {
	PID() uint64
	Comm() [16]byte
}

// NullPage is the size of the page that null pointers point into.
const NullPage = 4096

const (
	reasonNoEntry                     = "the call's entry was not seen"
	reasonNoProcess       plan.Reason = "the process is not known"
	reasonNoThreadPointer             = "the thread pointer is not known"
)

// Pass is one pass of one site. It allocates nothing once it has been used a
// few times, so reuse it through Reset.
type Pass struct {
	Machine Machine
	// Entry and Duration describe, at an exit, the call that ends.
	Entry    *Pass
	Duration uint64
	// Line is that of the call's last mark, unless the Machine is a [Recording].
	Line uint64

	copies []memoryCopy
	steps  int
	items  []item
	vars   []result // of the scan that the pass serves
	known  map[*plan.Expr]result
}

type memoryCopy struct {
	of     *plan.Memory
	bytes  []byte
	reason plan.Reason
}

type result struct {
	n      uint64
	reason plan.Reason
}

// cheapSteps is how many nodes of an expression are evaluated before results
// are remembered. Remembering costs more than it saves on the usual small
// trees, but keeps a graph with much sharing from taking exponential time.
const cheapSteps = 64

// Reset starts a new pass on m.
func (p *Pass) Reset(m Machine) {
	p.Machine, p.Entry, p.Duration, p.copies = m, nil, 0, p.copies[:0]
	if len(p.known) > 0 {
		clear(p.known)
	}
}

// Eval returns the value of x, or the reason that it has none.
func (p *Pass) Eval(x *plan.Expr) (n uint64, reason plan.Reason) {
	p.steps = 0
	return p.eval(x)
}

func (p *Pass) eval(x *plan.Expr) (uint64, plan.Reason) {
	switch x.Op {
	case plan.OpConst:
		return x.K, ""
	case plan.OpReg:
		return p.Machine.Reg(addr.Reg(x.K)), ""
	}
	if p.steps++; p.steps <= cheapSteps {
		return p.compute(x)
	}
	r, ok := p.known[x]
	if !ok {
		r.n, r.reason = p.compute(x)
		grow.Put(&p.known, x, r)
	}
	return r.n, r.reason
}

func (p *Pass) compute(x *plan.Expr) (uint64, plan.Reason) {
	switch x.Op {
	case plan.OpUnavailable:
		return 0, x.Reason
	case plan.OpBias:
		return p.Machine.Bias(), ""
	case plan.OpTID:
		return p.Machine.TID(), ""
	case plan.OpPID, plan.OpComm:
		return p.identity(x)
	case plan.OpScan:
		return p.first(x.Scan)
	case plan.OpVar:
		return p.vars[x.K].n, p.vars[x.K].reason
	case plan.OpItem:
		return p.item(x)
	case plan.OpTest:
		return p.outcome(x.Cond)
	case plan.OpThreadPointer:
		if base := p.Machine.ThreadPointer(); base != 0 {
			return base, ""
		}
		return 0, reasonNoThreadPointer
	case plan.OpDuration, plan.OpAtEntry:
		return p.aboutEntry(x)
	case plan.OpLine:
		return p.line()
	case plan.OpLoad:
		return p.load(x)
	}
	a, reason := p.eval(x.A)
	switch {
	case reason != "":
		return 0, reason
	case x.Op == plan.OpSelect && a != 0:
		return p.eval(x.B)
	case x.Op == plan.OpSelect:
		return p.eval(x.C)
	}
	b, reason := p.eval(x.B)
	if reason != "" {
		return 0, reason
	}
	if n, ok := x.Op.Apply(a, b); ok {
		return n, ""
	}
	return 0, plan.DivisionByZero
}

func (p *Pass) identity(x *plan.Expr) (uint64, plan.Reason) {
	thread, ok := p.Machine.(Identified)
	switch {
	case !ok:
		return 0, reasonNoProcess
	case x.Op == plan.OpPID:
		return thread.PID(), ""
	}
	name := thread.Comm()
	return binary.LittleEndian.Uint64(name[8*x.K:]), ""
}

func (p *Pass) aboutEntry(x *plan.Expr) (uint64, plan.Reason) {
	switch {
	case p.Entry == nil:
		return 0, reasonNoEntry
	case x.Op == plan.OpDuration:
		return p.Duration, ""
	}
	return p.Entry.Eval(x.A)
}

func (p *Pass) line() (uint64, plan.Reason) {
	noted := [2]uint64{p.Line}
	if recording, ok := p.Machine.(Recording); ok {
		noted, _ = recording.Noted(plan.LineKey)
	}
	if noted[0] == 0 {
		return 0, "the return was not seen"
	}
	return noted[0], ""
}

func (p *Pass) load(x *plan.Expr) (uint64, plan.Reason) {
	bytes, reason := p.memory(x.Memory)
	switch {
	case reason != "":
		return 0, reason
	case x.K+uint64(x.Size) > uint64(len(bytes)):
		return 0, plan.Unreadable
	}
	bytes = bytes[x.K:]
	switch x.Size {
	case 1:
		return uint64(bytes[0]), ""
	case 2:
		return uint64(binary.LittleEndian.Uint16(bytes)), ""
	case 4:
		return uint64(binary.LittleEndian.Uint32(bytes)), ""
	}
	return binary.LittleEndian.Uint64(bytes), ""
}

// memory returns all of m, which it reads once in a pass.
func (p *Pass) memory(m *plan.Memory) ([]byte, plan.Reason) {
	for i := len(p.copies) - 1; i >= 0; i-- {
		if c := &p.copies[i]; c.of == m {
			return c.bytes, c.reason
		}
	}
	size, reason := uint64(m.Size), plan.Reason("")
	if m.Len != nil {
		size, reason = p.eval(m.Len)
	}
	var bytes []byte
	if reason == "" {
		bytes, reason = p.read(m.Addr, int(min(size, uint64(m.Size))), false)
	}
	p.copies = append(p.copies, memoryCopy{m, bytes, reason})
	return bytes, reason
}

// read returns n bytes, or if they are terminated at least the first of them.
func (p *Pass) read(address *plan.Expr, n int, terminated bool) ([]byte, plan.Reason) {
	if n == 0 {
		return nil, ""
	}
	at, reason := p.eval(address)
	switch {
	case reason != "":
		return nil, reason
	case at < NullPage:
		return nil, plan.NullPointer
	}
	bytes := p.Machine.Read(at, n, terminated)
	if len(bytes) == 0 || len(bytes) < n && !terminated {
		return nil, plan.Unreadable
	}
	return bytes, ""
}
