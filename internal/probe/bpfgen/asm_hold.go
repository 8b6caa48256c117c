package bpfgen

import (
	"time"

	"github.com/cilium/ebpf/asm"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

const (
	// trapStop is JOBCTL_TRAP_STOP, which PTRACE_INTERRUPT sets.
	trapStop = 1 << 19
	// actionSize is that of a struct k_sigaction, which starts with its handler.
	actionSize = 32
	// ignored is SIG_IGN. Only SIG_DFL is less.
	ignored = 1
	// spinLimit bounds the wait for a tracer that does not answer.
	spinLimit = 200 * time.Millisecond
)

// hold decides how the thread can be held. A signal is of no use without a tracer.
func (a *assembler) hold() {
	if t := a.env.Task; t != nil {
		a.chooseSignal()
		a.do(load(r2, r0, int16(t.ptrace), u32), set(r0, lower.HoldNot), asm.JEq.Imm(r2, 0, toResult),
			set(r0, lower.HoldBySpinning), asm.JEq.Imm(r1, 0, toResult))
	}
	a.answer(lower.HoldBySignal)
}

// chooseSignal sets r0 to the task, and r1 to the best of HoldSignals or zero.
// One that is blocked would reach the program later. One with a handler is the
// last resort, since that runs if the tracer dies before it swallows the signal.
func (a *assembler) chooseSignal() {
	const blocked, sighand, handler = r2, r3, r4
	t, chosen := a.env.Task, a.label()
	a.do(asm.FnGetCurrentTaskBtf.Call(), load(blocked, r0, int16(t.blocked), u64), load(sighand, r0, int16(t.sighand), u64))
	for _, sig := range lower.HoldSignals {
		a.unless(ifImm(asm.JSet, blocked, 1<<(sig-1)), func() {
			a.do(set(r1, sig), load(handler, sighand, int16(int(t.actions)+(sig-1)*actionSize), u64), asm.JLE.Imm(handler, ignored, chosen))
		})
	}
	a.do(set(r1, 0), asm.JSet.Imm(blocked, 1<<(lower.HoldSignals[0]-1), chosen), set(r1, lower.HoldSignals[0]))
	a.at(chosen)
}

func (a *assembler) signal() {
	if a.env.Task != nil {
		a.chooseSignal()
	} else {
		a.do(set(r1, lower.HoldSignals[0]))
	}
	a.do(asm.FnSendSignalThread.Call(), jump(toNext))
}

// spin repeats until the thread is sure to stop on its way back to the program,
// or its tracer is gone or too slow.
func (a *assembler) spin() {
	if t := a.env.Task; t != nil {
		a.do(asm.FnGetCurrentTaskBtf.Call(), load(r1, r0, int16(t.ptrace), u32), asm.JEq.Imm(r1, 0, toNext),
			load(r1, r0, int16(t.jobctl), u64), asm.JSet.Imm(r1, trapStop, toNext),
			// Three readings of the clock make a round slow enough to stay within maxSteps.
			asm.FnKtimeGetNs.Call(), asm.FnKtimeGetNs.Call(), asm.FnKtimeGetNs.Call(),
			load(r1, scratch, lower.CellTime.Offset(), u64), sub(r0, r1), asm.JLT.Imm(r0, int32(spinLimit), toRepeat))
	}
	a.do(jump(toNext))
}
