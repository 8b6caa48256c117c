package cfi

import (
	"errors"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// CallSite is a stretch of code from which an exception may come.
type CallSite struct {
	addr.Range
	// LandingPad is where the unwinder then resumes the function, or 0.
	LandingPad addr.Linked
}

// CallSites reads the call-site table of the entry's LSDA, in the format that
// GCC and LLVM use for every language. Split says that the landing pads may lie
// in the code of another entry.
func (f FDE) CallSites(bin *elffile.File) (sites []CallSite, split bool, err error) {
	if f.LSDA == 0 {
		return nil, false, nil
	}
	s := newSection(bin, bin.At(f.LSDA), f.LSDA, true)
	c := s.cursor()
	base := f.Start
	if encoding := c.U8(); encoding != encOmit {
		base, split = s.pointer(&c, encoding), true
	}
	if c.U8() != encOmit {
		c.ULEB() // where the types are
	}
	format := c.U8() & encFormat
	table := c.Sub(c.ULEB())
	for end := f.Start; table.Len() > 0 && c.Err() == nil; {
		site := CallSite{Range: addr.Range{Start: f.Start + addr.Linked(s.number(&table, format))}}
		site.End = site.Start + addr.Linked(s.number(&table, format))
		if pad := s.number(&table, format); pad != 0 {
			site.LandingPad = base + addr.Linked(pad)
		}
		table.ULEB() // the action
		if table.Err() != nil || site.Start < end || site.End < site.Start || site.Start > f.End {
			if split { // The length takes in the tables of the function's later parts.
				break
			}
			return nil, false, errors.New("its table of exception handlers is damaged")
		}
		sites, end = append(sites, site), site.Start
	}
	return sites, split, c.Err()
}
