package interop

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// MaxTables bounds the kinds of event in a written file. A trace event's ID has 16 bits.
const MaxTables = 60000

// Type is what a column holds.
type Type uint8

// The types. Numbers have 64 bits.
const (
	none Type = iota
	Signed
	Unsigned
	Hex
	Float
	String // a string of the traced program
	Text   // any other value, as sonde prints it

	// Array is added to Signed, Unsigned, Hex or Float for a list of them.
	Array Type = 0x80
)

// Column is one field of a [Table].
type Column struct {
	Label string // the value's own name
	Name  string // the same as an identifier, unique in its table
	Type  Type
}

// Table is a kind of event with fixed, typed columns.
type Table struct {
	// Index counts the tables from 0 in the order of their first use.
	Index int
	// Name is the probe's. It has a suffix if it would otherwise not tell a call from its end.
	Name    string
	Columns []Column
}

// Cell is one value of a row: Text for a String or Text column, otherwise Num.
// An Array has its length in Num and its little-endian elements in Text.
type Cell struct {
	Num  uint64
	Text []byte
}

// Tables fits events into tables. The other formats have no way to mark a value
// as missing, and a zero in its place would be a lie. So a table is chosen by
// the types that an event's values turn out to have, and a probe whose value is
// sometimes missing gets a second table, with the reason in a Text column.
type Tables struct {
	// All has the tables by Index.
	All []*Table
	// Rich says that the format has Float and Array columns.
	Rich bool
	// Omit is told of what does not fit.
	Omit *Omissions

	bySchema  cache.ByPointer[event.Schema, map[string]*Table] // and then by shape
	byContent map[string]*Table
	called    map[string]bool

	shape []byte // the event's kind, then the Type of each field and each extra
	cells []Cell
	text  []byte
}

// extras are the parts of an event that become columns after its values.
var extras = []event.Field{{Name: "duration_ns"}, {Name: "goroutine"}, {Name: "period"}}

// Row returns an event's table and its cells, which are valid until the next call.
func (t *Tables) Row(e *event.Event) (*Table, []Cell, error) {
	t.shape, t.cells, t.text = append(t.shape[:0], byte(e.Kind)), t.cells[:0], t.text[:0]
	rest := e.Data
	for range e.Schema.Fields {
		var v value.Value
		v, rest = value.Next(rest)
		t.add(t.cell(v))
	}
	ended := e.Kind == event.Return || e.Kind == event.Unwound
	t.addExtra(ended && e.Flags&event.Untimed == 0, uint64(e.Duration))
	t.addExtra(e.Goroutine != 0, e.Goroutine)
	t.addExtra(e.Kind == event.Sample, e.Count)

	byShape, ok := t.bySchema.Get(e.Schema)
	if !ok {
		byShape = t.bySchema.Put(e.Schema, map[string]*Table{}, 0)
	}
	if table := byShape[string(t.shape)]; table != nil {
		return table, t.cells, nil
	}
	table, err := t.find(e)
	byShape[string(t.shape)] = table
	return table, t.cells, err
}

func (t *Tables) add(kind Type, cell Cell) {
	if t.shape = append(t.shape, byte(kind)); kind != none {
		t.cells = append(t.cells, cell)
	}
}

func (t *Tables) addExtra(present bool, n uint64) {
	if present {
		t.add(Unsigned, Cell{Num: n})
	} else {
		t.add(none, Cell{})
	}
}

// number returns the column type and the bits of a value, if it is a number that the format has.
func (t *Tables) number(v value.Value) (Type, uint64) {
	switch {
	case v.Kind == value.Int, v.Kind == value.Char:
		return Signed, v.Num
	case v.Kind == value.Uint, v.Kind == value.Bool:
		return Unsigned, v.Num
	case v.Kind == value.Hex, v.Kind == value.Symbol && len(v.Text) == 0:
		return Hex, v.Num
	case t.Rich && (v.Kind == value.Float32 || v.Kind == value.Float64):
		return Float, math.Float64bits(v.Float())
	}
	return none, 0
}

func (t *Tables) cell(v value.Value) (Type, Cell) {
	if kind, n := t.number(v); kind != none || v.Kind == value.Absent {
		return kind, Cell{Num: n}
	}
	start := len(t.text)
	if t.Rich && v.Kind == value.List && !v.Cut {
		if kind := t.appendNumbers(v); kind != none {
			return Array | kind, Cell{Num: uint64(len(t.text)-start) / 8, Text: t.text[start:]}
		}
		t.text = t.text[:start]
	}
	switch v.Kind {
	case value.String:
		t.appendString(v)
		return String, Cell{Text: t.text[start:]}
	case value.Float32, value.Float64:
		t.Omit.Add("floating-point numbers, which are written as text")
	case value.Missing:
		t.Omit.Add("missing values, which are written as their reason in angle brackets")
	case value.Word, value.Digits, value.Symbol:
	default:
		t.Omit.Add("compound values such as structures, which are written as text")
	}
	t.text = v.AppendText(t.text)
	return Text, Cell{Text: t.text[start:]}
}

// appendNumbers appends a list's elements and returns their type, if they are numbers of one type.
func (t *Tables) appendNumbers(list value.Value) Type {
	shared := none
	for _, element := range list.Parts() {
		kind, n := t.number(element)
		if kind == none || shared != none && kind != shared {
			return none
		}
		shared, t.text = kind, binary.LittleEndian.AppendUint64(t.text, n)
	}
	return max(shared, Signed)
}

func (t *Tables) appendString(v value.Value) {
	for _, c := range v.Text {
		if c != 0 {
			t.text = append(t.text, c)
			continue
		}
		t.text = append(t.text, `\x00`...)
		t.Omit.Add(`NUL bytes in strings, which are written as \x00`)
	}
	if v.Cut {
		t.text = append(t.text, "..."...)
		t.Omit.Add(`the mark of a cut string, which is written as "..." at its end`)
	}
}

// find returns the table for the current row. The copies of an inlined function share one.
func (t *Tables) find(e *event.Event) (*Table, error) {
	table := &Table{Index: len(t.All), Name: t.name(e), Columns: t.columns(e.Schema)}
	content := fmt.Sprintf("%q %#v", table.Name, table.Columns)
	switch {
	case t.byContent[content] != nil:
		table = t.byContent[content]
	case len(t.All) == MaxTables:
		return nil, fmt.Errorf("the trace has more than %d kinds of event, which this format cannot hold; record fewer functions", MaxTables)
	default:
		t.All = append(t.All, grow.Put(&t.byContent, content, table))
	}
	return table, nil
}

func (t *Tables) name(e *event.Event) string {
	name := cmp.Or(e.Schema.Name, "unknown")
	switch {
	case e.Kind == event.Call:
		grow.Add(&t.called, name)
	case e.Kind == event.Unwound:
		return name + "__unwound"
	case e.Kind == event.Return && t.called[name]:
		return name + "__return"
	}
	return name
}

func (t *Tables) columns(schema *event.Schema) []Column {
	var columns []Column
	taken := map[string]bool{}
	for i, f := range append(schema.Fields[:len(schema.Fields):len(schema.Fields)], extras...) {
		kind := Type(t.shape[1+i])
		if kind == none {
			continue
		}
		name := Identifier(f.Name)
		for n := i + 1; taken[name]; n++ {
			name = Identifier(f.Name) + "_" + strconv.Itoa(n)
		}
		taken[name] = true
		columns = append(columns, Column{Label: f.Name, Name: name, Type: kind})
	}
	return columns
}

// Identifier turns a name into one that C would accept: "r->id" gives r_id, and
// "$retval" gives retval.
func Identifier(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
	name = strings.Join(words, "_")
	if name == "" || name[0] <= '9' {
		return "v" + name
	}
	return name
}
