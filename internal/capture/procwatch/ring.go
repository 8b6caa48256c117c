package procwatch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/format/perfdata"
)

var layout = perfdata.Layout{SampleType: unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME, SampleIDAll: true}

// maxRecord is more than the longest record: an mmap of the longest path.
const maxRecord = unix.PathMax + 128

// ring is the buffer of one CPU. An inherited event cannot have one buffer for
// all CPUs, so each followed thread has an event for each ring.
type ring struct {
	cpu, fd int
	memory  []byte
	control *unix.PerfEventMmapPage
	data    []byte
}

// rings is the perf events of a recording.
type rings struct {
	each   []*ring
	events []int
}

func attributes(flags uint64) *unix.PerfEventAttr {
	return &unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample_type: layout.SampleType, Clockid: unix.CLOCK_MONOTONIC, Wakeup: 1,
		Bits: flags | unix.PerfBitSampleIDAll | unix.PerfBitUseClockID | unix.PerfBitWatermark |
			unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}
}

// openRings makes a ring for each CPU. They belong to idle events of sonde's
// own main thread, since a ring hangs up when its thread ends.
func openRings() (*rings, error) {
	cpus, err := possibleCPUs()
	if err != nil {
		return nil, err
	}
	// 512 KiB for each CPU is what a user may lock by default.
	size := max(64<<10, min(512<<10, 16<<20>>bits.Len(uint(cpus-1))))
	page := os.Getpagesize()
	all := &rings{}
	for cpu := range cpus {
		r := &ring{cpu: cpu}
		r.fd, err = unix.PerfEventOpen(attributes(unix.PerfBitDisabled), os.Getpid(), cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if errors.Is(err, unix.ENODEV) {
			continue
		}
		if err == nil {
			all.events = append(all.events, r.fd)
			r.memory, err = unix.Mmap(r.fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		}
		if err != nil {
			all.close()
			return nil, fmt.Errorf("perf_event_open: %w", err)
		}
		r.control, r.data = (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.memory[0])), r.memory[page:]
		all.each = append(all.each, r)
	}
	return all, nil
}

// possibleCPUs returns one more than the highest number that a CPU can have.
func possibleCPUs() (int, error) {
	if list, err := os.ReadFile("/sys/devices/system/cpu/possible"); err == nil {
		last, err := strconv.Atoi(strings.TrimSpace(string(list[strings.LastIndexAny(string(list), ",-")+1:])))
		return last + 1, err
	}
	stat, err := os.ReadFile("/proc/stat") // A chroot may have no /sys.
	return strings.Count(string(stat), "\ncpu"), err
}

// everyThread stands for all threads of the machine.
const everyThread = -1

// watch sends the records of a thread, and of all that it starts, to the rings.
func (all *rings) watch(tid int32, fromExec bool) error {
	flags := uint64(unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask)
	if tid != everyThread {
		flags |= unix.PerfBitInherit
	}
	if fromExec {
		flags |= unix.PerfBitDisabled | unix.PerfBitEnableOnExec
	}
	for _, r := range all.each {
		fd, err := unix.PerfEventOpen(attributes(flags), int(tid), r.cpu, r.fd,
			unix.PERF_FLAG_FD_CLOEXEC|unix.PERF_FLAG_FD_OUTPUT|unix.PERF_FLAG_FD_NO_GROUP)
		if errors.Is(err, unix.ENODEV) { // The CPU is offline.
			continue
		}
		if err != nil {
			return fmt.Errorf("perf_event_open: %w", err)
		}
		all.events = append(all.events, fd)
	}
	return nil
}

// watchEach watches those of some running threads that are still there. It
// refuses at once unless that leaves half of sonde's descriptors to the probes
// and files, which are being opened meanwhile.
func (all *rings) watchEach(tids []int32) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("getrlimit: %w", err)
	}
	if need := 2 * uint64(len(all.events)+len(tids)*len(all.each)); need > limit.Cur {
		return fmt.Errorf("its threads need `ulimit -n %d`", need)
	}
	for _, tid := range tids {
		if err := all.watch(tid, false); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// read appends the records of every ring. full says that one had no room left:
// the kernel reports a loss only when it next writes, which may be never.
func (all *rings) read(records []perfdata.Record) (_ []perfdata.Record, full bool) {
	for _, r := range all.each {
		head, tail := atomic.LoadUint64(&r.control.Data_head), r.control.Data_tail
		size := uint64(len(r.data))
		first := tail
		for tail < head {
			rest := r.data[tail%size:]
			length := uint64(binary.NativeEndian.Uint16(rest[6:]))
			raw := rest[:min(length, uint64(len(rest)))]
			if wrapped := length - uint64(len(raw)); wrapped > 0 {
				raw = append(raw[:len(raw):len(raw)], r.data[:wrapped]...)
			}
			if record, err := layout.Decode(raw); err == nil {
				records = append(records, record)
			}
			tail += max(length, 8)
		}
		atomic.StoreUint64(&r.control.Data_tail, tail)
		full = full || atomic.LoadUint64(&r.control.Data_head)-first > size-maxRecord
	}
	return records, full
}

func (all *rings) close() {
	for _, r := range all.each {
		_ = unix.Munmap(r.memory)
	}
	all.closeFrom(0)
}

// closeFrom closes all events but the first few.
func (all *rings) closeFrom(kept int) {
	for _, fd := range all.events[kept:] {
		unix.Close(fd)
	}
	all.events = all.events[:kept]
}
