package varloc

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/abi"
)

// maxSearch bounds the instructions that one search for definitions visits.
const maxSearch = 4000

// cell is a register or, if inFrame, the stack slot at an offset from the canonical frame address.
type cell struct {
	inFrame bool
	n       int64
}

// definition is where a value was made: by an instruction or, if that is zero, by the
// caller, who left it in a cell.
type definition struct {
	by addr.Linked
	in cell
}

// dataflow finds the reaching definitions in one function.
type dataflow struct {
	*File
	body *isa.Body
	// steps has what each instruction does, once that is known.
	steps []*step
	// loops has the code from the target of each backward jump to that jump's end.
	loops []addr.Range
}

// step lists the cells that an instruction writes.
type step struct {
	writes []write
	reads  []abi.Source
	// unknown says that it may write any.
	unknown bool
}

type write struct {
	to, from cell
	size     int64
	isCopy   bool
}

// flowAt returns the data flow of an out-of-line function.
func (b *File) flowAt(entry addr.Linked, function debuginfo.DIE) *dataflow {
	if known, ok := b.flows.Get(entry); ok {
		return known
	}
	body := b.Module.Text().Decode(entry, function.Ranges(), true)
	d := &dataflow{File: b, body: body, steps: make([]*step, len(body.Insts))}
	for _, in := range body.Insts {
		if in.Flow.IsDirect() && entry < in.Target && in.Target <= in.Addr {
			d.loops = append(d.loops, addr.Range{Start: in.Target, End: in.Next()})
		}
	}
	return b.flows.Put(entry, d, 400*len(body.Insts))
}

func (d *dataflow) step(i int) *step {
	if d.steps[i] != nil {
		return d.steps[i]
	}
	in, s := d.body.Insts[i], &step{}
	if d.steps[i] = s; in.Padding || in.Flow != isa.Onward && in.Flow != isa.Call {
		return s
	}
	if in.Flow == isa.Call { // gcc keeps values in any register that it knows the callee to leave alone.
		for _, r := range append(slices.Clip(d.Machine.Results), d.Machine.Vector, d.Machine.Vector+1) {
			s.writes = append(s.writes, write{to: cell{n: int64(r)}, size: 1})
		}
		return s
	}
	base, toFrame := d.Machine.Arch.SP(), int64(0)
	row, described := d.Module.CallFrames().RowAt(in.Addr)
	if described = described && row.CFA.Expr == nil; described {
		base, toFrame = row.CFA.Reg, -row.CFA.Offset
	}
	done := d.Machine.FollowWithin(in.Bytes, base)
	s.reads, s.unknown = done.Reads, !described || done.End != len(in.Bytes)
	copyOf := func(to cell, size int64, from abi.Source, isCopy bool) {
		if from.Memory {
			s.writes = append(s.writes, write{to, cell{true, from.At + toFrame}, size, isCopy && from.Reg == base})
		} else {
			s.writes = append(s.writes, write{to, cell{n: int64(from.Reg)}, size, isCopy})
		}
	}
	for r := range d.Machine.Vector + 16 {
		if part, isCopy := done.Holds.Copy(r); r != base && r != d.Machine.Arch.SP() && !isUntouched(done, r) {
			copyOf(cell{n: int64(r)}, 1, part.Source, isCopy)
		}
	}
	for _, store := range done.Stores {
		copyOf(cell{true, store.At + toFrame}, store.Size, store.From, store.Copied > 0)
	}
	return s
}

// reaching returns the definitions, seen through copies, whose value a cell may hold
// before the instruction at pc. It returns none if they are too far to find.
func (d *dataflow) reaching(c cell, pc addr.Linked) []definition {
	return d.reachingIf(c, pc, func([]definition) bool { return true })
}

// reachingIf also returns none as soon as those found so far are of no use.
func (d *dataflow) reachingIf(c cell, pc addr.Linked, useful func([]definition) bool) (found []definition) {
	type state struct {
		before int
		cell
	}
	start, _ := d.body.Find(pc) // gcc ends a range inside the call that clobbers it.
	ok := start < len(d.body.Insts)
	seen, pending := map[state]bool{}, []state{{start, c}}
	add := func(def definition) {
		if !slices.Contains(found, def) {
			found = append(found, def)
			ok = ok && useful(found)
		}
	}
	for ; ok && len(pending) > 0; ok = ok && len(seen) < maxSearch {
		s := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; seen[s] {
			continue
		}
		if seen[s] = true; d.body.Insts[s.before].Addr == d.body.Entry {
			add(definition{in: s.cell})
		}
		for _, i := range d.predecessors(s.before) {
			if from, isCopy := d.step(i).source(s.cell); isCopy {
				pending = append(pending, state{i, from})
			} else {
				add(definition{by: d.body.Insts[i].Addr})
			}
		}
	}
	if !ok {
		return nil
	}
	return found
}

// source tells where the value that a cell has after the step was before it.
func (s *step) source(c cell) (from cell, isCopy bool) {
	for _, w := range s.writes {
		if w.to.inFrame == c.inFrame && w.to.n <= c.n && c.n < w.to.n+w.size {
			if w.from.inFrame {
				w.from.n += c.n - w.to.n
			}
			return w.from, w.isCopy
		}
	}
	return c, !s.unknown
}

// predecessors takes code that nothing else leads to for a case of the function's switches.
func (d *dataflow) predecessors(i int) []int {
	all := d.body.Predecessors(i)
	if in := &d.body.Insts[i]; all == nil && in.Addr != d.body.Entry && !in.Padding {
		return d.body.Dispatches()
	}
	return all
}

// usesVectors reports whether any instruction in some code writes a vector register.
func (d *dataflow) usesVectors(code addr.Range) bool {
	for i, _ := d.body.Find(code.Start); i < len(d.body.Insts) && d.body.Insts[i].Addr < code.End; i++ {
		if s := d.step(i); d.body.Insts[i].Flow == isa.Onward && (s.unknown || slices.ContainsFunc(s.writes, func(w write) bool {
			return !w.to.inFrame && w.to.n >= int64(d.Machine.Vector) && w.to.n < int64(d.Machine.Vector)+16
		})) {
			return true
		}
	}
	return false
}
