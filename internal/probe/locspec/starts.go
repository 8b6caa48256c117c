package locspec

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// startsOf finds where control enters an inlined copy. gcc says where. Other
// compilers give only ranges, whose order is the layout's and not the flow's.
func (f *Finder) startsOf(c instance, body *isa.Body) []addr.Linked {
	if c.die.Has(dwarf.AttrEntrypc) || body == nil {
		return []addr.Linked{c.entry}
	}
	starts, rearranged := []addr.Linked{c.entry}, isDuplicating(c.die)
	if len(c.ranges) > 1 || !runsInto(body, c.entry) {
		reached := firstOnEachPath(body, func(a addr.Linked) bool {
			// LLVM may give anyone's line to a jump that only stitches blocks together.
			return addr.Covers(c.ranges, a) && (!rearranged || f.Text.At(a).Flow != isa.Jump)
		})
		if len(reached) > 0 {
			starts[0] = reached[0]
		}
	}
	if !rearranged {
		return starts
	}
	starts[0] = pastAlignment(body, starts[0], c.ranges)
	consider := func(a addr.Linked) {
		if !slices.Contains(starts, a) && f.looksAlike(starts[0], a) && f.standsAlike(c, body, starts[0], a) && !f.resumes(c, body, starts[0], a) {
			starts = append(starts, a)
		}
	}
	for _, r := range c.ranges {
		consider(r.Start)
	}
	for _, row := range c.die.Unit().RowsIn(c.ranges) {
		if row.IsStmt {
			consider(row.Addr)
		}
	}
	return starts
}

// pastAlignment skips the padding at a copy's start if the caller jumps past it, as
// it does to a loop that begins with the call.
func pastAlignment(body *isa.Body, start addr.Linked, own []addr.Range) addr.Linked {
	i, _ := body.Find(start)
	for i < len(body.Insts) && body.Insts[i].Padding {
		i++
	}
	if i == len(body.Insts) || !addr.Covers(own, body.Insts[i].Addr) ||
		!slices.ContainsFunc(body.JumpsTo(body.Insts[i].Addr), func(jump isa.Inst) bool { return !addr.Covers(own, jump.Addr) }) {
		return start
	}
	return body.Insts[i].Addr
}

// runsInto reports whether control comes to an address without a jump. If not,
// the code there may be padding that never runs, or the middle of a loop.
func runsInto(body *isa.Body, a addr.Linked) bool {
	i, ok := body.Find(a)
	if a == body.Entry || !ok || i == 0 {
		return a == body.Entry
	}
	before := body.Insts[i-1]
	return before.Next() == a && !before.Padding && (before.Flow == isa.Onward || before.Flow == isa.Branch)
}

// isDuplicating reports whether code may have been duplicated with nothing to
// say so, as LLVM's optimizer does. Only optimized code describes its calls.
func isDuplicating(scope debuginfo.DIE) bool {
	const attrGNUAllCallSites dwarf.Attr = 0x2117
	if !scope.Valid() || scope.Unit().ByGCC() {
		return false
	}
	scope = scope.Subprogram()
	return scope.Has(dwarf.AttrCallAllCalls) || scope.Has(attrGNUAllCallSites)
}

// firstOnEachPath returns the wanted addresses that control can come to first,
// without those that run straight on into another of them.
func firstOnEachPath(body *isa.Body, wanted func(addr.Linked) bool) []addr.Linked {
	const longestRun = 256 // instructions
	first := body.FirstReached(wanted)
	return slices.DeleteFunc(slices.Clone(first), func(from addr.Linked) bool {
		return runsStraight(body, from, longestRun, func(a addr.Linked) bool { return a != from && slices.Contains(first, a) })
	})
}

// runsStraight reports whether control goes from an instruction to a wanted one
// within some steps, with no branch and no jump back across where it began.
func runsStraight(body *isa.Body, from addr.Linked, steps int, wanted func(addr.Linked) bool) bool {
	at := from
	for range steps {
		i, ok := body.Find(at)
		if !ok {
			break
		}
		switch in := body.Insts[i]; {
		case in.Flow == isa.Onward, in.Flow == isa.Call:
			at = in.Next()
		case in.Flow == isa.Jump && (in.Target > from || at < from):
			at = in.Target
		default:
			return false
		}
		if wanted(at) {
			return true
		}
	}
	return false
}

// looksAlike reports whether two instructions are the same operation from the
// same column of the source, as when a loop was unrolled or a path duplicated.
func (f *Finder) looksAlike(a, b addr.Linked) bool {
	d := f.Module.DWARF()
	first, _ := d.LineAt(a)
	second, _ := d.LineAt(b)
	return first == second && first.Column != 0 && f.Text.Operation(f.Text.At(a)) == f.Text.Operation(f.Text.At(b))
}

// standsAlike tells a duplicate of a copy's start from the copy's second call of
// one function, and from the test at the end of a loop that it starts with.
func (f *Finder) standsAlike(c instance, body *isa.Body, start, b addr.Linked) bool {
	loops := func(a addr.Linked) bool { return len(body.LoopEdges(a, c.ranges)) > 0 }
	return loops(start) == loops(b) && f.innermostAt(start) == f.innermostAt(b)
}

// isSharedEnd recognizes code with which several copies of a function end. LLVM
// describes that as a copy of its own, called from no line, or from no column of a line that they share.
func isSharedEnd(c instance, others []instance, body *isa.Body) bool {
	if body == nil || c.call.Column != 0 {
		return false
	}
	const longestGap = 8 // instructions
	return slices.ContainsFunc(others, func(other instance) bool {
		merged := c.call.Line == 0 || other.call.Line == c.call.Line && other.call.Column != 0
		return merged && other.die != c.die && other.name == c.name && slices.ContainsFunc(other.ranges, func(r addr.Range) bool {
			last, _ := body.Find(r.End)
			return last > 0 && runsStraight(body, body.Insts[last-1].Addr, longestGap, func(a addr.Linked) bool { return a == c.entry })
		})
	})
}

// resumes reports whether a copy merely goes on at b, after some of its caller's
// code. That is so if control runs straight from its start, through b, to a call
// that the copy has only once: an unrolled loop would have repeated the call too.
func (f *Finder) resumes(c instance, body *isa.Body, start, b addr.Linked) bool {
	inCopy := func(in isa.Inst) bool { return in.Flow == isa.Call && c.die.Contains(in.Addr) }
	for i, ok := body.Find(start); ok && start < b; i, ok = body.Find(body.Insts[i].Next()) {
		in := body.Insts[i]
		if in.Flow != isa.Onward && in.Flow != isa.Call {
			break
		}
		if in.Addr >= b && inCopy(in) {
			at, _ := f.Module.DWARF().LineAt(in.Addr)
			return at.Line != 0 && !slices.ContainsFunc(body.Insts, func(other isa.Inst) bool {
				return inCopy(other) && other.Addr != in.Addr && other.Target == in.Target && f.looksAlike(in.Addr, other.Addr)
			})
		}
	}
	return false
}
