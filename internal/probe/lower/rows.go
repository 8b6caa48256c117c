package lower

import "github.com/sonde-trace/sonde/internal/core/value"

// Totals are kept in one hash table that all programs and processes share. Its index
// has the 32-bit offsets of rows, which are never freed. A row's key is a 64-bit
// hash of its values. The values themselves come in the first records with that key.
//
// A row with a parent has part of that row's totals: those of one bucket of a
// histogram, or of some of the threads. Such rows lie in the spare area.
const (
	TotalsKeysUsed  = 64  // the bytes taken in the area of keys
	TotalsSpareUsed = 128 // and in the spare one
	TotalsIndex     = 4096
	IndexSlots      = 1 << 21
	TotalsKeys      = TotalsIndex + 4*IndexSlots
	TotalsSpare     = TotalsKeys + MaxKeys*RowUnit
	TotalsEnd       = TotalsSize - MaxRow
	TotalsSize      = 64 << 20

	// MaxKeys bounds the combinations of a site and its values.
	MaxKeys = 500_000
	// IndexProbes bounds the slots of the index that are tried for a key.
	IndexProbes = 128
	// Shards is how many groups of threads have a row each, to spare them one another's cache misses.
	Shards = 16
)

// The words of a row. The row at offset zero is a dummy.
const (
	RowKey    = 0
	RowParent = 8
	// RowCount counts the hits that were not sent, or for the entry of a call those with no exit yet.
	RowCount    = 16
	RowSent     = 24
	RowMeasures = 32

	RowUnit = 64
	MaxRow  = 256
)

// The flags of the steps for totals.
const (
	Signed    = 1 << iota // StepFold and StepSum: b is
	InSpare               // StepRow: a new row goes in the spare area
	PerThread             // StepRow: the key includes the thread's shard
)

// The constants of the hash. To fold x into h is to set h ^= x, and then twice h *= FoldMultiplier, h ^= h >> 32.
const (
	FoldMultiplier  = 0x5851f42d4c957f2d
	FoldUnavailable = 0x3c6ef372fe94f82b // stands for such a value
)

// The keys of the notes in the records of a site with Totals.
const (
	// NoteRows has the row of a hit or an exit, and then that of the call's entry, plus
	// Unsent. Either may be zero.
	NoteRows = 1<<64 - 16 - iota
	// NoteTimes has an exit's self and net time, if they are known.
	NoteTimes
)

// Unsent is added to an entry's row if the entry wrote no record.
const Unsent = 1

// Totals describes the rows of a site.
type Totals struct {
	Measures []Measure
	// Self says that exits work out self and net times, and Unsplit that the net time
	// is that of the whole function although values should split it.
	Self, Unsplit bool
}

// Measure is a number whose totals a row has.
type Measure struct {
	// Field is an index into the schema, or one of the times.
	Field int
	Kind  value.Kind
	// Sum, unless zero, is the offset of a 128-bit sum. Range is that of the greatest
	// number and of the complement of the least, with the top bit flipped if they are signed.
	Sum, Range int
}

// The fields of the times.
const (
	FieldDuration = -1 - iota
	FieldSelf
	FieldNet
)

// IsSigned reports whether the numbers are.
func (m *Measure) IsSigned() bool { return m.Kind == value.Int || m.Kind == value.Char }
