package debuginfo

import "path"

// spelling returns a path that another unit gave, as this unit's lines have it.
//
// The two can differ for one file: with link-time optimization gcc applies
// -ffile-prefix-map only to the units that declare things, and not to those with
// the code. The file is the one whose path ends most alike. In doubt, the path
// stays as it is.
func (u *Unit) spelling(foreign string) string {
	best, most := foreign, 0
	for _, own := range u.filesByBase.Get(u.groupFiles)[path.Base(foreign)] {
		switch n := commonEnd(own, foreign); {
		case own == foreign:
			return own
		case n > most:
			best, most = own, n
		case n == most && own != best:
			best = foreign
		}
	}
	return best
}

func (u *Unit) groupFiles() map[string][]string {
	groups := map[string][]string{}
	for _, file := range u.Files() {
		groups[path.Base(file)] = append(groups[path.Base(file)], file)
	}
	return groups
}

// commonEnd counts the elements with which two paths both end.
func commonEnd(a, b string) (n int) {
	for a != "." && a != "/" && path.Base(a) == path.Base(b) {
		a, b, n = path.Dir(a), path.Dir(b), n+1
	}
	return n
}
