package plan

import "github.com/sonde-trace/sonde/internal/core/grow"

// Rewriter copies parts of a plan with some expressions replaced. What was
// shared stays shared.
type Rewriter struct {
	// Replace, unless nil, returns what takes an expression's place, or nil to
	// keep it and look inside.
	Replace func(*Expr) *Expr
	// Address, unless nil, replaces the address of each read of memory. It is
	// given the address before and after its own rewriting.
	Address func(before, after *Expr) *Expr
	// Entry, unless nil, rewrites what an exit takes from its call's entry.
	Entry *Rewriter

	exprs    map[*Expr]*Expr
	memories map[*Memory]*Memory
}

// Site rewrites every expression of a site.
func (r *Rewriter) Site(s Site) Site {
	s.Guard, s.Task, s.Fetches, s.Filter = r.Expr(s.Guard), r.Expr(s.Task), mapSlice(s.Fetches, r.shape), r.cond(s.Filter)
	return s
}

// Position rewrites a position.
func (r *Rewriter) Position(p Position) Position { return Position{r.Expr(p.Frame), r.Expr(p.Caller)} }

// Expr rewrites an expression, which may be nil.
func (r *Rewriter) Expr(x *Expr) *Expr {
	if x == nil || x.Op == OpConst {
		return x
	}
	return grow.Entry(&r.exprs, x, func() *Expr { return r.expr(x) })
}

func (r *Rewriter) expr(x *Expr) *Expr {
	if r.Replace != nil {
		if y := r.Replace(x); y != nil {
			return y
		}
	}
	switch {
	case x.Op == OpAtEntry && r.Entry != nil:
		return AtEntry(r.Entry.Expr(x.A))
	case x.Op == OpLoad:
		return r.memory(x.Memory).Load(int(x.K), x.Size)
	case x.Op == OpScan:
		return r.scan(x.Scan).First()
	case x.Op == OpTest:
		return &Expr{Op: OpTest, Cond: r.cond(x.Cond)}
	case x.Op == OpSelect:
		return Select(r.Expr(x.A), r.Expr(x.B), r.Expr(x.C))
	case x.B != nil:
		return Binary(x.Op, r.Expr(x.A), r.Expr(x.B))
	}
	return x
}

func (r *Rewriter) memory(m *Memory) *Memory {
	return grow.Entry(&r.memories, m, func() *Memory { return &Memory{Addr: r.address(m.Addr), Size: m.Size, Len: r.Expr(m.Len)} })
}

func (r *Rewriter) scan(s *Scan) *Scan {
	rewritten := *s
	rewritten.Inputs = mapSlice(s.Inputs, r.address) // Any of them may be one.
	return &rewritten
}

func (r *Rewriter) address(x *Expr) *Expr {
	if r.Address != nil {
		return r.Address(x, r.Expr(x))
	}
	return r.Expr(x)
}

func (r *Rewriter) text(s String) String {
	s.Addr, s.Len = r.address(s.Addr), r.Expr(s.Len)
	return s
}

func (r *Rewriter) shape(s Shape) Shape {
	if s == nil {
		return nil
	}
	return s.walk(r)
}

func (r *Rewriter) cond(c Cond) Cond {
	if c == nil || r == nil {
		return c
	}
	return c.walk(r)
}
