package patch

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// machine is what differs between instruction sets.
type machine interface {
	// jumpSize is the length of a jump to a trampoline.
	jumpSize() int
	// reach is the greatest distance that a fixup can hold.
	reach(fixupKind) int64
	// mobility tells the least effort at which an instruction may run elsewhere, or why it never may.
	mobility(f *flow.Func, i int) (effort, string)
	// isLong reports whether a direct jump can be aimed at a trampoline where it stands.
	isLong(f *flow.Func, i int) bool
	// isLandingMark recognizes the instruction that the processor may require at the target of an indirect jump.
	isLandingMark(f *flow.Func, i int) bool
	// prefersEdges reports whether a hook is better reached by moving what leads to the instruction.
	prefersEdges(f *flow.Func, i int) bool

	// callOut calls a hook.
	callOut(b *buffer, s Site, inGo bool)
	// skipIfMade follows the Syscall hook, and jumps if that made the call.
	skipIfMade(b *buffer, s Site, inGo bool, to target)
	// linger goes back to an address, a bounded number of times, while Go wants to stop the goroutine.
	linger(b *buffer, at addr.Linked)
	jump(b *buffer, to target)
	// branchAround starts code that runs only if a conditional jump is taken. The result ends it.
	branchAround(b *buffer, f *flow.Func, i int) (end func())
	// branch is the conditional jump with another target.
	branch(b *buffer, f *flow.Func, i int, to target)
	// relocate does what an instruction other than a direct jump does.
	relocate(b *buffer, f *flow.Func, i int)
	// retarget is the instruction for which isLong holds, with another target.
	retarget(b *buffer, f *flow.Func, i int, to target)
	// resolve completes the instruction that a fixup names.
	resolve(code []byte, kind fixupKind, from, to addr.Linked)
}
