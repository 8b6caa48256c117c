package debuginfo

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// The number of rows between marks trades the memory of a sequenceIndex against the
// part of the program that each look-up runs again. A file's first denseBytes of
// line programs get more marks, which is all of them in a library of usual size.
const denseRows, sparseRows, denseBytes = 4, 12, 4 << 20

// sequenceIndex finds the row for an address without keeping every row.
type sequenceIndex struct {
	spans  spanSet     // a span's id indexes starts
	starts []uint32    // for each sequence, its first mark; then the number of marks
	marks  []lineState // every step-th row of each sequence
	step   int
	// folded has, for a sequence whose code the linker has merged with others', the one to use.
	folded map[int]int
}

func (t *lineTable) indexSequences() {
	const smallRowSize = 3 // Overestimate: untouched pages cost less than growing the slice.
	x := &t.index
	if x.step = denseRows; t.u.file.indexedLines.Add(uint64(len(t.data))) > denseBytes {
		x.step = sparseRows
	}
	x.starts, x.marks = []uint32{0}, make([]lineState, 0, (len(t.data)-t.program)/(smallRowSize*x.step)+1)
	for s := t.begin(); t.next(&s); {
		start, first, live := s.addr, len(x.marks), t.u.file.live(s.addr)
		for ok := true; ok && s.flags&flagEndSequence == 0; ok = t.run(&s, x.step, math.MaxUint64) {
			if live {
				x.marks = append(x.marks, s)
			}
		}
		if len(x.marks) > first {
			x.starts = append(x.starts, uint32(len(x.marks)))
			x.spans.add(addr.Range{Start: addr.Linked(start), End: addr.Linked(s.addr)}, len(x.starts)-2)
		}
	}
	if x.spans.unordered {
		t.findFolded()
	}
}

// findFolded picks, of sequences that cover the same code, that of the function which
// [Data.Frames] names there: the first that starts at or after its declaration.
func (t *lineTable) findFolded() {
	x, first := &t.index, map[addr.Linked]int{}
	groups := map[addr.Linked][]int{}
	for _, s := range x.spans.spans {
		if id, seen := first[s.start]; !seen {
			first[s.start] = int(s.id)
		} else {
			groups[s.start] = append(groups[s.start], id, int(s.id))
		}
	}
	for start, ids := range groups {
		u := t.u.file.UnitAt(start)
		if u == nil || u.routineAt(start) == nil {
			continue
		}
		declared := u.DIEAt(uint64(u.routineAt(start).off)).Decl()
		distance := func(id int) uint32 {
			if row := x.marks[x.starts[id]]; t.path(uint64(row.file)) == declared.File {
				return row.line - uint32(declared.Line) // An earlier line wraps around.
			}
			return math.MaxUint32
		}
		best := slices.MinFunc(ids, func(a, b int) int { return cmp.Compare(distance(a), distance(b)) })
		for _, id := range ids {
			grow.Put(&x.folded, id, best)
		}
	}
}

// rowAt finds the last row at or before pc in the sequence that covers it.
func (t *lineTable) rowAt(pc addr.Linked, row *lineState) bool {
	if t == nil {
		return false
	}
	t.indexOnce.Do(t.indexSequences)
	x := &t.index
	sequence, ok := x.spans.find(pc)
	if !ok {
		return false
	}
	if own, isFolded := x.folded[sequence]; isFolded {
		sequence = own
	}
	*row = *x.markBefore(sequence, uint64(pc)+1)
	t.run(row, x.step, uint64(pc))
	return true
}

// markBefore returns a sequence's last mark below an address, or else its first.
func (x *sequenceIndex) markBefore(sequence int, a uint64) *lineState {
	marks := x.marks[x.starts[sequence]:x.starts[sequence+1]]
	i := 0
	for n := len(marks); n > 1; n -= n / 2 {
		_, below := bits.Sub64(marks[i+n/2].addr, a, 0)
		i += n / 2 & -int(below)
	}
	return &marks[i]
}

// RowsIn returns the rows of each range in turn, as [Unit.AppendRows] gives them.
func (u *Unit) RowsIn(ranges []addr.Range) (rows []Row) {
	for _, r := range ranges {
		rows = u.AppendRows(rows, r)
	}
	return rows
}

// AppendRows appends those of [Unit.Rows] that lie in r, by address and view,
// without the rows that end a sequence. It decodes little more than those.
func (u *Unit) AppendRows(dst []Row, r addr.Range) []Row {
	t := u.lineTable()
	if t == nil {
		return dst
	}
	t.indexOnce.Do(t.indexSequences)
	before, sequences, m := len(dst), 0, u.newRowMaker()
	for _, sequence := range t.index.spans.spans {
		if sequence.start >= r.End || sequence.end() <= r.Start {
			continue
		}
		sequences++
		s := *t.index.markBefore(int(sequence.id), uint64(r.Start))
		for first, ok := true, true; ok && s.addr < uint64(r.End) && s.flags&flagEndSequence == 0; first, ok = false, t.next(&s) {
			if m.fill(&s, first); m.Addr >= r.Start {
				dst = append(dst, m.Row)
			}
		}
	}
	if sequences > 1 {
		slices.SortStableFunc(dst[before:], func(a, b Row) int { return cmp.Compare(a.Addr, b.Addr) })
	}
	return dst
}

// LineAt returns the source position of the code at pc.
func (d *Data) LineAt(pc addr.Linked) (Position, bool) {
	u := d.linkedUnitAt(pc)
	var row lineState
	if u == nil || !u.lineTable().rowAt(pc, &row) {
		return Position{}, false
	}
	return Position{u.lineTable().path(uint64(row.file)), int(row.line), int(row.column)}, true
}
