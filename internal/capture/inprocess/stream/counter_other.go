//go:build !amd64 && !arm64

package stream

const counterName = ""

func readCounter() uint64 { return 0 }
