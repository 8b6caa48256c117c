package gotab

import (
	"bytes"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// GoroutineID returns the offset of goid in runtime.g. Releases move it, so it
// is read from the description of that type which the runtime keeps for itself,
// and which stripping leaves in place.
func (t *Table) GoroutineID() (offset int64, ok bool) { return t.goroutineID() }

func (t *Table) findGoroutineID() (offset int64, ok bool) {
	const maxTries = 16
	tries := 0
	// The search leaves out the name's first byte, since zeros are everywhere.
	for name := range occurrences(t.file, fieldName("stackguard0")[1:], 0) {
		for field := range pointersTo(t.file, name-1, 0) {
			if offset, ok = t.goidFrom(field); ok {
				return offset, true
			}
		}
		if tries++; tries == maxTries {
			break
		}
	}
	return 0, false
}

// fieldName encodes an unexported name as internal/abi.Name does.
func fieldName(name string) []byte { return append([]byte{0, byte(len(name))}, name...) }

// goidFrom searches the fields that follow stackguard0. Each is an
// internal/abi.StructField: a name, a type and an offset.
func (t *Table) goidFrom(field addr.Linked) (int64, bool) {
	const maxFields, maxOffset = 64, 1024
	size := addr.Linked(t.file.AddrSize)
	// The stack's two bounds come first. Go 1.18 doubles each offset, to make room for a flag.
	guard, _ := t.file.Pointer(field + 2*size)
	scale := guard / (2 * size)
	if guard != 2*size && guard != 4*size {
		return 0, false
	}
	for range maxFields {
		field += 3 * size
		if name, _ := t.file.Pointer(field); bytes.HasPrefix(t.file.At(name), fieldName("goid")) {
			offset, _ := t.file.Pointer(field + 2*size)
			return int64(offset / scale), guard < offset && offset < maxOffset
		}
	}
	return 0, false
}
