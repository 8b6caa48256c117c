package output

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var screenshots = flag.String("screenshots", "", "a folder for a picture of each page")

type tab struct {
	workspace
	*outputtest.Browser
	// scripted says that expressions can use the scripts' variables, and that requests are known.
	scripted bool
}

func (p tab) show(t *testing.T, events []event.Event) {
	p.writeTrace("t", nasty, events)
	p.open(t)
}

// open opens the page of the trace t. When the test ends, the page must have
// logged nothing and fetched nothing.
func (p tab) open(t *testing.T, flags ...string) {
	p.Must(p.sonde, slices.Concat([]string{"report", "--html", "t.html"}, flags, []string{"t"})...)
	p.Open(p.Join("t.html"))
	t.Cleanup(func() {
		if equal(t, "console", nil, p.Problems); p.scripted {
			equal(t, "requests", []string{"file://" + p.Join("t.html")}, p.Requests)
		}
		if *screenshots != "" {
			testprog.Check(t, os.WriteFile(filepath.Join(*screenshots, strings.ReplaceAll(t.Name(), "/", "-")+".png"), p.Screenshot(), 0o644))
		}
	})
}

// cells returns the text of a table, without the commas in numbers.
func (p tab) cells(section string) (rows [][]string) {
	p.Eval(`[...document.querySelectorAll('`+section+` tbody tr')].map((row) => [...row.cells].map((c) => c.innerText.replaceAll(',', '').trim()))`, &rows)
	return rows
}

// equalsTop compares the page's table with `report --top`, digit for digit.
func (p tab) equalsTop(t *testing.T) {
	var want, got []string
	for _, line := range strings.Split(strings.TrimSpace(p.Must(p.sonde, "report", "--top", "t")), "\n")[1:] {
		want = append(want, strings.Join(strings.Fields(line)[:7], " "))
	}
	for _, row := range p.cells("#functions") {
		got = append(got, strings.Join(row[1:7], " ")+" "+row[0][:len("f0")])
	}
	equal(t, "the table", want, got)
}

func TestPage(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, outputtest.Launcher) *outputtest.Browser{"chromium": outputtest.NewChromium, "firefox": outputtest.NewFirefox} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			tab{w, start(t, w.Dir), name == "chromium"}.testAll(t)
		})
	}
}

func (p tab) testAll(t *testing.T) {
	t.Run("long names", p.testLongNames)
	t.Run("threads and processes", p.testThreads)
	t.Run("the clock of perf", p.testForeignClock)
	t.Run("keys, and going back", p.testGoingBack)
	t.Run("selections", p.testSelections)
	t.Run("small callees", p.testSmallCallees)
	t.Run("search", p.testSearch)
	t.Run("details", p.testDetails)
	t.Run("groups, sums and changes", p.testGrids)
	t.Run("spans, and what never ended", p.testSpans)
	t.Run("bounds", p.testBounds)
	t.Run("theme", p.testTheme)
	t.Run("text stays text", p.testText)
	t.Run("timeline", p.testTimeline)
	t.Run("table, flame graph and search", p.testTable)
	if p.scripted {
		t.Run("a large trace", p.testLarge)
	}
	t.Run("samples", func(t *testing.T) {
		p.show(t, outputtest.Script("1 10 sample a <main\n2 10 sample a <main\n3 10 sample b <main\n4 10 sample main"))
		equal(t, "rows", [][]string{{"a\napp", "2", "50.0%", "50.0%"}, {"main\napp", "1", "25.0%", "100.0%"}, {"b\napp", "1", "25.0%", "25.0%"}}, p.cells("#functions"))
	})
	t.Run("periods", func(t *testing.T) {
		p.show(t, uneven())
		equal(t, "the first row", []string{"burst\napp", "1", "98.0%", "98.0%"}, p.cells("#functions")[0])
		var width string
		p.Eval(`[...document.querySelectorAll('#frames button')].find((frame) => frame.innerText === 'burst').style.width`, &width)
		equal(t, "its frame", "98%", width)
	})
	t.Run("no events", func(t *testing.T) {
		p.show(t, nil)
		p.Click("#lanes")
		p.Press("ArrowDown", "+", "Enter")
		testprog.Contains(t, p.Text("main"), "The trace has no events.", "The trace has no mappings.")
	})
}

func (p tab) testText(t *testing.T) {
	p.show(t, awkward())
	testprog.Contains(t, p.Text("h1"), nastyShown)
	testprog.Contains(t, p.Text("#functions"), nastyShown)
	testprog.Contains(t, p.frame("</script>"), nastyShown)
	var grey []string
	p.Eval(`[...document.querySelectorAll('#frames .between:not(.root)')].map((frame) => frame.innerText)`, &grey)
	equal(t, "frames that are only in stacks", []string{"main", "route"}, grey)
	testprog.Contains(t, p.Text("#notices"), "5 events were lost")
	testprog.Contains(t, p.Text("#figures"), "Lost\n5", "Missing values\n1")
	equal(t, "mappings", [][]string{{"10", "libplug.so/lib", "7000-8000", "a82f", "0.000050", "0.000970", ""}}, p.cells("#mappings"))
	var elements int
	p.Eval(`document.querySelectorAll('script, img').length`, &elements)
	equal(t, "scripts and images", 2, elements)
}

func (p tab) testTimeline(t *testing.T) {
	p.show(t, awkward())
	whole := p.Text("#range")
	const firstRow, secondRow = 38, 57
	at := p.Find("#lanes", 0.5, firstRow)
	p.Drag(at, at)
	testprog.Contains(t, p.Text("#details"), "handle", "800us", "app/10", `</script>`, "<optimized out>", "18446744073709551615", "routeapp.c:11")
	at = p.Find("#lanes", 0.5, secondRow)
	p.Drag(at, at)
	testprog.Contains(t, p.Text("#details"), nastyShown, "200us")
	p.Press("Enter")
	testprog.Contains(t, p.Text("#range"), "267us in view, from 0.000366")
	p.Drag(at, outputtest.Point{X: at.X - 100, Y: at.Y})
	testprog.Contains(t, p.Text("#range"), "267us in view, from 0.00039")
	p.Press("ArrowUp", "ArrowRight")
	testprog.Contains(t, p.Text("#details"), "dlopen", "libplug")
	p.Press("0")
	equal(t, "the range", whole, p.Text("#range"))
	p.Press("+")
	testprog.Contains(t, p.Text("#range"), "434us in view")
	p.Wheel(at, -240)
	var changed bool
	p.Eval(`new Promise((done) => setInterval(() => document.getElementById('range').innerText.startsWith('217us') && done(true), 10))`, &changed)
}

func (p tab) testTable(t *testing.T) {
	forest := outputtest.Grow(3, 300)
	p.show(t, forest.Events)
	p.equalsTop(t)
	equal(t, "notices", "", p.Text("#notices"))

	p.Click("#functions th:nth-child(2) button")
	p.Press("Enter")
	var counts []int
	for _, row := range p.cells("#functions") {
		n, _ := strconv.Atoi(row[1])
		counts = append(counts, n)
	}
	if !slices.IsSorted(counts) {
		t.Errorf("sorted twice by calls: %v", counts)
	}

	p.Click("#by-count")
	p.Press("/", "F", "2")
	inside := 0
	for _, c := range forest.Calls {
		if strings.Contains(c.Path, "f2") {
			inside++
		}
	}
	testprog.Contains(t, strings.ReplaceAll(p.Text("#flame-status"), ",", ""), "Matching: "+strconv.Itoa(inside)+" ")
	rows := p.cells("#functions")
	equal(t, "rows that match", 1, len(rows))

	p.Click("#functions td button")
	p.Click(".slowest button")
	testprog.Contains(t, p.Text("#details"), "f2", rows[0][6], "depth")

	p.Click("#frames button")
	p.Press("ArrowDown", "ArrowRight", "Enter")
	var width string
	p.Eval(`document.activeElement.style.top + ' ' + document.activeElement.style.width`, &width)
	equal(t, "the frame that was zoomed to", "20px 100%", width)
}

func (p tab) testLarge(t *testing.T) {
	forest := outputtest.Grow(4, 60_000)
	p.show(t, forest.Events)
	p.equalsTop(t)
	testprog.Contains(t, p.Text("#notices"), "The timeline draws the longest", "The flame graph has the widest")
	var accounted int
	p.Eval(`rows.reduce((n, row) => row.blocks.reduce((n, block) => n + block.count, n + row.calls.length), 0)`, &accounted)
	equal(t, "calls that are drawn or in a block", len(forest.Calls), accounted)
}
