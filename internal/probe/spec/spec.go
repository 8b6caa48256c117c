// Package spec turns the text of a probe into a syntax tree. It knows the
// grammar, and the spellings of perf probe, ktap and bpftrace, but no binary:
// what a name means is for package resolve to say.
package spec

import (
	"fmt"
	"slices"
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
	// Instant says that only the moment of each event matters, as at either end of a span.
	Instant bool
	// End is the second probe of 'START .. END'. See [ParseSpan].
	End *Probe
	// Listed says that the user gave the Values, even none, instead of taking
	// the default ones.
	Listed bool
	Values []Value
	Cond   *Expr // nil if there is none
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
	AsBytes               // hex
)

// Expr is a node of an expression, in a value or a condition.
type Expr struct {
	Span
	Op Op
	// X, Y and Z are the operands.
	X, Y, Z *Expr
	// Name is a variable (perhaps qualified, as ns::g), a member, a register
	// without its %, a cast's type without its stars, or an operator. NameSpan is
	// where it stands.
	Name     string
	NameSpan Span
	// Number is the N of $argN, the OFF of +OFF(X), or a type's stars.
	Number  int64
	Literal Literal // OpLiteral
	Format  Format  // OpSuffix
	AtExit  bool    // OpSuffix
	// Grouped says that the node stands in parentheses.
	Grouped bool
}

// Op is a kind of [Expr].
type Op uint8

// The kinds of expression.
const (
	OpVariable    Op = iota // Name. A Go global, main.count, is a member of the variable main
	OpMember                // X->Name or X.Name
	OpIndex                 // X[Y]
	OpSlice                 // X[Y:Z], where either bound may be nil
	OpLiteral               // Literal
	OpDeref                 // *X
	OpAddress               // &X
	OpUnary                 // Name X, for - + ~ and !
	OpBinary                // X Name Y
	OpConditional           // X ? Y : Z
	OpCast                  // (Name *)X, or (Name)X with Number 0
	OpAssert                // X.(Name)
	OpSuffix                // X:Format, X@exit or both, inside a larger expression
	OpLen                   // len(X)
	OpSizeof                // sizeof(X), or with no X sizeof(Name *)
	OpLoad                  // +Number(X): the memory there, as perf probe writes it
	OpRegister              // %Name
	OpArg                   // $argN
	OpParams                // $params; only as a whole value
	OpVars                  // $vars; only as a whole value
	OpRetval                // $retval
	OpDuration              // $duration
	OpTID                   // $tid
	OpPID                   // $pid
	OpComm                  // $comm
	OpCaller                // $caller
	OpLine                  // $line
)

// Is reports whether the node is a unary or binary operator with one of the names.
func (e *Expr) Is(operators ...string) bool {
	return (e.Op == OpUnary || e.Op == OpBinary) && slices.Contains(operators, e.Name)
}

// IsComparison reports whether the node is ==, !=, <, <=, >, >= or the glob ~.
func (e *Expr) IsComparison() bool {
	return e.Op == OpBinary && e.Is("==", "!=", "<", "<=", ">", ">=", "~")
}

// Contains reports whether the node, which may be nil, or one below it passes a test.
func (e *Expr) Contains(test func(*Expr) bool) bool {
	return e != nil && (test(e) || e.X.Contains(test) || e.Y.Contains(test) || e.Z.Contains(test))
}

// Value returns the node as a value without a key, with its suffix taken apart.
func (e *Expr) Value() Value {
	if e.Op == OpSuffix {
		return Value{Expr: e.X, Format: e.Format, AtExit: e.AtExit}
	}
	return Value{Expr: e}
}

// Literal is a constant.
type Literal struct {
	Span
	Kind LiteralKind
	// Magnitude and Negative give an Integer, so that all of int64 and uint64 fit.
	Magnitude uint64
	Negative  bool
	Notation  Notation
	// Unsigned and Long are C's suffixes. A Float is Long unless it ends in f.
	Unsigned, Long bool
	Float          float64
	Text           string // a String without its quotes and escapes, or a Word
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
	Word                       // an enumerator, a variant, true or NULL, which the parser takes for a variable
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
