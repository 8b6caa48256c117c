// Package maps prints mappings, as a table or as JSON.
package maps

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Origin says where rows come from, and so which columns they have.
type Origin int

// The origins.
const (
	OfFile Origin = iota
	OfProcess
	OfTrace
)

// Printer prints rows as they come.
type Printer struct {
	out       *bufio.Writer
	origin    Origin
	json      bool
	timeWidth int // 0 until the heading has been printed
}

// NewPrinter returns a Printer, which must be closed.
func NewPrinter(out io.Writer, origin Origin, json bool) *Printer {
	return &Printer{out: bufio.NewWriterSize(out, 64<<10), origin: origin, json: json}
}

// Print prints a row. A failure shows in Close.
func (p *Printer) Print(r *event.MappingSpan) {
	dst := p.out.AvailableBuffer()
	if p.json {
		dst = AppendJSON(dst, r, p.origin)
	} else {
		dst = p.appendText(dst, r)
	}
	_, _ = p.out.Write(append(dst, '\n')) // The writer keeps its error.
}

// Close prints what is buffered.
func (p *Printer) Close() error { return p.out.Flush() }

// The columns' widths, each with the gap that follows.
const (
	pidWidth     = 9
	addressWidth = 27
	permsWidth   = 7
	offsetWidth  = 10
	buildIDWidth = 10
)

func (p *Printer) appendText(dst []byte, r *event.MappingSpan) []byte {
	if p.timeWidth == 0 {
		p.timeWidth = len(line.AppendTime(nil, r.From)) + 4
		if p.origin != OfFile {
			dst = fmt.Appendf(dst, "%-*s", pidWidth, "PID")
		}
		if p.origin == OfTrace {
			dst = fmt.Appendf(dst, "%-*s%-*s", p.timeWidth, "FROM", p.timeWidth, "TO")
		}
		dst = fmt.Appendf(dst, "%-*s%-*s%-*s%-*sOBJECT\n",
			addressWidth, "ADDRESS", permsWidth, "PERMS", offsetWidth, "OFFSET", buildIDWidth, "BUILD ID")
	}
	start := len(dst)
	// cell ends a cell of a width, which shows "-" if it is empty.
	cell := func(row []byte, width int) {
		if len(row) == start {
			row = append(row, '-')
		}
		for row = append(row, ' '); len(row) < start+width; {
			row = append(row, ' ')
		}
		dst, start = row, len(row)
	}
	m := &r.Mapping
	if p.origin != OfFile {
		cell(strconv.AppendInt(dst, int64(r.PID), 10), pidWidth)
	}
	if p.origin == OfTrace {
		if cell(line.AppendTime(dst, r.From), p.timeWidth); r.Ended {
			dst = line.AppendTime(dst, r.To)
		}
		cell(dst, p.timeWidth)
	}
	cell(strconv.AppendUint(append(strconv.AppendUint(dst, uint64(m.Start), 16), '-'), uint64(m.End), 16), addressWidth)
	if m.WholeObject {
		cell(dst, permsWidth)
		cell(dst, offsetWidth)
	} else {
		cell(append(dst, m.Perms.String()...), permsWidth)
		cell(strconv.AppendUint(dst, uint64(m.Offset), 16), offsetWidth)
	}
	cell(append(dst, m.BuildID.Short()...), buildIDWidth)
	if dst = text.AppendSafe(dst, cmp.Or(m.Path, "[anonymous]")); m.Deleted {
		dst = append(dst, " (deleted)"...)
	}
	return dst
}

// AppendJSON appends a row as an object, without the keys that do not apply.
func AppendJSON(dst []byte, r *event.MappingSpan, origin Origin) []byte {
	m, open := &r.Mapping, len(dst)
	if origin != OfFile {
		dst = line.AppendInt(dst, "pid", int64(r.PID))
	}
	if dst = line.AppendHex(line.AppendHex(dst, "start", uint64(m.Start)), "end", uint64(m.End)); !m.WholeObject {
		dst = line.AppendString(line.AppendHex(dst, "offset", uint64(m.Offset)), "perms", m.Perms.String())
	}
	if dst = line.AppendString(dst, "path", m.Path); m.Deleted {
		dst = append(dst, `,"deleted":true`...)
	}
	if dst = line.AppendString(dst, "build_id", m.BuildID.String()); m.Inode != 0 {
		dst = fmt.Appendf(dst, `,"device":"%02x:%02x","inode":%d`, m.Major, m.Minor, m.Inode)
	}
	if origin == OfTrace {
		if dst = line.AppendInt(dst, "from_ns", int64(r.From)); r.Ended {
			dst = line.AppendInt(dst, "to_ns", int64(r.To))
		}
	}
	dst[open] = '{'
	return append(dst, '}')
}
