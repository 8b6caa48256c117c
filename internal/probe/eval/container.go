package eval

import (
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Bounds on the rounds of a scan's loops. An entry takes one or two, and so does a
// group of empty slots.
const (
	searchRounds   = 20000
	roundsPerEntry = 16
)

// mostEntries bounds the entries that are shown, whatever the user asks.
const mostEntries = 4096

// Container is a map, a set or a list. Its entries are read only where the user
// listed it, or gave it a key. Otherwise it is shown by its length.
type Container struct {
	Counted
	Style value.Style // Map, Set or Sequence
	// Layout says how to go through it, or returns nil if that is not known.
	Layout func() *Layout
}

// Layout says where a container has its entries.
type Layout struct {
	// Key is the type of a map's keys, and Value that of its values or of the items.
	Key, Value *types.Type
	// Walk goes through the entries of a container that is not empty. It calls visit in
	// one place, with their addresses; without a Key both are the item's.
	Walk func(s *Scanner, visit func(key, value *plan.Expr))
	// Descend, unless nil, finds a key faster than Walk, and yields its value. order
	// compares the key at an address with the one that is wanted, and gives a number
	// below, equal to or above zero.
	Descend func(s *Scanner, order func(key *plan.Expr) *plan.Expr)
	// Bucket, unless nil, is a Walk of the only entries that can have a key, which is a number.
	Bucket func(s *Scanner, key *plan.Expr, visit func(key, value *plan.Expr))
	// Item, unless nil, gives the address of a list's item without a walk.
	Item func(s *Scanner, index *plan.Expr) *plan.Expr
	// Unordered says that the entries come in an order that the program never sees.
	Unordered bool
	// Open says that the length is found by a Walk, which therefore knows where it ends.
	Open bool
}

func entryAt(t *types.Type, address *plan.Expr) varloc.Object {
	return varloc.Object{Type: t, At: varloc.InMemory(address)}
}

// Shape implements [View].
func (c Container) Shape(e *Evaluator, room Budget) plan.Shape {
	if !room.Listed {
		return c.Counted.Shape(e, room)
	}
	shape := e.Entries(c, c.Length, room)
	if c.Address.Op == plan.OpConst && c.Address.K != 0 {
		return plan.Switch{X: c.Length, Default: shape}
	}
	return NilOr(c.Address, shape)
}

// Entries shows a container's length and the first count of its entries.
func (e *Evaluator) Entries(c Container, count *plan.Expr, room Budget) plan.Shape {
	e.Spent++
	list := plan.Member{Name: "items", Shape: plan.Missing{Reason: plan.UnknownLayout}}
	if c.Style == value.Map {
		list.Name = "entries"
	}
	switch layout := c.Layout(); {
	case layout == nil:
	case room.Nodes < 2 || !e.Spend(0):
		list.Shape = plan.Missing{Reason: plan.TooLarge}
	default:
		list.Shape = e.each(layout, count, room)
	}
	return plan.Styled{Style: c.Style, Content: plan.Struct{Members: []plan.Member{{Name: "len", Shape: Unsigned(c.Length)}, list}}}
}

func (e *Evaluator) each(l *Layout, count *plan.Expr, room Budget) plan.Shape {
	each := plan.Each{Len: count, Max: min(max(e.limits.Elems, 1), mostEntries), Item: [2]*plan.Expr{{Op: plan.OpItem}, {Op: plan.OpItem}}, Sorted: l.Unordered}
	each.Scan = e.scan(searchRounds+roundsPerEntry*each.Max, func(s *Scanner) { l.Walk(s, s.Yield) })
	room = room.Inner(room.Nodes/2, 1).Inner(room.Nodes/2, 1).Inner(room.Nodes/2, 1) // the structure, its list, the entry
	e.Apart(func() {
		if l.Key == nil {
			each.Elem = e.whole(entryAt(l.Value, each.Item[1]), room)
			return
		}
		keyRoom := room
		if l.Key.Kind != types.Int { // A format is for the values, and a key of text stays that.
			keyRoom.Format = spec.Format{}
		}
		each.Elem = plan.Struct{Members: []plan.Member{
			{Name: "key", Shape: e.whole(entryAt(l.Key, each.Item[0]), keyRoom)},
			{Name: "value", Shape: e.whole(entryAt(l.Value, each.Item[1]), room)},
		}}
	})
	return each
}

// Keyed is a view that takes a key, although it is not shown as a [Container].
type Keyed interface {
	Container(e *Evaluator) (Container, bool)
}

// container finds the container that an object is, or leads to.
func (e *Evaluator) container(o varloc.Object) (Container, bool) {
	for steps, ok := 0, true; ok && steps < maxIndirections; steps++ {
		switch v := e.View(o).(type) {
		case Container:
			return v, true
		case Keyed:
			return v.Container(e)
		case nil:
			if o.Type.Kind != types.Reference && (o.Type.Kind != types.Pointer || !e.Frame.Go) {
				return Container{}, false // In C, p[0] is what p points to.
			}
		}
		o, ok = e.inside(o)
	}
	return Container{}, false
}

// lookup evaluates c[x.Y]: a map's value, a set's own copy of the key, or a list's item.
func (e *Evaluator) lookup(c Container, x *spec.Expr) (varloc.Object, *Error) {
	l := c.Layout()
	if l == nil {
		return varloc.Object{}, Errorf(x.X.Span, "the layout of this container is not known, so only len() of it is")
	}
	subscript, bad := e.operand(x.Y, l.keyType())
	if bad != nil {
		return subscript, bad
	}
	length := c.count()
	if c.Style == value.Sequence {
		index, bad := e.integer(e.held(subscript), x.Y.Span)
		if bad != nil {
			return subscript, bad
		}
		return entryAt(l.Value, e.item(l, index).Only(index.Below(length), plan.OutOfRange)), nil
	}
	key, bad := e.keyFor(l.keyType(), subscript, x.Y.Span)
	if bad != nil {
		return subscript, bad
	}
	if l.Open {
		length = plan.Const(1)
	}
	return entryAt(l.Value, e.Search(func(s *Scanner) { e.find(s, l, key, length) }).Only(length, plan.NoSuchKey)), nil
}

func (l *Layout) keyType() *types.Type {
	if l.Key == nil {
		return l.Value
	}
	return l.Key
}

func (e *Evaluator) item(l *Layout, index *plan.Expr) *plan.Expr {
	return e.Search(func(s *Scanner) {
		left := s.Input(index)
		if l.Item != nil {
			address := l.Item(s, left)
			s.Yield(address, address)
			return
		}
		l.Walk(s, func(_, item *plan.Expr) {
			s.If(left.Is(0), func() { s.Yield(item, item) })
			s.Set(left, left.Plus(-1))
		})
	})
}

// find yields the address of a key's value. Having walked, it calls the key absent
// only if it has seen as many entries as the container says that it has.
func (e *Evaluator) find(s *Scanner, l *Layout, key Key, length *plan.Expr) {
	key = key.within(s)
	try := func(at, value *plan.Expr) {
		e.ifKeyEquals(s, entryAt(l.keyType(), at), key, func() { s.Yield(value, value) })
	}
	switch {
	case l.Descend != nil:
		l.Descend(s, func(at *plan.Expr) *plan.Expr { return e.orderKey(s, entryAt(l.keyType(), at), key) })
	case l.Bucket != nil:
		l.Bucket(s, key.Number, try)
	case l.Open:
		l.Walk(s, try)
	default:
		left := s.Input(length)
		l.Walk(s, func(at, value *plan.Expr) {
			try(at, value)
			s.Set(left, left.Plus(-1))
			s.If(left.Is(0), func() { s.Stop(plan.Absent) })
		})
		s.Stop(plan.Broken)
	}
	s.Stop(plan.Absent)
}
