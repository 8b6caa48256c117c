package pretty

import (
	"reflect"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// The linker describes the runtime's structures for each type of map. A key is found
// by a walk, since its hash depends on the processor and on secrets of the process.

func goMap(e *eval.Evaluator, o varloc.Object) eval.View {
	address := e.Word(o.At, 0)
	counted := eval.Counted{Address: address, Length: e.Word(varloc.InMemory(address), 0)} // Both layouts start with it.
	return eval.Container{Counted: counted, Style: value.Map, Layout: func() *eval.Layout {
		key, elem := o.Type.GoMapTypes()
		if key == nil {
			return nil
		}
		l := &eval.Layout{Key: key, Value: elem, Unordered: true}
		if l.Walk = swissMap(e, address, o.Type.Elem(), l); l.Walk == nil {
			l.Walk = bucketMap(e, address, o.Type.Elem(), l)
		}
		if l.Walk == nil {
			return nil
		}
		return l
	}}
}

// column is the eight keys, or the eight values, of a group.
type column struct {
	offset, stride int64
	// indirect says that they are too large to be there themselves.
	indirect bool
}

func columnOf(array memberOffset, t *types.Type) column {
	return column{array.offset, array.Elem().Size, isIndirect(t)}
}

func isIndirect(t *types.Type) bool {
	const largestInline = 128
	return t.Size > largestInline
}

func (c column) at(group, slot *plan.Expr) *plan.Expr {
	address := group.Add(slot.Times(c.stride)).Plus(c.offset)
	if c.indirect {
		return word(0).in(address)
	}
	return address
}

func visitSlot(s *eval.Scanner, keys, values column, group *plan.Expr, visit visitor) func(slot *plan.Expr) {
	return func(slot *plan.Expr) { visit(s.Var(keys.at(group, slot)), values.at(group, slot)) }
}

// groupColumns reads a group that has its keys and values in pairs, or apart.
func groupColumns(e *eval.Evaluator, group *types.Type, l *eval.Layout) (keys, values column, ok bool) {
	if slots, paired := placeOf(e, group, "slots"); paired && slots.Count == slotsPerGroup {
		if pair := placesOf(e, slots.Elem(), "key", "elem"); pair != nil {
			keys, values = columnOf(slots, l.Key), columnOf(slots, l.Value)
			keys.offset, values.offset = keys.offset+pair[0].offset, values.offset+pair[1].offset
			return keys, values, true
		}
	}
	k, hasKeys := placeOf(e, group, "keys")
	v, hasValues := placeOf(e, group, "elems", "values")
	if !hasKeys || !hasValues || k.Count != slotsPerGroup {
		return keys, values, false
	}
	return columnOf(k, l.Key), columnOf(v, l.Value), true
}

// swissMap walks a map of Go 1.24 or later: one group, or a directory of tables of
// groups. A table that has not split as often as others is in it several times in a row.
func swissMap(e *eval.Evaluator, address *plan.Expr, header *types.Type, l *eval.Layout) func(*eval.Scanner, visitor) {
	top := placesOf(e, header, "dirPtr", "dirLen", "globalDepth", "writing")
	if top == nil {
		return nil
	}
	parts := placesOf(e, top[0].Elem().Elem(), "data", "lengthMask", "localDepth", "index")
	if parts == nil {
		return nil
	}
	groupType := parts[0].Elem()
	keys, values, ok := groupColumns(e, groupType, l)
	control, hasControl := placeOf(e, groupType, "ctrl")
	if !ok || !hasControl {
		return nil
	}
	return func(s *eval.Scanner, visit visitor) {
		m := loadAll(s, s.Input(address), top...)
		directory, tables, depth, writing := m[0], m[1], m[2], m[3]
		s.Require(writing.Is(0))
		group, left, i := s.Var(directory.Plus(-groupType.Size)), s.Var(tables.Is(0)), s.Var(plan.Const(0))
		eachSlot(s, func() *plan.Expr {
			s.IfElse(left, func() {
				s.Set(group, group.Plus(groupType.Size))
				s.Set(left, left.Plus(-1))
			}, func() {
				s.If(i.Below(tables).Is(0), s.Break)
				table := loadAll(s, word(0).in(directory.Add(i.Times(varloc.WordSize))), parts...)
				s.Require(table[3].Equals(i))
				s.Set(group, table[0])
				s.Set(left, table[1])
				s.Set(i, i.Add(shiftLeft(plan.Const(1), depth.Sub(table[2]))))
			})
			return withoutHighBit(control.in(group))
		}, visitSlot(s, keys, values, group, visit))
	}
}

// bucketMap walks a map of Go before 1.24: an array of chains of buckets. While it
// grows, an entry is in the old array until its slot there is marked as moved.
func bucketMap(e *eval.Evaluator, address *plan.Expr, header *types.Type, l *eval.Layout) func(*eval.Scanner, visitor) {
	const writing, sameSizeGrowth = 4, 8
	const lowestHash, eachByte = 5, 0x0101010101010101 // Lower bytes mark slots that are empty or have moved.
	top := placesOf(e, header, "buckets", "oldbuckets", "B", "flags")
	if top == nil {
		return nil
	}
	bucketType := top[0].Elem()
	keys, values, ok := groupColumns(e, bucketType, l)
	parts := placesOf(e, bucketType, "tophash", "overflow")
	if !ok || parts == nil {
		return nil
	}
	return func(s *eval.Scanner, visit visitor) {
		m := loadAll(s, s.Input(address), top...)
		next, old, flags := m[0], m[1], m[3]
		s.Require(flags.And(plan.Const(writing)).Is(0))
		left := s.Var(shiftLeft(plan.Const(1), m[2]))
		oldCount := s.Var(plan.Select(flags.And(plan.Const(sameSizeGrowth)), left, shiftRight(left, 1)))
		bucket, overflow := s.Var(plan.Const(0)), s.Var(plan.Const(0))
		eachSlot(s, func() *plan.Expr {
			s.IfElse(overflow, func() { s.Set(bucket, overflow) }, func() {
				s.If(left.Is(0), func() {
					s.If(old.Is(0), s.Break)
					s.Set(next, old)
					s.Set(left, oldCount)
					s.Set(old, plan.Const(0))
				})
				s.Set(bucket, next)
				s.Set(next, next.Plus(bucketType.Size))
				s.Set(left, left.Plus(-1))
			})
			s.Set(overflow, parts[1].in(bucket))
			hashes := parts[0].in(bucket)
			return hashes.And(plan.Const(^uint64(highBits))).Plus((0x80 - lowestHash) * eachByte).Or(hashes).And(plan.Const(highBits))
		}, visitSlot(s, keys, values, bucket, visit))
	}
}

// kind returns the kind of what an interface holds, or zero.
func (i goInterface) kind(e *eval.Evaluator) *plan.Expr {
	descriptor, _ := i.descriptor(e)
	return plan.Select(i.table, kindOf(e, descriptor), plan.Const(0))
}

// AsText implements [eval.DynamicKey].
func (i goInterface) AsText(e *eval.Evaluator) (eval.Text, *plan.Expr) {
	header := varloc.InMemory(e.Word(i.At, varloc.WordSize))
	return eval.Text{Address: e.Word(header, 0), Length: e.Word(header, varloc.WordSize)}, i.kind(e).Is(uint64(reflect.String))
}

// AsInteger implements [eval.DynamicKey].
func (i goInterface) AsInteger(e *eval.Evaluator) (n, holds *plan.Expr) {
	kind, data := i.kind(e), e.Word(i.At, varloc.WordSize)
	n = plan.Const(0)
	for _, basic := range basicKinds {
		if basic.as == types.Int {
			n = plan.Select(kind.Is(uint64(basic.kind)), plan.Load(data, int(basic.size)).Extend(8*int(basic.size), basic.kind <= reflect.Int64), n)
		}
	}
	return n, kind.Plus(-int64(reflect.Int)).Below(plan.Const(uint64(reflect.Uintptr - reflect.Int + 1)))
}
