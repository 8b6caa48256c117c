package patch

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Go stops a goroutine that makes no calls with signals, one of which must find it
// at an address of Go's own. A probed loop spends nearly all its time in hooks, and
// the collector would wait for it. So while Go wants the goroutine to stop, a
// trampoline goes back to its old address for a few rounds before it goes on.

// A request to stop is this value, negated, in the stackguard0 of the goroutine's g.
const (
	stackPreempt = 1314
	stackGuardAt = 16
)

// preempts reports whether an instruction heads a loop in Go. Each turn must pass its old address.
func (f *function) preempts(i int) bool {
	if f.Go == nil || f.is(i, entered) {
		return false
	}
	for source := range f.Sources(i) {
		if source >= i {
			return true
		}
	}
	return false
}

// spinning returns the code of a function that can run again and again without a
// check of the stack: its loops, or all of it if it has no check, since its caller may loop.
func (f *function) spinning() (code []addr.Range) {
	if f.Go == nil || f.Go.Asm || f.Go.Wrapper || strings.HasPrefix(f.Go.Name, "runtime.") || strings.HasPrefix(f.Go.Name, "internal/runtime/") {
		return nil // Signals do not stop these.
	}
	body := f.AfterStackCheck()
	if body == f.Start {
		return []addr.Range{f.Range}
	}
	for i, in := range f.Insts {
		if in.Flow.IsDirect() && body <= f.Target(i) && f.Target(i) <= f.Addr(i) {
			code = append(code, addr.Range{Start: f.Target(i), End: f.Next(i)})
		}
	}
	return code
}
