package resolve

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// refusal says why one place cannot be probed, while others may be.
type refusal string

func (r refusal) Error() string { return string(r) }

const noReturnWhenInlined refusal = "an inlined copy has no return"

// copies counts inlined copies. One can start in several places.
func copies(places []locspec.Place) string {
	type call struct {
		die    debuginfo.DIE // none in a stripped Go program
		caller string
		line   int
	}
	distinct := map[call]bool{}
	for _, at := range places {
		if at.Form == locspec.Inlined {
			distinct[call{at.Function, at.Schema.InlinedIn, at.Schema.CallLine}] = true
		}
	}
	if len(distinct) == 1 {
		return "1 copy"
	}
	return fmt.Sprintf("%d copies", len(distinct))
}

func onlyInlined(p *spec.Probe, places []locspec.Place) error {
	message := fmt.Sprintf("%s exists only inlined (%s), so it has no return to probe", p.Location.Name, copies(places))
	if call := places[len(places)-1].Schema; call.CallLine > 0 {
		message += fmt.Sprintf("; try the line after a call: %s:%d", path.Base(call.CallFile), call.CallLine+1)
	}
	return errors.New(message)
}

// NotFound returns the error for a probe whose location none of the searched
// modules has. where names them, as in "./srv or its libraries".
func NotFound(p *spec.Probe, where string, searched []*module.Module) error {
	l := &p.Location
	lines := []string{fmt.Sprintf("no %s in %s", describe(l), where)}
	var near []string
	for i, m := range searched {
		r := New(m)
		// A module that cannot be read has no advice to give.
		_ = r.use(func() error {
			if i == 0 && l.File == "" && r.finder.Discarded(l.Name) {
				lines = append(lines, "it was compiled, but has no code: the linker discarded it or folded it into another, or it was optimized away")
			} else {
				near = r.finder.Suggest(p)
			}
			return nil
		})
		if len(near) > 0 || len(lines) > 1 {
			break
		}
	}
	near = slices.DeleteFunc(near, func(name string) bool { return name == l.Name }) // It has no lines, as said below.
	if len(near) > 0 {
		lines = append(lines, "did you mean: "+strings.Join(slices.Compact(near), ", "))
	}
	if len(searched) > 0 && l.Kind != spec.AtUSDT {
		lines = append(lines, lacks(searched[0], l)...)
	}
	if p.Object == "" && strings.HasSuffix(where, "libraries") || p.Object == "" && strings.HasPrefix(where, "pid ") {
		lines = append(lines, fmt.Sprintf("for a library loaded later, write '*:%s'", p.Text[l.Start:l.End]))
	}
	return p.Blame(errors.New(strings.Join(lines, "\n  ")))
}

func describe(l *spec.Location) string {
	what := "function"
	switch {
	case l.Kind == spec.AtUSDT:
		what = "USDT probe"
		if l.Provider != "" {
			return fmt.Sprintf("%s %q", what, l.Provider+":"+l.Name)
		}
	case l.Kind == spec.AtLine && l.File == "":
		what = "source file or function"
	}
	if l.Glob {
		what += " matches"
	}
	if l.File != "" {
		return fmt.Sprintf("%s %q from %s", what, l.Name, l.File)
	}
	return fmt.Sprintf("%s %q", what, l.Name)
}

// lacks says what a module would need for the location to be found in it.
func lacks(m *module.Module, l *spec.Location) []string {
	if m.DWARF() != nil || m.GoTable() != nil {
		return nil
	}
	name := path.Base(m.Path())
	id := ""
	if m.BuildID() != "" {
		id = fmt.Sprintf(" (build ID %s)", m.BuildID().Short())
	}
	switch {
	case l.Kind == spec.AtLine || l.File != "":
		return []string{name + " has no debug information" + id + ", so its lines are unknown; install its debug file, or build with -g"}
	case !m.ELF().HasSymtab():
		return []string{name + " is stripped" + id + ", so only its exported functions are known; install its debug file"}
	}
	return nil
}
