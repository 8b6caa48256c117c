package eval

import (
	"math"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Text is a string that can be compared: bytes in memory or, with no Address, a Literal.
type Text struct {
	Address, Length *plan.Expr
	// Terminated says that a NUL ends it, if that comes before its Length.
	Terminated bool
	Literal    string
}

// literalText is a string that was written in the probe.
type literalText string

// Shape implements [View].
func (t literalText) Shape(e *Evaluator, _ Budget) plan.Shape {
	e.Spent++
	chars := plan.Chars{Words: []*plan.Expr{plan.Const(0)}}
	if t != "" {
		chars = plan.Chars{Words: wordsOf(string(t)), Len: len(t)}
	}
	return chars
}

func wordsOf(text string) (words []*plan.Expr) {
	for _, piece := range varloc.Constant([]byte(text)) {
		words = append(words, piece.Word)
	}
	return words
}

// shaped is a string of which nothing but the shape is left.
type shaped struct{ shape plan.Shape }

// Shape implements [View].
func (s shaped) Shape(*Evaluator, Budget) plan.Shape { return s.shape }

// textOf returns an object as a string, if it is shown as one or is a run of bytes.
func (e *Evaluator) textOf(o varloc.Object) (Text, bool) {
	o = e.held(o)
	switch v := e.View(o).(type) {
	case literalText:
		return Text{Literal: string(v), Length: plan.Const(uint64(len(v)))}, true
	case shaped:
		s, ok := v.shape.(plan.String)
		if s.Len == nil {
			s.Len = plan.Const(math.MaxUint64)
		}
		return Text{Address: s.Addr, Length: s.Len, Terminated: s.Terminated}, ok && !s.Hex
	case Sequence:
		return Text{Address: v.Start(), Length: v.Length}, v.IsText && v.Elem.Size == 1 || e.isBytes(o)
	case nil:
		if o.Type.Kind != types.Pointer && o.Type.Kind != types.Array {
			break
		}
		if s, ok := e.elements(o); ok && s.Elem.Kind == types.Char && s.Elem.Size == 1 {
			if s.Length == nil {
				s.Length = plan.Const(math.MaxUint64)
			}
			return Text{Address: s.Start(), Length: s.Length, Terminated: true}, true
		}
	}
	return Text{}, false
}

// within returns a text from outside a scan as its statements can use it.
func (t Text) within(s *Scanner) Text {
	if t.Address != nil {
		t.Address, t.Length = s.Input(t.Address), s.Input(t.Length)
	}
	return t
}

// inVariables returns a text inside a scan, whose place is then read only once.
func (t Text) inVariables(s *Scanner) Text {
	vars := s.Vars(t.Address, t.Length)
	t.Address, t.Length = vars[0], vars[1]
	return t
}

// rankAt returns one more than the byte at an index, or zero if the text ends there.
func (t Text) rankAt(i *plan.Expr) *plan.Expr {
	within, b := i.Below(t.Length), plan.Const(0)
	if t.Address != nil {
		b = plan.Load(plan.Select(within, t.Address.Add(i), plan.Const(0)), 1)
	} else {
		for n, word := range wordsOf(t.Literal) {
			b = plan.Select(i.Below(plan.Const(uint64(n*varloc.WordSize))), b, word)
		}
		b = plan.Binary(plan.OpShrU, b, i.Times(8)).Extend(8, false)
	}
	if t.Terminated {
		return plan.Select(within, b.Add(b.Differs(plan.Const(0))), plan.Const(0))
	}
	return plan.Select(within, b.Plus(1), plan.Const(0))
}

// orderText returns a variable that is below, equal to or above zero as a is to b.
func orderText(s *Scanner, a, b Text) *plan.Expr {
	i, result := s.Var(plan.Const(0)), s.Var(plan.Const(0))
	if a.Address != nil && b.Address != nil && !a.Terminated && !b.Terminated {
		const last = varloc.WordSize - 1
		s.While(i.Plus(last).Below(a.Length).And(i.Plus(last).Below(b.Length)), func() {
			s.If(plan.Load(a.Address.Add(i), varloc.WordSize).Differs(plan.Load(b.Address.Add(i), varloc.WordSize)), s.Break)
			s.Set(i, i.Plus(varloc.WordSize))
		})
	}
	s.Loop(func() {
		rank := s.Var(a.rankAt(i))
		s.Set(result, rank.Sub(b.rankAt(i)))
		s.If(result.Or(rank.Is(0)), s.Break)
		s.Set(i, i.Plus(1))
	})
	return result
}

// ifSameText runs then if a stored text is the one that is wanted. It tells most others
// from that without a loop, whose rounds the search needs.
func ifSameText(s *Scanner, stored, wanted Text, then func()) {
	stored = stored.inVariables(s)
	inFull := func() { s.If(orderText(s, stored, wanted).Is(0), then) }
	if stored.Terminated || wanted.Terminated {
		inFull()
		return
	}
	s.If(stored.Length.Equals(wanted.Length), func() {
		if last := wanted.Length.Plus(-1); wanted.Address != nil {
			s.If(stored.rankAt(last).Equals(wanted.rankAt(last)), inFull)
		} else {
			s.If(holdsText(stored.Address, wanted.Literal), then)
		}
	})
}

// holdsText tests whether the bytes at an address are those of a text.
func holdsText(address *plan.Expr, text string) *plan.Expr {
	memory, same := &plan.Memory{Addr: address, Size: len(text)}, plan.Const(1)
	for at := 0; at < len(text); {
		size := varloc.WordSize
		for size > len(text)-at {
			size /= 2
		}
		same = memory.Load(at, size).Equals(wordsOf(text[at : at+size])[0]).And(same)
		at += size
	}
	return same
}

// compareText compares two strings of which neither is known before the run.
func (e *Evaluator) compareText(op string, a, b Text) *plan.Expr {
	sign := e.Search(func(s *Scanner) {
		result := orderText(s, a.within(s), b.within(s))
		s.Yield(result, result)
	})
	for _, t := range []Text{a, b} {
		if t.Terminated {
			sign = sign.Only(t.Address, plan.NullPointer)
		}
	}
	return order(op, sign, plan.Const(0), true)
}

// longestGlobbed bounds a char array that is matched outside memory.
const longestGlobbed = 32

// globChars matches characters that are not in memory. It keeps a set of bits: the
// lengths of the text's prefixes that the pattern so far matches.
func globChars(c plan.Chars, pattern string) *plan.Expr {
	positions := map[byte]*plan.Expr{}
	where := func(wanted byte) *plan.Expr {
		if positions[wanted] == nil {
			positions[wanted] = plan.Const(0)
			for i := range c.Len {
				b := plan.Binary(plan.OpShrU, c.Words[i/varloc.WordSize], plan.Const(uint64(i%varloc.WordSize*8))).Extend(8, false)
				positions[wanted] = b.Is(uint64(wanted)).Times(1 << i).Or(positions[wanted])
			}
		}
		return positions[wanted]
	}
	negative := func(x *plan.Expr) *plan.Expr { return plan.Const(0).Sub(x) }
	ends, matched := where(0).Or(plan.Const(1<<c.Len)), plan.Const(1)
	if len(pattern)-strings.Count(pattern, "*") > c.Len {
		return ends.Is(0)
	}
	for _, b := range []byte(pattern) {
		switch b {
		case '*':
			matched = matched.Or(negative(matched))
		case '?':
			matched = matched.Times(2)
		default:
			matched = matched.And(where(b)).Times(2)
		}
	}
	return matched.And(ends.And(negative(ends)))
}
