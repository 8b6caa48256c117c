// Package rewrite_test writes copies of programs with every site patched, and
// checks that they behave as the originals do.
package rewrite_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// target is a file to patch.
type target struct {
	*patch.File
	t      testing.TB
	module *module.Module
}

func open(t testing.TB, path string) *target {
	t.Helper()
	m, err := module.Open(path, nil)
	testprog.Check(t, err)
	t.Cleanup(func() { m.Close() })
	f, err := patch.Open(m)
	testprog.Check(t, err)
	return &target{f, t, m}
}

const pageSize = 0x10000 // the largest

// write saves a copy of the file with the layout in a new segment. Every hook is
// the given code, which needs no relocation and lies in the header's place.
func (f *target) write(path string, layout *patch.Layout, hook []byte) (area addr.Linked) {
	f.t.Helper()
	bin, le := f.module.ELF(), binary.LittleEndian
	data := slices.Clone(bin.Bytes())
	for _, s := range bin.Segments {
		if s.Type == elf.PT_LOAD {
			area = max(area, (s.Addr+addr.Linked(s.MemSize)+2*pageSize)&^(pageSize-1))
		}
	}
	code, writes, err := layout.Link(area)
	testprog.Check(f.t, err)
	var end addr.Linked
	for _, w := range writes {
		offset, _ := bin.Offset(w.At)
		if w.At < end || !bytes.Equal(data[offset:][:len(w.New)], w.Old) {
			f.t.Fatalf("the write at %#x overlaps another, or has the wrong old bytes", w.At)
		}
		copy(data[offset:], w.New)
		end = w.At + addr.Linked(len(w.New))
	}
	if copy(code[:patch.HeaderSize], hook) < len(hook) {
		f.t.Fatal("the hook is too long")
	}
	callHeader(bin.Arch, code)

	headers := make([]elf.Prog64, le.Uint16(data[56:]))
	table := data[le.Uint64(data[32:]):]
	_, err = binary.Decode(table, le, headers)
	testprog.Check(f.t, err)
	note := slices.IndexFunc(headers, func(h elf.Prog64) bool { return h.Type == uint32(elf.PT_NOTE) })
	if note < 0 {
		f.t.Fatalf("%s has no note whose header could describe the trampolines", bin.Path)
	}
	offset, size := uint64(len(data)+pageSize-1)&^(pageSize-1), uint64(len(code))
	_, err = binary.Encode(table, le, append(slices.Delete(headers, note, note+1), elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Align: 0x1000,
		Off: offset, Vaddr: uint64(area), Paddr: uint64(area), Filesz: size, Memsz: size,
	}))
	testprog.Check(f.t, err)
	saveProgram(f.t, path, slices.Concat(data, make([]byte, int(offset)-len(data)), code))
	return area
}

// saveProgram keeps a child that another test forks meanwhile from holding the file open for writing.
func saveProgram(t testing.TB, path string, data []byte) {
	t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	testprog.Check(t, os.WriteFile(path, data, 0o700))
}

// decline starts an amd64 hook. Only system calls run it: mov $1,%ecx.
const (
	decline     = "\xb9\x01\x00\x00\x00"
	declineSize = len(decline)
)

// callHeader turns the calls through the header's words, which only a loader
// could fill, into calls of the header itself.
func callHeader(arch addr.Arch, code []byte) {
	le := binary.LittleEndian
	for i := patch.HeaderSize; i+12 <= len(code); i++ {
		switch {
		case arch == addr.ARM64:
			if i%4 == 0 && le.Uint32(code[i:])&0xffffc3ff == 0xf9400210 && le.Uint64(code[i+4:]) == 0x14000003_d63f0200 {
				le.PutUint32(code[i:], 0xd503201f) // nop for the ldr in: adrp x16; ldr x16; blr x16; b
			}
		case code[i] == 0xff && code[i+1] == 0x15 && string(code[i+6:i+9]) == "\x0f\x1f\x80" && le.Uint32(code[i+2:])+uint32(i+6) < patch.HeaderSize:
			entry := declineSize
			if bytes.Contains(code[i+13:min(len(code), i+25)], []byte("\xe3\x02\xeb\x05")) {
				entry = 0
			}
			copy(code[i:], "\x90\xe8")
			le.PutUint32(code[i+2:], uint32(entry-(i+6)))
		}
	}
}
