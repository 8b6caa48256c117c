package value

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/text"
)

// String gives the form that [Value.AppendText] appends.
func (v Value) String() string { return string(v.AppendText(nil)) }

// AppendText appends v as people read it, safe for a terminal. A missing value
// is its reason in angle brackets, and "..." marks a cut.
func (v Value) AppendText(dst []byte) []byte {
	if v.Style != Plain {
		if out, ok := v.appendStyledText(dst); ok {
			return out
		}
	}
	switch v.Kind {
	case Absent:
		return dst
	case Missing:
		return append(text.AppendSafe(append(dst, '<'), v.Text), '>')
	case Char:
		dst = v.appendNumber(dst)
		if v.Num >= ' ' && v.Num <= '~' {
			dst = strconv.AppendQuoteRune(append(dst, ' '), rune(v.Num))
		}
		return dst
	case String:
		dst = text.AppendQuoted(dst, v.Text)
		if v.Cut {
			dst = append(dst, "..."...)
		}
		return dst
	case Digits, Word:
		return text.AppendSafe(dst, v.Text)
	case Symbol:
		if len(v.Text) > 0 {
			return text.AppendSafe(dst, v.Text)
		}
	case Struct:
		return v.appendPartsText(dst, '{', '}')
	case List:
		return v.appendPartsText(dst, '[', ']')
	case Tuple:
		return v.appendPartsText(dst, '(', ')')
	case Variant, Dynamic:
		return v.appendNamedText(dst)
	}
	return v.appendNumber(dst)
}

func (v Value) appendPartsText(dst []byte, open, closing byte) []byte {
	dst = append(dst, open)
	separator := ""
	for name, part := range v.Parts() {
		dst = append(dst, separator...)
		if len(name) > 0 {
			dst = append(text.AppendSafe(dst, name), '=')
		}
		dst, separator = part.AppendText(dst), ", "
	}
	if v.Cut {
		dst = append(append(dst, separator...), "..."...)
	}
	return append(dst, closing)
}

// appendNamedText writes Some(5), Rect{w=1, h=2} or *errors.errorString{"gone"}.
func (v Value) appendNamedText(dst []byte) []byte {
	dst = text.AppendSafe(dst, v.Text)
	content := v.Content()
	switch {
	case (content.Kind == Struct || content.Kind == Tuple) && (content.Style == Plain || content.Style == Map && v.Kind == Dynamic):
		return content.AppendText(dst)
	case v.Kind == Dynamic:
		return append(content.AppendText(append(dst, '{')), '}')
	}
	return append(content.AppendText(append(dst, '(')), ')')
}

func (v Value) appendNumber(dst []byte) []byte {
	switch v.Kind {
	case Int, Char:
		return strconv.AppendInt(dst, int64(v.Num), 10)
	case Hex, Symbol:
		return strconv.AppendUint(append(dst, "0x"...), v.Num, 16)
	case Bool:
		return strconv.AppendBool(dst, v.Num != 0)
	case Float32:
		return appendFloat(dst, v.Float(), 32)
	case Float64:
		return appendFloat(dst, v.Float(), 64)
	}
	return strconv.AppendUint(dst, v.Num, 10)
}

// appendFloat writes the shortest digits that read back as f, with an exponent
// only for very large and very small numbers.
func appendFloat(dst []byte, f float64, bits int) []byte {
	if size := math.Abs(f); size != 0 && (size < 1e-6 || size >= 1e21) {
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

// AppendJSON appends v as JSON. A missing value is null: [Value.EachMissing]
// gives the reasons. JSON has no NaN or infinity, so those are strings.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.Kind {
	case Absent, Missing:
		return append(dst, "null"...)
	case Digits:
		return append(dst, v.Text...)
	case String, Word:
		return text.AppendJSON(dst, v.Text)
	case Symbol, Hex:
		if len(v.Text) > 0 {
			return text.AppendJSON(dst, v.Text)
		}
		return append(v.appendNumber(append(dst, '"')), '"')
	case Float32, Float64:
		if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return append(v.appendNumber(append(dst, '"')), '"')
		}
	case Struct:
		return v.appendPartsJSON(dst, '{', '}')
	case List, Tuple:
		return v.appendPartsJSON(dst, '[', ']')
	case Variant:
		dst = append(text.AppendJSON(append(dst, '{'), v.Text), ':')
		return append(v.Content().AppendJSON(dst), '}')
	case Dynamic:
		dst = append(text.AppendJSON(append(dst, `{"type":`...), v.Text), `,"value":`...)
		return append(v.Content().AppendJSON(dst), '}')
	}
	return v.appendNumber(dst)
}

func (v Value) appendPartsJSON(dst []byte, open, closing byte) []byte {
	dst = append(dst, open)
	separator := ""
	for name, part := range v.Parts() {
		dst = append(dst, separator...)
		if v.Kind == Struct {
			dst = append(text.AppendJSON(dst, name), ':')
		}
		dst, separator = part.AppendJSON(dst), ","
	}
	return append(dst, closing)
}

// EachMissing reports every missing value in v. Its path is the one given for
// v, followed by ".member" or "[index]" for each step inward. The path is valid
// only during the call.
func (v Value) EachMissing(path []byte, report func(path, reason []byte)) {
	if v.Kind == Missing {
		report(path, v.Text)
	}
	index := int64(-1)
	for name, part := range v.Parts() {
		index++
		switch {
		case part.Kind != Missing && len(part.body) == 0:
		case v.Kind == List || v.Kind == Tuple:
			part.EachMissing(append(strconv.AppendInt(append(path, '['), index, 10), ']'), report)
		case v.Kind == Variant:
			part.EachMissing(append(append(path, '.'), v.Text...), report)
		case v.Kind == Dynamic:
			part.EachMissing(append(path, ".value"...), report)
		default:
			part.EachMissing(append(append(path, '.'), name...), report)
		}
	}
}

// isDecimal reports whether digits can be copied into JSON as a number.
func isDecimal(digits []byte) bool {
	isDigit := func(c byte) bool { return '0' <= c && c <= '9' }
	return len(digits) > 0 && (digits[0] == '-' || isDigit(digits[0])) && isDigit(digits[len(digits)-1]) && json.Valid(digits)
}
