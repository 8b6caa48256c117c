// Package paths sums calls and samples up by their call path, for flame graphs
// and profiles.
//
// A call's path is its recorded stack, or else the calls that were open around
// it. Paths are told apart by name, never by run-time address.
package paths

import (
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// maxDepth bounds a path. A deeper one keeps its outer frames and its last.
const maxDepth = 1024

// Frame is one step of a path. All but Name is set only in a detailed tree.
type Frame struct {
	Name    string
	File    string
	Line    int
	Inlined bool
	Object  string
	BuildID addr.BuildID
	Offset  addr.Offset
}

// Node is a path: its parent's, and one more frame. A parent comes before its
// children. A root has no parent, and its frame names the event that was sampled,
// or is "calls".
type Node struct {
	Parent int32 // -1 for a root
	Frame  int32
	depth  int32
	// These are for exactly this path, without the longer ones. Weight is Count
	// with each sample multiplied by its period.
	Count, Weight uint64
	Self          time.Duration
}

// Tree is a visitor that collects paths. It uses each call's Slot.
type Tree struct {
	Nodes  []Node
	Frames []Frame
	// Shortened says that some paths were too deep, or too many, to keep whole.
	Shortened bool
	// Partial counts the calls and samples whose stack ends early.
	Partial int
	// Untimed counts the calls whose duration is only a bound.
	Untimed int

	detailed  bool
	maxNodes  int
	frameIDs  map[Frame]int32
	children  map[[2]int32]int32
	functions []function // by ID
	stacks    cache.ByPointer[event.Stack, step]
}

// step remembers where a parent led last time.
type step struct{ parent, node int32 }

type function struct {
	known, clock bool
	root, frame  int32
	last         step
}

// NewTree returns a tree of about maxNodes at most. A detailed tree tells source
// lines and objects apart, and keeps the frames outside main.
func NewTree(detailed bool, maxNodes int) *Tree {
	return &Tree{detailed: detailed, maxNodes: maxNodes, frameIDs: map[Frame]int32{}, children: map[[2]int32]int32{}}
}

// Open notes the path of a call, for those inside it.
func (t *Tree) Open(c *calls.Call) { c.Slot = int(t.Node(c)) }

// Finish adds a call to its path. The time of a sample is its period, if the
// event that was sampled is a clock.
func (t *Tree) Finish(c *calls.Call) {
	if !c.Counted() {
		return
	}
	id := t.Node(c)
	t.Nodes[id].Count++
	t.Nodes[id].Weight += c.Weight()
	if c.Stack != nil && c.Stack.Cut != "" {
		t.Partial++
	}
	if c.Bound != 0 {
		t.Untimed++
	}
	t.Nodes[id].Self += c.Self
	if t.functions[c.Function.ID].clock {
		t.Nodes[id].Self += time.Duration(c.Period)
	}
}

// Node returns the index of a call's path.
func (t *Tree) Node(c *calls.Call) int32 {
	f := t.function(c)
	parent := f.root
	if c.Stack != nil && len(c.Stack.Frames) > 0 {
		parent = t.stack(f.root, c.Stack)
		if c.Function.Kind == event.Call && c.Function.Span == event.NoSpan || c.Kind == event.Sample {
			return parent
		}
	} else if c.Depth > 0 && c.Kind != event.Sample {
		parent = int32(c.Parent().Slot)
	}
	if f.last.parent != parent {
		f.last = step{parent, t.child(parent, f.frame)}
	}
	return f.last.node
}

func (t *Tree) function(c *calls.Call) *function {
	fn := c.Function
	f := grow.At(&t.functions, fn.ID)
	if f.known {
		return f
	}
	frame := Frame{Name: fn.Label, File: fn.File, Line: fn.Line, Object: fn.Object, BuildID: fn.BuildID, Offset: c.Schema.Offset}
	root := "calls"
	if fn.Kind == event.Sample {
		root = fn.Name
		f.clock = strings.HasPrefix(root, "cpu-clock") || strings.HasPrefix(root, "task-clock")
	} else if fn.Span != event.NoSpan { // Its time is not that of the function in which it starts.
		frame.Name += " (span)"
	} else if fn.Kind == event.Call && fn.Function != "" {
		frame.Name = fn.Function
	}
	f.known, f.root, f.frame, f.last.parent = true, t.root(root), t.frame(frame), -1
	return f
}

func (t *Tree) root(name string) int32 { return t.add(-1, t.frame(Frame{Name: name})) }

// Stack returns the node for a stack, whose counts it leaves alone.
func (t *Tree) Stack(s *event.Stack) int32 { return t.stack(t.root(""), s) }

func (t *Tree) stack(root int32, s *event.Stack) int32 {
	if known, ok := t.stacks.Get(s); ok && known.parent == root {
		return known.node
	}
	frames, node := s.Frames, root
	if !t.detailed {
		frames = line.FromMain(s)
	}
	for i := len(frames) - 1; i >= 0; i-- {
		f := &frames[i]
		name := line.FrameName(f)
		if f.Function == "" && !t.detailed {
			name = line.UnknownIn(f.Object)
		}
		node = t.child(node, t.frame(Frame{name, f.File, f.Line, f.Inlined, f.Object, f.BuildID, f.Offset}))
	}
	return t.stacks.Put(s, step{root, node}, s.Size()).node
}

func (t *Tree) frame(f Frame) int32 {
	if !t.detailed {
		f = Frame{Name: f.Name}
	}
	return grow.Entry(&t.frameIDs, f, func() int32 {
		t.Frames = append(t.Frames, f)
		return int32(len(t.Frames) - 1)
	})
}

func (t *Tree) child(parent, frame int32) int32 {
	if t.Nodes[parent].depth == maxDepth {
		parent, t.Shortened = t.Nodes[parent].Parent, true
	}
	if id, ok := t.children[[2]int32{parent, frame}]; ok {
		return id
	}
	// The second half of the room goes to ever shorter paths, so that what the
	// program does late still shows under its outer callers.
	free := t.maxNodes - len(t.Nodes)
	if longest := int32(max(0, 64*free/t.maxNodes)); free < t.maxNodes/2 && t.Nodes[parent].depth > longest {
		for t.Nodes[parent].depth > longest {
			parent = t.Nodes[parent].Parent
		}
		parent, t.Shortened = t.add(parent, t.frame(Frame{Name: "[more callers]"})), true
	}
	return t.add(parent, frame)
}

func (t *Tree) add(parent, frame int32) int32 {
	id, ok := t.children[[2]int32{parent, frame}]
	if !ok {
		id = int32(len(t.Nodes))
		n := Node{Parent: parent, Frame: frame}
		if parent >= 0 {
			n.depth = t.Nodes[parent].depth + 1
		}
		t.children[[2]int32{parent, frame}], t.Nodes = id, append(t.Nodes, n)
	}
	return id
}

// AppendPath appends the frames of a node's path, innermost first. Its root's comes last.
func (t *Tree) AppendPath(dst []int32, node int32) []int32 {
	for ; node >= 0; node = t.Nodes[node].Parent {
		dst = append(dst, t.Nodes[node].Frame)
	}
	return dst
}

// Mixed reports whether the tree has several roots, whose counts do not add up
// to anything.
func (t *Tree) Mixed() bool {
	roots := 0
	for i := range t.Nodes {
		if t.Nodes[i].Parent < 0 {
			roots++
		}
	}
	return roots > 1
}
