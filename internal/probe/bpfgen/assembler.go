// Package bpfgen generates the BPF program that interprets a table of steps from
// package lower. It makes no system call.
//
// The program has only the kinds of step and the registers that the table uses.
// The verifier's work does not grow with the table: ten thousand sites load as
// fast as one, and no plan is too complex.
package bpfgen

import (
	"fmt"
	"math"
	"strconv"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// Short names for what nearly every line of the program has.
const (
	r0, r1, r2, r3, r4, r5 = asm.R0, asm.R1, asm.R2, asm.R3, asm.R4, asm.R5
	r6, r7, r8, r9, fp     = asm.R6, asm.R7, asm.R8, asm.R9, asm.RFP

	u8, u16, u32, u64 = asm.Byte, asm.Half, asm.Word, asm.DWord
)

// scratch holds the address of the scratch space, in every function that has it.
const scratch = r6

// assembler writes the program of one Code.
type assembler struct {
	*lower.Code
	arch  *architecture
	env   Env
	out   asm.Instructions
	here  []string          // the labels of the next instruction
	alias map[string]string // an instruction takes one label, and stands for the rest
	names int
}

// Assemble returns the program. It must be loaded as a sleepable one.
func Assemble(c *lower.Code, env Env) (asm.Instructions, error) {
	a := &assembler{Code: c, arch: architectures[c.Layout.Arch], env: env, alias: map[string]string{}}
	for _, r := range c.Layout.Registers {
		if _, _, vector := r.Reg.Vector(); vector {
			return nil, fmt.Errorf("a uprobe cannot read register %s", a.arch.RegName(r.Reg))
		}
	}
	a.function(funcHit, a.hit)
	a.function(funcClaim, a.claim)
	a.function(funcStep, a.step)
	if c.Used[lower.StepWait] {
		a.function(funcYield, a.yield)
	}
	if a.checksMappings() {
		a.function(funcMapping, a.copyMapping)
	}
	for i, ins := range a.out {
		if name, ok := a.alias[ins.Reference()]; ok {
			a.out[i] = ins.WithReference(name)
		}
	}
	return a.out, nil
}

const funcHit, funcClaim, funcStep, funcYield, funcMapping = "sonde_hit", "sonde_claim", "sonde_step", "sonde_yield", "sonde_mapping"

// function adds a function, with the type information that the kernel wants
// for any program that has callbacks.
func (a *assembler) function(name string, body func()) {
	first := len(a.out)
	a.at(name)
	body()
	long := &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}
	a.out[first] = btf.WithFuncMetadata(a.out[first], &btf.Func{Name: name, Type: &btf.FuncProto{Return: long}})
}

func (a *assembler) do(all ...asm.Instruction) {
	if len(a.here) > 0 {
		all[0] = all[0].WithSymbol(a.here[0])
		for _, name := range a.here[1:] {
			a.alias[name] = a.here[0]
		}
		a.here = a.here[:0]
	}
	a.out = append(a.out, all...)
}

func (a *assembler) label() string   { a.names++; return "l" + strconv.Itoa(a.names) }
func (a *assembler) at(label string) { a.here = append(a.here, label) }

// unless emits a jump, given as a function of its target, around body.
func (a *assembler) unless(jump func(to string) asm.Instruction, body func()) {
	after := a.label()
	a.do(jump(after))
	body()
	a.at(after)
}

func ifImm(op asm.JumpOp, r asm.Register, k int) func(string) asm.Instruction {
	return func(to string) asm.Instruction { return op.Imm(r, int32(k), to) }
}

func ifReg(op asm.JumpOp, x, y asm.Register) func(string) asm.Instruction {
	return func(to string) asm.Instruction { return op.Reg(x, y, to) }
}

// clamp makes dst no greater than limit, as unsigned numbers.
func (a *assembler) clamp(dst, limit asm.Register) {
	a.unless(ifReg(asm.JLE, dst, limit), func() { a.do(mov(dst, limit)) })
}

func (a *assembler) leave(result int) { a.do(set(r0, result), asm.Return()) }

// pointer sets dst to base plus an offset.
func (a *assembler) pointer(dst, base asm.Register, offset int) {
	a.do(mov(dst, base), addImm(dst, offset))
}

// copyWords copies memory through r0.
func (a *assembler) copyWords(dst, src asm.Register, size int) {
	for at := int16(0); int(at) < size; at += 8 {
		a.do(load(r0, src, at, u64), store(dst, at, r0, u64))
	}
}

// loop calls a function, with r3 as its argument, until it returns 1.
func (a *assembler) loop(function string, limit int) {
	a.do(set(r1, limit), callback(r2, function), set(r4, 0), asm.FnLoop.Call())
}

func callback(dst asm.Register, function string) asm.Instruction {
	return asm.Instruction{OpCode: asm.LoadImmOp(u64), Dst: dst, Src: asm.PseudoFunc, Constant: -1}.WithReference(function)
}

// count adds one to a counter, through r1 and r2.
func (a *assembler) count(which lower.Counter) {
	a.do(asm.LoadMapValue(r1, a.env.Control, 0), set(r2, 1), atomic(asm.AddAtomic, r1, which.Offset(), r2))
}

func mov(dst, src asm.Register) asm.Instruction      { return asm.Mov.Reg(dst, src) }
func add(dst, src asm.Register) asm.Instruction      { return asm.Add.Reg(dst, src) }
func sub(dst, src asm.Register) asm.Instruction      { return asm.Sub.Reg(dst, src) }
func addImm(dst asm.Register, k int) asm.Instruction { return asm.Add.Imm(dst, int32(k)) }
func andImm(dst asm.Register, k int) asm.Instruction { return asm.And.Imm(dst, int32(k)) }
func jump(to string) asm.Instruction                 { return asm.Ja.Label(to) }

func set(dst asm.Register, k int) asm.Instruction {
	if k < math.MinInt32 || k > math.MaxInt32 {
		return asm.LoadImm(dst, int64(k), u64)
	}
	return asm.Mov.Imm(dst, int32(k))
}

func load(dst, base asm.Register, offset int16, size asm.Size) asm.Instruction {
	return asm.LoadMem(dst, base, offset, size)
}

func store(base asm.Register, offset int16, src asm.Register, size asm.Size) asm.Instruction {
	return asm.StoreMem(base, offset, src, size)
}

// storeImm stores a small constant as a word.
func storeImm(base asm.Register, offset int16, k int) asm.Instruction {
	return asm.Instruction{OpCode: asm.StoreImmOp(u64), Dst: base, Offset: offset, Constant: int64(k)}
}

func atomic(op asm.AtomicOp, base asm.Register, offset int16, src asm.Register) asm.Instruction {
	return sizedAtomic(op, base, offset, src, u64)
}

func sizedAtomic(op asm.AtomicOp, base asm.Register, offset int16, src asm.Register, size asm.Size) asm.Instruction {
	ins := op.Mem(base, src, size, offset)
	ins.Constant = int64(op >> 8)
	return ins
}
