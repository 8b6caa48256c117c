package isa

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"golang.org/x/arch/x86/x86asm"
)

func TestShortCutAgreesWithTheFullDecoder(t *testing.T) {
	random, taken := rand.New(rand.NewPCG(1, 0)), 0
	for _, rex := range []string{"", "\x40", "\x48", "\x4d", "\x66", "\xf3", "\x66\x48"} {
		for start := range 1 << 16 {
			code := append([]byte(rex), byte(start>>8), byte(start))
			for len(code) < amd64MaxLength {
				code = append(code, byte(random.Uint32()))
			}
			want := decodeAny(code, 1)
			if measureCommon((*[amd64MaxLength]byte)(code)).Size == 0 || want.Flow == Undecodable {
				continue
			}
			taken++
			want.Padding = want.Padding && (!SplitPrefixes(code).Starts("\x90") || len(want.Bytes) == 1 || string(want.Bytes) == "\x66\x90") // No compiler pads with that.
			if got := (amd64{}).DecodeInst(code, 1); !reflect.DeepEqual(got, want) {
				t.Fatalf("%x is %+v, want %+v", code, got, want)
			}
		}
	}
	if taken < 10_000 {
		t.Errorf("the short cut was taken only %d times", taken)
	}
}

func TestOperands(t *testing.T) {
	for code, want := range map[string]x86asm.Op{
		"\xf3\x0f\x1e\xfa":     x86asm.NOP,       // endbr64
		"\xc5\xfb\x11\x45\xf8": x86asm.MOVSD_XMM, // vmovsd %xmm0,-8(%rbp)
		"\xc5\xfc\x11\x45\xe0": 0,                // vmovups %ymm0,-32(%rbp)
		"\xc5\xf3\x10\xd0":     0,                // vmovsd %xmm0,%xmm1,%xmm2
		"\xc5\xf8\x77":         0,                // vzeroupper
	} {
		if x := Operands([]byte(code + "\xc3")); x.Op != want || x.Len != len(code) {
			t.Errorf("%x is %v of %d bytes, want %v", code, x.Op, x.Len, want)
		}
	}
}
