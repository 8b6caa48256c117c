package attach

import (
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// pause is a notice whose thread is about to stop for the hold.
type pause struct {
	process  *process
	inLoader bool
}

// Started arms a new process that is paused. It reports whether to keep holding it.
func (a *Armer) Started(pid int32) (keep bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	if a.processes[pid] == nil && !a.stopped { // Its record was lost, or it is not followed.
		a.follower.Refresh(pid)
		a.catchUp()
	}
	p := a.processes[pid]
	if p != nil {
		a.setHeld(p, true)
	}
	return p != nil
}

// Execed arms the new program of a paused process. It reports whether to keep
// holding it.
func (a *Armer) Execed(pid int32, byMain bool) (keep bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	p := a.processes[pid]
	if p == nil || a.stopped {
		return false
	}
	a.execed(p, byMain)
	a.look(p)
	a.settle(p, true)
	a.setHeld(p, !p.shy || p.watchesLoader())
	return p.held
}

// Paused acts on the notice for which a thread was paused, if there is one. It
// reports whether there was, and whether to keep holding the thread.
func (a *Armer) Paused(tid int32) (asked, keep bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	why, asked := a.paused[tid]
	delete(a.paused, tid)
	if why.inLoader && why.process != nil && why.process.shy {
		a.setHeld(why.process, false)
		return true, false
	}
	return asked, true
}

// checkShy notices a program that fails under ptrace. LeakSanitizer stops the
// threads with it at exit, and a debugger needs it for its children.
func (a *Armer) checkShy(p *process, objects []proc.Object) {
	if !p.held || p.shy || a.options.HoldAll || len(objects) == 0 {
		return
	}
	main, err := a.planner.Open(&objects[0])
	if err != nil {
		return
	}
	p.shy = usesPtrace(main.Module.ELF()) || slices.ContainsFunc(objects, func(o proc.Object) bool { return isLeakSanitizer(o.Path) })
	if p.shy {
		a.planner.Say(fmt.Sprintf("note: %s uses ptrace (as LeakSanitizer and debuggers do), so it is not held once it has started; "+
			"its children and later libraries are armed late", objects[0].Path))
	}
}

func usesPtrace(elf *elffile.File) bool {
	return slices.ContainsFunc(elf.Dynamic().Needed, isLeakSanitizer) || len(elf.Lookup("__lsan_do_leak_check")) > 0 ||
		slices.ContainsFunc(elf.DynamicSymbols(), func(s elffile.Symbol) bool { return s.Name == "ptrace" && !s.Defined() })
}

func isLeakSanitizer(path string) bool {
	return slices.ContainsFunc([]string{"libasan", "liblsan", "libclang_rt.asan-x86_64", "libclang_rt.asan-aarch64"},
		func(name string) bool { return loader.IsNamed(name, path, "") })
}

func (a *Armer) setHeld(p *process, held bool) {
	if p.held == held || a.stopped {
		return
	}
	p.held = held
	for _, l := range p.links {
		a.attachWatcher(p, l)
	}
}

// Released records that no process is held any more.
func (a *Armer) Released() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	a.mendAll()
	for _, p := range a.processes {
		a.setHeld(p, false)
	}
	clear(a.paused)
}

// Unheld returns the processes that could be held and are not.
func (a *Armer) Unheld() (pids []int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	for pid, p := range a.processes {
		if !p.held && !p.shy {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Seized records that a running process is held from now on.
func (a *Armer) Seized(pid int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp() // The children that it has so far are not held.
	if p := a.processes[pid]; p != nil {
		a.setHeld(p, true)
	}
}
