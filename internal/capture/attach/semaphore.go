package attach

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
)

// The kernel knows a USDT semaphore by its file offset, and raises it in the first
// writable mapping of that offset. lld and mold put the end of the relocated data
// (RELRO) on the same page of the file, and that mapping comes first until the
// loader makes it read-only. Such a probe is linked only after that.

// mappingsOf returns a process's mappings of a file, and the file's bias there.
func (a *Armer) mappingsOf(p *process, f *planner.File) (own []event.Mapping, bias uint64) {
	target, err := proc.Open(p.pid)
	if err != nil {
		return nil, 0
	}
	defer target.Close()
	maps, _, _ := target.Snapshot(a.planner.Files, proc.Options{Data: true}) // It fails only for a process that is gone.
	i := slices.IndexFunc(maps, func(m event.Mapping) bool { return m.Handle == f.Object.Handle && m.Perms&event.Executable != 0 })
	if i < 0 {
		return nil, 0
	}
	code := maps[i]
	bias, _ = f.Module.ELF().Bias(code.Start, code.Offset, true)
	return slices.DeleteFunc(maps, func(m event.Mapping) bool { return m.Inode != code.Inode || m.Path != code.Path }), bias
}

// copiesOf returns the addresses of a file offset in the writable mappings, or in the others.
func copiesOf(at addr.Offset, maps []event.Mapping, writable bool) (copies []addr.Runtime) {
	for _, m := range maps {
		if a := m.Start + addr.Runtime(at-m.Offset); m.Offset <= at && a < m.End && writable == (m.Perms&event.Writable != 0) {
			copies = append(copies, a)
		}
	}
	return copies
}

// dropSemaphores removes such links after an exec, which they outlast. If the new
// program has the same file, the kernel has raised a copy that is then cleared as
// padding. It leaks a probe whose count it cannot lower, so that is put back first:
// one for each site in each mapping that is not writable.
func (a *Armer) dropSemaphores(p *process) {
	p.detach(func(l *link) bool {
		if l.file.AmbiguousSemaphore(l.plan) == 0 {
			return false
		}
		maps, _ := a.mappingsOf(p, l.file)
		counts, seen := map[addr.Offset]int{}, map[addr.Offset]bool{}
		for i := range l.plan.Hits {
			if h := &l.plan.Hits[i]; plantarget.AmbiguousSemaphore(l.file.Module.ELF(), h.Semaphore) && grow.Add(&seen, h.At) {
				counts[h.Semaphore] += len(copiesOf(h.At, maps, false))
			}
		}
		for semaphore, count := range counts {
			if copies := copiesOf(semaphore, maps, true); len(copies) > 0 {
				raiseTo(p.pid, copies[0], uint16(count))
			}
		}
		return true
	})
}

func raiseTo(pid int32, at addr.Runtime, count uint16) {
	memory, err := proc.OpenMemory(pid, os.O_RDWR)
	if err != nil {
		return
	}
	defer memory.Close()
	var now [2]byte
	if _, err := memory.ReadAt(now[:], int64(at)); err == nil && binary.NativeEndian.Uint16(now[:]) < count {
		_, _ = memory.WriteAt(binary.NativeEndian.AppendUint16(nil, count), int64(at)) // It fails only for a process that is gone.
	}
}

// mustWait reports whether a probe cannot be linked to a process yet, and sees to
// it that the process is looked at again when it can.
func (a *Armer) mustWait(p *process, f *planner.File, probe int, mapped bool) bool {
	semaphore := f.AmbiguousSemaphore(f.Plan(probe))
	if semaphore == 0 {
		return false
	}
	if p == a.everyone {
		a.planner.Say(fmt.Sprintf("warning: with -a, '%s' may be silent in processes that load %s from now on\n  %s",
			a.planner.Probes[probe].Text, f.Object.Path, plantarget.SemaphoreAdvice))
		return false
	}
	a.attach(p, a.initUnit(f), mapped)
	maps, bias := a.mappingsOf(p, f)
	linked, _ := f.Module.ELF().Linked(semaphore)
	copies := copiesOf(semaphore, maps, true)
	return len(copies) == 0 || uint64(copies[0]) != bias+uint64(linked)
}

// initUnit watches a file's first constructor.
func (a *Armer) initUnit(f *planner.File) *unit {
	return a.unitFor(unitKey{f, "init"}, func(u *unit) error {
		bin := f.Module.ELF()
		var site plan.Site
		if start, _, ok := bin.DynamicTag(elf.DT_INIT); ok {
			site.Linked = addr.Linked(start)
		} else if s := bin.Section(".init"); s != nil {
			site.Linked = s.Addr
		} else if s := bin.Section(".init_array"); s != nil {
			site.Linked, _ = bin.Pointer(s.Addr)
		}
		if site.At, _ = bin.Offset(site.Linked); bin.IsCode(site.Linked) {
			u.watches = []lower.Watch{{Site: site, Tag: initTag}}
		}
		return nil
	})
}
