package demangle

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// Each function's parameters are back-references that follow a construct which
// compilers count in their own ways.
const backReferences = `
#include <type_traits>
#include <new>
template <class T> struct big { static const bool value = true; static const int size = 3; };
namespace lib { template <class T> struct small { static const bool value = true; }; template <class T> T make(); }
template <bool, class T = void> struct when { using type = T; };
template <class T> concept Any = sizeof(T) > 0;
struct Row { int id; static const int size = 2; };
struct Table { struct { void unnamed(int *, int *) {} } part; };
struct Tagged { template <class T> __attribute__((abi_tag("v2"))) Tagged(T *, T *) {} };
template <class T> typename when<big<T>::value>::type global(T *, T *) {}
template <class T> typename when<lib::small<T>::value && !std::is_void<T>::value>::type scoped(T *, T *) {}
template <class T, typename when<big<T>::value, int>::type = 0> void defaulted(T *, T *) {}
template <class T> auto member(T *a, T *) -> decltype(lib::make<T>().id + a->id * 2) { return 0; }
template <class T> auto placed(T *a, T *) -> decltype(::new ((void *)a) T(lib::make<T>())) { return 0; }
template <class T> void sized(T *, char (&)[big<T>::size + T::size], T *) {}
template <class... T> typename when<(big<T>::value && ...)>::type folded(T *...) {}
template <Any T> requires big<T>::value && requires(T t) { t.id; } void constrained(T *, T *) {}
template <class T> void trailing(T *, T *) requires lib::small<T>::value {}
int main() {
	Row r; char five[5]; int n;
	Table{}.part.unnamed(0, 0);
	Tagged(&r, &r);
	global(&r, &r); scoped(&r, &r); defaulted(&r, &r); member(&r, &r); placed(&r, &r); sized(&r, five, &r);
	folded(&r, &n); constrained(&r, &r); trailing(&r, &r);
}`

func TestParametersAreThoseOfTheSource(t *testing.T) {
	const two = "(Row*, Row*)"
	want := map[string]string{
		"Table::{unnamed type#1}::unnamed": "(int*, int*)", "Tagged::Tagged<Row>": two,
		"global<Row>": two, "scoped<Row>": two, "defaulted<Row, 0>": two, "member<Row>": two, "placed<Row>": two,
		"sized<Row>":       "(Row*, char (&) [big<Row>::size+Row::size], Row*)",
		"folded<Row, int>": "(Row*, int*)", "constrained<Row>": two, "trailing<Row>": two,
	}
	testprog.EachBuild(t, []string{"g++", "clang++-19"}, func(t *testing.T, compiler string) {
		d := testprog.NewDir(t, testprog.Files{"a.cc": backReferences})
		bySource := map[string]string{}
		for _, symbol := range symbols(d, d.Build("a.o", compiler+" -std=c++20 -w -c a.cc")) {
			bySource[Name(symbol)] = symbol
		}
		for name, params := range want {
			symbol := bySource[name]
			if got, _ := Params(symbol); got != params {
				t.Errorf("%s: Params(%q) = %q, want %q", name, symbol, got, params)
			}
			for _, dialect := range []Dialect{GNU, LLVM} {
				if full := Full(symbol, dialect); params == two && !strings.Contains(full, ">"+two) {
					t.Errorf("%s: Full(%q) = %q", name, symbol, full)
				}
			}
		}
	})
}

var unusual = []struct{ symbol, gnu, llvm string }{
	{"_Z1fIiEDTmlplfp_Li1ET_ET_", "decltype (({parm#1}+(1))*(int)) f<int>(int)", "decltype((fp + 1) * int) f<int>(int)"},
	{"_Z1fILi1EEv1AIXgtT_miT_miT_T_EE", "void f<1>(A<((1)>((1)-((1)-(1))))>)", "void f<1>(A<(1 > 1 - (1 - 1))>)"},
	{"_Z1fIiEvT_Q1CIS0_E", "void f<int>(int) requires C<T>", "void f<int>(int) requires C<T>"},
	{"_ZTV1AIN1BUt_EPiS2_E", "vtable for A<B::{unnamed type#1}, int*, int*>", "vtable for A<B::'unnamed', int*, int*>"},
	{"_ZN3usr4Ut_x1fECf", "usr::Ut_x::f(float _Complex)", "usr::Ut_x::f(float _Complex)"},
	{"_ZN1BCI11AEi", "B::B(int)", "B::B(int)"},
	// The last parameter is T::a from gcc, and A<T::a::b> from clang.
	{"_Z1fI1BEv1AIXsrNT_1aE1bEES3_", "_Z1fI1BEv1AIXsrNT_1aE1bEES3_", "_Z1fI1BEv1AIXsrNT_1aE1bEES3_"},
	{"_ZN1AUt_1fECfPiS2_", "A::{unnamed type#1}::f(float _Complex, int*, int*)", "A::'unnamed'::f(float _Complex, int*, int*)"},
}

func TestUnusualSymbols(t *testing.T) {
	for _, tt := range unusual {
		if gnu, llvm := Full(tt.symbol, GNU), Full(tt.symbol, LLVM); gnu != tt.gnu || llvm != tt.llvm {
			t.Errorf("%s:\n got %s | %s\nwant %s | %s", tt.symbol, gnu, llvm, tt.gnu, tt.llvm)
		}
	}
}

// These are the rare productions of the grammar, with c++filt as the oracle.
var rare = strings.Fields(`
	_Z1fIiEPFicEv _Z1fPFPFicEvE _Z1fRA2_A3_i _Z1fIA3_iEvRKT_ _Z1fPA3_PFivE _Z1fPrVKi _Z1fDv4_f _Z1fDF16_DdDh _Z1fPU3AS1i
	_ZNK1AcvT_IiEEv _ZNK1AcvPT_IiEEv _ZNSsC1Ev _ZNSdD0Ev _Zli2_ky _ZN1AcmES_ _ZDC1a1bE _ZW3geo4areai _ZNW3geo3Box3putES0_ _ZW3geo1fS_3Box
	_ZZ1fvEs _ZZ1fvEd0_NKUlvE_clEv _ZTC1A8_1B _ZTch0_v0_n24_N1A1fEv _ZTH1x _ZTW1x _ZGR1x_ _ZGTt1fv _ZGVZ1fvE1x _ZN1AawEv
	_Z1fILf3f800000EEvv _Z1fM1AKFvvRE _Z1fIJEEvDpT_ _ZZ1fvENKUlTyT_E_clIiEEDaS_`)

func TestRareProductions(t *testing.T) {
	want := strings.Split(testprog.NewDir(t, nil).Must("c++filt", append([]string{"-i"}, rare...)...), "\n")
	for i, symbol := range rare {
		if got := Full(symbol, GNU); got == symbol || got != want[i] && want[i] != symbol {
			t.Errorf("%s:\n got %s\nwant %s", symbol, got, want[i])
		}
	}
}
