package pretty

import (
	"cmp"
	"debug/dwarf"
	"maps"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// traitObject is a pointer to a dyn value, whose type its table of methods tells. The
// compiler lets types share a table, and leaves some undescribed. Those stay two addresses.
type traitObject struct {
	pointer, table *plan.Expr
	// target is the name of what it points to, such as "dyn main::Shape".
	target   string
	printers *Printers
}

// implementation is a type that has tables for a trait.
type implementation struct {
	name, trait string
	die         debuginfo.DIE
	tables      []uint64 // by link-time address
}

type implementations struct {
	all   []*implementation
	names *plan.Words // of all tables that belong to one type
}

// rustImplementations reads the variables that rustc names "<T as Trait>::{vtable}".
func (p *Printers) rustImplementations(e *eval.Evaluator) *implementations {
	if p.traits != nil {
		return p.traits
	}
	p.traits = &implementations{names: &plan.Words{Names: map[uint64]string{}}}
	byName, shared := map[string]*implementation{}, map[uint64]bool{}
	for u := range e.Frame.Module.DWARF().Units() {
		for die := range u.Root().Children() {
			pair, isTable := strings.CutSuffix(die.Name(), ">::{vtable}")
			as := strings.LastIndex(pair, " as ")
			if !isTable || as < 1 || die.Tag() != dwarf.TagVariable {
				continue
			}
			address := e.Frame.LocateGlobal(&varloc.Global{DIE: die}).At.Address()
			if address == nil || address.Op != plan.OpAdd || address.A.Op != plan.OpBias {
				continue
			}
			if byName[pair] == nil {
				pair = strings.Clone(pair)
				byName[pair] = &implementation{name: pair[1:as], trait: traitName(pair[as+len(" as "):]), die: die.Type().Attr(dwarf.AttrContainingType).Ref()}
			}
			at, i := address.B.K, byName[pair]
			if other, taken := p.traits.names.Names[at]; taken && other != i.name {
				shared[at] = true
			}
			p.traits.names.Names[at], i.tables = i.name, append(i.tables, at)
		}
	}
	maps.DeleteFunc(p.traits.names.Names, func(at uint64, _ string) bool { return shared[at] })
	for _, pair := range slices.Sorted(maps.Keys(byName)) {
		i := byName[pair]
		if i.tables = slices.DeleteFunc(i.tables, func(at uint64) bool { return shared[at] }); len(i.tables) > 0 && i.die.Valid() {
			p.traits.all = append(p.traits.all, i)
		}
	}
	return p.traits
}

// traitName returns the path of the first trait in a list of bounds.
func traitName(bounds string) string {
	if end := strings.IndexAny(bounds, "<( ,>)"); end >= 0 {
		return bounds[:end]
	}
	return bounds
}

// trait returns the trait of the value, which in an Rc or an Arc comes after two counts.
func (t traitObject) trait() (name string, counted, ok bool) {
	holder, bounds, _ := strings.Cut(t.target, "dyn ")
	holder = types.LastName(strings.TrimSuffix(holder, "("))
	counted = holder == "ArcInner<" || holder == "RcInner<" || holder == "RcBox<"
	return traitName(bounds), counted, counted || holder == ""
}

// candidates lists the types that the value can have, those of the function's own crate first.
func (t traitObject) candidates(e *eval.Evaluator) (all []*implementation) {
	trait, _, ok := t.trait()
	if !ok {
		return nil
	}
	for _, i := range t.printers.rustImplementations(e).all {
		if i.trait == trait {
			all = append(all, i)
		}
	}
	crate, _, _ := strings.Cut(e.Frame.Namespace(), "::")
	rank := func(i *implementation) int {
		return slices.Index([]bool{strings.HasPrefix(i.name, crate+"::"), !strings.Contains(i.name, "<"), true}, true)
	}
	slices.SortStableFunc(all, func(a, b *implementation) int { return cmp.Compare(rank(a), rank(b)) })
	return all
}

func (t traitObject) Start() *plan.Expr { return t.pointer }

// as returns the value, and a test of whether it has that type.
func (t traitObject) as(e *eval.Evaluator, i *implementation) (o varloc.Object, holds *plan.Expr) {
	o, holds = varloc.Object{Type: e.Frame.Types().Of(i.die), At: varloc.InMemory(t.pointer)}, plan.Const(0)
	if _, counted, _ := t.trait(); counted {
		o.At = o.At.From(addr.AlignUp(2*varloc.WordSize, o.Type.Align()))
	}
	linked := t.table.Sub(e.Address(0))
	for _, at := range i.tables {
		holds = linked.Is(at).Or(holds)
	}
	return o, holds
}

func (t traitObject) Shape(e *eval.Evaluator, room eval.Budget) plan.Shape {
	e.Spent += 2
	bare := plan.Struct{Members: []plan.Member{{Name: "pointer", Shape: eval.Hex(t.pointer)}, {Name: "vtable", Shape: eval.Hex(t.table)}}}
	all := t.candidates(e)
	if len(all) == 0 {
		return bare
	}
	linked := t.table.Sub(e.Address(0))
	name := plan.Enum{Number: plan.Number{Kind: value.Hex, X: linked}, Words: t.printers.rustImplementations(e).names}
	choice, limit := plan.Switch{X: linked, Default: bare}, e.Spent+room.Nodes
	for n, i := range all {
		o, _ := t.as(e, i)
		content := eval.Hex(o.At.AddressOrMissing())
		if n < maxDynamicTypes && e.Spent < limit {
			e.Apart(func() {
				content = eval.Owner{Address: o.At.AddressOrMissing(), Target: o}.Shape(e, room.Inner(limit-e.Spent, min(len(all), maxDynamicTypes)-n))
			})
		}
		for _, at := range i.tables {
			choice.Cases = append(choice.Cases, plan.Case{When: at, Shape: plan.Dynamic{Type: name, Content: content}})
		}
	}
	return choice
}

// Member implements [eval.MemberFinder], as a Go interface does.
func (t traitObject) Member(e *eval.Evaluator, name string) (found varloc.Object, ok bool) {
	address := plan.Unavailable("not in this dynamic type")
	for _, i := range t.candidates(e) {
		o, holds := t.as(e, i)
		if m, has := e.Field(o, name); has && (!ok || m.Type.String() == found.Type.String()) {
			found, ok, address = m, true, plan.Select(holds, m.At.AddressOrMissing(), address)
		}
	}
	found.At = varloc.InMemory(address)
	return found, ok
}

// Assert implements [eval.Asserter].
func (t traitObject) Assert(e *eval.Evaluator, x *spec.Expr) (varloc.Object, *eval.Error) {
	var fitting []*implementation
	for _, i := range t.candidates(e) {
		if types.EndsWithName(i.name, x.Name) {
			fitting = append(fitting, i)
		}
	}
	switch {
	case len(fitting) == 0:
		return varloc.Object{}, eval.Errorf(x.NameSpan, "no %s is known to be a %s; list the value to see its type", t.target, x.Name)
	case fitting[0].name != fitting[len(fitting)-1].name:
		return varloc.Object{}, eval.Errorf(x.NameSpan, "%q is ambiguous; write %s or %s", x.Name, fitting[0].name, fitting[len(fitting)-1].name)
	}
	o, holds := t.as(e, fitting[0])
	for _, i := range fitting[1:] {
		_, also := t.as(e, i)
		holds = holds.Or(also)
	}
	o.At = o.At.Only(holds, plan.Reason("not known to be a "+fitting[0].name))
	return o, nil
}
