package uprobe

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// ring reads a BPF ring buffer in place (Documentation/bpf/ringbuf.rst). The
// library's reader copies each record, and cannot tell an empty ring from one
// whose next record is still being written, which a watermark depends on.
//
// Positions count bytes from the creation of the ring.
type ring struct {
	buffer   *ebpf.Map
	size     uint64
	consumer []byte // a page that starts with the position up to which the kernel may reuse the ring
	producer []byte // a page that starts with the position of the next record, then data
	data     []byte // the ring, and its start again for a record that wraps

	mu           sync.RWMutex // is held for reading while the descriptors are in use
	epoll, waker int
	closed       atomic.Bool
}

func newRing(size int) (*ring, error) {
	r := &ring{size: uint64(size), epoll: -1, waker: -1}
	if err := r.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("creating a ring buffer of %d KiB: %w", size>>10, err), r.close())
	}
	return r, nil
}

func (r *ring) open() (err error) {
	if r.buffer, err = ebpf.NewMap(&ebpf.MapSpec{Name: "sonde_ring", Type: ebpf.RingBuf, MaxEntries: uint32(r.size)}); err != nil {
		return err
	}
	page, size := os.Getpagesize(), int(r.size)
	if r.consumer, err = unix.Mmap(r.fd(), 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	if r.producer, err = unix.Mmap(r.fd(), int64(page), page+size+min(size, lower.MaxRecord), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return err
	}
	r.data = r.producer[page:]
	if r.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	if r.waker, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	edge := &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}
	return errors.Join(unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, r.fd(), edge), unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, r.waker, edge))
}

func (r *ring) fd() int { return r.buffer.FD() }

// mark is how full the ring gets before its reader is woken.
func (r *ring) mark() int { return int(r.size / 8) }

// written returns the position after the last record that has been begun.
func (r *ring) written() uint64 { return sharedWord(r.producer, 0).Load() }

// release lets the kernel overwrite what lies before a position.
func (r *ring) release(position uint64) { sharedWord(r.consumer, 0).Store(position) }

// at returns the record at a position before written, and the next position.
// It returns nil if the record is not finished.
func (r *ring) at(position uint64) (lower.Record, uint64) {
	i := position & (r.size - 1)
	size := uint64(atomic.LoadUint32((*uint32)(unsafe.Pointer(&r.data[i]))))
	if size&unix.BPF_RINGBUF_BUSY_BIT != 0 {
		return nil, position
	}
	return r.data[i+unix.BPF_RINGBUF_HDR_SZ:][:size:size], position + unix.BPF_RINGBUF_HDR_SZ + (size+7)&^7
}

// wait returns when a program or wake asks it to, or after a timeout unless
// that is negative. It may return early.
func (r *ring) wait(timeout time.Duration) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.closed.Load() {
		return os.ErrClosed
	}
	milliseconds := -1
	if timeout >= 0 {
		milliseconds = int((timeout + time.Millisecond - 1) / time.Millisecond)
	}
	var events [2]unix.EpollEvent
	if _, err := unix.EpollWait(r.epoll, events[:], milliseconds); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("waiting for events: %w", err)
	}
	if r.closed.Load() {
		return os.ErrClosed
	}
	return nil
}

func (r *ring) wake() {
	if r == nil {
		return
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.waker >= 0 {
		_, _ = unix.Write(r.waker, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // It fails only after 2^64 calls.
	}
}

func (r *ring) close() error {
	if r == nil || r.closed.Swap(true) {
		return nil
	}
	r.wake()
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	for _, memory := range [][]byte{r.consumer, r.producer} {
		if memory != nil {
			errs = append(errs, unix.Munmap(memory))
		}
	}
	for _, fd := range []int{r.epoll, r.waker} {
		if fd >= 0 {
			errs = append(errs, unix.Close(fd))
		}
	}
	r.waker = -1
	return errors.Join(append(errs, r.buffer.Close())...)
}
