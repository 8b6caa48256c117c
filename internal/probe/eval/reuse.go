package eval

import (
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// The thousands of functions under a glob get the same few types in the same few
// registers. Such a shape is made once, and shared by their sites.

// shapeKey is all that decides the shape of an object in registers.
type shapeKey struct {
	typ      *types.Type
	room     Budget
	language debuginfo.Language
	pieces   [4]pieceKey
}

type pieceKey struct {
	start, size, skip int64
	register          uint64
	missing           plan.Reason
}

type sharedShape struct {
	shape plan.Shape
	spent int
	usage varloc.Usage
}

func (e *Evaluator) keyOf(o varloc.Object, room Budget) (key shapeKey, ok bool) {
	// What a probe spells out should share its copies of memory with the other values instead.
	if p := e.probe; !p.Location.Glob || p.Listed || p.Cond != nil || room.nesting > 1 || len(o.At) > len(key.pieces) || len(o.At) == 0 ||
		o.Parts != nil || o.Bits != 0 || o.Untyped || !o.Type.IsRecord() && o.Type.Kind != types.Pointer && o.Type.Kind != types.Reference {
		return key, false
	}
	key.typ, key.room, key.language = o.Type, room, e.Frame.Language
	for i, p := range o.At {
		if p.Word == nil || p.Pointee != nil || p.Word.Op != plan.OpReg && p.Word.Op != plan.OpUnavailable {
			return key, false
		}
		key.pieces[i] = pieceKey{p.Start, p.Size, p.Skip, p.Word.K, p.Word.Reason}
	}
	return key, true
}

// Shape shows an object as its type asks.
func (e *Evaluator) Shape(o varloc.Object, room Budget) plan.Shape {
	key, ok := e.keyOf(o, room)
	if !ok {
		return e.newShape(o, room)
	}
	s, known := e.shapes[key]
	if known && e.Afford(s.usage) {
		e.Spent += s.spent
		return s.shape
	}
	before, ample := e.Spent, false
	s.usage, ample = e.Measure(func() { s.shape = e.newShape(o, room) })
	if s.spent = e.Spent - before; ample && !e.readsLocals {
		e.shapes[key] = s
	}
	return s.shape
}
