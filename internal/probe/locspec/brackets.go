package locspec

import "strings"

// This file takes names apart, keeping what is in brackets whole.

// withoutGenerics drops the arguments of templates and generics, at every level.
func withoutGenerics(name string) string {
	if !strings.Contains(name, "<") && !strings.Contains(name, "[") {
		return strings.TrimSpace(name)
	}
	var out strings.Builder
	out.Grow(len(name))
	for i := 0; i < len(name); i++ {
		if c := name[i]; c != 'o' && c != '<' && c != '[' && c != ':' {
			out.WriteByte(c)
			continue
		}
		if n := operatorLength(name[i:]); n > 0 {
			out.WriteString(name[i : i+n])
			i += n - 1
			continue
		}
		opens := i > 0 && (name[i] == '<' || name[i] == '[')
		if strings.HasPrefix(name[i:], "::<") && !strings.HasPrefix(name[i:], "::<impl ") { // Rust's f::<T>
			i, opens = i+2, true
		}
		if end := closing(name, i); opens && end > 0 {
			i = end
			continue
		}
		out.WriteByte(name[i])
	}
	return strings.TrimSpace(out.String())
}

// operatorLength gives the length of a C++ operator with brackets in its name,
// such as "operator<<", at the start of s.
func operatorLength(s string) int {
	rest, ok := strings.CutPrefix(s, "operator")
	if !ok {
		return 0
	}
	rest = strings.TrimPrefix(rest, " ")
	for _, op := range []string{"()", "[]", "<=>", "<<", ">>", "->", "<", ">", "new[]", "delete[]"} {
		if strings.HasPrefix(rest, op) {
			return len(s) - len(rest) + len(op)
		}
	}
	return 0
}

// closing returns the position of the bracket that closes the one at s[open], or -1.
func closing(s string, open int) int {
	depth := 0
	for i := open; i < len(s); i++ {
		switch s[i] {
		case '<', '[', '(', '{':
			depth++
		case '>', ']', ')', '}':
			if s[i] != '>' || i == 0 || s[i-1] != '-' {
				depth--
			}
		}
		if depth <= 0 {
			if i == open {
				break
			}
			return i
		}
	}
	return -1
}

func baseName(name string) string {
	name = withoutGenerics(name)
	scopes := name
	if i := strings.Index(name, "::operator "); i >= 0 { // A conversion's type has scopes too.
		scopes = name[:i+2]
	}
	if i := strings.LastIndex(scopes, "::"); i >= 0 {
		return name[i+2:]
	}
	return name
}

// splitSignature separates "f(int) const" into "f" and "(int) const".
func splitSignature(s string) (name, params string) {
	for i := 0; i < len(s); i++ {
		if n := operatorLength(s[i:]); n > 0 {
			i += n - 1
		} else if end := closing(s, i); end > 0 {
			if rest := s[end+1:]; s[i] == '(' && !strings.ContainsAny(rest, ":.") {
				return s[:i], s[i:]
			}
			i = end
		}
	}
	return s, ""
}

// cutOutside is strings.Cut for a separator that is not in brackets.
func cutOutside(s, separator string) (before, after string, found bool) {
	for i := 0; i < len(s); i++ {
		if strings.HasPrefix(s[i:], separator) {
			return s[:i], s[i+len(separator):], true
		}
		if n := operatorLength(s[i:]); n > 0 {
			i += n - 1
		} else if strings.IndexByte("<[({", s[i]) >= 0 {
			if i = closing(s, i); i < 0 {
				break
			}
		}
	}
	return s, "", false
}

func splitOutside(s, separator string) (parts []string) {
	for more := s != ""; more; {
		var part string
		part, s, more = cutOutside(s, separator)
		parts = append(parts, strings.TrimSpace(part))
	}
	return parts
}

func squeeze(s string) string { return strings.ReplaceAll(s, " ", "") }
