package patch

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// Instrumented returns the sites at which code built with -finstrument-functions
// calls its hooks: in the procedure linkage table, or at the calls themselves.
func (f *File) Instrumented() (sites []Site, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	bin := f.code.ELF
	names := map[string]Hook{"__cyg_profile_func_enter": InstrumentedEnter, "__cyg_profile_func_exit": InstrumentedExit}
	hooks := map[addr.Linked]Hook{} // by the address of a definition, or of a word that the loader fills
	for name, hook := range names {
		if bin.Dynamic().SOName != "" { // A library's own definitions, such as glibc's, are reached through the table.
			break
		}
		for _, s := range bin.Lookup(name) {
			if other, ok := hooks[s.Addr]; ok && other != hook {
				return nil, nil // They do nothing, and were merged into one function.
			}
			hooks[s.Addr] = hook
		}
	}
	if bytes.Contains(bin.DynamicStrings(), []byte("__cyg_profile_func_e")) { // That spares most files the decoding of their relocations.
		for _, r := range bin.Relocs() {
			if hook, ok := names[r.Symbol]; ok && (r.Kind == elffile.RelocJumpSlot || r.Kind == elffile.RelocGlobDat) {
				hooks[r.At] = hook
			}
		}
	}
	for target, hook := range hooks {
		transfers, err := f.code.TransfersTo(target)
		if err != nil {
			return nil, fmt.Errorf("%s: not all calls of its instrumentation hooks can be found: %w", bin.Path, err)
		}
		for _, a := range transfers {
			s, fn := Site{At: a, Hook: hook, Cookie: InstrumentedCalled}, f.code.FuncAt(a)
			if i, _ := fn.Find(a); fn.Insts[i].Flow == isa.Call {
				s.Cookie = InstrumentedCalling
			}
			sites = append(sites, s)
		}
	}
	slices.SortFunc(sites, func(a, b Site) int { return int(a.At) - int(b.At) })
	return sites, nil
}

// AddressesTaken returns, sorted, the entries of the functions whose addresses
// a function or its direct callees take. For the resolver of an IFUNC, these
// are the implementations that it may choose.
func (f *File) AddressesTaken(function addr.Linked) (entries []addr.Linked, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	const maxFunctions = 16
	for pending, n := []addr.Linked{function}, 0; n < min(len(pending), maxFunctions); n++ {
		fn := f.code.FuncAt(pending[n])
		if fn == nil || fn.Err != nil {
			if n > 0 {
				continue
			}
			return nil, fmt.Errorf("%s: the function at %#x cannot be decoded", f.module.Path(), function)
		}
		for _, a := range fn.AddressesTaken() {
			if stored, ok := f.code.ELF.Pointer(a); ok && !f.code.ELF.IsCode(a) {
				a = stored
			}
			if g := f.code.FuncAt(a); g != nil && g.Start == a {
				entries = append(entries, a)
			}
		}
		for i, in := range fn.Insts {
			if a := fn.Target(i); in.Direct && !fn.Contains(a) && !f.code.IsStub(a) && !slices.Contains(pending, a) {
				pending = append(pending, a)
			}
		}
	}
	slices.Sort(entries)
	return slices.Compact(entries), nil
}
