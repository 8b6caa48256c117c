package bpfgen

import (
	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// This file keeps a read from harming the program. Reading a device's register can
// have effects, and a fault on a page that userfaultfd supplies waits for a
// handler, which may be the probed thread itself.

const (
	vmIO  = 0x4000 // the kernel's VM_IO
	eBusy = 16
)

func (a *assembler) checksMappings() bool {
	return a.env.Task != nil && (a.Used[lower.StepRead] || a.Used[lower.StepPages])
}

// copyFromUser copies size bytes at from to the pointer in intoAt, or goes to a label.
// An absent page is read as a debugger would: that waits for a disk, but not for userfaultfd.
func (a *assembler) copyFromUser(failed string) {
	arguments := asm.Instructions{load(r1, fp, intoAt, u64), mov(r2, size), mov(r3, from)}
	if a.env.Task == nil {
		a.do(append(arguments, asm.FnCopyFromUser.Call(), asm.JNE.Imm(r0, 0, failed))...)
		return
	}
	a.do(append(arguments, asm.FnProbeReadUser.Call())...)
	a.unless(ifImm(asm.JEq, r0, 0), func() {
		a.do(asm.FnGetCurrentTaskBtf.Call(), mov(r4, r0), set(r5, 0))
		a.do(append(arguments, asm.FnCopyFromUserTask.Call(), asm.JNE.Imm(r0, 0, failed))...)
	})
}

// trustStackPage spares reads near the stack pointer the search for their mapping.
func (a *assembler) trustStackPage(regs asm.Register) {
	a.pointer(r1, scratch, plainRangeAt(a.Code))
	a.do(load(r0, regs, int16(8*a.arch.word(a.arch.SP())), u64), andImm(r0, -pageSize),
		store(r1, 0, r0, u64), addImm(r0, pageSize), store(r1, 8, r0, u64))
}

// avoidDevices goes to a label if the first or the last byte of a read is not mapped,
// or is a device's. While the mappings change, it waits and repeats the step.
func (a *assembler) avoidDevices(last bool, refused string) {
	if !a.checksMappings() {
		return
	}
	address := func() {
		if a.do(mov(r2, from)); last {
			a.do(add(r2, size), addImm(r2, -1))
		}
	}
	search, plain := a.label(), a.label()
	address()
	a.pointer(r1, scratch, plainRangeAt(a.Code))
	a.do(load(r0, r1, 0, u64), asm.JLT.Reg(r2, r0, search), load(r0, r1, 8, u64), asm.JLT.Reg(r2, r0, plain))
	a.at(search)
	a.do(storeImm(fp, mappingStart, 0), storeImm(fp, mappingEnd, 0), storeImm(fp, mappingIO, vmIO), asm.FnGetCurrentTaskBtf.Call(), mov(r1, r0))
	address()
	a.pointer(r4, fp, mappingStart)
	a.do(callback(r3, funcMapping), set(r5, 0), asm.FnFindVma.Call())
	a.unless(ifImm(asm.JNE, r0, -eBusy), func() {
		a.awaitMappings()
		a.do(jump(toRepeat))
	})
	a.do(load(r0, fp, mappingIO, u64), asm.JNE.Imm(r0, 0, refused))
	a.pointer(r1, scratch, plainRangeAt(a.Code))
	a.do(load(r0, fp, mappingStart, u64), store(r1, 0, r0, u64), load(r0, fp, mappingEnd, u64), store(r1, 8, r0, u64))
	a.at(plain)
}

// copyMapping is the callback that describes a mapping on the stack of a step.
func (a *assembler) copyMapping() {
	const mapping, into = r2, r3
	t := a.env.Task
	a.do(load(r0, mapping, int16(t.vmStart), u64), store(into, 0, r0, u64),
		load(r0, mapping, int16(t.vmEnd), u64), store(into, mappingEnd-mappingStart, r0, u64),
		load(r0, mapping, int16(t.vmFlags), u64), andImm(r0, vmIO), store(into, mappingIO-mappingStart, r0, u64))
	a.leave(0)
}
