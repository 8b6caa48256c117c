package locate

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// Debug returns a binary's separate debug file, or nil. It looks by build ID,
// then by debug link, then under any name, then through Fetch.
func (o *Options) Debug(bin *elffile.File) *elffile.File {
	id := bin.BuildID()
	f := o.first(o.byBuildID(id, ".debug"), func(f *elffile.File) error {
		if f.BuildID() != id {
			return otherBuild(f, bin, id)
		}
		return useful(f)
	})
	if name, crc, ok := bin.DebugLink(); ok && f == nil {
		f = o.first(o.linkPlaces(bin, filepath.Base(name)), func(f *elffile.File) error {
			switch {
			case bin.Info != nil && os.SameFile(f.Info, bin.Info):
				return errUnwanted // A debug link may hold the binary's own name.
			case crc32.ChecksumIEEE(f.Bytes()) != crc:
				return stale(f, bin, "its checksum is not the one in the debug link")
			case f.BuildID() != id && id != "" && f.BuildID() != "":
				return otherBuild(f, bin, id)
			}
			return useful(f)
		})
	}
	if f == nil {
		f = o.underAnyName(id)
	}
	if f == nil {
		f = o.fetch(id, DebugInfo)
	}
	return f
}

// underAnyName looks through the user's own debug folders, but not below them,
// for a file with a build ID and DWARF.
func (o *Options) underAnyName(id addr.BuildID) *elffile.File {
	const maxFiles = 1000 // in each folder
	if id == "" {
		return nil
	}
	var places []rootedPath
	for _, dir := range o.DebugDirs {
		entries, _ := os.ReadDir(dir) // One that cannot be listed has nothing to offer.
		for _, entry := range entries[:min(len(entries), maxFiles)] {
			places = append(places, rootedPath{"", filepath.Join(dir, entry.Name())})
		}
	}
	return new(Options).first(places, func(f *elffile.File) error { // It has no notes: most files are something else.
		if !sameBuild(f.BuildID(), id) || !f.HasDWARF() {
			return errUnwanted
		}
		return nil
	})
}

// useful accepts a debug file that has DWARF or symbols.
func useful(f *elffile.File) error {
	if f.HasDWARF() || f.HasSymtab() {
		return nil
	}
	return cmp.Or(f.Damage(), errUnwanted)
}

func otherBuild(f, owner *elffile.File, want addr.BuildID) error {
	return stale(f, owner, fmt.Sprintf("it has %s, not %s", describe(f.BuildID()), want.Short()))
}

func stale(f, owner *elffile.File, why string) error {
	return fmt.Errorf("ignoring stale %s, which does not match %s: %s", f.Path, owner.Path, why)
}

// linkPlaces returns where a debug link's file may be.
func (o *Options) linkPlaces(bin *elffile.File, name string) []rootedPath {
	places := o.inDebugDirs(name)
	for _, dir := range o.folders(bin) {
		places = append(places, dir.join(name), dir.join(".debug", name))
		for _, debugDir := range o.debugDirs() {
			// With /usr merged, a library's debug file may be listed under either name.
			places = append(places, debugDir.join(dir.path, name), debugDir.join(strings.TrimPrefix(dir.path, "/usr"), name))
		}
	}
	return places
}

// folders returns the folder that a file is in once links are followed, and the
// one that its path names. If it was named from outside the root but lies inside,
// they include its folder as seen from the root.
func (o *Options) folders(f *elffile.File) []rootedPath {
	p := o.placeOf(f)
	named := filepath.Join("/", p.path)
	if abs, err := filepath.Abs(p.path); err == nil && p.root == "" {
		named = abs
	}
	resolved := realPath(p.root, p.path)
	dirs := []rootedPath{{p.root, filepath.Dir(resolved)}, {p.root, filepath.Dir(named)}}
	if root := o.inRoot("").root; p.root != root {
		if inside, ok := strings.CutPrefix(resolved, realPath("", root)+"/"); ok {
			dirs = append(dirs, rootedPath{root, filepath.Dir("/" + inside)})
		}
	}
	return dirs
}

// placeOf tells whether an open file's path is under the root or outside it.
func (o *Options) placeOf(f *elffile.File) rootedPath {
	if info, err := os.Stat(f.Path); err == nil && f.Info != nil && os.SameFile(info, f.Info) && !o.holds(f) {
		return rootedPath{"", f.Path}
	}
	return o.inRoot(f.Path)
}

// holds reports whether f is the file at its path under the root.
func (o *Options) holds(f *elffile.File) bool {
	p := o.inRoot(f.Path)
	if p.root == "" {
		return false
	}
	handle, _, err := resolveIn(p.root, p.path)
	if err != nil {
		return false
	}
	defer handle.Close()
	info, err := handle.Stat()
	return err == nil && os.SameFile(info, f.Info)
}

// Alt returns the file in which dwz put a part of a debug file's contents, or
// nil if there is none or it cannot be found.
func (o *Options) Alt(debug *elffile.File) *elffile.File {
	path, id, ok := debug.AltLink()
	if !ok {
		return nil
	}
	places := o.byBuildID(id, ".debug")
	if filepath.IsAbs(path) {
		places = append(places, o.inRoot(path))
	}
	if _, rest, ok := strings.Cut(path, "/.dwz/"); ok {
		for _, dir := range o.debugDirs() {
			places = append(places, dir.join(".dwz", filepath.Join("/", rest)))
		}
	}
	for _, dir := range o.folders(debug) {
		places = append(places, dir.join(path), dir.join(filepath.Base(path)))
	}
	f := o.first(append(places, o.inDebugDirs(path)...), func(f *elffile.File) error {
		if id == "" || f.BuildID() != id && f.SupID() != id {
			return otherBuild(f, debug, id)
		}
		return nil
	})
	if f == nil {
		f = o.fetch(id, DebugInfo)
	}
	if f == nil {
		o.note("%s keeps some names and types in %s (%s), which was not found; install it, or name its folder with --debug-dir",
			debug.Path, path, describe(id))
	}
	return f
}

// DWP returns the package of a binary's split DWARF, or nil. A package has no
// ID of its own: the caller looks each unit up by the unit's ID.
func (o *Options) DWP(bin *elffile.File) *elffile.File {
	p := o.placeOf(bin)
	places := []rootedPath{{p.root, p.path + ".dwp"}, {p.root, realPath(p.root, p.path) + ".dwp"}}
	places = append(append(places, o.inDebugDirs(p.path+".dwp")...), o.byBuildID(bin.BuildID(), ".dwp")...)
	return o.first(places, func(f *elffile.File) error {
		if f.Section(".debug_cu_index") == nil {
			return fmt.Errorf("ignoring %s, which has no index of units", f.Path)
		}
		return nil
	})
}

// DWO returns the split DWARF of one unit, or nil. The unit gives the folder
// and the name, and matches checks the unit's ID.
func (o *Options) DWO(bin *elffile.File, compDir, name string, matches func(*elffile.File) bool) *elffile.File {
	built := name
	if !filepath.IsAbs(name) {
		built = filepath.Join(compDir, name)
	}
	places := []rootedPath{o.inRoot(built)}
	for _, dir := range append(o.folders(bin), o.userDirs()...) {
		// Rooting the name keeps its ".." from leading out of a folder of the user's.
		places = append(places, dir.join(filepath.Join("/", name)), dir.join(filepath.Base(name)))
	}
	seen := false
	f := o.first(places, func(f *elffile.File) error {
		if seen = true; !matches(f) {
			return stale(f, bin, "its unit has another ID")
		}
		return nil
	})
	if !seen {
		o.note("%s keeps inlined calls and variables in %s, which was not found; put it or a .dwp file beside the binary, or name its folder with --debug-dir",
			bin.Path, built)
	}
	return f
}
