// Package spec turns the text of a probe into a syntax tree. It knows the
// grammar, and the spellings of perf probe, ktap and bpftrace, but no binary:
// what a name means is for package resolve to say.
package spec

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Span is a range of bytes in a probe's text.
type Span struct{ Start, End int }

// Probe is one parsed probe.
type Probe struct {
	Text string
	// Index is the probe's position among those that the user gave. The parser
	// leaves it zero.
	Index int
	// origin is FILE:LINE, for a probe from a list.
	origin string
	Name   string // NAME=, if given
	// Object is a short name, soname or path; "*" for every object; or empty.
	Object   string
	Location Location
	Return   bool
	// Listed says that the user gave the Values, even none, instead of taking
	// the default ones.
	Listed bool
	Values []Value
	Cond   Cond // nil if there is none
}

// Location is where a probe stops.
type Location struct {
	Span
	Kind LocationKind
	// Name is a function, which may be a glob; for AtLine a function or a source
	// file; for AtUSDT the probe's name, which may be a glob.
	Name string
	// Glob says that Name has a * or ? that is not part of a name: see Matches.
	Glob    bool
	pattern string
	// File is the source file in FUNC@FILE.
	File string
	// Line is a line of the file Name or File, or else counts from the first
	// line of the function Name.
	Line int
	// Offset counts from the function's entry, for AtOffset from the start of
	// the file, and for AtAddress is a link-time address.
	Offset   uint64
	Provider string // AtUSDT; empty for any
}

// LocationKind is the form of a location.
type LocationKind uint8

// The forms of location.
const (
	AtFunction       LocationKind = iota // FUNC[@FILE]
	AtFunctionOffset                     // FUNC[@FILE]+OFFSET
	AtLine                               // FILE:LINE, FUNC[@FILE]:LINE
	AtOffset                             // 0xOFFSET
	AtAddress                            // bpftrace's uprobe:BIN:0xADDRESS
	AtUSDT                               // usdt:PROVIDER:NAME
)

// Value is one thing to read.
type Value struct {
	// Key is the value's NAME, or else its expression as typed, with any @exit.
	Key    string
	Named  bool // Key is a NAME
	Expr   *Expr
	Format Format
	AtExit bool
}

// Format overrides how a value is shown. The zero Format keeps its type's way.
type Format struct {
	Span
	Kind FormatKind
	Bits int // 8, 16, 32 or 64; 0 for the type's own width
}

// FormatKind is a way of showing a value.
type FormatKind uint8

// The formats.
const (
	AsTyped    FormatKind = iota
	AsSigned              // s8 ... s64
	AsUnsigned            // u8 ... u64
	AsHex                 // x, x8 ... x64
	AsString              // string
	AsSymbol              // symbol
)

// Expr is a node of a value's expression.
type Expr struct {
	Span
	Op Op
	// X is the operand, and Y the index of an OpIndex.
	X, Y *Expr
	// Name is a variable (perhaps qualified, as ns::g), a member, a register
	// without its %, or a type without its stars. NameSpan is where it stands.
	Name     string
	NameSpan Span
	// Number is a literal, the N of $argN, the OFF of +OFF(X), or a cast's stars.
	Number int64
}

// Op is a kind of [Expr].
type Op uint8

// The kinds of expression.
const (
	OpVariable Op = iota // Name. A Go global, main.count, is a member of the variable main
	OpMember             // X->Name or X.Name
	OpIndex              // X[Y]
	OpNumber             // Number, as an index or an address to cast
	OpDeref              // *X
	OpAddress            // &X
	OpCast               // (Name *)X, or (Name)X with Number 0
	OpLen                // len(X)
	OpLoad               // +Number(X): the memory there, as perf probe writes it
	OpRegister           // %Name
	OpArg                // $argN
	OpParams             // $params; only as a whole value
	OpVars               // $vars; only as a whole value
	OpRetval             // $retval
	OpDuration           // $duration
	OpTID                // $tid
)

// Cond is a condition: a [*Compare], [*Logic] or [*Not].
type Cond interface{ cond() }

// Compare tests a value against a literal.
type Compare struct {
	Span
	Value   Value
	Op      string // ==, !=, <, <=, >, >= or ~
	Literal Literal
}

// Logic joins two conditions with && or, if Or is set, ||.
type Logic struct {
	Or   bool
	A, B Cond
}

// Not negates a condition.
type Not struct{ A Cond }

func (*Compare) cond() {}
func (*Logic) cond()   {}
func (*Not) cond()     {}

// Literal is the right side of a comparison.
type Literal struct {
	Span
	Kind LiteralKind
	// Magnitude and Negative give an Integer, so that all of int64 and uint64 fit.
	Magnitude uint64
	Negative  bool
	Notation  Notation
	Float     float64
	Text      string // a String without its quotes and escapes, or a Word
}

// Notation is how an Integer was written, where that bears on its meaning.
type Notation uint8

// The notations.
const (
	Decimal     Notation = iota
	Prefixed             // 0xff, 0b11 or 0o7
	LeadingZero          // 0644. Magnitude is its octal value; Rust reads it as decimal
	Character            // '\xff'
	Duration             // 5ms
)

// LiteralKind is the form of a literal.
type LiteralKind uint8

// The forms of literal.
const (
	Integer LiteralKind = iota // 42, -1, 0x2a, 'a', or a duration such as 5ms in nanoseconds
	Float                      // 1.5
	String                     // "text"
	Word                       // an enumerator, a variant, true, false, NULL, nullptr or nil
)

// Error is a fault at one place in a probe.
type Error struct {
	Text    string // the whole probe
	At      Span
	Message string
}

// Errorf returns an [*Error] about part of the probe.
func (p *Probe) Errorf(at Span, format string, args ...any) error {
	return &Error{Text: p.Text, At: at, Message: fmt.Sprintf(format, args...)}
}

// messagePrefix is what the command line prints ahead of an error.
const messagePrefix = "sonde: "

// Error gives the probe and, on a second line, carets under the fault. They
// line up when the first line follows messagePrefix.
func (e *Error) Error() string {
	end := min(e.At.End, len(e.Text))
	start := min(e.At.Start, end)
	indent := len(messagePrefix) + utf8.RuneCountInString(e.Text[:start])
	width := max(1, utf8.RuneCountInString(e.Text[start:end]))
	return e.Text + "\n" + strings.Repeat(" ", indent) + strings.Repeat("^", width) + " " + e.Message
}
