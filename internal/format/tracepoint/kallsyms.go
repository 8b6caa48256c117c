package tracepoint

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// maxSymbolSize bounds a symbol's reach. The list has no sizes, and there are
// gaps between the kernel and each module.
const maxSymbolSize = 256 << 10

type symbol struct {
	start        addr.Runtime
	name, module string
}

// Symbols is a list in the form of /proc/kallsyms.
type Symbols struct{ sorted []symbol }

// Address returns where a symbol of the kernel itself is, or 0.
func (t *Symbols) Address(name string) addr.Runtime {
	for _, s := range t.sorted {
		if s.name == name && s.module == "" {
			return s.start
		}
	}
	return 0
}

// Find returns the symbol that covers a, if any, and its module in brackets.
func (t *Symbols) Find(a addr.Runtime) (name, module string) {
	above := sort.Search(len(t.sorted), func(i int) bool { return t.sorted[i].start > a })
	if above == 0 {
		return "", ""
	}
	s := t.sorted[above-1]
	// Nothing says where the last symbol ends, and the list may be partial.
	if a-s.start > maxSymbolSize || above == len(t.sorted) && a != s.start {
		return "", ""
	}
	return s.name, s.module
}

// ParseSymbols reads the lines of a list.
func ParseSymbols(lines iter.Seq[string]) *Symbols {
	t := new(Symbols)
	for line := range lines {
		number, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		class, rest, _ := strings.Cut(rest, " ")
		name, module, _ := strings.Cut(rest, "\t")
		// Addresses are zero if the recorder was not allowed to see them.
		if start, err := strconv.ParseUint(number, 16, 64); err == nil && start != 0 && !strings.EqualFold(class, "a") {
			t.sorted = append(t.sorted, symbol{addr.Runtime(start), name, module})
		}
	}
	// Of several names for one address the last wins: section markers come first.
	slices.SortStableFunc(t.sorted, func(a, b symbol) int { return cmp.Compare(a.start, b.start) })
	return t
}
