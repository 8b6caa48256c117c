package addrspace

import (
	"maps"
	"math"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// Current holds the address spaces of the processes that are alive. The zero
// Current is ready to use.
type Current struct {
	layouts map[int32]Layout
	budget  budget
	// unseen is the right spine of the tree of unseenPID, from the root down, as long
	// as that layout has not been handed out. A snapshot, which comes in order of address,
	// can then be added with no copying.
	unseen    []*node
	unseenPID int32
}

// Of returns the present layout of a process.
func (c *Current) Of(pid int32) Layout {
	if pid == c.unseenPID {
		c.unseen = c.unseen[:0]
	}
	return c.layouts[pid]
}

// Apply takes a Map, Unmap, Fork, Exec or Exit into account, and ignores other
// events. It fails once the address spaces take more memory than any real ones do.
func (c *Current) Apply(e *event.Event) error {
	change, ok := changeOf(e)
	if !ok {
		return nil
	}
	c.apply(e, change)
	return c.budget.spend(change, maps.Values(c.layouts))
}

func (c *Current) apply(e *event.Event, change piece) {
	if c.extend(e.PID, change) {
		return
	}
	next := c.Of(e.PID).replace(change)
	if e.Kind == event.Fork {
		next = c.Of(e.Parent)
	}
	c.set(e.PID, next)
}

func (c *Current) set(pid int32, next Layout) {
	if next == (Layout{}) {
		delete(c.layouts, pid)
	} else {
		grow.Put(&c.layouts, pid, next)
	}
}

// extend adds a mapping in place, if it lies above all of a layout that is empty or unseen.
func (c *Current) extend(pid int32, p piece) bool {
	edge := c.unseen
	switch n := len(edge); {
	case p.mapping == nil || p.start >= p.end:
		return false
	case n > 0 && pid == c.unseenPID && edge[n-1].end <= p.start:
	case c.layouts[pid] == Layout{}:
		edge = edge[:0]
	default:
		return false
	}
	added := leaf(p)
	for n := len(edge); n > 0 && edge[n-1].priority < added.priority; n-- {
		added.left, edge = edge[n-1], edge[:n-1]
	}
	if len(edge) > 0 {
		edge[len(edge)-1].right = added
	} else {
		c.set(pid, Layout{added})
	}
	c.unseen, c.unseenPID = append(edge, added), pid
	return true
}

// changeOf returns the range in which e ends a process's mappings, and what it
// puts there. A Fork ends those of any earlier process with the same ID.
func changeOf(e *event.Event) (piece, bool) {
	switch {
	case e.Kind == event.Fork && e.PID != e.Parent, e.Kind == event.Exec, e.Kind == event.Exit:
		return piece{end: math.MaxUint64, since: e.Time}, true
	case e.Kind == event.Map && e.Mapping != nil:
		return piece{e.Mapping.Start, e.Mapping.End, e.Mapping, e.Time}, true
	case e.Kind == event.Unmap && e.Mapping != nil:
		return piece{e.Mapping.Start, e.Mapping.End, nil, e.Time}, true
	}
	return piece{}, false
}

// IsAnonymous reports whether m is memory that the process filled itself, as a
// just-in-time compiler does. A memfd may hold either that or a library.
func IsAnonymous(m *event.Mapping) bool {
	for _, prefix := range []string{"[anon", "[heap]", "//anon", "/anon_hugepage", "/dev/zero", "/memfd:", "/SYSV"} {
		if strings.HasPrefix(m.Path, prefix) {
			return true
		}
	}
	return m.Path == ""
}

// HoldsCode reports whether m is executable, or is a whole object.
func HoldsCode(m *event.Mapping) bool { return m.WholeObject || m.Perms&event.Executable != 0 }
