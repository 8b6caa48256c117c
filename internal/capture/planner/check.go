package planner

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/locate"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Image is the objects of a process at the start, in load order.
type Image struct {
	// PID is 0 for the files of every process.
	PID     int32
	Objects []proc.Object
	// Where names the objects in a message, as in "./srv or its libraries".
	Where string
	// Copied, unless nil, returns the files of which a running process has only a copy of the code.
	Copied func() []proc.Object
}

// Predict returns the image of a command that has yet to run. name is the
// command as it was typed, and path its file.
func (pl *Planner) Predict(name, path string) (Image, error) {
	executable := loader.Executable(path)
	if executable != path {
		name = fmt.Sprintf("%s (which runs %s)", executable, name)
	}
	predicted, err := loader.Predict(executable, os.Getenv)
	if err != nil {
		return Image{}, err
	}
	image := Image{Where: name}
	paths := append([]string{predicted.Executable}, predicted.Libraries...)
	if predicted.Loader != "" {
		paths = append(paths, predicted.Loader)
		image.Where += " or its libraries"
	}
	if len(predicted.Missing) > 0 {
		image.Where += " (not found: " + strings.Join(predicted.Missing, ", ") + ")"
	}
	for i, path := range paths {
		o, err := pl.objectAt(path)
		if err != nil {
			return Image{}, err
		}
		o.Main, o.Loader = i == 0, path == predicted.Loader
		image.Objects = append(image.Objects, o)
	}
	return image, nil
}

// Everything returns the image for probes with no one process: the installed
// libraries that they name, and with running whatever any process has mapped.
func (pl *Planner) Everything(running bool) (Image, error) {
	pl.everything = true
	var image Image
	seen := map[string]bool{}
	add := func(o proc.Object) {
		if grow.Add(&seen, o.Handle) {
			image.Objects = append(image.Objects, proc.Object{Mapping: o.Mapping})
		}
	}
	for _, p := range pl.Probes {
		if p.Object == "" {
			return image, fmt.Errorf("with no command or process, %q needs an object\n  give one with -x FILE, or write FILE:%s",
				p.Text, p.Location.Name)
		}
		known := running || strings.Contains(p.Object, "/") || p.Object == "*"
		for _, path := range loader.Installed(p.Object) {
			if o, err := pl.objectAt(path); err == nil && pl.IsNative(&o) {
				add(o)
				known = true
			}
		}
		if !known {
			return image, fmt.Errorf("%s is neither a file nor an installed library\n  give its path, or a command or -p PID that loads it", p.Object)
		}
	}
	if !running {
		return image, nil
	}
	for p := range proc.Each {
		objects, _ := p.Objects(pl.Files) // One that cannot be read is passed over.
		for _, o := range objects {
			if !seen[o.Handle] && pl.IsNative(&o) {
				add(o)
			}
		}
	}
	return image, nil
}

func (pl *Planner) objectAt(path string) (proc.Object, error) {
	handle, err := pl.Files.Open(path)
	return proc.Object{Mapping: event.Mapping{Path: loader.RealPath(path), Handle: handle}}, err
}

// Check plans every probe in the images, and returns the first error. A probe
// whose object may be loaded later need not be found.
func (pl *Planner) Check(images []Image) error {
	pl.warnOfFiles()
	pl.Resolve.ResumesFaults = slices.ContainsFunc(images, func(image Image) bool { return pl.resumesFaults(image.Objects) })
	pl.paths, pl.misses = map[int]*pathObject{}, map[int]error{}
	for probe, p := range pl.Probes {
		if err := pl.settlePath(probe, images); err != nil {
			return err
		}
		var found, searched []*File
		var where []string
		var failures []failure
		for _, image := range images {
			objects := image.Objects
			if named := pl.paths[probe]; named != nil && named.file != nil {
				objects = append(slices.Clone(objects), named.file.Object)
			}
			in, notIn, failed := pl.find(probe, objects)
			if image.Copied != nil && (len(in) == 0 || !objects[0].Main || pl.paths[probe] != nil) {
				if copied, _, _ := pl.find(probe, image.Copied()); len(copied) > 0 {
					return p.Blame(fmt.Errorf("pid %d runs a copy of the code of %s, such as one on huge pages, where probes cannot fire\n"+
						"  start the program without the option that moves its code", image.PID, copied[0].Object.Path))
				}
			}
			failures = append(failures, failed...)
			found, searched, where = append(found, in...), append(searched, notIn...), append(where, image.Where)
		}
		switch {
		case len(failures) > 0 && (len(found) == 0 || p.Object == ""):
			return failures[0].err
		case len(found) > 0: // Of several objects, some may get a warning instead.
		case p.Object == "" && p.Location.Glob && len(searched) == 0:
			return noExecutable(p)
		case p.Object == "" && p.Location.Glob:
			return notFound(p, searched[0].Object.Path, searched)
		case p.Object == "":
			return notFound(p, strings.Join(where, ", "), searched)
		case pl.misses[probe] != nil:
			return pl.misses[probe]
		case pl.meansLines(probe, images):
			return p.Blame(fmt.Errorf("'%s': %s is a function, and a probe takes one of its lines, as in '%[2]s:3'\n"+
				"  `sonde lines` lists them; for a library that is loaded later, write '%[2]s.so:*'", p.Text, p.Object))
		case p.Object == pl.Object && p.Object != "*" && pl.paths[probe] == nil && len(loader.Installed(p.Object)) == 0:
			return fmt.Errorf("-x %s is not a file, nor a library that is loaded or installed\n  give its path; for a library loaded later, write '%[1]s:%s'",
				p.Object, p.Location.Name)
		}
	}
	return nil
}

// meansLines reports whether a probe NAME:*, which matches no object so far, is
// perf's spelling of every line of a function.
func (pl *Planner) meansLines(probe int, images []Image) bool {
	p := pl.Probes[probe]
	function, err := spec.Parse(p.Object + "()")
	if err != nil || p.Location.Name != "*" || function.Location.Glob || pl.paths[probe] != nil || len(loader.Installed(p.Object)) > 0 {
		return false
	}
	if _, err := exec.LookPath(p.Object); err == nil { // A child may run it.
		return false
	}
	for _, image := range images {
		for i := range image.Objects {
			if f, err := pl.Open(&image.Objects[i]); err == nil {
				if _, err := f.resolver.Plan(function, pl.Resolve); !errors.Is(err, resolve.ErrNotFound) {
					return true
				}
			}
		}
	}
	return false
}

func noExecutable(p *spec.Probe) error {
	return p.Blame(fmt.Errorf("'%s' means the executable, which cannot be read or is not a 64-bit program\n  to probe a library, write LIBRARY:%[1]s", p.Text))
}

// settlePath finds the file of a probe that gives a path. A process's own file
// at that path comes first: it may be an older version, or in a container.
func (pl *Planner) settlePath(probe int, images []Image) error {
	p := pl.Probes[probe]
	var objects []proc.Object
	for _, image := range images {
		objects = append(objects, image.Objects...)
	}
	if p.Object == "" && p.Location.Kind == spec.AtOffset && len(objects) > 0 {
		if !objects[0].Main {
			return noExecutable(p)
		}
		// An offset means nothing in the next program that the process runs.
		f, err := pl.Open(&objects[0])
		pl.paths[probe] = &pathObject{file: f}
		return err
	}
	if !strings.Contains(p.Object, "/") {
		return nil
	}
	named := &pathObject{path: loader.RealPath(p.Object)}
	pl.paths[probe] = named
	if images[0].PID != 0 && slices.ContainsFunc(objects, func(o proc.Object) bool { return o.Path == named.path && (o.Deleted || o.Root != "") }) {
		return nil
	}
	o, err := pl.objectAt(p.Object)
	if len(objects) > 0 && images[0].PID != 0 && objects[0].Root != "" {
		if inside, insideErr := locate.OpenIn(objects[0].Root, p.Object); insideErr == nil {
			defer inside.Close()
			o.Handle, err = pl.Files.Open(fmt.Sprintf("/proc/self/fd/%d", inside.Fd()))
			o.Root = objects[0].Root
		}
	}
	if err != nil {
		return p.Blame(err)
	}
	named.file, err = pl.Open(&o)
	return err
}

// Plans returns the plan of each file that is probed at the start. It notes the
// probes that wait for an object.
func (pl *Planner) Plans(images []Image) []*plan.Plan {
	var all []Choice
	placed := map[int]bool{}
	for _, image := range images {
		choices := pl.ChooseAhead(image.Objects)
		pl.NoteReplaced(image.PID, choices, image.Objects)
		for _, c := range choices {
			for _, probe := range c.Probes {
				placed[probe] = true
			}
			if !slices.ContainsFunc(all, func(seen Choice) bool { return seen.File == c.File && slices.Equal(seen.Probes, c.Probes) }) {
				all = append(all, c)
			}
		}
	}
	for probe, p := range pl.Probes {
		if !placed[probe] {
			pl.Say(fmt.Sprintf("note: '%s' is in no object that is there at the start; it waits for one to be loaded", p.Text))
		}
	}
	var plans []*plan.Plan
	for _, c := range all {
		p := c.Plan()
		pl.sayNotes(p.Notes)
		plans = append(plans, p)
	}
	return plans
}
