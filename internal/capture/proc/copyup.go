package proc

import (
	"bytes"
	"debug/elf"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// A write to a file of overlayfs goes to a copy, which keeps its numbers. A process
// that has the file mapped runs on with the original, but every path, those in
// /proc too, now leads to the copy. Only the process's memory tells them apart.

// head is the start of a file, with its program headers and build ID.
type head struct {
	content []byte
	// below is how far it lies below a mapping of the file.
	below uint64
}

// isOutdated reports whether a mapping is of an earlier version of a file.
func (v *view) isOutdated(f *file, m *event.Mapping) bool {
	if !f.overlaid || v.thread == nil || m.Perms&event.Executable == 0 && m.Offset != 0 {
		return false
	}
	var stat unix.Stat_t
	if !v.made.IsZero() && unix.Fstat(f.fd, &stat) == nil && time.Unix(stat.Ctim.Unix()).Before(v.made) {
		return false
	}
	memory, err := openAt(v.thread, "mem", 0)
	if err != nil {
		return false
	}
	defer memory.Close()
	h := v.files.headOf(f, m)
	now := make([]byte, len(h.content))
	if _, err := memory.ReadAt(now, int64(uint64(m.Start)-h.below)); err == nil && bytes.Equal(now, h.content) {
		return false
	}
	// The mapping may be of only a part of the file, or the versions laid out differently.
	const sample = 4096
	mapped, stored := make([]byte, sample), make([]byte, sample)
	n, _ := unix.Pread(f.fd, stored, int64(m.Offset))
	if _, err := memory.ReadAt(mapped, int64(m.Start)); err != nil {
		return false
	}
	return bytes.HasPrefix(now, []byte(elf.ELFMAG)) || n <= 0 || !bytes.HasPrefix(mapped, stored[:n])
}

func (f *Files) headOf(of *file, m *event.Mapping) head {
	f.mu.Lock()
	defer f.mu.Unlock()
	return grow.Entry(&of.heads, m.Offset, func() head { return readHead(of.handle, m) })
}

// readHead returns a head that matches nothing if the mapping does not fit the file.
func readHead(handle string, m *event.Mapping) (h head) {
	const page = 4096
	var fault error
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &fault)
	h.content = make([]byte, 64)
	bin, err := elffile.Open(handle)
	if err != nil {
		return h
	}
	defer bin.Close()
	first, _ := bin.Segment(elf.PT_LOAD)
	bias, fits := bin.Bias(m.Start, m.Offset, true)
	if m.Offset == 0 || fits && first.Offset == 0 {
		end := addr.Offset(len(h.content))
		for _, s := range bin.Segments {
			if last := s.Offset + addr.Offset(s.FileSize); (s.Type == elf.PT_NOTE || s.Type == elf.PT_PHDR) && last <= page {
				end = max(end, last)
			}
		}
		if h.content = bytes.Clone(bin.Bytes()[:min(int(end), len(bin.Bytes()))]); m.Offset != 0 {
			h.below = uint64(m.Start) - bias - uint64(first.Addr)
		}
	}
	return h
}
