// Package export measures the HTML page and the exports on 10 million calls.
package export

import (
	"bufio"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

const calls = 10_000_000

// program makes 10 calls for each request.
const program = `
static volatile long sink;
static void next_token(int n) { sink += n; }
static void parse(int n) { for (int i = 0; i < 3; i++) next_token(n); }
static void lookup(int depth) { if (depth) lookup(depth - 1); }
static void send_reply(void) { sink++; }
static void handle(int n) { parse(n); lookup(3); send_reply(); }
int main(void) { for (int n = 0; n < 1000000; n++) handle(n); }
`

// BenchmarkCalls exports an instrumented program's calls, beside uftrace. Both
// tools read the very same calls: sonde's trace is made from uftrace's records.
func BenchmarkCalls(b *testing.B) {
	dir := testprog.NewDir(b, testprog.Files{"app.c": program})
	app := dir.Build("app", "gcc -O0 -no-pie -finstrument-functions app.c")
	dir.Must("uftrace", "record", "--no-libcall", "--no-event", app)
	writeTrace(b, dir, func(write func(*event.Event)) { readUftrace(b, dir, write) })
	peer := measure.Run(b, dir.Command("uftrace", "dump", "--chrome")).Wall
	b.ReportMetric(peer.Seconds(), "uftrace-chrome-s")
	b.ReportMetric(peer.Seconds()/measureAll(b, dir).Seconds(), "perfetto-x-faster")
}

// BenchmarkRequests is the hard case for size and memory: every call has values
// and a stack, among 2,000 functions, 10,000 stacks and 100,000 goroutines.
func BenchmarkRequests(b *testing.B) {
	random, dir := rand.New(rand.NewPCG(1, 1)), testprog.NewDir(b, nil)
	schemas, stacks := make([]*event.Schema, 2000), make([]*event.Stack, 10_000)
	for i := range schemas {
		schemas[i] = outputtest.Schema("shop/service.(*Handler).method"+strconv.Itoa(i), "id", "path", "$retval")
	}
	for i := range stacks {
		names := []string{schemas[i%len(schemas)].Function}
		for width := len(schemas); width > 0; width /= 3 {
			names = append(names, schemas[random.IntN(width)].Function)
		}
		stacks[i] = outputtest.Stack(names...)
	}
	writeTrace(b, dir, func(write func(*event.Event)) {
		e := event.Event{Kind: event.Return, PID: 7, TID: 7, Comm: "shop"}
		for i := range uint64(calls) {
			which := random.IntN(1 + random.IntN(len(stacks)))
			e.Duration = time.Duration(1000 * random.ExpFloat64())
			e.Time += event.Time(e.Duration) + 100
			e.Goroutine, e.Schema, e.Stack = 1+i/100, schemas[which%len(schemas)], stacks[which]
			e.Data = value.AppendString(value.AppendNumber(e.Data[:0], value.Uint, i), "/api/items/"+strconv.Itoa(which), false)
			e.Data = value.AppendNumber(e.Data, value.Int, 200)
			write(&e)
		}
	})
	measureAll(b, dir)
}

// measureAll reports on each export of trace.sonde, and returns Perfetto's time.
func measureAll(b *testing.B, dir *testprog.Dir) (perfetto time.Duration) {
	b.ReportMetric(0, "ns/op")
	for _, format := range []string{"perfetto", "pprof", "folded", "parquet", "html"} {
		args := []string{"convert", "--to", format, "-o", "-", "trace.sonde"}
		if format == "html" {
			args = []string{"report", "--html", "page.html"}
		}
		usage := measure.Run(b, dir.Command(testprog.Sonde(b), args...))
		b.ReportMetric(usage.Wall.Seconds(), format+"-s")
		b.ReportMetric(usage.PeakMB, format+"-peak-MB")
		perfetto = cmp.Or(perfetto, usage.Wall)
	}
	b.ReportMetric(measure.Size(b, dir.Join("page.html"))/1e6, "page-MB")

	browser := outputtest.NewChromium(b, dir)
	browser.Open(dir.Join("page.html"))
	var milliseconds float64 // from the start of loading until a frame has been drawn
	browser.Eval(`new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))`, &milliseconds)
	if browser.Problems != nil {
		b.Fatal(browser.Problems)
	}
	b.ReportMetric(milliseconds/1000, "page-usable-s")
	return perfetto
}

func writeTrace(b *testing.B, dir *testprog.Dir, produce func(write func(*event.Event))) {
	file, err := os.Create(dir.Join("trace.sonde"))
	testprog.Check(b, err)
	w, err := tracefile.NewWriter(file, &event.Info{Format: "sonde", Arch: addr.AMD64, Host: "bench", Start: time.Now()})
	testprog.Check(b, err)
	produce(func(e *event.Event) { testprog.Check(b, w.Write(e)) })
	testprog.Check(b, cmp.Or(w.Close(), file.Close()))
}

// readUftrace reads the one thread's file. A record is a time, and a word whose
// lowest bit marks an exit and whose top 48 bits are the function.
func readUftrace(b *testing.B, dir *testprog.Dir, write func(*event.Event)) {
	app, err := elf.Open(dir.Join("app"))
	testprog.Check(b, err)
	defer app.Close()
	symbols, err := app.Symbols()
	testprog.Check(b, err)
	schemas := map[uint64]*event.Schema{}
	for _, s := range symbols {
		schemas[s.Value] = outputtest.Schema(s.Name)
	}
	paths, _ := filepath.Glob(dir.Join("uftrace.data/[0-9]*.dat"))
	file, err := os.Open(paths[0])
	testprog.Check(b, err)
	defer file.Close()

	var starts []event.Time
	var first, returns uint64
	for in, record := bufio.NewReader(file), make([]byte, 16); ; {
		if _, err := io.ReadFull(in, record); err != nil {
			break
		}
		at, word := binary.LittleEndian.Uint64(record), binary.LittleEndian.Uint64(record[8:])
		first = cmp.Or(first, at)
		e := event.Event{Kind: event.Call, Flags: event.Paired, PID: 7, TID: 7, Comm: "app", Time: event.Time(at - first), Schema: schemas[word>>16]}
		if word&1 == 0 {
			starts = append(starts, e.Time)
		} else {
			e.Kind, e.Duration = event.Return, time.Duration(e.Time-starts[len(starts)-1])
			starts, returns = starts[:len(starts)-1], returns+1
		}
		write(&e)
	}
	if returns != calls+1 {
		b.Fatalf("uftrace recorded %d calls", returns)
	}
}
