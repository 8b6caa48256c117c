package fetch

import (
	"debug/dwarf"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// namesListed is how many names a message offers when none is near.
const namesListed = 12

// suggest ends a message with the likeliest of the names, or else with the first of them.
func suggest(typo string, names []string) string {
	if near := text.Nearest(typo, slices.Values(names), 1); len(near) > 0 {
		return fmt.Sprintf("; did you mean %q?", near[0])
	}
	var listed []string
	for _, name := range names {
		if len(listed) == namesListed {
			listed = append(listed, "...")
			break
		}
		if !slices.Contains(listed, name) {
			listed = append(listed, name)
		}
	}
	if len(listed) == 0 {
		return ""
	}
	return "; it has " + strings.Join(listed, ", ")
}

func (f *frame) noVariable(x *spec.Expr) *fault {
	if !f.described() {
		return f.noDebugInfo(x.Span, x.Name)
	}
	return &fault{at: x.Span, reason: "no such variable here", explain: func() string {
		function := f.Function.QualifiedName()
		if inner := findInScopes(f.Function, x.Name, 0); inner.Valid() {
			return fmt.Sprintf("%q is not in scope here; it is declared in a block of %s, at line %d", x.Name, function, inner.Decl().Line)
		}
		if x.Name == "errno" {
			return fmt.Sprintf("errno cannot be found from %s; read it in the C library, as in 'libc:open%%return(errno@exit)'", path.Base(f.module.Path()))
		}
		var names []string
		for _, v := range f.visible() {
			names = append(names, v.name)
		}
		if near := text.Nearest(x.Name, slices.Values(slices.Concat(names, f.widerNames())), 1); len(near) > 0 {
			names = near
		}
		return fmt.Sprintf("%s has no variable %q%s", function, x.Name, suggest(x.Name, names))
	}}
}

// widerNames returns the members of this, and the unit's own globals.
func (f *frame) widerNames() []string {
	var names []string
	if this := f.lookup("this"); this != nil {
		for _, m := range f.fieldsOf(this.typ.Elem()) {
			names = append(names, m.name)
		}
	}
	for child := range f.Function.Origin().Unit().Root().Children() {
		if child.Tag() == dwarf.TagVariable {
			names = append(names, strings.TrimPrefix(child.Name(), f.namespace()))
		}
	}
	return names
}

// findInScopes finds a variable in any block of a function.
func findInScopes(scope debuginfo.DIE, name string, depth int) debuginfo.DIE {
	for child := range scope.Children() {
		if child.Tag() == dwarf.TagVariable && child.Name() == name {
			return child
		}
		if child.Tag() == dwarf.TagLexDwarfBlock && depth < maxScopes {
			if found := findInScopes(child, name, depth+1); found.Valid() {
				return found
			}
		}
	}
	return debuginfo.DIE{}
}

func (f *frame) noDebugInfo(at spec.Span, name string) *fault {
	return &fault{at: at, reason: "no debug information", plain: true, explain: func() string {
		subject, id := path.Base(f.module.Path()), ""
		if f.module.BuildID() != "" {
			id = " (build ID " + f.module.BuildID().Short() + ")"
		}
		location := f.probe.Text[f.probe.Location.Start:f.probe.Location.End]
		remedy := "install its debug file"
		if f.module.DWARF() != nil {
			subject, id, remedy = location+" in "+subject, "", "build it with -g"
		}
		guess := "$arg1:string"
		if f.Go || f.isRustSymbol() { // Their strings do not end with a NUL.
			guess = "$arg1"
		}
		return fmt.Sprintf("%s has no debug information%s, so %q is unknown\n  %s, or try '%s(%s)'", subject, id, name, remedy, location, guess)
	}}
}

func (f *frame) noType(x *spec.Expr) *fault {
	if f.module.DWARF() == nil {
		return faultf(x.NameSpan, "%s has no debug information, so only types such as int and char are known", path.Base(f.module.Path()))
	}
	return &fault{at: x.NameSpan, reason: "no such type", explain: func() string {
		words := strings.Fields(x.Name)
		var names []string
		if f.unit.Unit != nil {
			for child := range f.unit.Root().Children() {
				if tag := child.Tag(); tag != dwarf.TagSubprogram && tag != dwarf.TagVariable && !child.Has(dwarf.AttrDeclaration) {
					names = append(names, child.Name())
				}
			}
		}
		near := text.Nearest(words[len(words)-1], slices.Values(names), 1)
		return fmt.Sprintf("%s defines no type %q%s", path.Base(f.module.Path()), x.Name, suggest(words[len(words)-1], near))
	}}
}

func (e *evaluator) noMember(o object, x *spec.Expr) *fault {
	var names []string
	if c, ok := e.view(o).(choice); ok {
		for _, a := range c.arms {
			names = append(names, a.name)
		}
	}
	return &fault{at: x.NameSpan, reason: "no such member", explain: func() string {
		switch {
		case o.typ.Kind == types.Void || o.typ == rawType:
			return fmt.Sprintf("the type is not known here; cast it, as in ((struct T *)p)->%s", x.Name)
		case o.typ.IsRecord() && o.typ.Size < 0:
			return fmt.Sprintf("%s is only declared in the debug information, so its members are unknown", o.typ)
		}
		for _, f := range e.frame.fieldsOf(o.typ) {
			names = append(names, f.name)
		}
		return fmt.Sprintf("%s has no member %q%s", strings.TrimPrefix(o.typ.String(), "const "), x.Name, suggest(x.Name, names))
	}}
}

// missingNote says, before the run, that a value will be missing.
func (f *frame) missingNote(v spec.Value, reason plan.Reason) string {
	where := f.probe.Text[f.probe.Location.Start:f.probe.Location.End]
	if here := f.position(); here.Line > 0 && f.probe.Location.Kind != spec.AtLine {
		where = fmt.Sprintf("%s:%d", path.Base(here.File), here.Line)
	}
	name := f.probe.Text[v.Expr.Start:v.Expr.End]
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
	if local := f.lookup(root.Name); local != nil && root.Op == spec.OpVariable && !local.result && !f.locate(local).at.isWhole(local.typ.Size) {
		if lines := f.readableLines(local); lines != "" {
			note += "; it can be read at " + lines
		}
	}
	return note
}

// linesTried bounds the search for a place where a variable can be read.
const linesTried = 2000

// readableLines lists the lines of the function at whose start all of a variable is there.
func (f *frame) readableLines(v *variable) string {
	data, file := f.module.DWARF(), f.Function.Decl().File
	seen, readable := map[int]bool{}, map[int]bool{}
	ranges, asLine := f.Function.Ranges(), *f.Planner
	asLine.probe = &spec.Probe{Location: spec.Location{Kind: spec.AtLine}}
	for _, row := range f.rows() {
		if !row.IsStmt || row.EndSequence || row.Line == 0 || seen[row.Line] || len(seen) > linesTried || row.File != file && file != "" || !inRanges(ranges, row.Addr) {
			continue
		}
		at := Point{PC: row.Addr, View: row.View, Function: f.Function, Scopes: data.Scopes(row.Addr), IsLine: true, Go: f.Go}
		there := asLine.frameAt(at)
		inner := at.Scopes[:max(0, slices.Index(at.Scopes, f.Function))]
		if len(at.Scopes) == 0 || there.position().Line != row.Line && slices.ContainsFunc(inner, isInlined) {
			continue // The row belongs to a function that was inlined here.
		}
		seen[row.Line] = true
		if same := there.lookup(v.name); same != nil && same.die == v.die {
			readable[row.Line] = there.locate(same).at.isWhole(v.typ.Size)
		}
	}
	return spellLines(seen, readable)
}

func isInlined(scope debuginfo.DIE) bool { return scope.Tag() == dwarf.TagInlinedSubroutine }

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
	case len(runs) > namesListed:
		runs = append(runs[:namesListed], "...")
	}
	return "lines " + strings.Join(runs, ", ")
}

func inRanges(ranges []addr.Range, a addr.Linked) bool {
	return slices.ContainsFunc(ranges, func(r addr.Range) bool { return r.Contains(a) })
}
