package attach

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// A program may copy its own code, as servers do to put it on huge pages. The
// copy has the breakpoints too, but the kernel does not know them there: it
// would end the program at the first, and never removes them. So they are taken
// out of the copy while a held thread waits to make it executable, or else when
// the recording ends.

// restoreRange looks for page-aligned copies in memory that is about to become executable.
func (a *Armer) restoreRange(p *process, start addr.Runtime, size uint64) {
	a.withMemory(p.pid, os.O_RDWR, func(target *proc.Process, memory *os.File) {
		c := copies{code{{Start: start, End: start + addr.Runtime(size)}}, p.pid, memory}
		isAnonymous := sync.OnceValue(func() bool {
			maps, _, _ := target.Snapshot(a.planner.Files, proc.Options{Data: true})
			return !slices.ContainsFunc(maps, func(m event.Mapping) bool { return m.Handle != "" && m.Start < c.code[0].End && start < m.End })
		})
		all, page := p.sites(), make([]byte, os.Getpagesize())
		for at := start; at < c.code[0].End; at += addr.Runtime(len(page)) {
			if _, err := memory.ReadAt(page, int64(at)); err != nil || !bytes.Contains(page, uprobe.Breakpoint()) {
				continue
			}
			for f, sites := range all {
				for _, site := range sites {
					within := int(site) % len(page)
					origin := at + addr.Runtime(within) - addr.Runtime(site)
					if bytes.HasPrefix(page[within:], uprobe.Breakpoint()) && c.matches(f, origin, site) && isAnonymous() {
						a.restoreSites(c, f, origin, []addr.Offset{site})
					}
				}
			}
		}
	})
}

// restoreAll looks for copies that have taken the place of a file's own mapping.
func (a *Armer) restoreAll() {
	for _, p := range a.processes {
		a.restoreInPlace(p)
	}
}

func (a *Armer) restoreInPlace(p *process) {
	for f, sites := range p.sites() {
		m, ok := p.code[f.Object.Handle]
		start := m.Start - addr.Runtime(m.Offset)
		covered := ok && m.Offset <= sites[0] && start+addr.Runtime(sites[len(sites)-1]) < m.End
		if ok && (!covered || !proc.StillMaps(p.pid, &m)) {
			a.withCopies(p.pid, func(c copies) { a.restoreSites(c, f, start, sites) })
		}
	}
}

// restoreSites restores those of a file's sites that have been copied. start is where
// the copy would have the file's first byte.
func (a *Armer) restoreSites(c copies, f *planner.File, start addr.Runtime, sites []addr.Offset) {
	for _, site := range sites {
		if c.matches(f, start, site) {
			a.planner.Say(fmt.Sprintf("warning: pid %d runs a copy of the code of %s, such as one on huge pages, where probes cannot fire", c.pid, f.Object.Path))
			c.restore(f, start, site)
		}
	}
}

// sites returns the offsets of a process's breakpoints in each file, in order.
func (p *process) sites() map[*planner.File][]addr.Offset {
	all := map[*planner.File][]addr.Offset{}
	for _, l := range p.links {
		if own := l.sites(); len(own) > 0 {
			all[l.file] = append(all[l.file], own...)
		}
	}
	for _, sites := range all {
		slices.Sort(sites)
	}
	return all
}

// copies is the executable memory of a process that belongs to no ELF file.
type copies struct {
	code
	pid    int32
	memory *os.File
}

// withCopies calls use unless the process is gone, or has no such memory.
func (a *Armer) withCopies(pid int32, use func(copies)) {
	a.withMemory(pid, os.O_RDWR, func(target *proc.Process, memory *os.File) {
		if maps := slices.DeleteFunc(a.codeOf(target), func(m event.Mapping) bool { return m.Handle != "" }); len(maps) > 0 {
			use(copies{maps, pid, memory})
		}
	})
}

// withMemory calls use unless the process is gone. A file that has shrunk ends it early, with nothing to compare or restore.
func (a *Armer) withMemory(pid int32, flag int, use func(*proc.Process, *os.File)) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), new(error))
	if target, err := proc.Open(pid); err == nil {
		defer target.Close()
		if memory, err := target.Memory(flag); err == nil {
			defer memory.Close()
			use(target, memory)
		}
	}
}

// matches reports whether the memory around a site is the file's, apart from breakpoints.
func (c copies) matches(f *planner.File, start addr.Runtime, site addr.Offset) bool {
	const reach = 32 // bytes on each side
	at, content := start+addr.Runtime(site), f.Module.ELF().Bytes()
	m := c.at(at)
	if m == nil {
		return false
	}
	before := min(reach, int(at-m.Start), int(site))
	want := content[int(site)-before : min(int(site)+min(reach, int(m.End-at)), len(content))]
	got := make([]byte, len(want))
	if _, err := c.memory.ReadAt(got, int64(at)-int64(before)); err != nil {
		return false
	}
	breakpoint, others := uprobe.Breakpoint(), 0
	for unit := range slices.Chunk(got, len(breakpoint)) {
		if !bytes.Equal(unit, breakpoint) {
			if others += len(unit); !bytes.HasPrefix(want, unit) {
				return false
			}
		}
		want = want[len(unit):]
	}
	return others >= reach/4 // Compilers fill unused memory with breakpoints.
}

// restore puts back the file's instruction at a site, if there is a breakpoint.
func (c copies) restore(f *planner.File, start addr.Runtime, site addr.Offset) {
	at, now := int64(start)+int64(site), make([]byte, len(uprobe.Breakpoint()))
	_, err := c.memory.ReadAt(now, at)
	if err == nil && bytes.Equal(now, uprobe.Breakpoint()) {
		copy(now, f.Module.ELF().Bytes()[site:])
		_, _ = c.memory.WriteAt(now, at) // It fails only for a process that is gone.
	}
}
