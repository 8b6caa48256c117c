package record

import (
	"errors"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/attach"
	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/procwatch"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
)

// fallback gives kernel probes to the sites that the in-process engine cannot
// patch, and is the [Source] of their events. It starts at the first such site.
type fallback struct {
	config  *Config
	files   *proc.Files
	epoch   int64
	convert func(*event.Event) bool

	mu      sync.Mutex
	parts   *kernelParts
	err     error
	stopped bool

	polled *kernelParts // as the reader has last seen them
}

type kernelParts struct {
	planner  *planner.Planner
	engine   *uprobe.Engine
	follower *procwatch.Follower
	armer    *attach.Armer
}

func (f *fallback) Target() plan.Target { return plantarget.HostUprobe(f.config.hasShadowStack()) }

func (f *fallback) Arm(pid int32, o *proc.Object, p *plan.Plan) error {
	k, err := f.start()
	if err != nil {
		return err
	}
	if !k.follower.Follows(pid) {
		target, err := proc.Open(pid)
		if err != nil {
			return err
		}
		defer target.Close()
		if _, err := k.follower.Attach(target); err != nil {
			return err
		}
	}
	return k.armer.ArmPlan(pid, o, p)
}

func (f *fallback) start() (*kernelParts, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped {
		return nil, errors.New("the recording has ended")
	}
	if f.parts != nil || f.err != nil {
		return f.parts, f.err
	}
	c := f.config
	k := &kernelParts{planner: &planner.Planner{Modules: c.Modules, Files: f.files, Note: c.Note}}
	o := c.uprobeOptions(f.epoch)
	if o.Needs != nil && o.Needs.Self { // Its ledgers would lack the other engine's calls.
		o.Needs = nil
	}
	if k.engine, f.err = uprobe.Open(o); f.err != nil {
		return nil, f.err
	}
	if k.follower, f.err = procwatch.New(procwatch.Options{Epoch: f.epoch, Children: !c.NoFollow, Files: f.files}); f.err != nil {
		k.engine.Close()
		return nil, f.err
	}
	k.armer = attach.New(attach.Options{Planner: k.planner, Engine: k.engine, Follower: k.follower})
	go func() {
		runFirst()
		for k.follower.Wait() {
			k.armer.CatchUp()
		}
	}()
	f.parts = k
	return k, nil
}

// started returns nil if no site has needed the kernel.
func (f *fallback) started() *kernelParts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.parts
}

func (f *fallback) Poll(timeout time.Duration) (event.Time, error) {
	if f.polled = f.started(); f.polled == nil {
		return math.MaxInt64, nil
	}
	upTo, _ := f.polled.follower.Poll(0) // The other engine gives the history.
	for e, more := new(event.Event), true; more; {
		more = f.polled.follower.Next(e, upTo)
	}
	return f.polled.engine.Poll(timeout)
}

func (f *fallback) Next(e *event.Event, upTo event.Time) bool {
	for f.polled != nil && f.polled.engine.Next(e, upTo) {
		if f.convert(e) {
			return true
		}
	}
	return false
}

func (f *fallback) totals(final bool) iter.Seq[*event.Event] {
	if k := f.started(); k != nil {
		return k.engine.Totals(final)
	}
	return func(func(*event.Event) bool) {}
}

func (f *fallback) addTotals(t *Totals) {
	if k := f.started(); k != nil {
		c := k.engine.Counters()
		t.Counters = engine.Counters{Lost: t.Lost + c.Lost, Unknown: t.Unknown + c.Unknown, Unwound: t.Unwound + c.Unwound}
		t.Late += k.armer.Late()
	}
}

func (f *fallback) stop() {
	f.mu.Lock()
	f.stopped = true
	f.mu.Unlock()
	if k := f.started(); k != nil {
		k.armer.Stop()
		k.follower.Close()
	}
}

func (f *fallback) close() {
	if k := f.started(); k != nil {
		k.engine.Close()
		k.planner.Close()
	}
}
