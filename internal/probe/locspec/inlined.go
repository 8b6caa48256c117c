package locspec

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/bulk"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// inlinedPlaces finds where each of the inlined copies starts. all also has the
// copies that are not to be probed.
func (f *Finder) inlinedPlaces(copies, all []instance) []Place {
	bulk.Sort(copies, func(a, b *instance) int { return cmp.Compare(a.entry, b.entry) })
	known := make(map[start]bool, len(all))
	for _, c := range all {
		known[start{c.entry, c.decl}] = true
	}
	var byCaller [][]instance
	for len(copies) > 0 {
		_, ranges := f.extent(copies[0].entry)
		n := 1
		for n < len(copies) && addr.Covers(ranges, copies[n].entry) {
			n++
		}
		byCaller, copies = append(byCaller, copies[:n]), copies[n:]
	}
	return slices.Concat(bulk.Map(byCaller, 16, func() func([][]instance) []Place {
		f := f.Fork()
		return func(batch [][]instance) (places []Place) {
			for _, copies := range batch {
				places = append(places, f.placesInCaller(copies, known)...)
			}
			return places
		}
	})...)
}

func (f *Finder) placesInCaller(copies []instance, known map[start]bool) []Place {
	body, places := f.BodyAt(copies[0].entry), make([]Place, 0, len(copies))
	for _, c := range copies {
		if !isSharedEnd(c, copies, body) {
			for _, pc := range f.startsOf(c, body) {
				places = append(places, f.inlinedPlace(c, pc, c.die.EntryView(), body))
			}
		}
	}
	if body != nil {
		places = append(places, f.markedDuplicates(copies, body, known)...)
		places = append(places, f.unmarkedDuplicates(copies, body, places)...)
	}
	markSeveralStarts(places)
	return places
}

// start is an address at which a function, known by its declaration, is entered.
type start struct {
	pc   addr.Linked
	decl debuginfo.Position
}

func (f *Finder) inlinedPlace(c instance, pc addr.Linked, view uint64, body *isa.Body) Place {
	at := Place{Form: Inlined, Symbol: strings.Clone(c.die.LinkageName()), code: c.ranges}
	at.guessed = c.call.Column == 0 && c.die.Valid() && isDuplicating(c.die)
	at.PC, at.View, at.Function = pc, view, c.die
	s := &at.Schema
	s.Function, s.File, s.Line = c.name, strings.Clone(c.decl.File), c.decl.Line
	s.InlinedIn, s.CallFile, s.CallLine = c.caller, strings.Clone(c.call.File), c.call.Line
	if c.die.Valid() {
		s.InlinedIn = sourceName(c.die.Enclosing())
	}
	if body == nil {
		return at
	}
	at.AtEntry = pc == body.Entry
	// A loop that lies wholly in the copy is its own. One that holds any of the
	// caller's code calls the function again.
	at.Repeats = body.LoopEdges(pc, c.ranges)
	for _, edge := range isa.Taking(body.JumpsTo(pc)) { // The loop may pass stray instructions of the caller's.
		inOneRange := slices.ContainsFunc(c.ranges, func(r addr.Range) bool { return r.Contains(pc) && r.Contains(edge.Addr) })
		if inOneRange && edge.Addr >= pc && !slices.ContainsFunc(at.Repeats, func(e isa.Edge) bool { return e.Addr == edge.Addr && e.Taken }) {
			at.Repeats = append(at.Repeats, edge)
		}
	}
	return at
}

// markedDuplicates finds the starts that gcc's debug information leaves out.
// When it duplicates an inlined copy, the copy keeps one entry address, but the
// line table marks every start with a statement at the function's declaration.
func (f *Finder) markedDuplicates(copies []instance, body *isa.Body, known map[start]bool) []Place {
	byDecl := map[debuginfo.Position][]instance{}
	for _, c := range copies {
		if c.die.Has(dwarf.AttrEntrypc) && c.decl.Column != 0 {
			byDecl[c.decl] = append(byDecl[c.decl], c)
		}
	}
	if len(byDecl) == 0 {
		return nil
	}
	rows := slices.DeleteFunc(copies[0].die.Unit().RowsIn(body.Ranges), func(r debuginfo.Row) bool { return !r.IsStmt })
	for i := 1; i < len(rows); i++ {
		// In a function that a macro defines, every statement is at the declaration.
		if position(rows[i]) == position(rows[i-1]) {
			delete(byDecl, position(rows[i]))
		}
	}
	var places []Place
	added := map[start]bool{}
	for _, row := range rows {
		candidates, here := byDecl[position(row)], start{row.Addr, position(row)}
		if len(candidates) == 0 || known[here] || !grow.Add(&added, here) {
			continue
		}
		i := slices.IndexFunc(candidates, func(c instance) bool { return c.die.Contains(row.Addr) })
		at := f.inlinedPlace(candidates[max(i, 0)], row.Addr, row.View, body)
		if i < 0 && len(candidates) > 1 { // Whose start it is, and so where its values are, is unknown.
			at.Function, at.Schema.CallFile, at.Schema.CallLine = at.Function.Origin(), "", 0
		}
		places = append(places, at)
	}
	return places
}

// unmarkedDuplicates finds the starts that gcc's line table leaves out too. When
// it gives each way into a copy its own version, only one may keep the mark.
func (f *Finder) unmarkedDuplicates(copies []instance, body *isa.Body, marked []Place) []Place {
	starts := map[debuginfo.DIE][]addr.Linked{}
	for _, at := range marked {
		starts[at.Function] = append(starts[at.Function], at.PC)
	}
	var places []Place
	for _, c := range copies {
		if !c.die.Has(dwarf.AttrEntrypc) || len(c.ranges) == 1 && c.ranges[0].Start == c.entry {
			continue
		}
		for _, pc := range body.Detached(c.ranges, slices.Concat(starts[c.die], starts[c.die.Origin()])) {
			if !slices.ContainsFunc(marked, func(at Place) bool { return at.PC == pc && at.Schema.Function == c.name }) {
				places = append(places, f.inlinedPlace(c, pc, 0, body))
			}
		}
	}
	return places
}

func position(row debuginfo.Row) debuginfo.Position {
	return debuginfo.Position{File: row.File, Line: row.Line, Column: row.Column}
}
