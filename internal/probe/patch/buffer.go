package patch

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// target is an address in the file, or a label in the trampolines' area.
type target struct {
	at      addr.Linked // the number of the label, if it is one
	isLabel bool
}

func inFile(a addr.Linked) target { return target{at: a} }

// fixupKind is an encoding of a distance.
type fixupKind int8

// fixup is a field that depends on where the area lies.
type fixup struct {
	to     addr.Linked
	offset uint32
	toArea bool // to is a label, and once assembled an offset in the area
	kind   fixupKind
}

// buffer collects machine code.
type buffer struct {
	code   []byte
	fixups []fixup
}

func (b *buffer) text(code string)   { b.code = append(b.code, code...) }
func (b *buffer) bytes(code ...byte) { b.code = append(b.code, code...) }
func (b *buffer) word(w uint32)      { b.code = binary.LittleEndian.AppendUint32(b.code, w) }

// refer adds four bytes that linking completes.
func (b *buffer) refer(w uint32, kind fixupKind, to target) {
	b.fixups = append(b.fixups, fixup{to.at, uint32(len(b.code)), to.isLabel, kind})
	b.word(w)
}
