package page

import (
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

const (
	blocksPerStrip = 512
	maxStrips      = 192
)

// blocks sums up the calls that are not drawn one by one, in equal steps of
// time for each thread and depth. The step doubles as the trace goes on.
type blocks struct {
	shift   int // a block is 1<<shift nanoseconds wide
	strips  []*strip
	threads map[laneKey]*[maxLevels]*strip
	lastKey laneKey
	last    *[maxLevels]*strip
	dropped int
}

type strip struct {
	thread laneKey
	comm   string
	depth  int16
	blocks [blocksPerStrip]block
}

type block struct {
	count, busy int64
	// main is the function that has most of the time, if any has; lead is its
	// margin in Boyer and Moore's majority vote.
	main *calls.Function
	lead int64
}

func (b *block) merge(other block) {
	b.count += other.count
	b.busy += other.busy
	if b.main == other.main {
		b.lead += other.lead
	} else if b.lead -= other.lead; b.lead < 0 || b.main == nil {
		b.main, b.lead = other.main, -b.lead
	}
}

func (bs *blocks) width() int64 { return 1 << bs.shift }

func (bs *blocks) add(r *record, origin event.Time) {
	s := bs.strip(r)
	if s == nil {
		bs.dropped++
		return
	}
	at := max(0, r.start-origin)
	for at>>bs.shift >= blocksPerStrip {
		bs.widen()
	}
	d := int64(r.end - r.start)
	s.blocks[at>>bs.shift].merge(block{1, d, r.function, d + 1})
}

func (bs *blocks) strip(r *record) *strip {
	if bs.last == nil || r.thread != bs.lastKey {
		bs.lastKey, bs.last = r.thread, bs.threads[r.thread]
	}
	if bs.last != nil && bs.last[r.depth] != nil {
		return bs.last[r.depth]
	}
	if len(bs.strips) == maxStrips {
		return nil
	}
	if bs.last == nil {
		bs.last = grow.Put(&bs.threads, r.thread, new([maxLevels]*strip))
	}
	s := &strip{thread: r.thread, comm: r.comm, depth: r.depth}
	bs.last[r.depth], bs.strips = s, append(bs.strips, s)
	return s
}

func (bs *blocks) widen() {
	bs.shift++
	for _, s := range bs.strips {
		for i := range blocksPerStrip / 2 {
			s.blocks[i] = s.blocks[2*i]
			s.blocks[i].merge(s.blocks[2*i+1])
		}
		clear(s.blocks[blocksPerStrip/2:])
	}
}

func (s *strip) appendTo(dst []int64, width int64, names *nameTable) []int64 {
	for i, b := range s.blocks {
		if b.count > 0 {
			dst = append(dst, int64(s.depth), int64(i), b.count, min(100, int64(100*float64(b.busy)/float64(width))), int64(names.id(b.main.Label)))
		}
	}
	return dst
}
