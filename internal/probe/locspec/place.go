// Package locspec finds the spots in a binary that a location means: every copy
// of a function, every run of a line, every site of a USDT probe.
//
// The promise is one place passed per call, or per execution of a line. So the
// pieces that a compiler splits off a function are left out, and the copies
// that it makes are put in. Which instruction then takes the probe, and what is
// read there, is for package resolve to say.
package locspec

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/bulk"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// ErrNotFound means that a module does not define a location. Another may.
var ErrNotFound = errors.New("the location is not in this file")

// Form is what kind of spot a place is.
type Form uint8

// The forms.
const (
	Entry    Form = iota // the first instruction of a function
	Inlined              // the start of an inlined copy
	Indirect             // the resolver of a GNU indirect function
	Line                 // the start of a line
	Exact                // an instruction that the user gave by its address
	USDT
)

// Place is one spot that a location means.
type Place struct {
	varloc.Point
	Form Form
	// Schema has everything but the Fields.
	Schema event.Schema
	// Symbol is the linker's name for the function, where it has one.
	Symbol    string
	Semaphore addr.Linked
	// Repeats are the ways to PC that do not start a new call or execution.
	Repeats []isa.Edge

	code []addr.Range // of an inlined copy or a line
	// guessed says that this is one of several starts, or of a copy that stands for several calls.
	guessed bool
}

// Found is the answer for one location.
type Found struct {
	Places []Place // by address
	Notes  []string
}

// Finder finds places in one module. It is not safe for concurrent use.
type Finder struct {
	Module *module.Module
	Text   *isa.Text
	// NamesOnly says that no values will be read, so that Go's debug information is not needed.
	NamesOnly bool

	bodies    map[addr.Linked]*isa.Body
	fragments func() map[string][]addr.Range
}

// NewFinder fails if the module's code is of a kind that cannot be probed.
func NewFinder(m *module.Module) (*Finder, error) {
	bin := m.ELF()
	_, err := isa.For(bin.Arch)
	if err == nil && bin.AddrSize != 8 {
		err = errors.New("it is a 32-bit file, and sonde can place probes only in 64-bit code")
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be probed: %w", m.Path(), err)
	}
	f := &Finder{Module: m, Text: m.Text(), bodies: map[addr.Linked]*isa.Body{}}
	f.fragments = sync.OnceValue(f.findFragments)
	return f, nil
}

// Fork returns a finder for another goroutine.
func (f *Finder) Fork() *Finder {
	fork := *f
	fork.bodies = map[addr.Linked]*isa.Body{}
	return &fork
}

// Find returns the places of a probe's location, at least one.
func (f *Finder) Find(p *spec.Probe) (*Found, error) {
	found := &Found{}
	var err error
	switch p.Location.Kind {
	case spec.AtFunction:
		err = f.findEntries(found, p)
	case spec.AtFunctionOffset:
		err = f.findFunctionOffset(found, p)
	case spec.AtLine:
		err = f.findLine(found, p)
	case spec.AtOffset, spec.AtAddress:
		err = f.findAddress(found, &p.Location)
	case spec.AtUSDT:
		err = f.findUSDT(found, &p.Location)
	}
	if err == nil && len(found.Places) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	bulk.Sort(found.Places, func(a, b *Place) int { return cmp.Or(cmp.Compare(a.PC, b.PC), cmp.Compare(a.View, b.View)) })
	for i := range found.Places {
		f.finish(&found.Places[i], p)
	}
	return found, nil
}

// finish fills in what all forms of place have in common.
func (f *Finder) finish(at *Place, p *spec.Probe) {
	s := &at.Schema
	s.Name = cmp.Or(p.Name, s.Name, s.Function, p.Location.Name, fmt.Sprintf("%#x", p.Location.Offset))
	s.Object, s.BuildID = f.Module.Path(), f.Module.BuildID()
	s.Offset, _ = f.Module.ELF().Offset(at.PC)
	_, at.Go = f.Module.GoFunc(at.PC)
}

// Kind returns the kind of event that passing the place gives.
func (p *Place) Kind() event.Kind {
	switch {
	case p.Form == USDT:
		return event.USDT
	case p.IsLine:
		return event.Line
	}
	return event.Call
}
