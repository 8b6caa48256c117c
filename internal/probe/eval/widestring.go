package eval

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// pageSize divides the size of a page on every architecture.
const pageSize = 4096

// wideText reads a string whose units have 2 or 4 bytes. length counts those, and
// may be nil if the string is terminated.
func (e *Evaluator) wideText(address, length *plan.Expr, unit int64, terminated bool) plan.Shape {
	if address.Op == plan.OpUnavailable {
		return plan.Missing{Reason: address.Reason}
	}
	e.Spent++
	s := plan.WideString{Unit: int(unit), Max: e.limits.Str, Terminated: terminated}
	most := e.Share(min((s.Max+1)*s.Unit, plan.MaxString))
	if length != nil {
		s.Parts = []plan.Shape{plan.String{Addr: address, Max: most, Len: plan.Binary(plan.OpMul, length, plan.Const(uint64(unit)))}}
	} else { // The page after the first may not be mapped, so each is read by itself.
		most = min(most, pageSize)
		first := plan.Const(pageSize).Sub(address.And(plan.Const(pageSize - 1)))
		rest := plan.Select(plan.Binary(plan.OpLeU, first, plan.Const(uint64(most))), plan.Const(2*pageSize), plan.Const(0))
		s.Parts = []plan.Shape{plan.String{Addr: address, Max: most, Len: first}, plan.String{Addr: address.Add(first), Max: most, Len: rest}}
	}
	for range s.Parts {
		if !e.Spend(most) {
			return plan.Missing{Reason: plan.TooMuchToRead}
		}
	}
	return s
}

// equalsWide tests a wide string against a text, by the bytes that encode it.
func equalsWide(s plan.WideString, text string) plan.Cond {
	first := s.Parts[0].(plan.String)
	if s.Terminated && (first.Len.Op != plan.OpConst || first.Len.K > uint64(s.Unit*utf8.RuneCountInString(text))) {
		text += "\x00"
	}
	var want []byte
	for _, r := range text {
		if s.Unit == 4 {
			want = binary.LittleEndian.AppendUint32(want, uint32(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			want = binary.LittleEndian.AppendUint16(want, unit)
		}
	}
	if s.Terminated && strings.HasSuffix(text, "\x00") {
		first.Len = plan.Const(uint64(len(want)))
	}
	return plan.Compare{String: first, Text: string(want)}
}
