package abi

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
)

// rustc passes a value that is one scalar, or a pair of them, as those scalars.
// It packs any other of up to a word into an integer, and passes a larger one by
// its address. This is not promised, but has held since before release 1.50;
// what has varied, as for results of two words, is left unknown.

// scalar is a number or a pointer in a value.
type scalar struct {
	offset, size int64
	float        bool
}

// rustForm is what rustc makes of a type.
type rustForm uint8

const (
	asScalars rustForm = iota // none, one or two
	asBytes
	unsure
)

func rustScalars(t *types.Type, offset int64, steps *int) ([]scalar, rustForm) {
	switch *steps--; {
	case *steps < 0 || t.Size < 0 || t.Kind == types.Union:
		return nil, unsure
	case t.Size == 0:
		return nil, asScalars
	case t.Kind == types.Array:
		return nil, asBytes
	case t.Kind != types.Struct:
		return []scalar{{offset, t.Size, t.Kind == types.Float}}, asScalars
	case t.Variants() != nil:
		return rustEnumScalars(t.Variants(), offset, steps)
	}
	var all []scalar
	fields, worst := 0, asScalars
	for _, m := range t.Members() {
		if m.Type.Size != 0 {
			inner, form := rustScalars(m.Type, offset+m.Offset/8, steps)
			all, fields, worst = append(all, inner...), fields+1, max(worst, form)
		}
	}
	switch {
	case fields > 2, len(all) > 2:
		return nil, asBytes
	case worst != asScalars:
		return nil, worst
	case fields == 1 && len(all) == 2 && !InRustLibrary(t) && !isVariant(t):
		return nil, unsure // With repr(C), which is not recorded, a pair is not unwrapped.
	}
	slices.SortFunc(all, func(a, b scalar) int { return int(a.offset - b.offset) })
	return all, asScalars
}

func isVariant(t *types.Type) bool { return t.Table().Of(t.DIE.Parent()).Variants() != nil }

// rustEnumScalars lays an enum's variants over each other. They stay scalars if
// all that any has fall on the same one or two.
func rustEnumScalars(v *types.Variants, offset int64, steps *int) ([]scalar, rustForm) {
	var all []scalar
	niche, filled := false, 0
	for _, arm := range v.Arms {
		inner, form := rustScalars(arm.Type, offset+arm.Offset/8, steps)
		if form != asScalars {
			return nil, form
		}
		niche, filled = niche || arm.Default, filled+min(1, len(inner))
		for _, s := range inner {
			if !slices.Contains(all, s) {
				all = append(all, s)
			}
		}
	}
	if !niche && v.Tag.Type != nil {
		all = slices.Insert(all, 0, scalar{offset + v.Tag.Offset/8, v.Tag.Type.Size, false})
	}
	switch {
	case niche && filled > 1, len(all) == 3 && all[1].offset == all[2].offset && all[1].size == all[2].size:
		return nil, unsure
	case len(all) > 2:
		return nil, asBytes
	}
	return all, asScalars
}

// InRustLibrary reports whether a type belongs to Rust's standard library, or is built in.
func InRustLibrary(t *types.Type) bool {
	name := t.DIE.QualifiedName()
	return strings.IndexAny(name, "(&*") == 0 || slices.ContainsFunc([]string{"core::", "alloc::", "std::"}, func(crate string) bool { return strings.HasPrefix(name, crate) })
}

func rustLayout(t *types.Type) ([]scalar, rustForm) {
	steps := maxSteps
	return rustScalars(t, 0, &steps)
}

// RustParam tells which bytes of a parameter travel together, and whether it is
// passed by its address. The slot is not Known, and its parts have no Source.
func (m *Machine) RustParam(t *types.Type) Slot {
	scalars, form := rustLayout(t)
	var slot Slot
	switch {
	case form == asScalars:
		for _, s := range scalars {
			slot.Parts = append(slot.Parts, Part{Offset: s.offset, Size: min(s.size, wordSize)})
		}
	case form == asBytes && t.Size <= wordSize:
		slot.Parts = []Part{{Size: t.Size}}
	default:
		steps := maxSteps
		slot.Indirect = form == asBytes || t.Size > 4*wordSize || t.Size > 2*wordSize && !hasWideScalar(t, &steps)
	}
	return slot
}

// hasWideScalar reports whether a type may hold a number of more than a word.
func hasWideScalar(t *types.Type, steps *int) bool {
	if *steps--; *steps < 0 || !t.IsRecord() {
		return t.Size > wordSize
	}
	parts := slices.Clone(t.Members())
	if v := t.Variants(); v != nil {
		for _, arm := range v.Arms {
			parts = append(parts, arm.Member)
		}
		if v.Tag.Type != nil {
			parts = append(parts, v.Tag)
		}
	}
	return slices.ContainsFunc(parts, func(m types.Member) bool { return hasWideScalar(m.Type, steps) })
}

// RustResult returns a result's slot, where that is certain whether or not the
// function is extern "C". byAddress says that the function is seen to take the
// result's address.
func (m *Machine) RustResult(t *types.Type, byAddress bool) Slot {
	scalars, form := rustLayout(t)
	wide := slices.ContainsFunc(scalars, func(s scalar) bool { return s.size > wordSize })
	switch {
	case t.Size > wordSize && byAddress, t.Size > 2*wordSize && form == asBytes, t.Size > 4*wordSize:
		slot := whole(wordSize, Source{Reg: m.ResultAddress})
		slot.Indirect = true
		return slot
	case form == asBytes && t.Size <= wordSize && m.inIntegerForC(t):
		return whole(t.Size, Source{Reg: m.Results[0]})
	case form != asScalars, len(scalars) == 2 && wide:
		return Slot{}
	case wide && !scalars[0].float:
		scalars = []scalar{{0, wordSize, false}, {wordSize, wordSize, false}}
	}
	slot, free, vector := Slot{Known: true}, m.Results, m.Vector
	for _, s := range scalars {
		part := Part{s.offset, s.size, Source{Reg: vector}}
		if s.float {
			vector++
		} else {
			part.Reg, free = free[0], free[1:]
		}
		slot.Parts = append(slot.Parts, part)
	}
	if len(scalars) == 2 && t.Variants() == nil && !InRustLibrary(t) && !wide {
		// C packs a small pair into one register, and on arm64 a mixed one into integers.
		if !slices.EqualFunc(slot.Parts, m.C(nil, t, true).Results[0].Parts, func(a, b Part) bool { return a.Source == b.Source }) {
			return Slot{}
		}
	}
	return slot
}

func (m *Machine) inIntegerForC(t *types.Type) bool {
	slot := m.C(nil, t, true).Results[0]
	return t.Variants() != nil || len(slot.Parts) == 1 && slot.Parts[0].Reg == m.Results[0]
}
