package flow

import (
	"errors"
	"slices"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// FuncAt returns the function whose code or padding holds an address, or nil if
// that is not in code. Its bounds come from Go's table, .eh_frame, the symbols,
// or failing those from the instructions themselves.
func (c *Code) FuncAt(a addr.Linked) *Func {
	if c.last != nil && c.last.Contains(a) {
		return c.last
	}
	if f := c.declared[a]; f != nil && (f.hasFrame || f.Go != nil) {
		c.last = f
		return f
	}
	sections := c.ELF.Code()
	i := sort.Search(len(sections), func(i int) bool { return sections[i].End > a })
	if i == len(sections) || !sections[i].Contains(a) {
		return nil
	}
	// Each source either knows the function or narrows the gap in which it lies.
	gap := sections[i]
	for _, source := range []func(*Code, addr.Linked, *addr.Range) *Func{(*Code).fromGo, (*Code).fromFrames, (*Code).fromSymbols} {
		if f := source(c, a, &gap); f != nil && f.Contains(a) {
			c.last = f
			return f
		} else if f != nil {
			gap.Start = max(gap.Start, f.End)
		}
	}
	c.last = c.fragmentAt(a, gap)
	return c.last
}

func (c *Code) fromGo(a addr.Linked, gap *addr.Range) *Func {
	table := c.module.GoTable()
	if table == nil {
		return nil
	}
	padded, ok := table.Padded(a)
	switch all := table.Code(); {
	case a < all.Start:
		gap.End = min(gap.End, all.Start)
	case a >= all.End:
		gap.Start = max(gap.Start, all.End)
	case ok && padded.Contains(a):
		gap.Start, gap.End = max(gap.Start, padded.Start), min(gap.End, padded.End)
		if f := c.declared[gap.Start]; f != nil && f.Go != nil {
			return f
		}
		if fn, ok := c.module.GoFunc(gap.Start); ok {
			f := c.declare(*gap, fn.End)
			f.Go = &fn
			return f
		}
	}
	return nil
}

var errSignalReturn = errors.New("it returns from signal handlers, and unwinders recognize it by its bytes")

func (c *Code) fromFrames(a addr.Linked, gap *addr.Range) *Func {
	fde, next := c.frames.Around(a)
	c.lastFDE = fde
	if next > a {
		gap.End = min(gap.End, next)
	}
	if fde.Start == fde.End || fde.Start < gap.Start {
		return nil
	}
	f := c.declare(addr.Range{Start: fde.Start, End: gap.End}, fde.End)
	if f.hasFrame, f.hasLSDA = true, fde.LSDA != 0; fde.Signal { // Its entry may start a byte early.
		f.Insts, f.Err = nil, errSignalReturn
	}
	return f
}

func (c *Code) fromSymbols(a addr.Linked, gap *addr.Range) *Func {
	all := c.symbols()
	i := sort.Search(len(all), func(i int) bool { return all[i].Start > a })
	if i < len(all) {
		gap.End = min(gap.End, all[i].Start)
	}
	if i == 0 || all[i-1].Start < gap.Start {
		return nil
	}
	s := all[i-1]
	return c.declare(addr.Range{Start: s.Start, End: gap.End}, s.End)
}

// findSymbols returns the functions that the file's own symbols name, the
// largest last among those at one address.
func (c *Code) findSymbols() []addr.Range {
	var keys []uint64 // These sort much more quickly than ranges do.
	for s := range c.ELF.CodeSymbols() {
		if s.IsFunc() {
			keys = append(keys, uint64(s.Addr-c.span.Start)<<32|min(s.Size, maxCodeSpan))
		}
	}
	slices.Sort(keys)
	all := make([]addr.Range, len(keys))
	for i, key := range keys {
		start := c.span.Start + addr.Linked(key>>32)
		all[i] = addr.Range{Start: start, End: start + addr.Linked(uint32(key))}
	}
	return all
}

// declare returns the function that starts with room and is said to reach end.
// If end is its start, nothing says how far it reaches.
func (c *Code) declare(room addr.Range, end addr.Linked) *Func {
	return grow.Entry(&c.declared, room.Start, func() *Func { return c.decode(room, min(end, room.End), true) })
}

// fragmentAt cuts the gap wherever control cannot run on, as far as a.
func (c *Code) fragmentAt(a addr.Linked, gap addr.Range) *Func {
	found, next := c.fragments[gap.Start], gap.Start
	if n := len(found); n > 0 {
		next = found[n-1].End
	}
	for next <= a {
		f := c.decode(addr.Range{Start: next, End: gap.End}, next, false)
		found, next = append(found, f), f.End
	}
	c.fragments[gap.Start] = found
	return found[sort.Search(len(found), func(i int) bool { return found[i].End > a })]
}

// IsStub reports whether an address lies in a procedure linkage table.
func (c *Code) IsStub(a addr.Linked) bool {
	stubs := c.ELF.PLT()
	i := sort.Search(len(stubs), func(i int) bool { return stubs[i].End > a })
	return i < len(stubs) && stubs[i].Contains(a)
}
