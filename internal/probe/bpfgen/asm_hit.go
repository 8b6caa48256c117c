package bpfgen

import (
	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// The stack of the main function. Its callbacks get a pointer to frameScratch.
const (
	frameScratch = -8
	frameSlot    = -16 // the slot to try, and then the one that was taken
	frameTemp    = -24
	frameLeader  = -32
)

const (
	// maxSteps is the most iterations that the kernel allows a loop. Only a glob
	// that backtracks through a long string comes near it.
	maxSteps = 1 << 23
	// maxNesting is the kernel's MAX_PID_NS_LEVEL.
	maxNesting = 32
	// longestStack is how far from its start a stack pointer is taken to belong to a stack.
	longestStack = 8 << 20
)

// hit is the main function. It takes scratch space, fills in what all sites of
// the instruction share, and runs their steps.
func (a *assembler) hit() {
	const regs, ids, cookie = r7, r8, r9
	out, missedIt := a.label(), a.label()
	a.do(mov(regs, r1), asm.LoadMapValue(r1, a.env.Control, 0), load(r1, r1, lower.Stopped.Offset(), u64), asm.JNE.Imm(r1, 0, out))
	a.identify(ids, out, missedIt)
	a.do(mov(r1, ids), asm.RSh.Imm(r1, 32), asm.JEq.Imm(r1, int32(a.env.Self), out),
		store(fp, frameTemp+4, r1, u32),
		mov(r1, regs), asm.FnGetAttachCookie.Call(), asm.Mov.Reg32(cookie, r0), asm.RSh.Imm(r0, 32))
	admitted := a.label()
	if a.env.Sites != 0 {
		a.do(store(fp, frameTemp, r0, u32))
		if a.env.ListedOnly {
			a.lookup(a.env.Filter, fp, frameTemp, out)
		} else {
			a.lookup(a.env.Filter, fp, frameTemp, admitted)
			a.do(jump(out))
		}
		a.at(admitted)
		a.findSite(cookie, missedIt)
	} else {
		a.do(asm.JEq.Imm(r0, 0, admitted),
			load(r1, fp, frameTemp+4, u32), asm.Or.Imm(r1, processMark), asm.JEq.Reg(r0, r1, admitted),
			store(fp, frameTemp, r0, u32))
		a.lookup(a.env.Filter, fp, frameTemp, out)
		a.at(admitted)
	}

	if a.env.Hits != 0 {
		a.countHit(cookie, out)
	}

	// With one CPU, the verifier of Linux 7.1 knows its number and follows every round
	// of the search. Adding Stopped, which is zero here, hides the number from it.
	claimed := a.label()
	a.do(asm.FnGetSmpProcessorId.Call(), asm.LSh.Imm(r0, 2),
		asm.LoadMapValue(r1, a.env.Control, 0), load(r1, r1, lower.Stopped.Offset(), u64), add(r0, r1), store(fp, frameSlot, r0, u64))
	a.trySlot(scratch, fp, frameSlot, claimed)
	a.pointer(r3, fp, frameScratch)
	a.loop(funcClaim, a.env.Slots+1)
	a.do(asm.JGT.Imm(r0, int32(a.env.Slots), missedIt))
	a.lookup(a.env.Scratch, fp, frameSlot, out)
	a.do(mov(scratch, r0))
	a.at(claimed)
	a.do(store(fp, frameScratch, scratch, u64),
		store(scratch, lower.CellStep.Offset(), cookie, u64), storeImm(scratch, lower.CellEnd.Offset(), 0), storeImm(scratch, lower.CellProgress.Offset(), 0))
	a.fillHeader(regs, ids)
	if a.checksMappings() {
		a.trustStackPage(regs)
	}

	a.pointer(r3, fp, frameScratch)
	a.loop(funcStep, maxSteps)
	if a.arch.orderedStores {
		a.do(storeImm(scratch, lower.CellLock.Offset(), 0))
	} else {
		a.do(set(r1, 0), atomic(asm.Xchg, scratch, lower.CellLock.Offset(), r1))
	}
	a.do(asm.JNE.Imm(r0, maxSteps, out))
	a.at(missedIt)
	a.count(lower.Lost)
	a.count(lower.Missed)
	a.at(out)
	a.leave(0)
}

func (a *assembler) countHit(cookie asm.Register, off string) {
	a.do(asm.LoadMapValue(r1, a.env.Hits, 0), load(r0, r1, 0, u64), asm.JNE.Imm(r0, int32(a.env.Generation), off),
		mov(r2, cookie), asm.Div.Imm32(r2, lower.StepSize), asm.JGT.Imm(r2, int32(len(a.Table)/lower.StepSize), off),
		asm.LSh.Imm(r2, 3), add(r1, r2), set(r0, 1), atomic(asm.FetchAdd, r1, 8, r0), asm.JSLT.Imm(r0, 0, off))
}

// findSite turns an event's cookie into that of the site that was hit. While it runs
// an event's programs, the kernel keeps a struct uprobe_dispatch_data in utask->vaddr,
// which starts with a pointer to the site's struct trace_uprobe.
func (a *assembler) findSite(cookie asm.Register, unknown string) {
	t := a.env.Task
	a.do(asm.FnGetCurrentTaskBtf.Call(), load(r0, r0, int16(t.utask), u64), load(r0, r0, int16(t.dispatch), u64))
	a.readKernel(r0, r0, 0, u64)
	a.readKernel(r0, r0, t.siteOffset, u64)
	a.do(asm.LSh.Imm(r0, 1), asm.Or.Reg(r0, cookie), store(fp, frameTemp, r0, u64))
	a.lookup(a.env.Sites, fp, frameTemp, unknown)
	a.do(load(cookie, r0, 0, u32))
}

// lookup leaves a map's value in r0, or goes to absent.
func (a *assembler) lookup(table int, base asm.Register, key int, absent string) {
	a.pointer(r2, base, key)
	a.do(asm.LoadMapPtr(r1, table), asm.FnMapLookupElem.Call(), asm.JEq.Imm(r0, 0, absent))
}

// trySlot goes to claimed, with dst pointing to it, if it can take the scratch
// space whose index lies at an offset from base. A CPU cannot have one of its
// own, because a sleepable program may be preempted by another hit.
func (a *assembler) trySlot(dst, base asm.Register, slot int16, claimed string) {
	taken := a.label()
	a.do(load(r1, base, slot, u64), andImm(r1, a.env.Slots-1), store(base, slot, r1, u64))
	a.lookup(a.env.Scratch, base, int(slot), taken)
	a.do(mov(dst, r0), set(r0, 0), set(r2, 1), atomic(asm.CmpXchg, dst, lower.CellLock.Offset(), r2), asm.JEq.Imm(r0, 0, claimed))
	a.at(taken)
}

// claim tries the scratch space after the one in frameSlot. The last round
// takes nothing, so that the number of rounds tells success from failure.
func (a *assembler) claim() {
	const frame, slot = r6, frameSlot - frameScratch
	done := a.label()
	a.do(asm.JEq.Imm32(r1, int32(a.env.Slots), done),
		mov(frame, r2), load(r1, frame, slot, u64), addImm(r1, 1), store(frame, slot, r1, u64))
	a.trySlot(r1, frame, slot, done)
	a.leave(0)
	a.at(done)
	a.leave(1)
}

func (a *assembler) fillHeader(regs, ids asm.Register) {
	const record = r9
	a.pointer(record, scratch, a.RecordAt())
	a.do(store(record, lower.RecordTID, ids, u64), asm.Mov.Reg32(ids, ids), store(scratch, lower.CellTID.Offset(), ids, u64),
		asm.FnKtimeGetNs.Call(), store(record, lower.RecordTime, r0, u64), store(scratch, lower.CellTime.Offset(), r0, u64),
		asm.LoadMapValue(r1, a.env.Control, 0), load(r0, r1, lower.Lost.Offset(), u64), store(record, lower.RecordLost, r0, u32))
	if a.Layout.Calls {
		a.do(load(r0, r1, lower.Gaps.Offset(), u64), store(record, lower.RecordGaps, r0, u32),
			load(r0, r1, lower.Missed.Offset(), u64), store(record, lower.RecordMissed, r0, u32))
	}
	a.pointer(r1, record, lower.RecordComm)
	a.do(set(r2, 16), asm.FnGetCurrentComm.Call())
	for _, r := range a.Layout.Registers {
		a.do(load(r0, regs, int16(8*a.arch.word(r.Reg)), u64), store(record, int16(r.Offset), r0, u64))
		if r.Cell != 0 {
			a.do(store(scratch, r.Cell.Offset(), r0, u64))
		}
	}
	if a.Layout.ThreadPointer != 0 || a.MaxStack > 0 {
		a.fillFromTask(regs, record)
	}
}

// fillFromTask finds the thread pointer and how much stack to copy. The first
// thread's stack ends at mm->start_stack, and the C libraries put the thread
// pointer of any other just above its stack.
func (a *assembler) fillFromTask(regs, record asm.Register) {
	const threadPointer, startStack, sp = r1, r2, r3
	if t := a.env.Task; t != nil {
		a.do(asm.FnGetCurrentTaskBtf.Call(), load(threadPointer, r0, int16(t.threadPointer), u64),
			load(r0, r0, int16(t.mm), u64), set(startStack, 0))
		a.unless(ifImm(asm.JEq, r0, 0), func() { a.do(load(startStack, r0, int16(t.startStack), u64)) })
	} else {
		a.do(set(threadPointer, 0), set(startStack, 0))
	}
	a.do(store(scratch, lower.CellThreadPointer.Offset(), threadPointer, u64))
	if at := a.Layout.ThreadPointer; at != 0 {
		a.do(store(record, int16(at), threadPointer, u64))
	}
	if a.MaxStack == 0 {
		return
	}
	const room = threadPointer
	a.do(load(sp, regs, int16(8*a.arch.word(a.arch.SP())), u64), sub(room, sp), sub(startStack, sp))
	a.clamp(room, startStack)
	a.unless(ifImm(asm.JLE, room, longestStack), func() { a.do(set(room, lower.ForeignStack)) })
	a.do(store(scratch, lower.CellStackRoom.Offset(), room, u64))
}

// identify sets ids to the process's ID above the thread's. It uses r6 and r9.
func (a *assembler) identify(ids asm.Register, outside, unknown string) {
	ns := a.env.Namespace
	if ns == (Namespace{}) {
		a.do(asm.FnGetCurrentPidTgid.Call(), mov(ids, r0))
		return
	}
	a.pointer(r3, fp, frameTemp)
	a.do(set(r1, int(ns.Device)), set(r2, int(ns.Inode)), set(r4, 8), asm.FnGetNsCurrentPidTgid.Call(), load(ids, fp, frameTemp, u64))
	if a.env.Task == nil {
		a.do(asm.JNE.Imm(r0, 0, unknown))
		return
	}
	a.unless(ifImm(asm.JEq, r0, 0), func() { a.identifyNested(ids, outside) })
}

// identifyNested does what the helper will not do for a thread in another
// namespace: it looks through the thread's IDs, one for each level of nesting.
func (a *assembler) identifyNested(ids asm.Register, outside string) {
	const upid, levels = r6, r9
	t, next, found := a.env.Task, a.label(), a.label()
	a.do(asm.FnGetCurrentTask.Call(), mov(upid, r0))
	a.readKernel(r0, upid, t.leader, u64)
	a.readKernel(ids, r0, t.pid, u64)
	a.readKernel(upid, upid, t.pid, u64)
	a.do(sub(ids, upid), store(fp, frameLeader, ids, u64)) // from the thread's struct pid to the process's
	a.readKernel(levels, upid, t.level, u32)
	a.do(set(ids, 0))
	a.at(next)
	a.do(asm.JEq.Imm(ids, maxNesting, outside), asm.JEq.Imm(levels, 0, outside),
		addImm(ids, 1), addImm(levels, -1), addImm(upid, upidSize))
	a.readKernel(r0, upid, t.numbers+t.upidNamespace, u64)
	a.readKernel(r0, r0, t.inode, u32)
	a.do(asm.JEq.Imm32(r0, int32(a.env.Namespace.Inode), found), jump(next))
	a.at(found)
	a.readKernel(levels, upid, t.numbers+t.upidNumber, u32)
	a.do(load(r0, fp, frameLeader, u64), add(upid, r0))
	a.readKernel(ids, upid, t.numbers+t.upidNumber, u32)
	a.do(asm.LSh.Imm(ids, 32), asm.Or.Reg(ids, levels))
}

// readKernel loads from a kernel address that the verifier takes for a number.
func (a *assembler) readKernel(dst, base asm.Register, offset int32, size asm.Size) {
	a.pointer(r3, base, int(offset))
	a.pointer(r1, fp, frameTemp)
	a.do(set(r2, size.Sizeof()), asm.FnProbeReadKernel.Call(), load(dst, fp, frameTemp, size))
}
