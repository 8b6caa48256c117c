package flow

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

type amd64 struct{}

func (amd64) syscall() (string, addr.Reg) { return "\x0f\x05", addr.RAX }

// scan looks for call, jmp and jcc with 32-bit distances, and for lea from the program counter.
func (amd64) scan(c *Code, x *index, code []byte, at addr.Linked) {
	for m := &c.matcher; len(code) > 0; code, at = code[min(chunkSize, len(code)):], at+chunkSize {
		// reach is where an instruction of a size leads, or an address that is not code if it is cut short.
		reach := func(i uint16, size int) addr.Linked {
			end := int(i) + size
			if end > len(code) {
				return x.span.End
			}
			return at + addr.Linked(end+int(int32(binary.LittleEndian.Uint32(code[end-4:]))))
		}
		for _, i := range m.find(code, pair{exactly(0xe8), anyByte}) {
			x.addCall(at+addr.Linked(i), reach(i, 5))
		}
		for _, i := range m.find(code, pair{exactly(0xe9), anyByte}) {
			x.addJump(at+addr.Linked(i), reach(i, 5))
		}
		for _, i := range m.find(code, pair{exactly(0x0f), {0xf0, 0x80, 0}}) {
			x.addJump(at+addr.Linked(i), reach(i, 6))
		}
		for _, i := range m.find(code, pair{exactly(0x8d), {0xc7, 0x05, 0}}) {
			to := reach(i, 6)
			if x.mark(x.referred, to); to%4 == 0 && (i == 0 || code[i-1]&0xf8 == 0x48) {
				x.tables = append(x.tables, to)
			}
		}
	}
}

// scanImmediates finds the addresses that code which is not position-independent moves, pushes or compares.
func (c *Code) scanImmediates(x *index, code []byte) {
	first, last := uint64(x.span.Start)>>16, min(uint64(x.span.End), math.MaxUint32)>>16
	for base := 0; base < len(code); base += chunkSize {
		for low := first; low <= last; low = (low | 0xff) + 1 { // the high half of an address
			third := byteClass{0xff, byte(low), byte(min(low|0xff, last) - low)}
			for _, n := range c.matcher.find(code[base:], pair{third, exactly(byte(low >> 8))}) {
				i := base + int(n) - 2
				if i < 1 {
					continue
				}
				a := addr.Linked(binary.LittleEndian.Uint32(code[i:]))
				if code[i-1]&0xf8 == 0xb8 || code[i-1] == 0x68 || bytes.IndexByte(code[max(0, i-7):i-1], 0xc7) >= 0 {
					x.mark(x.referred, a)
				}
			}
		}
	}
}

func (amd64) hasCall(code []byte) bool {
	for i, b := range code {
		if b == 0xe8 || b == 0xff && i+1 < len(code) && code[i+1]>>3&7 == 2 {
			return true
		}
	}
	return false
}

func (amd64) constant(code []byte) (addr.Reg, uint32, bool) {
	switch x := isa.FieldsOf(code); {
	case x.Narrow || x.InMemory || x.Vector:
	case x.Opcode&^7 == 0xb8 && !x.Wide:
		return x.Reg, binary.LittleEndian.Uint32(code[len(code)-4:]), true
	case x.Opcode == 0xc7 && x.Digit == 0:
		return x.Base, binary.LittleEndian.Uint32(code[len(code)-4:]), true
	case x.Opcode&^2 == 0x31 && x.Reg == x.Base:
		return x.Reg, 0, true
	}
	return 0, 0, false
}

func (amd64) setsNumber(code []byte, wanted func(uint32) bool) bool {
	for i := range len(code) - 4 {
		if (code[i] == 0xb8 || bytes.HasSuffix(code[:i+1], []byte("\xc7\xc0"))) && wanted(binary.LittleEndian.Uint32(code[i+1:])) {
			return true
		}
	}
	return bytes.Contains(code, []byte("\x48\x89\xf8")) // mov %rdi,%rax
}

func (amd64) markSequences(f *Func) {
	// The cancellation points of musl and of glibc 2.41 end in "mov %r11,8(%rsp); syscall; ret".
	const store = "\x4c\x89\x5c\x24\x08"
	if n := bytes.Index(f.bytes[:f.End-f.Start], []byte(store+"\x0f\x05\xc3")); n >= 0 {
		if i, exact := f.Find(f.Start + addr.Linked(n+len(store))); exact {
			f.freezeCancellation(i)
		}
	}
}

func (a amd64) followIndirect(f *Func) {
	jumps := f.indirectJumps()
	if len(jumps) == 0 {
		return
	}
	labels, data := a.addressesTaken(f)
	if f.Go != nil {
		for _, table := range data {
			f.pinAddresses(table)
		}
		return
	}
	hasTable := a.pinTables(f, labels, data)
	var cases []addr.Linked
	var read addr.Range // A table's end is not known, so reading one also reads those that follow.
	for _, i := range jumps {
		switch origin := a.originOf(f, i); {
		case read.Contains(origin.table) && (origin.table-read.Start)%8 == 0:
			f.Insts[i].marks |= markSwitch
		case origin.table != 0:
			if own, end := f.pinAddresses(origin.table); len(own) > 0 {
				f.Insts[i].marks |= markSwitch
				cases, read = append(cases, own...), addr.Range{Start: origin.table, End: end}
			}
		case origin.computed && origin.loadsDistance && hasTable:
			f.Insts[i].marks |= markSwitch
		case origin.computed:
			f.Insts[i].marks |= markComputed
			f.pinAll()
		case hasTable && !origin.found:
			f.Insts[i].marks |= markComputed
		}
	}
	slices.Sort(cases)
	f.hasLabels = len(labels) > 0 || slices.ContainsFunc(f.storedLabels(), func(a addr.Linked) bool {
		_, explained := slices.BinarySearch(cases, a)
		return !explained
	})
}

// addressesTaken returns the addresses that the function computes: of its own inner instructions, and of data.
func (amd64) addressesTaken(f *Func) (labels, data []addr.Linked) {
	fixed := f.code.ELF.Type == elf.ET_EXEC
	for i := range f.own {
		code := f.Bytes(i)
		if len(code) < 5 || f.Insts[i].Direct || !fixed && code[1] != 0x8d {
			continue
		}
		var taken []addr.Linked
		x := isa.FieldsOf(code)
		if x.Opcode == 0x8d && x.Base == addr.RIP {
			taken = append(taken, f.Next(i)+addr.Linked(x.Disp))
		} else if fixed && x.Base != addr.RIP {
			taken = append(taken, addr.Linked(x.Disp), addr.Linked(binary.LittleEndian.Uint32(code[len(code)-4:])))
		}
		for _, a := range taken {
			if f.isInner(a) {
				f.pin(a)
				labels = append(labels, a)
			} else if f.code.ELF.At(a) != nil {
				data = append(data, a)
			}
		}
	}
	slices.Sort(labels)
	slices.Sort(data)
	return slices.Compact(labels), slices.Compact(data)
}

// pinTables tries all data that the function refers to as a table of distances:
// from its own start, as for a switch, and from a label, as for &&a - &&b.
func (amd64) pinTables(f *Func, labels, data []addr.Linked) (found bool) {
	const maxPairs = 1 << 16
	if len(labels)*len(data) > maxPairs {
		f.pinAll()
		labels = nil
	}
	for _, table := range data {
		found = table%4 == 0 && f.pinDistances(table, table, 4) || found
		for _, label := range labels {
			found = f.pinDistances(table, label, 4) || found
			f.pinDistances(table, label, 2)
		}
	}
	return found
}

// origin is where an indirect jump's destination comes from.
type origin struct {
	found         bool
	table         addr.Linked // of addresses, if it is loaded from one at a fixed place
	computed      bool        // by an addition
	loadsDistance bool        // 32 bits are loaded shortly before the addition
}

func (amd64) originOf(f *Func, jump int) (o origin) {
	x := isa.FieldsOf(f.Bytes(jump))
	reg := x.Base
	loaded := func(x isa.Fields) origin {
		if x.Base == isa.NoReg && x.Scale == 8 {
			return origin{found: true, table: addr.Linked(x.Disp)}
		}
		return origin{found: true}
	}
	if x.InMemory {
		return loaded(x)
	}
	for i := jump - 1; i >= max(0, jump-lookBack) && f.Insts[i].Flow.Continues(); i-- {
		x := isa.FieldsOf(f.Bytes(i))
		toReg, toOperand := x.Reg == reg, !x.InMemory && x.Base == reg
		switch op := x.Opcode; {
		case x.Vector:
		case o.computed:
			o.loadsDistance = o.loadsDistance || x.InMemory && (op == 0x63 || op == 0x8b && !x.Wide && x.Index != isa.NoReg)
		case f.Insts[i].Flow == isa.Call, op&^7 == 0x58 && toReg, op&^7 == 0xb8 && toReg, op == 0x8d && toReg && x.Base == addr.RIP:
			return origin{found: f.Insts[i].Flow != isa.Call || reg == addr.RAX}
		case op == 0x8b && toReg && x.InMemory:
			return loaded(x)
		case op == 0x8b && toReg:
			reg = x.Base
		case op == 0x89 && toOperand:
			reg = x.Reg
		case addsTo(x, reg):
			o.found, o.computed = true, true
		}
	}
	return o
}

// addsTo reports whether an instruction is an add, sub or lea into a register.
func addsTo(x isa.Fields, reg addr.Reg) bool {
	op, toOperand := x.Opcode, !x.InMemory && x.Base == reg
	return x.Reg == reg && (op == 0x03 || op == 0x2b || op == 0x8d) ||
		toOperand && (op == 0x01 || op == 0x29 || op&^2 == 0x81 && (x.Digit == 0 || x.Digit == 5))
}

func (amd64) references(f *Func) iter.Seq[reference] {
	return func(yield func(reference) bool) {
		for i := range f.own {
			code := f.Bytes(i)
			if len(code) < 5 || f.Insts[i].Direct {
				continue
			}
			x := isa.FieldsOf(code)
			r := reference{inst: i, to: f.Next(i) + addr.Linked(x.Disp), loads: x.Opcode != 0x8d, into: isa.NoReg}
			if x.Opcode == 0x8b || x.Opcode == 0x8d {
				r.into = x.Reg
			}
			if reg, value, ok := (amd64{}).constant(code); ok && f.code.ELF.Type == elf.ET_EXEC {
				r = reference{inst: i, to: addr.Linked(value), into: reg}
			} else if x.Base != addr.RIP {
				continue
			}
			if !yield(r) {
				return
			}
		}
	}
}

func (amd64) mentions(code []byte, at, target addr.Linked) iter.Seq[addr.Linked] {
	return func(yield func(addr.Linked) bool) {
		for i := 1; i+4 <= len(code); i++ {
			distance := uint32(target - at - addr.Linked(i+4))
			short := code[i-1] == 0xeb && int32(int8(code[i])) == int32(distance)+3
			if (short || binary.LittleEndian.Uint32(code[i:]) == distance) && !yield(at+addr.Linked(i)) {
				return
			}
		}
	}
}

func (amd64) mayWrite(code []byte, reg addr.Reg) bool {
	x := isa.FieldsOf(code)
	switch op := x.Opcode; {
	case x.Vector:
		return false
	case op&^7 == 0x58, op&^0xf == 0x140, op == 0x12c, op == 0x12d, 0x1b6 <= op && op <= 0x1bf: // pop, cmov, conversions and counts
		return x.Reg == reg
	case op&^0xf == 0x190, op&^3 == 0x18: // set and sbb
		return !x.InMemory && x.Base == reg
	}
	return reg == addr.RAX || reg == addr.RDX || reg == addr.RCX
}

func (amd64) survivesCalls(reg addr.Reg) bool {
	return reg == addr.RBX || reg == addr.RBP || addr.R12 <= reg && reg <= addr.R15
}

// spares is a quick test for the usual moves and comparisons that do not write a register.
func spares(code []byte, reg addr.Reg) bool {
	switch x := isa.FieldsOf(code); {
	case x.Vector:
	case x.Opcode == 0x8b, x.Opcode == 0x8d, x.Opcode == 0x63:
		return x.Reg != reg
	case x.Opcode == 0x89, x.Opcode == 0x83:
		return x.InMemory || x.Base != reg
	}
	return false
}
