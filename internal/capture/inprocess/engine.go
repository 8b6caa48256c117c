// Package inprocess is the engine that probes a command from inside, with jumps
// instead of traps and with no privileges.
//
// Package inject puts the runtime of c/ into each new program. The runtime tells
// sonde of every executable mapping and waits, while sonde writes the jumps that
// package patch has planned: at the probes, and at the system calls that the
// runtime has to see. Package stream reads what the hits write.
package inprocess

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/stream"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// Options says how to record.
type Options struct {
	Request
	// Planner has the probes, for the target plantarget.InProcess. From Launch to
	// Close only the engine may use it.
	Planner *planner.Planner
	// Kernel may be nil.
	Kernel Kernel
	// Epoch is CLOCK_MONOTONIC at event time 0, as sonde's time namespace shows it.
	Epoch int64
	// Children records the processes that the command starts, too.
	Children bool
	// Stacks gives each hit its Thread, and each call its Callers.
	Stacks bool
	// Needs, unless nil, lets probes keep totals, which the Decoder gives.
	Needs *event.Needs
	// Batches allows events of the kind [event.Batch].
	Batches bool
}

// Engine is sonde's end of one recording. It is safe for concurrent use, except
// that Poll and Next belong to one goroutine.
type Engine struct {
	*stream.Reader
	options Options
	image   *image
	self    self
	own     ownSchemas
	served  chan struct{} // closed when the server has ended; nil before Launch
	beating sync.WaitGroup
	robust  robustList

	mu           sync.Mutex // held by the server while it works
	command      int32
	units        map[unitKey]*unit
	resolvers    map[uint32]*resolver // by cookie
	implemented  map[armedImplementation]bool
	predicted    map[string][]proc.Object // the libraries of an executable, by its handle
	execs        []*execution
	starting     map[*stream.Life][]*stream.Object
	loading      map[uint32]*loading // by message
	unraised     map[semaphores]*loading
	copies       map[*stream.Object]string // the warnings about those that have been copied
	keepsLedgers bool                      // some probe works out self times
	// For --calls: whether any file so far has had functions, and whether one was wanted.
	hasFunctions, matched bool
	instrumented          atomic.Bool
}

// Open prepares a recording.
func Open(o Options) (*Engine, error) {
	im, err := newImage()
	if err != nil {
		return nil, err
	}
	flag := func(set bool) uint8 {
		if set {
			return 1
		}
		return 0
	}
	*im.settings = layout.Settings{
		Gate: layout.GateClosed, Token: rand.Uint64(), Depth: uint32(min(cmp.Or(o.MaxDepth, layout.MaxDepth), layout.MaxDepth)),
		Calls: flag(o.Calls), Sites: flag(o.Stacks), Children: flag(o.Children), Filter: flag(o.filters()), Omit: o.Omit,
		Under: flag(len(o.Planner.Resolve.Roles) > 0), PageBits: uint8(bits.TrailingZeros(uint(pageSize))),
	}
	for i, resource := range []int{unix.RLIMIT_DATA, unix.RLIMIT_AS} {
		var limit unix.Rlimit
		_ = unix.Getrlimit(resource, &limit) // It fails only for an unknown resource.
		im.settings.Limits[i] = [2]uint64{limit.Cur, limit.Max}
	}
	e := &Engine{
		Reader:  stream.New(im.shared, im.settings, stream.Options{Epoch: o.Epoch, Stacks: o.Stacks, Batches: o.Batches, Loader: o.Loader}),
		options: o, image: im, self: newSelf(),
		units: map[unitKey]*unit{}, resolvers: map[uint32]*resolver{}, implemented: map[armedImplementation]bool{},
		copies: map[*stream.Object]string{}, starting: map[*stream.Life][]*stream.Object{}, loading: map[uint32]*loading{}, unraised: map[semaphores]*loading{},
	}
	if o.Needs != nil {
		e.Decoder().KeepTotals(im.shared.Totals[:])
	}
	return e, nil
}

// Prepare plans the jumps in the files that the command will start with. It fails
// if one of them cannot take what the user has named.
func (e *Engine) Prepare(image planner.Image) error {
	for i := range image.Objects {
		u, err := e.unitFor(&image.Objects[i], image.Objects)
		if err != nil {
			continue // The planner has warned of it.
		}
		if u.err != nil && (len(u.probes) > 0 || e.options.hasCalls(&image.Objects[i], u.file.Module)) {
			return &Unsuited{u.err.Error(), "as root, use --engine kernel"}
		}
		if err := e.named(u); err != nil {
			return err
		}
	}
	return nil
}

// Launch begins to trace a child of sonde's that is about to call exec.
func (e *Engine) Launch(pid int32) error {
	e.command, e.served = pid, make(chan struct{})
	if adoptOrphans() {
		e.OnExit(func(ended int32) {
			if ended != pid {
				_, _ = unix.Wait4(int(ended), nil, unix.WNOHANG, nil) // It fails unless the process is an orphan.
			}
		})
	}
	seized := make(chan error)
	go e.serve(seized, pid)
	e.beating.Go(e.beat)
	if err := <-seized; err != nil {
		return &Unsuited{
			fmt.Sprintf("sonde cannot load its runtime into the command: %v", err),
			"do not run sonde under a debugger or strace -f, and in a container allow ptrace; " + useKernel,
		}
	}
	return nil
}

// Next overwrites ev with the next event, unless there is none up to the time given.
func (e *Engine) Next(ev *event.Event, upTo event.Time) bool {
	for e.Reader.Next(ev, upTo) {
		if e.Convert(ev) {
			return true
		}
	}
	return false
}

// Convert turns an event of a probe of the engine's own into what the Request has
// asked for, and reports whether anything remains.
func (e *Engine) Convert(ev *event.Event) bool { return !e.own.used.Load() || e.own.convert(ev) }

// Outcome returns how many traced processes still run. The error says why nothing
// could be recorded, if that is so.
func (e *Engine) Outcome() (running int, err error) {
	running = e.Running()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch o := &e.options; {
	case !o.Calls || e.matched:
	case e.hasFunctions:
		e.Note("--only and --skip left no function to record; `sonde list FILE` shows the names")
	case running == 0 && len(o.Planner.Probes) == 0 && !o.Loader && !e.Missed():
		err = errors.New("the command has no function symbols, which --calls needs\n  use a build that is not stripped, install its debug package, or name a library with -x")
	}
	return running, err
}

// Unarmed returns a sentence for each probe that has never been armed.
func (e *Engine) Unarmed() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.options.Planner.Unarmed()
}

// Stop ends the recording, and returns when no hit is recorded any more. The
// program runs on, and what it has written so far can still be read.
func (e *Engine) Stop() {
	e.mu.Lock()
	e.noteCopies()
	e.mu.Unlock()
	if e.Reader.Stop(); e.served != nil {
		<-e.served
	}
}

// Close frees everything. No Poll or Next may be in progress.
func (e *Engine) Close() {
	e.Stop()
	e.beating.Wait()
	e.Reader.Close()
	e.image.close()
}
