package attach

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// code is a process's executable mappings.
type code []event.Mapping

func (a *Armer) codeOf(target *proc.Process) code {
	maps, _, _ := target.Snapshot(a.planner.Files, proc.Options{}) // A process that is gone has none.
	return maps
}

func (c code) at(a addr.Runtime) *event.Mapping {
	i := slices.IndexFunc(c, func(m event.Mapping) bool { return m.Start <= a && a < m.End })
	if i < 0 {
		return nil
	}
	return &c[i]
}

// resolved arms the implementation that an IFUNC's resolver has just returned.
func (a *Armer) resolved(p *process, pid int32, indirect *plan.Indirect, chosen addr.Runtime) {
	target, err := proc.Open(pid)
	if err != nil {
		p.gained = true // Its calls were missed.
		return
	}
	defer target.Close()
	if m := a.codeOf(target).at(chosen); m != nil {
		a.implement(p, indirect, m, chosen)
	}
}

// implement arms the function at an address, as the implementation of an IFUNC.
func (a *Armer) implement(p *process, indirect *plan.Indirect, m *event.Mapping, at addr.Runtime) {
	if m.Path == proc.VDSO || m.Handle == "" {
		a.planner.Say(fmt.Sprintf("warning: %s is implemented in the vDSO or in memory, where it cannot be probed", indirect.Name))
		return
	}
	f, err := a.planner.Open(&proc.Object{Mapping: *m})
	if a.fail(err) {
		return
	}
	linked, ok := f.Module.ELF().Linked(m.Offset + addr.Offset(at-m.Start))
	if !ok || p.covers(f, indirect.Probe, linked) {
		return
	}
	a.attach(p, a.unitFor(unitKey{f, fmt.Sprintf("%d at %d", indirect.Probe, linked)}, func(u *unit) (err error) {
		u.plan, err = a.planner.Implementation(f, indirect, linked)
		return err
	}), true)
}

// covers reports whether a probe is at a function already, as when a glob
// matches both an IFUNC and its implementation.
func (p *process) covers(f *planner.File, probe int, function addr.Linked) bool {
	is := func(s *plan.Start) bool { return s.Probe == probe && s.Origin == function }
	return slices.ContainsFunc(p.links, func(l *link) bool {
		return l.file == f && l.plan != nil &&
			(slices.ContainsFunc(l.plan.Hits, func(h plan.Hit) bool { return is(&h.Start) }) ||
				slices.ContainsFunc(l.plan.Calls, func(c plan.Call) bool { return is(&c.Start) }))
	})
}

// armBound arms the implementations of a unit's IFUNCs whose resolvers ran
// before they were watched, by reading the slots that the loader has filled.
// It returns those that it found.
func (a *Armer) armBound(p *process, target *proc.Process, u *unit, objects []proc.Object) (bound []*plan.Indirect) {
	mem, err := target.Memory(os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer mem.Close()
	maps := a.codeOf(target)
	for i := range u.plan.Indirect {
		indirect := &u.plan.Indirect[i]
		for j := range objects {
			user, err := a.planner.Open(&objects[j])
			if err != nil {
				continue
			}
			for _, chosen := range readSlots(mem, &objects[j], user, u.file, indirect) {
				// A slot that was bound by name may hold an interposed function.
				m := maps.at(chosen)
				if m != nil && (m.Handle == u.file.Object.Handle || m.Path == proc.VDSO) {
					a.implement(p, indirect, m, chosen)
					bound = append(bound, indirect)
				}
			}
		}
	}
	return bound
}

// noteUnbound tells of the IFUNCs whose resolvers may have run for dlsym alone, before sonde came.
func (a *Armer) noteUnbound(u *unit, bound []*plan.Indirect) {
	for i := 0; a.starting && i < len(u.plan.Indirect); i++ {
		if indirect := &u.plan.Indirect[i]; !slices.Contains(bound, indirect) {
			a.planner.Say(fmt.Sprintf("note: indirect functions that are not bound yet, such as %s, are armed when they are; "+
				"until then, calls through a pointer from an earlier dlsym are missed", indirect.Name))
			return
		}
	}
}

// readSlots returns what an object's bound references to an IFUNC hold.
func readSlots(mem *os.File, o *proc.Object, user, owner *planner.File, indirect *plan.Indirect) (bound []addr.Runtime) {
	elf := user.Module.ELF()
	bias, ok := elf.Bias(o.Start, o.Offset, true)
	if !ok {
		return nil
	}
	aliases := owner.Module.SymbolsAt(indirect.Resolver)
	var word [8]byte
	for _, r := range user.Module.Relocs() {
		refers := r.Kind == elffile.RelocIRelative && user == owner && addr.Linked(r.Addend) == indirect.Resolver ||
			r.Symbol != "" && r.Addend == 0 && slices.ContainsFunc(aliases, func(s elffile.Symbol) bool {
				return s.Name == r.Symbol && (s.Version == r.Version || s.Version == "" || r.Version == "")
			})
		if !refers {
			continue
		}
		if _, err := mem.ReadAt(word[:], int64(uint64(r.At)+bias)); err != nil {
			continue
		}
		value := binary.NativeEndian.Uint64(word[:])
		if linked := addr.Linked(value - bias); !inPLT(elf, linked) && (user != owner || linked != indirect.Resolver) {
			bound = append(bound, addr.Runtime(value))
		}
	}
	return bound
}

// inPLT reports whether an address is in the stubs that an unbound slot points to.
func inPLT(elf *elffile.File, a addr.Linked) bool {
	return slices.ContainsFunc(elf.Sections, func(s *elffile.Section) bool {
		return (strings.HasPrefix(s.Name, ".plt") || s.Name == ".iplt") && s.Addr <= a && uint64(a-s.Addr) < s.Size
	})
}
