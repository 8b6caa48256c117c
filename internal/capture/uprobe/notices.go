package uprobe

import (
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Watch is a site that gives a Notice, at once, instead of an event. Its
// fetches are plan.Number shapes.
type Watch = bpfgen.Watch

// IsHoldSignal reports whether a ptraced thread may get this signal at a Watch
// with Hold. Its si_code is then SI_KERNEL, and the tracer must swallow it.
func IsHoldSignal(sig syscall.Signal) bool { return slices.Contains(bpfgen.HoldSignals[:], int(sig)) }

// Notice says that a thread passed a Watch.
type Notice struct {
	Tag      int
	PID, TID int32
	Time     event.Time
	// Values has a number for each fetch, which is zero if it is unavailable.
	Values []uint64
	// Spinning says that the thread can take no hold signal, and waits briefly
	// for PTRACE_INTERRUPT instead.
	Spinning bool
}

// notices have a ring of their own, so that a backlog of events cannot delay them.
type notices struct {
	mu       sync.Mutex
	ring     *ring
	position uint64
	view     view
}

// LoadWatches prepares watches in one file. They must not change afterwards.
func (e *Engine) LoadWatches(arch addr.Arch, watches []Watch) (*Program, error) {
	code, err := bpfgen.CompileWatches(arch, watches)
	if err != nil {
		return nil, err
	}
	return e.load("the loader's hooks", code, bpfgen.Env{Ring: e.notices.ring.fd()})
}

// Notices returns those that it has not returned before. When a held thread
// stops, its notice is among them.
func (e *Engine) Notices() []Notice {
	n := &e.notices
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ring.closed.Load() {
		return nil
	}
	var all []Notice
	for end := n.ring.written(); n.position < end; {
		r, next := n.ring.at(n.position)
		if r == nil { // Another thread is halfway through its record.
			runtime.Gosched()
			continue
		}
		all, n.position = append(all, e.notice(r)), next
	}
	n.ring.release(n.position)
	return all
}

func (e *Engine) notice(r bpfgen.Record) Notice {
	s := e.sourceOf(r)
	notice := Notice{Tag: s.Watch.Tag, PID: r.PID(), TID: r.TID(), Time: e.timeOf(r), Spinning: r.Marked()}
	pass := e.notices.view.at(r, s, &s.Watch.Site)
	for _, shape := range s.Watch.Site.Fetches {
		var n uint64
		if number, ok := shape.(plan.Number); ok {
			n, _ = pass.Eval(number.X)
		}
		notice.Values = append(notice.Values, n)
	}
	return notice
}

// WaitNotices returns when there may be new notices, or os.ErrClosed once the
// engine is closed. It takes none of them.
func (e *Engine) WaitNotices() error { return e.notices.ring.wait(-1) }

func (n *notices) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ring.close()
}
