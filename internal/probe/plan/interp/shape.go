package interp

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"math/bits"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Append appends the value that s describes, in package value's encoding. A
// nil shape is absent.
func (p *Pass) Append(dst []byte, s plan.Shape) []byte {
	var mark value.Mark
	switch s := s.(type) {
	case plan.Number:
		n, reason := p.Eval(s.X)
		if reason != "" {
			return value.AppendMissing(dst, string(reason))
		}
		return value.AppendNumber(dst, s.Kind, n)
	case plan.String:
		text, cut, reason := p.text(s)
		if reason != "" {
			return value.AppendMissing(dst, string(reason))
		}
		if s.Hex {
			text = hex.AppendEncode(nil, text)
		}
		return value.AppendString(dst, text, cut)
	case plan.Missing:
		return value.AppendMissing(dst, string(s.Reason))
	case plan.Word:
		return value.AppendWord(dst, s.Text)
	case plan.Enum:
		return p.appendEnum(dst, s)
	case plan.Wide:
		return p.appendWide(dst, s)
	case plan.WideString:
		return p.appendWideString(dst, s)
	case plan.Chars:
		return p.appendChars(dst, s)
	case plan.List:
		return p.appendList(dst, s)
	case plan.Each:
		return p.appendEach(dst, s)
	case plan.Styled:
		return p.appendStyled(dst, s)
	case plan.Spelling:
		return p.appendSpelling(dst, s)
	case plan.Switch:
		return p.appendSwitch(dst, s)
	case plan.Dynamic:
		return p.appendDynamic(dst, s)
	case plan.Formatted:
		return p.appendFormatted(dst, s)
	case plan.Tuple:
		return p.appendAll(dst, value.Tuple, s.Elems, false)
	case plan.Variant:
		dst, mark = value.BeginNamed(dst, value.Variant, s.Name)
		return value.End(p.Append(dst, s.Content), mark)
	case plan.Struct:
		dst, mark = value.Begin(dst, value.Struct, false)
		for _, m := range s.Members {
			dst = p.Append(value.AppendName(dst, m.Name), m.Shape)
		}
		return value.End(dst, mark)
	}
	return value.AppendAbsent(dst)
}

// text returns up to s.Max bytes of s. It is cut if it is longer, or if it runs
// into unreadable memory before it ends.
func (p *Pass) text(s plan.String) (text []byte, cut bool, reason plan.Reason) {
	length, limit := uint64(s.Max), uint64(s.Max)
	if s.Terminated {
		length, limit = math.MaxUint64, limit+1 // One more byte tells whether it ends at Max.
	}
	if s.Len != nil {
		if length, reason = p.Eval(s.Len); reason != "" {
			return nil, false, reason
		}
	}
	p.steps = 0
	text, reason = p.read(s.Addr, int(min(length, limit)), s.Terminated)
	if s.Terminated {
		if end := bytes.IndexByte(text, 0); end >= 0 {
			return text[:end], false, ""
		}
	}
	text = text[:min(len(text), s.Max)]
	return text, uint64(len(text)) < length, reason
}

func (p *Pass) appendEnum(dst []byte, s plan.Enum) []byte {
	n, reason := p.Eval(s.X)
	if reason != "" {
		return value.AppendMissing(dst, string(reason))
	}
	if word, ok := s.Words.Names[n]; ok {
		return value.AppendWord(dst, word)
	}
	if !s.Words.Flags || n == 0 {
		return value.AppendNumber(dst, s.Kind, n)
	}
	words := make([]byte, 0, 256)
	for rest := n; rest != 0; rest &= rest - 1 {
		word, ok := s.Words.Names[1<<bits.TrailingZeros64(rest)]
		if !ok {
			return value.AppendNumber(dst, s.Kind, n)
		}
		words = append(append(words, '|'), word...)
	}
	return value.AppendName(append(dst, byte(value.Word)), words[1:])
}

func (p *Pass) appendChars(dst []byte, s plan.Chars) []byte {
	text := make([]byte, 0, 64)
	for _, word := range s.Words {
		if len(text) == s.Len {
			break
		}
		n, reason := p.Eval(word)
		if reason != "" {
			return value.AppendMissing(dst, string(reason))
		}
		for range min(8, s.Len-len(text)) {
			if byte(n) == 0 {
				return value.AppendString(dst, text, false)
			}
			text, n = append(text, byte(n)), n>>8
		}
	}
	return value.AppendString(dst, text, false)
}

func (p *Pass) appendList(dst []byte, s plan.List) []byte {
	n, reason := p.Eval(s.Len)
	if reason != "" {
		return value.AppendMissing(dst, string(reason))
	}
	limit := uint64(len(s.Elems))
	return p.appendAll(dst, value.List, s.Elems[:min(n, limit)], n > limit)
}

func (p *Pass) appendAll(dst []byte, kind value.Kind, parts []plan.Shape, cut bool) []byte {
	dst, mark := value.Begin(dst, kind, cut)
	for _, part := range parts {
		dst = p.Append(dst, part)
	}
	return value.End(dst, mark)
}

func (p *Pass) appendSwitch(dst []byte, s plan.Switch) []byte {
	n, reason := p.Eval(s.X)
	if reason != "" {
		return value.AppendMissing(dst, string(reason))
	}
	for _, c := range s.Cases {
		if c.When == n {
			return p.Append(dst, c.Shape)
		}
	}
	return p.Append(dst, s.Default)
}

func (p *Pass) appendDynamic(dst []byte, s plan.Dynamic) []byte {
	start := len(dst)
	dst = p.Append(dst, s.Type)
	name, _ := value.Next(dst[start:])
	switch name.Kind {
	case value.Missing:
		return dst
	case value.Word, value.String:
	default:
		name.Text = name.AppendText(nil)
	}
	dst, mark := value.BeginNamed(dst[:start], value.Dynamic, string(name.Text))
	return value.End(p.Append(dst, s.Content), mark)
}

func (p *Pass) appendFormatted(dst []byte, s plan.Formatted) []byte {
	start := len(dst)
	dst = p.Append(dst, s.Struct)
	whole, _ := value.Next(dst[start:])
	var texts []any
	for _, part := range whole.Parts() {
		if part.Kind == value.Dynamic {
			part = part.Content()
		}
		if part.Cut || part.Kind != value.String && part.Kind != value.Word {
			return dst
		}
		texts = append(texts, string(part.Text))
	}
	return value.AppendString(dst[:start], fmt.Sprintf(s.Format, texts...), false)
}
