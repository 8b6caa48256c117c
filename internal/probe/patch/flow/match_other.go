//go:build !amd64

package flow

func matchWords(code []byte, p pair, words []uint64) { matchPortably(code, p, words) }
