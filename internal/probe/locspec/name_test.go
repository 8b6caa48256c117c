package locspec

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

func fitOf(typed, qualified string) fit {
	return newMatcher(&spec.Location{Name: typed}).fit(qualified, "", debuginfo.DIE{})
}

func TestNamesThatMustNotFit(t *testing.T) {
	for _, tt := range [][2]string{
		{"db::put", "db::Store::put"},
		{"tore::put", "db::Store::put"},
		{"::put", "db::put"},
		{"flush", "non-virtual thunk to db::Store::flush"},
		{"db::Store::operator<", "db::Store::operator<<"},
		{"operator new", "operator new[]"},
		{"pick<T>", "pick<int>"},
		{"pick<long>", "pick<long long>"},
		{"pick<char>", "pick<signed char>"},
		{"pick<char*>", "pick<char const*>"},
		{"pick<Key>", "pick<Key*>"},
		{"<Cart as Drop>::price", "<shop::Cart as shop::Price>::price"},
		{"shop::price", "<shop::Cart as shop::Price>::price"},
		{"std::len", "<alloc::vec::Vec<u8>>::len"},
		{"shop::main::{closure#1}", "shop::main::{closure#0}"},
		{"read", "syscall.read"},
		{"ttp.Get", "net/http.Get"},
		{"main.Handle", "main.(*Server).Handle"},
		{"main.First[int]", "main.First[go.shape.int64]"},
	} {
		if got := fitOf(tt[0], tt[1]); got != noFit {
			t.Errorf("%s fits %s (%d)", tt[0], tt[1], got)
		}
	}
}

func FuzzFit(f *testing.F) {
	f.Add("long db::pick<const long *>(unsigned n) const", "db::pick<long const*>")
	f.Add("<Shelf<T> as Price>::price::{closure}", "a::<impl b::Price for b::Shelf<u8>>::price::{{closure}}")
	f.Add("store.(*DB[...]).Put", "a.b/store%2ev2.(*DB[go.shape.int]).Put")
	f.Add("f::{lambda}::operator std::string", "f(int)::{lambda(int)#1}::operator()<int>")
	f.Fuzz(func(t *testing.T, typed, qualified string) {
		spellings(qualified, debuginfo.DIE{})
		paramsFit(typed, qualified)
		if got := fitOf(typed, qualified); got < noFit || got > wholeFit {
			t.Errorf("the fit is %d", got)
		}
	})
}
