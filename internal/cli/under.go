package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/view"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// parseRoot reads the text of --under.
func parseRoot(text string) (*spec.Probe, error) {
	p, err := spec.ParseSpan(text)
	switch {
	case err != nil:
		return nil, err
	case p.End != nil || p.Location.Kind != spec.AtFunction:
		return nil, usageError{errors.New("--under takes a function, as in 'handle' or 'handle if r->id == 7'")}
	}
	if p.Cond.Contains(func(x *spec.Expr) bool {
		return x.AtExit || x.Op == spec.OpRetval || x.Op == spec.OpDuration || x.Op == spec.OpLine
	}) {
		return nil, usageError{errors.New("--under decides when a call starts, so its condition cannot use $retval, $duration, $line or @exit\n" +
			"  to find slow calls with what they did, use --tree --slower")}
	}
	return p, nil
}

// storedRoot is --under for a stored trace.
type storedRoot struct {
	probe     *spec.Probe
	condition *storedCondition // or nil
	named     cache.ByPointer[event.Schema, bool]
	found     bool
}

func newStoredRoot(text string) (r *storedRoot, err error) {
	r = &storedRoot{}
	if r.probe, err = parseRoot(text); err == nil && r.probe.Cond != nil {
		r.condition = &storedCondition{probe: r.probe, values: map[string]*view.Picker{}}
	}
	return r, err
}

func (r *storedRoot) starts(e *event.Event) bool {
	named, ok := r.named.Get(e.Schema)
	if !ok {
		l, s := &r.probe.Location, e.Schema
		named = l.Matches(s.Name) || l.Matches(s.Function) || strings.HasSuffix(s.Function, "::"+l.Name) || strings.HasSuffix(s.Function, "."+l.Name)
		named = named && (l.File == "" || strings.HasSuffix("/"+s.File, "/"+l.File)) && (r.probe.Object == "" || r.probe.Object == "*" || loader.IsNamed(filepath.Base(r.probe.Object), s.Object, ""))
		r.named.Put(s, named, 0)
	}
	r.found = r.found || named
	return named && (r.condition == nil || r.condition.holds(e))
}

// check fails if the trace turned out to have nothing that --under could apply to.
func (r *storedRoot) check(env *env) error {
	if !r.found {
		return fmt.Errorf("the trace has no call of %s with its start\n  record '%[1]s%%return', with no condition on its result", r.probe.Location.Name)
	}
	if r.condition == nil {
		return nil
	}
	return r.condition.check(env.note)
}
