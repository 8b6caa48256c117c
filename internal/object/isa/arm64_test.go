package isa_test

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/isatest"
)

func TestARM64Flows(t *testing.T) {
	cases := []struct {
		source   string
		flow     isa.Flow
		distance int
	}{
		{"b .-8", isa.Jump, -8},
		{"bl .+64", isa.Call, 64},
		{"b.lt .-4", isa.Branch, -4},
		{"cbnz w3, .+12", isa.Branch, 12},
		{"tbz x3, #40, .-12", isa.Branch, -12},
		{"br x2", isa.IndirectJump, 0},
		{"blr x2", isa.Call, 0},
		{"ret", isa.Return, 0},
		{"retaa", isa.Return, 0},
		{"adr x0, .", isa.Onward, 0},
		{"stp x29, x30, [sp, #-32]!", isa.Onward, 0},
		{"paciasp", isa.Onward, 0},
		{"autiasp", isa.Onward, 0},
		{"bti c", isa.Onward, 0},
		{"mrs x0, tpidr_el0", isa.Onward, 0},
		{"svc #0", isa.Onward, 0},
		{"ldar x0, [x1]", isa.Onward, 0},
		{"brk #1", isa.Stop, 0},
	}
	var sources []string
	for _, tt := range cases {
		sources = append(sources, tt.source)
	}
	text, _ := isatest.Assemble(t, addr.ARM64, strings.Join(sources, "\n"))
	for i, tt := range cases {
		in := text.At(isatest.Origin + addr.Linked(4*i))
		if in.Flow != tt.flow || tt.distance != 0 && int(in.Target-in.Addr) != tt.distance {
			t.Errorf("%s decodes as %+v", tt.source, in)
		}
	}
}

func TestARM64AtomicSequence(t *testing.T) {
	_, body := isatest.Assemble(t, addr.ARM64, "mov x2, x0; 1: ldaxr w0, [x2]; add w0, w0, #1; stlxr w1, w0, [x2]; cbnz w1, 1b; ret")
	for i, in := range body.Insts {
		if want := 1 <= i && i <= 3; in.Atomic != want {
			t.Errorf("instruction %d is atomic: %v", i, in.Atomic)
		}
	}
}
