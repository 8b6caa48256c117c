package trace_test

import (
	"os"
	"testing"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// BenchmarkMapParameter measures a hit whose parameter is a large map, beside one that
// reads only its length. The key is absent, so the look-up sees every entry.
func BenchmarkMapParameter(b *testing.B) {
	for _, engine := range []string{"kernel", "process"} {
		b.Run(engine, func(b *testing.B) {
			x := setUp(b)
			source, err := os.ReadFile("testdata/maps.go")
			testprog.Check(b, err)
			x.Write("maps.go", string(source))
			program := x.Build("maps", "go build maps.go")
			with := func(values string) func() float64 {
				return func() float64 {
					return x.cost(x.Must(x.sonde, "trace", "--engine", engine, "-o", "sonde.txt", "main.take"+values, "--", program))
				}
			}
			ns := measure.Least(3, with("(len(m))"), with(""), with("(m)"), with("(m[-1])"))
			for i, name := range []string{"length-ns", "default-ns", "listed-ns", "look-up-ns"} {
				b.ReportMetric(ns[i], name)
			}
			b.ReportMetric(ns[1]/ns[0], "default-x-length")
		})
	}
}
