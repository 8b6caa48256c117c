package manual

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	figure   = regexp.MustCompile(`\b\d[\d,]*(\.\d+)?\b( to \d[\d.]*)?( [nµm]?s\b| [MG]B\b|%)?`)
	headline = regexp.MustCompile(`^\| \[.*\]\(docs/performance\.md#(.*?)\)[^|]*\|(.*)\|$`)
)

// sections returns the text under each heading of a page, by its anchor.
func sections(page string) map[string]string {
	all, bodies := map[string]string{}, heading.Split(page, -1)[1:]
	for i, anchor := range anchors(page) {
		all[anchor] = bodies[i]
	}
	return all
}

// hasFigures reports whether one line has all these figures, in this order.
func hasFigures(text string, want []string) bool {
	for line := range strings.Lines(text) {
		rest := want
		for _, f := range figure.FindAllString(line, -1) {
			if len(rest) > 0 && f == rest[0] {
				rest = rest[1:]
			}
		}
		if len(rest) == 0 {
			return true
		}
	}
	return false
}

// Each row of the README's table of speeds repeats one line of the section that it links to.
func TestHeadlineFigures(t *testing.T) {
	all := pages(t)
	measured := sections(all["docs/performance.md"])
	rows := slices.DeleteFunc(strings.Split(sections(all["README.md"])["speed"], "\n"), func(line string) bool { return !figure.MatchString(line) })
	if len(rows) == 0 {
		t.Fatal("the README has no figures under Speed")
	}
	for _, row := range rows {
		m := headline.FindStringSubmatch(row)
		if m == nil {
			t.Errorf("a figure in the README does not link to its measurement:\n%s", row)
		} else if want := figure.FindAllString(m[2], -1); len(want) == 0 || !hasFigures(measured[m[1]], want) {
			t.Errorf("no line of docs/performance.md#%s has the README's figures %q", m[1], want)
		}
	}
}

func TestLength(t *testing.T) {
	const maxPages, maxWords = 29, 27_000
	all, words := pages(t), 0
	for _, page := range all {
		words += len(strings.Fields(page))
	}
	if len(all) > maxPages || words > maxWords {
		t.Errorf("the manual has %d pages and %d words; keep it within %d and %d", len(all), words, maxPages, maxWords)
	}
}
