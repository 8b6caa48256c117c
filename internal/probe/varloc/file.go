// Package varloc finds where a variable's bits are at a point in the code: in
// registers, in memory, or computed from those.
//
// It never guesses. DWARF can be wrong at a function's entry, and the calling
// convention in a function that the optimizer rewrote. Each is used only where it
// is known to hold (entry.go), and known compiler faults are recognized
// (quirks.go). Otherwise the value is missing, with the reason.
package varloc

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Point is a place in the code where values are read.
type Point struct {
	PC addr.Linked
	// View tells apart the states that gcc describes at one address.
	View uint64
	// Function is the probed instance, out-of-line or inlined. It is zero
	// without debug information.
	Function debuginfo.DIE
	// Scopes cover PC, innermost first. Without them only Function's own
	// variables are in scope.
	Scopes []debuginfo.DIE
	// AtEntry says that the registers and the stack pointer are as at the first
	// instruction of the out-of-line function.
	AtEntry bool
	// Clone says that the code is a copy that the optimizer may have given
	// other parameters.
	Clone bool
	// IsLine makes $vars the default values, instead of $params.
	IsLine bool
	// Line is that of the statement.
	Line int
	// IsUSDT makes the Operands the default values, and the meaning of $argN.
	IsUSDT   bool
	Operands string
	Go       bool
}

// File is one module, with what has been learned of it. It is not safe for
// concurrent use.
type File struct {
	Module  *module.Module
	Machine *abi.Machine // nil if the architecture is not supported
	target  plan.Target
	types   *types.Table
	units   map[*debuginfo.Unit]*unit
	globals map[globalKey]*Global
	flows   cache.Map[addr.Linked, *dataflow]
	// lenders says of a function, by its entry, whether it takes an address in its frame.
	lenders cache.Map[addr.Linked, bool]
}

// NewFile prepares to find variables for an engine. It reads nothing yet.
func NewFile(m *module.Module, target plan.Target) *File {
	return &File{Module: m, Machine: abi.For(m.ELF().Arch), target: target, units: map[*debuginfo.Unit]*unit{}, globals: map[globalKey]*Global{}}
}

// Types returns the file's types.
func (b *File) Types() *types.Table {
	if b.types == nil {
		b.types = types.NewTable(b.Module.DWARF())
	}
	return b.types
}

// unit is what is known of a compilation unit as a whole.
type unit struct {
	*debuginfo.Unit // nil without debug information
	language        debuginfo.Language
	// gcc is set for that compiler. Any other but Go's is taken to be built on LLVM.
	gcc        bool
	gccRelease int
	// marksRewrites says that the compiler marks a function from which it removed
	// a parameter or the result. LLVM does since release 15.
	marksRewrites bool
	// optimized is set if the unit as a whole is known to be.
	optimized bool
	// goOptimized is unset for Go that was built with -N.
	goOptimized bool

	typed *bool
	// rangeBodies has the Go functions in which a range over a function has a body.
	rangeBodies map[string]bool
	calls       map[addr.Linked][]callSite
	// tailCalls has those by the function that they name.
	tailCalls map[debuginfo.DIE][]callSite
}

func (b *File) unitOf(u *debuginfo.Unit) *unit {
	if known := b.units[u]; known != nil {
		return known
	}
	found := &unit{Unit: u}
	b.units[u] = found
	if u == nil {
		return found
	}
	found.language, found.gcc = u.Language(), u.ByGCC()
	for flag := range strings.FieldsSeq(u.Producer()) {
		if strings.HasPrefix(flag, "-O") {
			found.optimized = flag != "-O0"
		}
	}
	if found.language == debuginfo.LangRust {
		found.optimized = rustOptimized(u)
	}
	if words := strings.Fields(u.Producer()); found.gcc && len(words) > 2 { // as in "GNU C17 12.2.0"
		found.gccRelease = u.ProducerVersion(words[1] + " ")
	}
	found.goOptimized = !slices.Contains(strings.Fields(u.Producer()), "-N")
	found.marksRewrites = u.ProducerVersion("clang version ") >= 15 || u.ProducerVersion("rustc version 1.") >= 65
	return found
}

// variablesSampled is how many locations tell whether a unit was optimized.
const variablesSampled = 500

// rustOptimized looks for a variable in a register, since rustc does not record
// its flags and keeps every variable in memory unless it optimizes.
func rustOptimized(u *debuginfo.Unit) bool {
	sampled := 0
	for die := range u.Root().Descendants {
		if sampled > variablesSampled {
			break
		} else if die.Tag() != dwarf.TagFormalParameter {
			continue
		}
		for _, l := range die.Attr(dwarf.AttrLocation).Locations() {
			if sampled++; dwarfop.Of(l.Expr, u).Has(dwarfop.Regx, dwarfop.StackValue) {
				return true
			}
		}
	}
	return sampled == 0
}
