package patch

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// An island is a long jump in bytes that are otherwise unused. It serves an
// amd64 instruction that has room only for a short jump.
type island struct {
	at   addr.Linked
	in   *function // the instruction that it serves
	inst int
}

const (
	shortJumpSize = 2
	islandSize    = 5
)

type islands struct {
	list  []island
	bytes map[addr.Linked]bool
}

func (s *islands) add(n island) {
	s.list = append(s.list, n)
	for a := range addr.Linked(islandSize) {
		grow.Add(&s.bytes, n.at+a)
	}
}

func (s *islands) truncate(n int) {
	for _, gone := range s.list[n:] {
		for a := range addr.Linked(islandSize) {
			delete(s.bytes, gone.at+a)
		}
	}
	s.list = s.list[:n]
}

func (s *islands) overlap(start addr.Linked, size int) bool {
	for a := start; a < start+addr.Linked(size) && len(s.list) > 0; a++ {
		if s.bytes[a] {
			return true
		}
	}
	return false
}

// useIsland connects a moved instruction by a short jump. Go has no islands: it
// would preempt a goroutine there by the tables of another instruction.
func (p *planner) useIsland(f *function, i, depth int) bool {
	if f.Go != nil || p.machine.jumpSize() != islandSize || depth < maxDepth/2 || !p.clear(f, i, shortJumpSize, depth) {
		return false
	}
	p.set(f, i, short)
	from := f.Addr(i) + shortJumpSize
	reach := addr.Range{Start: from - min(from, 128), End: from + 128}
	frame, known := p.code.FrameSize(f.Addr(i))
	// Padding is tried first, and then code that is moved away to make room.
	for _, inCode := range []bool{false, true} {
		for a := reach.Start; a < reach.End; {
			host, j := p.hostAt(a)
			if host == nil {
				a++
				continue
			}
			// An unwinder that interrupts the jump must find the return address, or no entry at all.
			fits := func(at addr.Linked) bool {
				size, described := p.code.FrameSize(at)
				return !described || known && size == frame && (size >= 0 || host == f)
			}
			if host.Unused(j) != inCode && host.Spare(j) {
				for at := max(a, host.Addr(j)); at < min(host.Next(j), reach.End); at++ {
					if p.steps = maxSteps; fits(at) && p.try(func() bool { return p.vacate(host, j, at) }) {
						p.set(f, i, short)
						p.islands.add(island{at, f, i})
						return true
					}
				}
			}
			a = host.Next(j)
		}
	}
	return p.blocked("there is no room nearby for a longer jump")
}

func (p *planner) hostAt(a addr.Linked) (*function, int) {
	f := p.code.FuncAt(a)
	if f == nil || f.Err != nil || f.Go != nil {
		return nil, 0
	}
	j, _ := f.Find(a)
	return p.function(f), j
}

// vacate frees the bytes of an island that starts in the j'th instruction.
func (p *planner) vacate(f *function, j int, at addr.Linked) bool {
	saved := p.effort
	defer func() { p.effort = saved }()
	p.effort = plain
	first := j // of the instructions whose jump could reach into the island
	for first > 0 && f.Addr(first-1)+islandSize > at {
		first--
	}
	if p.islands.overlap(at, islandSize) || !p.move(f, j) || !p.clearFrom(f, j, at) {
		return false
	}
	if f.Addr(j)+islandSize > at && p.needsJump(f, j) {
		// The window has to start earlier.
		if first == 0 || !f.FallsInto(first) {
			return false
		}
		for k := first - 1; k < j; k++ {
			if !f.Spare(k) || !p.move(f, k) {
				return false
			}
		}
		if !p.connect(f, first-1, 0) {
			return false
		}
	} else if !p.connect(f, j, 0) {
		return false
	}
	for k := first; k < len(f.Insts) && f.Addr(k) < at+islandSize; k++ {
		size := addr.Linked(islandSize)
		if f.is(k, short) {
			size = shortJumpSize
		}
		if f.is(k, moved) && f.Addr(k)+size > at && p.needsJump(f, k) {
			return false
		}
	}
	return true
}

// clearFrom moves the instructions after the j'th that an island would overwrite.
func (p *planner) clearFrom(f *function, j int, at addr.Linked) bool {
	for k := j + 1; f.Next(k-1) < at+islandSize; k++ {
		if k == len(f.Insts) || !f.Spare(k) || !p.move(f, k) {
			return false
		}
	}
	return true
}
