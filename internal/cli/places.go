package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// placeFlags are shared by the commands that ask about a location in a target.
type placeFlags struct {
	PID   int32      `short:"p" name:"pid" help:"Look in a running process instead of a file." placeholder:"PID"`
	JSON  bool       `name:"json" help:"Print a JSON object on each line."`
	Debug debugFlags `embed:""`
	Args  []string   `arg:"" optional:"" name:"file-and-location" help:"An ELF file (not with -p), then a location as in a probe."`
}

// open opens the target, and returns the location as typed, which may be empty.
func (f *placeFlags) open(env *env) (t *target, location string, err error) {
	args, file := f.Args, ""
	if f.PID == 0 {
		if len(args) == 0 {
			return nil, "", usageError{errors.New("name an ELF file, or a process with -p")}
		}
		file, args = args[0], args[1:]
	}
	if len(args) > 1 {
		return nil, "", usageError{fmt.Errorf("unexpected argument %q; put a glob or a name with spaces in quotes", args[1])}
	}
	if len(args) == 1 {
		location = args[0]
	}
	t, err = openTarget(env, &f.Debug, file, f.PID)
	return t, location, err
}

// openAt is open for a command that cannot do without a location.
func (f *placeFlags) openAt(env *env) (*target, *spec.Probe, error) {
	t, location, err := f.open(env)
	if err != nil {
		return nil, nil, err
	}
	p, err := parseLocation(location)
	if err != nil {
		t.close()
		return nil, nil, err
	}
	return t, p, nil
}

func parseLocation(location string) (*spec.Probe, error) {
	if location == "" {
		return nil, usageError{errors.New("name a location: a function, or FILE:LINE")}
	}
	p, err := spec.Parse(location)
	if err != nil {
		return nil, usageError{err}
	}
	return p, nil
}

// askFirst asks each module that a probe may mean, until one has its location.
func askFirst[T any](t *target, p *spec.Probe, ask func(*resolve.Resolver, *spec.Probe) (T, error)) (m *module.Module, answer T, err error) {
	modules := t.named(p.Object)
	if len(modules) == 0 {
		return nil, answer, fmt.Errorf("no object %q in %s", p.Object, t.where)
	}
	for _, m := range modules {
		if answer, err = ask(resolve.New(m), p); !errors.Is(err, resolve.ErrNotFound) {
			return m, answer, err
		}
	}
	return nil, answer, resolve.NotFound(p, t.where, modules)
}

// describePlace names a place, as in "clamp srv.c:8, inlined in handle srv.c:22".
func describePlace(s *event.Schema) string {
	return strings.TrimSpace(cmp.Or(s.Function, s.Name) + " " + sourceOf(s))
}

// sourceOf says where in the source a place is, or gives "" if that is unknown.
func sourceOf(s *event.Schema) string {
	source := fileAndLine(s.File, s.Line)
	if s.InlinedIn != "" {
		source += ", inlined in " + s.InlinedIn
	}
	if s.CallFile != "" {
		source += " " + fileAndLine(s.CallFile, s.CallLine)
	}
	return source
}

func fileAndLine(file string, line int) string {
	switch {
	case file == "":
		return ""
	case line == 0:
		return path.Base(file)
	}
	return fmt.Sprintf("%s:%d", path.Base(file), line)
}

// placeJSON has the keys that describe a place in every command's JSON.
type placeJSON struct {
	Function  string `json:"function,omitempty"`
	Object    string `json:"object"`
	Offset    string `json:"offset,omitempty"`
	File      string `json:"file,omitempty"`
	Line      int    `json:"line,omitempty"`
	InlinedIn string `json:"inlined_in,omitempty"`
	CallFile  string `json:"call_file,omitempty"`
	CallLine  int    `json:"call_line,omitempty"`
}

func newPlaceJSON(s *event.Schema) placeJSON {
	return placeJSON{s.Function, s.Object, fmt.Sprintf("%#x", s.Offset), s.File, s.Line, s.InlinedIn, s.CallFile, s.CallLine}
}
