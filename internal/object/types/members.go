package types

import (
	"debug/dwarf"
	"encoding/binary"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
)

// Member is a part of a structure or union that takes room in it.
type Member struct {
	Name string // empty for an anonymous member and for a base class
	Type *Type
	DIE  debuginfo.DIE
	// Offset is in bits from the start, unless Locator is set.
	Offset int64
	// Bits is the width of a bit-field, and otherwise zero.
	Bits int64
	// Locator is the DWARF expression that turns an object's address into that
	// of its virtual base class.
	Locator []byte
	// Base marks a base class, Embedded an embedded field of Go, and Artificial
	// what the compiler added, such as the pointer to the virtual table.
	Base, Embedded, Artificial bool
}

// Members returns the parts of a structure or union, in order.
func (d *Def) Members() []Member {
	if d.listed || !d.IsRecord() {
		return d.members
	}
	d.listed = true
	for child := range d.DIE.Children() {
		switch child.Tag() {
		case dwarf.TagMember, dwarf.TagInheritance:
			if !child.Has(dwarf.AttrDeclaration) { // That is a static member.
				d.members = append(d.members, d.table.member(child))
			}
		case dwarf.TagVariantPart:
			d.variants = d.table.variants(child)
		}
	}
	// gcc 12 does not say of an enum that it has the byte order of the numbers around it.
	if slices.ContainsFunc(d.members, func(m Member) bool { return m.Type.BigEndian }) {
		for i, m := range d.members {
			if m.Bits > 0 || m.Type.Kind == Enum && !m.Type.BigEndian {
				d.members[i].Type = m.Type.unsupported("byte order not certain")
			}
		}
	}
	return d.members
}

func (t *Table) member(die debuginfo.DIE) Member {
	embedded, _ := die.Attr(attrGoEmbedded).Uint()
	m := Member{
		Name: die.Name(), Type: t.Of(die.Type()), DIE: die,
		Bits:       max(0, size(die.Attr(dwarf.AttrBitSize))),
		Base:       die.Tag() == dwarf.TagInheritance,
		Embedded:   embedded != 0 || die.Attr(attrGoEmbedded).Flag(),
		Artificial: die.Attr(dwarf.AttrArtificial).Flag(),
	}
	if m.Base {
		m.Name = ""
	}
	location := die.Attr(dwarf.AttrDataMemberLoc)
	if expr := location.Block(); expr == nil {
		m.Offset = 8 * max(0, size(location))
	} else if ops := dwarfop.Of(expr, die.Unit()); ops.Is(dwarfop.PlusUconst) && ops[0].A < maxSize { // as DWARF 2 writes an offset
		m.Offset = 8 * int64(ops[0].A)
	} else {
		m.Locator = expr
	}
	m.Offset += max(0, size(die.Attr(dwarf.AttrDataBitOffset)))
	if fromTop, ok := die.Attr(dwarf.AttrBitOffset).Int(); ok {
		// Before DWARF 4 a bit-field counts from the top of its storage unit.
		unit := size(die.Attr(dwarf.AttrByteSize))
		if unit == Unsized {
			unit = m.Type.Size
		}
		m.Offset = max(0, m.Offset+8*unit-int64(int32(fromTop))-m.Bits)
	}
	return m
}

// Variants describes a Rust enum that has content.
type Variants struct {
	// Tag holds the number that picks an arm. Its Type is nil if there is only one.
	Tag  Member
	Arms []Arm
}

// Arm is one variant: a structure that has the variant's name.
type Arm struct {
	Member
	// When is the tag's value, unless the arm is the Default for every other value.
	// WhenHigh is the upper half of one of 128 bits.
	When, WhenHigh uint64
	Default        bool
}

// Variants returns the alternatives of a Rust enum, or nil for any other type.
func (d *Def) Variants() *Variants {
	d.Members()
	return d.variants
}

func (t *Table) variants(part debuginfo.DIE) *Variants {
	v := &Variants{}
	if tag := part.Attr(dwarf.AttrDiscr).Ref(); tag.Valid() {
		v.Tag = t.member(tag)
	}
	for variant := range part.Children() {
		if variant.Tag() != dwarf.TagVariant {
			continue
		}
		when := variant.Attr(dwarf.AttrDiscrValue)
		for child := range variant.Children() {
			if child.Tag() == dwarf.TagMember {
				arm := Arm{Member: t.member(child), When: lowWord(when), Default: !when.Valid()}
				if block := when.Block(); len(block) == 16 {
					arm.WhenHigh = binary.LittleEndian.Uint64(block[8:])
				}
				if steps := maxInhabitedSteps; !arm.Default || isInhabited(arm.Type, &steps) {
					v.Arms = append(v.Arms, arm)
				}
				break
			}
		}
	}
	return v
}

const maxInhabitedSteps = 500

// isInhabited reports whether a Rust type can have a value. rustc lists a variant that
// cannot, such as the Err of a Result<T, Infallible>, as if it were the default.
func isInhabited(t *Type, steps *int) bool {
	switch *steps--; {
	case *steps < 0:
		return true
	case t.Name == "!", t.Kind == Enum && len(t.Enumerators()) == 0:
		return false
	case t.Kind == Array:
		return t.Count == 0 || isInhabited(t.Elem(), steps)
	case t.Variants() != nil:
		return slices.ContainsFunc(t.Variants().Arms, func(a Arm) bool { return isInhabited(a.Type, steps) })
	}
	return t.Kind != Struct || !slices.ContainsFunc(t.Members(), func(m Member) bool { return !isInhabited(m.Type, steps) })
}

// lowWord returns a constant, or the low 64 bits of one that is written as a block.
func lowWord(v debuginfo.Value) uint64 {
	if block := v.Block(); len(block) > 0 {
		c := wire.Little(block)
		return c.Uint(min(8, len(block)))
	}
	n, _ := v.Uint()
	return n
}

// Enumerator is a named value of an enum.
type Enumerator struct {
	Name  string
	Value uint64 // extended to 64 bits as the enum's type asks
}

// Enumerators returns the named values of an enum, in order.
func (d *Def) Enumerators() []Enumerator {
	var all []Enumerator
	for child := range d.DIE.Children() {
		if child.Tag() != dwarf.TagEnumerator {
			continue
		}
		n := lowWord(child.Attr(dwarf.AttrConstValue))
		if unused := 64 - 8*d.Size; d.Signed && d.Size > 0 && unused > 0 {
			n = uint64(int64(n) << unused >> unused)
		}
		all = append(all, Enumerator{child.Name(), n})
	}
	return all
}

// TypeArguments returns a template's or generic's type arguments, with those of a pack.
func (d *Def) TypeArguments() (all []*Type) {
	for _, argument := range d.arguments(dwarf.TagTemplateTypeParameter) {
		all = append(all, d.table.Of(argument.Type()))
	}
	return all
}

// TypeArgument returns the first of [Def.TypeArguments], or nil.
func (d *Def) TypeArgument() *Type {
	if all := d.arguments(dwarf.TagTemplateTypeParameter); len(all) > 0 {
		return d.table.Of(all[0].Type())
	}
	return nil
}

// ValueArguments returns a template's arguments that are numbers.
func (d *Def) ValueArguments() (all []uint64) {
	for _, argument := range d.arguments(dwarf.TagTemplateValueParameter) {
		if n, ok := argument.Attr(dwarf.AttrConstValue).Uint(); ok {
			all = append(all, n)
		}
	}
	return all
}

const tagGNUParameterPack dwarf.Tag = 0x4107

func (d *Def) arguments(tag dwarf.Tag) (all []debuginfo.DIE) {
	for child := range d.DIE.Children() {
		switch child.Tag() {
		case tag:
			all = append(all, child)
		case tagGNUParameterPack:
			for packed := range child.Children() {
				if packed.Tag() == tag {
					all = append(all, packed)
				}
			}
		}
	}
	return all
}
