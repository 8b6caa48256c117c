// Package locate finds the files that belong with a binary: its separate debug
// file, the file that dwz shares among several, split DWARF, and, given a build
// ID, the binary itself. It follows gdb's conventions.
//
// A name is never enough. Each file found is checked against a build ID or a
// checksum, and one that fails is reported through [Options.Note] and passed over.
// The caller closes the files that it is given.
package locate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// systemDir is where distributions install debug files.
const systemDir = "/usr/lib/debug"

// Kind is a kind of file that a [Fetcher] can get, as debuginfod spells it.
type Kind string

// The kinds of file.
const (
	DebugInfo  Kind = "debuginfo"
	Executable Kind = "executable"
)

// Fetcher gets a file from elsewhere, having checked its build ID. It returns
// nil and no error if there is no such file.
type Fetcher func(id addr.BuildID, kind Kind) (*elffile.File, error)

// Options says where to look. The zero value gives the defaults.
type Options struct {
	// DebugDirs are searched before /usr/lib/debug. They are outside Root.
	DebugDirs []string
	// Root is the folder that the binary's paths start from: a sysroot, or
	// /proc/PID/root. No path leads out of it.
	Root string
	// Fetch, if set, is the last resort.
	Fetch Fetcher
	// Note, if set, is told why a file was passed over.
	Note func(string)
}

// rootedPath is a path under a root, which is empty for sonde's own.
type rootedPath struct{ root, path string }

func (p rootedPath) join(elem ...string) rootedPath {
	return rootedPath{p.root, filepath.Join(append([]string{p.path}, elem...)...)}
}

func (p rootedPath) open() (*elffile.File, error) {
	file, err := OpenIn(p.root, p.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return elffile.OpenFile(file, p.path)
}

// inRoot returns the rooted form of a path that a binary or its process gave.
func (o *Options) inRoot(path string) rootedPath { return rootedPath{o.Root, path} }

// userDirs returns a path below each of the user's folders.
func (o *Options) userDirs(below ...string) (places []rootedPath) {
	for _, dir := range o.DebugDirs {
		places = append(places, rootedPath{"", dir}.join(below...))
	}
	return places
}

// debugDirs returns the folders of debug files, in the order to search them.
func (o *Options) debugDirs() []rootedPath {
	return slices.Compact(append(o.userDirs(), o.inRoot(systemDir), rootedPath{"", systemDir}))
}

// byBuildID returns the path for a build ID in each debug folder.
func (o *Options) byBuildID(id addr.BuildID, suffix string) []rootedPath {
	if len(id) < 2 {
		return nil
	}
	places, hex := o.debugDirs(), id.String()
	for i, dir := range places {
		places[i] = dir.join(".build-id", hex[:2], hex[2:]+suffix)
	}
	return places
}

// inDebugDirs returns the path for a file's base name in each of the user's folders.
func (o *Options) inDebugDirs(path string) []rootedPath { return o.userDirs(filepath.Base(path)) }

func (o *Options) note(format string, args ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, args...))
	}
}

// errUnwanted is what a check returns to pass over a file without a note.
var errUnwanted = errors.New("not the file that is wanted")

// first returns the first file that passes the check, or nil.
func (o *Options) first(places []rootedPath, check func(*elffile.File) error) *elffile.File {
	tried := map[rootedPath]bool{}
	for _, p := range places {
		if !grow.Add(&tried, p) {
			continue
		}
		f, err := p.open()
		if err == nil {
			if err = guarded(check, f); err == nil {
				return f
			}
			f.Close()
		}
		if !isAbsent(err) && !errors.Is(err, errUnwanted) {
			o.note("%v", err)
		}
	}
	return nil
}

func guarded(check func(*elffile.File) error, f *elffile.File) (err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	return check(f)
}

func (o *Options) fetch(id addr.BuildID, kind Kind) *elffile.File {
	if o.Fetch == nil || id == "" {
		return nil
	}
	f, err := o.Fetch(id, kind)
	if err != nil {
		o.note("%v", err)
	}
	return f
}

// Open opens the ELF file at a path under the root.
func (o *Options) Open(path string) (*elffile.File, error) { return o.inRoot(path).open() }

// Binary finds the program or library that was at path and had a build ID. It
// may have been rebuilt since, or be on another machine, so this also looks in
// the debug folders, in perf's cache and through Fetch. Failing those it takes
// the debug file, which has names but no code. With no ID, it trusts the path.
//
// The result's Path is the path asked for, wherever the file was found.
func (o *Options) Binary(path string, id addr.BuildID) (*elffile.File, error) {
	f, err := o.Open(path)
	if err == nil {
		if id == "" || sameBuild(f.BuildID(), id) {
			return f, nil
		}
		err = fmt.Errorf("%s is another build (%s, not %s)", path, describe(f.BuildID()), id.Short())
		f.Close()
	}
	if id == "" {
		return nil, err
	}
	check := func(f *elffile.File) error {
		if !sameBuild(f.BuildID(), id) {
			return errUnwanted
		}
		return nil
	}
	f = o.first(append(append(o.byBuildID(id, ""), o.inDebugDirs(path)...), perfCache(id)...), check)
	if f == nil {
		f = o.fetch(id, Executable)
	}
	if f == nil {
		f = o.first(o.byBuildID(id, ".debug"), check)
	}
	if f == nil {
		f = o.underAnyName(id)
	}
	if f == nil {
		f = o.fetch(id, DebugInfo)
	}
	if f == nil {
		return nil, fmt.Errorf("%w; no file with build ID %s was found: try --sysroot, --debug-dir or DEBUGINFOD_URLS", err, id)
	}
	f.Path = path
	return f, nil
}

// sameBuild compares a file's ID with a recorded one. The kernel and perf keep
// 20 bytes at most, and older ones pad a shorter ID with zeros.
func sameBuild(have, recorded addr.BuildID) bool {
	const kept = 20
	if have != "" && len(recorded) == kept {
		have = (have + addr.BuildID(make([]byte, kept)))[:kept]
	}
	return have == recorded
}

// perfCache returns where `perf record` keeps a copy of each file that it saw.
func perfCache(id addr.BuildID) []rootedPath {
	dir := os.Getenv("PERF_BUILDID_DIR")
	if home := os.Getenv("HOME"); dir == "" && home != "" {
		dir = filepath.Join(home, ".debug")
	}
	// Under `sudo -E` it is another user's, who could have put anything there.
	info, err := os.Stat(dir)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || len(id) < 2 {
		return nil
	}
	entry := rootedPath{"", dir}.join(".build-id", id.String()[:2], id.String()[2:])
	return []rootedPath{entry.join("elf"), entry.join("vdso")}
}

func describe(id addr.BuildID) string {
	if id == "" {
		return "no build ID"
	}
	return "build ID " + id.Short()
}
