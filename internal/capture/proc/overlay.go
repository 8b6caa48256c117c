package proc

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Containers that share an image each see its files under numbers of their own,
// through overlayfs. The kernel puts a probe on the one file beneath them, so
// these must share a handle, or every hit would count once for each container.

// overlayAlias is a file that came first, and has the same one beneath it as another.
type overlayAlias struct {
	*file
	// changed has the ctime of both. A write or a chmod separates them, and sets it.
	changed [2]unix.Timespec
}

func changeTimes(a, b *file) [2]unix.Timespec {
	var stat [2]unix.Stat_t
	_, _ = unix.Fstat(a.fd, &stat[0]), unix.Fstat(b.fd, &stat[1]) // They are open.
	return [2]unix.Timespec{stat[0].Ctim, stat[1].Ctim}
}

func (t *overlayAlias) holds(of *file) bool { return t.changed == changeTimes(of, t.file) }

// findAlias gives a new file the handle of its alias, if it has one.
func (f *Files) findAlias(found *file) {
	var system unix.Statfs_t
	found.overlaid = unix.Fstatfs(found.fd, &system) == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC
	var alike []*file
	for _, other := range f.byStat {
		if other.size == found.size && other.buildID == found.buildID && other.alias == nil && (other.overlaid || found.overlaid) && other.isCurrent() {
			alike = append(alike, other)
		}
	}
	if other := sharingPages(found, alike); other != nil {
		found.handle, found.alias = other.handle, &overlayAlias{other, changeTimes(found, other)}
	}
}

// sharingPages returns the one of some files that has the same pages as own, or nil.
// Their numbers cannot tell: those are also alike in two mounts of a disk image. But
// a futex in a shared mapping belongs to the file beneath, so a thread that waits
// in own is woken through that file alone.
func sharingPages(own *file, others []*file) (found *file) {
	const wait, wake, requeue, tries = 0, 1, 3, 8
	if len(others) == 0 {
		return nil
	}
	// Another sonde most likely waits on another word.
	offset := os.Getpid() % int(min(own.size, 4096)/4) * 4
	withWord := func(f *file, use func(word unsafe.Pointer)) {
		if page, err := unix.Mmap(f.fd, 0, offset+4, unix.PROT_READ, unix.MAP_SHARED); err == nil {
			use(unsafe.Pointer(&page[offset]))
			_ = unix.Munmap(page) // It cannot fail.
		}
	}
	// reaches wakes a thread that waits on a word, or requeues it there, and reports whether there was one.
	reaches := func(word unsafe.Pointer, op, woken uintptr) bool {
		n, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(word), op, woken, 1, uintptr(word), 0)
		return errno == 0 && n > 0
	}
	withWord(own, func(word unsafe.Pointer) {
		var content uint32
		_, _ = unix.Pread(own.fd, (*[4]byte)(unsafe.Pointer(&content))[:], int64(offset)) // After a failure, no wait begins.
		ended := make(chan unix.Errno, 1)
		for range tries {
			go func() { // With a time limit, the kernel does not restart the wait after a signal.
				_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(word), wait, uintptr(content), uintptr(unsafe.Pointer(&unix.Timespec{Sec: 10})), 0, 0)
				ended <- errno
			}()
			for len(ended) == 0 && !reaches(word, requeue, 0) {
				runtime.Gosched()
			}
			for i := 0; i < len(others) && found == nil; i++ {
				withWord(others[i], func(theirs unsafe.Pointer) {
					if reaches(theirs, wake, 1) {
						found = others[i]
					}
				})
			}
			if reaches(word, wake, 1) {
				found = nil
			}
			if <-ended == 0 {
				return
			}
			found = nil
		}
	})
	return found
}
