package plan

import "slices"

// This file is the one place that knows which parts each shape and condition has.
// A new kind gets a walk method here, and its meaning in package interp.

// walker gives a replacement for each direct part of a shape.
type walker interface {
	Expr(*Expr) *Expr
	text(String) String
	scan(*Scan) *Scan
	shape(Shape) Shape
}

func (s Missing) walk(walker) Shape     { return s }
func (s Word) walk(walker) Shape        { return s }
func (s Number) walk(w walker) Shape    { return Number{s.Kind, w.Expr(s.X), s.Size} }
func (s Enum) walk(w walker) Shape      { return Enum{s.Number.walk(w).(Number), s.Words} }
func (s Wide) walk(w walker) Shape      { return Wide{s.Format, w.Expr(s.Lo), w.Expr(s.Hi)} }
func (s String) walk(w walker) Shape    { return w.text(s) }
func (s Chars) walk(w walker) Shape     { return Chars{mapSlice(s.Words, w.Expr), s.Len} }
func (s Formatted) walk(w walker) Shape { return Formatted{s.Struct.walk(w).(Struct), s.Format} }
func (s List) walk(w walker) Shape      { return List{w.Expr(s.Len), mapSlice(s.Elems, w.shape)} }
func (s Tuple) walk(w walker) Shape     { return Tuple{mapSlice(s.Elems, w.shape)} }
func (s Variant) walk(w walker) Shape   { return Variant{s.Name, w.shape(s.Content)} }
func (s Dynamic) walk(w walker) Shape   { return Dynamic{w.shape(s.Type), w.shape(s.Content)} }

func (s Styled) walk(w walker) Shape   { return Styled{s.Style, w.shape(s.Text), w.shape(s.Content)} }
func (s Spelling) walk(w walker) Shape { return Spelling{s.Notation, mapSlice(s.Parts, w.shape)} }

func (s Each) walk(w walker) Shape {
	return Each{w.scan(s.Scan), w.Expr(s.Len), s.Max, s.Item, w.shape(s.Elem), s.Sorted}
}

func (s WideString) walk(w walker) Shape {
	s.Parts = mapSlice(s.Parts, w.shape)
	return s
}

func (s Struct) walk(w walker) Shape {
	return Struct{mapSlice(s.Members, func(m Member) Member { return Member{m.Name, w.shape(m.Shape)} })}
}

func (s Switch) walk(w walker) Shape {
	return Switch{w.Expr(s.X), mapSlice(s.Cases, func(c Case) Case { return Case{c.When, w.shape(c.Shape)} }), w.shape(s.Default)}
}

func (c NonZero) walk(r *Rewriter) Cond { return NonZero{r.Expr(c.X)} }
func (c Compare) walk(r *Rewriter) Cond { return Compare{r.text(c.String), c.Text, c.Less} }
func (c Glob) walk(r *Rewriter) Cond    { return Glob{r.text(c.String), c.Pattern} }
func (c And) walk(r *Rewriter) Cond     { return And{r.cond(c.A), r.cond(c.B)} }
func (c Or) walk(r *Rewriter) Cond      { return Or{r.cond(c.A), r.cond(c.B)} }
func (c Not) walk(r *Rewriter) Cond     { return Not{r.cond(c.A)} }
func (c Earlier) walk(r *Rewriter) Cond { return Earlier{r.Entry.cond(c.A)} }

// Parts returns, in order, the expressions that a shape itself needs and the
// shapes directly in it. A nil shape has none.
func Parts(s Shape) ([]*Expr, []Shape) {
	var p parts
	if s != nil {
		s.walk(&p)
	}
	return slices.DeleteFunc(p.exprs, func(x *Expr) bool { return x == nil }), p.shapes
}

type parts struct {
	exprs  []*Expr
	shapes []Shape
}

func (p *parts) Expr(x *Expr) *Expr   { p.exprs = append(p.exprs, x); return x }
func (p *parts) text(s String) String { p.exprs = append(p.exprs, s.Addr, s.Len); return s }
func (p *parts) scan(s *Scan) *Scan   { p.exprs = append(p.exprs, s.Inputs...); return s }
func (p *parts) shape(s Shape) Shape  { p.shapes = append(p.shapes, s); return s }

func mapSlice[T any](in []T, f func(T) T) []T {
	out := slices.Clone(in)
	for i, v := range in {
		out[i] = f(v)
	}
	return out
}
