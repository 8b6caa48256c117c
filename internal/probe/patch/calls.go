package patch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// maxParts bounds the pieces of code that one function is followed into.
const maxParts = 64

// addCall places the entry and the exits of a function. After an error the caller must undo.
func (p *planner) addCall(start addr.Linked) error {
	f, i, err := p.instruction(start)
	if err != nil {
		return err
	}
	entry := Site{At: start, Hook: Enter}
	if f.Go != nil {
		if f.Go.SPWrite || f.Go.TopFrame {
			return errors.New("it switches stacks or starts one")
		}
		entry.At = f.AfterStackCheck()
		entry.Cookie = uint32(entry.At - start)
	} else if size, known := p.code.FrameSize(start); known && size != p.code.Set.EntryFrameSize() {
		return errors.New("it is a part of another function, and is not entered by a call")
	}
	exits, err := p.exits(f.Func, i)
	if err != nil {
		return err
	}
	if err := p.add(entry); err != nil {
		return err
	}
	for _, s := range exits {
		if g, j, err := p.instruction(s.At); err == nil && !g.is(j, exited) { // Functions may share code.
			if err := p.add(s); err != nil {
				return fmt.Errorf("for one of its exits, %w", err)
			}
			p.set(g, j, exited)
		}
	}
	return nil
}

// markHanding finds the tail calls that lead straight to one of the entries.
func (p *planner) markHanding(entries []addr.Linked) {
	slices.Sort(entries)
	for n := range p.sites {
		if s := &p.sites[n]; s.Hook == Exit && s.Cookie == ExitJump && s.in.Insts[s.inst].Direct {
			if _, found := slices.BinarySearch(entries, s.in.Target(s.inst)); found {
				s.Cookie = ExitHanding
			}
		}
	}
}

// exits finds the returns and tail calls of the function that is entered at an
// instruction of f, and of the parts that it jumps to.
func (p *planner) exits(f *flow.Func, entry int) (exits []Site, err error) {
	parts := []*flow.Func{f}
	follow := func(a addr.Linked) error {
		switch g := p.code.FuncAt(a); {
		case g == nil, slices.Contains(parts, g):
		case g.Err != nil:
			return fmt.Errorf("the code that it goes on to at %#x cannot be patched: %w", a, g.Err)
		case len(parts) == maxParts:
			return fmt.Errorf("its code is in over %d parts", maxParts)
		default:
			parts = append(parts, g)
		}
		return nil
	}
	for n := 0; n < len(parts) && err == nil; n++ {
		g := parts[n]
		for i := 0; i < len(g.Insts) && err == nil; i++ {
			switch in := &g.Insts[i]; in.Flow {
			case isa.Return:
				exits = append(exits, Site{At: g.Addr(i), Hook: Exit, Cookie: ExitReturn})
			case isa.Jump, isa.Branch:
				if target := g.Target(i); g.Contains(target) {
					continue
				} else if target != f.Addr(entry) && !p.isTailCall(g, i) {
					err = follow(target)
				} else {
					exits = append(exits, Site{At: g.Addr(i), Hook: Exit, Cookie: ExitJump})
				}
			case isa.IndirectJump, isa.LinkedJump, isa.TableJump:
				switch g.Destination(i) {
				case flow.Outside:
					exits = append(exits, Site{At: g.Addr(i), Hook: Exit, Cookie: ExitJump})
				case flow.Unknown:
					err = fmt.Errorf("the jump at %#x may or may not leave it", g.Addr(i))
				case flow.Inside:
				}
			default:
			}
		}
		if err == nil && g.RunsOn() {
			err = follow(g.End)
		}
	}
	return exits, err
}

// isTailCall tells a direct jump to another function from one to a part of the same.
func (p *planner) isTailCall(f *flow.Func, jump int) bool {
	target := f.Target(jump)
	if f.Go != nil || p.code.IsStub(target) {
		return true
	}
	g := p.code.FuncAt(target)
	if g == nil {
		return true
	}
	if size, known := p.code.FrameSize(target); g.Start != target || known && size != p.code.Set.EntryFrameSize() {
		return false
	}
	return p.code.IsCallee(target) || !slices.ContainsFunc(p.module.SymbolsAt(target), func(s elffile.Symbol) bool {
		return strings.Contains(p.module.CloneSuffix(&s), ".cold")
	})
}
