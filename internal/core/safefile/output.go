package safefile

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Output is where a file is or will be: an open folder, and a name in it.
type Output struct {
	path string
	dir  int
	name string
	// Special says that it exists and is no regular file, as a pipe or /dev/null.
	Special bool
	magic   bool // it is a link of /proc, which only the kernel can follow
}

// Locate resolves the path of a file to write. It changes nothing on the disk.
func Locate(path string) (*Output, error) {
	o := &Output{path: path, dir: unix.AT_FDCWD}
	if err := o.walk(path); err != nil {
		o.Close()
		return nil, o.explain(err)
	}
	return o, nil
}

func (o *Output) walk(rest string) error {
	const maxLinks = 40
	for links := 0; links <= maxLinks; {
		last := false
		if strings.HasPrefix(rest, "/") {
			o.name, rest = "/", strings.TrimLeft(rest, "/")
		} else {
			var more bool
			o.name, rest, more = strings.Cut(rest, "/")
			rest, last = strings.TrimLeft(rest, "/"), !more
		}
		if o.name == "" {
			return unix.EISDIR
		}
		mode, target, err := o.inspect()
		switch {
		case last && errors.Is(err, unix.ENOENT):
			return nil
		case err != nil:
			return err
		case target != "" && last:
			rest, links = target, links+1
		case target != "":
			rest, links = target+"/"+rest, links+1
		case last && mode == unix.S_IFDIR:
			return unix.EISDIR
		case last:
			o.Special = mode != unix.S_IFREG
			return nil
		default:
			dir, err := unix.Openat(o.dir, o.name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC|o.noFollow(), 0)
			if err != nil {
				return err
			}
			o.Close()
			o.dir = dir
		}
	}
	return unix.ELOOP
}

// inspect returns the type of the current name, and where it leads if it is a
// link to follow.
func (o *Output) inspect() (mode uint32, target string, err error) {
	o.magic = false
	fd, err := unix.Openat(o.dir, o.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, "", err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	var fs unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &fs)); err != nil {
		return 0, "", err
	}
	if mode = stat.Mode & unix.S_IFMT; mode != unix.S_IFLNK {
		return mode, "", nil
	}
	if stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return 0, "", fmt.Errorf("%s is a link that belongs to another user (uid %d)\n  give the path that it should lead to", o.name, stat.Uid)
	}
	if o.magic = fs.Type == unix.PROC_SUPER_MAGIC; o.magic {
		return mode, "", nil
	}
	buf := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", buf)
	return mode, string(buf[:max(n, 0)]), err
}

func (o *Output) noFollow() int {
	if o.magic {
		return 0
	}
	return unix.O_NOFOLLOW
}

// CheckWritable reports whether a file can be made here.
func (o *Output) CheckWritable() error {
	return o.explain(unix.Faccessat(o.dir, ".", unix.W_OK, unix.AT_EACCESS))
}

// Truncate opens the file as a shell's > does. One that exists keeps its owner and mode.
func (o *Output) Truncate() (*os.File, error) {
	if _, _, ok := sudoUser(); ok && !o.Special {
		if file, err := o.create(o.dir, o.name); !errors.Is(err, unix.EEXIST) {
			return file, err
		}
	}
	return o.open(o.dir, o.name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|o.noFollow(), 0o666)
}

// Rotate moves the file, if there is one, to NAME.old, and makes a private one.
func (o *Output) Rotate() (*os.File, error) {
	if err := unix.Renameat(o.dir, o.name, o.dir, o.name+".old"); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("moving %s to %[1]s.old: %w", o.path, err)
	}
	return o.create(o.dir, o.name)
}

// create makes a new private file, and so never follows a link.
func (o *Output) create(dir int, name string) (*os.File, error) {
	file, err := o.open(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err == nil {
		giveToSudoUser(file)
	}
	return file, err
}

// sudoUser returns the user for whom sudo made this process root, if it did.
func sudoUser() (uid, gid int, ok bool) {
	user, userErr := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	group, groupErr := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if groupErr != nil {
		return int(user), -1, userErr == nil && os.Geteuid() == 0
	}
	return int(user), int(group), userErr == nil && os.Geteuid() == 0
}

// giveToSudoUser is only for what this process has just made.
func giveToSudoUser(file *os.File) {
	if uid, gid, ok := sudoUser(); ok {
		_ = file.Chown(uid, gid) // Some file systems have no owners.
	}
}

// open names the file after the output, so that errors show no temporary name.
func (o *Output) open(dir int, name string, flags int, perm uint32) (*os.File, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NOCTTY, perm)
	if err != nil {
		return nil, o.explain(err)
	}
	return os.NewFile(uintptr(fd), o.path), nil
}

func (o *Output) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write %s: %w", o.path, err)
}

// Close releases the folder. Files that were opened stay open.
func (o *Output) Close() {
	if o.dir != unix.AT_FDCWD {
		unix.Close(o.dir)
	}
}
