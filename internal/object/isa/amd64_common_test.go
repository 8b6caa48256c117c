package isa

import (
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestShortCutAgreesWithTheFullDecoder(t *testing.T) {
	random, taken := rand.New(rand.NewPCG(1, 0)), 0
	for _, rex := range []string{"", "\x40", "\x48", "\x4d"} {
		for start := range 1 << 16 {
			code := append([]byte(rex), byte(start>>8), byte(start))
			for len(code) < amd64MaxLength {
				code = append(code, byte(random.Uint32()))
			}
			got, ok := decodeCommon(code, 1)
			if !ok {
				continue
			}
			taken++
			if want := decodeAny(code, 1); !reflect.DeepEqual(got, want) {
				t.Fatalf("%x is %+v, want %+v", code, got, want)
			}
		}
	}
	if taken < 10_000 {
		t.Errorf("the short cut was taken only %d times", taken)
	}
}
