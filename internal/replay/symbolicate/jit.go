package symbolicate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

// maxJITMapBytes bounds what is read of one map.
const maxJITMapBytes = 128 << 20

// jitMap is a perf-PID.map file, in which a just-in-time compiler lists its
// functions as lines of "START SIZE NAME". A later line overrides an earlier one.
type jitMap struct {
	root, path string // path does not lead out of root
	user       uint32 // whom the process runs as, if it is running; else root

	functions addrspace.Layout // with each name as a Path
	read      int64            // the bytes taken in so far; the file grows while its process runs
	final     bool             // the process is no longer running
}

func (r *Resolver) jitName(at *place) string {
	r.jitLookups++
	j, ok := r.jits.Get(at.pid)
	if !ok {
		j = r.jits.Put(at.pid, r.findJITMap(at.pid), 0)
	}
	if j.functions.At(at.addr) == nil && !j.final {
		if err := j.update(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			path := filepath.Join(j.root, j.path)
			r.note(path, "%s is not used: %v", path, err)
		}
		j.final = !r.live
	}
	if f := j.functions.At(at.addr); f != nil {
		return f.Path
	}
	return ""
}

// findJITMap goes by a running process's own /tmp and its own idea of its ID.
func (r *Resolver) findJITMap(pid int32) *jitMap {
	j, id := &jitMap{}, strconv.Itoa(int(pid))
	if r.options.Module != nil && !r.live {
		j.root = r.options.Module.Root
	}
	var process, theirs, ours syscall.Stat_t
	if folder := "/proc/" + id; r.live && syscall.Stat(folder, &process) == nil {
		j.user = process.Uid
		if syscall.Lstat(folder+"/root/tmp", &theirs) == nil && syscall.Lstat("/tmp", &ours) == nil && (theirs.Dev != ours.Dev || theirs.Ino != ours.Ino) {
			j.root = folder + "/root"
		}
		status, _ := os.ReadFile(folder + "/status") // It may have just ended.
		if _, ids, ok := strings.Cut(string(status), "\nNSpid:"); ok {
			ids, _, _ = strings.Cut(ids, "\n")
			id = ids[strings.LastIndexByte(ids, '\t')+1:]
		}
	}
	if j.path = "perf-" + id + ".map"; j.root == "" {
		j.root = "/tmp"
	} else {
		j.path = "tmp/" + j.path
	}
	return j
}

func (j *jitMap) update() error {
	root, err := os.OpenRoot(j.root)
	if err != nil {
		return err
	}
	defer root.Close()
	// Anyone can create files in /tmp: look before opening, and again after.
	before, err := root.Lstat(j.path)
	if err == nil {
		err = j.check(before)
	}
	if err != nil || before.Size() <= j.read {
		return err
	}
	f, err := root.OpenFile(j.path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if after, err := f.Stat(); err != nil || !os.SameFile(before, after) {
		return errors.New("it was replaced while it was being opened")
	}
	added, err := io.ReadAll(io.NewSectionReader(f, j.read, before.Size()-j.read))
	added = added[:bytes.LastIndexByte(added, '\n')+1]
	j.read += int64(len(added))
	j.add(string(added))
	return err
}

func (j *jitMap) check(info fs.FileInfo) error {
	stat, ok := info.Sys().(*syscall.Stat_t)
	switch {
	case !ok || !info.Mode().IsRegular() || stat.Nlink != 1:
		return errors.New("it is a link, or not a regular file")
	// A group with its user's number is that user's alone, by the custom that goes with a umask of 002.
	case info.Mode()&0o002 != 0 || info.Mode()&0o020 != 0 && stat.Gid != stat.Uid:
		return errors.New("other users can write to it")
	case info.Size() > maxJITMapBytes:
		return fmt.Errorf("it is larger than %d MB", maxJITMapBytes>>20)
	case stat.Uid == 0 || int(stat.Uid) == os.Geteuid() || stat.Uid == j.user:
		return nil
	}
	return fmt.Errorf("it belongs to user %d, who could have planted it; if you trust it, make it your own", stat.Uid)
}

func (j *jitMap) add(lines string) {
	number := func(word string) (uint64, error) { return strconv.ParseUint(strings.TrimPrefix(word, "0x"), 16, 64) }
	for line := range strings.Lines(lines) {
		first, line, _ := strings.Cut(line, " ")
		second, name, _ := strings.Cut(line, " ")
		start, startErr := number(first)
		size, sizeErr := number(second)
		if name = strings.TrimSpace(name); startErr == nil && sizeErr == nil && name != "" {
			j.functions = j.functions.With(&event.Mapping{Start: addr.Runtime(start), End: addr.Runtime(start + size), Path: name})
		}
	}
}
