package debuginfod

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// entry is the cache's place for one file: BUILDID/KIND. An empty file there
// says that no server had it.
type entry struct {
	root   *os.Root
	name   string
	accept func(file *os.File, path string) error
}

// systemCache is for root when HOME is another user's, as under `sudo -E`.
const systemCache = "/var/cache/sonde/debuginfod"

// cacheDir returns elfutils' cache, or for unverified files one that no other program reads.
func cacheDir(unverified bool) (string, error) {
	dir, err := os.UserCacheDir()
	home, _ := os.UserHomeDir()
	old, fallback := filepath.Join(home, ".debuginfod_client_cache"), systemCache
	switch _, noOld := os.Stat(old); {
	case unverified:
		dir, fallback = filepath.Join(dir, "sonde", "debuginfod-unverified"), systemCache+"-unverified"
	case os.Getenv("DEBUGINFOD_CACHE_PATH") != "":
		dir = os.Getenv("DEBUGINFOD_CACHE_PATH")
		return dir, checkOwner(dir)
	case home != "" && noOld == nil:
		dir = old
	default:
		dir = filepath.Join(dir, "debuginfod_client")
	}
	if err = cmp.Or(err, checkOwner(dir)); err != nil && os.Geteuid() == 0 {
		return fallback, nil
	}
	return dir, err
}

// checkOwner refuses a folder that is, or would be created in, another user's.
func checkOwner(dir string) error {
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return checkOwner(filepath.Dir(dir))
	}
	if err == nil && owner(info) != os.Geteuid() && owner(info) != 0 {
		return fmt.Errorf("%s belongs to another user", dir)
	}
	return err
}

// openEntry opens the cache, creating it if need be. It refuses one that
// another user could have filled.
func openEntry(it *item, unverified bool) (*entry, error) {
	dir, err := cacheDir(unverified)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	if info, err := root.Stat("."); err != nil || !isPrivate(info) {
		root.Close()
		return nil, fmt.Errorf("another user can write to the cache %s", dir)
	}
	return &entry{root, filepath.Join(it.id.String(), it.name), it.accept}, nil
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func isPrivate(info fs.FileInfo) bool { return owner(info) == os.Geteuid() && info.Mode()&0o002 == 0 }

func (e *entry) close() { e.root.Close() }

// load reports whether the cache has the answer: an acceptable file, or a recent miss.
func (e *entry) load() bool {
	info, err := e.root.Lstat(e.name)
	if err != nil || !info.Mode().IsRegular() || !isPrivate(info) {
		return false
	}
	if info.Size() == 0 {
		return time.Since(info.ModTime()) < e.setting("cache_miss_s", 10*time.Minute)
	}
	file, err := e.root.Open(e.name)
	if err != nil {
		return false
	}
	defer file.Close()
	err = e.accept(file, e.path())
	if err == nil {
		_ = e.root.Chtimes(e.name, time.Now(), time.Time{}) // Cleaning goes by the time of last use.
	}
	return err == nil
}

func (e *entry) path() string { return filepath.Join(e.root.Name(), e.name) }

// openChecked maps a file if it is whole and has the build ID.
func openChecked(file *os.File, id addr.BuildID) (*elffile.File, error) {
	f, err := elffile.OpenFile(file, "what it sent")
	if err != nil {
		return nil, err
	}
	if err = f.Damage(); err == nil && f.BuildID() != id && f.SupID() != id {
		err = fmt.Errorf("what it sent has another build ID (%q)", f.BuildID().Short())
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// store lets write fill a new file, which takes the entry's name only once it is checked.
func (e *entry) store(write func(io.Writer) error) error {
	accepted := false
	err := e.replace(func(file *os.File) (err error) {
		if err = write(file); err == nil {
			err = e.accept(file, e.path())
		}
		accepted = err == nil
		return err
	})
	if accepted {
		return nil // It can be used even if it could not be kept.
	}
	return err
}

func (e *entry) storeMiss() {
	_ = e.replace(func(*os.File) error { return nil }) // At worst the servers are asked again.
}

func (e *entry) replace(fill func(*os.File) error) error {
	e.clean()
	if err := e.root.MkdirAll(filepath.Dir(e.name), 0o700); err != nil {
		return err
	}
	temporary := e.name + "." + rand.Text()
	file, err := e.root.OpenFile(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	defer file.Close()
	if err = fill(file); err == nil {
		err = e.root.Rename(temporary, e.name)
	}
	if err != nil {
		_ = e.root.Remove(temporary) // Cleaning gets it otherwise.
	}
	return err
}

// setting reads one of the files of seconds that configure the cache.
func (e *entry) setting(name string, unset time.Duration) time.Duration {
	data, _ := e.root.ReadFile(name)
	n, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 32)
	if err != nil {
		return unset
	}
	return time.Duration(n) * time.Second
}

// clean removes the files that nobody has used for a week, at most once a day.
// It takes files of every kind, since other clients go by the stamp that it renews.
// A file that stays costs only space, so failures are ignored.
func (e *entry) clean() {
	const stamp, day = "cache_clean_interval_s", 24 * time.Hour
	now := time.Now()
	info, err := e.root.Stat(stamp)
	if err != nil {
		_ = e.root.WriteFile(stamp, fmt.Appendf(nil, "%.0f", day.Seconds()), 0o600)
	}
	if err != nil || now.Sub(info.ModTime()) < e.setting(stamp, day) {
		return
	}
	_ = e.root.Chtimes(stamp, now, now)
	maxAge := e.setting("max_unused_age_s", 7*day)
	names, _ := fs.Glob(e.root.FS(), "*/*")
	for _, name := range names {
		folder := filepath.Dir(name)
		_, notID := addr.ParseBuildID(folder)
		info, err := e.root.Lstat(name)
		if (notID == nil || folder == "metadata") && err == nil && now.Sub(time.Unix(info.Sys().(*syscall.Stat_t).Atim.Unix())) > maxAge {
			_ = e.root.Remove(name)
			_ = e.root.Remove(folder) // if it is empty
		}
	}
}
