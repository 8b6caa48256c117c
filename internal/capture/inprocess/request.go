package inprocess

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/gotab"
)

// Request says what is recorded besides probes. The zero value is nothing.
type Request struct {
	Calls, Loader bool
	// Object, unless empty, names the libraries whose calls are recorded besides the executable's.
	Object string
	// Only and Skip are globs for the functions whose calls are recorded. Skip wins.
	Only, Skip []string
	// MaxDepth, if positive, keeps that many levels of the calls that remain.
	MaxDepth int
	// Omit has bits of layout.Settings.Omit, for tests.
	Omit uint8
}

// Wanted reports whether there is anything to record.
func (r *Request) Wanted() bool { return r.Calls || r.Loader }

// String gives the request as its flags.
func (r *Request) String() string {
	var flags []string
	if r.Loader {
		flags = append(flags, "--loader")
	}
	if r.Calls {
		flags = append(flags, "--calls")
	}
	for _, glob := range r.Only {
		flags = append(flags, "--only="+glob)
	}
	for _, glob := range r.Skip {
		flags = append(flags, "--skip="+glob)
	}
	if r.MaxDepth > 0 {
		flags = append(flags, fmt.Sprint("--max-depth=", r.MaxDepth))
	}
	return strings.Join(flags, " ")
}

// wants reports whether the calls of a function are recorded.
func (r *Request) wants(function string) bool {
	matches := func(glob string) bool { return text.Match(glob, function) }
	return (len(r.Only) == 0 || slices.ContainsFunc(r.Only, matches)) && !slices.ContainsFunc(r.Skip, matches)
}

// wantsGo leaves out Go's runtime unless it is asked for. It switches stacks, so its calls do not nest.
func (r *Request) wantsGo(f *gotab.Func) bool {
	inRuntime := f.Asm || strings.HasPrefix(f.Name, "runtime.") || strings.HasPrefix(f.Name, "internal/runtime/")
	return r.wants(f.Name) && (!inRuntime || len(r.Only) > 0)
}

func (r *Request) filters() bool { return len(r.Only)+len(r.Skip) > 0 }
