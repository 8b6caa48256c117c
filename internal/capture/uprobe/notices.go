package uprobe

import (
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// IsHoldSignal reports whether a ptraced thread may get this signal at a Watch
// with Hold. Its si_code is then SI_KERNEL, and the tracer must swallow it.
func IsHoldSignal(sig syscall.Signal) bool { return slices.Contains(lower.HoldSignals[:], int(sig)) }

// notices have a ring of their own, so that a backlog of events cannot delay them.
type notices struct {
	mu       sync.Mutex
	ring     *ring
	position uint64
}

// LoadWatches prepares watches in one file. They must not change afterwards.
func (e *Engine) LoadWatches(arch addr.Arch, watches []lower.Watch) (engine.Program, error) {
	code, err := lower.CompileWatches(arch, watches)
	if err != nil {
		return nil, err
	}
	return e.load("the loader's hooks", code, bpfgen.Env{Ring: e.notices.ring.fd()})
}

// Notices returns those that it has not returned before. When a held thread
// stops, its notice is among them.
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

// WaitNotices returns when there may be new notices, or os.ErrClosed once the
// engine is closed. It takes none of them.
func (e *Engine) WaitNotices() error { return e.notices.ring.wait(-1) }

func (n *notices) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ring.close()
}
