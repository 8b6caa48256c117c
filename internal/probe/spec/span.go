package spec

import (
	"slices"
	"strings"
)

// KeyName is the name of the value by which the ends of a span are paired.
const KeyName = "key"

// ParseSpan reads one probe, or the two of 'START .. END'. It returns START,
// whose Text is its own part, with End set.
func ParseSpan(text string) (*Probe, error) {
	text = strings.TrimSpace(text)
	whole := &Probe{Text: text}
	dots := findDots(text)
	switch {
	case len(dots) == 0:
		return Parse(text)
	case len(dots) > 1:
		return nil, whole.Errorf(Span{dots[1], dots[1] + 2}, "a span has two ends; to add others, give several spans one NAME=")
	case dots[0] == 0 || dots[0]+2 == len(text):
		return nil, whole.Errorf(Span{dots[0], dots[0] + 2}, "a span needs a probe on each side: 'START .. END'")
	}
	start, err := Parse(text[:dots[0]])
	if err != nil {
		return nil, err
	}
	if start.End, err = Parse(text[dots[0]+2:]); err != nil {
		return nil, err
	}
	start.Instant, start.End.Instant = true, true
	switch {
	case start.HasKey() != start.End.HasKey():
		return nil, whole.Errorf(Span{dots[0], dots[0] + 2}, "give key=EXPR on both sides, or on neither")
	case start.End.Name != "":
		return nil, whole.Errorf(Span{len(text) - len(start.End.Text), len(text)}, "a span's NAME= goes before its start")
	}
	return start, nil
}

// HasKey reports whether the probe lists a value called key.
func (p *Probe) HasKey() bool {
	return slices.ContainsFunc(p.Values, func(v Value) bool { return v.Named && v.Key == KeyName })
}

// findDots returns the position of each .. that stands between spaces, outside double quotes.
func findDots(text string) (found []int) {
	isGap := func(i int) bool {
		return i < 0 || i >= len(text) || text[i] == ' ' || text[i] == '\t' || text[i] == '\n'
	}
	quoted := false
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\':
			i++
		case !quoted && strings.HasPrefix(text[i:], `'"'`):
			i += 2
		case text[i] == '"':
			quoted = !quoted
		case !quoted && strings.HasPrefix(text[i:], "..") && isGap(i-1) && isGap(i+2):
			found = append(found, i)
		}
	}
	return found
}
