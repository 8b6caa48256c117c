package inprocess

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/patch"
)

// hasCalls reports whether --calls means the functions of an object.
func (r *Request) hasCalls(o *proc.Object, m *module.Module) bool {
	d := m.Dynamic()
	// The loader can be run as the program, and then maps the executable as it does a library.
	executable := o.Main && !strings.HasPrefix(d.SOName, "ld-") || d.Interp != "" && d.SOName == ""
	return r.Calls && (executable || r.Object == "*" ||
		r.Object != "" && (loader.RealPath(r.Object) == o.Path || loader.IsNamed(r.Object, o.Path, d.SOName)))
}

// nameAt returns the name that a trace shows for the function at an address.
func nameAt(m *module.Module, at addr.Linked) string {
	frames, _ := m.Frames(nil, at) // A function without one is judged as that.
	if len(frames) == 0 {
		return ""
	}
	return strings.TrimSuffix(frames[len(frames)-1].Function, "@plt")
}

// functions returns those of a file whose calls are recorded, and how many it has.
// The C library's code for starting a program has symbols without sizes.
func (r *Request) functions(m *module.Module) (wanted []addr.Linked, all int) {
	var starts []addr.Linked
	for _, s := range m.Symbols() {
		if _, isGo := m.GoFunc(s.Addr); s.IsFunc() && s.Size > 0 && s.Addr != m.ELF().Entry && !isGo && !strings.Contains(s.Name, ".cold") {
			starts = append(starts, s.Addr)
		}
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)
	return slices.DeleteFunc(starts, func(start addr.Linked) bool { return r.filters() && !r.wants(nameAt(m, start)) }), len(starts)
}

// verdicts returns a table for layout.Object, and whether it has any function
// recorded. The runtime asks only about the first address of a function.
func (r *Request) verdicts(m *module.Module, base addr.Linked) (table []byte, matched bool) {
	var starts []addr.Linked
	for _, s := range m.Symbols() {
		if s.IsFunc() {
			starts = append(starts, s.Addr)
		}
	}
	for _, entry := range m.PLT() {
		starts = append(starts, entry.Start)
	}
	slices.Sort(starts)
	nameless := len(r.Only) == 0
	set := func(at addr.Linked, wanted bool) {
		if wanted != (len(table)/4%2 == 0) {
			table = binary.LittleEndian.AppendUint32(table, uint32(at-base))
		}
	}
	set(base, nameless)
	for _, start := range slices.Compact(starts) {
		if name := nameAt(m, start); name != "" && start >= base {
			wanted := r.wants(name)
			matched = matched || wanted
			set(start, wanted)
			set(start+1, nameless)
		}
	}
	return table, matched
}

// noteSkipped names the functions whose calls cannot be recorded.
func noteSkipped(m *module.Module, skipped []patch.Refusal, wanted int) string {
	first := skipped[0]
	return fmt.Sprintf("--calls skips %d of the %d functions of %s, such as %s: %s; --dry-run lists them",
		len(skipped), wanted, m.Path(), cmp.Or(nameAt(m, first.At), "one"), first.Reason)
}
