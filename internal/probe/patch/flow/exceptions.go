package flow

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

func (f *Func) pinLandingPads() {
	if !f.hasLSDA {
		return
	}
	c := f.code
	fde, _ := c.frames.Around(f.Start)
	sites, split, err := fde.CallSites(c.ELF)
	if err != nil {
		f.pinAll()
	}
	for _, s := range sites {
		f.pin(s.LandingPad)
	}
	if split {
		all := c.landingPads()
		for i, _ := slices.BinarySearch(all, f.Start); i < len(all) && all[i] < f.End; i++ {
			f.pin(all[i])
		}
	}
}

// findLandingPads returns, sorted, the landing pads of the functions that are split into parts.
func (c *Code) findLandingPads() (pads []addr.Linked) {
	for fde := range c.frames.FDEs() {
		if sites, split, _ := fde.CallSites(c.ELF); split { // A damaged table pins all of its own function.
			for _, s := range sites {
				pads = append(pads, s.LandingPad)
			}
		}
	}
	slices.Sort(pads)
	return pads
}

// FaultsMatter reports whether the program may count on the address of a fault
// in the function, so that an instruction that may fault must not move: Go makes
// a panic of it, -fnon-call-exceptions an exception, and the handlers of virtual
// machines look for their own routines, which are assembly without call frames.
func (f *Func) FaultsMatter() bool {
	return f.Go != nil || !f.hasFrame && f.code.linksLibraries() || f.code.faultsUnwind()
}

// hasNonCallExceptions looks for a handler of code that makes no call. A function that
// faults need not have one. On amd64 the runtime covers that; elsewhere the compiler's flags count too.
func (c *Code) hasNonCallExceptions() bool {
	if len(c.ELF.Sections) > 0 && c.ELF.Section(".gcc_except_table") == nil {
		return false
	}
	for fde := range c.frames.FDEs() {
		if fde.LSDA == 0 {
			continue
		}
		sites, _, _ := fde.CallSites(c.ELF) // A damaged table pins all of its own function.
		for _, s := range sites {
			if s.LandingPad != 0 && s.Start < s.End && !c.arch.hasCall(c.bytes(s.Range)) {
				return true
			}
		}
	}
	if c.Set.Arch != addr.AMD64 && c.module.DWARF() != nil {
		for u := range c.module.DWARF().Units() {
			if strings.Contains(u.Producer(), "-fnon-call-exceptions") {
				return true
			}
		}
	}
	return false
}
