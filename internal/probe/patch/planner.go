package patch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// planner chooses the instructions to move. Every change goes in a log, so that a failed attempt can be undone.
type planner struct {
	*File
	keep  []addr.Range // sorted and apart
	funcs map[*flow.Func]*function
	sites []placed
	// islands holds the long jumps to which short ones lead.
	islands islands
	resumes []Site
	log     []change

	effort effort
	steps  int    // left to the present attempt
	why    string // the first obstacle that it met
}

// function is a function with the state of each instruction.
type function struct {
	*flow.Func
	state []state
}

type state uint8

const (
	moved    state = 1 << iota // it runs in a trampoline, or is padding, and its bytes may be overwritten
	hooked                     // it has a site
	entered                    // it has an Enter site
	watched                    // it has a Syscall site
	short                      // the jump in its place is a short one, to an island
	anchored                   // it must not move
	exited                     // it has the Exit site of a wanted function
)

// placed is a site with the instruction before which it runs.
type placed struct {
	Site
	in   *function
	inst int
}

// change holds what there was before a change of state.
type change struct {
	in             *function
	inst           int
	old            state
	sites, islands int
}

func newPlanner(f *File, keep []addr.Range) *planner {
	p := &planner{File: f, funcs: map[*flow.Func]*function{}}
	for _, r := range slices.SortedFunc(slices.Values(keep), func(a, b addr.Range) int { return cmp.Compare(a.Start, b.Start) }) {
		if n := len(p.keep); n > 0 && r.Start <= p.keep[n-1].End {
			p.keep[n-1].End = max(p.keep[n-1].End, r.End)
		} else if r.Start < r.End {
			p.keep = append(p.keep, r)
		}
	}
	return p
}

func (p *planner) function(f *flow.Func) *function {
	return grow.Entry(&p.funcs, f, func() *function { return &function{f, make([]state, len(f.Insts))} })
}

func (f *function) is(i int, s state) bool { return f.state[i]&s != 0 }

func (p *planner) set(f *function, i int, s state) {
	p.log = append(p.log, change{f, i, f.state[i], len(p.sites), len(p.islands.list)})
	f.state[i] |= s
}

// undo takes back all but the first n changes.
func (p *planner) undo(n int) {
	for _, c := range slices.Backward(p.log[n:]) {
		c.in.state[c.inst], p.sites = c.old, p.sites[:c.sites]
		p.islands.truncate(c.islands)
	}
	p.log = p.log[:n]
}

func (p *planner) commit() { p.log = p.log[:0] }

// try undoes an attempt that fails.
func (p *planner) try(attempt func() bool) bool {
	n := len(p.log)
	if attempt() {
		return true
	}
	p.undo(n)
	return false
}

// fixed says why an instruction must be left alone, if it must.
func (p *planner) fixed(f *function, i int) string {
	if len(p.keep) > 0 {
		n := sort.Search(len(p.keep), func(n int) bool { return p.keep[n].End > f.Addr(i) })
		if n < len(p.keep) && p.keep[n].Start < f.Next(i) {
			return "its bytes must stay as they are"
		}
	}
	return f.Frozen(i)
}

// instruction finds the instruction that starts at an address.
func (p *planner) instruction(a addr.Linked) (*function, int, error) {
	f := p.code.FuncAt(a)
	if f == nil {
		return nil, 0, fmt.Errorf("%#x is not in the file's code", a)
	}
	if f.Err != nil {
		return nil, 0, fmt.Errorf("its function cannot be patched: %w", f.Err)
	}
	i, exact := f.Find(a)
	if !exact {
		return nil, 0, fmt.Errorf("%#x is inside the instruction at %#x", a, f.Addr(i))
	}
	return p.function(f), i, nil
}

// add places one site, or changes nothing.
func (p *planner) add(s Site) error {
	f, i, err := p.instruction(s.At)
	switch {
	case err != nil:
		return err
	case s.Hook > Syscall:
		return fmt.Errorf("there is no hook %d", s.Hook)
	case s.watches() && !f.IsSyscall(i):
		return fmt.Errorf("the instruction at %#x is no system call", s.At)
	case f.Unused(i):
		return fmt.Errorf("%#x is padding that never runs", s.At)
	}
	if reason := p.fixed(f, i); reason != "" {
		return errors.New(reason)
	}
	// A site goes after endbr64 or bti if nothing else leads there.
	after := p.machine.isLandingMark(f.Func, i) && i+1 < len(f.Insts) && !f.Pinned(i+1) && p.fixed(f, i+1) == "" &&
		(s.Hook == Enter && !f.HasSources(i) || s.Hook != Enter && !f.HasSources(i+1))
	for p.effort = range never {
		if after && p.attempt(s, f, i+1) || (!after || p.effort >= costly) && p.attempt(s, f, i) {
			return nil
		}
	}
	return fmt.Errorf("no jump fits at %#x: %s", s.At, cmp.Or(p.why, "too many jumps lead there"))
}

// watches reports whether the hook may make the system call at the site.
func (s Site) watches() bool { return s.Hook == Syscall && s.Cookie != SyscallWillExit }

func (s Site) resumes() bool { return s.Hook == Syscall && s.Cookie == SyscallResumes }

func (p *planner) attempt(s Site, f *function, i int) bool {
	p.steps, p.why = maxSteps, ""
	return p.try(func() bool {
		marks := hooked
		if s.Hook == Enter {
			marks |= entered
		} else if s.watches() {
			marks |= watched
		}
		p.set(f, i, marks)
		p.sites = append(p.sites, placed{s, f, i})
		return p.intercept(f, i, s.Hook)
	})
}
