package unwind

import (
	"bytes"
	"runtime/debug"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/gotab"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// Binary holds the rules of one program or library, as far as they were needed.
type Binary struct {
	module *module.Module
	file   *elffile.File
	rules  cache.Map[site, *rule]
}

type site struct {
	pc       addr.Linked
	isReturn bool
}

// NewBinary returns the rules of m, which must stay open while they are used.
func NewBinary(m *module.Module) *Binary {
	return &Binary{module: m, file: m.ELF()}
}

func (b *Binary) ruleAt(pc addr.Linked, isReturn bool) *rule {
	s := site{pc, isReturn}
	r, ok := b.rules.Get(s)
	if !ok {
		var err error
		if r, err = b.derive(s); err != nil {
			r = noFile
		}
		b.rules.Put(s, r, int(unsafe.Sizeof(*r)))
	}
	return r
}

// within returns an address inside the instruction that s stands for. A call
// can be the last instruction of its function.
func (s site) within() addr.Linked {
	if s.isReturn {
		return s.pc - 1
	}
	return s.pc
}

func (b *Binary) derive(s site) (_ *rule, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	code, second := sigreturnCode(b.file.Arch)
	if bytes.HasPrefix(b.file.At(s.pc), code) || bytes.HasPrefix(b.file.At(s.pc-second), code) {
		return signalRule(b.file.Arch), nil
	}
	if table := b.module.GoTable(); table != nil {
		if r := goRule(b.file.Arch, table, s); r != nil {
			return r, nil
		}
	}
	if fde, ok := b.module.CallFrames().FDE(s.within()); ok {
		if row, ok := fde.RowAt(s.within()); ok {
			return ruleFromRow(&row, fde.Signal), nil
		}
	}
	return b.ruleFromCode(s), nil
}

// goRule follows the tables that Go's runtime unwinds by, which stripping
// leaves in place. It returns nil for code that is not Go's.
func goRule(arch addr.Arch, table *gotab.Table, s site) *rule {
	fn, ok := table.FuncAt(s.within())
	depth, known := table.SPDelta(s.within())
	switch {
	case !ok || !known:
		return nil
	case fn.TopFrame && fn.Name != "runtime.sigtramp":
		return outermost
	case fn.SPWrite && s.pc != fn.Entry:
		return &rule{ends: true, cut: cutOtherStack}
	}
	r := stackRule(arch, int64(depth))
	if depth > 0 && arch == addr.ARM64 {
		r.saved = []slot{{addr.ARM64LR, int32(-depth)}}
	} else if depth > 0 {
		r.saved = append(r.saved, slot{addr.RBP, -16})
	}
	// A signal handler makes it look as if the interrupted code had called these.
	if fn.Name == "runtime.sigpanic" || fn.Name == "runtime.asyncPreempt" {
		if r.interrupts = true; arch == addr.ARM64 {
			// It also pushed the link register, to put the interrupted address there.
			const pushed = 16
			r.cfaOffset += pushed
			r.ra, r.saved = addr.ARM64PC, []slot{{addr.ARM64LR, -pushed}}
			if depth > 0 {
				r.saved = append(r.saved, slot{addr.ARM64PC, int32(-pushed - depth)})
			} else {
				r.computed = []computed{{addr.ARM64PC, cfi.Rule{Kind: cfi.InRegister, Reg: addr.ARM64LR}}}
			}
		}
	}
	return r
}
