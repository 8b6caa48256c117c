package addr_test

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

func TestRegistersByName(t *testing.T) {
	tests := []struct {
		arch addr.Arch
		name string
		want addr.Reg // the DWARF number
		ok   bool
	}{
		{addr.AMD64, "rdi", 5, true},
		{addr.AMD64, "di", 5, true},
		{addr.AMD64, "dx", 1, true},
		{addr.AMD64, "r15", 15, true},
		{addr.AMD64, "flags", 49, true},
		{addr.AMD64, "xmm0", 0, false},
		{addr.AMD64, "x0", 0, false},
		{addr.ARM64, "x30", 30, true},
		{addr.ARM64, "sp", 31, true},
		{addr.ARM64, "rdi", 0, false},
	}
	for _, tt := range tests {
		if got, ok := tt.arch.ParseReg(tt.name); got != tt.want || ok != tt.ok {
			t.Errorf("%s on %s = %d, %t; want %d, %t", tt.name, tt.arch, got, ok, tt.want, tt.ok)
		}
	}
}

func TestBuildID(t *testing.T) {
	id, err := addr.ParseBuildID("8B394e81aa")
	if err != nil || id.String() != "8b394e81aa" || id.Short() != "8b394e81" {
		t.Errorf("got %s, short %s, error %v", id, id.Short(), err)
	}
	if _, err := addr.ParseBuildID("8b3"); err == nil {
		t.Error("half a byte was accepted")
	}
}

func TestVectorRegistersByDWARFNumber(t *testing.T) {
	tests := []struct {
		arch      addr.Arch
		number    uint64
		low, high string // empty if it is no vector register that can be read
	}{
		{addr.AMD64, 16, "", ""},
		{addr.AMD64, 17, "xmm0.lo", "xmm0.hi"},
		{addr.AMD64, 32, "xmm15.lo", "xmm15.hi"},
		{addr.AMD64, 33, "", ""}, // st0
		{addr.AMD64, 67, "", ""}, // xmm16
		{addr.ARM64, 17, "", ""},
		{addr.ARM64, 64, "v0.d[0]", "v0.d[1]"},
		{addr.ARM64, 95, "v31.d[0]", "v31.d[1]"},
		{addr.ARM64, 96, "", ""}, // z0
	}
	for _, tt := range tests {
		var low, high string
		if r, ok := tt.arch.DWARFVector(tt.number); ok {
			low, high = tt.arch.RegName(r), tt.arch.RegName(r+1)
		}
		if low != tt.low || high != tt.high {
			t.Errorf("register %d on %s is %q and %q; want %q and %q", tt.number, tt.arch, low, high, tt.low, tt.high)
		}
	}
}
