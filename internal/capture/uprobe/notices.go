package uprobe

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

const (
	// patience is how long a held thread waits for a sonde that is stopped, dead
	// or blocked in the kernel.
	patience = time.Second
	// maxWaiters leaves most of the scratch space to hits. Further threads do not wait.
	maxWaiters = 128
)

// notices have a ring of their own, so that a backlog of events cannot delay them.
type notices struct {
	mu       sync.Mutex
	ring     *ring
	position uint64
	waiters  *ebpf.Map // a thread waits for as long as its key is here

	heartbeat sync.Once
	blocked   atomic.Int32 // calls that a held thread may be blocking
}

// LoadWatches prepares watches in one file. They must not change afterwards.
func (e *Engine) LoadWatches(arch addr.Arch, watches []lower.Watch) (engine.Program, error) {
	code, err := lower.CompileWatches(arch, watches)
	if err != nil {
		return nil, err
	}
	if code.Used[lower.StepWait] {
		e.notices.heartbeat.Do(func() {
			go func() {
				for e.keepWaiting() {
					time.Sleep(patience / 10)
				}
			}()
		})
	}
	return e.load("the loader's hooks", code, bpfgen.Env{Ring: e.notices.ring.fd(), State: e.notices.waiters.FD()})
}

// keepWaiting puts off the time at which held threads give up. It reports
// whether the recording goes on.
func (e *Engine) keepWaiting() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.stopping && e.notices.blocked.Load() == 0 {
		e.counter(lower.WaitUntil).Store(uint64(clock.Now() + int64(patience)))
	}
	return !e.stopping
}

// mayBlock lets held threads give up until its result is called. The kernel
// cannot finish removing any uprobe while a thread waits in one, and makes
// other changes queue behind that, so sonde would wait for a thread that waits for it.
func (e *Engine) mayBlock() (done func()) {
	e.keepWaiting()
	e.notices.blocked.Add(1)
	return func() {
		e.notices.blocked.Add(-1)
		e.keepWaiting()
	}
}

// Notices returns those that it has not returned before.
func (e *Engine) Notices() []engine.Notice {
	n := &e.notices
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ring.closed.Load() {
		return nil
	}
	var all []engine.Notice
	for end := n.ring.written(); n.position < end; {
		r, next := n.ring.at(n.position)
		if r == nil { // Another thread is halfway through its record.
			runtime.Gosched()
			continue
		}
		all, n.position = append(all, e.decoder.Notice(r, e.timeOf(r))), next
	}
	n.ring.release(n.position)
	return all
}

// Resume lets the thread of a notice go on, and reports whether it was still waiting.
func (e *Engine) Resume(n engine.Notice) bool {
	key := lower.StateKey{PID: n.PID, Task: uint64(n.TID) | lower.ThreadBit, Frame: int64(n.Time) + e.options.Epoch}
	return n.Held && e.notices.waiters.Delete(&key) == nil
}

// WaitNotices returns when there may be new notices, or os.ErrClosed once the
// engine is closed. It takes none of them.
func (e *Engine) WaitNotices() error { return e.notices.ring.wait(-1) }

func (n *notices) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ring.close()
}
