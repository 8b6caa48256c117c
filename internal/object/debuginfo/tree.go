package debuginfo

import (
	"bytes"
	"debug/dwarf"
	"iter"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/grow"
)

// maxDepth bounds how deeply entries, and imports of units, may nest.
const maxDepth = 2048

// walker steps through the descendants of an entry in file order.
type walker struct {
	DIE       // the current entry
	depth int // of the current entry: 1 for a child
	pos   int // after the current entry's attributes
	open  int // entries whose children have not ended
	least int // the fewest that have been open since place was called
}

func (d DIE) walk() walker {
	if d.ab == nil || !d.ab.children {
		return walker{}
	}
	return walker{DIE: d, pos: d.u.skipAttrs(d.ab, int(d.attrPos)), open: 1, least: 1}
}

// skipAttrs returns the position after an entry. It spares the common forms a call.
func (u *Unit) skipAttrs(ab *abbrev, pos int) int {
	pos += int(ab.headSize)
	data := u.data
	for _, s := range ab.specs[ab.headLen:] {
		switch {
		case s.size != variableSize:
			pos += int(s.size)
		case pos >= len(data):
			return pastEnd
		case s.form == formString:
			n := bytes.IndexByte(data[pos:], 0)
			if n < 0 {
				return pastEnd
			}
			pos += n + 1
		case data[pos] < 0x80 && (s.form == formExprloc || s.form == formBlock1):
			pos += 1 + int(data[pos])
		case s.form == formUdata || s.form == formSdata || s.form == formAddrx:
			_, pos = uleb(data, pos)
		default:
			_, _, pos = u.variable(data, pos, s.form)
		}
	}
	return pos
}

// next moves to the next entry, and reports whether there is one.
func (w *walker) next() bool { return w.advance(0, traitAny) }

// nextWithCode moves to the next function with addresses or inlined call,
// staying below the open entry at the given depth.
func (w *walker) nextWithCode(depth int) bool { return w.advance(depth, traitCode) }

// advance moves to the next entry that has one of the traits, unless the number
// of open entries falls to floor first.
func (w *walker) advance(floor int, traits uint8) bool {
	if w.open <= floor {
		return false
	}
	u, pos, open := w.u, w.pos, w.open
	data := u.data
	for open > floor && pos < len(data) {
		off, code := pos, uint64(data[pos])
		if pos++; code == 0 {
			open--
			w.least = min(w.least, open)
			continue
		}
		if code >= 0x80 {
			code, pos = uleb(data, off)
		}
		ab := u.abbrev(code, off)
		if ab == nil {
			pos = pastEnd
			break
		}
		attrPos, depth := pos, open
		if pos += int(ab.headSize); int(ab.headLen) < len(ab.specs) {
			pos = u.skipAttrs(ab, attrPos)
		}
		if ab.children {
			if open++; open > maxDepth {
				u.fail(off, "entries nest too deeply")
				pos = pastEnd
				break
			}
		}
		if ab.traits&traits != 0 {
			w.ab, w.off, w.attrPos = ab, uint32(off), uint32(attrPos)
			w.pos, w.open, w.depth = pos, open, depth
			return true
		}
	}
	if pos > len(data) {
		u.fail(int(w.off), "a later entry is cut short or has an unknown form")
	}
	w.pos, w.open = pos, open
	return false
}

// place tells where the current entry stands among those that were asked for
// their place before it, when the walk may have passed over others.
type place struct {
	depth int
	ended int // the earlier entries at this depth or deeper are not ancestors
}

func (w *walker) place() place {
	p := place{w.depth, w.least}
	w.least = w.open
	return p
}

// sibling returns the position after the current entry's children, if the
// compiler has stated it, and otherwise 0.
func (w *walker) sibling() int {
	if w.ab.sibling < 0 {
		return 0
	}
	to, _ := w.u.fixed(w.u.data, int(w.attrPos)+int(w.ab.sibling), 4)
	if to <= uint64(w.pos) || to > uint64(len(w.u.data)) {
		return 0
	}
	return int(to)
}

// skipChildren makes the walk pass over the current entry's descendants.
func (w *walker) skipChildren() {
	if w.open <= w.depth {
		return
	}
	if to := w.sibling(); to != 0 {
		w.pos, w.open, w.least = to, w.depth, min(w.least, w.depth)
		return
	}
	w.advance(w.depth, 0)
}

// Children yields the entry's children. A unit that dwz has moved some of them
// to is expanded in place.
func (d DIE) Children() iter.Seq[DIE] {
	return func(yield func(DIE) bool) {
		var imported map[*Unit]bool
		d.children(yield, &imported, 0)
	}
}

func (d DIE) children(yield func(DIE) bool, imported *map[*Unit]bool, depth int) bool {
	for w := d.walk(); w.next(); w.skipChildren() {
		if w.Tag() != dwarf.TagImportedUnit {
			if !yield(w.DIE) {
				return false
			}
			continue
		}
		root := w.Attr(dwarf.AttrImport).Ref()
		if depth <= maxDepth && grow.Add(imported, root.u) && !root.children(yield, imported, depth+1) {
			return false
		}
	}
	return true
}

// Parent returns the entry whose child d is. A unit's root has none.
func (d DIE) Parent() DIE {
	if d.ab == nil || d.off <= d.u.root.off {
		return DIE{}
	}
	marks := d.u.outline().marks
	i := sort.Search(len(marks), func(i int) bool { return marks[i].off > d.off })
	if i == 0 {
		return DIE{}
	}
	path := append(make([]DIE, 0, 16), d.u.DIEAt(uint64(marks[i-1].parent)))
	for w := (walker{DIE: d, pos: int(marks[i-1].off), open: 1}); w.next() && w.off <= d.off; {
		if w.off == d.off {
			return path[w.depth-1]
		}
		path = append(path[:w.depth], w.DIE)
		if to := w.sibling(); to != 0 && to <= int(d.off) {
			w.skipChildren()
		}
	}
	return DIE{}
}

// IsFunction reports whether the entry is an out-of-line function or an inlined copy.
func (d DIE) IsFunction() bool {
	return d.Tag() == dwarf.TagSubprogram || d.Tag() == dwarf.TagInlinedSubroutine
}

// Enclosing returns the function or inlined copy that holds the entry.
func (d DIE) Enclosing() DIE {
	for d = d.Parent(); d.Valid() && !d.IsFunction(); {
		d = d.Parent()
	}
	return d
}

// Subprogram returns the out-of-line function that is, or holds, the entry.
func (d DIE) Subprogram() DIE {
	for d.Valid() && d.Tag() != dwarf.TagSubprogram {
		d = d.Parent()
	}
	return d
}

// Descendants yields, in file order, the entry's children and those of the namespaces,
// functions and blocks among them. Each comes with the out-of-line function around it,
// which is the entry itself until there is another.
func (d DIE) Descendants(yield func(die, function DIE) bool) { d.descend(d, 0, yield) }

func (d DIE) descend(function DIE, depth int, yield func(die, function DIE) bool) bool {
	for child := range d.Children() {
		inner := function
		if child.Tag() == dwarf.TagSubprogram {
			inner = child
		}
		isScope := child.IsFunction() || child.Tag() == dwarf.TagLexDwarfBlock || child.Tag() == dwarf.TagNamespace
		if !yield(child, function) || isScope && depth < maxDepth && !child.descend(inner, depth+1, yield) {
			return false
		}
	}
	return true
}
