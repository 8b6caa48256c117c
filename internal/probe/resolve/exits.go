package resolve

import (
	"fmt"
	"slices"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// maxTailCallees bounds the functions whose returns are probed for one entry.
const maxTailCallees = 64

// wayOut is a return instruction, or a jump that cannot be followed.
type wayOut struct {
	isa.Inst
	in *isa.Body
}

// waysOut finds the instructions at which a call of a function can end. It
// follows direct jumps to cold parts and tail calls. Finding too many is
// harmless, since an exit counts only at the stack position of an entry.
func (pl *planner) waysOut(function *isa.Body) ([]wayOut, error) {
	var ways []wayOut
	bodies := []*isa.Body{function}
	seen := map[addr.Linked]bool{}
	for i := 0; i < len(bodies); i++ {
		body := bodies[i]
		if body.Err != nil {
			return nil, refusal(fmt.Sprintf("its returns cannot be found: %v", body.Err))
		}
		for _, in := range body.Insts {
			leaves := in.Flow == isa.Return || in.Flow == isa.IndirectJump || in.Flow == isa.LinkedJump
			for _, target := range pl.leavesFor(body, in) {
				if slices.ContainsFunc(bodies, func(b *isa.Body) bool { _, ok := b.Find(target); return ok }) {
					continue
				}
				if next := pl.follow(target); next != nil && (len(bodies) <= maxTailCallees || pl.finder.HasFrame(in.Addr)) {
					bodies = append(bodies, next)
				} else {
					leaves = leaves || in.Flow.IsDirect() && target == in.Target
				}
			}
			if leaves && !seen[in.Addr] && (in.Flow == isa.Return || !pl.finder.HasFrame(in.Addr)) {
				seen[in.Addr] = true
				ways = append(ways, wayOut{in, body})
			}
		}
	}
	return ways, nil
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

// follow decodes the code that a jump goes to. It returns nil if that cannot be
// done, or if the code is a stub that every caller of a library function shares.
func (pl *planner) follow(target addr.Linked) *isa.Body {
	stubs := pl.module.ELF().PLT()
	if i := sort.Search(len(stubs), func(i int) bool { return stubs[i].End > target }); i < len(stubs) && stubs[i].Contains(target) {
		return nil
	}
	body := pl.finder.BodyAt(target)
	if body == nil {
		return nil
	}
	if _, ok := body.Find(target); !ok {
		body = pl.finder.Decode(target, body.Ranges)
	}
	if body.Err != nil {
		return nil
	}
	return body
}
