package demangle

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	library "github.com/ianlancetaylor/demangle"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var forms = []struct{ symbol, name, params, gnu string }{
	{"main", "main", "", "main"},
	{"weigh.isra.0.cold", "weigh", "", "weigh.isra.0.cold"},
	{"f.llvm.123456", "f", "", "f.llvm.123456"},
	{"os.init.0", "os.init.0", "", "os.init.0"},
	{"main.(*T).part", "main.(*T).part", "", "main.(*T).part"},
	{"_Zzz", "_Zzz", "", "_Zzz"},
	{"_ZN2db5Store3putEi.cold", "db::Store::put", "(int)", "db::Store::put(int) [clone .cold]"},
	{"_ZN2db5Store3putEi.lto_priv.0", "db::Store::put", "(int)", "db::Store::put(int) [clone .lto_priv.0]"},
	{"_ZNK2db5Store4nameB5cxx11EPKcRKS0_", "db::Store::name", "(char const*, db::Store const&) const",
		"db::Store::name[abi:cxx11](char const*, db::Store const&) const"},
	{"_Z3maxIiET_S0_S0_", "max<int>", "(int, int)", "int max<int>(int, int)"},
	{"_ZN1AD2Ev", "A::~A", "()", "A::~A()"},
	{"_ZN2db5countE", "db::count", "", "db::count"},
	{"_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()", "(int) const", "main::{lambda(int)#1}::operator()(int) const"},
	{"_Z1fIJicEEvDpOT_PFivEM1AKFvvERA3_Kc", "f<int, char>", "(int&&, char&&, int (*)(), void (A::*)() const, char const (&) [3])",
		"void f<int, char>(int&&, char&&, int (*)(), void (A::*)() const, char const (&) [3])"},
	{"_ZN3std3sys28__rust_begin_short_backtrace17h0123456789abcdefE.llvm.42", "std::sys::__rust_begin_short_backtrace", "",
		"std::sys::__rust_begin_short_backtrace"},
	{"_ZN35_$LT$a..Cart$u20$as$u20$a..Cost$GT$5price17h0123456789abcdefE", "<a::Cart as a::Cost>::price", "", "<a::Cart as a::Cost>::price"},
	{"_RNvNCNvC4shop4open05COUNT.llvm.7", "shop::open::{closure#0}::COUNT", "", "shop::open::{closure#0}::COUNT"},
	{"_RNvC4shopu9gre_6ka8i", "shop::größe", "", "shop::größe"},
	{"_RINvC1a1fKRe6869_KAb1_c61_EFG_UKCRL0_hEDNtC1a1Tp1OTaEEL_E", `a::f::<"hi", [true, 'a'], for<'a> unsafe extern "C" fn(&'a u8) -> dyn a::T<O = (i8,)>>`, "",
		`a::f::<"hi", [true, 'a'], for<'a> unsafe extern "C" fn(&'a u8) -> dyn a::T<O = (i8,)>>`},
	{"_RINvCs1234_4shop4showmEB2_", "shop::show::<u32>", "", "shop::show::<u32>"},
}

func TestForms(t *testing.T) {
	for _, tt := range forms {
		if got := Name(tt.symbol); got != tt.name {
			t.Errorf("Name(%s) = %q, want %q", tt.symbol, got, tt.name)
		}
		if got, ok := Params(tt.symbol); got != tt.params || ok != (tt.params != "") {
			t.Errorf("Params(%s) = %q, %v, want %q", tt.symbol, got, ok, tt.params)
		}
		if got := Full(tt.symbol, GNU); got != tt.gnu {
			t.Errorf("Full(%s) = %q, want %q", tt.symbol, got, tt.gnu)
		}
	}
}

func TestLLVMHabits(t *testing.T) {
	for symbol, want := range map[string]string{
		"_ZlsI1AIiEEvT_.isra.0.cold":     "void operator<<<A<int>>(A<int>) (.isra.0.cold)",
		"_ZN1a4main17h0123456789abcdefE": "a::main::h0123456789abcdef",
	} {
		if got := Full(symbol, LLVM); got != want {
			t.Errorf("Full(%s) = %q, want %q", symbol, got, want)
		}
	}
}

func TestLimits(t *testing.T) {
	doubling := "_Z1f1AIiE" // Each parameter is twice as long as the last.
	for _, c := range "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ" {
		doubling += "S_IS" + string(c) + "_S" + string(c) + "_E"
	}
	rustDoubling := "_RINvC1a1f" + strings.Repeat("T", 30) + "h" // Each tuple has the one inside it twice.
	for i := range 30 {
		rustDoubling += "B" + string("89abcdefghijklmnopqrstuvwxyzAB"[29-i]) + "_E"
	}
	rustDoubling += "E"
	conversions := "_Z" + strings.Repeat("N1AcvT_I", 40) + "i" + strings.Repeat("EE", 40) + "v"
	for _, symbol := range []string{doubling, conversions, "_Z1fIiEDT" + strings.Repeat("nt", 30000) + "T_Ev", "_Z1fI" + strings.Repeat("Tp", 30000) + "TyiEvv",
		rustDoubling, "_RINvC1a1f" + strings.Repeat("R", 60000) + "hE", "_RNvB_1f", "_RINvC1a1fFGzzzzzz_EuE",
		"_Z1f" + strings.Repeat("P", 60000) + "i", "_Z" + strings.Repeat("Z", 1<<20)} {
		if got := Full(symbol, GNU); got != symbol {
			t.Errorf("Full(%.30s...) has %d bytes, want the symbol unchanged", symbol, len(got))
		}
	}
}

const templates = `
#include <algorithm>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <regex>
#include <variant>
struct Row { int id; int twice() const noexcept { return 2 * id; } operator bool() && { return id; } };
template <int Row::*M> int get(Row &r) { return r.*M; }
int main() {
	std::map<std::string, std::vector<std::shared_ptr<Row>>> rows;
	rows["a"].push_back(std::make_shared<Row>());
	std::function<int(Row &)> f = std::bind(&Row::twice, std::placeholders::_1);
	std::sort(rows["a"].begin(), rows["a"].end(), [&](auto &a, const auto &b) { return f(*a) < get<&Row::id>(*b); });
	std::variant<int, long> v;
	return std::visit([](auto &&x) { return int(x); }, v) + bool(Row{}) + std::regex_match("a", std::regex("a"));
}`

// symbols returns the mangled names that a file defines.
func symbols(d *testprog.Dir, file string) (names []string) {
	for name := range strings.FieldsSeq(d.Must("nm", "-j", "--defined-only", file)) {
		if isMangled(name) {
			names = append(names, name)
		}
	}
	return names
}

// agreement fails the test if under some percentage of the symbols read as a tool has them.
func agreement(t *testing.T, d *testprog.Dir, names []string, percent int, dialect Dialect, tool string, args ...string) {
	t.Helper()
	cmd := d.Command(tool, args...)
	cmd.Stdin = strings.NewReader(strings.Join(names, "\n") + "\n")
	want := strings.Split(testprog.Finish(t, cmd).Stdout, "\n")
	differ := 0
	for i, name := range names {
		if got := Full(name, dialect); got != want[i] {
			if differ++; differ <= 2 {
				t.Logf("%s\n got %s\nwant %s", name, got, want[i])
			}
		}
	}
	if len(names) < 100 || differ*100 > len(names)*(100-percent) {
		t.Errorf("%d of %d names differ from %s", differ, len(names), tool)
	}
}

func TestCPlusPlus(t *testing.T) {
	testprog.Long(t)
	d := testprog.NewDir(t, testprog.Files{"a.cc": templates})
	names := symbols(d, d.Build("a.o", "g++ -std=c++17 -c a.cc"))
	checkAgainstLibrary(t, names)
	// Splicing two symbols reaches corners of the grammar that no compiler does.
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		a, b := names[random.IntN(len(names))], names[random.IntN(len(names))]
		cut, from := 2+random.IntN(len(a)-2), random.IntN(len(b))
		checkAnySymbol(t, a[:cut]+b[from:min(from+random.IntN(6), len(b))]+a[min(cut+random.IntN(4), len(a)):])
	}
	// Each tool has a few habits of its own, such as "auto" for a lambda's argument.
	agreement(t, d, names, 95, GNU, "c++filt", "-i")
	agreement(t, d, names, 95, LLVM, testprog.Need(t, "llvm-cxxfilt-19", "llvm-cxxfilt"))
}

// checkAgainstLibrary holds the names equal to the library's. That numbers
// back-references wrongly after an unnamed type or a scope in an expression, and
// spells expressions and noexcept in its own way, so those symbols need only be read.
func checkAgainstLibrary(t *testing.T, symbols []string) {
	pitfalls := regexp.MustCompile(`Ut[0-9_]|sr[0-9NST]|C[1-5]B[0-9]|D[tT]|KDo|X[a-z]`)
	compact := strings.NewReplacer(",", "", " ", "").Replace
	for _, symbol := range symbols {
		if Full(symbol, GNU) == symbol {
			t.Errorf("%s is not demangled", symbol)
		}
		if pitfalls.MatchString(symbol) {
			continue
		}
		for got, options := range map[string][]library.Option{
			Full(symbol, GNU): nil,
			Name(symbol):      {library.NoParams, library.NoABITags, library.NoEnclosingParams},
		} {
			// The library keeps the comma after an empty pack.
			if want := library.Filter(symbol, options...); compact(got) != compact(want) {
				t.Errorf("%s:\n got %s\nwant %s", symbol, got, want)
			}
		}
	}
}

func libstdcxxSymbols(t testing.TB) (names []string) {
	d := testprog.NewDir(t, nil)
	path := strings.TrimSpace(d.Must("g++", "-print-file-name=libstdc++.so"))
	for name := range strings.FieldsSeq(d.Must("nm", "-Dj", "--defined-only", "--without-symbol-versions", path)) {
		if isMangled(name) {
			names = append(names, name)
		}
	}
	return names
}

func TestStandardLibrary(t *testing.T) { checkAgainstLibrary(t, libstdcxxSymbols(t)) }

func BenchmarkAgainstLibrary(b *testing.B) {
	symbols := libstdcxxSymbols(b)
	var ours, theirs time.Duration
	for b.Loop() {
		start := time.Now()
		for _, symbol := range symbols {
			Full(symbol, GNU)
		}
		ours, start = ours+time.Since(start), time.Now()
		for _, symbol := range symbols {
			library.Filter(symbol)
		}
		theirs += time.Since(start)
	}
	b.ReportMetric(float64(theirs)/float64(ours), "x-faster")
}

func checkAnySymbol(t *testing.T, symbol string) {
	if (Name(symbol) == "" || Full(symbol, LLVM) == "") && symbol != "" {
		t.Errorf("%q has an empty name", symbol)
	}
	Params(symbol)
}

func FuzzDemangle(f *testing.F) {
	for _, tt := range forms {
		f.Add(tt.symbol)
	}
	f.Add("_ZNSt4pairIKiSsEC2IJRS0_EJEEENSt9enable_ifIXntsrT_5valueELb1EE4typeESt5tupleIJDpT0_EE")
	f.Add("_ZZN1A1fIiEEvT_ENKUlS1_RKS1_E0_clIcEEDaS1_")
	f.Add("_ZThn8_N1AIXadL_ZN1B1xEEELj2EE1fEPVKS1_PDoFvvEN12_GLOBAL__N_1Ut_E")
	for _, tt := range unusual {
		f.Add(tt.symbol)
	}
	f.Fuzz(checkAnySymbol)
}
