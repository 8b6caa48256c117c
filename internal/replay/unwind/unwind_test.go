package unwind

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/testprog"
)

const stackStart = 0x7000

func threadOf(arch addr.Arch, pc, fp uint64, words ...uint64) *event.Thread {
	t := &event.Thread{Valid: 1<<addr.MaxRegs - 1}
	t.Regs[arch.PC()], t.Regs[arch.SP()], t.Regs[arch.FP()] = pc, stackStart, fp
	for _, word := range words {
		t.Memory = binary.LittleEndian.AppendUint64(t.Memory, word)
	}
	return t
}

func TestCodeWithoutAFile(t *testing.T) {
	layout := addrspace.Layout{}.
		With(&event.Mapping{Start: 0x1000, End: 0x2000}).
		With(&event.Mapping{Start: 0x2000, End: 0x3000, Path: "/gone.so"}).
		With(&event.Mapping{Start: 0x3000, End: 0x4000, Path: "[uprobes]"})
	tests := []struct {
		name   string
		record []uint64 // the second frame record
		want   []Step
		cut    string
	}{
		{"a chain ends with zero", []uint64{0, 0x1300}, []Step{{0x1300, true}}, ""},
		{"a chain that turns back", []uint64{stackStart, 0x1300}, []Step{{0x1300, true}}, cutNoRules},
		{"a word that is no code", []uint64{0, 0x9999}, nil, cutNoRules},
		{"a file that is gone is not guessed at", []uint64{0, 0x2300}, []Step{{0x2300, true}}, cutNoFile},
		{"a return probe", []uint64{0, 0x3001}, []Step{{0x3001, true}}, cutReturnProbe},
		{"the copy ends", nil, nil, cutDeep},
	}
	for _, arch := range []addr.Arch{addr.AMD64, addr.ARM64} {
		u := New(arch, func(*event.Mapping) (*Binary, uint64) { return nil, 0 })
		for _, tt := range tests {
			got, cut := u.Walk(nil, layout, threadOf(arch, 0x1100, stackStart, append([]uint64{stackStart + 16, 0x1200}, tt.record...)...))
			if want := append([]Step{{0x1100, false}, {0x1200, true}}, tt.want...); !slices.Equal(got, want) || cut != tt.cut {
				t.Errorf("%v, %s: got %v, cut %q; want %v, cut %q", arch, tt.name, got, cut, want, tt.cut)
			}
		}
	}
}

// On arm64 the return address is in a register until the prologue saves it.
func TestARM64(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"a.s": `
	.text
	.globl _start
_start:	.cfi_startproc
	.cfi_undefined x30
	bl outer
	nop
	.cfi_endproc
outer:	.cfi_startproc
	hint #25
	.cfi_negate_ra_state
	stp x29, x30, [sp, #-32]!
	.cfi_def_cfa_offset 32
	.cfi_offset x29, -32
	.cfi_offset x30, -24
	bl leaf
	nop
	.cfi_endproc
leaf:	.cfi_startproc
	ret
	.cfi_endproc
`})
	m, err := module.Open(d.Build("a", "clang-19 --target=aarch64-linux-gnu -nostdlib -static -fuse-ld=lld a.s"), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	entry := uint64(m.ELF().Entry)
	u := New(addr.ARM64, func(*event.Mapping) (*Binary, uint64) { return NewBinary(m), 0 })
	const signature = 0x2a << 48
	thread := threadOf(addr.ARM64, entry+24, 0, 0, signature|entry+4, 0, 0)
	thread.Regs[addr.ARM64LR] = entry + 20
	got, cut := u.Walk(nil, addrspace.Layout{}.With(&event.Mapping{End: 1 << 32, Path: "/a"}), thread)
	if at := addr.Runtime(entry); !slices.Equal(got, []Step{{at + 24, false}, {at + 20, true}, {at + 4, true}}) || cut != "" {
		t.Errorf("got %v, cut %q, with the entry at %d", got, cut, entry)
	}
}

func FuzzExpression(f *testing.F) {
	f.Add([]byte{0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22}) // GNU ld's rule for the PLT
	f.Fuzz(func(t *testing.T, expr []byte) {
		state := frame{valid: 1<<addr.MaxRegs - 1, memory: make([]byte, 64)}
		if v, ok := state.evaluate(expr); !ok && v != 0 {
			t.Errorf("a failure gives the value %d", v)
		}
		followPrologue(expr, len(expr))
	})
}
