// Package patch plans how to call a runtime from places in a file's code. It
// moves a few instructions around each site to a trampoline, and leaves a jump
// in their place. It touches no process.
//
// The plan holds only if all of it is written before any thread runs the code.
// Whatever the program can know an instruction by stays true: return addresses,
// landing pads, cases of switches and labels whose addresses are taken. In
// doubt, a site is refused.
package patch

import (
	"fmt"
	"runtime/debug"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
)

// Hook is an entry of the runtime.
type Hook uint8

// The hooks.
const (
	// Probe runs whenever the instruction is about to.
	Probe Hook = iota
	// Enter is like Probe, but does not run when the function itself jumps back to the instruction.
	Enter
	// Exit is like Probe, but at a conditional jump it runs only if that is taken.
	Exit
	InstrumentedEnter
	InstrumentedExit
	// Syscall runs before a system call, and may make the call in the program's place.
	Syscall
)

// The cookies of the sites that this package chooses.
const (
	ExitReturn = 0
	ExitJump   = 1 // a tail call
	// ExitHanding is a direct tail call to a function that has an Enter site, and returns in this one's place.
	ExitHanding = 2

	InstrumentedCalled  = 0 // the state is as at the entry of __cyg_profile_func_*
	InstrumentedCalling = 1 // it is as before the call

	SyscallPlain = 0
	// SyscallUnmapsStack marks a munmap of the thread's own stack, after which the
	// thread exits without a hook. The runtime must leave the call to the program.
	SyscallUnmapsStack = 1
	// SyscallWillExit marks no system call. The thread is about to give up its stack
	// and exit without a hook. The registers mean nothing, and the answer is ignored.
	SyscallWillExit = 2
	// SyscallResumes marks no system call either, but the padding after a restorer.
	// The runtime can have a signal handler return there. It is never refused, but may be left out.
	SyscallResumes = 3
)

// HeaderSize is the length of the table that starts the trampolines' area, and
// that the caller fills: word h is the address of hook h for C code, and word
// GoHooks+h for Go code.
const (
	HeaderSize = 128
	GoHooks    = 8
)

// Site is one call of a hook. Those at one instruction run in the order Enter,
// Probe, the instrumented ones, Exit, Syscall, and otherwise as they were given.
type Site struct {
	At   addr.Linked
	Hook Hook
	// Late puts a Probe after any Exit that runs either way, as the end of a call that it began first.
	Late   bool
	Cookie uint32 // reaches the hook; on amd64 its sign is extended
}

// Refusal is a site that cannot be patched safely.
type Refusal struct {
	Site
	Reason string
}

// File is the code of one module. It keeps what it has learned of the code, and
// is not safe for concurrent use.
type File struct {
	module  *module.Module
	code    *flow.Code
	machine machine
}

// Open prepares to patch a module, which must stay open while the File is used.
func Open(m *module.Module) (_ *File, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	code, err := flow.New(m)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be patched: %w", m.Path(), err)
	}
	f := &File{module: m, code: code, machine: amd64{}}
	if code.Set.Arch == addr.ARM64 {
		f.machine = arm64{}
	}
	return f, nil
}

// Place plans the sites. Earlier ones have the first claim to room. The
// instructions in keep stay as and where they are.
func (f *File) Place(sites []Site, keep []addr.Range) *Layout {
	return f.Calls(nil, keep, sites)
}

// Calls is like [File.Place] for others, and then adds the entry and all exits
// of each wanted function, or none of them. The cookie of an entry is its distance
// from the function's start. A function that is left out is refused as Site{Entry, Enter, 0}.
func (f *File) Calls(wanted []addr.Linked, keep []addr.Range, others []Site) *Layout {
	layout, err := f.plan(wanted, keep, others)
	if err == nil {
		return layout
	}
	layout = newPlanner(f, nil).assemble()
	for _, s := range others {
		layout.Refused = append(layout.Refused, Refusal{s, err.Error()})
	}
	for _, fn := range wanted {
		layout.Refused = append(layout.Refused, Refusal{Site{At: fn, Hook: Enter}, err.Error()})
	}
	return layout
}

func (f *File) plan(wanted []addr.Linked, keep []addr.Range, others []Site) (_ *Layout, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	p := newPlanner(f, keep)
	p.sites = make([]placed, 0, len(others)+3*len(wanted))
	var refused []Refusal
	for _, s := range others {
		if s.resumes() {
			p.reserve(s)
		}
	}
	for _, s := range others {
		if s.resumes() {
			continue
		}
		if err := p.add(s); err != nil {
			refused = append(refused, Refusal{s, err.Error()})
		}
		p.commit()
	}
	entries := make([]addr.Linked, 0, len(wanted))
	for _, fn := range wanted {
		if err := p.addCall(fn); err != nil {
			p.undo(0)
			refused = append(refused, Refusal{Site{At: fn, Hook: Enter}, err.Error()})
		} else {
			entries = append(entries, fn)
		}
		p.commit()
	}
	p.markHanding(entries)
	layout := p.assemble()
	layout.Refused = refused
	return layout, nil
}
