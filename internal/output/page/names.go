package page

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
)

const (
	maxTextBytes = 400 // of a path, a probe or a command
	maxNameBytes = 16 << 10
	// Once the names pass their budget, the rest are cut to shortNameBytes.
	nameBudget, shortNameBytes = tableBudget + 1<<20, 80
)

// shorten escapes a text and bounds its length.
func shorten(s string) string { return cut(text.Safe(s), maxTextBytes) }

// cut leaves out the middle, since a name ends with its method and a path with its file.
func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit/2]+"…"+s[len(s)-limit/2:], "")
}

// nameTable numbers the names of functions and threads. They are whole, so that
// the search finds them; the scripts shorten them for display.
type nameTable struct {
	list []string
	ids  map[string]int
	size int
	cut  int
}

func (t *nameTable) id(name string) int {
	if id, ok := t.ids[name]; ok {
		return id
	}
	whole, limit := text.Safe(name), maxNameBytes
	if t.size > nameBudget {
		limit = shortNameBytes
	}
	if len(whole) > limit {
		t.cut++
	}
	id := grow.Put(&t.ids, name, len(t.list))
	t.list = append(t.list, cut(whole, limit))
	t.size += jsonSize(t.list[id])
	return id
}

// jsonSize is the most bytes that escaped text takes in the page.
func jsonSize(s string) int {
	size := len(s) + 3
	for i := range len(s) {
		switch s[i] {
		case '<', '>', '&':
			size += 5
		case '"', '\\', '\t', '\n':
			size++
		}
	}
	return size
}
