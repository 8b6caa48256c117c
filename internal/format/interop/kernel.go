package interop

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// KernelObject is perf's name for the kernel itself, as opposed to its modules.
const KernelObject = "[kernel.kallsyms]"

// Kernel describes kernel addresses from what a file says of them. Readers do
// this themselves because no binary is ever opened for such an address.
type Kernel struct {
	// Locate returns the function at an address and the object that holds it.
	// Either may be empty.
	Locate func(addr.Runtime) (function, object string)

	stacks    cache.Map[string, *event.Stack]
	schemas   cache.Map[kernelPlace, *event.Schema]
	functions cache.Map[kernelFunction, *event.Schema]
	key       []byte
}

type kernelFunction struct {
	base             *event.Schema
	function, object string
}

type kernelPlace struct {
	base *event.Schema
	at   addr.Runtime
}

// Forget drops what was learnt from Locate, for when its answers change.
func (k *Kernel) Forget() { *k = Kernel{Locate: k.Locate} }

// Stack returns the frames for kernel addresses, innermost first, or nil if there are none.
func (k *Kernel) Stack(callers []addr.Runtime) *event.Stack {
	if len(callers) == 0 {
		return nil
	}
	k.key = k.key[:0]
	for _, a := range callers {
		k.key = binary.LittleEndian.AppendUint64(k.key, uint64(a))
	}
	if stack, ok := k.stacks.Get(string(k.key)); ok {
		return stack
	}
	stack := &event.Stack{Frames: make([]event.Frame, len(callers))}
	for i, a := range callers {
		frame := &stack.Frames[i]
		frame.Address, frame.IsReturn = a, i > 0
		if frame.IsReturn {
			a--
		}
		frame.Function, frame.Object = k.Locate(a)
	}
	return k.stacks.Put(string(k.key), stack, stack.Size())
}

// Schema returns base as it is for an event at a kernel address.
func (k *Kernel) Schema(base *event.Schema, at addr.Runtime) *event.Schema {
	place := kernelPlace{base, at}
	if schema, ok := k.schemas.Get(place); ok {
		return schema
	}
	function, object := k.Locate(at)
	key := kernelFunction{base, function, object}
	schema, ok := k.functions.Get(key)
	if !ok {
		schema = k.functions.Put(key, &event.Schema{Name: base.Name, Function: function, Object: object, Fields: base.Fields}, 0)
	}
	return k.schemas.Put(place, schema, 0)
}
