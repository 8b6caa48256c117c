package proc

import (
	"os"
	"path"
	"slices"
	"strings"
)

// Entry is a process as a survey found it.
type Entry struct {
	PID, Parent int32
	// Name is that of its main thread, and Program the name of its executable if that can be read.
	Name, Program string
}

// Running lists processes in the order of their IDs.
type Running []Entry

// Survey lists the processes that run a program, apart from sonde itself.
func Survey() (running Running, err error) {
	const pfKernelThread = 0x200000
	for p := range Each {
		if status, err := p.Status(); err == nil && p.Alive() && threadFlags(p.dir)&pfKernelThread == 0 {
			program, _ := os.Readlink(p.dir.Name() + "/exe")
			running = append(running, Entry{p.PID, status.Parent, p.Comm(), strings.TrimSuffix(program, deletedSuffix)})
		}
	}
	return running, Mounted()
}

// Named returns the processes with a name, or whose executable has that name or path.
func (r Running) Named(name string) (pids []int32) {
	const longestName = 15 // The kernel cuts the rest.
	for _, p := range r {
		cut := len(name) > longestName && p.Name == name[:longestName] && !strings.HasPrefix(path.Base(p.Program), p.Name)
		if p.Name == name || cut || p.Program == name || p.Program != "" && path.Base(p.Program) == name {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Descendants returns the processes below the given ones, apart from those.
func (r Running) Descendants(of []int32) []int32 {
	children, seen := map[int32][]int32{}, map[int32]bool{}
	for _, p := range r {
		children[p.Parent] = append(children[p.Parent], p.PID)
	}
	for _, pid := range of {
		seen[pid] = true
	}
	all := slices.Clone(of)
	for i := 0; i < len(all); i++ {
		for _, child := range children[all[i]] {
			if !seen[child] && all[i] != 0 {
				seen[child], all = true, append(all, child)
			}
		}
	}
	return all[len(of):]
}
