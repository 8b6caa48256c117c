package varloc

import (
	"debug/dwarf"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Variable is a parameter or a local variable.
type Variable struct {
	Name string
	// DIE is the concrete entry, or the abstract one if the copy has none.
	DIE  debuginfo.DIE
	Type *types.Type
	// Param is set for a parameter, and result for a Go function's result.
	Param, Result bool
	// Index is the position among the function's parameters, or its results.
	Index int
	// Hidden marks what the compiler made up, which is shown only when asked for.
	Hidden bool
	// Boxed marks a Go variable that moved to the heap: its entry describes a pointer.
	Boxed bool
	// fault, unless empty, is why its description cannot be believed anywhere.
	fault plan.Reason
	// lent keeps what loansOf has found.
	lent struct {
		found  bool
		target *types.Type
		loans  []loan
	}
}

const tagParameterPack dwarf.Tag = 0x4108

// variableEntries appends the entries for the variables directly in a scope.
func variableEntries(dst []debuginfo.DIE, scope debuginfo.DIE) []debuginfo.DIE {
	for child := range scope.Children() {
		switch child.Tag() {
		case dwarf.TagFormalParameter, dwarf.TagVariable, dwarf.TagConstant:
			if !child.Attr(dwarf.AttrDeclaration).Flag() {
				dst = append(dst, child)
			}
		case tagParameterPack:
			if scope.Tag() != tagParameterPack {
				dst = variableEntries(dst, child)
			}
		}
	}
	return dst
}

// withOrigin puts a copy's variables in the order of the source, and adds those
// that the copy leaves out.
func withOrigin(own []debuginfo.DIE, origin debuginfo.DIE) []debuginfo.DIE {
	all := variableEntries(nil, origin)
	abstract := slices.Clone(all)
	for _, die := range own {
		switch i := slices.Index(abstract, die.Origin()); {
		case i < 0:
			all = append(all, die)
		case all[i] == abstract[i] || !hasLocation(all[i]):
			all[i] = die
		}
	}
	// gcc describes one constructor for all, with parameters that only some have.
	return slices.DeleteFunc(all, func(die debuginfo.DIE) bool {
		name := die.Name()
		return (name == "__in_chrg" || name == "__vtt_parm") && !slices.Contains(own, die)
	})
}

func hasLocation(die debuginfo.DIE) bool {
	return die.Has(dwarf.AttrLocation) || die.Has(dwarf.AttrConstValue)
}

// declared returns the variables of one scope.
func (f *Frame) declared(scope debuginfo.DIE) []*Variable {
	entries := variableEntries(nil, scope)
	// Go's copies are complete, and its abstract functions are not.
	if origin := scope.Origin(); origin != scope && (!f.Go || scope.Tag() != dwarf.TagSubprogram) {
		entries = withOrigin(entries, origin)
	}
	var all []*Variable
	var params, results int
	for _, die := range entries {
		v := &Variable{Name: strings.Clone(die.Name()), DIE: die, Type: f.Types().Of(die.Type())}
		v.Param = die.Origin().Tag() == dwarf.TagFormalParameter
		v.Hidden = v.Name == "" || die.Inherited(dwarf.AttrArtificial).Flag() && v.Name != "this" && v.Name != "__closure"
		if f.Go && !goVariable(v, all) {
			continue
		}
		if f.compiler() == byLLVM && f.Language != debuginfo.LangRust && !v.Param {
			clangVariable(v, all)
		}
		switch {
		case v.Result:
			v.Index, results = results, results+1
		case v.Param:
			v.Index, params = params, params+1
			nameParameter(v, all)
		}
		all = append(all, v)
	}
	return all
}

// clangVariable recognizes the user's own among the variables that clang calls artificial:
// the names of a structured binding, and the copies that OpenMP makes private.
func clangVariable(v *Variable, earlier []*Variable) {
	if !v.Hidden || v.Name == "" || v.Name[0] == '.' || strings.HasPrefix(v.Name, "__") {
		return
	}
	v.Hidden = false
	// The counter that follows a loop's bounds serves only to test whether the loop runs at all.
	if n := len(earlier); n > 0 && (strings.HasPrefix(earlier[n-1].Name, ".capture_expr.") || earlier[n-1].fault != "") {
		v.fault = openMPCounter
	}
}

// nameParameter gives a parameter a name of its own, if it has none or is part of a pack.
func nameParameter(v *Variable, earlier []*Variable) {
	v.Name = strings.ReplaceAll(v.Name, "#", "")
	if v.Name == "" || slices.ContainsFunc(earlier, func(e *Variable) bool { return e.Name == v.Name }) {
		v.Hidden = v.DIE.Inherited(dwarf.AttrArtificial).Flag()
		v.Name = "arg" + strconv.Itoa(v.Index+1)
	}
}

// inScope returns the variables of each scope, innermost first. The last are the function's own.
func (f *Frame) inScope() [][]*Variable {
	if f.scopes != nil {
		return f.scopes
	}
	var blocks []debuginfo.DIE
	for _, scope := range f.Scopes[:max(0, slices.Index(f.Scopes, f.Function))] {
		if blocks = append(blocks, scope); scope.Tag() == dwarf.TagInlinedSubroutine {
			blocks = nil // Those belong to a function that this one calls.
		}
	}
	for _, scope := range append(blocks, f.Function) {
		f.scopes = append(f.scopes, f.declared(scope))
	}
	return f.scopes
}

// own returns the variables of the function itself that pass a test.
func (f *Frame) own(keep func(*Variable) bool) []*Variable {
	scopes := f.inScope()
	var kept []*Variable
	for _, v := range scopes[len(scopes)-1] {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

// params returns everything that the caller passes.
func (f *Frame) params() []*Variable { return f.own(func(v *Variable) bool { return v.Param }) }

// Parameters returns what $params stands for.
func (f *Frame) Parameters() []*Variable {
	return f.own(func(v *Variable) bool { return v.Param && !v.Hidden })
}

// Visible returns what $vars stands for: the outermost variables first, without
// those that others hide.
func (f *Frame) Visible() []*Variable {
	var all []*Variable
	for _, scope := range slices.Backward(f.inScope()) {
		for _, v := range scope {
			if !v.Hidden && f.Lookup(v.Name) == v {
				all = append(all, v)
			}
		}
	}
	return all
}

// Lookup finds a parameter or local variable, or returns nil.
func (f *Frame) Lookup(name string) *Variable {
	for _, scope := range f.inScope() {
		var found *Variable
		for _, v := range scope {
			// A parameter of Go that moves to the heap is described twice.
			if v.Name == name && (found == nil || v.Boxed && !f.AtEntry) {
				found = v
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}
