package plan

// Scan is a small program that goes through a container in the target's memory
// and yields some of its entries. It is the one part of a plan that loops.
//
// Its statements see only constants, its variables and memory. Each reads memory
// afresh. None of that is recorded: only what the scan yields, and how it ended.
type Scan struct {
	// ID tells the scan from the others of its site.
	ID int
	// Inputs are the first variables. If one is unavailable, so is the scan.
	Inputs []*Expr
	// Vars is the number of variables, with the inputs. The others start with no defined value.
	Vars int
	Body []Statement
	// Rounds bounds the rounds of all loops together.
	Rounds int
}

// Outcome is how a scan ended.
type Outcome uint8

// The outcomes.
const (
	Finished Outcome = iota // it came to the end of its statements
	Enough                  // it yielded all that was wanted, or that there was room for
	GaveUp                  // it used up its rounds
	Broken                  // it had to test or yield something unavailable, or saw a broken invariant
	Absent                  // it saw that the key is not there
	Opaque                  // it came to something whose layout is not known
)

// Reason says why a scan with this outcome has yielded too little.
func (o Outcome) Reason() Reason {
	switch o {
	case GaveUp:
		return SearchLimit
	case Absent:
		return NoSuchKey
	case Opaque:
		return UnknownLayout
	}
	return Inconsistent
}

// Statement is a step of a [Scan].
type Statement interface{ statement() }

// Assign computes all of Values, and then gives them to Vars. They may be unavailable.
type Assign struct{ Vars, Values []*Expr }

// If runs Then if X is not zero, and otherwise Else.
type If struct {
	X          *Expr
	Then, Else []Statement
}

// Loop runs Body until a [Break].
type Loop struct{ Body []Statement }

// Break leaves the innermost [Loop].
type Break struct{}

// Yield gives an entry: the addresses of its key and of its value, or any two words.
type Yield struct{ Words [2]*Expr }

// Stop ends the scan with an outcome other than Finished.
type Stop struct{ Outcome Outcome }

func (Assign) statement() {}
func (If) statement()     {}
func (Loop) statement()   {}
func (Break) statement()  {}
func (Yield) statement()  {}
func (Stop) statement()   {}

// First returns the first word of the first thing that a scan yields.
func (s *Scan) First() *Expr {
	for _, x := range s.Inputs {
		if x.Op == OpUnavailable {
			return x
		}
	}
	return &Expr{Op: OpScan, Scan: s}
}

// Each is a list with an element for each of the first Len things that a scan
// yields. It is cut at Max, or where the site's record has grown to MaxSiteBytes.
// If the scan yields too few, a missing element ends the list. The scan must have
// one [Yield].
type Each struct {
	Scan *Scan
	Len  *Expr
	Max  int
	// Item stands, in Elem, for the words that were yielded. Both are OpItem.
	Item [2]*Expr
	Elem Shape
	// Sorted orders the elements; structures by their first members.
	Sorted bool
}

// ScanMultiplier mixes the words of a [Scan.Key].
const ScanMultiplier = 0x9e3779b97f4a7c15

// Seed is the key before anything is mixed in.
func (s *Scan) Seed() uint64 { return uint64(s.ID+1) * ScanMultiplier }

// Key returns the name that a record gives a run of the scan: a mix of its ID, its
// inputs and, unless that is nil, the Len of its [Each]. So two runs with one key are
// like two reads of one address. The key is that of the outcome and, outside an
// Each, the first word. What an Each yields has the keys that follow.
func (s *Scan) Key(length *Expr) *Expr {
	key := Const(s.Seed())
	mix := func(x *Expr) { key = Binary(OpMul, Binary(OpXor, x, key), Const(ScanMultiplier)) }
	for _, x := range s.Inputs {
		mix(x)
	}
	if length != nil {
		mix(length)
	}
	return key
}
