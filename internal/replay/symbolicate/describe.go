package symbolicate

import (
	"debug/elf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// Describe returns the object behind a mapping in both the forms that other
// tools' formats want: whole, as a loader reports it, and its executable segments,
// as the kernel does. It returns nothing if the file is not found, and no
// segments if only its debug file is.
func (r *Resolver) Describe(m *event.Mapping) (whole *event.Mapping, code []event.Mapping) {
	found := r.regionOf(m)
	if found.binary == nil {
		return nil, nil
	}
	segments := found.binary.module.ELF().Segments
	object := event.Mapping{Path: m.Path, BuildID: m.BuildID, DebugLink: m.DebugLink, DebugCRC: m.DebugCRC, Perms: event.Readable | event.Executable}
	for _, s := range segments {
		if s.Type != elf.PT_LOAD {
			continue
		}
		part, lead := object, uint64(s.Addr)%smallestPage
		part.Start, part.End = addr.Runtime(found.bias+uint64(s.Addr)-lead), addr.Runtime(found.bias+uint64(s.Addr)+s.MemSize)
		if whole == nil {
			whole = new(part)
			whole.WholeObject, whole.Bias = true, addr.Runtime(found.bias)
		}
		whole.End = max(whole.End, part.End)
		if part.Offset = s.Offset - addr.Offset(lead); s.Flags&elf.PF_X != 0 {
			code = append(code, part)
		}
	}
	if slices.ContainsFunc(segments, lacksCode) {
		code = nil
	}
	return whole, code
}
