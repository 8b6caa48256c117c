package flow

// matchWords sets a bit for each match, with SSE2. code is longer than words has bits.
func matchWords(code []byte, p pair, words []uint64) {
	if len(words) == 0 {
		return
	}
	var vectors [6][16]byte
	for i, b := range [...]byte{p[0].mask, p[0].low, p[0].more, p[1].mask, p[1].low, p[1].more} {
		for j := range vectors[i] {
			vectors[i][j] = b
		}
	}
	matchSSE2(&code[:64*len(words)+1][0], &vectors, &words[0], len(words))
}

//go:noescape
func matchSSE2(code *byte, vectors *[6][16]byte, words *uint64, count int)
