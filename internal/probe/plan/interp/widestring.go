package interp

import (
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

func (p *Pass) appendWideString(dst []byte, s plan.WideString) []byte {
	var data []byte
	cut := false
	for i := 0; i < len(s.Parts) && !cut; i++ {
		more, isCut, reason := p.text(s.Parts[i].(plan.String))
		if reason != "" && i == 0 {
			return value.AppendMissing(dst, string(reason))
		}
		data, cut = append(data, more...), isCut || reason != ""
	}
	var units []rune
	for c := wire.Little(data); c.Len() >= s.Unit; {
		unit := rune(c.Uint(s.Unit))
		if unit == 0 && s.Terminated {
			cut = false
			break
		}
		units = append(units, unit)
	}
	// A unit that is no character becomes U+FFFD.
	var text []byte
	for n := 0; len(units) > 0 && n < s.Max; n++ {
		r := units[0]
		if units = units[1:]; s.Unit == 2 && len(units) > 0 && utf16.DecodeRune(r, units[0]) != utf8.RuneError {
			r, units = utf16.DecodeRune(r, units[0]), units[1:]
		}
		text = utf8.AppendRune(text, r)
	}
	return value.AppendString(dst, text, cut || len(units) > 0)
}
