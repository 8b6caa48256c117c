package fetch

import (
	"debug/dwarf"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// missingNote says, before the run, that a value will be missing.
func (s *site) missingNote(v spec.Value, reason plan.Reason) string {
	f := s.entry
	where := s.probe.Text[s.probe.Location.Start:s.probe.Location.End]
	if here := f.Position(); here.Line > 0 && s.probe.Location.Kind != spec.AtLine {
		where = fmt.Sprintf("%s:%d", path.Base(here.File), here.Line)
	}
	name := s.probe.Text[v.Expr.Start:v.Expr.End]
	note := fmt.Sprintf("%q cannot be read at %s: %s", name, where, reason)
	if reason == plan.OptimizedOut {
		note = fmt.Sprintf("%q is optimized out at %s", name, where)
	}
	root := v.Expr
	for root.X != nil {
		root = root.X
	}
	if reason == plan.TypeNotDescribed {
		return note + "; a cast or a format, such as :s32, says how to read it"
	}
	if local := f.Lookup(root.Name); local != nil && root.Op == spec.OpVariable && !local.Result && !f.Locate(local).At.IsWhole(local.Type.Size) {
		if lines := readableLines(f, local); lines != "" {
			note += "; it can be read at " + lines
		}
	}
	return note
}

// linesTried bounds the search for a place where a variable can be read.
const linesTried = 2000

// readableLines lists the lines of the function at whose start all of a variable is there.
func readableLines(f *varloc.Frame, v *varloc.Variable) string {
	data, file := f.Module.DWARF(), f.Function.Decl().File
	seen, readable := map[int]bool{}, map[int]bool{}
	for _, row := range f.Rows() {
		if !row.IsStmt || row.EndSequence || row.Line == 0 || seen[row.Line] || len(seen) > linesTried || row.File != file && file != "" || !f.Function.Contains(row.Addr) {
			continue
		}
		at := varloc.Point{PC: row.Addr, View: row.View, Function: f.Function, Scopes: data.Scopes(row.Addr), IsLine: true, Go: f.Go}
		there := f.FrameAt(at, spec.Location{Kind: spec.AtLine})
		inner := at.Scopes[:max(0, slices.Index(at.Scopes, f.Function))]
		if len(at.Scopes) == 0 || there.Position().Line != row.Line && slices.ContainsFunc(inner, isInlined) {
			continue // The row belongs to a function that was inlined here.
		}
		seen[row.Line] = true
		if same := there.Lookup(v.Name); same != nil && same.DIE == v.DIE {
			readable[row.Line] = there.Locate(same).At.IsWhole(v.Type.Size)
		}
	}
	return spellLines(seen, readable)
}

func isInlined(scope debuginfo.DIE) bool { return scope.Tag() == dwarf.TagInlinedSubroutine }

// runsListed is how many runs of lines a note gives.
const runsListed = 12

// spellLines writes "line 4" or "lines 21-25, 30". A line without code does not end a run.
func spellLines(seen, readable map[int]bool) string {
	var runs []string
	count, first := 0, 0
	lines := slices.Sorted(maps.Keys(seen))
	for i, line := range lines {
		if !readable[line] {
			continue
		}
		if count++; first == 0 {
			first = line
		}
		if i+1 < len(lines) && readable[lines[i+1]] {
			continue
		}
		run := strconv.Itoa(first)
		if line > first {
			run += "-" + strconv.Itoa(line)
		}
		runs, first = append(runs, run), 0
	}
	switch {
	case count == 0:
		return ""
	case count == 1:
		return "line " + runs[0]
	case len(runs) > runsListed:
		runs = append(runs[:runsListed], "...")
	}
	return "lines " + strings.Join(runs, ", ")
}
