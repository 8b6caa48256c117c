package calls

import (
	"path"
	"strconv"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Function is one row of a summary: a function with all its copies and clones,
// or another kind of probe, or a function as one kind of sample saw it.
type Function struct {
	Identity
	// ID numbers the functions from 0, in order of appearance.
	ID int
	// Label is the name to show. It is not escaped.
	Label string
	// Line is the line of the first schema that was seen.
	Line int
	// Inexact says that one of its schemas is.
	Inexact bool
	// Partial says that its probes were taken off before the recording ended.
	Partial bool

	unentered  bool // it has had a call whose start was not seen
	nameless   bool // only an address tells its calls from those of others
	lastThread *Thread
	lastLedger *ledger
}

// Marks says in words what is doubtful about the function's counts.
func (f *Function) Marks() (marks []string) {
	if f.Inexact {
		marks = append(marks, "count may be off")
	}
	if f.Partial {
		marks = append(marks, "partial")
	}
	return marks
}

// CostMark is how a row says that its median duration [Functions.IsMostlyCost].
const CostMark = "mostly the probes' own time"

// IsMostlyCost reports whether the probes of a call would take more than half of a
// duration. They add more than the bare hit that the recording has measured.
func (fs *Functions) IsMostlyCost(d time.Duration) bool { return d < 3*fs.probeCost }

// note takes what a Note says about probes.
func (fs *Functions) note(e *event.Event) {
	if e.Schema == nil {
		fs.probeCost = max(fs.probeCost, e.Duration)
		return
	}
	grow.Add(&fs.takenOff, [2]string{e.Schema.Name, e.Schema.Object})
	for _, f := range fs.byIdentity {
		f.Partial = f.Partial || f.Name == e.Schema.Name && f.Object == e.Schema.Object
	}
}

// Identity is what tells functions apart. Its fields are as in a schema.
type Identity struct {
	// Kind is event.Call for calls and returns alike.
	Kind                         event.Kind
	Name, Function, Object, File string
	BuildID                      addr.BuildID
	Span                         event.SpanKind

	line    int          // of a Line
	offset  addr.Offset  // where there is no name at all
	address addr.Runtime // where there is no offset either
}

// Functions gives equal functions one pointer. The zero value is ready.
type Functions struct {
	takenOff   map[[2]string]bool // by name and object
	probeCost  time.Duration
	byIdentity map[Identity]*Function
	bySchema   cache.ByPointer[event.Schema, *Function]
}

// Of returns the function that an event counts for.
func (fs *Functions) Of(e *event.Event) *Function {
	kind := e.Kind
	if kind == event.Return || kind == event.Unwound {
		kind = event.Call
	}
	f, ok := fs.bySchema.Get(e.Schema)
	if !ok || f.Kind != kind {
		f = fs.bySchema.Put(e.Schema, fs.Find(kind, e.Schema, 0), 0)
	}
	if f.nameless {
		return fs.Find(kind, e.Schema, e.Addr)
	}
	return f
}

// Find returns the function of a schema, which it does not keep.
func (fs *Functions) Find(kind event.Kind, s *event.Schema, at addr.Runtime) *Function {
	id := Identity{Kind: kind, Name: s.Name, Function: s.Function, Object: s.Object, BuildID: s.BuildID, Span: s.Span, address: at}
	nameless := false
	switch {
	case kind == event.Sample: // A sample's file varies with what was inlined there.
	case s.Name == "" && s.Function == "":
		id.offset, nameless = s.Offset, s.Offset == 0
	case s.File != "":
		id.File = path.Clean(s.File)
	}
	if kind == event.Line {
		id.line = s.Line
	}
	f := fs.byIdentity[id]
	if f == nil {
		f = &Function{Identity: id, ID: len(fs.byIdentity), Label: label(kind, s, at), nameless: nameless}
		if id.File != "" {
			f.Line = s.Line
		}
		grow.Put(&fs.byIdentity, id, f)
	}
	f.Inexact, f.Partial = f.Inexact || s.Inexact, fs.takenOff[[2]string{s.Name, s.Object}]
	return f
}

func label(kind event.Kind, s *event.Schema, at addr.Runtime) string {
	switch {
	case kind == event.Sample && s.Function == "":
		return line.UnknownIn(s.Object)
	case kind == event.Sample || s.Name == "":
		return line.Where(s, at)
	case kind == event.Line && s.Name == s.Function && s.File != "":
		return s.Name + " " + line.Base(s.File) + ":" + strconv.Itoa(s.Line)
	}
	return s.Name
}
