package fetch

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// allowance is how much a shape may hold, and in which format.
type allowance struct {
	pointers int // that may still be followed
	nodes    int // numbers and strings
	nesting  int // so far
	format   spec.Format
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

func (e *evaluator) allowance(listed bool) allowance {
	f := e.frame
	room := allowance{pointers: f.limits.Depth, nodes: nodesDefault}
	switch {
	case listed:
		room.nodes = nodesListed
	case f.probe.Location.Glob:
		room.nodes = nodesGlob
	}
	room.nodes = max(room.nodes, min(f.limits.Elems, 4096))
	return room
}

// inner returns the allowance for one of count parts, which have left nodes
// between them. One part takes at most half of what the others could use.
func (room allowance) inner(left, count int) allowance {
	room.nesting++
	room.nodes = left
	if count > 1 {
		room.nodes = max(1, left/count, (left-count)/2)
	}
	return room
}

// numeric reports whether the format asks for numbers.
func (room allowance) numeric() bool { return room.format.Kind != spec.AsTyped }

func unsigned(x *plan.Expr) plan.Shape { return plan.Number{Kind: value.Uint, X: x} }

func hex(x *plan.Expr) plan.Shape { return plan.Number{Kind: value.Hex, X: x} }

// formatted says how to show an object in a format. A numeric format applies
// to every number in a structure or array.
func (e *evaluator) formatted(o object, format spec.Format, room allowance) (plan.Shape, *fault) {
	if format.Kind == spec.AsString {
		return e.asString(o, format.Span)
	}
	if o.untyped && format.Bits > 0 {
		o.typ = types.Scalar(types.Int, int64(format.Bits/8), false, "")
	}
	room.format = format
	if address := o.at.address(); address != nil && !e.frame.isStack(address) {
		return e.whole(o, room), nil
	}
	return e.shape(o, room), nil
}

func (e *evaluator) asString(o object, at spec.Span) (plan.Shape, *fault) {
	if o.mayPoint {
		return nil, faultf(at, "without its type this may be a pointer or an array; write (char *)NAME for the one, or (char *)&NAME for the other")
	}
	if o = e.referent(o); o.untyped {
		return e.text(o.at.addressOrMissing(), nil, true), nil
	}
	s, ok := e.elements(o)
	isArray := o.typ.Kind == types.Array
	switch {
	case o.typ.Kind == types.Int && o.typ.Size == wordSize, ok && s.length == nil && !isArray:
		return e.text(e.bitsOf(o), nil, true), nil
	case !ok || s.elem.Size != 1:
		return nil, faultf(at, "%s is not a pointer, nor made of bytes", describeType(o.typ))
	case isArray && o.typ.Count <= 1 && !o.typ.Bound.Valid():
		return e.chars(s.at, nil), nil
	case isArray && s.elem.Kind == types.Char:
		return e.chars(s.at, s.length), nil
	}
	return e.text(s.start(), s.length, isArray && !e.frame.Go), nil
}

// text reads a string. length may be nil if it is terminated.
func (e *evaluator) text(address, length *plan.Expr, terminated bool) plan.Shape {
	e.spent++
	most := e.frame.limits.Str
	if length != nil && length.Op == plan.OpConst {
		most = int(min(uint64(most), length.K))
	}
	most = e.share(most)
	if address.Op != plan.OpUnavailable && !e.spend(most) {
		return plan.Missing{Reason: plan.TooMuchToRead}
	}
	return plan.String{Addr: address, Max: most, Len: length, Terminated: terminated}
}

// chars reads an array of char, which need not be in memory.
func (e *evaluator) chars(at place, length *plan.Expr) plan.Shape {
	if address := at.address(); address != nil {
		return e.text(address, length, true)
	}
	if reason := at.reason(endless); reason != "" {
		return plan.Missing{Reason: reason}
	}
	n := (at[len(at)-1].start + at[len(at)-1].size) / 8
	if length != nil && length.Op == plan.OpConst {
		n = int64(length.K)
	}
	if n > largestFollowed || n < 0 {
		return plan.Missing{Reason: plan.OptimizedOut}
	}
	chars := plan.Chars{Len: int(n)}
	for i := int64(0); i < n; i += wordSize {
		chars.Words = append(chars.Words, e.number(at.from(i), 8*min(wordSize, n-i), false))
	}
	e.spent += len(chars.Words)
	return chars
}

func (e *evaluator) shape(o object, room allowance) plan.Shape {
	if room.nesting > maxNesting {
		return plan.Missing{Reason: plan.TooLarge}
	}
	if o.parts != nil {
		return e.tuple(o.parts, room)
	}
	if o.typ.IsRecord() && o.typ.Size > 0 && len(e.frame.fieldsOf(o.typ)) > 0 {
		if reason := o.at.reason(8 * o.typ.Size); reason != "" {
			return plan.Missing{Reason: reason}
		}
	}
	if v := e.view(o); v != nil {
		return v.shape(e, room)
	}
	switch o.typ.Kind {
	case types.Struct, types.Union:
		return e.record(o, room)
	case types.Array:
		return e.array(o, room)
	case types.Pointer:
		return e.pointer(o, room)
	case types.Reference:
		return e.reference(o, room)
	case types.Complex:
		half := types.Scalar(types.Float, o.typ.Size/2, false, strings.Replace(o.typ.Name, "complex ", "", 1))
		return plan.Struct{Members: []plan.Member{
			{Name: "re", Shape: e.scalar(object{typ: half, at: o.at}, room.format)},
			{Name: "im", Shape: e.scalar(object{typ: half, at: o.at.from(half.Size)}, room.format)},
		}}
	case types.Void, types.Func:
		return plan.Missing{Reason: plan.TypeNotDescribed}
	}
	return e.scalar(o, room.format)
}

var scalarKinds = map[spec.FormatKind]value.Kind{
	spec.AsSigned: value.Int, spec.AsUnsigned: value.Uint, spec.AsHex: value.Hex, spec.AsSymbol: value.Symbol,
}

func (e *evaluator) scalar(o object, format spec.Format) plan.Shape {
	e.spent++
	if o.typ.Size > wordSize && format.Bits == 0 && (o.bits == 0 || o.bits > wordBits) {
		return e.wide(o, format.Kind)
	}
	n := plan.Number{Kind: value.Uint, X: e.bitsOf(o), Size: int(o.typ.Size)}
	if format.Kind != spec.AsTyped {
		width := format.Bits
		if width == 0 {
			width = 8 * int(max(1, o.typ.Size))
		}
		return plan.Number{Kind: scalarKinds[format.Kind], X: n.X.Extend(width, format.Kind == spec.AsSigned), Size: width / 8}
	}
	switch kind := o.typ.Kind; {
	case kind == types.Bool:
		n.Kind = value.Bool
	case kind == types.Char:
		n.Kind = value.Char
	case kind == types.Float && o.typ.Size == 4:
		n.Kind = value.Float32
	case kind == types.Float && o.typ.Size == 8:
		n.Kind = value.Float64
	case kind == types.Float:
		return plan.Missing{Reason: "unsupported floating-point format"}
	case kind == types.Pointer, kind == types.Opaque:
		n.Kind = value.Hex
	case o.typ.Signed:
		n.Kind = value.Int
	}
	if o.typ.Kind == types.Enum {
		return plan.Enum{Number: n, Words: e.frame.wordsOf(o.typ)}
	}
	return n
}

func (e *evaluator) wide(o object, format spec.FormatKind) plan.Shape {
	w := plan.Wide{Format: plan.Uint128, Lo: e.word(o.at, 0)}
	high := int64(wordBits)
	switch {
	case o.typ.Size != 2*wordSize:
		return plan.Missing{Reason: plan.TooLarge}
	case format == spec.AsHex:
		w.Format = plan.Hex128
	case o.typ.Kind == types.Opaque:
		return plan.Tuple{Elems: []plan.Shape{hex(w.Lo), hex(e.word(o.at, wordSize))}}
	case o.typ.Kind == types.Float && e.machine.IsExtended(o.typ):
		w.Format, high = plan.Float80, 16
	case o.typ.Kind == types.Float:
		w.Format = plan.Float128
	case o.typ.Signed:
		w.Format = plan.Int128
	}
	if o.bits > 0 {
		high = min(high, o.bits-wordBits)
	}
	w.Hi = e.number(o.at.from(wordSize), high, w.Format == plan.Int128)
	return w
}

// wordsOf returns an enum's names. It is a set of flags if its values are
// single bits, and are not simply counting.
func (p *Planner) wordsOf(t *types.Type) *plan.Words {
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

func (e *evaluator) pointer(o object, room allowance) plan.Shape {
	if room.numeric() {
		return e.scalar(o, room.format)
	}
	if o.typ.PointsToRecord() && room.pointers <= 0 { // Looking at it may cost a search.
		return e.scalar(o, room.format)
	}
	switch target := e.target(o); {
	case target.typ.Kind == types.Char && target.typ.Size == 1:
		return e.chars(target.at, nil)
	case target.typ.IsRecord() && room.pointers > 0:
		return e.follow(e.word(o.at, 0), target, room)
	}
	return e.scalar(o, room.format)
}

// reference shows what a reference refers to. Only one inside another value
// counts as a pointer, since those can form cycles.
func (e *evaluator) reference(o object, room allowance) plan.Shape {
	target := e.target(o)
	if room.nesting == 0 || !target.typ.IsRecord() {
		room.pointers++
	}
	return e.follow(e.word(o.at, 0), target, room)
}

// follow shows the target of a pointer if that is allowed, and otherwise its address.
func (e *evaluator) follow(address *plan.Expr, target object, room allowance) plan.Shape {
	isPlain := e.view(target) == nil
	tooLarge := isPlain && len(e.frame.fieldsOf(target.typ)) > room.nodes && room.nesting > 0
	if room.pointers <= 0 || isPlain && (target.typ.Size < 0 || target.typ.Kind == types.Func) || tooLarge {
		e.spent++
		return hex(address)
	}
	room.pointers--
	room.nesting++
	return e.whole(target, room)
}

// whole shows an object so that, if its first byte cannot be read, it is missing
// itself, and not each of its members.
func (e *evaluator) whole(o object, room allowance) plan.Shape {
	if o.at.address() == nil || o.typ.Size == 0 || !o.typ.IsRecord() && o.typ.Kind != types.Array {
		return e.shape(o, room)
	}
	first := e.number(o.at, 8, false)
	shape := e.shape(o, room)
	switch shape.(type) {
	case plan.Struct, plan.List, plan.Tuple:
		return plan.Switch{X: first, Default: shape}
	}
	return shape
}

func (e *evaluator) record(o object, room allowance) plan.Shape {
	fields := e.frame.fieldsOf(o.typ)
	switch {
	case o.typ.Size < 0 && len(fields) == 0:
		return plan.Missing{Reason: plan.TypeNotDescribed}
	case len(fields) > max(room.nodes, 1) && room.nesting > 1:
		return plan.Missing{Reason: plan.TooLarge}
	}
	var s plan.Struct
	limit := e.spent + room.nodes
	for i, f := range fields {
		if i == max(room.nodes, 1) {
			more := strconv.Itoa(len(fields)-i) + " more members; name them to see them"
			s.Members = append(s.Members, plan.Member{Name: "...", Shape: plan.Missing{Reason: plan.Reason(more)}})
			break
		}
		shape := e.shape(e.fieldOf(o, f), room.inner(limit-e.spent, len(fields)-i))
		s.Members = append(s.Members, plan.Member{Name: f.name, Shape: shape})
	}
	e.spent = max(e.spent, limit-room.nodes+1)
	return s
}

func (e *evaluator) tuple(parts []object, room allowance) plan.Shape {
	var t plan.Tuple
	limit := e.spent + room.nodes
	for i, part := range parts {
		t.Elems = append(t.Elems, e.shape(part, room.inner(limit-e.spent, len(parts)-i)))
	}
	return t
}

func (e *evaluator) array(o object, room allowance) plan.Shape {
	s, _ := e.elements(o)
	flexible := s.length == nil || o.typ.Count == 0 && !e.frame.Go && e.frame.lang == language(cFamily{})
	switch {
	case s.elem.Kind == types.Char && s.elem.Size == 1 && !room.numeric() && flexible:
		return e.chars(s.at, nil)
	case s.elem.Kind == types.Char && s.elem.Size == 1 && !room.numeric():
		return e.chars(s.at, s.length)
	case flexible:
		e.spent++
		return hex(s.start())
	}
	if reason := o.at.reason(endless); reason != "" && o.typ.Size != 0 {
		return plan.Missing{Reason: reason}
	}
	return e.list(s, room)
}

func (e *evaluator) list(s sequence, room allowance) plan.Shape {
	e.spent++
	list := plan.List{Len: s.length}
	count := int64(e.frame.limits.Elems)
	switch s.length.Op {
	case plan.OpConst:
		count = int64(min(uint64(count), s.length.K))
	case plan.OpUnavailable:
		return list
	}
	if s.elem.Size > 0 {
		count = min(count, int64(max(1, room.nodes)), max(1, largestCopy/s.elem.Size))
	}
	if address := s.at.address(); address != nil && s.length.Op != plan.OpConst && s.elem.Size > 0 && count > 0 && !s.isBits {
		// Only as much is copied as there is: what follows may not be mapped.
		size := int(min(count*s.elem.Size, largestCopy))
		if !e.spend(size) {
			return plan.Missing{Reason: plan.TooMuchToRead}
		}
		length := plan.Binary(plan.OpMul, s.length, plan.Const(uint64(s.elem.Size)))
		s.at = place{{size: endless, address: address, copied: &plan.Memory{Addr: address, Size: size, Len: length}}}
	}
	// All elements get the same room, and as many are shown as then fit.
	limit, each := e.spent+room.nodes, room.inner(room.nodes, int(min(count, 2)))
	for i, cost := int64(0), 0; i < count && (i == 0 || e.spent+cost <= limit+1) && e.reads < plan.MaxSiteReads*3/4; i++ {
		before := e.spent
		list.Elems = append(list.Elems, e.shape(e.element(s, plan.Const(uint64(i))), each))
		e.spent = max(e.spent, before+1)
		cost = e.spent - before
	}
	return list
}
