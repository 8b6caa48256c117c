package eval

import (
	"debug/dwarf"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Error is why an expression makes no sense at a point.
type Error struct {
	At     spec.Span
	Reason plan.Reason // short, for the missing value
	// Explain gives the error's text. Suggestions are slow, and seldom wanted.
	Explain func() string
	Plain   bool // the text needs no carets
}

// Errorf returns an error about a part of an expression.
func Errorf(at spec.Span, format string, args ...any) *Error {
	message := fmt.Sprintf(format, args...)
	return &Error{At: at, Reason: plan.Reason(message), Explain: func() string { return message }}
}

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

func (e *Evaluator) noVariable(x *spec.Expr) *Error {
	f := e.Frame
	if !f.Described() {
		return e.NoDebugInfo(x.Span, x.Name)
	}
	return &Error{At: x.Span, Reason: "no such variable here", Explain: func() string {
		function := f.Function.QualifiedName()
		if inner := findInScopes(f.Function, x.Name); inner.Valid() {
			return fmt.Sprintf("%q is not in scope here; it is declared in a block of %s, at line %d", x.Name, function, inner.Decl().Line)
		}
		if x.Name == "errno" {
			return fmt.Sprintf("errno cannot be found from %s; read it in the C library, as in 'libc:open%%return(errno@exit)'", path.Base(f.Module.Path()))
		}
		var names []string
		for _, v := range f.Visible() {
			names = append(names, v.Name)
		}
		if near := text.Nearest(x.Name, slices.Values(slices.Concat(names, e.widerNames())), 1); len(near) > 0 {
			names = near
		}
		return fmt.Sprintf("%s has no variable %q%s", function, x.Name, suggest(x.Name, names))
	}}
}

// widerNames returns the members of this, and the unit's own globals.
func (e *Evaluator) widerNames() []string {
	f := e.Frame
	var names []string
	if this := f.Lookup("this"); this != nil {
		for _, m := range e.fieldsOf(this.Type.Elem()) {
			names = append(names, m.name)
		}
	}
	for child := range f.Function.Origin().Unit().Root().Children() {
		if child.Tag() == dwarf.TagVariable {
			names = append(names, strings.TrimPrefix(child.Name(), f.Namespace()))
		}
	}
	return names
}

// findInScopes finds a variable in any block of a function.
func findInScopes(function debuginfo.DIE, name string) debuginfo.DIE {
	for die := range function.Descendants {
		if die.Tag() == dwarf.TagVariable && die.Name() == name && die.Enclosing() == function {
			return die
		}
	}
	return debuginfo.DIE{}
}

// NoDebugInfo returns the error for a name in code that is not described.
func (e *Evaluator) NoDebugInfo(at spec.Span, name string) *Error {
	f := e.Frame
	return &Error{At: at, Reason: "no debug information", Plain: true, Explain: func() string {
		subject, id := path.Base(f.Module.Path()), ""
		if f.Module.BuildID() != "" {
			id = " (build ID " + f.Module.BuildID().Short() + ")"
		}
		location := e.probe.Text[e.probe.Location.Start:e.probe.Location.End]
		remedy := "install its debug file"
		if f.Module.DWARF() != nil {
			subject, id, remedy = location+" in "+subject, "", "build it with -g"
		}
		guess := "$arg1:string"
		if f.Go || f.IsRustSymbol() { // Their strings do not end with a NUL.
			guess = "$arg1"
		}
		return fmt.Sprintf("%s has no debug information%s, so %q is unknown\n  %s, or try '%s(%s)'", subject, id, name, remedy, location, guess)
	}}
}

func (e *Evaluator) noType(x *spec.Expr) *Error {
	f := e.Frame
	if f.Module.DWARF() == nil {
		return Errorf(x.NameSpan, "%s has no debug information, so only types such as int and char are known", path.Base(f.Module.Path()))
	}
	return &Error{At: x.NameSpan, Reason: "no such type", Explain: func() string {
		words := strings.Fields(x.Name)
		var names []string
		if f.CompileUnit() != nil {
			for child := range f.CompileUnit().Root().Children() {
				if tag := child.Tag(); tag != dwarf.TagSubprogram && tag != dwarf.TagVariable && !child.Has(dwarf.AttrDeclaration) {
					names = append(names, child.Name())
				}
			}
		}
		near := text.Nearest(words[len(words)-1], slices.Values(names), 1)
		return fmt.Sprintf("%s defines no type %q%s", path.Base(f.Module.Path()), x.Name, suggest(words[len(words)-1], near))
	}}
}

func (e *Evaluator) noMember(o varloc.Object, x *spec.Expr) *Error {
	var names []string
	if c, ok := e.View(o).(Choice); ok {
		for _, a := range c.Arms {
			names = append(names, a.Name)
		}
	}
	return &Error{At: x.NameSpan, Reason: "no such member", Explain: func() string {
		switch {
		case o.Type.Kind == types.Void || o.Type == varloc.RawType:
			return fmt.Sprintf("the type is not known here; cast it, as in ((struct T *)p)->%s", x.Name)
		case o.Type.IsRecord() && o.Type.Size < 0:
			return fmt.Sprintf("%s is only declared in the debug information, so its members are unknown", o.Type)
		}
		for _, f := range e.fieldsOf(o.Type) {
			names = append(names, f.name)
		}
		return fmt.Sprintf("%s has no member %q%s", strings.TrimPrefix(o.Type.String(), "const "), x.Name, suggest(x.Name, names))
	}}
}
