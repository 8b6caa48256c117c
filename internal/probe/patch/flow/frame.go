package flow

import (
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
)

// frameRow gives the size of the frame up to an address.
type frameRow struct {
	end  addr.Linked
	size int64
}

// FrameSize returns how far the call frame's address is above the stack pointer
// at an address, or -1 if it is found from another register.
func (c *Code) FrameSize(a addr.Linked) (size int64, known bool) {
	fde := &c.lastFDE
	if !fde.Contains(a) {
		if *fde, _ = c.frames.Around(a); !fde.Contains(a) {
			return 0, false
		}
	}
	sizeOf := func(cfa cfi.CFA) int64 {
		if cfa.Expr != nil || cfa.Reg != c.Set.Arch.SP() {
			return -1
		}
		return cfa.Offset
	}
	if a == fde.Start {
		for _, cfa := range fde.CFAs() {
			return sizeOf(cfa), true
		}
	}
	rows, ok := c.frameRows[fde.Start]
	if !ok {
		for end, cfa := range fde.CFAs() {
			rows = append(rows, frameRow{end, sizeOf(cfa)})
		}
		c.frameRows[fde.Start] = rows
	}
	if i := sort.Search(len(rows), func(i int) bool { return rows[i].end > a }); i < len(rows) {
		return rows[i].size, true
	}
	return 0, false
}

// HasGoFrame reports whether a Go function has made its frame when it comes to the i'th instruction.
func (f *Func) HasGoFrame(i int) bool {
	size, ok := f.code.module.GoTable().SPDelta(f.Addr(i))
	return ok && size > 0
}
