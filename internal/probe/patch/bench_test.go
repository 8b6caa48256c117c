package patch

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// benchmark times the planning of a file that is opened afresh.
func benchmark(b *testing.B, path, from string, plan func(*File) *Layout) {
	testprog.NeedFile(b, path, from)
	b.ReportAllocs()
	for b.Loop() {
		m, err := module.Open(path, nil)
		testprog.Check(b, err)
		f, err := Open(m)
		testprog.Check(b, err)
		_, _, err = plan(f).Link(1 << 26)
		testprog.Check(b, err)
		m.Close()
	}
}

func BenchmarkSyscalls(b *testing.B) {
	for _, c := range []struct{ name, path, from string }{
		{"libc", "/lib/x86_64-linux-gnu/libc.so.6", "libc6"},
		{"loader", "/lib64/ld-linux-x86-64.so.2", "libc6"},
		{"python", "/usr/bin/python3.11-dbg", "python3.11-dbg"},
		{"node", "/usr/bin/node", "nodejs"},
	} {
		b.Run(c.name, func(b *testing.B) {
			benchmark(b, c.path, c.from, func(f *File) *Layout {
				sites, err := f.Syscalls()
				testprog.Check(b, err)
				return f.Place(sites, nil)
			})
		})
	}
}

func BenchmarkCalls(b *testing.B) {
	for name, most := range map[string]int{"one": 1, "all": 1 << 30} {
		b.Run(name, func(b *testing.B) {
			benchmark(b, "/usr/bin/python3.11-dbg", "python3.11-dbg", func(f *File) *Layout {
				var wanted []addr.Linked
				for s := range f.module.ELF().CodeSymbols() {
					if s.IsFunc() && len(wanted) < most {
						wanted = append(wanted, s.Addr)
					}
				}
				return f.Calls(wanted, nil, nil)
			})
		})
	}
}
