package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// VDSO is the Path of the code that the kernel maps into every process.
const VDSO = "[vdso]"

// Identify gives a mapping that process pid made at the time given its Handle,
// Root and BuildID, as far as they can be had. The mapping or the process may
// be gone by now: root, the Root of an earlier mapping, then stands in.
func (f *Files) Identify(pid int32, m *event.Mapping, made time.Time, root string) {
	identified := false
	if dir, err := openFolder(pid); err == nil {
		p := Process{PID: pid, dir: dir}
		defer p.Close()
		identified = nil == p.withLiveThread(func(thread *os.File) error {
			v := f.view(thread)
			v.made = made
			v.identify(m)
			return nil
		})
	}
	if !identified {
		(&view{files: f, root: root, made: made}).identify(m)
	}
}

// view finds the files behind one process's mappings.
type view struct {
	files   *Files
	thread  *os.File // a live thread's folder in /proc; nil if there is none
	root    string
	made    time.Time // when the mapping was made; zero if it is known to be in place
	seen    map[mappingID]*file
	failure error // why the latest file could not be used, unless it is just gone or not ELF
}

func (f *Files) view(thread *os.File) *view {
	return &view{files: f, thread: thread, root: f.root(thread)}
}

func (v *view) identify(m *event.Mapping) {
	m.Root = v.root
	var found *file
	switch {
	case m.Path == VDSO && v.thread != nil:
		found = v.files.vdso(v.thread, m)
	case m.Inode != 0:
		v.settlePath(m)
		id := mappingID{fileID{unix.Mkdev(m.Major, m.Minor), m.Inode}, v.root, m.Path}
		var ok bool
		if found, ok = v.seen[id]; !ok {
			v.failure = nil
			if found = v.find(id, m); found != nil && v.isOutdated(found, m) {
				found, v.failure = nil, errors.New("it was overwritten after the process loaded it")
			}
			if found == nil && v.failure != nil && m.Perms&event.Executable != 0 {
				v.files.warn(m.Path, v.failure)
			}
			grow.Put(&v.seen, id, found)
		}
	}
	if found != nil {
		m.Handle, m.BuildID = found.handle, found.buildID
	}
}

// settlePath undoes the parser's guess where a name really ends in
// " (deleted)" or really holds \012.
func (v *view) settlePath(m *event.Mapping) {
	if !m.Deleted && !strings.Contains(m.Path, "\n") {
		return
	}
	if v.thread != nil && strings.Contains(m.Path, "\n") {
		buf := make([]byte, unix.PathMax)
		if n, err := unix.Readlinkat(int(v.thread.Fd()), mapFile(m), buf); err == nil && v.made.IsZero() {
			m.Path, m.Deleted = strings.CutSuffix(string(buf[:n]), deletedSuffix)
		}
	}
	if m.Deleted && !strings.HasPrefix(m.Path, "/memfd:") {
		if fd, ok := v.openPath(m.Path+deletedSuffix, m.Inode); ok {
			unix.Close(fd)
			m.Path, m.Deleted = m.Path+deletedSuffix, false
		}
	}
}

func mapFile(m *event.Mapping) string {
	return fmt.Sprintf("map_files/%x-%x", uint64(m.Start), uint64(m.End))
}

// StillMaps is a quick test that a process has a mapping of that very file in
// that very range. It may also say no where it cannot tell.
func StillMaps(pid int32, m *event.Mapping) bool {
	dir, err := openFolder(pid)
	if err != nil {
		return false
	}
	defer dir.Close()
	var stat unix.Stat_t
	return unix.Fstatat(int(dir.Fd()), mapFile(m), &stat, 0) == nil && stat.Ino == m.Inode
}

// find returns the ELF file behind a mapping, or nil.
func (v *view) find(id mappingID, m *event.Mapping) *file {
	f := v.files
	if known := f.current(id); known != nil {
		return known
	}
	fd, ok := v.open(m)
	if !ok {
		return nil
	}
	defer unix.Close(fd)
	f.mu.Lock()
	defer f.mu.Unlock()
	found, err := f.keep(fd, m.Path)
	if err != nil {
		v.failed(err)
		return nil
	}
	if f.byStat[id.fileID] == found {
		id = mappingID{fileID: id.fileID}
	}
	grow.Put(&f.byMapping, id, found)
	return found
}

// open returns an O_PATH descriptor of the mapped file. map_files needs
// CAP_SYS_ADMIN and a mapping that is still as it was, so there are fall-backs.
func (v *view) open(m *event.Mapping) (int, bool) {
	if v.thread != nil {
		for _, name := range []string{mapFile(m), "exe"} {
			fd, err := unix.Openat(int(v.thread.Fd()), name, unix.O_PATH|unix.O_CLOEXEC, 0)
			if err != nil || !v.verify(fd, m.Inode, false) {
				continue
			}
			if isMapped(fd, m) {
				return fd, true
			}
			unix.Close(fd)
		}
	}
	if m.Deleted {
		return 0, false
	}
	return v.openPath(m.Path, m.Inode)
}

// isMapped tells a mapping's file from one with the same inode number on another
// file system, by its device or else by its name.
func isMapped(fd int, m *event.Mapping) bool {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Dev == unix.Mkdev(m.Major, m.Minor) {
		return true
	}
	path, _ := os.Readlink(handleOf(fd))
	return filepath.Base(strings.TrimSuffix(path, deletedSuffix)) == filepath.Base(strings.TrimSuffix(m.Path, deletedSuffix))
}

// openPath looks for the file with an inode at a path in the process's root,
// and then in sonde's: maps gives the paths of a chroot as its reader sees them.
func (v *view) openPath(path string, inode uint64) (int, bool) {
	for _, root := range []string{cmp.Or(v.root, "/"), "/"} {
		dir, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			v.failed(err)
			continue
		}
		fd, err := unix.Openat2(dir, path, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
		})
		unix.Close(dir)
		if err == unix.ENOSYS && root == "/" {
			fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		}
		if err == nil && v.verify(fd, inode, true) {
			return fd, true
		}
		v.failed(err)
	}
	return 0, false
}

// verify reports whether fd is the mapped file, and closes it if not. Once a
// file is neither linked nor mapped, a new one may take both its path and its
// inode number, so one that was found by path must be older than the mapping.
func (v *view) verify(fd int, inode uint64, byPath bool) bool {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	v.failed(err)
	ok := err == nil && stat.Ino == inode
	if ok && byPath && !v.made.IsZero() {
		ok = !time.Unix(stat.Ctim.Unix()).After(v.made)
	}
	if !ok {
		unix.Close(fd)
	}
	return ok
}

// failed keeps an error that the user could do something about.
func (v *view) failed(err error) {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.EACCES:
		v.failure = fmt.Errorf("%w\n  FUSE and NFS can refuse even root: run a copy from a local disk", errno)
	case unix.EMFILE, unix.ENFILE:
		v.failure = fmt.Errorf("%w\n  raise the limit on open files (ulimit -n)", errno)
	case unix.EIO, unix.ESTALE, unix.ENOTCONN:
		v.failure = errno
	}
}
