package flow

import (
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// Destination says where an indirect jump leads.
type Destination uint8

// The kinds of destination.
const (
	Inside  Destination = iota // the function: it is a switch or a computed goto
	Outside                    // it is a tail call
	Unknown
)

// Destination tells where the i'th instruction, an indirect jump, leads.
func (f *Func) Destination(i int) Destination {
	f.analyze()
	in, c := &f.Insts[i], f.code
	switch {
	case in.Flow == isa.TableJump || in.marks&markSwitch != 0:
		return Inside
	case in.Flow == isa.LinkedJump || in.marks&markComputed == 0 && !f.hasLabels:
		return Outside
	}
	size, known := c.FrameSize(f.Addr(i))
	if known && size != c.Set.EntryFrameSize() {
		return Inside
	}
	// A jump that follows an epilogue is a tail call.
	for j := i; known && j > i-lookBack && f.FallsInto(j) && !f.HasSources(j); j-- {
		if before, _ := c.FrameSize(f.Addr(j - 1)); before != size {
			return Outside
		}
	}
	return Unknown
}

// lookBack is how many instructions before an indirect jump are searched for what it does.
const lookBack = 16

func (f *Func) indirectJumps() (jumps []int) {
	for i := range f.own {
		if f.Insts[i].Flow.Dispatches() {
			jumps = append(jumps, i)
		}
	}
	return jumps
}

// isInner reports whether an instruction of the function, other than the first, starts at a.
func (f *Func) isInner(a addr.Linked) bool {
	i, exact := f.Find(a)
	return exact && 0 < i && i < f.own
}

// storedLabels returns the function's inner instructions whose addresses are in the file's data.
func (f *Func) storedLabels() (labels []addr.Linked) {
	x := f.code.index()
	for a := range x.marked(x.stored, f.Range) {
		if f.isInner(a) {
			labels = append(labels, a)
		}
	}
	return labels
}

// pinAddresses pins the entries of a table of addresses, and returns those in the function
// and where the last of them ends.
func (f *Func) pinAddresses(table addr.Linked) (cases []addr.Linked, end addr.Linked) {
	const mostElsewhere = 256 // cases in a row that lie in the function's cold part
	bin := f.code.ELF
	for data, elsewhere := bin.At(table), 0; len(data) >= 8 && elsewhere < mostElsewhere; data, table = data[8:], table+8 {
		target := addr.Linked(binary.LittleEndian.Uint64(data))
		if target == 0 && bin.Type != elf.ET_EXEC { // Some linkers leave the word to its relocation.
			target, _ = bin.Pointer(table)
		}
		if !f.code.span.Contains(target) {
			break
		}
		if elsewhere++; f.isInner(target) {
			f.pin(target)
			cases, end, elsewhere = append(cases, target), table+8, 0
		}
	}
	return cases, end
}

// pinDistances pins the entries of a table of distances from base, and reports
// whether there are any. It does not stop where code refers to other data, as
// the index does, since the base of an array may be biased to lie in the table.
func (f *Func) pinDistances(table, base addr.Linked, width int) (found bool) {
	x, data := f.code.index(), f.code.ELF.At(table)
	next, _ := slices.BinarySearch(x.tables, table+1)
	for n := 0; n+width <= len(data); n += width {
		target := base + addr.Linked(int16(binary.LittleEndian.Uint16(data[n:])))
		if width == 4 {
			target = base + addr.Linked(int32(binary.LittleEndian.Uint32(data[n:])))
		}
		_, exact := f.Find(target)
		beyond := base != table || next < len(x.tables) && table+addr.Linked(n) >= x.tables[next]
		if !exact && (f.Contains(target) || beyond && target != f.End || !x.span.Contains(target)) {
			break
		}
		f.pin(target)
		found = true
	}
	return found
}
