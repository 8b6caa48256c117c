package resolve

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa/isatest"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

func TestRegState(t *testing.T) {
	rdi, sp := plan.Reg(addr.RDI), plan.Reg(addr.RSP)
	const lost = "<" + reasonChanged + ">"
	for _, tt := range []struct {
		source string
		x      *plan.Expr
		want   string
		faults bool
	}{
		{"endbr64; sub $24,%rsp; push %rbx", plan.Load(sp.Plus(8), 8), "u64[rsp+40]", false},
		{"mov %rdi,%rbx; xor %edi,%edi", rdi, "rbx", false},
		{"lea -3(%rdi),%rax; mov %rsi,%rdi", rdi, "rax+3", false},
		{"mov %edi,%eax; mov $1,%dil", rdi.Extend(32, true), "s32(rax)", false},
		{"mov %edi,%edi", rdi, lost, false},
		{"mov $1,%ah", plan.Reg(addr.RAX), lost, false},
		{"mov $1,%spl", sp, lost, false},
		{"push %rbp; mov %rsp,%rbp; mov %rdi,-8(%rbp); and $-32,%rsp", plan.Load(sp, 8), "u64[rbp+8]", false},
		{"movq $0,8(%rsp)", plan.Load(sp.Plus(8), 8), lost, false},
		{"incl 0(%rip)", plan.Load(rdi, 4), lost, false},
		{"incl 0(%rip)", plan.Load(sp, 8), "u64[rsp]", false},
		{"mov (%rdi),%eax", rdi, "rdi", true},
		{"cpuid", rdi, lost, true},
		{"vpxor %xmm0,%xmm0,%xmm0", rdi, "rdi", false},
		{"vpmovmskb %ymm0,%edi", rdi, lost, true},
	} {
		text, body := isatest.Assemble(t, addr.AMD64, tt.source)
		regs := NewRegState(text.Set, true)
		for _, in := range body.Insts {
			regs.Pass(in)
		}
		gone := false
		got := plan.DescribeShape(plan.Number{X: regs.Rewriter(&gone).Expr(tt.x)}, addr.AMD64)
		if got != tt.want || gone != (got == lost) || regs.MayFault != tt.faults {
			t.Errorf("after %s: %s (lost %v, may fault %v), want %s", tt.source, got, gone, regs.MayFault, tt.want)
		}
	}
}

func TestTakenFollowsTheFlags(t *testing.T) {
	const carry, zero, sign, overflow = 1, 1 << 6, 1 << 7, 1 << 11
	for jump, cases := range map[string]map[uint64]bool{
		"jne": {0: true, zero: false},
		"ja":  {0: true, carry: false, zero: false},
		"jl":  {0: false, sign: true, overflow: true, sign | overflow: false},
		"jle": {0: false, zero | sign | overflow: true, sign: true},
	} {
		text, body := isatest.Assemble(t, addr.AMD64, jump+" .")
		checkTaken(t, jump, taken(text.Arch, body.Insts[0]), cases)
	}
}

// checkTaken evaluates a branch's condition with each value in the register that it reads.
func checkTaken(t *testing.T, jump string, condition *plan.Expr, taken map[uint64]bool) {
	t.Helper()
	for register, want := range taken {
		known := plan.Rewriter{Replace: func(x *plan.Expr) *plan.Expr {
			return map[plan.Op]*plan.Expr{plan.OpReg: plan.Const(register)}[x.Op]
		}}
		if got := known.Expr(condition); got.Op != plan.OpConst || (got.K != 0) != want {
			t.Errorf("%s with %#x gives %+v, want %v", jump, register, got, want)
		}
	}
}

func TestARM64RegState(t *testing.T) {
	x0, sp := plan.Reg(0), plan.Reg(addr.ARM64SP)
	const lost = "<" + reasonChanged + ">"
	for _, tt := range []struct {
		source string
		x      *plan.Expr
		want   string
	}{
		{"bti c; stp x29, x30, [sp, #-32]!; mov x29, sp; str x19, [sp, #16]; cmp x0, #1", plan.Load(sp.Plus(8), 8), "u64[sp+40]"},
		{"sub sp, sp, #1, lsl #12; str q0, [sp, #4080]", plan.Load(sp, 8), "u64[sp+0x1000]"},
		{"sub sp, sp, #16; str q0, [sp, #16]", plan.Load(sp, 8), lost},
		{"mov x19, x0; mov w0, #3", x0, "x19"},
		{"mov w19, w0; ldp x1, x0, [sp]", x0, lost},
		{"ldr x1, [x0], #8", x0, "x0-8"},
		{"paciasp", plan.Reg(addr.ARM64LR), lost},
		{"paciasp", plan.Reg(addr.ARM64LR).Extend(32, false), "u32(x30)"},
		{"and sp, x1, #-16", sp, lost},
	} {
		text, body := isatest.Assemble(t, addr.ARM64, tt.source)
		regs, gone := NewRegState(text.Set, true), false
		for _, in := range body.Insts {
			regs.Pass(in)
		}
		if got := plan.DescribeShape(plan.Number{X: regs.Rewriter(&gone).Expr(tt.x)}, addr.ARM64); got != tt.want {
			t.Errorf("after %s: %s, want %s", tt.source, got, tt.want)
		}
	}
}

func TestARM64Taken(t *testing.T) {
	const negative, zero, carry, overflow = 1 << 31, 1 << 30, 1 << 29, 1 << 28
	for jump, cases := range map[string]map[uint64]bool{
		"b.ne":          {0: true, zero: false},
		"b.ls":          {0: true, carry: false, carry | zero: true},
		"b.gt":          {0: true, negative: false, negative | overflow: true, zero: false},
		"cbz w1,":       {0: true, 1 << 32: true, 1: false},
		"tbnz x1, #33,": {1 << 33: true, 1 << 32: false},
	} {
		text, body := isatest.Assemble(t, addr.ARM64, jump+" .")
		checkTaken(t, jump, taken(text.Arch, body.Insts[0]), cases)
	}
}
