package value

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Style changes how a value reads as text, and nothing else about it: its kind,
// its parts and its JSON are those of the plain value.
type Style uint8

// The styles. Trace files store them. A reader ignores one that it does not know.
const (
	Plain Style = iota
	// Spelled is an Int, Struct, List or Tuple that reads as its Text, such as 1.5s.
	Spelled
	// Map is {len, entries: [{key, value}]}, and reads as {"a": 1, "b": 2}.
	Map
	// Set is {len, items: []}, and reads as {1, 2}.
	Set
	// Sequence is {len, items: []}, and reads as [1, 2].
	Sequence
	// Caller is a Symbol for a return address, whose name is the calling function's.
	Caller
)

// styled is the tag that goes around a value with a style. Its payload is one
// text: the style's byte, a text for Spelled, and the value. [Next] takes it off.
const styled = Dynamic + 1

// lengthBytes is the width to which the payload's length is padded, so that it can
// be filled in afterwards.
const lengthBytes = 4

// BeginStyled starts a value with a style. Append the value, then call [EndStyled].
func BeginStyled(dst []byte, style Style, spelling []byte) ([]byte, Mark) {
	dst = binary.LittleEndian.AppendUint32(append(dst, byte(styled)), 0)
	return AppendName(append(dst, byte(style)), spelling), Mark(len(dst))
}

// EndStyled finishes the value that was begun at m.
func EndStyled(dst []byte, m Mark) []byte {
	n, length := len(dst)-int(m), dst[m-lengthBytes:m]
	for i := range length {
		length[i] = byte(n>>(7*i)) | 0x80
	}
	length[lengthBytes-1] &^= 0x80
	return dst
}

func unwrap(payload []byte, depth int) Value {
	c := wire.Little(payload)
	style, spelling := Style(c.U8()), c.Bytes(c.ULEB())
	if c.Err() != nil || c.Len() == 0 || depth > MaxDepth {
		return Value{Kind: Missing, Text: []byte(reasonDamaged)}
	}
	v, _ := next(c.Rest(), depth+1)
	switch {
	case style == Spelled && (v.Kind == Int || v.Kind == Struct || v.Kind == List || v.Kind == Tuple):
		v.Style, v.Text = style, spelling
	case Map <= style && style <= Sequence && v.Kind == Struct, style == Caller && v.Kind == Symbol:
		v.Style = style
	}
	return v
}

// appendStyledText appends the text that v's style gives it, if v has the parts for that.
func (v Value) appendStyledText(dst []byte) ([]byte, bool) {
	if v.Style == Spelled {
		return text.AppendSafe(dst, v.Text), true
	}
	list := v.Member(1)
	switch {
	case list.Kind != List:
		return dst, false
	case v.Style == Sequence:
		return list.appendPartsText(dst, '[', ']'), true
	case v.Style == Set:
		return list.appendPartsText(dst, '{', '}'), true
	}
	dst = append(dst, '{')
	separator := ""
	for _, entry := range list.Parts() {
		if dst, separator = append(dst, separator...), ", "; entry.Kind == Struct {
			dst, entry = append(entry.Member(0).AppendText(dst), ": "...), entry.Member(1)
		}
		dst = entry.AppendText(dst)
	}
	if list.Cut {
		dst = append(append(dst, separator...), "..."...)
	}
	return append(dst, '}'), true
}
