// Package tsdl parses the metadata of a CTF 1.8 trace, which is written in the
// Trace Stream Description Language (Common Trace Format 1.8.3, section 7). It
// gives the JSON metadata of CTF 2 in the same terms.
package tsdl

// Class is the kind of a [Type].
type Class uint8

// The classes. An enumeration is an Integer with Labels.
const (
	Integer Class = iota
	Float
	String
	Struct
	Variant
	Array
)

// Order is a byte order.
type Order uint8

// The byte orders. Native is that of the trace.
const (
	Native Order = iota
	Little
	Big
)

// Roles that are no names in CTF 1.8.
const (
	NoRole    = "no role"
	ClockRole = "the clock"
)

// Type describes a field. Types may be shared, and are immutable.
type Type struct {
	Class Class
	Align uint64 // in bits; a power of two

	// Integer and Float
	Bits   uint64
	Order  Order
	Signed bool
	Hex    bool
	Text   bool   // it is a character
	Clock  string // the clock whose value it holds
	// Labels name an Integer's values. If a Variant has them, they choose its members.
	Labels []Label

	// Only CTF 2 has these.
	Boolean  bool
	Variable bool   // it is in LEB128
	Role     string // the name that CTF 1.8 gives to a field with this meaning
	Unit     uint64 // the bytes of a code unit, in text that is not UTF-8
	Optional bool   // a Variant that may hold nothing
	Up       int    // how many of the structures around it Path starts outside

	Members []Member // Struct and Variant
	Element *Type    // Array
	Length  uint64   // Array, unless it has a Path
	// Path names the field that holds an Array's length or selects a Variant's member.
	Path []string

	depth int
}

// Member is a field of a structure, or an option of a variant. Its name is as
// declared, with any leading underscore.
type Member struct {
	Name string
	Type *Type
}

// Label names a range of an enumeration. Signed bounds are in two's complement.
type Label struct {
	Name      string
	Low, High uint64
}

// Block is a declaration such as trace, stream or event.
type Block struct {
	// Values has the text of each "name = value".
	Values map[string]string
	// Types has the type of each "name := type".
	Types map[string]*Type
}

// Metadata has the blocks of a trace by their keyword, in the order declared.
type Metadata map[string][]Block
