package bpfgen

import (
	"time"

	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

const (
	// longestWait bounds the wait for a tracer that runs but does not answer.
	longestWait = 30 * time.Second
	// yieldsPerRound makes a round slow enough for that wait to stay within maxSteps.
	yieldsPerRound = 256
)

// wait spins, since a uprobe's program has no way to sleep on a condition.
func (a *assembler) wait() {
	a.pointer(r3, fp, -8)
	a.do(store(r3, 0, scratch, u64))
	a.loop(funcYield, yieldsPerRound)
	a.lookup(a.env.State, scratch, int(lower.CellKey.Offset()), toNext)
	a.do(asm.FnKtimeGetNs.Call(), asm.LoadMapValue(r1, a.env.Control, 0), load(r1, r1, lower.WaitUntil.Offset(), u64), asm.JGT.Reg(r0, r1, toNext),
		load(r1, scratch, lower.CellTime.Offset(), u64), sub(r0, r1), set(r1, int(longestWait)), asm.JLT.Reg(r0, r1, toRepeat), jump(toNext))
}

// yield lets the tracer run on this CPU, also in a kernel that is not preemptible.
func (a *assembler) yield() {
	a.do(load(scratch, r2, 0, u64), asm.FnKtimeGetNs.Call())
	if a.env.Task != nil {
		a.awaitMappings()
	}
	a.leave(0)
}

// awaitMappings takes and drops the lock of the process's mappings, which may
// sleep. It does so by reading the probed instruction as a debugger would.
func (a *assembler) awaitMappings() {
	a.do(asm.FnGetCurrentTaskBtf.Call(), mov(r4, r0), set(r2, 1), set(r5, 0))
	for _, r := range a.Layout.Registers {
		if r.Reg == a.arch.PC() {
			a.pointer(r3, scratch, a.RecordAt())
			a.do(load(r3, r3, int16(r.Offset), u64))
		}
	}
	a.pointer(r1, fp, spareAt)
	a.do(asm.FnCopyFromUserTask.Call())
}
