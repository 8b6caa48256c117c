package page

import (
	"cmp"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/paths"
)

const maxFlameNodes = 30_000

// flame sums the calls up by path.
type flame struct {
	*paths.Tree
	// Under --slower, a call's frame is as wide as the call, though its quick
	// callees are not visited. unselected has their time for each path, and
	// visited that of the others, for each depth of a thread's open calls.
	unselected map[int32]time.Duration
	visited    map[calls.Key][]time.Duration
}

func newFlame(selects bool) *flame {
	f := &flame{Tree: paths.NewTree(false, maxPaths)}
	if selects {
		f.unselected, f.visited = map[int32]time.Duration{}, map[calls.Key][]time.Duration{}
	}
	return f
}

func (f *flame) Finish(c *calls.Call) {
	if f.Tree.Finish(c); f.visited == nil || c.Function.Span == event.KeyedSpan {
		return
	}
	key := c.Thread.Key()
	visited := f.visited[key]
	took := *grow.At(&visited, c.Depth)
	if visited[c.Depth] = 0; c.Timed() && c.Entered {
		f.unselected[f.Node(c)] += max(0, c.Duration()-c.Self-took)
		took = c.Duration()
	} else if c.Timed() {
		took += c.Self
	}
	if c.Depth == 0 {
		delete(f.visited, key)
	} else {
		visited[c.Depth-1] += took
		f.visited[key] = visited
	}
}

// data keeps the paths with the largest share of the count or of the time.
// The others stay in their parents' totals.
func (f *flame) data(names *nameTable, leaveOut func(string, ...int)) treeData {
	nodes := slices.Clone(f.Nodes) // with all that is inside
	for i, d := range f.unselected {
		nodes[i].Self += d
	}
	var count, self float64
	for i := len(nodes) - 1; i >= 0; i-- {
		if n := nodes[i]; n.Parent >= 0 {
			nodes[n.Parent].Count += n.Count
			nodes[n.Parent].Weight += n.Weight
			nodes[n.Parent].Self += n.Self
		} else {
			count, self = count+float64(n.Count), self+float64(n.Self)
		}
	}
	// Periods of different events have different units, so each root is as wide as its count.
	roots := make([]int32, len(nodes))
	for i, n := range nodes {
		if roots[i] = int32(i); n.Parent >= 0 {
			roots[i] = roots[n.Parent]
		}
	}
	weight := func(of []paths.Node, i int) float64 {
		return float64(of[i].Weight) * float64(nodes[roots[i]].Count) / float64(max(1, nodes[roots[i]].Weight))
	}
	share := func(i int) float64 {
		return max(weight(nodes, i)/max(1, count), float64(nodes[i].Self)/max(1, self))
	}
	var kept []int
	for i := range nodes {
		if nodes[i].Count > 0 {
			kept = append(kept, i)
		}
	}
	if len(kept) > maxFlameNodes {
		leaveOut("The flame graph has the widest %s of %s call paths; the rest are hatched.", maxFlameNodes, len(kept))
		// A parent's share is at least its child's, and it comes first among equals.
		slices.SortStableFunc(kept, func(a, b int) int { return cmp.Compare(share(b), share(a)) })
		kept = kept[:maxFlameNodes]
		slices.Sort(kept)
	}
	if f.Partial > 0 {
		leaveOut("%s of the stacks end early, and lack their outermost callers in the flame graph.", f.Partial)
	}
	if f.Shortened {
		leaveOut("Some call paths were too deep or too many for the flame graph to keep whole.")
	}
	var d treeData
	for _, i := range kept {
		parent, found := slices.BinarySearch(kept, int(nodes[i].Parent))
		if !found {
			parent = -1
		}
		d.Parent, d.Name = append(d.Parent, parent), append(d.Name, names.id(f.Frames[nodes[i].Frame].Name))
		d.Count, d.Time = append(d.Count, nodes[i].Count), append(d.Time, int64(nodes[i].Self))
		d.Weight, d.Traced = append(d.Weight, weight(nodes, i)), append(d.Traced, int(min(f.Nodes[i].Count, 1)))
		d.OwnTime, d.OwnWeight = append(d.OwnTime, int64(f.Nodes[i].Self)), append(d.OwnWeight, weight(f.Nodes, i))
	}
	return d
}
