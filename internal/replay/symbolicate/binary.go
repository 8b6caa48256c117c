package symbolicate

import (
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/locate"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/replay/unwind"
)

// binary is a file that was wanted, and the outcome of looking for it.
type binary struct {
	module *module.Module
	rules  *unwind.Binary
	err    error
}

// identity tells which mappings are of one file.
type identity struct {
	buildID            addr.BuildID
	path, handle, root string
	inode              uint64
	deleted            bool
}

// region is a mapping and, if it was found, its file.
type region struct {
	mapping *event.Mapping
	binary  *binary
	bias    uint64 // what the process adds to the file's addresses
	missing error  // why there is no binary, where one is to be expected
}

func (r *Resolver) regionOf(m *event.Mapping) region {
	found, ok := r.regions.Get(m)
	if ok {
		return found
	}
	found = region{mapping: m}
	if m.Handle != "" || m.BuildID != "" || !addrspace.IsAnonymous(m) && !strings.HasPrefix(m.Path, "[") {
		b := r.binaryOf(m)
		if found.missing = b.err; b.err == nil {
			if found.bias, ok = biasOf(b.module.ELF(), m); ok {
				found.binary = b
			} else if m.Perms&event.Executable != 0 {
				found.missing = errors.New("the file has no segment that fits the mapping")
			}
		}
	}
	return r.regions.Put(m, found, 0)
}

func (r *Resolver) binaryOf(m *event.Mapping) *binary {
	id := identity{m.BuildID, m.Path, m.Handle, m.Root, m.Inode, m.Deleted}
	b := r.binaries[id]
	if b != nil {
		return b
	}
	var options module.Options
	if r.options.Module != nil {
		options = *r.options.Module
	}
	if m.Root != "" {
		options.Root = m.Root
	}
	file, err := r.open(m, options)
	if b = (&binary{err: err}); err == nil {
		b.module = module.New(file, &options)
		b.rules = unwind.NewBinary(b.module)
	}
	r.binaries[id] = b
	return b
}

func (r *Resolver) open(m *event.Mapping, where locate.Options) (*elffile.File, error) {
	if m.Handle != "" {
		if f, err := openHandle(m); err == nil || m.BuildID == "" {
			return f, err
		}
	}
	if m.BuildID != "" && m.Path == "[vdso]" {
		if f, err := ownVDSO(); err == nil && f.BuildID() == m.BuildID {
			return f, nil
		}
	}
	if m.BuildID != "" {
		return openByBuildID(m, where)
	}
	// Our own traces took their names from the very file. Whatever is at its
	// path later can only add wrong ones, unless the user vouches for it.
	switch vouched := r.options.Module != nil && r.options.Module.Root != ""; {
	case !vouched && r.format == "sonde" && !r.live:
		return nil, errors.New("it has no build ID to check a file against; to trust its path, pass --sysroot /")
	case m.Deleted:
		return nil, errors.New("it was deleted or replaced, and has no build ID to find it by")
	case !vouched && r.live:
		return nil, errors.New("the file that was mapped cannot be opened, or has changed since; to trust its path, pass --sysroot /")
	}
	f, err := where.Open(m.Path)
	if err == nil && r.format != "trace-cmd" { // That format's reader gives this note once for the whole trace.
		r.note("no build ID", "the recording has no build ID for %s, so names from such files are right only if the files are unchanged", m.Path)
	}
	return f, err
}

func openHandle(m *event.Mapping) (*elffile.File, error) {
	file, err := elffile.OpenAs(m.Handle, m.Path)
	// The kernel reports at most 20 bytes of an ID, and may pad it with zeros.
	if err == nil && !strings.HasPrefix(string(file.BuildID()), strings.TrimRight(string(m.BuildID), "\x00")) {
		file.Close()
		return nil, errors.New("it has been rewritten in place")
	}
	return file, err
}

// ownVDSO returns the running kernel's vDSO, which is in no file.
func ownVDSO() (*elffile.File, error) {
	const atSysinfoEHDR, maxSize = 33, 64 << 10
	vector, _ := unix.Auxv()
	i := slices.IndexFunc(vector, func(entry [2]uintptr) bool { return entry[0] == atSysinfoEHDR })
	if i < 0 {
		return nil, errors.New("this kernel has no vDSO")
	}
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	image := make([]byte, maxSize)
	n, _ := memory.ReadAt(image, int64(vector[i][1])) // It stops where the mapping ends.
	return elffile.FromBytes(image[:n], "[vdso]")
}

// openByBuildID settles for a debug file under the name that a link would give
// it, since the binary that holds the link may be gone.
func openByBuildID(m *event.Mapping, where locate.Options) (*elffile.File, error) {
	f, err := where.Binary(m.Path, m.BuildID)
	if err == nil {
		return f, nil
	}
	dir, link := filepath.Split(m.Path + ".debug")
	if m.DebugLink != "" {
		link = filepath.Base(m.DebugLink)
	}
	where.Fetch, where.Note = nil, nil
	for _, path := range []string{dir + link, dir + ".debug/" + link} {
		if f, linkErr := where.Binary(path, m.BuildID); linkErr == nil {
			return f, nil
		}
	}
	return nil, err
}

const smallestPage = 4096

func biasOf(f *elffile.File, m *event.Mapping) (uint64, bool) {
	if m.WholeObject {
		// A tool that gives the start as the bias means the first segment's page.
		first, ok := f.Segment(elf.PT_LOAD)
		if m.Bias != m.Start {
			return uint64(m.Bias), true
		}
		return uint64(m.Start) - uint64(first.Addr)&^(smallestPage-1), ok
	}
	executable := m.Perms&event.Executable != 0
	if !slices.ContainsFunc(f.Segments, lacksCode) {
		return f.Bias(m.Start, m.Offset, executable)
	}
	// A debug file has lost the offsets of its segments, but not their sizes.
	for _, page := range []uint64{smallestPage, 16 << 10, 64 << 10} {
		var fitting []uint64
		for _, s := range f.Segments {
			start, end := uint64(s.Addr)&^(page-1), (uint64(s.Addr)+s.MemSize+page-1)&^(page-1)
			if lacksCode(s) && executable && end-start == uint64(m.End-m.Start) && uint64(m.Start)%page == 0 {
				fitting = append(fitting, uint64(m.Start)-start)
			}
		}
		if len(fitting) == 1 {
			return fitting[0], true
		}
	}
	return 0, false
}

func lacksCode(s elffile.Segment) bool {
	return s.Type == elf.PT_LOAD && s.Flags&(elf.PF_X|elf.PF_W) == elf.PF_X && s.FileSize < s.MemSize
}

// loads reports whether a lies in one of the binary's segments.
func (b *binary) loads(a addr.Linked) bool {
	return slices.ContainsFunc(b.module.ELF().Segments, func(s elffile.Segment) bool {
		return s.Type == elf.PT_LOAD && uint64(a-s.Addr) < s.MemSize
	})
}
