package loader

import (
	"path/filepath"
	"slices"
	"strings"
)

// IsNamed reports whether name, a short name or a soname as a probe gives it,
// means the object with this path and soname. A short name stops before ".so"
// or a version, and may leave out "lib": libc.so.6 and libc-2.31.so are "libc"
// and "c", but libcap.so.2 is neither.
func IsNamed(name, path, soname string) bool {
	return slices.ContainsFunc([]string{filepath.Base(path), soname}, func(full string) bool {
		return isShortFor(name, full) || strings.Contains(full, ".so") && isShortFor("lib"+name, full)
	})
}

func isShortFor(name, full string) bool {
	rest, ok := strings.CutPrefix(full, name)
	return ok && (rest == "" || rest[0] == '.' || len(rest) > 1 && rest[0] == '-' && '0' <= rest[1] && rest[1] <= '9')
}
