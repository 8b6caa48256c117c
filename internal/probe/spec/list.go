package spec

import (
	"fmt"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxListSize is the most bytes that a file of probes may have.
const MaxListSize = 16 << 20

// ParseList reads a file with one probe on each line. Blank lines are passed
// over, and a # at the start of a line or after a space starts a comment. It
// takes any line ending, and UTF-8 or UTF-16 with a byte-order mark. name is
// the file's name, for errors.
func ParseList(name string, content []byte) ([]*Probe, error) {
	if len(content) > MaxListSize {
		return nil, fmt.Errorf("%s is over %d MiB, which is too large for a list of probes", name, MaxListSize>>20)
	}
	decoded, _, _ := transform.Bytes(encoding.BOMOverride(transform.Nop), content) // What is no character becomes U+FFFD.
	whole := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(decoded))
	if strings.ContainsRune(whole, 0) {
		return nil, fmt.Errorf("%s is not text; it should have one probe on each line", name)
	}
	var probes []*Probe
	for i, line := range strings.Split(whole, "\n") {
		if line = unquoteLine(strings.TrimSpace(stripComment(line))); line == "" {
			continue
		}
		origin := fmt.Sprintf("%s:%d", name, i+1)
		probe, err := ParseSpan(line)
		if err != nil {
			return nil, faultAt(origin, err)
		}
		if probe.origin = origin; probe.End != nil {
			probe.End.origin = origin
		}
		probes = append(probes, probe)
	}
	return probes, nil
}

// Blame adds to an error the file and line of a probe that came from a list.
func (p *Probe) Blame(err error) error {
	if err == nil || p.origin == "" {
		return err
	}
	return faultAt(p.origin, err)
}

// faultAt keeps a probe in the column that its carets expect.
func faultAt(origin string, err error) error {
	return fmt.Errorf("%s: bad probe\n%s%w", origin, strings.Repeat(" ", len(messagePrefix)), err)
}

func stripComment(line string) string {
	quoted, escaped, previous := false, false, ' '
	for i, r := range line {
		switch {
		case escaped:
			escaped = false
		case r == '\\':
			escaped = true
		case r == '"':
			quoted = !quoted
		case r == '#' && !quoted && unicode.IsSpace(previous):
			return line[:i]
		}
		previous = r
	}
	return line
}

// unquoteLine drops the single quotes of a probe that was copied from a shell.
func unquoteLine(line string) string {
	if len(line) > 2 && line[0] == '\'' && line[len(line)-1] == '\'' {
		return line[1 : len(line)-1]
	}
	return line
}
