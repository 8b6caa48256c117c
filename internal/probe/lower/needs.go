package lower

import (
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// needed is a value that the totals of a site depend on.
type needed struct {
	field int
	shape plan.Shape
	use   event.Use
}

// isMeasure reports whether rows can add the value up. Otherwise it is part of their keys.
func (n needed) isMeasure() bool {
	number, ok := n.shape.(plan.Number)
	return ok && n.use&(event.Grouped|event.Splits) == 0 &&
		slices.Contains([]value.Kind{value.Int, value.Char, value.Uint, value.Hex, value.Bool}, number.Kind)
}

// narrow leaves a site only the fields and members that are needed, and returns those.
func (c *compiler) narrow(s *plan.Site, schema *event.Schema) (all []needed) {
	uses, paths := map[int]event.Use{}, map[int][][]string{}
	for name, use := range c.needs.Values {
		if field, members := schema.Locate(name); field >= 0 && field < len(s.Fetches) && s.Fetches[field] != nil {
			uses[field], paths[field] = uses[field]|use, append(paths[field], members)
		}
	}
	fetches := make([]plan.Shape, len(s.Fetches))
	for _, field := range slices.Sorted(maps.Keys(uses)) {
		fetches[field] = onlyMembers(s.Fetches[field], paths[field])
		all = append(all, needed{field, fetches[field], uses[field]})
	}
	s.Fetches = fetches
	return all
}

// onlyMembers drops the members of a structure that no path leads through.
func onlyMembers(s plan.Shape, paths [][]string) plan.Shape {
	if slices.ContainsFunc(paths, func(path []string) bool { return len(path) == 0 }) {
		return s
	}
	switch s := s.(type) {
	case plan.Struct:
		var kept plan.Struct
		for _, m := range s.Members {
			var inner [][]string
			for _, path := range paths {
				if path[0] == m.Name {
					inner = append(inner, path[1:])
				}
			}
			if inner != nil {
				kept.Members = append(kept.Members, plan.Member{Name: m.Name, Shape: onlyMembers(m.Shape, inner)})
			}
		}
		return kept
	case plan.Switch:
		s.Cases, s.Default = slices.Clone(s.Cases), onlyMembers(s.Default, paths)
		for i := range s.Cases {
			s.Cases[i].Shape = onlyMembers(s.Cases[i].Shape, paths)
		}
		return s
	}
	return s
}

// identity returns what is needed of the things that a record's header has.
func (c *compiler) identity() (all []needed) {
	for _, builtin := range []struct {
		name string
		x    plan.Expr
	}{{"$pid", plan.Expr{Op: plan.OpPID}}, {"$tid", plan.Expr{Op: plan.OpTID}}, {"$comm", plan.Expr{Op: plan.OpComm}}, {"$comm", plan.Expr{Op: plan.OpComm, K: 1}}} {
		if use := c.needs.Values[builtin.name]; use != 0 {
			all = append(all, needed{shape: plan.Number{X: &builtin.x}, use: use})
		}
	}
	return all
}

// canFold reports whether the steps can tell all values of a shape apart, and one
// record can stand for equal ones. A symbol's name depends on the time.
func canFold(s plan.Shape) bool {
	if _, is := s.(plan.Each); is {
		return false
	}
	if n, is := s.(plan.Number); is && n.Kind == value.Symbol {
		return false
	}
	exprs, inner := plan.Parts(s)
	ok := true
	visit(exprs, func(x *plan.Expr) { ok = ok && x.Op != plan.OpAtEntry })
	return ok && !slices.ContainsFunc(inner, func(s plan.Shape) bool { return !canFold(s) })
}

func canFoldAll(all []needed) bool {
	return !slices.ContainsFunc(all, func(n needed) bool { return !canFold(n.shape) })
}

// visit calls see once for each node that the expressions are computed from.
func visit(exprs []*plan.Expr, see func(*plan.Expr)) {
	seen := map[*plan.Expr]bool{nil: true}
	for pending := slices.Clone(exprs); len(pending) > 0; pending = pending[1:] {
		if x := pending[0]; !seen[x] {
			see(x)
			if seen[x], pending = true, append(pending, x.A, x.B, x.C); x.Memory != nil {
				pending = append(pending, x.Memory.Addr, x.Memory.Len)
			} else if x.Scan != nil {
				pending = append(pending, x.Scan.Inputs...)
			}
		}
	}
}
