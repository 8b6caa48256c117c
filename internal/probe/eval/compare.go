package eval

import (
	"encoding/hex"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

func or(a, b plan.Cond) plan.Cond {
	if a == nil {
		return b
	}
	return plan.Or{A: a, B: b}
}

// comparison is a test of a value against a literal.
type comparison struct {
	spec.Span
	value   spec.Value
	op      string
	literal spec.Literal
	// alone says that the value is only tested for its truth.
	alone bool
}

// compareLiteral plans a test, and gives the reason if its value is known to be missing.
func (e *Evaluator) compareLiteral(c comparison) (plan.Cond, plan.Reason, *Error) {
	room := e.Budget(false)
	room.Pointers = 0
	t := &test{Literal: c.literal, op: strings.Replace(c.op, "!=", "==", 1), bits: c.value.Format.Bits}
	if !t.isNull() { // Then it is about what an owner or a reference holds.
		room.Pointers = 1
	}
	o, shape, bad := e.Value(c.value, room)
	if bad != nil {
		return nil, "", bad
	}
	if from, ok := e.View(o).(caller); ok {
		cond, bad := e.isCaller(from, c)
		return c.negated(cond), from.returnTo.Reason, bad
	}
	if c.literal.Notation == spec.Duration {
		duration := e.held(o)
		if e.isPointer(duration) {
			duration = e.Target(duration)
		}
		if n := e.printer.Nanoseconds(e, duration); n != nil {
			return c.negated(t.onNumber(plan.Number{Kind: value.Int, X: n})), n.Reason, nil
		}
	}
	if o = e.referent(o); t.bits == 0 {
		t.bits = 8 * int(o.Type.Size)
	}
	if t.Literal, bad = e.literalFor(o, c.literal); bad != nil {
		return nil, "", bad
	}
	if c.alone && c.value.Format.Kind == spec.AsTyped {
		t.Literal = e.falseOf(o)
	}
	if text, ok := shape.(plan.String); ok && text.Hex && t.Kind == spec.String {
		bytes, err := hex.DecodeString(t.Text)
		if t.Text = string(bytes); err != nil || t.op == "~" {
			return nil, "", Errorf(c.literal.Span, `hex compares with pairs of digits, such as "1603", and takes no glob; to test the first bytes, write p[:2]:hex`)
		}
	}
	if c.value.Format.Kind == spec.AsTyped {
		shape = e.comparedAs(o, shape, t, c.Span)
	}
	if o.Type.Kind == types.Enum {
		t.aliases = o.Type.Enumerators()
	}
	t.isError = e.Frame.Go && o.Type.Name == "error"
	cond := t.on(shape)
	if !t.fits {
		return nil, "", t.misfit(c, o.Type)
	}
	return c.negated(cond), MissingReason(shape), nil
}

// comparedAs returns the form of a value that fits a test's literal: its address, its text, or as it is shown.
func (e *Evaluator) comparedAs(o varloc.Object, shown plan.Shape, t *test, at spec.Span) plan.Shape {
	isAddress := t.isNull() || t.Kind == spec.Integer && o.Type.Kind == types.Pointer && e.View(o) == nil
	switch {
	case isAddress && o.Type.Kind == types.Pointer:
		return Hex(e.BitsOf(o))
	case isAddress && !o.IsNumber():
		if pointer, ok := e.View(o).(Addressed); ok {
			return Hex(pointer.Start())
		}
	case t.Kind == spec.String && (o.Type == varloc.RawType || e.isBytes(o) && e.printer.Spelling(e, o) == nil):
		shown, _ = e.asString(o, at)
	}
	return shown
}

// negated turns a test for equality into the one that was asked for.
func (c comparison) negated(cond plan.Cond) plan.Cond {
	if c.op == "!=" {
		return plan.Not{A: cond}
	}
	return cond
}

// literalFor gives a literal the meaning that it has in the source, next to o.
func (e *Evaluator) literalFor(o varloc.Object, l spec.Literal) (spec.Literal, *Error) {
	if l.Notation == spec.Duration && o.Type != durationType && strings.TrimLeft(o.Type.String(), "*") != "time.Duration" {
		return l, Errorf(l.Span, "this is a duration, and %s is not; write a plain number (%d if it counts nanoseconds)", o.Type, l.Magnitude)
	}
	return e.inSourceBase(l)
}

// inSourceBase reads a leading zero as the source does: Rust has no such octal.
func (e *Evaluator) inSourceBase(l spec.Literal) (spec.Literal, *Error) {
	if l.Notation == spec.LeadingZero && e.Frame.Language == debuginfo.LangRust {
		var err error
		if l.Magnitude, err = strconv.ParseUint(strconv.FormatUint(l.Magnitude, 8), 10, 64); err != nil {
			return l, Errorf(l.Span, "this number does not fit in 64 bits")
		}
	}
	return l, nil
}

// falseOf returns what a value that stands alone in a condition must not be.
func (e *Evaluator) falseOf(o varloc.Object) spec.Literal {
	switch v := e.View(o).(type) {
	case Sequence:
	case Addressed:
		return spec.Literal{Kind: spec.Word, Text: "NULL"}
	case Choice:
		if empty := slices.IndexFunc(v.Arms, func(a Arm) bool { return a.Content == nil }); len(v.Arms) == 2 && empty >= 0 {
			return spec.Literal{Kind: spec.Word, Text: v.Arms[empty].Name}
		}
	}
	return spec.Literal{}
}

// isBytes reports whether an object is a known number of bytes that are shown as numbers.
func (e *Evaluator) isBytes(o varloc.Object) bool {
	if v, ok := e.View(o).(Owner); ok {
		o = v.Target
	}
	s, ok := e.View(o).(Sequence)
	return ok && !s.IsText && s.Elem.Size == 1 && (s.Elem.Kind == types.Int || s.Elem.Kind == types.Char)
}

// test compares shapes with a literal.
type test struct {
	spec.Literal
	op   string // never !=
	bits int    // the value's width
	// aliases are an enum's names, of which several may have one value.
	aliases []types.Enumerator
	// fits is set once some alternative of the value could be compared.
	fits bool
	// inInterface is set inside a Go interface, and isError if that is an error.
	inInterface, isError bool
	// isAddress is set once a string has met a network address.
	isAddress bool
	// words are those that the value can be, for suggestions.
	words []string
}

var (
	never   = plan.NonZero{X: plan.Const(0)}
	unknown = plan.NonZero{X: plan.Unavailable("not comparable")}
)

func (t *test) isNull() bool {
	return t.Kind == spec.Word && (t.Text == "NULL" || t.Text == "nullptr" || t.Text == "nil")
}

func (t *test) misfit(c comparison, typ *types.Type) *Error {
	if t.isAddress {
		return Errorf(c.Span, `an address compares by == or != with one such as "10.0.0.1" or "10.0.0.0/8", and a socket's also with "[::1]:80", ":443" or "unix:/run/x"`)
	}
	if t.Kind != spec.Word || len(t.words) == 0 || t.op == "~" {
		kinds := [...]string{spec.Integer: "an integer", spec.Float: "a fraction", spec.String: "a string", spec.Word: t.Text}
		return Errorf(c.Span, "%s cannot be compared with %s by %s", describeType(typ), kinds[t.Kind], c.op)
	}
	return Errorf(t.Span, "%s has no value %q%s", typ, t.Text, suggest(t.Text, t.words))
}

func (t *test) on(shape plan.Shape) plan.Cond {
	switch s := shape.(type) {
	case plan.Missing:
		t.fits = t.fits || s.Reason != plan.InvalidVariant
		return plan.NonZero{X: plan.Unavailable(s.Reason)}
	case plan.Number:
		if t.inInterface && s.Kind == value.Hex { // The content is not read.
			return unknown
		}
		return t.onNumber(s)
	case plan.Enum:
		return t.onEnum(s)
	case plan.Wide:
		return t.onWide(s)
	case plan.String:
		return t.onString(s)
	case plan.WideString:
		if t.Kind == spec.String && t.op == "==" {
			t.fits = true
			return equalsWide(s, t.Text)
		}
	case plan.Chars:
		return t.onChars(s)
	case plan.Word:
		if t.inInterface && t.Kind == spec.String { // It is an error's text.
			return t.onEnum(plan.Enum{Number: plan.Number{X: plan.Const(0)}, Words: &plan.Words{Names: map[uint64]string{0: s.Text}}})
		}
		return t.onWord(s.Text)
	case plan.Variant:
		if t.Kind == spec.Word && (t.Text == s.Name || !t.isBool()) {
			return t.onWord(s.Name)
		}
		return t.on(s.Content)
	case plan.Tuple:
		if len(s.Elems) == 1 {
			return t.on(s.Elems[0])
		}
	case plan.Struct:
		if t.isError && t.Kind == spec.String { // Only its own method knows its text.
			return unknown
		}
	case plan.Styled:
		return t.onStyled(s)
	case plan.Spelling:
		return t.onAddress(s)
	case plan.Formatted:
		return t.onFormatted(s)
	case plan.Dynamic:
		defer func(was bool) { t.inInterface = was }(t.inInterface)
		t.inInterface = true
		return t.on(s.Content)
	case plan.Switch:
		return t.onSwitch(s)
	}
	return never
}

func (t *test) isBool() bool { return t.Kind == spec.Word && (t.Text == "true" || t.Text == "false") }

func (t *test) onSwitch(s plan.Switch) plan.Cond {
	var either plan.Cond
	other := s.X.Equals(s.X)
	for _, c := range s.Cases {
		when := plan.Const(c.When)
		other = other.And(s.X.Differs(when))
		if arm := t.on(c.Shape); arm != plan.Cond(never) {
			either = or(either, plan.And{A: plan.NonZero{X: s.X.Equals(when)}, B: arm})
		}
	}
	return or(either, plan.And{A: plan.NonZero{X: other}, B: t.on(s.Default)})
}

// onFormatted tests a text that exists only once the event is decoded. A glob
// that starts with * holds if it matches the last part, or any part if it also
// ends with one. Nothing else is known.
func (t *test) onFormatted(s plan.Formatted) plan.Cond {
	if t.Kind != spec.String {
		return never
	}
	t.fits = true
	cond := plan.Cond(unknown)
	for i, m := range s.Members {
		if t.op == "~" && strings.HasPrefix(t.Text, "*") && (i == len(s.Members)-1 || strings.HasSuffix(t.Text, "*")) {
			cond = or(t.on(m.Shape), cond)
		}
	}
	return cond
}

func (t *test) onWord(word string) plan.Cond {
	t.words = append(t.words, word)
	if t.Kind != spec.Word || t.op != "==" || word != types.LastName(t.Text) && (word != "nil" || !t.isNull()) {
		return never
	}
	t.fits = true
	return plan.NonZero{X: plan.Const(1)}
}

func (t *test) onEnum(s plan.Enum) plan.Cond {
	if t.Kind != spec.Word && t.Kind != spec.String {
		return t.onNumber(s.Number)
	}
	known := t.aliases
	for _, n := range slices.Sorted(maps.Keys(s.Words.Names)) {
		known = append(known, types.Enumerator{Name: s.Words.Names[n], Value: n})
	}
	var found plan.Cond
	for _, e := range known {
		t.words = append(t.words, e.Name)
		switch {
		case t.op == "~" && t.Kind == spec.String && text.Match(t.Text, e.Name):
			t.fits, found = true, or(found, plan.NonZero{X: s.X.Is(e.Value)})
		case t.op != "~" && e.Name == types.LastName(t.Text):
			t.fits = true
			return plan.NonZero{X: order(t.op, s.X, plan.Const(e.Value), s.Kind == value.Int)}
		}
	}
	return or(found, never)
}

// order compares two integers.
func order(op string, a, b *plan.Expr, signed bool) *plan.Expr {
	less, atMost := plan.OpLtU, plan.OpLeU
	if signed {
		less, atMost = plan.OpLtS, plan.OpLeS
	}
	switch op {
	case "<":
		return plan.Binary(less, a, b)
	case "<=":
		return plan.Binary(atMost, a, b)
	case ">":
		return plan.Binary(less, b, a)
	case ">=":
		return plan.Binary(atMost, b, a)
	}
	return a.Equals(b)
}

func (t *test) onNumber(n plan.Number) plan.Cond {
	literal := t.Literal
	switch {
	case t.op == "~":
		return never
	case n.Kind == value.Float32 || n.Kind == value.Float64:
		return t.onFloat(n)
	case t.isNull() && n.Kind != value.Bool, t.isBool() && t.Text == "false":
		literal = spec.Literal{}
	case t.isBool():
		literal = spec.Literal{Magnitude: 1}
	case n.Kind == value.Char && n.Size > 1 && t.Kind == spec.String && utf8.RuneCountInString(t.Text) == 1:
		literal = spec.Literal{Magnitude: uint64([]rune(t.Text)[0])}
	case t.Kind != spec.Integer:
		return never
	}
	t.fits = true
	signed := n.Kind == value.Int || n.Kind == value.Char
	k := literal.Magnitude
	if literal.Negative {
		k = -k
	}
	below := literal.Negative && literal.Magnitude > 0 && (!signed || literal.Magnitude > 1<<63)
	above := !literal.Negative && signed && literal.Magnitude >= 1<<63
	switch {
	case t.op == "==" && below && !signed && t.bits > 0: // As in C, -1 is all ones.
		k = plan.Const(k).Extend(t.bits, false).K
	case signed && t.isBitPattern():
		k = plan.Const(k).Extend(t.bits, true).K
	case t.op != "==" && (below || above): // The answer is known, if the value can be read.
		if below == strings.HasPrefix(t.op, ">") {
			return plan.NonZero{X: n.X.Equals(n.X)}
		}
		return plan.NonZero{X: n.X.Differs(n.X)}
	}
	return plan.NonZero{X: order(t.op, n.X, plan.Const(k), signed)}
}

// isBitPattern reports whether the literal spells the bits of a signed value, as
// in C: '\xff' is a char's -1, and an int of -1 equals 0xffffffff.
func (t *test) isBitPattern() bool {
	if t.Notation == spec.Character {
		return t.bits == 8
	}
	return t.op == "==" && t.bits == 32 && !t.Negative && t.Magnitude <= math.MaxUint32 && (t.Notation == spec.Prefixed || t.Notation == spec.LeadingZero)
}

func (t *test) onWide(w plan.Wide) plan.Cond {
	if t.Kind != spec.Integer || t.op == "~" || w.Format != plan.Int128 && w.Format != plan.Uint128 {
		return never
	}
	t.fits = true
	lo, hi := plan.Const(t.Magnitude), plan.Const(0)
	if t.Negative && t.Magnitude > 0 {
		lo, hi = plan.Const(-t.Magnitude), plan.Const(math.MaxUint64)
	}
	same := w.Hi.Equals(hi)
	return plan.NonZero{X: plan.Select(same, order(t.op, w.Lo, lo, false), order(t.op, w.Hi, hi, w.Format == plan.Int128))}
}

// onFloat rounds the literal to the value's own type, so that w == 0.1 holds for a float.
func (t *test) onFloat(n plan.Number) plan.Cond {
	literal := t.Float
	if t.Kind == spec.Integer {
		if literal = float64(t.Magnitude); t.Negative {
			literal = -literal
		}
	} else if t.Kind != spec.Float {
		return never
	}
	t.fits = true
	if n.Kind == value.Float32 {
		return plan.NonZero{X: orderFloats(t.op, n.X, plan.Const(uint64(math.Float32bits(float32(literal)))), floatType)}
	}
	return plan.NonZero{X: orderFloats(t.op, n.X, plan.Const(math.Float64bits(literal)), doubleType)}
}

func (t *test) onString(s plan.String) plan.Cond {
	if t.Kind != spec.String {
		return never
	}
	t.fits = true
	equal, less := plan.Compare{String: s, Text: t.Text}, plan.Compare{Less: true, String: s, Text: t.Text}
	switch t.op {
	case "~":
		return plan.Glob{String: s, Pattern: t.Text}
	case "<":
		return less
	case "<=":
		return plan.Or{A: less, B: equal}
	case ">":
		return plan.Not{A: plan.Or{A: less, B: equal}}
	case ">=":
		return plan.Not{A: less}
	}
	return equal
}

func (t *test) onChars(c plan.Chars) plan.Cond {
	if t.Kind != spec.String {
		return never
	}
	t.fits = true
	if t.op == "~" && c.Len <= longestGlobbed {
		return plan.NonZero{X: globChars(c, t.Text)}
	}
	if t.op != "==" {
		return plan.NonZero{X: plan.Unavailable("not in memory")}
	}
	if len(t.Text) > c.Len {
		return never
	}
	same := plan.Const(1)
	for i, want := range varloc.Constant([]byte(t.Text + "\x00")[:min(len(t.Text)+1, c.Len)]) {
		same = c.Words[i].Extend(int(want.Size), false).Equals(want.Word).And(same)
	}
	return plan.NonZero{X: same}
}
