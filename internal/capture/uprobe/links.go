package uprobe

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// links are descriptors that keep probes in place.
type links []int

// maxClosing bounds the threads that wait in close at one time.
const maxClosing = 128

var closing = make(chan struct{}, maxClosing)

// close removes the probes. Each descriptor waits tens of milliseconds for a
// grace period, and those that wait together share one.
func (l links) close() {
	var all sync.WaitGroup
	for _, fd := range l {
		closing <- struct{}{}
		all.Go(func() {
			_ = unix.Close(fd) // It cannot fail in a way that leaves the probe.
			<-closing
		})
	}
	all.Wait()
}

// linkTarget is the start of union bpf_attr for BPF_LINK_CREATE.
type linkTarget struct{ program, target, attachType, _ uint32 }

func createLink[Attr any](attr *Attr) (int, error) {
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_LINK_CREATE, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// multiLink attaches a program to probes that all have the same Return. The
// library's call for this hides the error numbers that tell kernels apart.
func multiLink(p *ebpf.Program, path string, pid int, probes []lower.Probe) (int, error) {
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return -1, err
	}
	n := len(probes)
	offsets, semaphores, cookies := make([]uint64, n), make([]uint64, n), make([]uint64, n)
	for i, probe := range probes {
		offsets[i], semaphores[i], cookies[i] = uint64(probe.At), uint64(probe.Semaphore), probe.Cookie
	}
	attr := struct {
		linkTarget
		path                         *byte
		offsets, semaphores, cookies *uint64
		count, flags, pid, _         uint32
	}{
		linkTarget: linkTarget{program: uint32(p.FD()), attachType: unix.BPF_TRACE_UPROBE_MULTI},
		path:       name, offsets: &offsets[0], semaphores: &semaphores[0], cookies: &cookies[0],
		count: uint32(n), pid: uint32(pid),
	}
	if probes[0].Return {
		attr.flags = unix.BPF_F_UPROBE_MULTI_RETURN
	}
	return createLink(&attr)
}

// MaxPerfEvents bounds the instructions of one attachment through perf events.
// The kernel removes them one after another, at up to a tenth of a second each.
const MaxPerfEvents = 256

const uprobePMUPath = "/sys/bus/event_source/devices/uprobe/type"

// uprobePMU returns the type of the perf events that are uprobes.
var uprobePMU = sync.OnceValues(func() (uint32, error) {
	text, err := os.ReadFile(uprobePMUPath)
	if err != nil {
		return 0, fmt.Errorf("%w, or /sys is not mounted", errNoUprobes)
	}
	n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	return uint32(n), err
})

// perfLink attaches a program to one probe through a perf event.
func perfLink(p *ebpf.Program, path string, pid int, probe lower.Probe) (int, error) {
	pmu, err := uprobePMU()
	if err != nil {
		return -1, err
	}
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return -1, err
	}
	var pin runtime.Pinner
	pin.Pin(name)
	defer pin.Unpin()
	// The event must not be inherited: fork and pthread_create would fail in the target.
	attr := unix.PerfEventAttr{
		Type: pmu, Size: unix.PERF_ATTR_SIZE_VER1, Config: uint64(probe.Semaphore) << 32,
		Ext1: uint64(uintptr(unsafe.Pointer(name))), Ext2: uint64(probe.At),
	}
	if probe.Return {
		attr.Config |= 1
	}
	cpu := -1
	if pid == 0 { // The program runs on every CPU, whichever one the event is on.
		pid, cpu = -1, 0
	}
	event, err := unix.PerfEventOpen(&attr, pid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(event) // The link keeps it.
	return eventLink(p, event, probe.Cookie)
}

func eventLink(p *ebpf.Program, event int, cookie uint64) (int, error) {
	return createLink(&struct {
		linkTarget
		cookie uint64
	}{linkTarget{program: uint32(p.FD()), target: uint32(event), attachType: unix.BPF_PERF_EVENT}, cookie})
}

// errNotSupported is the kernel's own ENOTSUPP, which escapes from uprobes.
const errNotSupported = unix.Errno(524)

// explainLink words the failure to attach to an object.
func explainLink(object string, err error) error {
	switch {
	case errors.Is(err, errNotSupported), errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.ENOEXEC):
		return fmt.Errorf("the kernel cannot probe one of the instructions in %s: %w\n  `sonde trace --dry-run` shows the sites; try a nearby line", object, unix.EOPNOTSUPP)
	case errors.Is(err, unix.EIO):
		return fmt.Errorf("%s is on a file system that does not support uprobes: %w\n  trace a copy on another one", object, err)
	case errors.Is(err, os.ErrPermission):
		return explain(err)
	}
	return explain(fmt.Errorf("cannot attach probes to %s: %w", object, err))
}
