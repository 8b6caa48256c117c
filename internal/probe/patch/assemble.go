package patch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// assembler writes the trampolines and the changes to the file that a planner chose.
type assembler struct {
	*planner
	*Layout
	// labels holds offsets in the area. Each instruction there has three, from first[i] on.
	labels []uint32
	first  []uint32     // by instruction of the present function
	copied []int        // its instructions that are in the area
	spins  []addr.Range // of its code, as [function.spinning] finds them
	// islandsOf holds the islands by the address that they serve.
	islandsOf map[addr.Linked]addr.Linked
	faults    []movedFault
}

// The labels of an instruction.
const (
	called = iota // for a call in its old place
	outer         // before all hooks
	inner         // after the Enter hooks
	perInst
)

var hookOrder = [...]int{Enter: 0, Probe: 1, InstrumentedEnter: 2, InstrumentedExit: 2, Exit: 3, Syscall: 5}

func (s Site) order() int {
	if s.Late {
		return hookOrder[Exit] + 1
	}
	return hookOrder[s.Hook]
}

func (p *planner) assemble() *Layout {
	a := assembler{planner: p, Layout: &Layout{machine: p.machine}, islandsOf: map[addr.Linked]addr.Linked{}}
	const usualSize = 64 // of a site's code
	a.area.code = make([]byte, HeaderSize, HeaderSize+usualSize*len(p.sites))
	a.area.fixups, a.changes.fixups = make([]fixup, 0, 3*len(p.sites)), make([]fixup, 0, 2*len(p.sites))
	a.spans, a.labels = make([]span, 0, 2*len(p.sites)), make([]uint32, 0, 4*perInst*len(p.sites))
	a.changes.code, a.old = make([]byte, 0, 8*len(p.sites)), make([]byte, 0, 8*len(p.sites))
	for _, n := range p.islands.list {
		a.islandsOf[n.in.Addr(n.inst)] = n.at
	}
	sites := p.sites
	slices.SortStableFunc(sites, func(x, y placed) int {
		if x.in != y.in {
			return cmp.Compare(x.in.Start, y.in.Start)
		}
		return cmp.Or(x.inst-y.inst, cmp.Compare(x.At, y.At), x.order()-y.order())
	})
	for _, f := range slices.SortedFunc(maps.Values(p.funcs), func(x, y *function) int { return cmp.Compare(x.Start, y.Start) }) {
		sites = a.function(f, sites)
	}
	for _, s := range p.resumes {
		a.resume(s)
	}
	a.faultTable()
	for _, b := range []*buffer{&a.area, &a.changes} {
		for i := range b.fixups {
			if x := &b.fixups[i]; x.toArea {
				x.to = addr.Linked(a.labels[x.to])
			}
		}
	}
	slices.SortFunc(a.spans, func(x, y span) int { return cmp.Compare(x.at, y.at) })
	a.findReach()
	return a.Layout
}

// function assembles f, whose sites come first, and returns the others.
func (a *assembler) function(f *function, sites []placed) []placed {
	a.first = slices.Grow(a.first[:0], len(f.Insts))[:len(f.Insts)]
	copied := a.copied[:0]
	for i, s := range f.state {
		if s&(moved|hooked) != 0 && !f.Unused(i) {
			a.first[i], a.labels = uint32(len(a.labels)), append(a.labels, make([]uint32, perInst)...)
			copied = append(copied, i)
		}
	}
	a.spins = f.spinning()
	for _, i := range copied {
		n := 0
		for n < len(sites) && sites[n].in == f && sites[n].inst == i {
			n++
		}
		a.redirect(f, i)
		a.instruction(f, i, sites[:n])
		sites = sites[n:]
	}
	a.copied = copied
	return sites
}

func (a *assembler) label(i, which int) target {
	return target{addr.Linked(a.first[i]) + addr.Linked(which), true}
}

func (a *assembler) here(i, which int) { a.labels[a.label(i, which).at] = uint32(len(a.area.code)) }

// way returns where a trampoline goes to run the i'th instruction, which may be the one after the function.
func (a *assembler) way(f *function, i, which int) target {
	switch {
	case i == len(f.Insts):
		return inFile(f.End)
	case !f.is(i, moved|hooked) || f.preempts(i):
		return inFile(f.Addr(i))
	}
	return a.label(i, which)
}

// destination returns where the copy of a direct jump goes.
func (a *assembler) destination(f *function, jump int) target {
	if i, exact := f.Find(f.Target(jump)); exact {
		return a.way(f, i, inner)
	}
	return inFile(f.Target(jump))
}

// redirect changes the file's code so that the ways to an instruction lead to its copy.
func (a *assembler) redirect(f *function, i int) {
	for source := range f.Sources(i) {
		if !f.is(source, moved) && a.isDiverted(f, source) && !f.preempts(i) {
			a.change(f.Addr(source), func(b *buffer) { a.planner.machine.retarget(b, f.Func, source, a.label(i, inner)) })
		}
	}
	if !f.is(i, moved) || !a.needsJump(f, i) {
		return
	}
	at := f.Addr(i)
	if island, ok := a.islandsOf[at]; ok {
		a.change(at, func(b *buffer) { b.bytes(0xeb, byte(island-at-shortJumpSize)) })
		at = island
	} else if size := a.lengthToCall(f, i); size > 0 {
		a.change(at, func(b *buffer) { amd64{}.enterByCall(b, size, a.label(i, called)) })
		a.here(i, called)
		amd64{}.dropReturnAddress(&a.area)
		return
	}
	a.change(at, func(b *buffer) { a.planner.machine.jump(b, a.label(i, outer)) })
}

// lengthToCall returns the length of an amd64 window that ends in a call and is
// best entered by one, or 0. The processor then predicts the callee's return.
// Nothing may live just below the stack pointer, as at an entry or at the call itself.
func (a *assembler) lengthToCall(f *function, i int) int {
	const longest = 11
	if a.code.Set.Arch != addr.AMD64 || f.FallsInto(i) && f.is(i-1, moved) {
		return 0
	}
	for j := i; j < len(f.Insts) && f.is(j, moved) && (j == i || f.is(i, entered) && !f.HasSources(j) && !a.needsJump(f, j)); j++ {
		size := int(f.Next(j) - f.Addr(i))
		if f.Insts[j].Flow == isa.Call && islandSize <= size && size <= longest && !a.islands.overlap(f.Addr(i), size) {
			return size
		} else if f.Insts[j].Flow != isa.Onward {
			break
		}
	}
	return 0
}

func (a *assembler) change(at addr.Linked, write func(*buffer)) {
	s := span{at: at, start: uint32(len(a.changes.code)), firstFixup: uint32(len(a.changes.fixups))}
	write(&a.changes)
	s.end, s.endFixup = uint32(len(a.changes.code)), uint32(len(a.changes.fixups))
	a.old = append(a.old, a.code.ELF.At(at)[:s.end-s.start]...)
	a.spans = append(a.spans, s)
}

// instruction writes the hooks of an instruction, and then its copy or a jump back to it.
func (a *assembler) instruction(f *function, i int, sites []placed) {
	m, b, flow, inGo := a.planner.machine, &a.area, f.Insts[i].Flow, f.Go != nil
	a.here(i, outer)
	if addr.Covers(a.spins, f.Addr(i)) && f.is(i, moved) && a.needsJump(f, i) {
		m.linger(b, f.Addr(i))
	}
	a.here(i, inner)
	var ifTaken []Site
	for _, s := range sites {
		switch {
		case s.Hook == Exit && flow == isa.Branch && s.At == f.Addr(i):
			ifTaken = append(ifTaken, s.Site)
		case s.watches():
			m.skipIfMade(b, s.Site, inGo, a.way(f, i+1, outer))
		default:
			if m.callOut(b, s.Site, inGo); s.Hook == Enter {
				a.here(i, inner)
			}
		}
	}
	switch {
	case !f.is(i, moved):
		m.jump(b, inFile(f.Addr(i)))
		return
	case len(ifTaken) > 0:
		end := m.branchAround(b, f.Func, i)
		for _, s := range ifTaken {
			m.callOut(b, s, inGo)
		}
		m.jump(b, a.destination(f, i))
		end()
	case flow == isa.Branch:
		m.branch(b, f.Func, i, a.destination(f, i))
	case flow == isa.Jump:
		m.jump(b, a.destination(f, i))
	case !f.Insts[i].Padding:
		a.noteFault(f, i)
		m.relocate(b, f.Func, i)
	}
	if next := a.way(f, i+1, outer); flow.Continues() && flow != isa.Call && !next.isLabel {
		m.jump(b, next)
	}
}
