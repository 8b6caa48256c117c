package eval

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Budget is how much a shape may hold, and in which format.
type Budget struct {
	Pointers int // that may still be followed
	Nodes    int // numbers and strings
	nesting  int // so far
	Format   spec.Format
	// Listed says that the user asked for the value, so that containers show their entries.
	Listed bool
}

// How many numbers and strings one value holds at most. Each is code that the
// kernel has to verify, and a glob has thousands of sites.
const (
	nodesListed  = 400
	nodesDefault = 160
	nodesGlob    = 48
)

// maxNesting keeps values within what readers decode.
const maxNesting = value.MaxDepth / 3

// largestCopy bounds the bytes of an array that are copied in one piece.
const largestCopy = 16 << 10

// Budget returns the budget of one value, which is larger if the user listed it.
func (e *Evaluator) Budget(listed bool) Budget {
	room := Budget{Pointers: e.limits.Depth, Nodes: nodesDefault, Listed: listed}
	switch {
	case listed:
		room.Nodes = nodesListed
	case e.probe.Location.Glob:
		room.Nodes = nodesGlob
	}
	room.Nodes = max(room.Nodes, min(e.limits.Elems, 4096))
	return room
}

// Inner returns the budget for one of count parts, which have left nodes
// between them. One part takes at most half of what the others could use.
func (room Budget) Inner(left, count int) Budget {
	room.nesting++
	room.Nodes = left
	if count > 1 {
		room.Nodes = max(1, left/count, (left-count)/2)
	}
	return room
}

// numeric reports whether the format asks for numbers.
func (room Budget) numeric() bool { return room.Format.Kind != spec.AsTyped }

// Unsigned shows x in decimal.
func Unsigned(x *plan.Expr) plan.Shape { return plan.Number{Kind: value.Uint, X: x} }

// Hex shows x in hexadecimal.
func Hex(x *plan.Expr) plan.Shape { return plan.Number{Kind: value.Hex, X: x} }

// Formatted says how to show an object in a format. A numeric format applies
// to every number in a structure or array.
func (e *Evaluator) Formatted(o varloc.Object, format spec.Format, room Budget) (plan.Shape, *Error) {
	if p, _, ok := e.projected(o); ok && (format.Kind == spec.AsString || format.Kind == spec.AsBytes && e.isProjection(o)) {
		return e.eachFormatted(p, format, room)
	}
	switch format.Kind {
	case spec.AsString:
		return e.asString(o, format.Span)
	case spec.AsBytes:
		return e.asBytes(o, format.Span)
	}
	if o.Untyped && format.Bits > 0 {
		o.Type = types.Scalar(types.Int, int64(format.Bits/8), false, "")
	}
	room.Format = format
	if address := o.At.Address(); address != nil && !address.FromReg(e.Frame.Machine.Arch.SP()) {
		return e.whole(o, room), nil
	}
	return e.Shape(o, room), nil
}

func (e *Evaluator) asString(o varloc.Object, at spec.Span) (plan.Shape, *Error) {
	if o.MayPoint {
		return nil, errMayPoint(at)
	}
	if s, ok := e.View(o).(shaped); ok {
		return s.shape, nil
	}
	if o = e.referent(o); o.Untyped {
		return e.Text(o.At.AddressOrMissing(), nil, true), nil
	}
	s, ok := e.elements(o)
	isArray := o.Type.Kind == types.Array
	switch {
	case ok && s.Elem.CharSize() > 1 && s.At.Address() != nil:
		return e.wideText(s.Start(), s.Length, s.Elem.Size, isArray || s.Length == nil), nil
	case o.Type.Kind == types.Int && o.Type.Size == varloc.WordSize, ok && s.Length == nil && !isArray:
		return e.Text(e.BitsOf(o), nil, true), nil
	case !ok || s.Elem.Size != 1:
		return nil, Errorf(at, "%s is not a pointer, nor made of bytes", describeType(o.Type))
	case isArray && o.Type.Count <= 1 && !o.Type.Bound.Valid():
		return e.chars(s.At, nil), nil
	case isArray && s.Elem.Kind == types.Char:
		return e.chars(s.At, s.Length), nil
	}
	return e.Text(s.Start(), s.Length, isArray && !e.Frame.Go), nil
}

func errMayPoint(at spec.Span) *Error {
	return Errorf(at, "without its type this may be a pointer or an array; write (char *)NAME for the one, or (char *)&NAME for the other")
}

// Text reads a string. length may be nil if it is terminated.
func (e *Evaluator) Text(address, length *plan.Expr, terminated bool) plan.Shape {
	e.Spent++
	most := e.limits.Str
	if length != nil && length.Op == plan.OpConst {
		most = int(min(uint64(most), length.K))
	}
	most = e.Share(most)
	if address.Op != plan.OpUnavailable && !e.Spend(most) {
		return plan.Missing{Reason: plan.TooMuchToRead}
	}
	return plan.String{Addr: address, Max: most, Len: length, Terminated: terminated}
}

// longestChars bounds a char array that is not in memory.
const longestChars = 256

// chars reads an array of char, which need not be in memory.
func (e *Evaluator) chars(at varloc.Location, length *plan.Expr) plan.Shape {
	if address := at.Address(); address != nil {
		return e.Text(address, length, true)
	}
	if reason := at.Reason(varloc.Endless); reason != "" {
		return plan.Missing{Reason: reason}
	}
	n := (at[len(at)-1].Start + at[len(at)-1].Size) / 8
	if length != nil && length.Op == plan.OpConst {
		n = int64(length.K)
	}
	if n > longestChars || n < 0 {
		return plan.Missing{Reason: plan.OptimizedOut}
	}
	chars := plan.Chars{Len: int(n)}
	for i := int64(0); i < n; i += varloc.WordSize {
		chars.Words = append(chars.Words, e.Number(at.From(i), 8*min(varloc.WordSize, n-i), false))
	}
	e.Spent += len(chars.Words)
	return chars
}

func (e *Evaluator) newShape(o varloc.Object, room Budget) plan.Shape {
	if room.nesting > maxNesting {
		return plan.Missing{Reason: plan.TooLarge}
	}
	if o.Parts != nil {
		return e.Tuple(o.Parts, room)
	}
	if o.Type.IsRecord() && o.Type.Size > 0 && len(e.fieldsOf(o.Type)) > 0 {
		if reason := o.At.Reason(8 * o.Type.Size); reason != "" {
			return plan.Missing{Reason: reason}
		}
	}
	shape := e.plainShape(o, room)
	if !room.numeric() && MissingReason(shape) == "" {
		if word := e.printer.Spelling(e, o); word != nil {
			return plan.Styled{Style: value.Spelled, Text: word, Content: shape}
		}
	}
	return shape
}

func (e *Evaluator) plainShape(o varloc.Object, room Budget) plan.Shape {
	if v := e.View(o); v != nil {
		return v.Shape(e, room)
	}
	switch o.Type.Kind {
	case types.Struct, types.Union:
		return e.record(o, room)
	case types.Array:
		return e.array(o, room)
	case types.Pointer:
		return e.pointer(o, room)
	case types.Reference:
		return e.reference(o, room)
	case types.Complex:
		half := types.Scalar(types.Float, o.Type.Size/2, false, strings.Replace(o.Type.Name, "complex ", "", 1))
		half.BigEndian = o.Type.BigEndian
		return plan.Struct{Members: []plan.Member{
			{Name: "re", Shape: e.Scalar(varloc.Object{Type: half, At: o.At}, room.Format)},
			{Name: "im", Shape: e.Scalar(varloc.Object{Type: half, At: o.At.From(half.Size)}, room.Format)},
		}}
	case types.Void, types.Func:
		return plan.Missing{Reason: plan.TypeNotDescribed}
	}
	return e.Scalar(o, room.Format)
}

var scalarKinds = map[spec.FormatKind]value.Kind{
	spec.AsSigned: value.Int, spec.AsUnsigned: value.Uint, spec.AsHex: value.Hex, spec.AsSymbol: value.Symbol,
}

// Scalar shows a number or a pointer.
func (e *Evaluator) Scalar(o varloc.Object, format spec.Format) plan.Shape {
	e.Spent++
	if o.Type.Unsupported != "" && format.Bits == 0 {
		return plan.Missing{Reason: plan.Reason(o.Type.Unsupported)}
	}
	if o.Type.Size > varloc.WordSize && format.Bits == 0 && (o.Bits == 0 || o.Bits > varloc.WordBits) {
		return e.wide(o, format.Kind)
	}
	n := plan.Number{Kind: value.Uint, X: e.BitsOf(o), Size: int(o.Type.Size)}
	if format.Kind != spec.AsTyped {
		width := format.Bits
		if width == 0 {
			width = 8 * int(max(1, o.Type.Size))
		}
		return plan.Number{Kind: scalarKinds[format.Kind], X: n.X.Extend(width, format.Kind == spec.AsSigned), Size: width / 8}
	}
	switch kind := o.Type.Kind; {
	case kind == types.Bool:
		n.Kind = value.Bool
	case kind == types.Char:
		n.Kind = value.Char
	case kind == types.Float && o.Type.Size == 4:
		n.Kind = value.Float32
	case kind == types.Float && o.Type.Size == 8:
		n.Kind = value.Float64
	case kind == types.Float:
		return plan.Missing{Reason: "unsupported floating-point format"}
	case kind == types.Pointer, kind == types.Opaque:
		n.Kind = value.Hex
	case o.Type.Signed:
		n.Kind = value.Int
	}
	if o.Type.Kind == types.Enum {
		return plan.Enum{Number: n, Words: e.wordsOf(o.Type)}
	}
	return n
}

func (e *Evaluator) wide(o varloc.Object, format spec.FormatKind) plan.Shape {
	w := plan.Wide{Format: plan.Uint128, Lo: e.Word(o.At, 0)}
	high := int64(varloc.WordBits)
	switch {
	case o.Type.Size != 2*varloc.WordSize:
		return plan.Missing{Reason: plan.TooLarge}
	case o.Type.BigEndian:
		return plan.Missing{Reason: reasonByteOrder}
	case format == spec.AsHex:
		w.Format = plan.Hex128
	case o.Type.Kind == types.Opaque:
		return plan.Tuple{Elems: []plan.Shape{Hex(w.Lo), Hex(e.Word(o.At, varloc.WordSize))}}
	case o.Type.Kind == types.Float && e.Machine.IsExtended(o.Type):
		w.Format, high = plan.Float80, 16
	case o.Type.Kind == types.Float:
		w.Format = plan.Float128
	case o.Type.Signed:
		w.Format = plan.Int128
	}
	if o.Bits > 0 {
		high = min(high, o.Bits-varloc.WordBits)
	}
	w.Hi = e.Number(o.At.From(varloc.WordSize), high, w.Format == plan.Int128)
	return w
}

// wordsOf returns an enum's names. It is a set of flags if its values are
// single bits, and are not simply counting.
func (p *Context) wordsOf(t *types.Type) *plan.Words {
	if words := p.words[t.Def]; words != nil {
		return words
	}
	words := &plan.Words{Names: map[uint64]string{}}
	singleBits, highest := true, uint64(0)
	for _, e := range t.Enumerators() {
		if _, taken := words.Names[e.Value]; !taken {
			words.Names[e.Value] = strings.Clone(e.Name)
		}
		singleBits, highest = singleBits && bits.OnesCount64(e.Value) <= 1, max(highest, e.Value)
	}
	words.Flags = singleBits && highest >= 4
	p.words[t.Def] = words
	return words
}

func (e *Evaluator) pointer(o varloc.Object, room Budget) plan.Shape {
	if room.numeric() {
		return e.Scalar(o, room.Format)
	}
	if o.Type.PointsToRecord() && room.Pointers <= 0 { // Looking at it may cost a search.
		return e.Scalar(o, room.Format)
	}
	switch target := e.Target(o); {
	case target.Type.Kind == types.Char && target.Type.Size == 1:
		return e.chars(target.At, nil)
	case target.Type.CharSize() > 1 && e.Frame.Language != debuginfo.LangRust:
		return e.wideText(target.At.AddressOrMissing(), nil, target.Type.Size, true)
	case target.Type.IsRecord() && room.Pointers > 0:
		return e.Follow(e.Word(o.At, 0), target, room)
	}
	return e.Scalar(o, room.Format)
}

// reference shows what a reference refers to. Only one inside another value
// counts as a pointer, since those can form cycles.
func (e *Evaluator) reference(o varloc.Object, room Budget) plan.Shape {
	target := e.Target(o)
	if room.nesting == 0 || !target.Type.IsRecord() {
		room.Pointers++
	}
	return e.Follow(e.Word(o.At, 0), target, room)
}

// Follow shows the target of a pointer if that is allowed, and otherwise its address.
func (e *Evaluator) Follow(address *plan.Expr, target varloc.Object, room Budget) plan.Shape {
	isPlain := e.View(target) == nil
	tooLarge := isPlain && len(e.fieldsOf(target.Type)) > room.Nodes && room.nesting > 0
	if room.Pointers <= 0 || isPlain && (target.Type.Size < 0 || target.Type.Kind == types.Func) || tooLarge {
		e.Spent++
		return Hex(address)
	}
	room.Pointers--
	room.nesting++
	return e.whole(target, room)
}

// whole shows an object so that, if its first byte cannot be read, it is missing
// itself, and not each of its members.
func (e *Evaluator) whole(o varloc.Object, room Budget) plan.Shape {
	if o.At.Address() == nil || o.Type.Size == 0 || !o.Type.IsRecord() && o.Type.Kind != types.Array {
		return e.Shape(o, room)
	}
	first := e.Number(o.At, 8, false)
	shape := e.Shape(o, room)
	switch shape.(type) {
	case plan.Struct, plan.List, plan.Tuple, plan.Styled:
		return plan.Switch{X: first, Default: shape}
	}
	return shape
}

func (e *Evaluator) record(o varloc.Object, room Budget) plan.Shape {
	fields := e.fieldsOf(o.Type)
	switch {
	case o.Type.Size < 0 && len(fields) == 0:
		return plan.Missing{Reason: plan.TypeNotDescribed}
	case len(fields) > max(room.Nodes, 1) && room.nesting > 1:
		return plan.Missing{Reason: plan.TooLarge}
	}
	var s plan.Struct
	limit := e.Spent + room.Nodes
	for i, f := range fields {
		if i == max(room.Nodes, 1) {
			more := strconv.Itoa(len(fields)-i) + " more members; name them to see them"
			s.Members = append(s.Members, plan.Member{Name: "...", Shape: plan.Missing{Reason: plan.Reason(more)}})
			break
		}
		shape := e.Shape(e.fieldOf(o, f), room.Inner(limit-e.Spent, len(fields)-i))
		s.Members = append(s.Members, plan.Member{Name: f.name, Shape: shape})
	}
	e.Spent = max(e.Spent, limit-room.Nodes+1)
	return s
}

// Tuple shows several objects without names.
func (e *Evaluator) Tuple(parts []varloc.Object, room Budget) plan.Shape {
	var t plan.Tuple
	limit := e.Spent + room.Nodes
	for i, part := range parts {
		t.Elems = append(t.Elems, e.Shape(part, room.Inner(limit-e.Spent, len(parts)-i)))
	}
	return t
}

func (e *Evaluator) array(o varloc.Object, room Budget) plan.Shape {
	s, _ := e.elements(o)
	flexible := s.Length == nil || o.Type.Count == 0 && !e.Frame.Go && e.Frame.Language != debuginfo.LangRust
	switch {
	case s.Elem.Kind == types.Char && s.Elem.Size == 1 && !room.numeric() && flexible:
		return e.chars(s.At, nil)
	case s.Elem.Kind == types.Char && s.Elem.Size == 1 && !room.numeric():
		return e.chars(s.At, s.Length)
	case s.Elem.CharSize() > 1 && !room.numeric() && !flexible && s.At.Address() != nil && e.Frame.Language != debuginfo.LangRust:
		return e.wideText(s.Start(), s.Length, s.Elem.Size, true)
	case flexible:
		e.Spent++
		return Hex(s.Start())
	}
	if reason := o.At.Reason(varloc.Endless); reason != "" && o.Type.Size != 0 {
		return plan.Missing{Reason: reason}
	}
	return e.list(s, room)
}

func (e *Evaluator) list(s Sequence, room Budget) plan.Shape { return e.listBy(s, room, e.Shape) }

func (e *Evaluator) listBy(s Sequence, room Budget, show func(varloc.Object, Budget) plan.Shape) plan.Shape {
	e.Spent++
	list := plan.List{Len: s.Length}
	count := int64(e.limits.Elems)
	switch s.Length.Op {
	case plan.OpConst:
		count = int64(min(uint64(count), s.Length.K))
	case plan.OpUnavailable:
		return list
	}
	if s.Elem.Size > 0 {
		count = min(count, int64(max(1, room.Nodes)), max(1, largestCopy/s.Elem.Size))
	}
	if address := s.At.Address(); address != nil && (s.Length.Op != plan.OpConst || s.isSlice) && s.Elem.Size > 0 && count > 0 && !s.IsBits {
		// Only as much is copied as there is: what follows may not be mapped.
		size := int(min(count*s.Elem.Size, largestCopy))
		if !e.Spend(size) {
			return plan.Missing{Reason: plan.TooMuchToRead}
		}
		length := plan.Binary(plan.OpMul, s.Length, plan.Const(uint64(s.Elem.Size)))
		if s.isSlice { // Its count can be any number.
			length = byteCount(s, count)
		}
		s.At = varloc.Location{{Size: varloc.Endless, Address: address, Copied: &plan.Memory{Addr: address, Size: size, Len: length}}}
	}
	// All elements get the same room, and as many are shown as then fit.
	limit, each := e.Spent+room.Nodes, room.Inner(room.Nodes, int(min(count, 2)))
	for i, cost := int64(0), 0; i < count && (i == 0 || e.Spent+cost <= limit+1) && e.Reads < plan.MaxSiteReads*3/4; i++ {
		before := e.Spent
		list.Elems = append(list.Elems, show(e.element(s, plan.Const(uint64(i))), each))
		e.Spent = max(e.Spent, before+1)
		cost = e.Spent - before
	}
	return list
}

// MissingReason returns why a shape can never have a value, or nothing.
func MissingReason(shape plan.Shape) plan.Reason {
	if missing, ok := shape.(plan.Missing); ok {
		return missing.Reason
	}
	if styled, ok := shape.(plan.Styled); ok {
		return MissingReason(styled.Content)
	}
	needs, _ := plan.Parts(shape)
	for _, x := range needs {
		if x.Op == plan.OpUnavailable {
			return x.Reason
		}
	}
	return ""
}
