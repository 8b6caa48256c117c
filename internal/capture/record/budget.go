package record

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/overhead"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

const (
	// meterInterval is how often the costs are read when there is a budget, which applies to the last two intervals.
	meterInterval = 40 * time.Millisecond
	// The user hears of probes that take more than notableShare for warnAfter.
	notableShare, warnAfter = 0.1, 400 * time.Millisecond
)

// budget watches what the probes cost. One goroutine runs it.
type budget struct {
	running       sync.Mutex // orders start and close
	closed        bool
	stop, stopped chan struct{}
	cpu           map[int32]time.Duration // of each process, when it was last read
	gone          []engine.Cost           // of the probes that came off, which engines no longer tell
	wall, cpuSum  time.Duration
	share         float64 // of the whole recording, once it has stopped

	mu    sync.Mutex
	notes []event.Event
}

func (s *Session) startBudget() {
	b := &s.budget
	b.running.Lock()
	defer b.running.Unlock()
	if !b.closed && len(s.config.Probes) > 0 {
		b.stop, b.stopped = make(chan struct{}), make(chan struct{})
		go s.watchBudget()
	}
}

func (b *budget) close() {
	b.running.Lock()
	defer b.running.Unlock()
	if b.closed = true; b.stop != nil {
		close(b.stop)
		<-b.stopped
	}
}

func (s *Session) watchBudget() {
	b, limit, interval := &s.budget, s.config.MaxOverhead, warnAfter
	defer close(b.stopped)
	if limit > 0 {
		runFirst()
		interval = meterInterval
	}
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	first := s.reading()
	recent, warnFrom, warned := []*overhead.Reading{first}, first, limit > 0
	for {
		select {
		case <-b.stop:
			s.sumUp(s.reading().Since(first))
			return
		case <-ticks.C:
		}
		now := s.reading()
		if w := now.Since(warnFrom); !warned && w.Share(w.Probes) > notableShare {
			warned = true
			s.warn(&w)
		}
		if warnFrom = now; limit == 0 || len(recent) < 2 {
			recent = append(recent[len(recent)-1:], now)
			continue
		}
		w := now.Since(recent[0])
		if recent = []*overhead.Reading{recent[1], now}; len(w.Excess(limit)) > 0 {
			s.takeOff(&w, now)
			recent = []*overhead.Reading{s.reading()}
		}
	}
}

// kernel returns the kernel's engine and its armer, or nil if no site has needed them.
func (s *Session) kernel() *kernelParts {
	switch {
	case s.fallback != nil:
		return s.fallback.started()
	case s.armer != nil:
		return &kernelParts{engine: s.engine, armer: s.armer}
	}
	return nil
}

func (s *Session) reading() *overhead.Reading {
	b, r := &s.budget, new(overhead.Reading)
	var pids []int32
	if k := s.kernel(); k != nil {
		r.Costs, pids = k.engine.Costs(), k.armer.PIDs()
	}
	if s.inner != nil {
		r.Costs, pids = append(r.Costs, s.inner.Costs()...), append(pids, s.inner.PIDs()...)
	}
	r.Costs = append(r.Costs, b.gone...)
	slices.Sort(pids)
	cpu := make(map[int32]time.Duration, len(pids))
	for _, pid := range slices.Compact(pids) {
		var used unix.Timespec
		if clock := ^pid<<3 | 2; unix.ClockGettime(clock, &used) == nil { // as clock_getcpuclockid makes it
			cpu[pid] = time.Duration(used.Nano())
			b.cpuSum += max(0, cpu[pid]-b.cpu[pid])
		}
	}
	if r.Wall = time.Duration(s.now()); len(cpu) == 0 { // With -a, or once they have ended, take it for one busy thread.
		b.cpuSum += r.Wall - b.wall
	}
	b.cpu, b.wall, r.CPU = cpu, r.Wall, b.cpuSum
	return r
}

func nameOf(s *plan.Start) string {
	if s.Schema == nil {
		return "the catching of exceptions"
	}
	return s.Schema.Name
}

func (s *Session) warn(w *overhead.Window) {
	if hot := w.Costs[0]; s.config.Warn != nil {
		s.config.Warn(fmt.Sprintf("warning: probes take about %.0f%% of the program's time; %s takes %.0f%%, with %.0f hits a second; "+
			"--max-overhead takes hot probes off", 100*w.Share(w.Probes), nameOf(hot.Start), 100*w.Share(hot.Time), float64(hot.Hits)/w.Wall.Seconds()))
	}
}

func (s *Session) takeOff(w *overhead.Window, now *overhead.Reading) {
	starts, shares := map[*plan.Start]bool{}, map[*plan.Start]float64{}
	for _, c := range w.Excess(s.config.MaxOverhead) {
		starts[c.Start], shares[c.Start] = true, w.Share(c.Time)
	}
	var taken []*plan.Start
	at := time.Duration(s.now() - s.origin)
	if s.inner != nil {
		taken = s.inner.TakeOff(starts)
	}
	if k := s.kernel(); k != nil {
		taken = append(taken, k.armer.TakeOff(starts)...)
	}
	for _, start := range taken {
		starts[start] = true
		s.budget.note(event.Event{Flags: event.Warning, Schema: start.Schema, Text: fmt.Sprintf(
			"--max-overhead took %s off at %.3f s, when it cost %.1f%% of the program's time; its rows are partial",
			nameOf(start), at.Seconds(), 100*shares[start])})
	}
	for _, c := range now.Costs {
		if starts[c.Start] {
			s.budget.gone = append(s.budget.gone, c)
		}
	}
}

func (s *Session) sumUp(w overhead.Window) {
	if w.Probes >= warnAfter/4 && w.Share(w.Probes) > notableShare {
		s.budget.share = w.Share(w.Probes)
	}
	if cost := w.InDuration(); cost > 0 {
		s.budget.note(event.Event{Flags: event.Hidden, Duration: cost, Text: fmt.Sprintf("probes add about %d ns to a duration", cost)})
	}
}

func (b *budget) note(e event.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e.Kind = event.Note
	b.notes = append(b.notes, e)
}

func (b *budget) nextNote(e *event.Event) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.notes) == 0 {
		return false
	}
	*e, b.notes = b.notes[0], b.notes[1:]
	return true
}
