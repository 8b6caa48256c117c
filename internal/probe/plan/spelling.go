package plan

import "github.com/sonde-trace/sonde/internal/core/value"

// Styled is Content with a style for its text. For value.Spelled that is the word
// which Text gives; if it gives none, Content is plain.
type Styled struct {
	Style         value.Style
	Text, Content Shape
}

// Spelling is a word that writes the numbers and strings of Parts as people do. It
// is missing if a part is, or if they make no sense together.
type Spelling struct {
	Notation Notation
	Parts    []Shape
}

// Notation is a way of writing, which says what the parts are.
type Notation uint8

// The notations.
const (
	// Duration is a count, and the numerator and denominator of its unit in seconds: 1m30s.
	Duration Notation = iota
	// LongDuration is seconds and nanoseconds, written as a Duration.
	LongDuration
	// Seconds is seconds and nanoseconds, of a span or since some epoch: 90.5s.
	Seconds
	// Time is seconds since 1970, nanoseconds, and the zone's offset in seconds, which
	// is taken as zero if it is missing: 2024-05-06T07:08:09Z.
	Time
	// IPv4 is a word with the four bytes in network order, and perhaps a port.
	IPv4
	// IPv6 is two words with the bytes in network order, a zone's name or number, and perhaps a port.
	IPv6
	// UnixSocket is the path in a sockaddr_un.
	UnixSocket
)
