package isa

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// successors returns the positions to which control goes directly: the next
// instruction's and the target's, or -1.
func (b *Body) successors(i int32) [2]int32 {
	if b.next == nil {
		b.next = make([][2]int32, len(b.Insts))
		for i := range b.Insts {
			next, in := [2]int32{-1, -1}, &b.Insts[i]
			if in.Flow.Continues() && i+1 < len(b.Insts) && b.Insts[i+1].Addr == in.Next() {
				next[0] = int32(i + 1)
			}
			if in.Flow.IsDirect() {
				if j, ok := b.Find(in.Target); ok {
					next[1] = int32(j)
				}
			}
			b.next[i] = next
		}
	}
	return b.next[i]
}

// Walk carries a flag, true at first, along every path from the entry. It calls
// step once for each instruction and each value that the flag can have there;
// step returns the flag for what follows. Landing pads are on no path.
func (b *Body) Walk(step func(at addr.Linked, flag bool) bool) { b.walk(step, true) }

// walk ends a path where the flag turns false, unless whole is set.
func (b *Body) walk(step func(at addr.Linked, flag bool) bool, whole bool) {
	const unset, set = 1, 2
	type state struct {
		at   int32
		flag uint8
	}
	var pending []state
	enter := func(a addr.Linked, flag uint8) {
		if i, ok := b.Find(a); ok {
			pending = append(pending, state{int32(i), flag})
		}
	}
	seen, dispatched := make([]uint8, len(b.Insts)), uint8(0)
	for enter(b.Entry, set); len(pending) > 0; {
		s := pending[len(pending)-1]
		for pending = pending[:len(pending)-1]; s.at >= 0 && seen[s.at]&s.flag == 0; {
			seen[s.at] |= s.flag
			in, next, flag := &b.Insts[s.at], b.successors(s.at), uint8(unset)
			if step(in.Addr, s.flag == set) {
				flag = set
			} else if !whole {
				break
			}
			if s = (state{next[0], flag}); next[1] >= 0 {
				pending = append(pending, state{next[1], flag})
			}
			if in.Flow.Dispatches() && dispatched&flag == 0 {
				dispatched |= flag
				for _, at := range b.withoutPadding(b.unreached) {
					enter(at, flag)
				}
			}
		}
	}
}

// FirstReached returns, sorted, the addresses for which wanted holds and that
// control can come to from the entry without passing another such address.
func (b *Body) FirstReached(wanted func(addr.Linked) bool) (reached []addr.Linked) {
	b.walk(func(at addr.Linked, _ bool) bool {
		found := wanted(at)
		if found {
			reached = append(reached, at)
		}
		return !found
	}, false)
	slices.Sort(reached)
	return reached
}

// withoutPadding drops the runs that are only alignment ahead of code that
// direct jumps reach. They fall through to that code, but never run.
func (b *Body) withoutPadding(starts []addr.Linked) []addr.Linked {
	return slices.DeleteFunc(slices.Clone(starts), func(start addr.Linked) bool {
		i, _ := b.Find(start)
		for i < len(b.Insts) && b.Insts[i].Padding {
			i++
		}
		return i == len(b.Insts) || b.Insts[i].Addr != start && len(b.JumpsTo(b.Insts[i].Addr)) > 0
	})
}

// order numbers the instructions that direct jumps reach so that control only
// goes to higher numbers, except around a loop.
type order struct {
	insts  []int32    // positions in Body.Insts, by number
	loops  [][2]int32 // the numbers at which a jump back arrives and leaves
	number []int32    // by position, from 1; 0 where no direct jump reaches
}

// ordered returns the reverse of the order in which a depth-first search finishes.
func (b *Body) ordered() *order {
	if b.order != nil {
		return b.order
	}
	o := &order{number: make([]int32, len(b.Insts))}
	b.order = o
	entry, ok := b.Find(b.Entry)
	if !ok {
		return o
	}
	seen := make([]bool, len(b.Insts))
	seen[entry] = true
	for path := []int32{int32(entry)}; len(path) > 0; {
		at := path[len(path)-1]
		next := b.successors(at)
		if k := slices.IndexFunc(next[:], func(j int32) bool { return j >= 0 && !seen[j] }); k >= 0 {
			seen[next[k]], path = true, append(path, next[k])
		} else {
			o.insts, path = append(o.insts, at), path[:len(path)-1]
		}
	}
	slices.Reverse(o.insts)
	for n, i := range o.insts {
		o.number[i] = int32(n) + 1
	}
	for _, i := range o.insts {
		for _, j := range b.successors(i) {
			if j >= 0 && o.number[j] <= o.number[i] {
				o.loops = append(o.loops, [2]int32{o.number[j], o.number[i]})
			}
		}
	}
	return o
}

// Predecessors returns the positions from which control comes to an instruction, other than through a table.
func (b *Body) Predecessors(i int) (all []int) {
	for _, jump := range b.JumpsTo(b.Insts[i].Addr) {
		j, _ := b.Find(jump.Addr)
		all = append(all, j)
	}
	if i > 0 && b.Insts[i-1].Flow.Continues() && b.Insts[i-1].Next() == b.Insts[i].Addr {
		all = append(all, i-1)
	}
	return all
}

// Dispatches returns the positions of the jumps that may go to a case of a switch.
func (b *Body) Dispatches() (all []int) {
	for i := range b.Insts {
		if b.Insts[i].Flow.Dispatches() {
			all = append(all, i)
		}
	}
	return all
}
