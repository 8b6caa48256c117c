package inprocess

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

var le = binary.LittleEndian

// program is a compiled plan in the runtime's tables.
type program struct {
	sites []programSite // one for each of the code's Probes
	meter *engine.Meter
}

type programSite struct {
	at    uint32 // of its layout.Site, which is its cookie
	first uint32
	spent uint32
}

// word returns the runtime's number for a register, and the flag that a site with it needs.
func word(r addr.Reg) (n, flag uint16) {
	if vector, half, ok := r.Vector(); ok {
		return uint16(layout.WordVectors + 2*vector + half), layout.SiteVectors
	}
	if r == addr.RFLAGS {
		return layout.WordFlags, layout.SiteFlags
	}
	return uint16(r), 0
}

// install copies compiled code into the tables. Its sites are switched off.
func (im *image) install(code *lower.Code, firstSource int) (*program, error) {
	base, err := im.add(code.Table)
	if err != nil {
		return nil, err
	}
	common, stores := commonSite(code)
	common.Program = base
	p, moved := &program{meter: engine.NewMeter(code)}, map[uint32]bool{}
	for _, probe := range code.Probes {
		site, cells := common, map[uint32]bool{}
		for _, at := range reachable(code.Table, uint32(probe.Cookie)) {
			step := code.Table[at:][:lower.StepSize]
			cells[le.Uint32(step[lower.AtA:])], cells[le.Uint32(step[lower.AtB:])] = true, true
			if lower.StepKind(le.Uint16(step)) == lower.StepSelect {
				cells[le.Uint32(step[lower.AtC:])] = true
			}
			if grow.Add(&moved, at) {
				move(im.tables()[base+at:][:lower.StepSize], base, firstSource)
			}
		}
		if im.sites++; im.sites < len(im.shared.Spent) {
			site.Spent = uint32(im.sites)
		}
		loads := loadsOf(&site, code.Layout, func(c lower.Cell) bool { return cells[uint32(c.Offset())] })
		data, _ := binary.Append(nil, le, &site) // These have fixed sizes.
		data, _ = binary.Append(data, le, slices.Concat(loads, stores))
		at, err := im.add(data)
		if err != nil {
			return nil, err
		}
		p.sites = append(p.sites, programSite{at, base + uint32(probe.Cookie), site.Spent})
	}
	im.programs = append(im.programs, p)
	return p, nil
}

// enable switches a program's sites on, in every process.
func (im *image) enable(p *program) {
	for _, s := range p.sites {
		atomic.StoreUint32(&(*layout.Site)(unsafe.Pointer(&im.tables()[s.at])).First, s.first)
	}
}

// commonSite returns what all sites of a program share, and the words of their records.
func commonSite(code *lower.Code) (site layout.Site, stores []uint16) {
	l := code.Layout
	for _, r := range l.Registers {
		if n, flag := word(r.Reg); r.Offset != lower.RecordPC {
			stores, site.Flags = append(stores, n), site.Flags|flag
		}
	}
	if l.ThreadPointer != 0 {
		stores, site.Flags = append(stores, layout.WordThreadPointer), site.Flags|layout.SiteThread
	}
	if l.Calls {
		site.Flags |= layout.SiteCalls
	}
	const overrun, vectors = 16, 8 * layout.Words // A copy goes by whole words.
	site.Stores, site.Saved = uint16(len(stores)), uint16(code.Saved)
	site.SavedAt = uint32(code.Cells * lower.CellSize)
	site.BodyAt = site.SavedAt + uint32((code.Saved+1)*lower.CellSize+l.Body)
	site.Scratch = site.BodyAt + uint32(code.LongestBody()+code.MaxRead+overrun+vectors)&^7
	return site, stores
}

// loadsOf returns the registers that a site's steps read, with their cells, and completes its flags.
func loadsOf(site *layout.Site, l *lower.Layout, reads func(lower.Cell) bool) (loads []uint16) {
	for _, r := range l.Registers {
		if n, _ := word(r.Reg); r.Cell != 0 && reads(r.Cell) {
			loads = append(loads, n, uint16(r.Cell.Offset()))
		}
	}
	if site.Loads = uint16(len(loads) / 2); reads(lower.CellTime) {
		site.Flags |= layout.SiteTime
	}
	if reads(lower.CellTID) || reads(lower.CellThreadPointer) || reads(lower.CellStackRoom) {
		site.Flags |= layout.SiteThread
	}
	return loads
}

// reachable returns the steps that can run from a first one.
func reachable(table []byte, first uint32) (steps []uint32) {
	seen := map[uint32]bool{0: true}
	for pending := []uint32{first}; len(pending) > 0; pending = pending[1:] {
		if at := pending[0]; !seen[at] {
			seen[at], steps = true, append(steps, at)
			pending = append(pending, le.Uint32(table[at+lower.AtNext:]), le.Uint32(table[at+lower.AtOther:]))
		}
	}
	return steps
}

// move makes a step right for a table that starts at base.
func move(step []byte, base uint32, firstSource int) {
	add := func(at int, n uint32) { le.PutUint32(step[at:], le.Uint32(step[at:])+n) }
	for _, at := range []int{lower.AtNext, lower.AtOther} {
		if le.Uint32(step[at:]) != 0 {
			add(at, base)
		}
	}
	switch lower.StepKind(le.Uint16(step)) {
	case lower.StepEqual, lower.StepLess, lower.StepGlob:
		add(lower.AtAK, base)
	case lower.StepEmit:
		add(lower.AtN, lower.Tag(uint32(firstSource), false))
	default:
	}
}
