package inprocess

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Costs estimates what each hit and call of the probes has cost so far, from the
// hits that the runtime has timed.
func (e *Engine) Costs() (all []engine.Cost) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.image.programs {
		all = p.meter.AppendCosts(all, func(i int) (uint64, time.Duration) {
			spent := &e.image.shared.Spent[p.sites[i].spent]
			if p.sites[i].spent == 0 {
				return 0, 0
			}
			return atomic.LoadUint64(&spent.Hits), time.Duration(atomic.LoadUint64(&spent.Time))
		})
	}
	return all
}

// TakeOff switches some hits and calls off in every process for good, and returns
// them with those that shared their instructions. Their jumps stay.
func (e *Engine) TakeOff(starts map[*plan.Start]bool) (all []*plan.Start) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.image.programs {
		taken, off := p.meter.TakeOff(starts)
		e.Decoder().TakeOff(taken)
		for _, i := range off {
			p.sites[i].first = 0
			atomic.StoreUint32(&(*layout.Site)(unsafe.Pointer(&e.image.tables()[p.sites[i].at])).First, 0)
		}
		all = append(all, taken...)
	}
	return all
}
