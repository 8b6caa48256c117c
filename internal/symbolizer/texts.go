package symbolizer

import (
	"unsafe"

	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/demangle"
)

const (
	recentBits = 12
	// Limits on what is remembered from one batch to the next.
	maxTexts     = 1 << 17
	maxDemangled = 256 << 20
)

// textID is a place in a textTable. 0 is the empty string.
type textID uint32

// textTable remembers how strings are written, since the same names and paths
// come again and again, and demangling one costs more than finding it.
type textTable struct {
	render        func(string) string
	texts         []string
	recent        [1 << recentBits]recentText // by the string's address, which is quicker to hash
	demangled     map[string]textID
	demangledSize int
}

type recentText struct {
	data *byte
	size uint32
	id   textID
}

// makeRoom empties a table that has grown large, which voids its IDs.
func (t *textTable) makeRoom() {
	if t.texts == nil || len(t.texts) > maxTexts || t.demangledSize > maxDemangled {
		*t = textTable{render: t.render, texts: []string{""}, demangled: map[string]textID{}}
	}
}

func (t *textTable) id(s string) textID {
	const golden = 0x9e3779b97f4a7c15
	data := unsafe.StringData(s)
	r := &t.recent[uint64(uintptr(unsafe.Pointer(data)))*golden>>(64-recentBits)]
	if r.data != data || int(r.size) != len(s) {
		*r = recentText{data, uint32(len(s)), t.add(s)}
	}
	return r.id
}

func (t *textTable) add(s string) textID {
	if s == "" {
		return 0
	}
	// A name that is not mangled is as quick to render again as to look up.
	mangled := demangle.IsMangled(s)
	if mangled {
		if id, ok := t.demangled[s]; ok {
			return id
		}
	}
	id := textID(len(t.texts))
	if t.texts = append(grow.Double(t.texts, 1), t.render(s)); mangled {
		t.demangled[s] = id
		t.demangledSize += len(t.texts[id])
	}
	return id
}
