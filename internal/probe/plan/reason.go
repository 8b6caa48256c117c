package plan

// Reason says why a value is missing, in words for the user. The empty Reason is
// none. Code tells reasons apart only by the constants here.
type Reason string

// The reasons that planning finds.
const (
	OptimizedOut     Reason = "optimized out"
	InVectorRegister Reason = "in a vector register"
	InX87Register    Reason = "in an x87 register"
	NotStoredYet     Reason = "not stored yet"
	NotSetYet        Reason = "not set yet"
	Uncertain        Reason = "location not certain"
	ResultDropped    Reason = "result may be optimized away"
	TooLarge         Reason = "too large; name a part of it"
	TooMuchToRead    Reason = "too much to read at one place"
	TypeNotDescribed Reason = "type not described"
	DamagedDebugInfo Reason = "damaged debug information"
	UnknownLayout    Reason = "layout not known"
	InvalidVariant   Reason = "invalid variant"
	NotAtEntry       Reason = "known only at a function's entry"
	NotComputable    Reason = "computed in a way that sonde cannot repeat" // A plan has only 64-bit integers.
)

// The reasons that usually only a run finds.
const (
	NullPointer     Reason = "null pointer"
	Unreadable      Reason = "unreadable memory"
	DivisionByZero  Reason = "division by zero"
	OutOfRange      Reason = "index out of range"
	Overflow        Reason = "overflow"
	ShiftCount      Reason = "shift count out of range"
	NegativeCount   Reason = "negative count"
	NoSuchKey       Reason = "no such key"
	SearchLimit     Reason = "too large; the search gave up"
	Inconsistent    Reason = "corrupt or being changed"
	TextCut         Reason = "depends on text past --str"
	NoThreadBlock   Reason = "not yet used by this thread"
	NoThreadStorage Reason = "thread-local storage not found"
)
