package fetch

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// field is a named member, which may lie in anonymous members and base classes.
type field struct {
	name string
	path []types.Member
}

// maxFields bounds the members of one structure, with its bases.
const maxFields = 4000

// fieldsOf returns a structure's members as its source uses them. One that a
// derived class hides is named Base::member.
func (p *Planner) fieldsOf(t *types.Type) []field {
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
			case steps > maxFields || len(path) > types.MaxNesting, m.Artificial && strings.HasPrefix(m.Name, "_vptr"):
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

func withOwnNames(all []field) []field {
	var kept []field
	taken := map[string]bool{}
	for _, f := range slices.Backward(all) {
		if n := len(f.path); taken[f.name] && n > 1 {
			if slices.ContainsFunc(f.path, func(m types.Member) bool { return m.Locator != nil }) &&
				slices.ContainsFunc(kept, func(k field) bool { return k.path[len(k.path)-1].DIE == f.path[n-1].DIE }) {
				continue // A virtual base is there once.
			}
			f.name = f.path[0].Type.Name + "::" + f.name
		}
		if !taken[f.name] {
			taken[f.name] = true
			kept = append(kept, f)
		}
	}
	slices.Reverse(kept)
	return kept
}

// part returns a direct member of an object.
func (e *evaluator) part(o object, m types.Member) object {
	part := object{typ: m.Type, at: o.at.slice(m.Offset, endless), bits: m.Bits}
	if m.Locator != nil {
		part.at = e.frame.evaluate(rawRegisters{e.frame}, m.Locator, m.DIE.Unit(), o.at.addressOrMissing())
	}
	return part
}

func (e *evaluator) fieldOf(o object, f field) object {
	for _, m := range f.path {
		o = e.part(o, m)
	}
	return o
}

// field returns a member by its name, or through several in turn.
func (e *evaluator) field(o object, names ...string) (object, bool) {
	for _, name := range names {
		fields := e.frame.fieldsOf(o.typ)
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		if i < 0 {
			return o, false
		}
		o = e.fieldOf(o, fields[i])
	}
	return o, true
}

// target returns what a pointer or reference refers to.
func (e *evaluator) target(o object) object {
	if len(o.at) > 0 && o.at[0].pointee != nil && o.at[0].start == 0 && o.at[0].skip == 0 {
		return object{typ: o.typ.Elem(), at: o.at[0].pointee()}
	}
	return object{typ: o.typ.Elem(), at: inMemory(e.word(o.at, 0))}
}

// referent sees through references and wrappers.
func (e *evaluator) referent(o object) object {
	for range maxIndirections {
		if o.typ.Kind == types.Reference {
			o = e.target(o)
		} else if w, ok := e.view(o).(wrapper); ok {
			o = w.content
		} else {
			break
		}
	}
	return o
}

// maxIndirections is how many pointers and wrappers one step of an expression sees through.
const maxIndirections = 8

// inside returns what a pointer, or anything that acts as one, leads to.
func (e *evaluator) inside(o object) (object, bool) {
	switch v := e.view(o).(type) {
	case owner:
		return v.target, true
	case wrapper:
		return v.content, true
	case choice:
		return v.onlyContent()
	case nil:
		if o.typ.Kind == types.Pointer || o.typ.Kind == types.Reference {
			return e.target(o), true
		}
		if o.typ.Kind == types.Array {
			return object{typ: o.typ.Elem(), at: o.at}, true
		}
	}
	return o, false
}

func (e *evaluator) deref(o object, at spec.Span) (object, *fault) {
	o = e.referent(o)
	if o.typ == rawType {
		return object{typ: rawType, at: inMemory(e.bitsOf(o)), untyped: true}, nil
	}
	target, ok := e.inside(o)
	switch {
	case !ok:
		return o, faultf(at, "%s is not a pointer", o.typ)
	case target.typ.Kind == types.Void || target.typ.Kind == types.Func:
		return o, faultf(at, "%s points to nothing that can be read; cast it, as in *(int *)p", o.typ)
	}
	return target, nil
}

func (e *evaluator) member(o object, x *spec.Expr) (object, *fault) {
	found, last, ok := e.findMember(o, x.Name, 0)
	if !ok {
		return o, e.noMember(last, x)
	}
	return found, nil
}

// findMember looks through pointers and views for a member. If there is none,
// last is the innermost object that was searched.
func (e *evaluator) findMember(o object, name string, depth int) (found, last object, ok bool) {
	last = o
	if depth > maxIndirections {
		return found, last, false
	}
	if c, isChoice := e.view(o).(choice); isChoice {
		if i := slices.IndexFunc(c.arms, func(a arm) bool { return a.name == name && a.content != nil }); i >= 0 {
			return c.open(c.arms[i]), last, true
		}
	}
	if i, isInterface := e.view(o).(goInterface); isInterface {
		if found, ok = i.member(e, name); ok {
			return found, last, true
		}
	}
	if inner, has := e.inside(o); has {
		if found, last, ok = e.findMember(inner, name, depth+1); ok {
			return found, last, true
		}
	}
	for _, spelling := range []string{name, "__" + name} { // Rust's field 0 is __0.
		if found, ok = e.field(o, spelling); ok && (spelling == name || name[0] <= '9') {
			return found, last, true
		}
	}
	for _, m := range o.typ.Members() {
		if m.Embedded {
			if found, _, ok = e.findMember(e.part(o, m), name, depth+2); ok {
				return found, last, true
			}
		}
	}
	return found, last, false
}

// elements returns an object as a sequence. Its length is nil if nothing says it.
func (e *evaluator) elements(o object) (sequence, bool) {
	for range maxIndirections {
		o = e.referent(o)
		switch v := e.view(o).(type) {
		case sequence:
			return v, true
		case nil:
			if o.typ.Kind == types.Array {
				return sequence{at: o.at, length: e.count(o.typ), elem: o.typ.Elem()}, true
			}
			if o.typ.Kind == types.Pointer && (!e.frame.Go || o.typ.Elem().Kind != types.Array && !o.typ.Elem().IsRecord()) {
				return sequence{at: e.target(o).at, elem: o.typ.Elem()}, true
			}
		}
		var ok bool
		if o, ok = e.inside(o); !ok {
			break
		}
	}
	return sequence{}, false
}

// count returns the length of an array, or nil.
func (e *evaluator) count(t *types.Type) *plan.Expr {
	f := e.frame
	var n *plan.Expr
	switch t.Bound.Class() {
	case debuginfo.ClassNone:
		if t.Count == types.Unsized {
			return nil
		}
		return plan.Const(uint64(t.Count))
	case debuginfo.ClassReference:
		n = f.valueOf(t.Bound.Ref())
	default:
		n = plan.Unavailable(plan.NotSetYet)
		if !f.atFirstInstruction() {
			n = f.pointsTo(f.evaluate(f, t.Bound.Block(), t.Bound.Unit()))
		}
	}
	if t.BoundIsLast {
		n = n.Plus(1)
	}
	if e.exit != nil {
		return plan.AtEntry(n)
	}
	return n
}

// sizeOf returns a type's size, which for a variable-length array is not constant.
func (e *evaluator) sizeOf(t *types.Type) *plan.Expr {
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

func (e *evaluator) element(s sequence, index *plan.Expr) object {
	if s.isBits {
		holder := e.load(plan.Binary(plan.OpAdd, s.start(), plan.Binary(plan.OpShrU, index, plan.Const(3))), 1)
		return object{typ: s.elem, at: inWord(plan.Binary(plan.OpShrU, holder, index.Extend(3, false)))}
	}
	offset := plan.Binary(plan.OpMul, index, e.sizeOf(s.elem))
	if offset.Op == plan.OpConst && offset.K < 1<<40 {
		return object{typ: s.elem, at: s.at.from(int64(offset.K))}
	}
	if reason := s.at.reason(endless); reason != "" {
		return object{typ: s.elem, at: missing(reason)}
	}
	return object{typ: s.elem, at: inMemory(plan.Binary(plan.OpAdd, s.start(), offset))}
}

func (e *evaluator) index(o object, x *spec.Expr) (object, *fault) {
	subscript, bad := e.eval(x.Y)
	if bad != nil {
		return o, bad
	}
	i, bad := e.integer(subscript, x.Y.Span)
	if bad != nil {
		return o, bad
	}
	if o.parts != nil {
		if i.Op != plan.OpConst || i.K >= uint64(len(o.parts)) {
			return o, faultf(x.Y.Span, "the results are numbered from 0 to %d", len(o.parts)-1)
		}
		return o.parts[i.K], nil
	}
	s, ok := e.elements(o)
	if !ok || s.elem.Kind == types.Void || s.elem.Kind == types.Func {
		return o, faultf(x.X.Span, "%s has no elements; a cast can give it some, as in ((int *)p)[0]", describeType(o.typ))
	}
	element := e.element(s, i)
	// An array of one, or of none, is the old way to write a flexible member.
	if s.length == nil || s.length.Op == plan.OpConst && s.length.K <= 1 && o.typ.Kind == types.Array {
		return element, nil
	}
	within := plan.Binary(plan.OpLtU, i, s.length)
	if within.Op == plan.OpConst && within.K == 0 && x.Y.Op == spec.OpNumber && o.typ.Kind == types.Array {
		return o, faultf(x.Y.Span, "%s has %d elements", o.typ, s.length.K)
	}
	element.at = element.at.only(within, plan.OutOfRange)
	return element, nil
}

func (e *evaluator) length(o object, at spec.Span) (object, *fault) {
	for inner, steps, ok := o, 0, true; ok && steps < maxIndirections; steps++ {
		inner = e.referent(inner)
		if c, ok := e.view(inner).(counted); ok {
			return object{typ: lengthType, at: inWord(plan.Select(c.address, c.length, plan.Const(0)))}, nil
		}
		if s, ok := e.elements(inner); ok && s.length != nil {
			return object{typ: lengthType, at: inWord(s.length)}, nil
		}
		inner, ok = e.inside(inner)
		ok = ok && inner.typ.Kind != types.Array
	}
	return o, faultf(at, "%s does not record a length", describeType(o.typ))
}

func describeType(t *types.Type) string {
	if t.String() == "" {
		return "a plain number"
	}
	return t.String()
}
