package debuginfo

import "github.com/sonde-trace/sonde/internal/core/addr"

// Value is the value of an attribute. The zero Value is an absent one.
type Value struct {
	u    *Unit
	raw  uint64
	die  uint32 // the entry that holds it
	form form
}

// Class is the kind of thing that a Value holds.
type Class uint8

// The classes. Before DWARF 4 the offset of a list is a ClassConstant.
const (
	ClassNone Class = iota
	ClassAddress
	ClassConstant
	ClassFlag
	ClassString
	ClassReference
	ClassBlock // also an expression, and a 16-byte constant
	ClassList  // an offset or an index into another section
)

var classes = [formCount]Class{
	formAddr: ClassAddress, formAddrx: ClassAddress, formAddrxOffset: ClassAddress,
	formAddrx1: ClassAddress, formAddrx2: ClassAddress, formAddrx3: ClassAddress, formAddrx4: ClassAddress,

	formData1: ClassConstant, formData2: ClassConstant, formData4: ClassConstant, formData8: ClassConstant,
	formSdata: ClassConstant, formUdata: ClassConstant, formImplicitConst: ClassConstant,

	formFlag: ClassFlag, formFlagPresent: ClassFlag,

	formString: ClassString, formStrp: ClassString, formLineStrp: ClassString, formStrpSup: ClassString,
	formStrx: ClassString, formStrx1: ClassString, formStrx2: ClassString, formStrx3: ClassString, formStrx4: ClassString,

	formRef1: ClassReference, formRef2: ClassReference, formRef4: ClassReference, formRef8: ClassReference,
	formRefUdata: ClassReference, formRefAddr: ClassReference, formRefSig8: ClassReference,
	formRefAlt: ClassReference, formRefSup4: ClassReference, formRefSup8: ClassReference,

	formBlock: ClassBlock, formBlock1: ClassBlock, formBlock2: ClassBlock, formBlock4: ClassBlock,
	formExprloc: ClassBlock, formData16: ClassBlock,

	formSecOffset: ClassList, formLoclistx: ClassList, formRnglistx: ClassList,
}

// Valid reports whether the attribute is present.
func (v Value) Valid() bool { return v.form != formNone }

// Class returns the kind of the value.
func (v Value) Class() Class { return classes[v.form] }

// Unit returns the unit of the entry that holds the value. An expression must
// be evaluated against that unit.
func (v Value) Unit() *Unit { return v.u }

// Uint returns a constant. A negative one comes in two's complement.
func (v Value) Uint() (uint64, bool) {
	if v.Class() != ClassConstant {
		return 0, false
	}
	return v.raw, true
}

// Int returns a constant. One of fixed size has no sign of its own, and is
// extended with zeros.
func (v Value) Int() (int64, bool) {
	n, ok := v.Uint()
	return int64(n), ok
}

// Flag reports whether the value is a flag that is set.
func (v Value) Flag() bool {
	return v.form == formFlagPresent || v.form == formFlag && v.raw != 0
}

// Str returns a string, or "".
func (v Value) Str() string {
	switch v.form {
	case formString:
		return alias(unpack(v.u.data, v.raw))
	case formStrp:
		return v.u.file.str.stringAt(v.raw)
	case formLineStrp:
		return v.u.file.lineStr.stringAt(v.raw)
	case formStrpSup:
		if alt := v.u.file.alt(); alt != nil {
			return alt.str.stringAt(v.raw)
		}
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4:
		if off, ok := v.u.file.strOffsets.entry(v.u.base.strOffsets, v.raw, v.u.offsetSize); ok {
			return v.u.file.str.stringAt(off)
		}
	}
	return ""
}

// Ref returns the entry that a reference names, in whichever unit or file.
func (v Value) Ref() DIE {
	switch v.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		return v.u.DIEAt(v.raw)
	case formRefAddr:
		return v.u.DIEAtSection(v.raw)
	case formRefAlt, formRefSup4, formRefSup8:
		return v.u.file.alt().dieAt(v.raw)
	case formRefSig8:
		if u := v.u.file.signatures()[v.raw]; u != nil {
			return u.load().DIEAt(u.typeOffset)
		}
	}
	return DIE{}
}

// Block returns the bytes of a block or an expression, or nil.
func (v Value) Block() []byte {
	if v.Class() != ClassBlock {
		return nil
	}
	return unpack(v.u.data, v.raw)
}

// Addr returns an address.
func (v Value) Addr() (addr.Linked, bool) {
	switch {
	case v.form == formAddr:
		return addr.Linked(v.raw), true
	case v.form == formAddrxOffset:
		a, ok := v.u.Addr(v.raw >> 32)
		return a + addr.Linked(uint32(v.raw)), ok
	case v.Class() == ClassAddress:
		return v.u.Addr(v.raw)
	}
	return 0, false
}

// isOffset reports whether the value can be an offset into another section.
func (v Value) isOffset() bool {
	return v.form == formSecOffset || (v.form == formData4 || v.form == formData8) && v.u.version < 4
}
