package locate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/safefile"
)

// maxLinks is how many symbolic links one path may pass through, as in the kernel.
const maxLinks = 40

// OpenIn opens a regular file as a process whose root is the given folder would
// find it: neither ".." nor an absolute link leads out. A device or a FIFO is
// refused without being opened. An empty root is sonde's own.
func OpenIn(root, path string) (*os.File, error) {
	if root == "" {
		return safefile.Open(path)
	}
	handle, _, err := resolveIn(root, path)
	if err != nil {
		return nil, fmt.Errorf("%s under %s: %w", path, root, err)
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	if err := safefile.Check(path, info.Mode()); err != nil {
		return nil, err
	}
	// Opening through the handle gives the very file that was checked.
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(int(handle.Fd())), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("%s under %s: %w", path, root, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// realPath returns the absolute path of a file in a root, with no links in it.
// If the file is gone, it returns the path as it is.
func realPath(root, path string) string {
	if root == "" {
		root = "/"
		if abs, err := filepath.Abs(path); err == nil {
			path = abs
		}
	}
	handle, resolved, err := resolveIn(root, path)
	if err != nil {
		return path
	}
	handle.Close()
	return resolved
}

// resolveIn walks a path one name at a time, and returns an O_PATH handle and
// the path without links. It does the work of openat2's RESOLVE_IN_ROOT, which
// older kernels and some containers lack. It goes up by dropping handles, never
// through "..", so a folder that is moved meanwhile does not lead out either.
func resolveIn(root, path string) (*os.File, string, error) {
	top, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, "", err
	}
	handles, names := []int{top}, []string{}
	dropTo := func(depth int) {
		for _, fd := range handles[depth+1:] {
			unix.Close(fd)
		}
		handles, names = handles[:depth+1], names[:max(depth, 0)]
	}
	defer dropTo(-1)

	for links := 0; path != ""; {
		if len(path) > unix.PathMax {
			return nil, "", unix.ENAMETOOLONG
		}
		var name string
		name, path, _ = strings.Cut(path, "/")
		switch name {
		case "", ".":
			continue
		case "..":
			dropTo(max(len(names)-1, 0))
			continue
		}
		fd, err := unix.Openat(handles[len(names)], name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, "", err
		}
		handles, names = append(handles, fd), append(names, name)
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, "", buffer[:])
		if err != nil || n == 0 {
			continue // not a link
		}
		if links++; links > maxLinks {
			return nil, "", unix.ELOOP
		}
		path = string(buffer[:n]) + "/" + path
		if dropTo(len(names) - 1); buffer[0] == '/' {
			dropTo(0)
		}
	}
	resolved := "/" + strings.Join(names, "/")
	last := handles[len(names)]
	handles = handles[:len(names)]
	return os.NewFile(uintptr(last), resolved), resolved, nil
}

// isAbsent reports whether an error only says that nothing is at a path.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG)
}
