package plan

import "github.com/sonde-trace/sonde/internal/core/value"

// Shape says how to read one value. Where an expression of a shape is
// unavailable, that shape is missing and those around it are not.
//
// Arrays are unrolled, pointers are followed to a fixed depth and a [Scan] has a
// fixed number of rounds, so the work of a hit is bounded.
type Shape interface{ walk(walker) Shape }

// Missing is a value that is known not to be readable at this site.
type Missing struct{ Reason Reason }

// Number is a value of kind Int, Uint, Hex, Bool, Char, Float32, Float64 or
// Symbol. X is already extended to 64 bits.
type Number struct {
	Kind value.Kind
	X    *Expr
	// Size is the width in bytes of its type or format, or zero if it has none.
	Size int
}

// Wide is a number of more than 64 bits. It becomes a value.Digits, or a
// value.Float64 if it is not finite.
type Wide struct {
	Format WideFormat
	Lo, Hi *Expr
}

// WideFormat is the layout of a [Wide].
type WideFormat uint8

// The layouts.
const (
	Int128   WideFormat = iota
	Uint128             // unsigned __int128
	Hex128              // the bits, as a word that starts with 0x
	Float80             // x87 extended precision: the low 16 bits of Hi count
	Float128            // IEEE 754 binary128
)

// Enum is the word for X, or the Number itself if it has none.
type Enum struct {
	Number
	Words *Words
}

// Words names numbers. It can be large, and is shared between sites.
type Words struct {
	Names map[uint64]string
	// Flags says that each name is one bit, so that A|B names a combination.
	Flags bool
}

// Word is a fixed word, such as None or nil.
type Word struct{ Text string }

// String is text in memory, of which Max bytes are captured at most.
type String struct {
	Addr *Expr
	Max  int
	// Len, unless nil, gives the length. A length of zero reads no memory.
	Len *Expr
	// Terminated says that the text ends at a NUL. With Len as well, as for a
	// char array, it ends at whichever comes first.
	Terminated bool
	// Hex shows each byte as two hexadecimal digits.
	Hex bool
}

// WideString is text of UTF-16 or UTF-32, of which Max characters are shown at most.
// Its bytes are those of Parts, which are [String]s, up to the first that is cut.
type WideString struct {
	Parts []Shape
	// Unit is 2 or 4 bytes.
	Unit, Max int
	// Terminated says that the text ends at a unit of zero.
	Terminated bool
}

// Chars is a char array that is not in memory: Len bytes of little-endian
// Words, which end at a NUL if they have one.
type Chars struct {
	Words []*Expr
	Len   int
}

// Struct is a value with named members.
type Struct struct{ Members []Member }

// Member is part of a [Struct].
type Member struct {
	Name  string
	Shape Shape
}

// Formatted is a structure that is shown as one text: Format, as package fmt
// reads it, with the members' texts in order. If a member has no text, the
// structure is shown.
type Formatted struct {
	Struct
	Format string
}

// List is the first Len of Elems, and is cut if Len is greater than their
// number. Elements from Len on are not read.
type List struct {
	Len   *Expr
	Elems []Shape
}

// Tuple is a fixed number of unnamed values.
type Tuple struct{ Elems []Shape }

// Variant is a named alternative and its content, such as Some(5).
type Variant struct {
	Name    string
	Content Shape
}

// Dynamic is a value whose type is known only at run time. Type gives a word.
type Dynamic struct{ Type, Content Shape }

// Switch is the shape of the first case that X equals, or else Default. The
// other shapes are not read.
type Switch struct {
	X       *Expr
	Cases   []Case
	Default Shape
}

// Case is an arm of a [Switch].
type Case struct {
	When  uint64
	Shape Shape
}

// Limits on what one site reads. The planner refuses a probe that needs more,
// and an engine must run anything within them.
const (
	MaxString    = 32 << 10  // bytes of one String
	MaxSiteBytes = 128 << 10 // the sum of each Memory's Size and each String's Max
	MaxSiteReads = 512       // the number of Memory and String reads
)
