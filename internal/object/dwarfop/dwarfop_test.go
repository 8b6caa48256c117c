package dwarfop

import (
	"errors"
	"reflect"
	"testing"
)

var spellings = []struct {
	expr []byte
	want Op
}{
	{[]byte{Lit0 + 7}, Op{Code: Constu, A: 7}},
	{[]byte{Const1u + 3, 0xfe, 0xff}, Op{Code: Constu, A: 1<<64 - 2}},
	{[]byte{Const1u + 2, 0xfe, 0xff}, Op{Code: Constu, A: 0xfffe}},
	{[]byte{Consts, 0x7f}, Op{Code: Constu, A: 1<<64 - 1}},
	{[]byte{Reg0 + 31}, Op{Code: Regx, A: 31}},
	{[]byte{Breg0 + 7, 8}, Op{Code: Bregx, A: 7, B: 8}},
	{[]byte{Fbreg, 0x78}, Op{Code: Fbreg, B: 1<<64 - 8}},
	{[]byte{Skip, 2, 0}, Op{Code: Skip, A: 5}},
	{[]byte{0xf3, 1, Reg0}, Op{Code: EntryValue, Block: []byte{Reg0}}},
}

func TestEachOperationHasOneSpelling(t *testing.T) {
	for _, tt := range spellings {
		if got, err := Decode(tt.expr, nil); err != nil || !reflect.DeepEqual(got, Expr{tt.want}) {
			t.Errorf("%x is %+v, %v; want %+v", tt.expr, got, err, tt.want)
		}
	}
}

func TestBadExpressions(t *testing.T) {
	if _, err := Decode([]byte{Dup, 0xff}, nil); !errors.Is(err, UnknownError(0xff)) {
		t.Errorf("an unknown operation gives %v", err)
	}
	if ops, err := Decode([]byte{Dup, Const8s, 1}, nil); ops != nil || err == nil {
		t.Errorf("a cut operand gives %v, %v", ops, err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, tt := range spellings {
		f.Add(tt.expr)
	}
	f.Fuzz(func(t *testing.T, expr []byte) {
		previous := -1
		for _, o := range Of(expr, nil) {
			if o.Start <= previous || o.Start >= len(expr) {
				t.Fatalf("an operation at %d follows one at %d", o.Start, previous)
			}
			previous = o.Start
		}
	})
}
