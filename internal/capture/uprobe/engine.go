// Package uprobe runs plans in the kernel: it loads their programs, attaches
// them as uprobes, and turns what they write into events.
//
// Nothing is left in the kernel when the process ends, however it ends. A target
// never waits for the reader: when the ring is full, events are dropped and counted.
//
// One goroutine drains, with [Engine.Poll] and [Engine.Next]. All else is safe
// for concurrent use.
package uprobe

import (
	"errors"
	"fmt"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/tracepoint"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// Options configure an engine.
type Options struct {
	// Epoch is what [clock.Now] gave at event.Time 0.
	Epoch int64
	// Stacks makes events carry an event.Thread.
	Stacks bool
	// Needs, unless nil, lets probes keep totals. See [Engine.Totals].
	Needs *event.Needs
	// Follow says that [Program.Follow] will be used, and NoChildren that it covers only threads.
	Follow, NoChildren bool
	// RingBytes is the size of the buffer between the targets and the reader: a
	// power of two, or zero for the default.
	RingBytes int

	// These let tests run what older kernels and containers need.
	perfEvents, noTypes bool
}

const (
	// defaultRing holds about half a second of one thread's hits at full rate.
	defaultRing = 32 << 20
	noticeRing  = 256 << 10
	// maxUnder bounds the threads and goroutines that are under a root at once.
	maxUnder = 1 << 15
	// maxFiltered bounds the processes that are filtered or muted.
	maxFiltered = 1 << 16
)

// Engine holds the programs of one recording, and the ring that they write to.
type Engine struct {
	options    Options
	multiLinks bool
	namespace  bpfgen.Namespace
	taskLayout func() (*bpfgen.TaskLayout, error)
	hitTimes   func() [2]time.Duration // by rank
	group      func() (*tracepoint.Group, error)

	control, filter *ebpf.Map
	roots           *ebpf.Map
	counters        []byte    // the control map's value
	totals, ledgers *ebpf.Map // nil without Options.Needs
	rows            []byte    // the totals map's value
	events          *ring
	notices         notices
	drain           drain
	decoder         *engine.Decoder

	forks    atomic.Uint64 // the children so far
	detached atomic.Bool   // DetachAll has finished

	filtering sync.Mutex // makes calls of AttachFiltered take turns

	mu       sync.Mutex
	programs []*Program
	meters   []*meter
	scratch  []*ebpf.Map
	filters  uint32 // the last filter's number
	stopping bool
	// busy counts attachments that are being made or closed.
	busy sync.WaitGroup
}

// Open checks that the kernel and the privileges allow tracing, and creates the
// ring.
func Open(o Options) (*Engine, error) {
	multi, err := probeKernel()
	if err != nil {
		return nil, err
	}
	e := &Engine{options: o, multiLinks: multi == nil && !o.perfEvents, taskLayout: taskLayout}
	if o.noTypes {
		e.taskLayout = func() (*bpfgen.TaskLayout, error) { return nil, errors.ErrUnsupported }
	}
	e.decoder, e.drain.watermark = engine.NewDecoder(o.Stacks), -1
	e.group, e.hitTimes = sync.OnceValues(e.newGroup), sync.OnceValue(e.measureHits)
	go e.CanFollow() //nolint:errcheck // This only starts early what the first Follow would.
	if err := e.open(); err != nil {
		return nil, errors.Join(explain(err), e.Close())
	}
	return e, nil
}

func (e *Engine) open() (err error) {
	if e.namespace, err = ownNamespace(); err != nil {
		return err
	}
	if e.control, e.counters, err = newShared("sonde_control", lower.ControlSize); err != nil {
		return err
	}
	if e.filter, err = newHash("sonde_filter", int(unsafe.Sizeof(bpfgen.FilterKey{})), 1, maxFiltered); err != nil {
		return err
	}
	if e.roots, err = newHash("sonde_roots", stateKeySize, 8, maxUnder); err != nil {
		return err
	}
	if e.notices.ring, err = newRing(noticeRing); err != nil {
		return err
	}
	if e.notices.waiters, err = newHash("sonde_waiters", stateKeySize, lower.StateSaved, maxWaiters); err != nil {
		return err
	}
	if e.events, err = newRing(e.options.ringBytes()); err != nil || e.options.Needs == nil {
		return err
	}
	return e.openTotals()
}

func (e *Engine) openTotals() (err error) {
	ledgers := 1
	if e.options.Needs.Self {
		ledgers = 2 * engine.MaxCalls
	}
	if e.ledgers, err = newHash("sonde_ledgers", 8, 8, ledgers); err != nil {
		return err
	}
	if e.totals, e.rows, err = newShared("sonde_totals", lower.TotalsSize); err != nil {
		return err
	}
	e.decoder.KeepTotals(e.rows)
	return nil
}

// Totals is [engine.Decoder.Totals], for the goroutine that drains.
func (e *Engine) Totals(final bool) iter.Seq[*event.Event] { return e.decoder.Totals(final) }

func (o Options) ringBytes() int {
	switch {
	case o.RingBytes != 0:
		return o.RingBytes
	case o.Stacks || runtime.NumCPU() >= 16:
		return 2 * defaultRing
	}
	return defaultRing
}

// Close detaches everything and frees the engine. It must not run at the same
// time as Poll or Next.
func (e *Engine) Close() error {
	e.DetachAll()
	if group, err := e.group(); err == nil {
		group.Close()
	}
	errs := []error{e.notices.close(), e.notices.waiters.Close(), e.events.close(), e.control.Close(), e.filter.Close(), e.roots.Close(), e.totals.Close(), e.ledgers.Close()}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.programs {
		for _, c := range p.owned {
			errs = append(errs, c.Close())
		}
	}
	for _, m := range e.scratch {
		errs = append(errs, m.Close())
	}
	for _, memory := range [][]byte{e.counters, e.rows} {
		if memory != nil {
			errs = append(errs, unix.Munmap(memory))
		}
	}
	e.programs, e.scratch, e.counters, e.rows = nil, nil, nil, nil
	return errors.Join(errs...)
}

// Counters returns the totals so far. It must not be called after Close.
func (e *Engine) Counters() engine.Counters {
	c := e.decoder.Counters()
	c.Lost, c.Unknown = c.Lost+e.counter(lower.Lost).Load(), e.counter(lower.Unknown).Load()
	return c
}

func (e *Engine) counter(c lower.Counter) *atomic.Uint64 { return sharedWord(e.counters, 8*int(c)) }

// sharedWord returns a word of memory that is shared with the kernel.
func sharedWord(memory []byte, at int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&memory[at]))
}

func newArray(name string, valueSize, values int, flags uint32) (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{
		Name: name, Type: ebpf.Array, KeySize: 4, ValueSize: uint32(valueSize), MaxEntries: uint32(values), Flags: flags,
	})
}

func newHash(name string, keySize, valueSize, limit int) (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{
		Name: name, Type: ebpf.Hash, KeySize: uint32(keySize), ValueSize: uint32(valueSize), MaxEntries: uint32(limit),
		Flags: unix.BPF_F_NO_PREALLOC,
	})
}

// newShared returns an array of one value, and that value as memory shared with the kernel.
func newShared(name string, size int) (*ebpf.Map, []byte, error) {
	array, err := newArray(name, size, 1, unix.BPF_F_MMAPABLE)
	if err != nil {
		return nil, nil, err
	}
	memory, err := unix.Mmap(array.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("mapping %s: %w", name, err), array.Close())
	}
	return array, memory, nil
}
