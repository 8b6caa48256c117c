// Package export writes traces for viewers and query engines: Perfetto, pprof,
// folded stacks and Parquet. docs/export.md says what each one holds.
//
// The formats are written by hand, and tested against their own libraries and
// readers, because those libraries' initialisation would slow every start of
// sonde.
package export

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/paths"
)

// Writer writes one file, from one trace or from several in turn.
type Writer interface {
	event.Writer
	// Begin comes before each trace's events.
	Begin(info *event.Info)
	// Omitted says, after Close, what the file could not hold.
	Omitted() []string
}

// maxPaths keeps a profile's memory near 100 MB.
const maxPaths = 1 << 20

// profile is the part that folded stacks and pprof share.
type profile struct {
	nester calls.Nester
	tree   *paths.Tree
	gaps   calls.Gaps
}

func newProfile(detailed bool) profile {
	tree := paths.NewTree(detailed, maxPaths)
	return profile{nester: calls.Nester{Visitor: tree}, tree: tree}
}

func (p *profile) Begin(*event.Info) { p.nester.Close() }

func (p *profile) Write(e *event.Event) error {
	p.gaps.Add(e)
	p.nester.Add(e)
	return nil
}

func (p *profile) Omitted() []string {
	var notes []string
	if lost := p.gaps.String(); lost != "" {
		notes = append(notes, lost+" while recording, so the counts are too low")
	}
	if p.tree.Untimed > 0 {
		notes = append(notes, fmt.Sprintf("%d of the calls have only a bound for a duration, so their time counts for their callers", p.tree.Untimed))
	}
	if p.tree.Shortened {
		notes = append(notes, "some call paths were too deep or too many to keep whole; each function's own count and time are exact")
	}
	if p.tree.Partial > 0 {
		notes = append(notes, fmt.Sprintf("%d of the stacks end early and lack their outermost callers; `sonde report -s` says why", p.tree.Partial))
	}
	return notes
}

// validUTF8 writes each byte that is not UTF-8 as \xNN, as the JSON output does.
func validUTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&b, `\x%02x`, s[0])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// appendValidUTF8 is [validUTF8] for bytes.
func appendValidUTF8(dst, s []byte) []byte {
	if utf8.Valid(s) {
		return append(dst, s...)
	}
	return append(dst, validUTF8(string(s))...)
}

// message is a protocol buffer being written.
type message []byte

func (m message) key(field, wireType int) message {
	return binary.AppendUvarint(m, uint64(field<<3|wireType))
}

func (m message) number(field int, n uint64) message { return binary.AppendUvarint(m.key(field, 0), n) }

func (m message) fixed(field int, n uint64) message {
	return binary.LittleEndian.AppendUint64(m.key(field, 1), n)
}

func (m message) bytes(field int, b []byte) message {
	return append(binary.AppendUvarint(m.key(field, 2), uint64(len(b))), b...)
}

func (m message) text(field int, s string) message { return m.bytes(field, []byte(validUTF8(s))) }

// begin starts a field whose content is appended in place, up to end.
func (m message) begin(field int) (message, int) {
	m = append(m.key(field, 2), 0)
	return m, len(m)
}

func (m message) end(start int) message {
	size := len(m) - start
	if size < 0x80 {
		m[start-1] = byte(size)
		return m
	}
	var prefix [binary.MaxVarintLen64]byte
	n := binary.PutUvarint(prefix[:], uint64(size))
	m = append(m, prefix[1:n]...)
	copy(m[start+n-1:], m[start:start+size])
	copy(m[start-1:], prefix[:n])
	return m
}
