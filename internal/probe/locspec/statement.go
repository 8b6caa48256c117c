package locspec

import (
	"cmp"
	"debug/dwarf"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// functionLines is the line table of one out-of-line function, with the copies
// that were inlined into it.
type functionLines struct {
	*Finder
	sub    debuginfo.DIE
	rows   []debuginfo.Row
	copies []declared // sub first, and each before those inside it
	// marked says that a statement row marks exactly where a statement starts, as
	// in gcc's optimized code. Elsewhere it marks any change of line.
	marked bool
}

type declared struct {
	debuginfo.DIE
	decl debuginfo.Position
}

func (f *Finder) newFunctionLines(sub debuginfo.DIE) *functionLines {
	fn := &functionLines{Finder: f, sub: sub, rows: sub.Unit().RowsIn(sub.Ranges())}
	for _, c := range appendCopies(nil, sub) {
		fn.copies = append(fn.copies, declared{c, c.Decl()})
	}
	if sub.Unit().ByGCC() {
		for i := 1; i < len(fn.rows) && !fn.marked; i++ {
			fn.marked = fn.rows[i].Addr == fn.rows[i-1].Addr && fn.rows[i-1].IsStmt && !fn.rows[i].IsStmt
		}
	}
	return fn
}

// owner returns the copy of the function whose source holds a row's line.
//
// That is usually the innermost scope at the row's address. But gcc marks a
// statement even if it has no code of its own, and the mark may then lie in a
// callee's or the caller's code. So the line decides: it belongs to the function
// declared last before it, among those that touch the address.
func (fn *functionLines) owner(row debuginfo.Row) debuginfo.DIE {
	if !fn.marked {
		return cmp.Or(fn.innermostAt(row.Addr), fn.sub)
	}
	best, bestScore := fn.sub, [2]int{}
	for _, c := range fn.copies {
		if c.decl.File != row.File || c.decl.Line > row.Line || c.decl.Line < bestScore[0] {
			continue
		}
		entry, _ := c.EntryPC()
		score := [2]int{c.decl.Line, 0}
		switch {
		case entry == row.Addr && c.EntryView() > row.View && c.DIE != fn.sub: // It starts after this row.
		case entry == row.Addr:
			score[1] = 3 + int(c.EntryView())
		case c.Contains(row.Addr):
			score[1] = 2
		case c.Contains(row.Addr - 1):
			score[1] = 1
		}
		// Only C has no functions inside functions, which end before the outer one does.
		if (score[1] > 0 || fn.sub.Unit().Language() == debuginfo.LangC) && slices.Compare(score[:], bestScore[:]) >= 0 {
			if best, bestScore = c.DIE, score; score[1] == 0 {
				best = c.Origin() // Which copy it is, is unknown.
			}
		}
	}
	return best
}

// linePlaces finds where each execution of a line starts in one function.
func (f *Finder) linePlaces(body *isa.Body, file string, line int) []Place {
	sub := f.Module.DWARF().FunctionAt(body.Entry)
	if !sub.Valid() {
		return f.linePlacesWithoutScopes(body, file, line)
	}
	fn := f.newFunctionLines(sub)
	var rows []debuginfo.Row
	for _, row := range fn.rows {
		if row.IsStmt && row.Line == line && row.File == file && mayRun(body, row.Addr) && !fn.isHoistedConstant(body, row) {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	if fn.marked {
		rows = fn.markedStarts(body, rows)
	} else {
		rows = fn.firstPieces(body, rows)
	}
	var places []Place
	code := fn.codeOf(body, file, line)
	for _, row := range rows {
		at := fn.place(body, row)
		at.code = code
		places = append(places, at)
	}
	if !fn.marked {
		markSeveralStarts(places)
	}
	return places
}

// mayRun excludes the nop with which Go ends a function after a call that never returns.
func mayRun(body *isa.Body, at addr.Linked) bool {
	i, ok := body.Find(at)
	return ok && (i < len(body.Insts)-1 || body.Insts[i].Flow != isa.Onward)
}

// isHoistedConstant recognizes the store of a let's constant, which rustc makes at the start
// of the function and for a debugger only. It has the line of the let, which does not run there.
func (fn *functionLines) isHoistedConstant(body *isa.Body, row debuginfo.Row) bool {
	if fn.sub.Unit().Language() != debuginfo.LangRust {
		return false
	}
	end := body.RunEnd(body.Entry)
	precedes := func(later debuginfo.Row) bool {
		return later.Addr > row.Addr && later.Addr <= end && later.File == row.File && later.Line != 0 && later.Line < row.Line
	}
	if row.Addr < body.Entry || !slices.ContainsFunc(fn.rows, precedes) {
		return false
	}
	// The code of a let is otherwise outside the scope of its variable.
	for _, scope := range fn.Module.DWARF().Scopes(row.Addr) {
		for child := range scope.Children() {
			if child.Tag() == dwarf.TagVariable && child.Decl().Line == row.Line {
				return true
			}
		}
	}
	return false
}

// codeOf returns the code of a line, with that of the calls inlined there.
func (fn *functionLines) codeOf(body *isa.Body, file string, line int) (code []addr.Range) {
	for i, row := range fn.rows {
		for _, r := range body.Ranges {
			if row.Line == line && row.File == file && r.Contains(row.Addr) {
				if r.Start = row.Addr; i+1 < len(fn.rows) && fn.rows[i+1].Addr >= r.Start {
					r.End = min(r.End, fn.rows[i+1].Addr)
				}
				code = append(code, r)
			}
		}
	}
	for _, c := range fn.copies {
		if call := c.Call(); call.Line == line && call.File == file {
			code = append(code, c.Ranges()...)
		}
	}
	return code
}

// markedStarts picks the marks at which the line begins anew. Its leftmost
// statement stands for it; the others are a for loop's test and step, or follow
// on the same line. A macro's statements all share a column, so a mark counts
// only if another line of the same function has run since the last.
func (fn *functionLines) markedStarts(body *isa.Body, rows []debuginfo.Row) []debuginfo.Row {
	leftmost := slices.MinFunc(rows, func(a, b debuginfo.Row) int { return cmp.Compare(a.Column, b.Column) })
	function := fn.owner(leftmost).Decl()
	marks := map[addr.Linked][]debuginfo.Row{}
	for _, row := range fn.rows {
		if !row.IsStmt || row.File != leftmost.File {
			continue
		}
		if position(row) == position(leftmost) || row.Line != leftmost.Line && fn.owner(row).Decl() == function {
			marks[row.Addr] = append(marks[row.Addr], row)
		}
	}
	// On a function's first line, the mark of its entry is the leftmost.
	entered := leftmost.Line == function.Line && len(slices.DeleteFunc(slices.Clone(rows), func(r debuginfo.Row) bool { return r.Column == leftmost.Column })) > 0
	var starts []debuginfo.Row
	body.Walk(func(at addr.Linked, fresh bool) bool {
		for _, row := range marks[at] {
			here := row.Line == leftmost.Line
			if here && (fresh || entered) && !slices.Contains(starts, row) {
				starts = append(starts, row)
			}
			fresh = !here
		}
		return fresh
	})
	if len(starts) == 0 { // The line is in a handler for exceptions.
		return []debuginfo.Row{leftmost}
	}
	return starts
}

// firstPieces picks, in each copy of the function, the pieces of a line that
// can run first, and the duplicates of those that optimization made.
func (fn *functionLines) firstPieces(body *isa.Body, rows []debuginfo.Row) []debuginfo.Row {
	optimized := isDuplicating(fn.sub)
	if optimized {
		rows = fn.withJoins(body, rows)
	}
	byOwner := map[debuginfo.DIE][]debuginfo.Row{}
	for _, row := range rows {
		byOwner[fn.owner(row)] = append(byOwner[fn.owner(row)], row)
	}
	var starts []debuginfo.Row
	for _, pieces := range byOwner {
		pieces = slices.CompactFunc(pieces, func(a, b debuginfo.Row) bool { return a.Addr == b.Addr })
		first := firstOnEachPath(body, func(a addr.Linked) bool {
			return slices.ContainsFunc(pieces, func(r debuginfo.Row) bool { return r.Addr == a })
		})
		if fn.sub.Unit().Language() == debuginfo.LangRust {
			first = fn.withoutPanicPaths(body, pieces, first)
		}
		if len(first) == 0 { // The line is in a handler for exceptions.
			first = []addr.Linked{pieces[0].Addr}
		}
		for _, row := range pieces {
			if slices.Contains(first, row.Addr) || optimized && row.IsStmt && fn.looksAlike(first[0], row.Addr) {
				starts = append(starts, row)
			}
		}
	}
	return starts
}

// withoutPanicPaths drops the pieces that come first only if a call returns into code
// which an earlier jump leads to. There rustc puts the panics of its checks.
func (fn *functionLines) withoutPanicPaths(body *isa.Body, pieces []debuginfo.Row, first []addr.Linked) []addr.Linked {
	isPanic := func(at addr.Linked) bool {
		i, _ := body.Find(at)
		call := body.Insts[i]
		if call.Flow != isa.Call || !slices.ContainsFunc(body.JumpsTo(call.Next()), func(jump isa.Inst) bool { return jump.Addr < at }) {
			return false
		}
		// It is alone in a block that only a branch leads to.
		for i > 0 && body.Insts[i-1].Flow == isa.Onward {
			i--
		}
		return i > 0 && !body.Insts[i-1].Flow.Continues()
	}
	reached := body.FirstReached(func(at addr.Linked) bool {
		return isPanic(at) || slices.ContainsFunc(pieces, func(r debuginfo.Row) bool { return r.Addr == at })
	})
	if kept := slices.DeleteFunc(slices.Clone(first), func(at addr.Linked) bool { return !slices.Contains(reached, at) }); len(kept) > 0 {
		return kept
	}
	return first
}

// withJoins corrects LLVM's statement rows for a line. It marks a change of line
// from one address to the next, and so misses one that comes by a jump; and it
// gives a line to jumps that only stitch blocks together.
func (fn *functionLines) withJoins(body *isa.Body, rows []debuginfo.Row) []debuginfo.Row {
	line := rows[0]
	for i := range body.Insts {
		at := body.Insts[i].Addr
		if len(body.JumpsTo(at)) == 0 {
			continue
		}
		if p, _ := fn.Module.DWARF().LineAt(at); p.Line == line.Line && p.File == line.File {
			rows = append(rows, debuginfo.Row{Addr: at, File: p.File, Line: p.Line, Column: p.Column})
		}
	}
	slices.SortStableFunc(rows, func(a, b debuginfo.Row) int { return cmp.Compare(a.Addr, b.Addr) })
	working := slices.DeleteFunc(slices.Clone(rows), func(r debuginfo.Row) bool { return fn.Text.At(r.Addr).Flow == isa.Jump })
	if len(working) == 0 { // The line is a break, continue or goto.
		return rows
	}
	return working
}

func (fn *functionLines) place(body *isa.Body, row debuginfo.Row) Place {
	symbol, _ := fn.Module.SymbolFor(body.Entry)
	owner := fn.owner(row)
	at := Place{Form: Line, Symbol: symbol.Name}
	at.PC, at.View, at.Function, at.IsLine = row.Addr, row.View, owner, true
	at.Line = row.Line
	at.AtEntry, at.Clone = row.Addr == body.Entry, changesABI(fn.Module.CloneSuffix(&symbol))
	at.Scopes = fn.scopesOf(owner, row.Addr)
	s := &at.Schema
	s.Function, s.File, s.Line = sourceName(owner), strings.Clone(row.File), row.Line
	if owner != fn.sub {
		call := owner.Call()
		s.InlinedIn, s.CallFile, s.CallLine = sourceName(cmp.Or(owner.Enclosing(), fn.sub)), strings.Clone(call.File), call.Line
	}
	if fn.marked {
		at.Repeats = isa.Taking(fn.loopsAfter(body, row))
	}
	return at
}

// scopesOf returns the scopes at pc as seen from one function: without those of
// its inlined callees.
func (fn *functionLines) scopesOf(owner debuginfo.DIE, pc addr.Linked) []debuginfo.DIE {
	scopes := fn.Module.DWARF().Scopes(pc)
	end := slices.Index(scopes, owner)
	if end < 0 {
		scopes = nil
		for scope := owner; scope.Valid() && scope != fn.sub && scope.Tag() != dwarf.TagCompileUnit; scope = scope.Parent() {
			scopes = append(scopes, scope)
		}
		return append(scopes, fn.sub)
	}
	for end > 0 && !scopes[end-1].IsFunction() {
		end--
	}
	return scopes[end:]
}

// loopsAfter returns the jumps of a loop that only begins after a statement,
// but at the same address because the statement has no code. Such a loop is
// marked at that address too, and its jump back is on its line.
func (fn *functionLines) loopsAfter(body *isa.Body, start debuginfo.Row) []isa.Inst {
	var jumps []isa.Inst
	for _, jump := range body.JumpsTo(start.Addr) {
		from, _ := fn.Module.DWARF().LineAt(jump.Addr)
		if jump.Addr >= start.Addr && slices.ContainsFunc(fn.rows, func(r debuginfo.Row) bool {
			return r.Addr == start.Addr && r.View >= start.View && r.IsStmt && r.File == from.File && r.Line == from.Line && r.Column < from.Column
		}) && fn.startsLoop(from) {
			jumps = append(jumps, jump)
		}
	}
	return jumps
}

// startsLoop reports whether a position is a loop's test, which unlike an if's
// has a mark of its own.
func (fn *functionLines) startsLoop(test debuginfo.Position) bool {
	return slices.ContainsFunc(fn.rows, func(r debuginfo.Row) bool { return r.IsStmt && position(r) == test })
}

// linePlacesWithoutScopes serves assembly, and Go without debug information.
func (f *Finder) linePlacesWithoutScopes(body *isa.Body, file string, line int) []Place {
	pieces := map[string][]addr.Linked{} // by the chain of inlined calls
	for _, in := range body.Insts {
		frames, _ := f.Module.Frames(nil, in.Addr) // An address with no line is on no line.
		if len(frames) > 0 && frames[0].Line == line && frames[0].File == file {
			chain := fmt.Sprint(frames[1:])
			pieces[chain] = append(pieces[chain], in.Addr)
		}
	}
	var places []Place
	for _, piece := range pieces {
		for _, pc := range body.FirstReached(func(a addr.Linked) bool { return slices.Contains(piece, a) }) {
			at := f.exactPlace(pc)
			at.Form, at.IsLine, at.Schema.Line = Line, true, line
			places = append(places, at)
		}
	}
	return places
}
