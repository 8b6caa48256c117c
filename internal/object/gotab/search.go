package gotab

import (
	"bytes"
	"slices"
)

// Holding returns the functions that have a wanted name, or have inlined one that
// does, and perhaps others. Such a name must contain word. It decodes few functions.
func (t *Table) Holding(word string, wanted func(name string) bool) (found []Func) {
	names := t.namesWith([]byte(word), wanted)
	if len(names) == 0 {
		return nil
	}
	isWanted := func(name uint32) bool {
		if name < names[0] || name > names[len(names)-1] {
			return false
		}
		_, ok := slices.BinarySearch(names, name)
		return ok
	}
	var holders []int
	var trees []uint64 // an inline tree's offset in the high half, and its function in the low one
	for i := range t.count {
		if r := t.record(i); r.valid && isWanted(r.name) {
			holders = append(holders, i)
		} else if r.hasInlineTree {
			trees = append(trees, uint64(r.inlineTree)<<32|uint64(i))
		}
	}
	t.file.Evict(t.funcs)
	// A tree does not say how long it is, but it ends before the next one.
	slices.Sort(trees)
	data := t.funcData()
	size, nameAt := t.callLayout()
	for i, holds := 0, false; i < len(trees); i++ {
		if start := trees[i] >> 32; i == 0 || start != trees[i-1]>>32 {
			end := min(uint64(len(data)), start+maxInlineTree)
			if next, _ := slices.BinarySearch(trees, (start+1)<<32); next < len(trees) {
				end = min(end, trees[next]>>32)
			}
			holds = false
			for at := start + nameAt; at < end && !holds; at += size {
				holds = isWanted(t.u32(data, at))
			}
		}
		if holds {
			holders = append(holders, int(uint32(trees[i])))
		}
	}
	t.file.Evict(data)
	slices.Sort(holders)
	for _, i := range holders {
		if fn, ok := t.function(i); ok {
			found = append(found, fn)
		}
	}
	return found
}

// maxInlineTree bounds the bytes of the last tree.
const maxInlineTree = 4 << 20

// namesWith returns, sorted, the offsets of the wanted names that contain word.
func (t *Table) namesWith(word []byte, wanted func(string) bool) (offsets []uint32) {
	defer t.file.Evict(t.names)
	for from := 0; from < len(t.names); {
		n := bytes.Index(t.names[from:], word)
		if n < 0 {
			break
		}
		start := from + bytes.LastIndexByte(t.names[from:from+n], 0) + 1
		name, _, _ := bytes.Cut(t.names[start:], []byte{0})
		if from = start + len(name) + 1; len(name) <= maxName && wanted(string(name)) {
			offsets = append(offsets, uint32(start))
		}
	}
	return offsets
}
