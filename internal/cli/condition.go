package cli

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/view"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// storedCondition tests a probe's condition on the values that a trace holds.
type storedCondition struct {
	probe     *spec.Probe
	values    map[string]*view.Picker // by name
	undecided uint64
}

// truth is ordered so that && is the least of two, and || the greatest.
type truth int

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

func (c *storedCondition) holds(e *event.Event) bool {
	result := c.test(c.probe.Cond, e)
	if result == unknown {
		c.undecided++
	}
	return result == yes
}

func (c *storedCondition) check(note func(string)) error {
	for _, name := range slices.Sorted(maps.Keys(c.values)) {
		if err := c.values[name].Check(); err != nil {
			return err
		}
	}
	if c.undecided > 0 {
		note(fmt.Sprintf("warning: %d left out because their condition could not be decided from the trace", c.undecided))
	}
	return nil
}

func (c *storedCondition) test(x *spec.Expr, e *event.Event) truth {
	switch {
	case x.Op == spec.OpUnary && x.Is("!"):
		return -c.test(x.X, e)
	case x.Is("||"):
		return max(c.test(x.X, e), c.test(x.Y, e))
	case x.Is("&&"):
		return min(c.test(x.X, e), c.test(x.Y, e))
	case !x.IsComparison():
		return compareStored(c.value(x, e), "!=", value.Value{Kind: value.Int})
	}
	a := c.value(x.X, e)
	if text := c.text(x.Y); (a.Kind == value.Word || a.Kind == value.Variant) && x.Y.Op == spec.OpVariable && !c.has(e, text) {
		return compareStored(a, x.Name, value.Value{Kind: value.Word, Text: []byte(text)})
	}
	return compareStored(a, x.Name, c.value(x.Y, e))
}

func (c *storedCondition) text(x *spec.Expr) string {
	text := c.probe.Text[x.Start:x.End]
	if x.Grouped && strings.HasPrefix(text, "(") && strings.HasSuffix(text, ")") {
		return text[1 : len(text)-1]
	}
	return text
}

func (c *storedCondition) has(e *event.Event, name string) bool {
	return slices.ContainsFunc(e.Schema.Fields, func(f event.Field) bool { return f.Name == name })
}

// value gives what was captured under the expression's text, or else works it out.
func (c *storedCondition) value(x *spec.Expr, e *event.Event) value.Value {
	text := c.text(x)
	switch {
	case c.has(e, text):
	case x.Op == spec.OpLiteral:
		return literalValue(&x.Literal)
	case x.Op == spec.OpBinary:
		return arithmetic(c.value(x.X, e), x.Name, c.value(x.Y, e))
	case text == "true":
		return value.Value{Kind: value.Bool, Num: 1}
	case slices.Contains([]string{"false", "NULL", "nullptr", "nil"}, text):
		return value.Value{Kind: value.Bool}
	}
	return grow.Entry(&c.values, text, func() *view.Picker { return view.NewPicker(text) }).Pick(e)
}

// arithmetic computes only what comes out the same whatever the widths and signs
// of the operands' types, which a trace does not keep.
func arithmetic(a value.Value, op string, b value.Value) value.Value {
	for _, v := range []value.Value{a, b} {
		if n := numberOf(v); n == nil || n.Sign() < 0 || v.Kind == value.Float32 || v.Kind == value.Float64 {
			return value.Value{}
		}
	}
	x, y := a.Num, b.Num
	results := map[string]uint64{"&": x & y, "|": x | y, "^": x ^ y}
	if y != 0 {
		results["/"], results["%"] = x/y, x%y
	}
	// A pointer counts in elements.
	if a.Kind != value.Hex && b.Kind != value.Hex && max(x, y) <= math.MaxInt32 {
		for op, n := range map[string]uint64{"+": x + y, "-": x - y, "*": x * y} {
			if n <= math.MaxInt32 {
				results[op] = n
			}
		}
	}
	if n, ok := results[op]; ok {
		return value.Value{Kind: value.Uint, Num: n}
	}
	return value.Value{}
}

func compareStored(a value.Value, op string, b value.Value) truth {
	isText := func(v value.Value) bool {
		return !v.Cut && (v.Kind == value.String || v.Kind == value.Word || v.Kind == value.Variant)
	}
	var order int
	switch x, y := numberOf(a), numberOf(b); {
	case x != nil && y != nil && op != "~":
		order = x.Cmp(y)
	case !isText(a) || !isText(b):
		return unknown
	case op == "~":
		return truthOf(text.Match(string(b.Text), string(a.Text)))
	case a.Kind != value.String && op != "==" && op != "!=": // The order of enumerators is not kept.
		return unknown
	default:
		order = bytes.Compare(a.Text, b.Text)
	}
	return truthOf(order == 0 && op != "!=" && strings.Contains(op, "=") || order != 0 && op == "!=" || order < 0 && op[0] == '<' || order > 0 && op[0] == '>')
}

func numberOf(v value.Value) *big.Float {
	switch v.Kind {
	case value.Int, value.Char:
		return new(big.Float).SetInt64(int64(v.Num))
	case value.Uint, value.Hex, value.Bool, value.Symbol:
		return new(big.Float).SetUint64(v.Num)
	case value.Float32, value.Float64:
		if !math.IsNaN(v.Float()) {
			return big.NewFloat(v.Float())
		}
	}
	return nil
}

func literalValue(l *spec.Literal) value.Value {
	switch {
	case l.Kind == spec.Integer && l.Negative:
		return value.Value{Kind: value.Int, Num: -l.Magnitude}
	case l.Kind == spec.Integer:
		return value.Value{Kind: value.Uint, Num: l.Magnitude}
	case l.Kind == spec.Float:
		return value.Value{Kind: value.Float64, Num: math.Float64bits(l.Float)}
	}
	return value.Value{Kind: value.String, Text: []byte(l.Text)}
}
