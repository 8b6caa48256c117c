package inprocess

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/stream"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
)

// pulse is how often sonde shows that it is not stopped.
const pulse = 50 * time.Millisecond

// request is a copy of a message whose sender waits.
type request struct {
	layout.Message
	index uint32
	slot  *layout.Message
	extra uint64 // bits for the answer
}

func (r *request) answer(answer uint64) {
	r.slot.Answer = answer
	atomic.StoreUint32(&r.slot.State, layout.StateAnswered)
	stream.Wake(&r.slot.State)
}

// robustList is the kernel's struct robust_list_head, and its one entry.
type robustList struct {
	first, offset, pending uintptr
	entry                  uintptr
}

// serve answers requests until the recording ends. It has a thread to itself, since
// that thread's end is what closes the gate and releases the tracees, however sonde ends.
func (e *Engine) serve(seized chan<- error, pid int32) {
	runtime.LockOSThread()
	defer close(e.served)
	gate, control := &e.image.settings.Gate, &e.image.shared.Control
	defer atomic.StoreUint32(gate, layout.GateClosed)

	list := &e.robust
	list.first, list.entry = uintptr(unsafe.Pointer(&list.entry)), uintptr(unsafe.Pointer(list))
	list.offset = uintptr(unsafe.Pointer(gate)) - list.first
	atomic.StoreUint32(gate, uint32(unix.Gettid()))
	var err error
	if _, _, errno := unix.Syscall(unix.SYS_SET_ROBUST_LIST, uintptr(unsafe.Pointer(list)), unsafe.Offsetof(list.entry), 0); errno != 0 {
		err = fmt.Errorf("set_robust_list: %w", errno)
	} else {
		defer unix.Syscall(unix.SYS_SET_ROBUST_LIST, 0, unsafe.Offsetof(list.entry), 0) //nolint:errcheck // It has just worked.
		err = e.seize(pid, pid, nil)
	}
	if seized <- err; err != nil {
		return
	}
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1000, 0, 0, 0) // It only makes an exec quicker.
	for active := time.Now(); !e.Stopped(); {
		bell := atomic.LoadUint32(&control.Bell)
		e.mu.Lock()
		answered, moved := e.answerAll(), e.pollExecs()
		waiting := len(e.execs) > 0
		e.mu.Unlock()
		if answered || moved {
			active = time.Now()
			continue
		}
		// Nothing can wait for both a futex and a tracee, so an exec is polled.
		nap := pulse
		if waiting {
			nap = min(max(time.Since(active)/16, 15*time.Microsecond), 5*time.Millisecond)
		}
		atomic.StoreUint32(&control.Sleeping, 1)
		stream.Await(&control.Bell, bell, nap)
		atomic.StoreUint32(&control.Sleeping, 0)
	}
}

// beat goes on while an answer takes long to work out.
func (e *Engine) beat() {
	for tick := time.Tick(pulse); ; {
		select {
		case <-e.served:
			return
		case <-tick:
			atomic.AddUint32(&e.image.settings.Pulse, 1)
		}
	}
}

// answerAll deals with the requests that wait, and reports whether there was one.
func (e *Engine) answerAll() (found bool) {
	notices := 0
	for index := range e.Requests {
		slot := &e.image.shared.Message[index]
		switch state := atomic.LoadUint32(&slot.State); {
		case state == layout.StateNotice:
			notices++
		case state == layout.StateReturned && atomic.CompareAndSwapUint32(&slot.State, state, layout.StateBegun):
			found = true
			e.execFailed(&request{index: index, slot: slot})
		case state == layout.StateRequest && atomic.CompareAndSwapUint32(&slot.State, state, layout.StateBegun):
			found = true
			e.handle(&request{Message: *slot, index: index, slot: slot})
		}
	}
	if notices >= layout.Messages/16 {
		e.Find(0)
	}
	return found
}

func (e *Engine) handle(r *request) {
	if r.Kind == layout.RequestIdentify {
		r.answer(e.identify(r))
		return
	}
	life := e.Find(r.Life)
	if life == nil {
		e.missed(r, "sonde has missed a fork, so some libraries or programs ran untraced")
		r.answer(layout.AnswerUnwatched)
		return
	}
	switch l := e.loading[r.index]; {
	case r.Kind == layout.RequestStart:
		e.start(r, life)
	case r.Kind == layout.RequestMapped:
		o, err := e.describe(life, &r.Message)
		if err != nil {
			e.missed(r, fmt.Sprintf("a library of pid %d runs untraced, since the process has closed itself to tracers: %v", life.PID, err))
			r.answer(layout.AnswerUnwatched)
			return
		}
		e.load(r, &loading{life: life, object: o}, inLoadOrder(append(e.Objects(life), o)))
	case r.Kind == layout.RequestArea && l != nil && l.life == life:
		e.area(r, l)
	case r.Kind == layout.RequestData:
		key := semaphores{life, addr.Runtime(r.Args[0])}
		if l := e.unraised[key]; l != nil {
			delete(e.unraised, key)
			e.raise(r, l)
		}
		r.answer(0)
	case r.Kind == layout.RequestResolved:
		e.resolved(uint32(r.Args[0]), r.Args[1], r.Args[2])
		r.answer(0)
	case r.Kind == layout.RequestCopied && e.copied(r, life):
		r.answer(layout.AnswerObject)
	case r.Kind == layout.RequestExec:
		e.exec(r, life)
	default:
		r.answer(layout.AnswerUnwatched)
	}
}

// missed says why the sender of a request goes on without some probes, unless it
// has been killed while it waited.
func (e *Engine) missed(r *request, why string) {
	if !proc.ThreadEnded(int32(r.PID), int32(r.TID)) {
		e.Untraced(why)
	}
}

// isOurs reports whether memory has this recording's runtime in a region. A
// message says itself which process it is from, and must not lead to another.
func (e *Engine) isOurs(memory *os.File, region addr.Runtime) bool {
	var token [8]byte
	_, err := memory.ReadAt(token[:], int64(region)+layout.SettingsAt+int64(unsafe.Offsetof(layout.Settings{}.Token)))
	return err == nil && le.Uint64(token[:]) == e.image.settings.Token
}

func (e *Engine) memoryOf(life *stream.Life, r *request) (*os.File, error) {
	memory, err := e.Memory(life, int32(r.TID))
	if err == nil && !e.isOurs(memory, life.Region) {
		err = errors.New("the process is gone")
	}
	return memory, err
}

// identify finds the sender of a request among the threads that have its IDs in
// their own pid namespaces. It has left a number of its own in its memory.
func (e *Engine) identify(r *request) (ids uint64) {
	proc.FindInner(int32(r.PID), int32(r.TID), func(pid, tid int32) bool {
		memory, err := proc.ThreadMemory(pid, tid)
		if err != nil {
			return true
		}
		defer memory.Close()
		var number [8]byte
		if _, err := memory.ReadAt(number[:], int64(r.Args[1])); err == nil && le.Uint64(number[:]) == r.Args[2] && e.isOurs(memory, addr.Runtime(r.Args[0])) {
			ids = uint64(pid)<<32 | uint64(tid)
		}
		return ids == 0
	})
	if ids == 0 {
		e.Untraced("a process in another pid namespace cannot be found, so it runs untraced")
	}
	return ids
}
