package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// Files keeps each mapped ELF file and each root folder open, once, so that a
// mapping's Handle and Root stay good until Close whatever becomes of the paths
// and the processes. Equal handles mean the same file with the same content.
//
// The zero value is ready. It is safe for concurrent use.
type Files struct {
	mu sync.Mutex
	// A file has two numbers: on overlayfs and btrfs the one in a mapping is not
	// the one that stat gives.
	byMapping map[mappingID]*file
	byStat    map[fileID]*file
	roots     map[rootID]string
	vdsos     map[string]*file // by content
	warnings  []string
	fds       []int
}

type fileID struct{ device, inode uint64 }

// mappingID has a root and a path where the numbers in a mapping are not the
// file's own. They then repeat in each subvolume or layer.
type mappingID struct {
	fileID
	root, path string
}

type rootID struct{ mount, inode uint64 }

// file is one version of an open ELF file.
type file struct {
	fd       int
	handle   string
	buildID  addr.BuildID
	size     int64
	modified unix.Timespec
	overlaid bool                 // it is on overlayfs
	alias    *overlayAlias        // nil unless its handle is another file's
	heads    map[addr.Offset]head // by the offset of a mapping
}

// Close closes every file. Their handles are then void.
func (f *Files) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	for _, fd := range f.fds {
		err = errors.Join(err, unix.Close(fd))
	}
	f.byMapping, f.byStat, f.roots, f.vdsos, f.fds = nil, nil, nil, nil, nil
	return err
}

// Warnings returns a sentence for each of the first few files whose code a
// process has mapped, and that could not be opened.
func (f *Files) Warnings() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.warnings
}

func (f *Files) warn(path string, cause error) {
	const most = 8
	f.mu.Lock()
	defer f.mu.Unlock()
	if text := fmt.Sprintf("%s cannot be read, so it has no probes or names: %v", path, cause); len(f.warnings) < most && !slices.Contains(f.warnings, text) {
		f.warnings = append(f.warnings, text)
	}
}

// Open returns the handle of the ELF file at a path of sonde's own: the one
// that its mappings have too.
func (f *Files) Open(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	defer unix.Close(fd)
	f.mu.Lock()
	defer f.mu.Unlock()
	found, err := f.keep(fd, path)
	if err != nil {
		return "", err
	}
	return found.handle, nil
}

// keep returns the file that an O_PATH descriptor points to. Only a regular
// file is really opened, since opening a device can have effects.
func (f *Files) keep(pathFD int, name string) (*file, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(pathFD, &stat); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	id := fileID{stat.Dev, stat.Ino}
	if known := f.byStat[id]; known != nil && known.matches(&stat) {
		return known, nil
	}
	fd, err := unix.Open(handleOf(pathFD), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	found := &file{fd: fd, handle: handleOf(fd), size: stat.Size, modified: stat.Mtim}
	if found.buildID, err = readBuildID(found.handle, name); err != nil {
		unix.Close(fd)
		return nil, err
	}
	f.fds = append(f.fds, fd)
	f.findAlias(found)
	grow.Put(&f.byStat, id, found)
	return found, nil
}

// matches reports whether the file has not been rewritten in place. A build ID
// tells that from a mere touch.
func (f *file) matches(stat *unix.Stat_t) bool {
	if f.alias != nil {
		return f.alias.holds(f)
	}
	if f.size == stat.Size && f.modified != stat.Mtim && f.buildID != "" {
		if id, _ := readBuildID(f.handle, f.handle); id == f.buildID {
			f.modified = stat.Mtim
		}
	}
	return f.size == stat.Size && f.modified == stat.Mtim
}

func (f *file) isCurrent() bool {
	var stat unix.Stat_t
	return unix.Fstat(f.fd, &stat) == nil && f.matches(&stat)
}

// current returns the file that a mapping means, if it is known.
func (f *Files) current(id mappingID) *file {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range []mappingID{{fileID: id.fileID}, id} {
		if known := f.byMapping[id]; known != nil && known.isCurrent() {
			return known
		}
	}
	return nil
}

func readBuildID(handle, name string) (addr.BuildID, error) {
	elf, err := elffile.OpenAs(handle, name)
	if err != nil {
		return "", err
	}
	defer elf.Close()
	return elf.BuildID(), nil
}

func handleOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// root returns the handle of a thread's root folder, or "" if it is sonde's own
// or cannot be opened.
func (f *Files) root(thread *os.File) string {
	id, ok := identifyRoot(int(thread.Fd()), "root")
	if !ok || id == ownRoot() {
		return ""
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if handle, ok := f.roots[id]; ok {
		return handle
	}
	fd, err := unix.Openat(int(thread.Fd()), "root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	f.fds = append(f.fds, fd)
	grow.Put(&f.roots, id, handleOf(fd))
	return handleOf(fd)
}

var ownRoot = sync.OnceValue(func() rootID {
	id, _ := identifyRoot(unix.AT_FDCWD, "/")
	return id
})

func identifyRoot(dir int, name string) (rootID, bool) {
	var stat unix.Statx_t
	err := unix.Statx(dir, name, 0, unix.STATX_INO|unix.STATX_MNT_ID, &stat)
	return rootID{stat.Mnt_id, stat.Ino}, err == nil
}

// vdso copies a process's vDSO to a file, which the kernel does not provide.
func (f *Files) vdso(thread *os.File, m *event.Mapping) *file {
	const maxSize = 1 << 20
	if m.End-m.Start > maxSize {
		return nil
	}
	mem, err := openAt(thread, "mem", 0)
	if err != nil {
		return nil
	}
	defer mem.Close()
	image := make([]byte, m.End-m.Start)
	if _, err := mem.ReadAt(image, int64(m.Start)); err != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if known, ok := f.vdsos[string(image)]; ok {
		return known
	}
	fd, err := unix.MemfdCreate("vdso", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, image); err != nil {
		return nil
	}
	found, _ := f.keep(fd, m.Path)
	grow.Put(&f.vdsos, string(image), found)
	return found
}

// Rewritten reports whether the file behind a handle has changed in place since
// the handle was made, so that what was read from it no longer holds.
func (f *Files) Rewritten(handle string) bool {
	fd, _ := strconv.Atoi(strings.TrimPrefix(handle, "/proc/self/fd/"))
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.byStat[fileID{stat.Dev, stat.Ino}]
	return known == nil || known.fd != fd || !known.matches(&stat)
}
