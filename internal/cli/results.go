package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
)

// results buffers what a command lists on stdout. [Main] flushes it, and reports
// any failure to write.
type results struct{ *bufio.Writer }

// printJSON prints row, whose type must be one that always encodes, as one line
// that is safe on a terminal.
func printJSON[T any](out results, row T) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(row)
	for _, r := range encoded.String() {
		if r > '~' && r <= 0xffff && !unicode.IsGraphic(r) { // The encoder escapes only ASCII's controls.
			fmt.Fprintf(out, `\u%04x`, r)
		} else {
			_, _ = out.WriteRune(r)
		}
	}
}
