package debuginfo

import (
	"debug/dwarf"
	"strings"
	"sync"
	"unsafe"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/demangle"
)

// Frame is one level of the calls in progress at an address. Parts that are not
// known are zero. Its strings are copies, so they outlive the sections.
type Frame struct {
	Function                    string // qualified, with no parameters, hash or clone suffix
	Mangled                     string // the linkage name, or else the plain name
	File                        string
	Line, Column, Discriminator int
	StartFile                   string // where the function is declared
	StartLine                   int
	Start                       addr.Linked // the function's entry; 0 if it is inlined
	Inlined                     bool        // into the next frame
}

// Detail selects the parts of a [Frame] that take work to find. The others may be left empty.
type Detail uint8

// The parts.
const (
	WithFunction  Detail = 1 << iota // takes demangling
	WithStartFile                    // often takes another unit's line table
	AllDetail     = WithFunction | WithStartFile
)

// function is what all copies of a function in a unit share.
type function struct {
	mangled  string
	declLine uint32

	fileOnce sync.Once
	declFile string

	nameOnce sync.Once
	name     string
	die      DIE
	shared   *mangledName // nil unless mangled is a C++ or Rust symbol
}

// unnamed stands for a function of which nothing is known.
var unnamed function

// mangledName lets all the units that use a function demangle it only once.
type mangledName struct {
	symbol string
	source cache.Lazy[string]
}

func (f *function) findFile() {
	f.declFile = position(f.die.Inherited(dwarf.AttrDeclFile), Value{}, Value{}).File
}

func (f *function) findName() {
	if s := f.shared; s != nil {
		f.name = s.source.Get(func() string { return demangle.Name(s.symbol) })
	} else if f.name = f.die.QualifiedName(); f.name == "" || f.name == f.mangled {
		f.name = f.mangled
	} else {
		f.name = strings.Clone(f.name)
	}
}

// Frames appends the frames at pc, innermost first. A frame has no name at all if
// only the line table covers pc.
//
// An assembler describes each alias of a function as a function of its own. For
// such code Frames reports that a symbol may have a better name.
func (d *Data) Frames(dst []Frame, pc addr.Linked, detail Detail) (_ []Frame, preferSymbol bool) {
	u := d.UnitAt(pc)
	if u == nil {
		return dst, false
	}
	lines := u.lineTable()
	var row lineState
	at := sourcePoint{file: noFile}
	if lines.rowAt(pc, &row) {
		at = sourcePoint{row.file, row.line, row.column, row.discriminator}
	}
	r := u.routineAt(pc)
	if r == nil {
		if at.file != noFile {
			dst = appendFrame(dst, &unnamed, lines, at)
		}
		return dst, false
	}
	tree := u.callTree(r)
	for i, _ := tree.spans.find(pc); ; i = int(tree.calls[i].caller) {
		call := u.details(&tree.calls[i])
		dst = appendFrame(dst, call.function, lines, at)
		frame := &dst[len(dst)-1]
		if detail&WithStartFile != 0 {
			call.function.fileOnce.Do(call.function.findFile)
			frame.StartFile = call.function.declFile
		}
		if detail&WithFunction != 0 {
			call.function.nameOnce.Do(call.function.findName)
			frame.Function = call.function.name
		}
		if i == 0 {
			frame.Start = tree.entry
			return dst, u.language == LangAsm
		}
		frame.Inlined, at = true, call.site
	}
}

// appendFrame fills the frame in its place, which is much quicker than copying it there.
func appendFrame(dst []Frame, fn *function, lines *lineTable, at sourcePoint) []Frame {
	dst = append(dst, Frame{})
	f := &dst[len(dst)-1]
	f.Mangled, f.StartLine = fn.mangled, int(fn.declLine)
	f.File, f.Line, f.Column, f.Discriminator = lines.path(uint64(at.file)), int(at.line), int(at.column), int(at.discriminator)
	return dst
}

// sourcePoint is a position whose file is still a number.
type sourcePoint struct{ file, line, column, discriminator uint32 }

const noFile = ^uint32(0)

// callDetails is what is read of a call once an address has fallen in it.
type callDetails struct {
	function *function
	site     sourcePoint // in the caller
}

func (u *Unit) details(c *call) *callDetails {
	if details := c.details.Load(); details != nil {
		return details
	}
	return u.readDetails(c)
}

func (u *Unit) readDetails(c *call) *callDetails {
	d := u.DIEAt(uint64(c.off))
	details := &callDetails{function: functionOf(d), site: sourcePoint{file: noFile}}
	for attr, v := range d.attrs {
		switch attr {
		case dwarf.AttrCallFile:
			details.site.file = v.number()
		case dwarf.AttrCallLine:
			details.site.line = v.number()
		case dwarf.AttrCallColumn:
			details.site.column = v.number()
		case attrGNUDiscriminator:
			details.site.discriminator = v.number()
		}
	}
	c.details.Store(details)
	return details
}

// namer returns the entry that says what the function d is called. For most
// copies that is their abstract origin.
func (d DIE) namer() DIE {
	if d.Tag() == dwarf.TagSubprogram && (d.Has(dwarf.AttrName) || d.Has(dwarf.AttrLinkageName) || d.Has(attrMIPSLinkageName)) {
		return d
	}
	if origin := d.Attr(dwarf.AttrAbstractOrigin).Ref(); origin.Valid() {
		return origin
	}
	return d
}

func functionOf(d DIE) *function {
	if d = d.namer(); !d.Valid() {
		return &unnamed
	}
	u := d.u
	u.functionsMu.Lock()
	defer u.functionsMu.Unlock()
	return grow.Entry(&u.functions, d.off, func() *function { return newFunction(d) })
}

func newFunction(d DIE) *function {
	var name, linkage, line Value
	inherit := func(dst *Value, v Value) {
		if !dst.Valid() {
			*dst = v
		}
	}
	for i, at := 0, d; i < maxOrigins && at.Valid(); i++ {
		var next Value
		for attr, v := range at.attrs {
			switch attr {
			case dwarf.AttrName:
				inherit(&name, v)
			case dwarf.AttrLinkageName, attrMIPSLinkageName:
				inherit(&linkage, v)
			case dwarf.AttrDeclLine:
				inherit(&line, v)
			case dwarf.AttrAbstractOrigin, dwarf.AttrSpecification:
				inherit(&next, v)
			}
		}
		at = next.Ref()
	}
	f := &function{die: d, declLine: line.number()}
	switch symbol := linkage.Str(); {
	case demangle.IsMangled(symbol):
		f.shared = d.u.file.intern(symbol)
		f.mangled = f.shared.symbol
	case symbol != "":
		f.mangled = strings.Clone(symbol)
	default:
		f.mangled = strings.Clone(name.Str())
	}
	return f
}

// intern goes by where the symbol is, which saves reading it. Linkers merge
// equal strings, and a name that is stored twice is merely demangled twice.
func (d *Data) intern(symbol string) *mangledName {
	d.symbolsMu.Lock()
	defer d.symbolsMu.Unlock()
	return grow.Entry(&d.symbols, unsafe.StringData(symbol), func() *mangledName { return &mangledName{symbol: strings.Clone(symbol)} })
}
