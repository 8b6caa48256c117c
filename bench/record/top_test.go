package record_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// writeCalls writes a trace of nested calls among 200 functions, in random order
// and some tens of nanoseconds apart, as instrumented code would give.
func writeCalls(path string, events int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w, err := tracefile.NewWriter(file, &event.Info{Arch: addr.Host()})
	schemas := make([]event.Schema, 200)
	for i := range schemas {
		name := fmt.Sprint("function", i)
		schemas[i] = event.Schema{Name: name, Function: name, File: "/src/app.c", Line: i + 1, Object: "/srv/app"}
	}
	type call struct {
		function int
		start    event.Time
	}
	var open []call
	r := rand.New(rand.NewPCG(1, 0))
	e := event.Event{Flags: event.Paired, PID: 7, TID: 7, Comm: "app"}
	for i := 0; i < events && err == nil; i++ {
		e.Time += event.Time(10 + r.IntN(50))
		c := call{r.IntN(1 + r.IntN(len(schemas))), e.Time}
		if last := len(open) - 1; last > 20 || last >= 0 && r.IntN(2) == 0 {
			e.Kind, c, open = event.Return, open[last], open[:last]
		} else {
			e.Kind, open = event.Call, append(open, c)
		}
		e.Schema, e.Addr, e.Duration = &schemas[c.function], addr.Runtime(0x401000+48*c.function), time.Duration(e.Time-c.start)
		err = w.Write(&e)
	}
	if err == nil {
		err = w.Close()
	}
	return errors.Join(err, file.Close())
}

func BenchmarkReportTop(b *testing.B) {
	for _, millions := range []int{10, 100} {
		b.Run(fmt.Sprint(millions, "M"), func(b *testing.B) {
			x := bench{testprog.NewDir(b, nil), b, testprog.Sonde(b)}
			if err := writeCalls(x.Join("trace.sonde"), millions*1e6); err != nil {
				b.Fatal(err)
			}
			usage := measure.Run(b, x.Command(x.sonde, "report", "--top"))
			b.ReportMetric(float64(millions)/usage.Wall.Seconds(), "Mevents/s")
			b.ReportMetric(usage.PeakMB, "peak-MB")
			b.ReportMetric(2*x.size("trace.sonde")/float64(millions*1e6), "bytes/call")
		})
	}
}

// BenchmarkReportTopOfProbes reads what the kernel engine recorded. A return
// counts as one event, though its entry is stored and read too.
func BenchmarkReportTopOfProbes(b *testing.B) {
	const calls = 3_000_000
	for name, probe := range map[string]string{"calls": "work(id, size)", "returns": "work%return(id, size)"} {
		b.Run(name, func(b *testing.B) {
			x := setUp(b, "")
			x.Must(x.sonde, "record", "--fast-returns", probe, "--", "./app", fmt.Sprint(calls), "1")
			if top := x.Must(x.sonde, "report", "--top"); !strings.Contains(top, fmt.Sprint(calls)) {
				b.Fatalf("not every call was recorded:\n%s", top)
			}
			usage := measure.Run(b, x.Command(x.sonde, "report", "--top"))
			b.ReportMetric(calls/1e6/usage.Wall.Seconds(), "Mevents/s")
			b.ReportMetric(usage.PeakMB, "peak-MB")
		})
	}
}
