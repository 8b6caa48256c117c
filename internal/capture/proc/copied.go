package proc

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// CopiedObjects returns the files whose code the process has replaced, all of
// it, by a copy in other memory, as for huge pages. They are not among its objects:
// only their data is still mapped, next to the copy.
func (p *Process) CopiedObjects(files *Files, objects []Object) (copied []Object) {
	isCopy := func(m event.Mapping) bool { return m.Perms&event.Executable != 0 && m.Handle == "" }
	maps, _, _ := p.Snapshot(files, Options{Data: true}) // What cannot be read has been reported for objects.
	hasMain := slices.ContainsFunc(objects, func(o Object) bool { return o.Main })
	for i := 0; i+1 < len(maps); i++ {
		after := maps[i+1]
		known := func(o Object) bool { return o.Handle == after.Handle }
		if isCopy(maps[i]) && IsObject(&after) && maps[i].End == after.Start && after.Offset > 0 &&
			!slices.ContainsFunc(objects, known) && !slices.ContainsFunc(copied, known) {
			// An executable lies below its libraries.
			copied = append(copied, Object{Mapping: after, Main: !hasMain && len(copied) == 0})
		}
	}
	return copied
}
