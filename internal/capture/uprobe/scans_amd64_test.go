package uprobe

import "github.com/sonde-trace/sonde/internal/probe/plan"

// scan makes a program of a few variables, with one yield.
func (g *generator) scan() *plan.Scan {
	s := &plan.Scan{ID: g.IntN(1 << 30), Vars: 3, Rounds: g.IntN(12)}
	inner := &generator{Rand: g.Rand}
	for i := range s.Vars {
		s.Inputs = append(s.Inputs, g.expr(1))
		inner.leaves = append(inner.leaves, &plan.Expr{Op: plan.OpVar, K: uint64(i)})
	}
	body := append(inner.statements(2), plan.Yield{Words: [2]*plan.Expr{inner.expr(1), inner.expr(0)}})
	s.Body = append(inner.statements(0), plan.Loop{Body: append(body, inner.statements(1)...)})
	return s
}

// statements may break out of a loop only if depth is above zero.
func (g *generator) statements(depth int) (body []plan.Statement) {
	for range g.IntN(3) {
		switch first := g.IntN(3); {
		case depth == 0 || g.IntN(2) == 0:
			vars := []*plan.Expr{g.leaves[first], g.leaves[(first+1)%3]}[:1+g.IntN(2)]
			body = append(body, plan.Assign{Vars: vars, Values: []*plan.Expr{g.expr(2), g.expr(0)}[:len(vars)]})
		case first == 0:
			body = append(body, plan.Loop{Body: append(g.statements(depth-1), plan.If{X: g.length(1), Then: []plan.Statement{plan.Break{}}})})
		default:
			leave := []plan.Statement{plan.Break{}, plan.Stop{Outcome: plan.Absent}}[:g.IntN(3)]
			body = append(body, plan.If{X: g.length(1), Then: g.statements(depth - 1), Else: append(g.statements(depth-1), leave[len(leave)/2:]...)})
		}
	}
	return body
}

func (g *generator) each(depth int) plan.Shape {
	each := plan.Each{Scan: g.scan(), Len: g.length(1), Max: 1 + g.IntN(3), Item: [2]*plan.Expr{{Op: plan.OpItem}, {Op: plan.OpItem}}}
	each.Elem = (&generator{Rand: g.Rand, leaves: each.Item[:], mayScan: true}).shape(depth)
	return each
}
