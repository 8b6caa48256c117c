package flow

import (
	"bytes"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// Pinned reports whether control may come to the i'th instruction other than
// from the one before it and from its [Func.Sources]: as to an entry, a return
// address, a case, a landing pad, or a label whose address is taken.
func (f *Func) Pinned(i int) bool {
	f.analyze()
	if len(f.shortJumps) > 0 {
		f.verifyShortJumps(i)
	}
	return f.Insts[i].marks&markPinned != 0
}

// Unused reports whether the i'th instruction is padding that never runs.
func (f *Func) Unused(i int) bool {
	in := &f.Insts[i]
	return (in.Padding || in.Flow == isa.Stop) && f.isUnused(i)
}

func (f *Func) isUnused(i int) bool {
	if f.analyze(); f.Insts[i].marks&markUnused == 0 {
		return false
	}
	for ; f.Insts[i].marks&markUnused != 0; i-- {
		if f.Pinned(i) {
			return false
		}
	}
	return true
}

// FallsInto reports whether control may come to the i'th instruction from the one before it.
func (f *Func) FallsInto(i int) bool {
	return i > 0 && f.Insts[i-1].Flow.Continues() && !f.Unused(i-1)
}

func (f *Func) pin(a addr.Linked) {
	if i, exact := f.Find(a); exact || i >= f.own && f.Contains(a) { // What looks like padding may be data.
		f.Insts[i].marks |= markPinned
	}
}

// pinAll is for a function with ways in that cannot be told.
func (f *Func) pinAll() {
	for i := range f.own {
		f.Insts[i].marks |= markPinned
	}
}

func (f *Func) analyze() {
	if !f.analyzed {
		f.analyzed = true
		f.findWaysIn()
	}
}

func (f *Func) findWaysIn() {
	if f.Err != nil {
		return
	}
	f.pin(f.Start)
	if f.Go != nil {
		f.pinGoEntries()
	} else {
		f.pinReferences()
		f.pinLandingPads()
		f.findShortJumps()
	}
	f.code.arch.followIndirect(f)
	f.code.arch.markSequences(f)
	f.freezeRelocated()
	f.markPadding()
	f.doubtPadding()
}

// pinGoEntries pins the ways into a Go function other than its start.
func (f *Func) pinGoEntries() {
	f.pin(f.Go.DeferReturn)
	if f.Go.TopFrame { // Every goroutine returns to the second instruction of runtime.goexit.
		f.pin(f.Next(0))
	}
	// Only assembly, such as runtime.duffzero, is called in the middle. The wrappers of
	// system calls are not, which spares most programs the search of all their code.
	if instruction, _ := f.code.arch.syscall(); f.Go.Asm && !bytes.Contains(f.bytes[:f.End-f.Start], []byte(instruction)) {
		f.pinReferences()
	}
}

func (f *Func) pinReferences() {
	x := f.code.index()
	for a := range x.marked(x.referred, f.Range) {
		f.pin(a)
	}
	for a := range x.marked(x.stored, f.Range) {
		f.pin(a)
	}
	for a := range x.jumpsInto(f.Range) {
		f.pin(a)
	}
	for _, r := range x.critical {
		if r.Start < f.End && f.Start < r.End {
			f.freeze(r, "it is in a restartable sequence (rseq), which the kernel knows by its addresses")
		}
	}
}

// markPadding also pins the return addresses, and the code to which no way is
// known: something must lead there.
func (f *Func) markPadding() {
	for i := 1; i < len(f.Insts); i++ {
		in, before := &f.Insts[i], &f.Insts[i-1]
		filler := i >= f.own && isBreakpoint(before.Extent) && isBreakpoint(in.Extent)
		switch {
		case before.Flow == isa.Call, before.Flow == isa.Stop && before.marks&markUnused == 0 && !filler: // A handler may skip a trap.
			in.marks |= markPinned
		case before.Flow == isa.Return && i > 1 && f.Insts[i-2].Flow == isa.Call && f.Go == nil && i < f.own && !in.Padding:
			in.marks |= markPinned // With -fsplit-stack, __morestack goes on after the return that follows its call.
		case before.Flow.Continues() && before.marks&markUnused == 0, in.firstSource > 0, in.marks&markPinned != 0:
		case in.Padding || isBreakpoint(in.Extent):
			in.marks |= markUnused
		default:
			in.marks |= markPinned
		}
	}
}

// doubtPadding takes back the padding that no size covers and no alignment explains.
// It may be data, or the start of code that nothing describes.
func (f *Func) doubtPadding() {
	first := 0
	if f.sized {
		first = f.own
	}
	for i := first; i < len(f.Insts) && f.Go == nil; i++ {
		start := i
		for i < len(f.Insts) && f.Insts[i].marks&markUnused != 0 {
			i++
		}
		if i == start {
			continue
		}
		if end := f.Next(i - 1); end-f.Addr(start) >= end&-end {
			for j := start; j < i; j++ {
				f.Insts[j].marks = f.Insts[j].marks&^markUnused | markPinned
			}
		}
	}
}

// Spare reports whether the i'th instruction may make room for a site elsewhere. That
// takes proof that it is no data: control comes to it from the entry of a function
// whose size is given, or it is the padding after such an instruction or function.
func (f *Func) Spare(i int) bool {
	if !f.sized {
		return false
	}
	if f.analyze(); !f.traced {
		f.traced = true
		f.markReached()
	}
	for ; f.Unused(i); i-- {
		if i >= f.own {
			return true
		}
	}
	return f.Insts[i].marks&markReached != 0
}

func (f *Func) markReached() {
	pending := []int{0}
	// Cases and landing pads count, unless the function could be reading data of its own.
	if (f.hasLSDA || len(f.indirectJumps()) > 0) && !slices.ContainsFunc(f.AddressesTaken(), f.Contains) {
		for i := range f.own {
			if f.Insts[i].marks&markPinned != 0 {
				pending = append(pending, i)
			}
		}
	}
	for len(pending) > 0 {
		i := pending[len(pending)-1]
		for pending = pending[:len(pending)-1]; i < f.own && f.Insts[i].marks&markReached == 0; i++ {
			in := &f.Insts[i]
			in.marks |= markReached
			if j, exact := f.Find(f.Target(i)); exact && in.Direct {
				pending = append(pending, j)
			}
			if !in.Flow.Continues() {
				break
			}
		}
	}
}

// shortReach is how far a short jump can go.
const shortReach = 130

var isShortJump = func() (opcodes [256]bool) {
	for op := range opcodes {
		opcodes[op] = op == 0xeb || op&0xf0 == 0x70 || op&0xfc == 0xe0
	}
	return opcodes
}()

// findShortJumps finds what looks like a short jump from the code on either side.
func (f *Func) findShortJumps() {
	c := f.code
	if c.Set.Arch != addr.AMD64 {
		return
	}
	for _, r := range []addr.Range{
		{Start: max(c.span.Start, f.Start-min(f.Start, shortReach)), End: f.Start},
		{Start: f.End, End: min(c.span.End, f.End+shortReach)},
	} {
		code := c.bytes(r)
		for i := range len(code) - 1 {
			if isShortJump[code[i]] {
				from := r.Start + addr.Linked(i)
				if to := from + 2 + addr.Linked(int8(code[i+1])); f.Contains(to) && to != f.Start {
					f.shortJumps = append(f.shortJumps, jump{from, to})
				}
			}
		}
	}
}

// verifyShortJumps decodes a neighbor only when the answer depends on it.
func (f *Func) verifyShortJumps(i int) {
	for _, j := range f.shortJumps {
		if j.to != f.Addr(i) {
			continue
		}
		if g := f.code.FuncAt(j.from); g != nil {
			if k, _ := g.Find(j.from); g.Err != nil || g.Insts[k].Direct && g.Target(k) == j.to {
				f.Insts[i].marks |= markPinned
			}
		}
	}
}

type frozen struct {
	addr.Range
	reason string
}

func (f *Func) freeze(r addr.Range, reason string) { f.frozen = append(f.frozen, frozen{r, reason}) }

// Frozen says why the i'th instruction must run where it is, with nothing added ahead of it, if it must.
func (f *Func) Frozen(i int) string {
	f.analyze()
	for _, r := range f.frozen {
		if r.Start < f.Next(i) && f.Addr(i) < r.End {
			return r.reason
		}
	}
	return ""
}

func (c *Code) findRelocated() (words []addr.Linked) {
	if c.ELF.RelocatesCode() {
		for _, r := range c.ELF.Relocs() {
			if c.span.Contains(r.At) {
				words = append(words, r.At)
			}
		}
	}
	return words
}

func (f *Func) freezeRelocated() {
	words := f.code.relocated()
	i, _ := slices.BinarySearch(words, f.Start)
	for ; i < len(words) && words[i] < f.End; i++ {
		f.freeze(addr.Range{Start: words[i], End: words[i] + 1}, "the loader changes the instruction")
	}
}
