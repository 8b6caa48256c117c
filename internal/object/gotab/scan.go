package gotab

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// pointersTo yields the words that hold an address, in the segments that have all the flags.
func pointersTo(f *elffile.File, target addr.Linked, flags elf.ProgFlag) iter.Seq[addr.Linked] {
	word := binary.LittleEndian.AppendUint64(nil, uint64(target))[:f.AddrSize]
	if f.BigEndian {
		slices.Reverse(word)
	}
	return func(yield func(addr.Linked) bool) {
		for at := range occurrences(f, word, flags) {
			if at%addr.Linked(f.AddrSize) == 0 && !yield(at) {
				return
			}
		}
		for _, r := range f.Relocs() {
			if r.Kind == elffile.RelocRelative && addr.Linked(r.Addend) == target && !yield(r.At) {
				return
			}
		}
	}
}

// occurrences yields where some bytes are, in the segments that have all the flags.
func occurrences(f *elffile.File, pattern []byte, flags elf.ProgFlag) iter.Seq[addr.Linked] {
	return func(yield func(addr.Linked) bool) {
		budget := len(f.Bytes()) // Forged headers may all point at the same bytes, so the total is bounded.
		for s := range loaded(f, flags) {
			data := f.At(s.Addr)
			if budget -= len(data); budget < 0 {
				return
			}
			for at := 0; ; at++ {
				n := bytes.Index(data[at:], pattern)
				if n < 0 {
					break
				}
				if at += n; !yield(s.Addr + addr.Linked(at)) {
					return
				}
			}
		}
	}
}

// loaded yields the loaded segments that have all the flags, with those that hold code last.
func loaded(f *elffile.File, flags elf.ProgFlag) iter.Seq[elffile.Segment] {
	return func(yield func(elffile.Segment) bool) {
		for _, code := range []elf.ProgFlag{0, elf.PF_X} {
			for _, s := range f.Segments {
				if s.Type == elf.PT_LOAD && s.Flags&(flags|elf.PF_X) == flags|code && !yield(s) {
					return
				}
			}
		}
	}
}
