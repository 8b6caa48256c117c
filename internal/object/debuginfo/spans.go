package debuginfo

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// span gives a range of addresses to the owner with some id.
type span struct {
	start    addr.Linked
	size, id uint32
}

func (s span) end() addr.Linked { return s.start + addr.Linked(s.size) }

func (s span) contains(a addr.Linked) bool { return a-s.start < addr.Linked(s.size) }

// spanSet maps addresses to ids. Where spans overlap, the highest id wins, and
// spans must be added in order of id. Unless they happen to come sorted, the
// set is searched from end to end until it has been asked often enough for
// sorting to pay.
type spanSet struct {
	spans     []span
	unordered bool // spans overlap, or are not by address
	asked     atomic.Uint32
	last      atomic.Uint32          // where in sorted the last answer was
	sorted    atomic.Pointer[[]span] // disjoint
}

const (
	alwaysScan      = 16 // spans
	scansBeforeSort = 24
)

// maxSpans bounds the ranges of one function, or of one unit's functions. A small
// forged file can give many entries one long list.
const maxSpans = 1 << 22

// full reports whether s has passed the limit, which counts as damage in d's unit.
func (s *spanSet) full(d DIE) bool {
	if len(s.spans) > maxSpans {
		d.u.fail(int(d.off), "too many address ranges")
	}
	return len(s.spans) > maxSpans
}

func (s *spanSet) add(r addr.Range, id int) {
	if r.Start >= r.End {
		return
	}
	if n := len(s.spans); n > 0 && r.Start < s.spans[n-1].end() {
		s.unordered = true
	}
	s.spans = append(s.spans, span{r.Start, uint32(min(r.End-r.Start, math.MaxUint32)), uint32(id)})
}

// find returns the id at a, or 0 and false.
func (s *spanSet) find(a addr.Linked) (id int, ok bool) {
	if !s.unordered && len(s.spans) > 0 {
		return s.search(s.spans, a)
	}
	if sorted := s.sorted.Load(); sorted != nil {
		return s.search(*sorted, a)
	}
	if len(s.spans) > alwaysScan && s.asked.Add(1) == scansBeforeSort {
		sorted := disjoint(s.spans)
		s.sorted.Store(&sorted)
	}
	for _, c := range slices.Backward(s.spans) {
		if c.contains(a) {
			return int(c.id), true
		}
	}
	return 0, false
}

func (s *spanSet) search(sorted []span, a addr.Linked) (id int, ok bool) {
	// Look-ups tend to come in order, or to stay in one place.
	i := int(s.last.Load())
	if sorted[i].contains(a) {
		return int(sorted[i].id), true
	}
	if i++; i == len(sorted) || !sorted[i].contains(a) {
		i = 0
		for n := len(sorted); n > 1; n -= n / 2 {
			_, below := bits.Sub64(uint64(a), uint64(sorted[i+n/2].start), 0)
			i += n / 2 & int(below-1) // A branch here would be mispredicted half the time.
		}
	}
	if !sorted[i].contains(a) {
		return 0, false
	}
	s.last.Store(uint32(i))
	return int(sorted[i].id), true
}

// disjoint returns what is visible of each span, by address.
func disjoint(spans []span) []span {
	scratch := spanScratches.Get().(*spanScratch)
	defer spanScratches.Put(scratch)
	spans = scratch.byStart(spans)
	out := scratch.out[:0]
	var open spanHeap
	var at addr.Linked
	for len(spans) > 0 || len(open) > 0 {
		if len(open) == 0 {
			at = spans[0].start
		}
		for ; len(spans) > 0 && spans[0].start == at; spans = spans[1:] {
			open.push(spans[0])
		}
		top, end := open[0], open[0].end()
		if len(spans) > 0 {
			end = min(end, spans[0].start)
		}
		if n := len(out) - 1; n >= 0 && out[n].id == top.id && out[n].end() == at && end-out[n].start <= math.MaxUint32 {
			out[n].size = uint32(end - out[n].start)
		} else {
			out = append(out, span{at, uint32(end - at), top.id})
		}
		for at = end; len(open) > 0 && open[0].end() <= at; {
			open.pop()
		}
	}
	scratch.out = out
	return slices.Clone(out)
}

type spanScratch struct {
	in, out []span
	keys    []uint64
}

// byStart returns a sorted copy. Where it can, it sorts plain numbers, which is twice as quick.
func (s *spanScratch) byStart(spans []span) []span {
	const indexBits = 24
	s.in, s.keys = s.in[:0], s.keys[:0]
	for i, c := range spans {
		if c.start>>(64-indexBits) != 0 || i>>indexBits != 0 {
			return slices.SortedFunc(slices.Values(spans), func(a, b span) int { return cmp.Compare(a.start, b.start) })
		}
		s.keys = append(s.keys, uint64(c.start)<<indexBits|uint64(i))
	}
	slices.Sort(s.keys)
	for _, key := range s.keys {
		s.in = append(s.in, spans[key%(1<<indexBits)])
	}
	return s.in
}

var spanScratches = sync.Pool{New: func() any { return new(spanScratch) }}

// spanHeap keeps the span with the highest id first.
type spanHeap []span

func (p *spanHeap) push(s span) {
	h := append(*p, s)
	for i := len(h) - 1; i > 0 && h[(i-1)/2].id < h[i].id; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*p = h
}

func (p *spanHeap) pop() {
	h := *p
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].id > h[child].id {
			child++
		}
		if h[i].id >= h[child].id {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*p = h
}
