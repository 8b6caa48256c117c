package spec

import (
	"cmp"
	"strings"
	"testing"
)

func TestParseSpan(t *testing.T) {
	for text, want := range map[string]string{
		`f if s == "a .. b"`:           `f if s == "a .. b"|`,
		`../lib.so:f`:                  `../lib.so:f|`,
		`q=f if c == '"' .. ../a.so:g`: `q=f if c == '"'|../a.so:g`,
		`f(key=a) .. g`:                "on both sides",
		`f .. g .. h`:                  "two ends",
		`f ..`:                         "each side",
		`f .. n=g`:                     "before its start",
	} {
		p, err := ParseSpan(text)
		switch {
		case err != nil:
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v, want %s", text, err, want)
			}
		case p.Text+"|"+cmp.Or(p.End, &Probe{}).Text != want:
			t.Errorf("%s: got %+v, want %s", text, p, want)
		}
	}
}

func FuzzParseSpan(f *testing.F) {
	f.Add(`heap=libc:malloc%return(key=$retval) if s == " .. " .. free(key=p)`)
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := ParseSpan(text); err != nil && err.Error() == "" || err == nil && p.End != nil && p.HasKey() != p.End.HasKey() {
			t.Errorf("%q gives %+v, %v", text, p, err)
		}
	})
}
