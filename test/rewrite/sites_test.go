package rewrite_test

import (
	"math/rand/v2"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/probe/patch/flow"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// eachFunc visits the functions that a table or symbol describes.
func (f *target) eachFunc(visit func(*flow.Code, *flow.Func)) {
	code, err := flow.New(f.module)
	testprog.Check(f.t, err)
	for _, r := range f.module.ELF().Code() {
		for a := r.Start; a < r.End; {
			fn := code.FuncAt(a)
			if a = max(a+1, fn.End); fn.Declared && !code.IsStub(fn.Start) {
				visit(code, fn)
			}
		}
	}
}

// functions returns all that are entered by a call.
func (f *target) functions() (all []addr.Linked) {
	f.eachFunc(func(code *flow.Code, fn *flow.Func) {
		if size, known := code.FrameSize(fn.Start); !known || size == code.Set.EntryFrameSize() {
			all = append(all, fn.Start)
		}
	})
	return all
}

// instructions returns a random share of all instructions but padding, in random order.
func (f *target) instructions(share float64, seed uint64) (sites []patch.Site) {
	random := rand.New(rand.NewPCG(seed, 0))
	f.eachFunc(func(_ *flow.Code, fn *flow.Func) {
		first := len(sites)
		for i := range fn.Insts {
			if !fn.Unused(i) && random.Float64() < share {
				sites = append(sites, patch.Site{At: fn.Addr(i), Cookie: uint32(len(sites))})
			}
		}
		own := sites[first:]
		random.Shuffle(len(own), func(i, j int) { own[i], own[j] = own[j], own[i] })
	})
	return sites
}

// everything plans the system calls, a share of the instructions, and all calls.
func (f *target) everything(share float64, seed uint64) *patch.Layout {
	f.t.Helper()
	syscalls, err := f.Syscalls()
	testprog.Check(f.t, err)
	layout := f.Calls(f.functions(), nil, slices.Concat(syscalls, f.instructions(share, seed)))
	for _, r := range layout.Refused {
		if r.Hook == patch.Syscall {
			f.t.Errorf("%s: the system call at %#x is refused: %s", f.module.Path(), r.At, r.Reason)
		}
	}
	return layout
}

// scribbler is a hook that keeps the registers and flags, and spoils the stack below it.
// For a system call it answers that it did not make it.
func scribbler(arch addr.Arch) []byte {
	if arch == addr.ARM64 {
		return []byte("\xf0\x43\x3f\xa9\xf0\x43\x3e\xa9\xc0\x03\x5f\xd6") // stp x16,x16,[sp,#-16]; stp x16,x16,[sp,#-32]; ret
	}
	return []byte(decline + "\x6a\xff\x6a\xff\x48\x8d\x64\x24\x10\xc3") // push $-1; push $-1; lea 16(%rsp),%rsp; ret
}
