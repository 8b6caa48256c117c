package value_test

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/sonde-trace/sonde/internal/core/value"
)

func number(kind value.Kind, n int64) []byte { return value.AppendNumber(nil, kind, uint64(n)) }

func float(f float64) []byte { return value.AppendNumber(nil, value.Float64, math.Float64bits(f)) }

func member(name string, v []byte) []byte { return append(value.AppendName(nil, name), v...) }

func body(kind value.Kind, cut bool, parts ...[]byte) []byte {
	data, mark := value.Begin(nil, kind, cut)
	return value.End(append(data, slices.Concat(parts...)...), mark)
}

func named(kind value.Kind, name string, content []byte) []byte {
	data, mark := value.BeginNamed(nil, kind, name)
	return value.End(append(data, content...), mark)
}

func styled(style value.Style, spelling string, content []byte) []byte {
	data, mark := value.BeginStyled(nil, style, []byte(spelling))
	return value.EndStyled(append(data, content...), mark)
}

func container(style value.Style, name string, cut bool, parts ...[]byte) []byte {
	return styled(style, "", body(value.Struct, false, member("len", number(value.Uint, 2)), member(name, body(value.List, cut, parts...))))
}

var entry = body(value.Struct, false, member("key", value.AppendString(nil, "a", false)), member("value", number(value.Int, 1)))

var gone = value.AppendMissing(nil, "optimized out")

// These are stored in traces, so each must keep its meaning.
var forms = []struct {
	data       []byte
	text, json string
}{
	{number(value.Int, math.MinInt64), "-9223372036854775808", "-9223372036854775808"},
	{number(value.Uint, -1), "18446744073709551615", "18446744073709551615"},
	{number(value.Hex, 255), "0xff", `"0xff"`},
	{number(value.Bool, 1), "true", "true"},
	{number(value.Char, 'a'), "97 'a'", "97"},
	{number(value.Char, 27), "27", "27"},
	{number(value.Float32, int64(math.Float32bits(0.1))), "0.1", "0.1"},
	{float(1e21), "1e+21", "1e+21"},
	{float(math.Inf(-1)), "-Inf", `"-Inf"`},
	{value.AppendDigits(nil, "170141183460469231731687303715884105727"), "170141183460469231731687303715884105727", "170141183460469231731687303715884105727"},
	{value.AppendDigits(nil, "1,\"x\":2"), "<damaged in the trace>", "null"},
	{value.AppendString(nil, "a\n\"", true), `"a\n\""...`, `"a\n\""`},
	{value.AppendWord(nil, "POST"), "POST", `"POST"`},
	{value.AppendSymbol(nil, 16, "main"), "main", `"main"`},
	{number(value.Symbol, 16), "0x10", `"0x10"`},
	{body(value.Struct, false, member("id", number(value.Int, 3)), member("w", gone)), "{id=3, w=<optimized out>}", `{"id":3,"w":null}`},
	{body(value.List, true, number(value.Int, 1), number(value.Int, 2)), "[1, 2, ...]", "[1,2]"},
	{body(value.Tuple, false, number(value.Int, 1), gone), "(1, <optimized out>)", "[1,null]"},
	{named(value.Variant, "Some", number(value.Int, 5)), "Some(5)", `{"Some":5}`},
	{named(value.Dynamic, "int", number(value.Int, 5)), "int{5}", `{"type":"int","value":5}`},
	{styled(value.Spelled, "1.5s\x1b", number(value.Int, 15e8)), `1.5s\x1b`, "1500000000"},
	{container(value.Map, "entries", true, entry), `{"a": 1, ...}`, `{"len":2,"entries":[{"key":"a","value":1}]}`},
	{container(value.Map, "entries", false, entry, gone), `{"a": 1, <optimized out>}`, `{"len":2,"entries":[{"key":"a","value":1},null]}`},
	{container(value.Set, "items", true, number(value.Int, 4)), `{4, ...}`, `{"len":2,"items":[4]}`},
	{container(value.Sequence, "items", true, number(value.Int, 4)), `[4, ...]`, `{"len":2,"items":[4]}`},
	{styled(99, "later", number(value.Int, 4)), "4", "4"},
}

func TestForms(t *testing.T) {
	for _, tt := range forms {
		v, rest := value.Next(tt.data)
		if got := string(v.AppendJSON(nil)); v.String() != tt.text || got != tt.json || len(rest) > 0 {
			t.Errorf("%x is %s and %s, with %d bytes left; want %s and %s", tt.data, v, got, len(rest), tt.text, tt.json)
		}
		for cut := 1; cut < len(tt.data); cut++ {
			if v, _ := value.Next(tt.data[:cut]); v.Kind != value.Missing {
				t.Errorf("%s cut to %d bytes reads as %s", tt.text, cut, v)
			}
		}
	}
}

func TestFindsWhatIsMissingOrCutInside(t *testing.T) {
	v, _ := value.Next(body(value.Struct, false,
		member("a", body(value.List, false, value.AppendString(nil, "x", true), gone)),
		member("b", named(value.Variant, "Ok", gone))))
	var paths []string
	v.EachMissing([]byte("v"), func(path, reason []byte) { paths = append(paths, string(path)+": "+string(reason)) })
	if want := []string{"v.a[1]: optimized out", "v.b.Ok: optimized out"}; !slices.Equal(paths, want) || !v.AnyCut() {
		t.Errorf("missing %q, cut %t; want %q, true", paths, v.AnyCut(), want)
	}
}

func TestNestingIsBounded(t *testing.T) {
	data := number(value.Int, 1)
	for range 1000 {
		data = body(value.List, false, data)
	}
	v, _ := value.Next(data)
	if got := strings.Count(v.String(), "["); got != value.MaxDepth+1 {
		t.Errorf("read %d levels, want %d", got, value.MaxDepth+1)
	}
}

func FuzzValue(f *testing.F) {
	for _, tt := range forms {
		f.Add(tt.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		v, _ := value.Next(data)
		if out := v.AppendJSON(nil); !json.Valid(out) {
			t.Errorf("%s is not JSON", out)
		}
		if out := v.String(); strings.ContainsFunc(out, unicode.IsControl) {
			t.Errorf("%q is not safe on a terminal", out)
		}
		v.EachMissing(nil, func(_, _ []byte) {})
		v.AnyCut()
	})
}
