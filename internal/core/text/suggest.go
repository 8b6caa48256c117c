package text

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// longestTypo bounds the names that are compared, since the work is quadratic.
const longestTypo = 200

// Nearest returns up to limit of the names that typo could have meant, the
// likeliest first.
func Nearest(typo string, names iter.Seq[string], limit int) []string {
	if len(typo) > longestTypo {
		return nil
	}
	typo = strings.ToLower(typo)
	allowed := min(3, max(1, len(typo)/3))
	scores := map[string]int{}
	for name := range names {
		if max(len(name)-len(typo), len(typo)-len(name)) > allowed {
			continue
		}
		if d := distance(typo, strings.ToLower(name)); d <= allowed && d < max(len(typo), 2) {
			scores[name] = d
		}
	}
	found := slices.SortedFunc(maps.Keys(scores), func(a, b string) int { return cmp.Or(scores[a]-scores[b], cmp.Compare(a, b)) })
	return found[:min(limit, len(found))]
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	width := len(b) + 1
	rows := make([]int, 3*width)
	older, above, row := rows[:width], rows[width:2*width], rows[2*width:]
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, above, row = above, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			replace := above[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			row[j] = min(replace, above[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}

// Counted writes a number with its noun, as in "1 call" or "2 calls".
func Counted(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
