// Package tracepoint reads and writes the kernel's trace events: the format
// text that describes each kind, and the payloads laid out by it. trace.dat and
// perf.data both store them, in the blocks that trace-cmd.dat.v6(5) describes.
package tracepoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

// Magic starts a trace.dat file, and the tracing data in a perf.data file.
const Magic = "\x17\x08\x44tracing"

// Block names one of the six parts that describe the events. The numbers are
// the section IDs of trace.dat version 7; older layouts have them in this order.
type Block uint16

// The blocks.
const (
	Headers Block = 16 + iota
	FtraceFormats
	EventFormats
	Kallsyms
	Printk
	Comms
)

// ftraceSystem holds the events of the tracer itself, such as stacks.
const ftraceSystem = "ftrace"

// maxFormats is the number of IDs that a payload's 16 bits can tell apart.
const maxFormats = 1 << 16

// maxFormatSize is far above the kernel's longest, which list the names of thousands of constants.
const maxFormatSize = 1 << 20

// maxLines bounds each list of names: threads, kernel symbols and trace_printk formats.
const maxLines = 1 << 21

// readLines reads a list whose length in bytes has a given size.
func readLines(in *interop.Input, size int, what string) iter.Seq[string] {
	text := in.Bytes(in.Uint(size))
	if bytes.Count(text, []byte("\n")) > maxLines {
		in.Fail(fmt.Errorf("the list of %s is over the limit of %d lines", what, maxLines))
		text = nil
	}
	return strings.Lines(string(text))
}

// Catalog is what a file says about its trace events.
type Catalog struct {
	Version   string
	BigEndian bool
	PageSize  uint64
	// LongSize is the size of the kernel's long.
	LongSize int
	// Comms has the name of each thread.
	Comms map[int32]string
	// Kernel names kernel addresses from the file's own symbols.
	Kernel interop.Kernel

	formats map[uint64]*Format
	listed  int             // systems and formats, with repeats
	symbols func() *Symbols // nil if the file has none
	printk  map[uint64]string
}

// NewCatalog reads the start of the data, up to the first block. It sets the
// byte order of in.
func NewCatalog(in *interop.Input) (*Catalog, error) {
	if string(in.Bytes(uint64(len(Magic)))) != Magic {
		return nil, errors.New("the tracing data does not start with its magic number")
	}
	c := &Catalog{Version: in.CString(), BigEndian: in.Uint(1) != 0, LongSize: int(in.Uint(1))}
	in.BigEndian = c.BigEndian
	c.PageSize = in.Uint(4)
	if c.LongSize != 4 && c.LongSize != 8 {
		in.Fail(fmt.Errorf("the header is damaged: it says that a long has %d bytes", c.LongSize))
	}
	c.Comms, c.formats, c.printk = map[int32]string{}, map[uint64]*Format{}, map[uint64]string{}
	c.Kernel.Locate = c.Locate
	return c, in.Err()
}

// ReadBlocks reads the blocks up to last, which follow each other in in.
func (c *Catalog) ReadBlocks(in *interop.Input, last Block) error {
	for block := Headers; block <= last; block++ {
		if err := c.ReadBlock(in, block); err != nil {
			return err
		}
	}
	return nil
}

// ReadBlock reads one block.
func (c *Catalog) ReadBlock(in *interop.Input, block Block) error {
	switch block {
	case Headers:
		c.readHeaders(in)
	case FtraceFormats:
		c.readFormats(in, ftraceSystem)
	case EventFormats:
		for n := in.Count("event systems", 5); n > 0 && in.Err() == nil; n-- {
			c.readFormats(in, in.CString())
		}
	case Kallsyms:
		start := in.Pos()
		in.Skip(in.Uint(4))
		c.SetKallsyms(func() *interop.Input { return in.At(start) })
	case Printk:
		c.readPrintk(readLines(in, 4, "trace_printk formats"))
	case Comms:
		for line := range readLines(in, 8, "threads") {
			number, comm, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			if tid, err := strconv.ParseInt(number, 10, 32); err == nil {
				c.Comms[int32(tid)] = comm
			}
		}
	}
	return in.Err()
}

// SetKallsyms says where the Kallsyms block is. It is several megabytes, and is
// opened only when a kernel address needs a name.
func (c *Catalog) SetKallsyms(open func() *interop.Input) {
	c.symbols = sync.OnceValue(func() *Symbols { return ParseSymbols(readLines(open(), 4, "kernel symbols")) })
}

func (c *Catalog) readHeaders(in *interop.Input) {
	if in.CString() != "header_page" {
		in.Fail(errors.New("the header is damaged: the layout of its pages is missing"))
	}
	// A 32-bit recorder can run on a 64-bit kernel. This field has the kernel's size.
	for line := range readLines(in, 8, "page fields") {
		if f, ok := parseField(line); ok && f.name == "commit" && (f.size == 4 || f.size == 8) {
			c.LongSize = f.size
		}
	}
	in.CString()
	in.Skip(in.Uint(8))
}

// readFormats keeps the texts. A file has thousands, and uses a few.
func (c *Catalog) readFormats(in *interop.Input, system string) {
	count := in.Count("event formats", 8)
	if c.listed += max(count, 1); c.listed > maxFormats {
		in.Fail(fmt.Errorf("the event formats are over the limit of %d", maxFormats))
	}
	for ; count > 0 && in.Err() == nil; count-- {
		size := in.Uint(8)
		if size > maxFormatSize {
			in.Fail(fmt.Errorf("an event format of %d bytes is over the limit of %d MiB", size, maxFormatSize>>20))
		}
		text := in.Bytes(size)
		_, rest, _ := bytes.Cut(text, []byte("\nID:"))
		number, _, _ := bytes.Cut(rest, []byte("\n"))
		if id, err := strconv.ParseUint(string(bytes.TrimSpace(number)), 10, 32); err == nil {
			c.formats[id] = &Format{System: system, catalog: c, text: text}
		}
	}
}

// Format returns the format with an ID, or nil.
func (c *Catalog) Format(id uint64) *Format {
	f := c.formats[id]
	if f != nil && f.text != nil {
		f.parse()
	}
	return f
}

// InKernel reports whether an address lies in the kernel's part of the address
// space. For 32 bits it assumes the usual split, with Arm's modules just below it.
func (c *Catalog) InKernel(a addr.Runtime) bool {
	if c.LongSize == 4 {
		return a >= 0xbf000000
	}
	return a>>63 != 0
}

// Locate returns the symbol at a kernel address, or "", and the object that holds it.
func (c *Catalog) Locate(a addr.Runtime) (function, object string) {
	if c.symbols != nil {
		function, object = c.symbols().Find(a)
	}
	return function, cmp.Or(object, interop.KernelObject)
}
