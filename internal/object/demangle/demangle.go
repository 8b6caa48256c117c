// Package demangle turns the symbols of C++ and Rust, in both of Rust's
// schemes, back into names as the source spells them.
//
// A symbol that is not mangled, is malformed, or passes a limit on size comes
// back unchanged. Nothing is cached.
package demangle

import (
	"cmp"
	"regexp"
	"strings"
	"sync"

	"github.com/ianlancetaylor/demangle"
)

// Limits. A short symbol can stand for a name of any length.
const (
	maxSymbol   = 64 << 10
	maxUnusual  = 16 << 10 // for a symbol left to the library, whose time can be quadratic
	maxNameBits = 20
	maxName     = 1 << maxNameBits
)

// Dialect is one tool's way to write a demangled name.
type Dialect int

// The dialects.
const (
	GNU  Dialect = iota // as c++filt -i and addr2line
	LLVM                // as llvm-cxxfilt and llvm-symbolizer
)

// Full returns the whole name, with the types of the parameters and any clone
// suffix: "db::Store::put(int) [clone .cold]".
func Full(symbol string, d Dialect) string {
	if !isMangled(symbol) {
		return symbol
	}
	if base, suffix := SplitClone(symbol); d == LLVM && suffix != "" {
		if name := Full(base, LLVM); name != base {
			return name + " (" + suffix + ")"
		}
		return symbol
	}
	return render(symbol, style{llvm: d == LLVM})
}

// Name returns the qualified name alone, as in "db::Store::put" or "max<int>":
// no parameters, result type, hash, ABI tag, clone suffix or symbol version.
func Name(symbol string) string {
	if !isMangled(symbol) {
		base, _ := SplitClone(symbol)
		return base
	}
	symbol, _, _ = strings.Cut(symbol, "@")
	if symbol, _ = SplitClone(symbol); !isMangled(symbol) {
		return symbol
	}
	return render(symbol, style{bare: true})
}

// Params returns what tells a C++ function from its overloads, as in
// "(int, char const*) const". It reports false for any other symbol.
func Params(symbol string) (string, bool) {
	if !isMangled(symbol) || IsRust(symbol) || !libraryCanTake(symbol) {
		return "", false
	}
	symbol, _, _ = strings.Cut(symbol, "@")
	if symbol, _ = SplitClone(symbol); !strings.HasPrefix(symbol, "_Z") {
		return "", false
	}
	s := style{params: true}
	if params, ok := viaEitherCompiler(symbol, s); ok || libraryMisreads(symbol, s) {
		return params, ok
	}
	tree, _ := demangle.ToAST(symbol, demangle.NoABITags) // nil if malformed
	typed, ok := tree.(*demangle.Typed)
	if !ok {
		return "", false
	}
	signature := typed.Type
	method, qualified := signature.(*demangle.MethodWithQualifiers)
	if qualified {
		signature = method.Method
	}
	function, ok := signature.(*demangle.FunctionType)
	if !ok {
		return "", false
	}
	function.Return = nil
	return strings.TrimSpace(demangle.ASTToString(typed.Type, demangle.MaxLength(maxNameBits))), true
}

func isMangled(symbol string) bool {
	return len(symbol) > 2 && len(symbol) <= maxSymbol && symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R')
}

func render(symbol string, s style) string {
	// LLVM reads a legacy Rust symbol as C++, and so keeps its escapes and hash.
	if !s.llvm {
		if name, ok := legacyRust(symbol); ok {
			return name
		}
	}
	if symbol[1] == 'R' {
		if name, ok := rustV0(symbol); ok {
			return name
		}
		return symbol
	}
	if name, ok := viaOwnParser(symbol, s, anyCompiler); ok {
		return name
	}
	if name, ok := viaEitherCompiler(symbol, s); ok || libraryMisreads(symbol, s) {
		return cmp.Or(name, symbol)
	}
	if name, ok := viaLibrary(symbol, s); ok {
		return name
	}
	return symbol
}

// pitfalls finds what may be an unnamed type or the scope of a name in an expression,
// after which the library numbers back-references wrongly, or a constructor with an
// ABI tag, whose first parameter it may take for a result.
var pitfalls = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`Ut([0-9_])|sr([0-9N])|C[1-5](B[0-9])`) })

// libraryMisreads reports whether the library may print one type for another.
func libraryMisreads(symbol string, s style) bool {
	spoilt := pitfalls().ReplaceAllString(symbol, "??$1$2$3")
	if spoilt == symbol {
		return false
	}
	// If it still parses, those letters were only parts of identifiers.
	_, harmless := viaLibrary(spoilt, s)
	return !harmless
}

// viaEitherCompiler gives up if a symbol means one thing from gcc and another from clang.
func viaEitherCompiler(symbol string, s style) (string, bool) {
	fromGCC, isGCC := viaOwnParser(symbol, s, gcc)
	if !strings.Contains(symbol, "sr") { // They differ only in the scope of an unresolved name.
		return fromGCC, isGCC
	}
	fromClang, isClang := viaOwnParser(symbol, s, clang)
	if isGCC && isClang && fromGCC != fromClang {
		return "", false
	}
	return cmp.Or(fromGCC, fromClang), isGCC || isClang
}

// libraryCanTake keeps away the symbols on which the library would take too
// long. It parses what follows a templated conversion operator twice, so nesting
// those costs exponential time.
func libraryCanTake(symbol string) bool {
	const maxConversions = 6
	conversions := 0
	for _, rest, ok := strings.Cut(symbol, "cv"); ok; _, rest, ok = strings.Cut(rest, "cv") {
		if rest != "" && (isUpper(rest[0]) || rest[0] == 'r') {
			conversions++
		}
	}
	return len(symbol) <= maxUnusual && conversions <= maxConversions
}

func viaLibrary(symbol string, s style) (string, bool) {
	if !libraryCanTake(symbol) {
		return "", false
	}
	options := []demangle.Option{demangle.NoRust, demangle.MaxLength(maxNameBits)}
	if s.llvm {
		options = append(options, demangle.LLVMStyle)
	}
	if s.bare {
		options = append(options, demangle.NoParams, demangle.NoABITags, demangle.NoEnclosingParams)
	}
	name, err := demangle.ToString(symbol, options...)
	if s.llvm {
		name = strings.ReplaceAll(name, "< <", "<<") // LLVM leaves no space after operator<.
	}
	return name, err == nil && name != "" && len(name) < maxName
}

// SplitClone separates what a compiler appends to the name of a function's
// copy or part: "f.isra.0.cold" gives "f" and ".isra.0.cold".
func SplitClone(symbol string) (base, suffix string) {
	end := strings.IndexByte(symbol, '.')
	switch {
	case end < 0:
		return symbol, ""
	case isMangled(symbol):
		end = max(end, legacyRustEnd(symbol))
	case end == 0 || !isCloneSuffix(symbol[end+1:]):
		return symbol, "" // Go names have dots too.
	}
	return symbol[:end], symbol[end:]
}

func isCloneSuffix(suffix string) bool {
	named := false
	for part := range strings.SplitSeq(suffix, ".") {
		switch part {
		case "cold", "isra", "constprop", "part", "lto_priv", "localalias", "clone", "llvm", "__uniq", "__part", "specialized", "cfi":
			named = true
		default:
			if !named || part == "" || strings.Trim(part, "0123456789") != "" {
				return false
			}
		}
	}
	return true
}
