package locspec

import (
	"regexp"
	"strings"
	"sync"
)

func isGoName(qualified string) bool {
	return strings.Contains(qualified, ".") && !strings.Contains(qualified, "::")
}

// goName splits a name at its slashes and dots. The linker writes a dot in the
// last part of an import path as %2e.
func goName(qualified string) name {
	n := name{placeholders: true}
	for _, folder := range splitOutside(strings.ReplaceAll(qualified, "%2e", "."), "/") {
		for _, part := range splitOutside(folder, ".") {
			s := scope{base: part}
			if strings.HasPrefix(part, "(") && strings.HasSuffix(part, ")") {
				var pointer bool
				if s.base, pointer = strings.CutPrefix(part[1:len(part)-1], "*"); pointer {
					s.which = "*"
				}
			}
			if i := strings.IndexByte(s.base, '['); i > 0 && strings.HasSuffix(s.base, "]") {
				s.base, s.args = s.base[:i], s.base[i+1:len(s.base)-1]
			}
			// The source calls the package of yaml.v3, or of chi/v5, without its version.
			s.hidden = len(n.scopes) > 0 && majorVersion().MatchString(s.base)
			n.scopes = append(n.scopes, s)
		}
	}
	return n
}

var majorVersion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^v\d+$`) })

var packageVersion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(%2e|\.|/)v\d+\.`) })

// withoutVersion calls a function's package as the source does.
func withoutVersion(qualified string) string {
	return packageVersion().ReplaceAllLiteralString(qualified, ".")
}

// goFit needs a package or a receiver, since a bare name is a C function's.
func (m *matcher) goFit(qualified string) fit {
	scopes := m.dots.scopes
	if len(scopes) < 2 || m.params != "" || !strings.Contains(qualified, scopes[len(scopes)-1].base) {
		return noFit
	}
	return m.dots.fit(goName(qualified))
}

// withoutShapes lets a type stand for the code that Go shares between all types like it.
func withoutShapes(t string) string { return strings.ReplaceAll(t, "go.shape.", "") }
