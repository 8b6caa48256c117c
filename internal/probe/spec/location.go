package spec

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
)

// Matches reports whether name is the location's Name, or fits its glob.
func (l *Location) Matches(name string) bool {
	if !l.Glob {
		return name == l.Name
	}
	if strings.ContainsAny(name, "*?") {
		name = hideWildcards.Replace(name)
	}
	return text.Match(l.pattern, name)
}

// head parses [NAME=] [OBJECT:] LOCATION [%return].
func (p *parser) head(probe *Probe) {
	w := p.word()
	whole := Span{0, p.pos}
	if name, rest, found := w.cut("="); found && name.index("/") < 0 {
		if len(name) == 0 || strings.TrimFunc(name.String(), isProbeNameRune) != "" {
			p.fail(whole, "a probe's NAME= may hold only letters, digits and _ - . :")
		}
		probe.Name, w = name.String(), rest
	}
	if before, after, found := w.cut("%return"); found {
		probe.Return, w = true, slices.Concat(before, after)
	}
	parts := w.split(":")
	if len(parts) > 1 && len(parts[len(parts)-1]) == 0 {
		p.fail(whole, "expected a function or a line number after the colon")
	}
	if slices.ContainsFunc(parts, func(part word) bool { return len(part) == 0 }) {
		p.fail(whole, "expected a function, FILE:LINE, 0xOFFSET or usdt:PROVIDER:NAME")
	}
	if p.err != nil || p.usdt(probe, parts) {
		return
	}
	parts, bpftrace := stripProbeType(probe, parts)
	parts = p.line(&probe.Location, parts)
	if len(parts) > 2 {
		p.fail(whole, "too many colons; write OBJECT:FUNCTION, FILE:LINE or OBJECT:FILE:LINE")
		return
	}
	if len(parts) == 2 {
		probe.Object = parts[0].String()
		p.checkObject(probe, parts[1])
	}
	p.place(&probe.Location, parts[len(parts)-1])
	probe.Location.Span = Span{parts[len(parts)-1][0].pos, w.span().End}
	if l := &probe.Location; strings.HasSuffix(p.text[:l.Start], `"`) {
		l.Start--
	}
	if l := &probe.Location; l.End < p.pos && p.text[l.End] == '"' {
		l.End++
	}
	if bpftrace && probe.Location.Kind == AtOffset {
		probe.Location.Kind = AtAddress
	}
}

// checkObject refuses an OBJECT:FUNCTION that is a mistaken FILE:LINE. It would
// wait in vain for an object of that name.
func (p *parser) checkObject(probe *Probe, function word) {
	name := function.String()
	switch extension := path.Ext(probe.Object); {
	case probe.Location.Kind == AtLine:
	case isDigit(rune(name[0])) && !strings.HasPrefix(strings.ToLower(name), "0x"):
		p.fail(function.span(), "expected one line number; give a probe for each line, which `sonde lines` lists")
	case slices.Contains(sourceExtensions, extension) && !strings.Contains(probe.Object, "/"):
		p.fail(Span{0, p.pos}, fmt.Sprintf("%s is a source file, not an object; write %s@%[1]s or %[1]s:LINE", probe.Object, name))
	}
}

var sourceExtensions = []string{".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".go", ".rs"}

func isProbeNameRune(r rune) bool { return isNameRune(r) || strings.ContainsRune("-.:", r) }

// stripProbeType removes ktap's probe: and bpftrace's uprobe: and uretprobe:.
func stripProbeType(probe *Probe, parts []word) (rest []word, bpftrace bool) {
	if len(parts) < 3 {
		return parts, false
	}
	switch parts[0].String() {
	case "probe":
		return parts[1:], false
	case "uretprobe":
		probe.Return = true
		fallthrough
	case "uprobe":
		if len(parts) == 4 && parts[2].String() == "cpp" {
			return []word{parts[1], parts[3]}, true
		}
		return parts[1:], true
	}
	return parts, false
}

// usdt takes [OBJECT:]usdt:[BIN:][PROVIDER:]NAME and perf's %sdt_PROVIDER:NAME.
func (p *parser) usdt(probe *Probe, parts []word) bool {
	last := parts[len(parts)-1]
	if len(parts) < 2 || isDigit(rune(last[0].b)) {
		return false
	}
	var before []string
	for _, part := range parts[:len(parts)-1] {
		before = append(before, part.String())
	}
	provider := &before[len(before)-1]
	if i := slices.Index(before, "usdt"); i >= 0 {
		if before = slices.Delete(before, i, i+1); i == len(before) || strings.Contains(before[len(before)-1], "/") {
			before = append(before, "")
		}
	} else if bare := strings.TrimPrefix(strings.TrimPrefix(*provider, "%"), "sdt_"); bare != *provider {
		*provider = bare
	} else {
		return false
	}
	span := Span{parts[0][0].pos, last.span().End}
	if len(before) > 2 {
		p.fail(span, "too many colons; write usdt:PROVIDER:NAME or OBJECT:usdt:PROVIDER:NAME")
	}
	if len(before) == 2 {
		probe.Object = before[0]
	}
	probe.Location = Location{Span: span, Kind: AtUSDT, Provider: before[len(before)-1]}
	probe.Location.setName(last)
	return true
}

// line takes a final :LINE, or perf's :LINE@FILE, and returns the other parts.
func (p *parser) line(l *Location, parts []word) []word {
	number, file, _ := parts[len(parts)-1].cut("@")
	if len(parts) < 2 || len(number) == 0 || strings.TrimFunc(number.String(), isDigit) != "" {
		return parts
	}
	line, err := strconv.ParseInt(number.String(), 10, 32)
	if err != nil {
		p.fail(number.span(), "this line number is too large")
	}
	l.Kind, l.Line, l.File = AtLine, int(line), file.String()
	return parts[:len(parts)-1]
}

// place parses FUNC[@FILE][+OFFSET], a file's name, or 0xOFFSET.
func (p *parser) place(l *Location, w word) {
	span := w.span()
	if digits, ok := strings.CutPrefix(strings.ToLower(w.String()), "0x"); ok && l.Kind != AtLine {
		offset, err := strconv.ParseUint(digits, 16, 64)
		if err != nil {
			p.fail(span, "expected a file offset in hexadecimal")
		}
		l.Kind, l.Offset = AtOffset, offset
		return
	}
	if l.Kind != AtLine {
		w = p.offset(l, w)
	}
	name, file, found := w.cut("@")
	switch {
	case found && len(file) == 0:
		p.fail(span, "expected a source file after the @")
	case found && len(name) == 0 && l.Kind == AtLine: // perf's @FILE:LINE
		name, file = file, nil
	case len(name) == 0:
		p.fail(span, "expected a function's name; for every function of a file, write *@FILE")
	case l.Kind != AtLine && strings.TrimFunc(name.String(), isDigit) == "":
		p.fail(span, "a number is not a location; write 0xOFFSET, or FILE:LINE")
	}
	if len(file) > 0 {
		l.File = file.String()
	}
	l.setName(name)
}

// offset takes +OFFSET, from before or after an @FILE, and returns the rest.
func (p *parser) offset(l *Location, w word) word {
	for i := len(w) - 2; i >= 0; i-- {
		if w[i].b != '+' || w[i].literal || !isDigit(rune(w[i+1].b)) {
			continue
		}
		number, _, _ := w[i+1:].cut("@")
		offset, ok := parseUnsigned(number.String())
		if !ok {
			p.fail(number.span(), "expected an offset in bytes, such as +62 or +0x3e")
		}
		l.Kind, l.Offset = AtFunctionOffset, offset
		return slices.Concat(w[:i], w[i+1+len(number):])
	}
	return w
}

func (l *Location) setName(w word) {
	l.Name, l.pattern = w.String(), w.pattern()
	l.Glob = l.pattern != ""
}

// parseUnsigned reads an integer as C and Go write it: with 0x, 0b, 0o or a
// leading 0 for octal. C's suffixes, as in 10UL, change nothing.
func parseUnsigned(digits string) (uint64, bool) {
	n, err := strconv.ParseUint(strings.TrimRight(digits, "uUlL"), 0, 64)
	return n, err == nil
}
