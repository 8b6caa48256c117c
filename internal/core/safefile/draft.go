package safefile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Draft is a private file or folder that is renamed into place once it is whole,
// so that a failure or a signal leaves what was there before. A Draft made of
// just a File writes to that, and leaves it open.
type Draft struct {
	File *os.File

	out       *Output
	temporary string // its name beside out, or empty if there is nothing to rename
	signals   chan os.Signal
}

// NewDraft starts the file at path. A pipe or a device is written directly.
func NewDraft(path string) (*Draft, error) {
	out, err := Locate(path)
	if errors.Is(err, unix.EISDIR) {
		return nil, fmt.Errorf("%s is a folder; name a file", path)
	} else if err != nil {
		return nil, err
	}
	d := &Draft{out: out}
	if out.Special {
		d.File, err = out.Truncate()
	} else {
		d.start()
		d.File, err = out.create(out.dir, d.temporary)
	}
	if err != nil {
		return nil, d.Finish(err)
	}
	return d, nil
}

// NewFolderDraft starts a folder, to be filled with [Draft.Create]. It never
// replaces one that has content.
func NewFolderDraft(path string) (*Draft, error) {
	if entries, err := os.ReadDir(path); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s exists and is not an empty folder\n  remove it, or choose another name", path)
	}
	out := &Output{path: path, dir: unix.AT_FDCWD}
	d := &Draft{out: out}
	if err := out.walk(filepath.Clean(path)); err != nil && !errors.Is(err, unix.EISDIR) {
		return nil, d.Finish(out.explain(err))
	}
	d.start()
	err := out.explain(unix.Mkdirat(out.dir, d.temporary, 0o700))
	if err == nil {
		d.File, err = d.openFolder()
	}
	if err != nil {
		return nil, d.Finish(err)
	}
	// Whoever can write beside it may have put another folder in its place.
	if names, _ := d.File.Readdirnames(1); len(names) == 0 {
		giveToSudoUser(d.File)
	}
	return d, nil
}

func (d *Draft) openFolder() (*os.File, error) {
	return d.out.open(d.out.dir, d.temporary, unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// Create adds a file to a folder.
func (d *Draft) Create(name string) (io.WriteCloser, error) {
	return d.out.create(int(d.File.Fd()), name)
}

// start chooses the temporary name, which a signal then removes.
func (d *Draft) start() {
	d.temporary, d.signals = ".sonde-"+rand.Text()[:12]+".part", make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(d.signals, s)
		}
	}
	go func() {
		if s, ok := <-d.signals; ok {
			d.remove()
			signal.Stop(d.signals)
			_ = syscall.Kill(os.Getpid(), s.(syscall.Signal))
		}
	}()
}

// remove deletes what it can. There is already another failure to report.
func (d *Draft) remove() {
	flags := 0
	if folder, err := d.openFolder(); err == nil {
		defer folder.Close()
		files, _ := folder.Readdirnames(0)
		for _, file := range files {
			_ = unix.Unlinkat(int(folder.Fd()), file, 0)
		}
		flags = unix.AT_REMOVEDIR
	}
	_ = unix.Unlinkat(d.out.dir, d.temporary, flags)
}

// Finish gives the draft its name, or removes it if err is not nil. It returns
// the first failure.
func (d *Draft) Finish(err error) error {
	if d.out == nil {
		return err
	}
	defer d.out.Close()
	if d.File != nil {
		err = cmp.Or(err, d.File.Close())
	}
	if d.temporary == "" {
		return err
	}
	if err == nil { // Unlike os.Rename, this replaces an empty folder.
		err = d.out.explain(unix.Renameat(d.out.dir, d.temporary, d.out.dir, d.out.name))
	}
	if err != nil {
		d.remove()
	}
	signal.Stop(d.signals)
	close(d.signals)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == d.out.path {
		return d.out.explain(failed.Err)
	}
	return err
}
