package isa_test

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/isatest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestLengthsAndFlowsEqualObjdump(t *testing.T) {
	libc := testprog.NeedFile(t, "/lib/x86_64-linux-gnu/libc.so.6", "libc6")
	listing := testprog.NewDir(t, nil).Must("objdump", "-d", "-j", ".text", "--insn-width=15", libc)
	set, _ := isa.For(addr.AMD64)
	checked := 0
	for line := range strings.Lines(listing) {
		fields := strings.Split(line, "\t")
		if len(fields) < 3 {
			continue
		}
		at, _ := strconv.ParseUint(strings.Trim(fields[0], " :"), 16, 64)
		code, _ := hex.DecodeString(strings.ReplaceAll(fields[1], " ", ""))
		words := strings.Fields(fields[2])
		if code[0] == 0x9b { // objdump joins fwait to the instruction after it.
			continue
		}
		in := set.DecodeInst(append(code, "\xc3\xc3\xc3\xc3\xc3\xc3"...), addr.Linked(at))
		if len(in.Bytes) != len(code) || (in.Flow == isa.Return) != slices.Contains(words, "ret") {
			t.Errorf("length %d and flow %d for%s", len(in.Bytes), in.Flow, line)
		}
		if words[0][0] == 'j' && words[1][0] != '*' && (!in.Flow.IsDirect() || fmt.Sprintf("%x", in.Target) != words[1]) {
			t.Errorf("target %#x for%s", in.Target, line)
		}
		checked++
	}
	if checked < 100_000 {
		t.Errorf("only %d instructions were checked", checked)
	}
}

func TestDecodeFindsTheReturns(t *testing.T) {
	for _, tt := range []struct {
		name, source string
		returns      int
		doubt        bool
	}{
		{"data between instructions is passed over", "jmp 1f; .byte 0xc3, 0xc3; 1: ret", 1, false},
		{"a return follows vzeroupper", "vzeroupper; ret", 1, false},
		{"the cases of a switch are found", "jmp *%rax; ret; ret", 2, false},
		{"a jump into an instruction is doubted", "jz 1f+1; 1: lock incl (%rdi); ret", 1, true},
		{"nothing is kept from a sweep that fails", "jmp *%rax; ret; .byte 0x06", 0, true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, body := isatest.Assemble(t, addr.AMD64, tt.source)
			returns := len(slices.DeleteFunc(body.Insts, func(in isa.Inst) bool { return in.Flow != isa.Return }))
			if returns != tt.returns || (body.Err != nil) != tt.doubt {
				t.Errorf("%d returns and error %v", returns, body.Err)
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\xf3\x0f\x1e\xfa\x55\x48\x89\xe5\x74\x02\xff\xe0\xc5\xf8\x77\xc3"), false)
	f.Add([]byte("\xfd\x7b\xbe\xa9\x40\x00\x00\xb4\xc0\x03\x5f\xd6"), true)
	f.Fuzz(func(t *testing.T, code []byte, isARM bool) {
		text, body := isatest.Decode(map[bool]addr.Arch{false: addr.AMD64, true: addr.ARM64}[isARM], code, true)
		end := addr.Linked(isatest.Origin)
		for _, in := range body.Insts {
			if in.Addr < end || in.Next() > isatest.Origin+addr.Linked(len(code)) {
				t.Fatalf("the instruction at %#x overlaps another or the end", in.Addr)
			}
			if end = in.Next(); in.Flow == isa.IndirectJump {
				text.JumpOperand(in)
			}
			text.Effect(in)
		}
		body.AfterStackCheck()
		body.FirstReached(func(addr.Linked) bool { return false })
	})
}
