package gotab

import (
	"iter"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Func is a function that has code of its own.
type Func struct {
	Name       string
	Entry, End addr.Linked // End leaves out the padding
	File       string
	StartLine  int // of the func keyword; before Go 1.20, of the first instruction
	ArgsSize   int // bytes of stack for arguments and results; negative if unknown
	// DeferReturn is where the function resumes after it has recovered from a panic, or 0.
	DeferReturn addr.Linked

	Asm      bool // written in assembly
	TopFrame bool // has no caller: stacks end here
	SPWrite  bool // sets SP in a way that [Table.SPDelta] does not follow
	Wrapper  bool // made by the compiler

	index int
}

// record is a runtime._func.
type record struct {
	entry, next          addr.Linked
	name                 uint32
	args, startLine      int32
	sp, files, lines     uint32 // offsets of pc tables
	unit, deferReturn    uint32
	id, flags            uint8
	inlineIndexes        uint32 // offset of a pc table
	inlineTree           uint32 // offset from go:func.*
	hasInlineTree, valid bool
}

// entry returns where the i'th function starts; the one past the last marks the end.
func (t *Table) entry(i int) addr.Linked { return t.text + addr.Linked(t.u32(t.funcs, 8*uint64(i))) }

// find returns the index of the function whose code or padding holds pc, or -1.
func (t *Table) find(pc addr.Linked) int {
	if pc >= t.entry(t.count) {
		return -1
	}
	return sort.Search(t.count, func(i int) bool { return t.entry(i) > pc }) - 1
}

func (t *Table) record(i int) record {
	const inlineIndexesSlot, inlineTreeSlot, absent = 2, 3, 1<<32 - 1 // PCDATA_InlTreeIndex, FUNCDATA_InlTree
	if i < 0 {
		return record{}
	}
	r := record{entry: t.entry(i), next: t.entry(i + 1)}
	c := t.file.Cursor(t.funcs)
	c.Seek(uint64(t.u32(t.funcs, 8*uint64(i)+4)))
	entry := t.text + addr.Linked(c.U32())
	r.name, r.args = c.U32(), int32(c.U32())
	r.deferReturn = c.U32()
	r.sp, r.files, r.lines = c.U32(), c.U32(), c.U32()
	pcSlots := uint64(c.U32())
	r.unit = c.U32()
	if !t.go118 {
		r.startLine = int32(c.U32())
	}
	r.id, r.flags = c.U8(), c.U8()
	c.Skip(1)
	dataSlots := c.U8()
	if pcSlots > inlineIndexesSlot && dataSlots > inlineTreeSlot {
		r.inlineIndexes = t.u32(c.Rest(), 4*inlineIndexesSlot)
		r.inlineTree = t.u32(c.Rest(), 4*(pcSlots+inlineTreeSlot))
		r.hasInlineTree = r.inlineIndexes != 0 && r.inlineTree != absent
	}
	if r.valid = c.Err() == nil && entry == r.entry && r.entry <= r.next; !r.valid {
		return record{}
	}
	return r
}

// FuncAt returns the function whose code holds pc.
func (t *Table) FuncAt(pc addr.Linked) (Func, bool) {
	if last := t.last.Load(); last != nil && last.Entry <= pc && pc < last.End {
		return *last, true
	}
	if fn, ok := t.function(t.find(pc)); ok && pc < fn.End {
		t.last.Store(&fn)
		return fn, true
	}
	return Func{}, false
}

// Code returns the code that the table describes.
func (t *Table) Code() addr.Range { return addr.Range{Start: t.entry(0), End: t.entry(t.count)} }

// Padded returns the function whose code or padding holds pc, from its entry to the next one.
func (t *Table) Padded(pc addr.Linked) (addr.Range, bool) {
	r := t.record(t.find(pc))
	return addr.Range{Start: r.entry, End: r.next}, r.valid
}

// Funcs yields every function, by address.
func (t *Table) Funcs() iter.Seq[Func] {
	return func(yield func(Func) bool) {
		for i := range t.count {
			if fn, ok := t.function(i); ok && !yield(fn) {
				return
			}
		}
	}
}

func (t *Table) function(i int) (Func, bool) {
	const topFrame, spWrite, asm = 1, 2, 4 // abi.FuncFlag
	r := t.record(i)
	if !r.valid {
		return Func{}, false
	}
	fn := Func{
		Name: t.funcName(r.name), Entry: r.entry, End: r.next, ArgsSize: int(r.args),
		Asm: r.flags&asm != 0, TopFrame: r.flags&topFrame != 0, SPWrite: r.flags&spWrite != 0,
		Wrapper: r.id != 0 && r.id == t.wrapperID(), index: i,
	}
	if r.deferReturn != 0 {
		fn.DeferReturn = r.entry + addr.Linked(r.deferReturn)
	}
	for s := t.steps(&r, r.sp); s.next(); {
		fn.End = s.End
	}
	fn.File, fn.StartLine = t.declaration(&r)
	return fn, true
}

// declaration returns where a function starts in the source.
func (t *Table) declaration(r *record) (file string, line int) {
	// A function with no prologue may begin with inlined code.
	var buffer [8]Frame
	frames := t.frames(buffer[:0], r, r.entry)
	if len(frames) == 0 {
		return "", int(r.startLine)
	}
	own := &frames[len(frames)-1]
	if t.go118 {
		return own.File, own.Line
	}
	return own.File, int(r.startLine)
}

// findWrapperID returns abi.FuncIDWrapper. Releases number it differently, but
// it is always the last ID, and every program has wrappers.
func (t *Table) findWrapperID() (id uint8) {
	for i := range t.count {
		id = max(id, t.record(i).id)
	}
	t.file.Evict(t.funcs)
	return id
}
