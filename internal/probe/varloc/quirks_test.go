package varloc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// forged is a function of assembly with one variable, whose DWARF is written by hand.
type forged struct {
	by   compiler
	rule string
	// code has the label 5 at the probed point, and may have the labels 1 to 4.
	code string
	// typ is long, int128 or pair.
	typ string
	// location is a list of ranges, each "FROM TO: BYTES" between two labels and ended
	// by a semicolon; the bytes of a single location; or "=N" for a constant.
	location string
	// The variable is a parameter unless local, and the point is a line unless
	// it is the start of an inlined copy.
	local, inlined bool
	// sound replaces a text in the fields above, which removes the fault.
	sound [2]string
}

const forgedAbbreviations = `.section .debug_abbrev
.byte 1,0x11,1, 0x25,8, 0x13,0x0b, 0x11,1, 0x12,1, 0,0
.byte 2,0x24,0, 3,8, 0x3e,0x0b, 0x0b,0x0b, 0,0
.byte 3,0x13,1, 3,8, 0x0b,0x0b, 0,0
.byte 4,0x0d,0, 3,8, 0x49,0x13, 0x38,0x0b, 0,0
.byte 5,0x2e,1, 3,8, 0x11,1, 0x12,1, 0x40,0x18, 0x97,0x42,0x19, 0,0
.byte 6,0x1d,1, 3,8, 0x11,1, 0x12,1, 0,0
.irp tag,5,0x34
.byte 0x10+\tag,\tag,0, 3,8, 0x49,0x13, 2,0x17, 0,0
.byte 0x11+\tag,\tag,0, 3,8, 0x49,0x13, 2,0x18, 0,0
.byte 0x12+\tag,\tag,0, 3,8, 0x49,0x13, 0x1c,0x0b, 0,0
.endr
.byte 0
`

// assembly returns the source of a library, with DWARF 4. The frame is 40 bytes from label 0 on.
func (g forged) assembly() string {
	producer := map[compiler]string{byGCC: "GNU C17 12.2.0 -O2", byLLVM: "clang version 19.1.0", byGo: "Go cmd/compile"}[g.by]
	abbreviation, attribute, list, scope := 0x15, ".long 0", "", ""
	if g.local {
		abbreviation = 0x44
	}
	if n, isConstant := strings.CutPrefix(g.location, "="); isConstant {
		abbreviation, attribute = abbreviation+2, ".byte "+n
	} else if !strings.Contains(g.location, ";") {
		abbreviation, attribute = abbreviation+1, ".byte 8f-7f; 7: .byte "+g.location+"; 8:"
	}
	for _, m := range regexp.MustCompile(`(\d) (\d): ([^;]*);`).FindAllStringSubmatch(g.location, -1) {
		list += fmt.Sprintf(".quad %sb-f, %sb-f; .short 8f-7f; 7: .byte %s; 8:\n", m[1], m[2], m[3])
	}
	if g.inlined {
		scope = `.byte 6; .asciz "inner"; .quad 5b, 9b`
	}
	return forgedAbbreviations + fmt.Sprintf(`.text
.type f,@function
f: .cfi_startproc; sub $40,%%rsp; .cfi_def_cfa_offset 48
0: %s
nop; add $40,%%rsp; .cfi_def_cfa_offset 8; ret; .cfi_endproc
9: .size f,.-f
other: ret
.section .debug_loc
%s .quad 0,0
.section .debug_info
unit: .long end-unit-4; .short 4; .long 0; .byte 8
.byte 1; .asciz "%s"; .byte 0x0c; .quad f, 9b
long: .byte 2; .asciz "long"; .byte 5,8
int: .byte 2; .asciz "int"; .byte 5,4
int128: .byte 2; .asciz "__int128"; .byte 5,16
pair: .byte 3; .asciz "pair"; .byte 8
.byte 4; .asciz "a"; .long int-unit; .byte 0
.byte 4; .asciz "b"; .long int-unit; .byte 4, 0
.byte 5; .asciz "f"; .quad f, 9b; .byte 1,0x9c
%s
.byte %d; .asciz "v"; .long %s-unit; %s
.byte 0,0,0
end:
`, g.code, list, producer, scope, abbreviation, g.typ, attribute)
}

// reason returns why any of the variable is missing at the point.
func (g forged) reason(t *testing.T, replace [2]string) plan.Reason {
	t.Helper()
	r := strings.NewReplacer(replace[:]...)
	g.code, g.typ, g.location = strings.Replace(r.Replace(g.code), "5:", "5: point:", 1), r.Replace(g.typ), r.Replace(g.location)
	dir := testprog.NewDir(t, testprog.Files{"f.s": g.assembly()})
	m, err := module.Open(dir.Build("f.so", "x86_64-linux-gnu-gcc -shared -nostdlib f.s"), nil)
	testprog.Check(t, err)
	defer m.Close()
	pc := m.ELF().Containing("point")[0].Addr
	scopes := m.DWARF().Scopes(pc)
	at := Point{PC: pc, Function: scopes[0], Scopes: scopes, IsLine: !g.inlined, Go: g.by == byGo}
	f := NewFile(m, plantarget.Uprobe{}).FrameAt(at, spec.Location{Kind: spec.AtLine})
	o := f.Locate(f.Lookup("v"))
	x := plan.Const(0)
	for offset := int64(0); offset < o.Type.Size; offset += WordSize {
		x = plan.Binary(plan.OpOr, x, f.Word(o.At, offset))
	}
	return x.Reason
}

// In the locations, 0x50+n is register n (rax, rdx, rcx, rbx, rsi, rdi), 0x70+n adds an
// offset to it, 0x77 is the stack pointer's, 0x93 ends a piece and 0x9f a computed value.
var forgeries = []forged{
	{by: byGo, rule: "reused stack slot", code: "5:", typ: "long", location: "0 9: 0x77,8;", sound: [2]string{"0x77,8", "0x77,56"}},
	{by: byGCC, rule: "overwritten half", code: "xor %esi,%esi; 5:", typ: "int128", location: "0 9: 0x55,0x93,8,0x54,0x93,8;", sound: [2]string{"esi", "eax"}},
	{by: byGCC, rule: "split bit-field", code: "5:", typ: "pair", local: true, location: "0 9: 0x55,0x9d,3,0,0x54,0x9d,61,0;", sound: [2]string{"3,0,0x54,0x9d,61", "8,0,0x54,0x9d,56"}},
	{by: byGCC, rule: "shifted member", code: "shr $32,%rdi; 5:", typ: "pair", location: "0 9: 0x55;", sound: [2]string{"rdi", "rax"}},
	{by: byGCC, rule: "clobbered register", code: "call other; 5:", typ: "long", location: "0x55", sound: [2]string{"call other", "nop"}},
	{by: byGCC, rule: "dropped store", code: "5:", typ: "long", inlined: true, location: "0 9: 0x77,8,6,0x93,8;", sound: [2]string{"8,6,", "8,"}},
	{by: byGCC, rule: "late spill", code: "5: mov %rdi,8(%rsp)", typ: "long", inlined: true, location: "0 9: 0x77,8;", sound: [2]string{"8(", "16("}},
	{by: byLLVM, rule: "lost operand", code: "5:", typ: "long", location: "0 9: 0x75,0,0x10,0,0x21,0x9f;", sound: [2]string{"0x10,0,", "0x10,1,"}},
	{by: byLLVM, rule: "narrowed integer", code: "5:", typ: "long", location: "0 9: 0x75,0,0xa8,int-unit,0x9f;", sound: [2]string{"int-", "long-"}},
	{by: byLLVM, rule: "stale copy", code: "1: mov %rdi,%rax; 2: nop; 5:", typ: "long", location: "0 1: 0x55; 2 9: 0x50;", sound: [2]string{"0 1:", "0 2:"}},
	{by: byLLVM, rule: "unfilled parameter", code: "5: mov %rdi,8(%rsp)", typ: "long", inlined: true, location: "0 9: 0x77,8;", sound: [2]string{"8(", "16("}},
	{by: byLLVM, rule: "packed members", code: "5:", typ: "pair", local: true, location: "0 9: 0x75,0,0x74,0,0x21,0x9f;", sound: [2]string{"pair", "long"}},
	{by: byLLVM, rule: "shifted member", code: "shr $32,%rdi; 5:", typ: "pair", location: "0 9: 0x55;", sound: [2]string{"rdi", "rax"}},
	{by: byLLVM, rule: "unloaded spill", code: "5:", typ: "long", location: "0 9: 0x77,8,0x32,0x1e,0x9f;", sound: [2]string{"8,0x32", "8,6,0x32"}},
	{by: byLLVM, rule: "partial constant", code: "5:", typ: "pair", local: true, location: "=7", sound: [2]string{"pair", "long"}},
}

func TestQuirks(t *testing.T) {
	for _, rule := range quirks {
		if !slices.ContainsFunc(forgeries, func(g forged) bool { return g.by == rule.by && g.rule == rule.name }) {
			t.Errorf("no test forges %s", rule.by.fault(rule.name))
		}
	}
	for _, g := range forgeries {
		t.Run(string(g.by)+" "+g.rule, func(t *testing.T) {
			if got, want := g.reason(t, [2]string{}), g.by.fault(g.rule); got != want {
				t.Errorf("the faulty description gives %q, want %q", got, want)
			}
			if got := g.reason(t, g.sound); got != "" {
				t.Errorf("the sound description gives %q", got)
			}
		})
	}
}
