// Package demangle turns the symbols of C++ and Rust, in both of Rust's
// schemes, back into names as the source spells them.
//
// A symbol that is not mangled, is malformed, or passes a limit on size comes
// back unchanged. Nothing is cached.
package demangle

import (
	"strings"
)

// Limits. A short symbol can stand for a name of any length.
const (
	maxSymbol = 64 << 10
	maxName   = 1 << 20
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
	if !isMangled(symbol) || IsRust(symbol) {
		return "", false
	}
	symbol, _, _ = strings.Cut(symbol, "@")
	if symbol, _ = SplitClone(symbol); !strings.HasPrefix(symbol, "_Z") {
		return "", false
	}
	return itanium(symbol, style{params: true})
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
	if name, ok := itanium(symbol, s); ok {
		return name
	}
	return symbol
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
		case "cold", "warm", "cfi_jt", "isra", "constprop", "part", "lto_priv", "localalias", "clone", "llvm", "__uniq", "__part", "specialized", "cfi":
			named = true
		default:
			if !named || part == "" || strings.Trim(part, "0123456789") != "" {
				return false
			}
		}
	}
	return true
}

// IsMangled reports whether a symbol starts as those of C++ and Rust do.
func IsMangled(symbol string) bool {
	return strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_R")
}
