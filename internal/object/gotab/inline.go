package gotab

import "github.com/sonde-trace/sonde/internal/core/addr"

// maxInlineDepth limits the frames at one address. Real code stays under 30.
const maxInlineDepth = 256

// Frame is a function and a position in it.
type Frame struct {
	Func, File string
	Line       int
	StartLine  int // for an inlined frame, 0 before Go 1.20

	// These two are known only for the outermost frame.
	StartFile string
	Entry     addr.Linked
}

// Inline is one copy of a function that was inlined into another.
type Inline struct {
	Name      string
	Parent    int // index of the copy that this one lies in, or -1 for the function itself
	CallFile  string
	CallLine  int
	StartLine int          // 0 before Go 1.20
	Ranges    []addr.Range // by address, with the code of the copies inside it
}

// call is a runtime.inlinedCall.
type call struct {
	name      uint32
	pc        addr.Linked
	startLine int32
}

// callLayout returns the size of a runtime.inlinedCall, and where its name is.
func (t *Table) callLayout() (size, nameAt uint64) {
	if t.go118 {
		return 20, 12
	}
	return 16, 4
}

// callAt reads an entry of a function's inline tree, given go:func.*.
func (t *Table) callAt(funcData []byte, r *record, index int32) (call, bool) {
	size, nameAt := t.callLayout()
	c := t.file.Cursor(funcData)
	c.Seek(uint64(r.inlineTree) + uint64(index)*size + nameAt)
	k := call{name: c.U32(), pc: r.entry + addr.Linked(c.U32())}
	if !t.go118 {
		k.startLine = int32(c.U32())
	}
	return k, c.Err() == nil && k.pc < r.next
}

// findFuncData returns the bytes at go:func.*, which hold the inline trees.
// The field of runtime.moduledata that points there moves between releases, so
// this takes the one under which the first trees make sense.
func (t *Table) findFuncData() []byte {
	const first, last = 38, 48 // Go 1.18 has it at 38, Go 1.20 at 40 and Go 1.27 at 43
	for field := first; field <= last; field++ {
		if data := t.file.At(t.moduleField(field)); data != nil && t.holdsInlineTrees(data) {
			return data
		}
	}
	return nil
}

func (t *Table) holdsInlineTrees(funcData []byte) bool {
	const enough = 16
	checked := 0
	for i := 0; i < t.count && checked < enough; i++ {
		r := t.record(i)
		for s := t.steps(&r, r.inlineIndexes); r.hasInlineTree && checked < enough && s.next(); {
			if s.value < 0 {
				continue
			}
			k, ok := t.callAt(funcData, &r, s.value)
			if !ok || k.name == 0 || t.funcName(k.name) == "" || t.names[k.name-1] != 0 || t.valueAt(&r, r.inlineIndexes, k.pc) >= s.value {
				return false
			}
			checked++
		}
	}
	return true
}

// Frames appends the frames at pc, innermost first. All but the last are
// inlined. It appends nothing if pc is not in a function.
func (t *Table) Frames(dst []Frame, pc addr.Linked) []Frame {
	r := t.record(t.find(pc))
	frames := t.frames(dst, &r, pc)
	if len(frames) > len(dst) {
		own := &frames[len(frames)-1]
		own.StartFile, own.StartLine = t.declaration(&r)
	}
	return frames
}

func (t *Table) frames(dst []Frame, r *record, pc addr.Linked) []Frame {
	if !r.valid {
		return dst
	}
	start := len(dst)
	own := Frame{Func: t.funcName(r.name), Entry: r.entry}
	for len(dst)-start < maxInlineDepth {
		file, line := t.position(r, pc)
		if line < 0 && r.lines != 0 {
			return dst[:start] // padding
		}
		index := int32(-1)
		if r.hasInlineTree {
			index = t.valueAt(r, r.inlineIndexes, pc)
		}
		if index < 0 {
			own.File, own.Line = file, max(line, 0)
			return append(dst, own)
		}
		k, ok := t.callAt(t.funcData(), r, index)
		if !ok {
			break
		}
		dst = append(dst, Frame{Func: t.funcName(k.name), File: file, Line: line, StartLine: int(k.startLine)})
		pc = k.pc
	}
	return append(dst[:start], own) // The tree is damaged: only the name is sure.
}

// Inlines returns the copies inlined into a function, each after its parent.
func (t *Table) Inlines(fn Func) []Inline {
	r := t.record(fn.index)
	if !r.hasInlineTree {
		return nil
	}
	var copies []Inline
	places := map[int32]int{-1: -1} // from the tree's indexes to those of copies
	var place func(index int32, depth int) (int, bool)
	place = func(index int32, depth int) (int, bool) {
		if i, ok := places[index]; ok {
			return i, true
		}
		k, ok := t.callAt(t.funcData(), &r, index)
		if !ok || index < 0 || depth == maxInlineDepth {
			return 0, false
		}
		parent, ok := place(t.valueAt(&r, r.inlineIndexes, k.pc), depth+1)
		if !ok {
			return 0, false
		}
		file, line := t.position(&r, k.pc)
		places[index] = len(copies)
		copies = append(copies, Inline{t.funcName(k.name), parent, file, line, int(k.startLine), nil})
		return len(copies) - 1, true
	}
	for s := t.steps(&r, r.inlineIndexes); s.next(); {
		i, ok := place(s.value, 0)
		if !ok {
			return nil
		}
		for ; i >= 0; i = copies[i].Parent {
			if ranges := copies[i].Ranges; len(ranges) > 0 && ranges[len(ranges)-1].End == s.Start {
				ranges[len(ranges)-1].End = s.End
			} else {
				copies[i].Ranges = append(ranges, s.Range)
			}
		}
	}
	return copies
}
