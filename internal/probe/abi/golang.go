package abi

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/types"
)

// Go lays out a function by Go's register convention (cmd/compile/abi-internal.md).
// It also returns how much stack the caller reserves for the call. The function
// table records that too, which shows whether the types are the whole signature.
func (m *Machine) Go(params, results []*types.Type) (s Signature, reserved int64) {
	var spilled []*types.Type
	assign := func(values []*types.Type, spill bool) []Slot {
		slots := make([]Slot, len(values))
		free := goRegisters{integers: m.GoArgs, floats: m.GoFloats, vector: m.Vector}
		for i, t := range values {
			trial := free
			trial.parts, trial.steps = nil, maxSteps
			if t.Size > 0 && trial.take(t, 0) {
				free, slots[i] = trial, Slot{Known: true, Parts: trial.parts}
				if spill {
					spilled = append(spilled, t)
				}
				continue
			}
			reserved = addr.AlignUp(reserved, t.Align())
			slots[i] = whole(t.Size, m.stack(m.GoGap+reserved))
			reserved += t.Size
		}
		reserved = addr.AlignUp(reserved, wordSize)
		return slots
	}
	s.Params = assign(params, true)
	s.Results = assign(results, false)
	for _, t := range spilled {
		reserved = addr.AlignUp(reserved, t.Align()) + t.Size
	}
	return s, addr.AlignUp(reserved, wordSize)
}

type goRegisters struct {
	integers []addr.Reg
	floats   int
	vector   addr.Reg
	parts    []Part
	steps    int
}

func (g *goRegisters) take(t *types.Type, offset int64) bool {
	g.steps--
	switch {
	case g.steps < 0 || t.Size < 0:
		return false
	case t.Kind == types.Struct:
		for _, m := range t.Members() {
			if !g.take(m.Type, offset+m.Offset/8) {
				return false
			}
		}
		return true
	case t.Kind == types.Array:
		return t.Count == 0 || t.Count == 1 && g.take(t.Elem(), offset)
	case t.Kind == types.Float, t.Kind == types.Complex:
		size := t.Size
		if t.Kind == types.Complex {
			size /= 2
			g.takeFloat(offset, size)
			offset += size
		}
		g.takeFloat(offset, size)
		return g.floats >= 0
	case len(g.integers) == 0:
		return false
	}
	g.parts = append(g.parts, Part{offset, t.Size, Source{Reg: g.integers[0]}})
	g.integers = g.integers[1:]
	return true
}

func (g *goRegisters) takeFloat(offset, size int64) {
	g.parts = append(g.parts, Part{offset, size, Source{Reg: g.vector}})
	g.vector++
	g.floats--
}
