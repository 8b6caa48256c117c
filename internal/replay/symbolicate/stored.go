package symbolicate

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// Stored holds the names that a trace itself has, by their place in a file, for
// when the file is gone. The zero Stored is ready to use.
type Stored struct {
	frames map[storedPlace][]module.Frame
	seen   cache.Map[*event.Stack, bool]
	last   *event.Schema
}

// storedPlace has both address and offset, since a mapping of a whole object
// does not tell the offset.
type storedPlace struct {
	object  string
	buildID addr.BuildID
	address addr.Runtime
	offset  addr.Offset
}

// Add takes in the names that an event has.
func (s *Stored) Add(e *event.Event) {
	if c := e.Schema; c != s.last && c != nil && c.Function != "" {
		s.last = c
		frames := []module.Frame{{Function: c.Function, File: c.File, Line: c.Line, Inlined: c.InlinedIn != ""}}
		if c.InlinedIn != "" {
			frames = append(frames, module.Frame{Function: c.InlinedIn, File: c.CallFile, Line: c.CallLine})
		}
		s.put(storedPlace{c.Object, c.BuildID, e.Addr, c.Offset}, frames, false)
	}
	if _, seen := s.seen.Get(e.Stack); e.Stack != nil && !seen {
		s.addStack(e.Stack)
	}
}

func (s *Stored) addStack(stack *event.Stack) {
	s.seen.Put(stack, true, stack.Size())
	var frames []module.Frame
	for _, f := range stack.Frames {
		frames = append(frames, module.Frame{Function: f.Function, Mangled: f.Mangled, File: f.File, Line: f.Line, Column: f.Column, Inlined: f.Inlined})
		if !f.Inlined {
			if f.Function != "" {
				s.put(storedPlace{f.Object, f.BuildID, f.Address, f.Offset}, frames, !f.IsReturn)
			}
			frames = nil
		}
	}
}

func (s *Stored) put(p storedPlace, frames []module.Frame, best bool) {
	byOffset, byAddress := p, p
	byOffset.address, byAddress.offset = 0, 0
	for _, key := range []storedPlace{byOffset, byAddress} {
		if key.address+addr.Runtime(key.offset) != 0 && (best || s.frames[key] == nil) {
			grow.Put(&s.frames, key, frames)
		}
	}
}

// Frames returns the frames that the trace has for an address of a mapping, or
// none. For a return address they are those of the call.
func (s *Stored) Frames(m *event.Mapping, a addr.Runtime) []module.Frame {
	if m.WholeObject {
		return s.frames[storedPlace{m.Path, m.BuildID, a, 0}]
	}
	return s.frames[storedPlace{m.Path, m.BuildID, 0, m.Offset + addr.Offset(a-m.Start)}]
}
