package symbolizer

import (
	"math"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// Frame is a frame whose strings are ready to be written. Unknown ones are empty.
type Frame struct {
	Name, File                  string
	Line, Column, Discriminator int
	start
}

// start is where a frame's function begins.
type start struct {
	startFile    string
	startLine    int
	startAddress addr.Linked
}

// stackID is the place of a stack's innermost frame. 0 has no frames.
type stackID uint32

const warmAtOnce = 64

type storedFrame struct {
	name, file                  textID
	line, column, discriminator uint32
	caller                      stackID
}

type storedStart struct {
	file    textID
	line    uint32
	address addr.Linked
}

// stackTable keeps the frames of a whole batch in little memory. A stack shares
// its outer frames with the one that was added before it.
type stackTable struct {
	names, files textTable
	sourceNames  bool // a frame's name is Function, not Mangled
	withStarts   bool

	frames []storedFrame
	starts []storedStart // beside frames, if withStarts is set
	last   []stackID     // outermost first
	warmed byte          // keeps the compiler from dropping the reads in warm
}

// reset voids every ID, and prepares for about n stacks.
func (t *stackTable) reset(n int) {
	t.names.makeRoom()
	t.files.makeRoom()
	if cap(t.frames) < 2*n {
		t.frames = make([]storedFrame, 0, 2*n) // Overestimate: untouched pages cost less than growing the slice.
	}
	t.frames, t.starts, t.last = append(t.frames[:0], storedFrame{}), append(t.starts[:0], storedStart{}), t.last[:0]
}

func (t *stackTable) add(frames []module.Frame) (id stackID) {
	for depth := range frames {
		f := &frames[len(frames)-1-depth]
		name := f.Mangled
		if t.sourceNames {
			name = f.Function
		}
		stored := storedFrame{t.names.id(name), t.files.id(f.File), uint32(f.Line), uint32(f.Column), uint32(f.Discriminator), id}
		var start storedStart
		if t.withStarts {
			start = storedStart{t.files.id(f.StartFile), uint32(f.StartLine), f.Start}
		}
		if depth < len(t.last) {
			if id = t.last[depth]; t.frames[id] == stored && (!t.withStarts || t.starts[id] == start) {
				continue
			}
		}
		if t.frames = append(grow.Double(t.frames, 1), stored); t.withStarts {
			t.starts = append(grow.Double(t.starts, 1), start)
		}
		id = stackID(len(t.frames) - 1)
		t.last = append(t.last[:depth], id)
	}
	return id
}

// warm brings up to warmAtOnce stacks into the processor's cache, and overwrites ids. It goes
// level by level, so that the scattered reads overlap.
func (t *stackTable) warm(ids []stackID) {
	var names, files [warmAtOnce]textID
	var sum byte
	for len(ids) > 0 {
		n := 0
		for i, id := range ids {
			s := &t.frames[id]
			names[i], files[i], ids[n] = s.name, s.file, s.caller
			n += int((uint64(s.caller) + math.MaxUint32) >> 32) // 1 if there is a caller
		}
		for i := range ids {
			sum += ends(t.names.texts[names[i]]) + ends(t.files.texts[files[i]])
		}
		ids = ids[:n]
	}
	t.warmed = sum
}

func ends(s string) byte {
	if s == "" {
		return 0
	}
	return s[0] + s[len(s)-1]
}

// append appends a stack's frames, innermost first.
func (t *stackTable) append(dst []Frame, id stackID) []Frame {
	for id != 0 {
		s := &t.frames[id]
		dst = slices.Grow(dst, 1)[:len(dst)+1]
		f := &dst[len(dst)-1]
		f.Name, f.File = t.names.texts[s.name], t.files.texts[s.file]
		f.Line, f.Column, f.Discriminator = int(s.line), int(s.column), int(s.discriminator)
		if t.withStarts {
			s := &t.starts[id]
			f.start = start{t.files.texts[s.file], int(s.line), s.address}
		}
		id = s.caller
	}
	return dst
}

// AppendKnown appends a frame's name or file, or "??" if that is unknown.
func AppendKnown(dst []byte, s string) []byte {
	if s == "" {
		return append(dst, "??"...)
	}
	return append(dst, s...)
}
