package resolve

import (
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// maxTailCallees bounds the functions whose returns are probed for one entry.
const maxTailCallees = 64

// wayOut is a return instruction, or a jump that cannot be followed.
type wayOut struct {
	isa.Inst
	in *isa.Body
	// to, unless nil, is where a jump goes. It does not leave if that is in followed.
	to       *plan.Expr
	followed []addr.Range
}

// exitSearch finds the instructions at which a call of a function can end. It
// follows direct jumps to cold parts and tail calls. Finding too many is
// harmless, since an exit counts only at the stack position of an entry.
type exitSearch struct {
	*planner
	// linked says that jumps through the GOT are followed too, where they may stay in the file.
	linked bool
	bodies []*isa.Body
	ways   []wayOut
	// cycle says that tail calls can lead to the function again.
	cycle bool
}

func (pl *planner) waysOut(function *isa.Body, linked bool) (*exitSearch, error) {
	s := &exitSearch{planner: pl, linked: linked, bodies: []*isa.Body{function}}
	for i := 0; i < len(s.bodies); i++ {
		body := s.bodies[i]
		if body.Err != nil {
			return nil, refusal(fmt.Sprintf("its returns cannot be found: %v", body.Err))
		}
		for j := range body.Insts {
			if in := &body.Insts[j]; in.Flow != isa.Onward || j+1 == len(body.Insts) || body.Insts[j+1].Addr != in.Next() {
				s.visit(body, *in)
			}
		}
	}
	return s, nil
}

func (s *exitSearch) visit(body *isa.Body, in isa.Inst) {
	text, way := s.finder.Text, wayOut{Inst: in, in: body}
	leaves := in.Flow == isa.Return || in.Flow == isa.IndirectJump || in.Flow == isa.LinkedJump
	thunk := in
	if in.Flow == isa.Jump && !body.Contains(in.Target) {
		thunk = text.At(in.Target)
	}
	if r, ok := text.Retpoline(thunk); ok && (in.Flow == isa.Jump || body.Contains(in.Target)) {
		leaves, way.to, way.followed = true, plan.Reg(r), body.Ranges
	} else {
		for _, target := range s.leavesFor(body, in) {
			if !s.reach(target, in) {
				leaves = leaves || in.Flow.IsDirect() && target == in.Target
			}
		}
	}
	if !leaves || in.Flow != isa.Return && s.finder.HasFrame(in.Addr) ||
		len(s.bodies) > 1 && slices.ContainsFunc(s.ways, func(w wayOut) bool { return w.Addr == in.Addr }) {
		return
	}
	if in.Flow == isa.IndirectJump {
		way.to, way.followed = destination(text.JumpOperand(in)), body.Ranges
	} else if slot := s.slotOf(in); slot != 0 && s.linked {
		for _, callee := range s.callees(slot) {
			if s.reach(callee, in) {
				way.to, way.followed = plan.Load(plan.Address(slot), 8), append(way.followed, addr.Range{Start: callee, End: callee + 1})
			}
		}
	}
	s.ways = append(s.ways, way)
}

// reach adds the code that a jump goes to, and reports whether it could. It cannot
// if that is a stub which every caller of a library function shares.
func (s *exitSearch) reach(target addr.Linked, jump isa.Inst) bool {
	s.cycle = s.cycle || target == s.bodies[0].Entry
	if slices.ContainsFunc(s.bodies, func(b *isa.Body) bool { _, ok := b.Find(target); return ok }) {
		return true
	}
	if _, stub := s.stubAt(target); stub || len(s.bodies) > maxTailCallees && !s.finder.HasFrame(jump.Addr) {
		return false
	}
	body := s.finder.BodyAt(target)
	if body == nil {
		return false
	}
	if _, ok := body.Find(target); !ok {
		body = s.finder.Decode(target, body.Ranges)
	}
	if body.Err == nil {
		s.bodies = append(s.bodies, body)
	}
	return body.Err == nil
}

// longestPadding is the most bytes of alignment between two functions.
const longestPadding = 64

// leavesFor returns the known addresses outside a function that control goes to
// from an instruction: a jump's target, or in assembly the next function.
func (pl *planner) leavesFor(body *isa.Body, in isa.Inst) []addr.Linked {
	var targets []addr.Linked
	if in.Flow.IsDirect() && !body.Contains(in.Target) {
		targets = append(targets, in.Target)
	}
	if next := in.Next(); (in.Flow == isa.Branch || in.Flow == isa.Onward && !in.Padding) && !body.Contains(next) {
		for pad := pl.finder.Text.At(next); pad.Padding && next < in.Addr+longestPadding; pad = pl.finder.Text.At(next) {
			next = pad.Next()
		}
		targets = append(targets, next)
	}
	return targets
}
