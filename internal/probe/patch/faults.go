package patch

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// A moved instruction that faults should seem to the program's handler to be in its
// old place, where it has a name and can be unwound. On amd64, the area therefore
// ends with a table of such instructions, and the handler gets a way back to the copy.

// movedFault is an entry of the table.
type movedFault struct {
	from addr.Linked
	// copy is the offset of the copy in the area, times 16, plus its length.
	copy uint32
}

// noteFault is called just before the i'th instruction is relocated.
func (a *assembler) noteFault(f *function, i int) {
	if a.code.Set.Arch == addr.AMD64 && f.Go == nil && f.Insts[i].Flow != isa.Call && mayFault(f.Func, isa.FieldsOf(f.Bytes(i))) {
		a.faults = append(a.faults, movedFault{f.Addr(i), uint32(len(a.area.code))<<4 | uint32(f.Insts[i].Size)})
	}
}

// faultTable writes the entries: the distance to the old place, and then copy.
func (a *assembler) faultTable() {
	a.area.bytes(make([]byte, -len(a.area.code)&3)...)
	a.FaultsAt, a.Faults = uint32(len(a.area.code)), uint32(len(a.faults))
	for _, m := range a.faults {
		a.area.refer(0, 0, inFile(m.from))
		a.area.word(m.copy)
	}
}

// reserve keeps the padding after a restorer for a jump, unless it is to be left alone.
func (p *planner) reserve(s Site) {
	r := addr.Range{Start: s.At - addr.Linked(len(flow.Restorer)), End: s.At + islandSize}
	i := slices.IndexFunc(p.keep, func(k addr.Range) bool { return k.End > r.Start })
	if i < 0 {
		i = len(p.keep)
	}
	if i == len(p.keep) || p.keep[i].Start >= r.End {
		p.keep, p.resumes = slices.Insert(p.keep, i, addr.Range{Start: s.At, End: r.End}), append(p.resumes, s)
	}
}

// resume writes that jump, to a hook and on to the restorer.
func (a *assembler) resume(s Site) {
	a.labels = append(a.labels, uint32(len(a.area.code)))
	a.change(s.At, func(b *buffer) { amd64{}.jump(b, target{addr.Linked(len(a.labels) - 1), true}) })
	amd64{}.callOut(&a.area, s, false)
	amd64{}.jump(&a.area, inFile(s.At-addr.Linked(len(flow.Restorer))))
}
