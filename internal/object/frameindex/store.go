package frameindex

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// Limits on the folder. The entries that were used longest ago go first.
const (
	maxBytes = 1 << 30
	maxFiles = 1000
)

// day is how long a failed build is not tried again, and how exactly the time
// of an index's last use is kept.
const day = 24 * time.Hour

// Entry is the place in the user's cache for the index of one debug file.
type Entry struct{ key, name string }

// For returns the entry for a debug file. Any change to that file, and any other
// build of this program, gives another entry.
func For(id addr.BuildID, debugFile fs.FileInfo) Entry {
	self, err := os.Stat("/proc/self/exe")
	if err != nil || debugFile == nil {
		return Entry{}
	}
	stat := debugFile.Sys().(*syscall.Stat_t)
	key := fmt.Sprint(id, stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano(), self.Size(), self.ModTime().UnixNano())
	sum := sha256.Sum256([]byte(key))
	return Entry{key, hex.EncodeToString(sum[:16])}
}

// folder opens the folder of indexes. An index decides which names are shown, so
// the folder must be one that nobody else can write to.
func (e Entry) folder(create bool) (*os.Root, error) {
	if e.name == "" {
		return nil, errors.New("the file cannot be told from others of its name")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(cache, "sonde", "index")
	if create {
		if err := makeOwnFolder(path); err != nil {
			return nil, err
		}
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() { // Opening a FIFO would block.
		return nil, fmt.Errorf("%s is not a folder", path)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	if info, err := root.Stat("."); err != nil || !private(info) {
		root.Close()
		return nil, fmt.Errorf("another user can write to %s; remove it, or set XDG_CACHE_HOME", path)
	}
	return root, nil
}

// makeOwnFolder makes path, but not inside another user's folder, as that of
// whoever ran sudo. A shared one such as /tmp is fine.
func makeOwnFolder(path string) error {
	for parent := path; ; parent = filepath.Dir(parent) {
		info, err := os.Stat(parent)
		if err != nil && parent != filepath.Dir(parent) {
			continue
		}
		if err == nil && !owned(info) && info.Mode()&fs.ModeSticky == 0 {
			return fmt.Errorf("%s belongs to another user; set XDG_CACHE_HOME", parent)
		}
		return os.MkdirAll(path, 0o700)
	}
}

func owned(info fs.FileInfo) bool   { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }
func private(info fs.FileInfo) bool { return owned(info) && info.Mode().Perm()&0o022 == 0 }

// Index is an open index. It is safe for concurrent use. A nil one has no answers.
type Index struct {
	entry  Entry
	file   *os.File
	reader *reader
}

// Open returns the index, or nil if there is none that can be used.
func (e Entry) Open() *Index {
	root, err := e.folder(false)
	if err != nil {
		return nil
	}
	defer root.Close()
	if info, err := root.Lstat(e.name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := root.Open(e.name)
	if err != nil {
		return nil
	}
	if info, err := file.Stat(); err == nil && private(info) {
		if r := newReader(file, info.Size(), e.key); r != nil {
			if now := time.Now(); now.Sub(info.ModTime()) > day {
				_ = root.Chtimes(e.name, now, now) // At worst it is removed sooner.
			}
			return &Index{e, file, r}
		}
	}
	file.Close()
	return nil
}

// Frames answers as [debuginfo.Data.Frames] did, unless the index has turned out
// to be damaged.
func (x *Index) Frames(dst []debuginfo.Frame, a addr.Linked, detail debuginfo.Detail) (_ []debuginfo.Frame, preferSymbol, ok bool) {
	if !x.Usable() {
		return dst, false, false
	}
	frames, preferSymbol := x.reader.frames(dst, a, detail)
	if !x.Usable() {
		return dst, false, false
	}
	return frames, preferSymbol, true
}

// Usable reports whether there is an index, and no damage has been found in it.
func (x *Index) Usable() bool { return x != nil && !x.reader.damaged.Load() }

// Close closes the index, and removes it if it is damaged. Frames stay valid.
func (x *Index) Close() {
	if x == nil {
		return
	}
	x.file.Close()
	if x.Usable() {
		return
	}
	if root, err := x.entry.folder(false); err == nil {
		_ = root.Remove(x.entry.name) // Otherwise the next reader finds the damage again.
		root.Close()
	}
}

// Claim notes a use of the debug file without an index, and reports whether the
// caller should have one built. That is so from the second use on, or at once if
// this one was heavy, but for only one caller a day.
func (e Entry) Claim(heavy bool) bool {
	root, err := e.folder(true)
	if err != nil {
		return false
	}
	defer root.Close()
	claim := e.name + ".claimed"
	if info, err := root.Stat(claim); err == nil && time.Since(info.ModTime()) > day {
		_ = root.Remove(claim) // If it stays, the claim below fails.
	}
	if first := createEmpty(root, e.name+".seen"); first && !heavy {
		prune(root)
		return false
	}
	return createEmpty(root, claim)
}

func createEmpty(root *os.Root, name string) bool {
	f, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	return err == nil && f.Close() == nil
}

// Build writes the index, and returns its path. It asks complete, once all of d
// has been read, whether anything was missing, and if so stores nothing.
func (e Entry) Build(d *debuginfo.Data, complete func() error) (path string, err error) {
	root, err := e.folder(true)
	if err != nil {
		return "", err
	}
	defer root.Close()
	temporary := e.name + "." + strconv.FormatInt(time.Now().UnixNano(), 36)
	file, err := root.OpenFile(temporary, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return "", err
	}
	defer root.Remove(temporary) //nolint:errcheck // This fails harmlessly once the file is renamed.
	defer file.Close()
	out := bufio.NewWriterSize(file, 1<<20)
	// There is no sync: the checksums catch what a crash leaves.
	if err := errors.Join(write(out, e.key, d), out.Flush(), file.Close(), complete()); err != nil {
		return "", err
	}
	if err := root.Rename(temporary, e.name); err != nil {
		return "", err
	}
	_ = root.Remove(e.name + ".claimed") // There may be none.
	prune(root)
	if _, err := root.Stat(e.name); err != nil {
		return "", errTooLarge
	}
	return filepath.Join(root.Name(), e.name), nil
}

// prune keeps the folder within its limits, as well as it can.
func prune(root *os.Root) {
	entries, _ := fs.ReadDir(root.FS(), ".")
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var bytes, count int64
	for _, f := range files {
		if bytes+f.Size() > maxBytes || count == maxFiles {
			_ = root.Remove(f.Name())
			continue
		}
		bytes, count = bytes+f.Size(), count+1
	}
}
