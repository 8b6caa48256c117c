package varloc

import (
	"debug/elf"
	"path"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// threadPointer returns the base of thread-local storage. Where the kernel's copy
// may be left from before an exec, it is believed only if the thread's table
// lists a first block just above it.
func (f *Frame) threadPointer() *plan.Expr {
	base, threads := &plan.Expr{Op: plan.OpThreadPointer}, f.Machine.Threads
	if !threads.Lags {
		return base
	}
	const largestGap = 1 << 16
	glibc := f.Word(InMemory(base), threads.Vector)
	musl := f.Word(InMemory(base.Plus(threads.MuslVector)), 0)
	first := plan.Select(glibc, f.Word(InMemory(glibc), 2*WordSize), f.Word(InMemory(musl), WordSize))
	current := plan.Binary(plan.OpLeU, first.Sub(base.Plus(2*WordSize)), plan.Const(largestGap))
	return base.Only(current, plan.NoThreadStorage)
}

// threadBlock returns the address of this file's thread-local variables.
func (f *Frame) threadBlock() *plan.Expr {
	file := f.Module.ELF()
	segment, ok := file.Segment(elf.PT_TLS)
	if !ok {
		return plan.Unavailable(plan.NoThreadStorage)
	}
	dynamic := file.Dynamic()
	if file.Type == elf.ET_EXEC || dynamic.Flags1&elf.DF_1_PIE != 0 || dynamic.Interp != "" && dynamic.SOName == "" {
		return f.threadPointer().Plus(f.Machine.Threads.Executable(segment.Addr, segment.MemSize, segment.Align))
	}
	// A library learns from the loader where its block is. A relocation that has
	// a symbol might lead to another file's variable instead.
	r := f.relocation("", elffile.RelocTLSStatic, elffile.RelocTLSModule, elffile.RelocTLSDesc)
	switch {
	case r == nil:
		return plan.Unavailable(plan.NoThreadStorage)
	case r.Kind == elffile.RelocTLSModule:
		return f.threadLocal(r)
	}
	return f.threadLocal(r).Plus(-r.Addend)
}

// privateThreadLocal finds the symbol of a static thread-local variable, to
// which gcc for arm64 gives no location.
func (f *Frame) privateThreadLocal(die debuginfo.DIE) (found elffile.Symbol, ok bool) {
	source := path.Base(die.Unit().Root().Name())
	for _, file := range []*elffile.File{f.Module.ELF(), f.Module.DebugELF()} {
		if file == nil || !file.HasSymtab() {
			continue
		}
		matches := slices.DeleteFunc(file.Containing(die.Name()), func(s elffile.Symbol) bool {
			return s.Type != elf.STT_TLS || path.Base(s.File) != source || s.Size != uint64(f.Types().Of(die.Type()).Size) ||
				demangle.Name(s.Name) != die.QualifiedName()
		})
		if len(matches) == 1 {
			return matches[0], true
		}
	}
	return found, false
}

// threadLocal returns the address that a relocation leads to: a variable's or,
// for a module's number, its block's.
func (f *Frame) threadLocal(r *elffile.Reloc) *plan.Expr {
	slot := InMemory(f.Address(r.At))
	switch r.Kind {
	case elffile.RelocTLSStatic:
		return f.threadPointer().Add(f.Word(slot, 0))
	case elffile.RelocTLSDesc: // Its argument is an offset, or points to the loader's own record.
		argument := f.Word(slot, WordSize)
		return plan.Select(f.isStaticDescriptor(slot), f.threadPointer().Add(argument), f.throughRecord(InMemory(argument)))
	}
	return f.moduleBlock(f.Word(slot, 0), func(generation *plan.Expr) *plan.Expr {
		return generation.Equals(f.loaderGeneration())
	})
}

func (f *Frame) isStaticDescriptor(slot Location) *plan.Expr {
	want := f.Machine.Threads.StaticDescriptor
	if want == 0 {
		return f.Word(slot, WordSize).IsNegative()
	}
	code := InMemory(f.Word(slot, 0))
	startsAt := func(offset int64) *plan.Expr { return f.Word(code, offset).Is(want) }
	return startsAt(0).Or(startsAt(4))
}

// throughRecord finds a variable by the loader's record of it: a module, an
// offset and, in glibc, the generation from which a table knows that module.
func (f *Frame) throughRecord(record Location) *plan.Expr {
	block := f.moduleBlock(f.Word(record, 0), func(generation *plan.Expr) *plan.Expr {
		return plan.Binary(plan.OpLeU, f.Word(record, 2*WordSize), generation)
	})
	return block.Add(f.Word(record, WordSize))
}

// moduleBlock looks a module up in the thread's table. isCurrent tells from the
// table's generation whether the entry is that module's.
func (f *Frame) moduleBlock(module *plan.Expr, isCurrent func(generation *plan.Expr) *plan.Expr) *plan.Expr {
	musl, at := slices.ContainsFunc(f.Module.ELF().Dynamic().Needed, isMusl), f.Machine.Threads.Vector
	if musl {
		at = f.Machine.Threads.MuslVector
	}
	vector := f.load(f.threadPointer().Plus(at), WordSize)
	entry := func(size uint64) Location {
		return InMemory(vector.Add(plan.Binary(plan.OpMul, module, plan.Const(size))))
	}
	if musl {
		return f.Word(entry(WordSize), 0)
	}
	// glibc's entries hold a block and what to free, and are filled on first use.
	// One that was allocated may be left from a library that has been unloaded.
	found := entry(2 * WordSize)
	block, allocated := f.Word(found, 0), f.Word(found, WordSize)
	none := plan.Unavailable(plan.NoThreadBlock)
	current := plan.Select(allocated, isCurrent(f.Word(InMemory(vector), 0)), plan.Const(1))
	listed := plan.Binary(plan.OpLeU, module, f.Word(InMemory(vector.Plus(-2*WordSize)), 0))
	return plan.Select(listed, plan.Select(plan.Binary(plan.OpLtS, plan.Const(0), block), plan.Select(current, block, none), none), none)
}

func isMusl(library string) bool { return library == "libc.so" || strings.Contains(library, "musl") }

// loaderGeneration returns the number that a thread's table has when it is up to
// date. glibc does not export it, but __tls_get_addr starts by loading it.
func (f *Frame) loaderGeneration() *plan.Expr {
	r := f.relocation("__tls_get_addr", elffile.RelocJumpSlot, elffile.RelocGlobDat)
	if r == nil || f.Machine.Threads.Generation == nil {
		return plan.Unavailable(plan.NoThreadStorage)
	}
	start := string(f.Machine.Threads.Generation)
	code := f.afterLanding(f.load(f.Address(r.At), WordSize))
	operand := code.Plus(int64(len(start)))
	address := operand.Plus(4).Add(f.Number(InMemory(operand), 32, true))
	return f.load(address, WordSize).Only(f.holds(code, start), plan.NoThreadBlock)
}

// afterLanding passes over the landing pad that a function may start with.
func (f *Frame) afterLanding(code *plan.Expr) *plan.Expr {
	padded := f.load(code, 4).Is(uint64(f.Machine.Threads.Landing))
	return plan.Select(padded, code.Plus(4), code)
}

// holds tests whether memory starts with some bytes.
func (f *Frame) holds(address *plan.Expr, want string) *plan.Expr {
	matches := plan.Const(1)
	for _, c := range Constant([]byte(want)) {
		matches = f.load(address.Plus(c.Start/8), c.Size/8).Equals(c.Word).And(matches)
	}
	return matches
}

var errnoVariable = types.Scalar(types.Int, 4, true, "int")

// Errno finds that variable as the file's own code does, through the C
// library's __errno_location. It reads from that function what it would return.
func (f *Frame) Errno() (Object, bool) {
	const finder = "__errno_location"
	var code *plan.Expr
	if r := f.relocation(finder, elffile.RelocJumpSlot, elffile.RelocGlobDat); r != nil {
		code = f.load(f.Address(r.At), WordSize)
	} else if own := f.Module.SymbolsNamed(finder); len(own) > 0 {
		code = f.Address(own[0].Addr)
	}
	if code == nil || f.Machine.Threads.Errno == nil {
		return Object{}, false
	}
	code = f.afterLanding(code)
	offset := plan.Unavailable("not yet used by this file") // The loader binds the function at its first call.
	for _, form := range f.Machine.Threads.Errno {
		operand := code.Plus(int64(len(form.Before)))
		end, n := operand.Plus(form.Size), f.Number(InMemory(operand), 8*form.Size, true)
		if form.Indirect {
			n = f.load(end.Add(n), WordSize)
		}
		offset = plan.Select(f.holds(code, form.Before).And(f.holds(end, form.After)), n, offset)
	}
	return Object{Type: errnoVariable, At: InMemory(f.threadPointer().Add(offset))}, true
}
