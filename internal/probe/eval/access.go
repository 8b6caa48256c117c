package eval

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// field is a named member, which may lie in anonymous members and base classes.
type field struct {
	name string
	path []types.Member
}

// MaxFields bounds the members of one structure, with its bases.
const MaxFields = 4000

// tooManyType marks the members past that bound.
var tooManyType = &types.Type{Def: &types.Def{Kind: types.Opaque, Size: types.Unsized, Unsupported: string(plan.TooLarge)}}

// fieldsOf returns a structure's members as its source uses them. One that a
// derived class hides is named Base::member.
func (p *Context) fieldsOf(t *types.Type) []field {
	if known, ok := p.fields[t.Def]; ok {
		return known
	}
	var all []field
	steps := 0
	var walk func(t *types.Type, path []types.Member)
	walk = func(t *types.Type, path []types.Member) {
		for _, m := range t.Members() {
			steps++
			switch longer := append(slices.Clip(path), m); {
			case steps == MaxFields+1 || steps <= MaxFields && len(path) > types.MaxNesting:
				all = append(all, field{"...", []types.Member{{Type: tooManyType}}})
			case steps > MaxFields, m.Artificial && strings.HasPrefix(m.Name, "_vptr"):
			case m.Name == "" && (m.Type.Size < 0 || !m.Type.IsRecord()) && m.Bits == 0: // It is marked in place of its members.
				all = append(all, field{strings.Clone(cmp.Or(m.Type.Name, "?")), longer})
			case m.Name == "":
				walk(m.Type, longer)
			default:
				all = append(all, field{strings.Clone(m.Name), longer})
			}
		}
	}
	walk(t, nil)
	p.fields[t.Def] = withOwnNames(all)
	return p.fields[t.Def]
}

// withOwnNames gives each member a name of its own. Only a virtual base that is
// reached again is left out.
func withOwnNames(all []field) []field {
	var kept []field
	taken := map[string]bool{}
	for _, f := range slices.Backward(all) {
		plain := f.name
		if taken[plain] && slices.ContainsFunc(kept, f.sameAs) {
			continue
		}
		for i := 0; taken[f.name]; i++ {
			if f.name = plain + "#" + strconv.Itoa(i+1); i < len(f.path)-1 && f.path[i].Type.Name != "" {
				f.name = f.path[i].Type.Name + "::" + plain
			}
		}
		taken[f.name] = true
		kept = append(kept, f)
	}
	slices.Reverse(kept)
	return kept
}

// sameAs reports whether two paths lead to one member of a virtual base.
func (f field) sameAs(g field) bool {
	for i, j := len(f.path)-1, len(g.path)-1; i >= 0 && j >= 0; i, j = i-1, j-1 {
		switch a, b := f.path[i], g.path[j]; {
		case a.Locator != nil && b.Locator != nil:
			return a.Type.Def == b.Type.Def
		case a.DIE != b.DIE:
			return false
		}
	}
	return false
}

func (e *Evaluator) fieldOf(o varloc.Object, f field) varloc.Object {
	for _, m := range f.path {
		o = e.Part(o, m)
	}
	return o
}

// Field returns a member by its name, or through several in turn.
func (e *Evaluator) Field(o varloc.Object, names ...string) (varloc.Object, bool) {
	for _, name := range names {
		fields := e.fieldsOf(o.Type)
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		if i < 0 {
			return o, false
		}
		o = e.fieldOf(o, fields[i])
	}
	return o, true
}

// Target returns what a pointer or reference refers to.
func (e *Evaluator) Target(o varloc.Object) varloc.Object {
	if len(o.At) > 0 && o.At[0].Pointee != nil && o.At[0].Start == 0 && o.At[0].Skip == 0 {
		return varloc.Object{Type: o.Type.Elem(), At: o.At[0].Pointee()}
	}
	return varloc.Object{Type: o.Type.Elem(), At: varloc.InMemory(e.Word(o.At, 0))}
}

// referent sees through references and wrappers.
func (e *Evaluator) referent(o varloc.Object) varloc.Object {
	for range maxIndirections {
		if o.Type.Kind == types.Reference {
			o = e.Target(o)
		} else if w, ok := e.View(o).(Wrapper); ok {
			o = w.Content
		} else {
			break
		}
	}
	return o
}

// maxIndirections is how many pointers and wrappers one step of an expression sees through.
const maxIndirections = 8

// inside returns what a pointer, or anything that acts as one, leads to.
func (e *Evaluator) inside(o varloc.Object) (varloc.Object, bool) {
	switch v := e.View(o).(type) {
	case Owner:
		return v.Target, true
	case Wrapper:
		return v.Content, true
	case Choice:
		return v.onlyContent()
	case nil:
		if o.Type.Kind == types.Pointer || o.Type.Kind == types.Reference {
			return e.Target(o), true
		}
		if o.Type.Kind == types.Array {
			return varloc.Object{Type: o.Type.Elem(), At: o.At}, true
		}
	}
	return o, false
}

func (e *Evaluator) deref(o varloc.Object, at spec.Span) (varloc.Object, *Error) {
	o = e.referent(o)
	if o.Type == varloc.RawType {
		return varloc.Object{Type: varloc.RawType, At: varloc.InMemory(e.BitsOf(o)), Untyped: true}, nil
	}
	target, ok := e.inside(o)
	switch {
	case !ok:
		return o, Errorf(at, "%s is not a pointer", o.Type)
	case target.Type.Kind == types.Void || target.Type.Kind == types.Func:
		return o, Errorf(at, "%s points to nothing that can be read; cast it, as in *(int *)p", o.Type)
	}
	return target, nil
}

func (e *Evaluator) member(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	found, last, ok := e.findMember(o, x.Name, 0)
	if !ok && slices.ContainsFunc(e.fieldsOf(last.Type), func(f field) bool { return f.path[len(f.path)-1].Base }) {
		return varloc.Object{Type: varloc.RawType, At: varloc.Missing("not a member, or in a base class that is not described")}, nil
	}
	if !ok {
		return o, e.noMember(last, x)
	}
	return found, nil
}

// findMember looks through pointers and views for a member. If there is none,
// last is the innermost object that was searched.
func (e *Evaluator) findMember(o varloc.Object, name string, depth int) (found, last varloc.Object, ok bool) {
	last = o
	if depth > maxIndirections {
		return found, last, false
	}
	if c, isChoice := e.View(o).(Choice); isChoice {
		if i := slices.IndexFunc(c.Arms, func(a Arm) bool { return a.Name == name && a.Content != nil }); i >= 0 {
			return c.open(c.Arms[i]), last, true
		}
	}
	if i, finds := e.View(o).(MemberFinder); finds {
		if found, ok = i.Member(e, name); ok {
			return found, last, true
		}
	}
	if inner, has := e.inside(o); has {
		if found, last, ok = e.findMember(inner, name, depth+1); ok {
			return found, last, true
		}
	}
	for _, spelling := range []string{name, "__" + name} { // Rust's field 0 is __0.
		if found, ok = e.Field(o, spelling); ok && (spelling == name || name[0] <= '9') {
			return found, last, true
		}
	}
	for _, m := range o.Type.Members() {
		if m.Embedded {
			if found, _, ok = e.findMember(e.Part(o, m), name, depth+2); ok {
				return found, last, true
			}
		}
	}
	return found, last, false
}

// elements returns an object as a sequence. Its length is nil if nothing says it.
func (e *Evaluator) elements(o varloc.Object) (Sequence, bool) {
	for range maxIndirections {
		o = e.referent(o)
		switch v := e.View(o).(type) {
		case Sequence:
			return v, true
		case nil:
			if o.Type.Kind == types.Array {
				return Sequence{At: o.At, Length: e.count(o.Type), Elem: o.Type.Elem()}, true
			}
			if o.Type.Kind == types.Pointer && (!e.Frame.Go || o.Type.Elem().Kind != types.Array && !o.Type.Elem().IsRecord()) {
				return Sequence{At: e.Target(o).At, Elem: o.Type.Elem()}, true
			}
		}
		var ok bool
		if o, ok = e.inside(o); !ok {
			break
		}
	}
	return Sequence{}, false
}

// SizeOf returns a type's size, which for a variable-length array is not constant.
func (e *Evaluator) SizeOf(t *types.Type) *plan.Expr {
	size := plan.Const(1)
	for range types.MaxNesting {
		if t.Size >= 0 {
			return plan.Binary(plan.OpMul, size, plan.Const(uint64(t.Size)))
		}
		if t.Kind != types.Array || !t.Bound.Valid() && t.Count < 0 {
			break
		}
		size, t = plan.Binary(plan.OpMul, size, e.count(t)), t.Elem()
	}
	return plan.Unavailable(plan.TypeNotDescribed)
}

func (e *Evaluator) element(s Sequence, index *plan.Expr) varloc.Object {
	if s.IsBits {
		holder := e.Load(s.Start().Add(plan.Binary(plan.OpShrU, index, plan.Const(3))), 1)
		return varloc.Object{Type: s.Elem, At: varloc.InWord(plan.Binary(plan.OpShrU, holder, index.Extend(3, false)))}
	}
	offset := index
	if s.Elem.Size != 1 {
		offset = plan.Binary(plan.OpMul, index, e.SizeOf(s.Elem))
	}
	if offset.Op == plan.OpConst && offset.K < 1<<40 {
		return varloc.Object{Type: s.Elem, At: s.At.From(int64(offset.K))}
	}
	if reason := s.At.Reason(varloc.Endless); reason != "" {
		return varloc.Object{Type: s.Elem, At: varloc.Missing(reason)}
	}
	return varloc.Object{Type: s.Elem, At: varloc.InMemory(s.Start().Add(offset))}
}

func (e *Evaluator) index(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	if c, ok := e.container(o); ok {
		return e.lookup(c, x)
	}
	subscript, bad := e.Eval(x.Y)
	if bad != nil {
		return o, bad
	}
	i, bad := e.integer(e.held(subscript), x.Y.Span)
	if bad != nil {
		return o, bad
	}
	if parts, what := e.numbered(o); len(parts) > 0 {
		if i.Op != plan.OpConst || i.K >= uint64(len(parts)) {
			return o, Errorf(x.Y.Span, "the %s are numbered from 0 to %d", what, len(parts)-1)
		}
		return parts[i.K], nil
	}
	s, ok := e.elements(o)
	if !ok || s.Elem.Kind == types.Void || s.Elem.Kind == types.Func {
		return o, Errorf(x.X.Span, "%s has no elements; a cast can give it some, as in ((int *)p)[0]", describeType(o.Type))
	}
	element := e.element(s, i)
	// An array of one, or of none, is the old way to write a flexible member.
	if s.Length == nil || s.Length.Op == plan.OpConst && s.Length.K <= 1 && o.Type.Kind == types.Array {
		return element, nil
	}
	within := i.Below(s.Length)
	if within.Op == plan.OpConst && within.K == 0 && x.Y.Op == spec.OpLiteral && o.Type.Kind == types.Array {
		return o, Errorf(x.Y.Span, "%s has %d elements", o.Type, s.Length.K)
	}
	element.At = element.At.Only(within, plan.OutOfRange)
	return element, nil
}

// numbered returns the parts that only a constant picks, and what they are called.
func (e *Evaluator) numbered(o varloc.Object) (parts []varloc.Object, what string) {
	if o.Parts != nil {
		return o.Parts, "results"
	}
	switch v := e.View(e.referent(o)).(type) {
	case Tuple:
		return v, "elements"
	case Choice:
		for _, a := range v.Arms {
			if v.Numbered && a.Content != nil {
				parts = append(parts, v.open(a))
			}
		}
	}
	return parts, "alternatives"
}

func (e *Evaluator) length(o varloc.Object, at spec.Span) (varloc.Object, *Error) {
	typ := lengthType
	if e.Frame.Go {
		typ = goLengthType
	}
	for inner, steps, ok := o, 0, true; ok && steps < maxIndirections; steps++ {
		inner = e.referent(inner)
		if c, ok := e.View(inner).(interface{ count() *plan.Expr }); ok {
			return computed(typ, c.count()), nil
		}
		if c, ok := e.container(inner); ok {
			return computed(typ, c.count()), nil
		}
		if s, ok := e.elements(inner); ok && s.Length != nil {
			return computed(typ, s.Length), nil
		}
		inner, ok = e.inside(inner)
		ok = ok && inner.Type.Kind != types.Array
	}
	return o, Errorf(at, "%s does not record a length", describeType(o.Type))
}

func describeType(t *types.Type) string {
	if t.String() == "" {
		return "a plain number"
	}
	return t.String()
}

// Part returns a direct member of an object.
func (e *Evaluator) Part(o varloc.Object, m types.Member) varloc.Object {
	return e.Frame.MemberOf(o, m)
}

// count returns the length of an array, or nil.
func (e *Evaluator) count(t *types.Type) *plan.Expr {
	n := e.Frame.ArrayLength(t)
	e.readsLocals = e.readsLocals || t.Bound.Valid()
	if e.exit != nil && n != nil {
		return plan.AtEntry(n)
	}
	return n
}
