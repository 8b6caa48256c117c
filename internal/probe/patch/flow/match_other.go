//go:build !amd64

package flow

// matchWords sets a bit for each match. code is longer than words has bits.
func matchWords(code []byte, p pair, words []uint64) {
	clear(words)
	for i := range 64 * len(words) {
		if p[0].has(code[i]) && p[1].has(code[i+1]) {
			words[i/64] |= 1 << (i % 64)
		}
	}
}
