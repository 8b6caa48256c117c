// Package types reads source types from DWARF.
//
// A type's parts are read when they are first asked for, so types that refer to
// each other cost nothing until they are followed. Typedefs and qualifiers are
// seen through, and survive only in a type's spelling. A structure that a unit
// merely declares is completed from the units that define it, if they agree.
//
// Damaged debug information can make a type contain itself. Nothing here loops
// on that, but a caller that descends through members must bound its depth.
package types

import (
	"debug/dwarf"
	"reflect"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// Kind is what a type is, once typedefs and qualifiers are removed.
type Kind uint8

// The kinds of type.
const (
	Void Kind = iota
	Bool
	Int  // of any width, signed or not
	Char // a type that is meant for text: char, but not int8_t
	Float
	Complex
	Enum
	Pointer
	Reference
	Array
	Struct // also a class, and a Rust enum with content
	Union
	Func
	Opaque // anything else, such as a pointer to a member
)

// Unsized is the size of an incomplete type, or of one whose size only a run can tell.
const Unsized = -1

// MaxNesting bounds every walk from a type to the types inside it.
const MaxNesting = 48

// maxSize is more than any real type needs, and leaves room to count in bits.
const maxSize = 1 << 48

// PointerSize is the size of an address in every program that can be probed.
const PointerSize = 8

// Type is a source type. Types that differ only in spelling share a [Def].
type Type struct {
	*Def
	spelled  debuginfo.DIE
	spelling string
}

// Def is what a type is made of.
type Def struct {
	Kind   Kind
	Size   int64 // in bytes, or Unsized
	Signed bool
	// Name is the unqualified name of the definition itself, never a typedef's.
	Name string
	// DIE is the definition. It is zero for a type that was made up.
	DIE debuginfo.DIE
	// GoKind is set for the types of Go code.
	GoKind reflect.Kind
	// BigEndian says that a number is stored with its highest byte first.
	BigEndian bool
	// Unsupported, unless empty, says why the values of an Opaque type cannot be read.
	Unsupported string

	// Count is the length of an array, or Unsized. Bound then locates the length
	// of a variable-length array, less one if BoundIsLast.
	Count       int64
	Bound       debuginfo.Value
	BoundIsLast bool

	table     *Table
	goMap     debuginfo.DIE
	elem      *Type
	elemDIE   debuginfo.DIE
	members   []Member
	variants  *Variants
	listed    bool
	alignment int64
}

// Table reads the types of one file, each once. It is not safe for concurrent use.
type Table struct {
	data    *debuginfo.Data
	types   map[debuginfo.DIE]*Type
	defined map[string]debuginfo.DIE
	names   map[debuginfo.DIE]string
	depth   int
}

// NewTable returns an empty table. data may be nil.
func NewTable(data *debuginfo.Data) *Table {
	return &Table{data: data, types: map[debuginfo.DIE]*Type{}, defined: map[string]debuginfo.DIE{}, names: map[debuginfo.DIE]string{}}
}

// The attributes that Go adds (cmd/internal/dwarf).
const (
	attrGoKind     dwarf.Attr = 0x2900
	attrGoKey      dwarf.Attr = 0x2901
	attrGoElem     dwarf.Attr = 0x2902
	attrGoEmbedded dwarf.Attr = 0x2903
	attrGNUVector  dwarf.Attr = 0x2107
)

// endBig is a value of DW_AT_endianity.
const endBig = 1

// Of returns the type that a DIE describes. The zero DIE is void.
func (t *Table) Of(die debuginfo.DIE) *Type {
	if known, ok := t.types[die]; ok {
		return known
	}
	if t.depth > MaxNesting {
		return &Type{Def: &Def{Kind: Opaque, Size: Unsized, Name: "?", table: t}}
	}
	t.depth++
	typ := &Type{Def: t.define(die), spelled: die}
	t.depth--
	t.types[die] = typ
	return typ
}

func (t *Table) define(die debuginfo.DIE) *Def {
	if !die.Valid() {
		return &Def{Kind: Void, Size: Unsized, Name: "void", table: t}
	}
	def := &Def{Kind: Opaque, Size: size(die.Attr(dwarf.AttrByteSize)), Name: t.name(die), DIE: die, table: t}
	order, _ := die.Attr(dwarf.AttrEndianity).Uint()
	def.BigEndian = order == endBig
	goKind, _ := die.Attr(attrGoKind).Uint()
	def.GoKind = reflect.Kind(goKind & 0x1f)
	switch tag := die.Tag(); tag {
	case dwarf.TagTypedef, dwarf.TagConstType, dwarf.TagVolatileType, dwarf.TagRestrictType, dwarf.TagAtomicType:
		return t.alias(def)
	case dwarf.TagBaseType:
		if def.Kind, def.Signed = baseKind(die); def.Kind == Opaque {
			def.Unsupported = "unsupported kind of number"
		}
	case dwarf.TagPointerType:
		def.Kind, def.Size, def.elemDIE = Pointer, PointerSize, die.Type()
	case dwarf.TagReferenceType, dwarf.TagRvalueReferenceType:
		def.Kind, def.Size, def.elemDIE = Reference, PointerSize, die.Type()
	case dwarf.TagUnspecifiedType:
		def.Kind = Void
		if def.Name == "decltype(nullptr)" {
			def.Kind, def.Size = Pointer, PointerSize
		}
	case dwarf.TagPtrToMemberType:
		def.Size = PointerSize
		if die.Type().Tag() == dwarf.TagSubroutineType {
			def.Size *= 2
		}
	case dwarf.TagSubroutineType:
		def.Kind = Func
		if def.GoKind == reflect.Func { // A Go func value points to a closure.
			def.Kind, def.Size = Pointer, PointerSize
		}
	case dwarf.TagArrayType:
		return t.array(def)
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType, dwarf.TagEnumerationType:
		return t.tagged(def, tag)
	default:
		def.Unsupported = "unsupported kind of type"
	}
	return def
}

// alias sees through a typedef. Go describes its maps, channels and interfaces
// as typedefs of the runtime's types, and those keep their own name and kind.
func (t *Table) alias(def *Def) *Def {
	target := t.Of(def.DIE.Type()).Def
	if def.GoKind == reflect.Invalid || def.GoKind == target.GoKind {
		return target
	}
	renamed := *target
	renamed.Name, renamed.GoKind = def.Name, def.GoKind
	if def.GoKind == reflect.Map {
		renamed.goMap = def.DIE
	}
	return &renamed
}

func (t *Table) tagged(def *Def, tag dwarf.Tag) *Def {
	if def.DIE.Attr(dwarf.AttrDeclaration).Flag() {
		if definition := t.definition(def.DIE); definition.Valid() {
			return t.Of(definition).Def
		}
		if tag != dwarf.TagEnumerationType {
			def.Size = Unsized
		}
	}
	switch tag {
	case dwarf.TagUnionType:
		def.Kind = Union
		finishUnion(def)
	case dwarf.TagEnumerationType:
		def.Kind = Enum
		t.finishEnum(def)
	default:
		def.Kind = Struct
	}
	return def
}

// finishUnion recognizes a transparent union, which gcc describes without its members.
// It is passed as its first member, which in practice is a pointer.
func finishUnion(def *Def) {
	if def.Size <= 1 || len(memberNames(def.DIE)) > 0 {
		return
	}
	if def.Kind = Pointer; def.Size != PointerSize {
		def.Kind, def.Unsupported = Opaque, "members not described"
	}
}

func (t *Table) finishEnum(def *Def) {
	if under := def.DIE.Type(); under.Valid() {
		base := t.Of(under)
		def.Signed = base.Signed
		if def.Size == Unsized {
			def.Size = base.Size
		}
		return
	}
	for _, e := range def.Enumerators() {
		def.Signed = def.Signed || int64(e.Value) < 0
	}
}

// array turns each dimension into an array of the next.
func (t *Table) array(def *Def) *Def {
	var dimensions []debuginfo.DIE
	for child := range def.DIE.Children() {
		if child.Tag() == dwarf.TagSubrangeType && len(dimensions) < MaxNesting {
			dimensions = append(dimensions, child)
		}
	}
	if len(dimensions) == 0 {
		dimensions = []debuginfo.DIE{{}}
	}
	if !isPlainArray(def.DIE, dimensions) {
		def.Size, def.Unsupported = Unsized, "array with a lower bound, stride or order of its own"
		return def
	}
	elem := t.Of(def.DIE.Type())
	for i := len(dimensions) - 1; i >= 0; i-- {
		elem = arrayOf(elem, dimensions[i])
	}
	elem.DIE, elem.Name, elem.GoKind, elem.table = def.DIE, def.Name, def.GoKind, t
	if def.Size != Unsized { // A vector of three is padded to four.
		elem.Size = def.Size
	}
	return elem.Def
}

// isPlainArray reports whether an array is laid out and indexed as in C.
func isPlainArray(array debuginfo.DIE, dimensions []debuginfo.DIE) bool {
	order, _ := array.Attr(dwarf.AttrOrdering).Uint()
	language, _ := array.Unit().Root().Attr(dwarf.AttrLanguage).Uint()
	// Ada, COBOL, Fortran, Julia, Modula, Pascal and PL/I count from 1 (DWARF 5, table 7.17).
	fromOne := slices.Contains([]uint64{3, 5, 6, 7, 8, 9, 0xa, 0xd, 0xe, 0xf, 0x17, 0x1f, 0x22, 0x23, 0x2d, 0x2e, 0x2f, 0x3f}, language)
	return order == 0 && !array.Has(dwarf.AttrDataLocation) && !slices.ContainsFunc(append(dimensions, array), func(d debuginfo.DIE) bool {
		lower := d.Attr(dwarf.AttrLowerBound)
		n, constant := lower.Uint()
		return d.Has(dwarf.AttrStride) || d.Has(dwarf.AttrStrideSize) || d != array && (n != 0 || !constant && (lower.Valid() || fromOne))
	})
}

func arrayOf(elem *Type, dimension debuginfo.DIE) *Type {
	def := &Def{Kind: Array, Size: Unsized, Count: Unsized, elem: elem}
	bound := dimension.Inherited(dwarf.AttrCount)
	if !bound.Valid() {
		bound, def.BoundIsLast = dimension.Inherited(dwarf.AttrUpperBound), true
	}
	n, constant := bound.Uint()
	if def.BoundIsLast {
		n++
	}
	switch {
	case !constant:
		def.Bound = bound
	case n < maxSize:
		def.Count = int64(n)
		if elem.Size == 0 || elem.Size > 0 && def.Count < maxSize/elem.Size {
			def.Size = def.Count * elem.Size
		}
	}
	return &Type{Def: def}
}

func size(v debuginfo.Value) int64 {
	if n, ok := v.Uint(); ok && n < maxSize {
		return int64(n)
	}
	return Unsized
}

// baseKind interprets DW_AT_encoding (DWARF 5, table 7.11).
func baseKind(die debuginfo.DIE) (kind Kind, signed bool) {
	const (
		address, boolean, complexFloat, float            = 1, 2, 3, 4
		signedInt, signedChar, unsignedInt, unsignedChar = 5, 6, 7, 8
		utf                                              = 0x10
	)
	switch encoding, _ := die.Attr(dwarf.AttrEncoding).Uint(); encoding {
	case boolean:
		return Bool, false
	case complexFloat:
		return Complex, false
	case float:
		return Float, false
	case utf:
		return Char, false
	case signedChar, unsignedChar:
		if die.Name() == "char" {
			return Char, encoding == signedChar
		}
		return Int, encoding == signedChar
	case signedInt, unsignedInt, address:
		if strings.Contains(die.Name(), "_BitInt") { // Its width may not be given, and its upper bits are undefined.
			break
		}
		return Int, encoding == signedInt
	}
	return Opaque, false
}

// Scalar makes up a type that has no parts.
func Scalar(kind Kind, size int64, signed bool, name string) *Type {
	return &Type{Def: &Def{Kind: kind, Size: size, Signed: signed, Name: name}}
}

// PointerTo makes up a pointer type.
func PointerTo(target *Type) *Type {
	return &Type{Def: &Def{Kind: Pointer, Size: PointerSize, elem: target}}
}

// Elem returns what a pointer or reference refers to, or an array's element.
// For any other type it is void.
func (d *Def) Elem() *Type {
	switch {
	case d.elem != nil:
	case d.table == nil:
		d.elem = Scalar(Void, Unsized, false, "void")
	default:
		d.elem = d.table.Of(d.elemDIE)
	}
	return d.elem
}

// GoMapTypes returns the types of a Go map's keys and values, or nil.
func (d *Def) GoMapTypes() (key, elem *Type) {
	if !d.goMap.Has(attrGoKey) {
		return nil, nil
	}
	return d.table.Of(d.goMap.Attr(attrGoKey).Ref()), d.table.Of(d.goMap.Attr(attrGoElem).Ref())
}

// IsRecord reports whether the type is a structure or a union.
func (d *Def) IsRecord() bool { return d.Kind == Struct || d.Kind == Union }

// IsVector reports whether the type is an array that is meant for a vector register.
func (d *Def) IsVector() bool { return d.Kind == Array && d.DIE.Has(attrGNUVector) }

// Align returns the alignment that the type has by nature, or that was asked for.
func (d *Def) Align() int64 { return d.align(0) }

// MemberAlign returns the alignment that a record has from its members alone.
func (d *Def) MemberAlign() int64 { return d.memberAlign(0) }

func (d *Def) memberAlign(depth int) int64 {
	n := int64(1)
	for _, m := range d.Members() {
		n = max(n, m.Type.align(depth+1), size(m.DIE.Attr(dwarf.AttrAlignment)))
	}
	for d.Size > 0 && d.Size%n != 0 { // It is packed.
		n /= 2
	}
	return n
}

func (d *Def) align(depth int) int64 {
	if d.alignment > 0 {
		return d.alignment
	}
	d.alignment = 1
	switch {
	case depth > MaxNesting:
	case d.Kind == Complex:
		d.alignment = max(1, d.Size/2)
	case d.Kind == Array && !d.IsVector():
		d.alignment = d.Elem().align(depth + 1)
	case d.IsRecord():
		d.alignment = d.memberAlign(depth)
	case d.Kind == Opaque:
		d.alignment = max(1, min(d.Size, PointerSize))
	default:
		d.alignment = max(1, d.Size)
	}
	d.alignment = max(d.alignment, size(d.DIE.Attr(dwarf.AttrAlignment)))
	return d.alignment
}

// Table returns the table that the type was read by, or nil if it was made up.
func (d *Def) Table() *Table { return d.table }

// PointsToRecord reports whether the type is a pointer to a structure or union.
// Unlike [Def.Elem], it never has to search for a definition.
func (d *Def) PointsToRecord() bool {
	if d.elem != nil {
		return d.Kind == Pointer && d.elem.IsRecord()
	}
	die := d.elemDIE
	for i := 0; i < MaxNesting && (die.Tag() == dwarf.TagTypedef || qualifiers[die.Tag()] != ""); i++ {
		die = die.Type()
	}
	return d.Kind == Pointer && keywords[die.Tag()] != "" && die.Tag() != dwarf.TagEnumerationType
}

// WithSize returns a declared type whose size is known from elsewhere.
func (t *Type) WithSize(size int64) *Type {
	def := *t.Def
	def.Size = size
	return &Type{Def: &def, spelled: t.spelled}
}

// CharSize returns the size of a character of a type that is meant for text, and
// otherwise zero. In C the wide ones are typedefs of integers.
func (t *Type) CharSize() int64 {
	if t.Kind == Char || t.Kind == Int && (t.Size == 2 || t.Size == 4) && t.spelledWith(func(d debuginfo.DIE) bool {
		return d.Name() == "wchar_t" || d.Name() == "char16_t" || d.Name() == "char32_t"
	}) {
		return t.Size
	}
	return 0
}

// IsAtomic reports whether the type is qualified with _Atomic.
func (t *Type) IsAtomic() bool {
	return t.spelledWith(func(d debuginfo.DIE) bool { return d.Tag() == dwarf.TagAtomicType })
}

// IsConst reports whether the type is qualified with const.
func (t *Type) IsConst() bool {
	return t.spelledWith(func(d debuginfo.DIE) bool { return d.Tag() == dwarf.TagConstType })
}

// spelledWith tests the typedefs and qualifiers that lead to the definition, and that itself.
func (t *Type) spelledWith(test func(debuginfo.DIE) bool) bool {
	for i, die := 0, t.spelled; i < MaxNesting && die.Valid(); i, die = i+1, die.Type() {
		if test(die) || die == t.DIE {
			return test(die)
		}
	}
	return false
}

// unsupported returns the type as one whose values cannot be read.
func (t *Type) unsupported(why string) *Type {
	opaque := t.WithSize(t.Size)
	opaque.Kind, opaque.Unsupported = Opaque, why
	return opaque
}
