package output

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func (p tab) search(text string) {
	var done bool
	p.Eval(`((box) => (box.focus(), box.select(), true))(document.getElementById('search'))`, &done)
	p.Press(append([]string{"Backspace"}, strings.Split(text, "")...)...)
}

// frame returns the tooltip of the first frame whose name starts so.
func (p tab) frame(name string) (label string) {
	p.Eval(fmt.Sprintf(`document.querySelector('#frames [aria-label^="%s"]').ariaLabel`, name), &label)
	return label
}

func (p tab) testLongNames(t *testing.T) {
	class := "std::_Hashtable<" + strings.Repeat("std::pair<std::basic_string<char>,int>,", 30) + "int>"
	p.show(t, outputtest.Script(fmt.Sprintf("2 10 lone %[1]s::_M_rehash @1\n4 10 lone %[1]s::_M_insert<int> @3", class)))
	p.search("_M_rehash")
	equal(t, "rows", 1, len(p.cells("#functions")))
	testprog.Contains(t, p.cells("#functions")[0][0], "std::_Hashtable<…>", "::_M_rehash", "app.c:3")
	var inView bool
	p.Eval(`['.method', '.place'].map((part) => document.querySelector('#functions td ' + part)).every((e) =>
		e.scrollWidth <= e.clientWidth + 1 && e.getBoundingClientRect().right <= e.closest('td').getBoundingClientRect().right)`, &inView)
	equal(t, "the method and the place are in view", true, inView)
}

func (p tab) testThreads(t *testing.T) {
	events := outputtest.Script("2 11 lone a @1\n4 11 lone b @3\n6 21 lone c @5\n8 31 lone d @7")
	events[0].Comm, events[2].Goroutine, events[3].Goroutine = "before", 1, 1
	p.show(t, events)
	printed := strings.Split(p.Must(p.sonde, "report", "t"), "\n")
	for i, thread := range []string{"before/11", "app/11", "app/21 g1", "app/31 g1"} {
		testprog.Contains(t, printed[i], thread)
		p.search(thread)
		p.Press("Enter")
		if i == 1 { // The lane has this name, so both of its calls match.
			p.Press("Enter")
		}
		testprog.Contains(t, p.Text("#details"), thread, fmt.Sprintf("Process\n%d", events[i].PID))
	}
	p.search("app/30 g1")
	testprog.Contains(t, p.Text("#found"), "1 thread")
}

func (p tab) testForeignClock(t *testing.T) {
	p.Write("main.c", `#include <dlfcn.h>
#include <time.h>
int main(void) {
	dlclose(dlopen("libm.so.6", RTLD_NOW)); dlclose(dlopen("libresolv.so.2", RTLD_NOW));
	while (clock() < CLOCKS_PER_SEC / 4) for (volatile int i = 0; i < 1e6; i++);
}`)
	testprog.NeedRoot(t)
	p.Must("perf", "record", "-q", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-c", "20000000", "-o", "t", p.Build("main", "gcc main.c"))
	p.open(t)
	listed := strings.Join(strings.Fields(p.Must(p.sonde, "maps", "t")), " ")
	for _, row := range p.cells("#mappings") {
		testprog.Contains(t, listed, row[4]+" "+row[5])
	}
	p.search("main")
	p.Press("Enter")
	_, start, _ := strings.Cut(p.Text("#details"), "Start\n")
	start, _, _ = strings.Cut(start, "\n")
	testprog.Contains(t, p.Must(p.sonde, "report", "--from", start, "--until", start, "t"), "main")
	if p.scripted {
		var labels []string
		p.Eval(`(() => { const painter = new Painter(document.createElement('canvas'));
			painter.paint(busyRange(), byID('lanes'), null); return painter.ticks().map(([, label]) => label); })()`, &labels)
		testprog.Contains(t, p.Must(p.sonde, "report", "--from", labels[0], "--until", labels[len(labels)-1], "t"), "main")
	}
}

const nested = `
	10 10 call outer
	20 10 call middle
	30 10 call leaf
	32 10 return leaf @30
	40 10 call leaf
	50 10 return leaf @40
	60 10 return middle @20
	110 10 return outer @10
	900 10 hit late`

func (p tab) testGoingBack(t *testing.T) {
	p.show(t, outputtest.Script(nested))
	whole := p.Text("#range")
	p.Press("+")
	half := p.Text("#range")
	if p.Press("0"); half == whole || p.Text("#range") != whole {
		t.Errorf("+ gave %q and 0 gave %q, from %q", half, p.Text("#range"), whole)
	}
	p.Click("#lanes")
	p.Press("+", "ArrowDown")
	before := p.Text("#range")
	p.Press("Enter", "Escape")
	equal(t, "the range after Escape", before, p.Text("#range"))

	p.Click(`#frames [aria-label^="middle"]`)
	p.Click(`#frames [aria-label^="leaf"]`)
	p.Press("Escape")
	var focused string
	p.Eval(`document.activeElement.innerText + ' ' + document.activeElement.style.width`, &focused)
	equal(t, "the frame after Escape", "middle 100%", focused)
}

func (p tab) testSelections(t *testing.T) {
	p.writeTrace("t", "app", outputtest.Script(nested))
	for flags, figures := range map[string]string{
		"--from 35us --until 200us": "Duration\n75.0us\nEvents\n4\n",
		"--slower 20us":             "Duration\n100us\nEvents\n2\n",
	} {
		p.open(t, strings.Fields(flags)...)
		testprog.Contains(t, p.Text("#figures"), figures)
		for _, row := range p.cells("#functions") {
			name, _, _ := strings.Cut(row[0], "\n")
			testprog.Contains(t, p.frame(name), "\n"+row[2]+",", "self "+row[3])
		}
	}
}

func (p tab) testSmallCallees(t *testing.T) {
	script := "0 10 call many\n"
	for i := range 1500 {
		script += fmt.Sprintf("%d 10 call small%[2]d\n%[3]d 10 return small%[2]d @%[1]d\n", i, i, i+1)
	}
	p.show(t, outputtest.Script(script+"2000 10 return many @0"))
	testprog.Contains(t, p.frame("many"), "2.00ms", "self 500us")
	testprog.Contains(t, p.frame("1,500 more"), "1.50ms")
	p.search("small1234")
	testprog.Contains(t, p.Text("#found"), "1 function, 1 on the timeline")
	testprog.Contains(t, p.Text("#frames .found"), "1,500 more")
	p.Click("#frames .filler")
	testprog.Contains(t, p.frame("small"), "1.00us")
}

func (p tab) testSearch(t *testing.T) {
	p.show(t, outputtest.Script(nested))
	p.Click("#functions td button")
	for _, step := range [][2]string{{"src/app.c", "4 functions"}, {"app/10", "1 thread"}, {"zzz", "No function, file or thread"}, {"outer", "1 function"}} {
		p.search(step[0])
		testprog.Contains(t, p.Text("#found"), step[1])
	}
	testprog.Contains(t, p.Text("#functions .opened"), "100us")
}

func (p tab) testDetails(t *testing.T) {
	events := outputtest.Script("1 10 call f\n900 10 unwound f @1\n901 10 call f\n902 10 return f @901 a=1 b=1 c=1 $retval=7")
	events[3].Data = slices.Concat(value.AppendString(nil, "a   b", false), value.AppendString(nil, strings.Repeat("x", 3000), false),
		value.AppendString(nil, strings.Repeat("y", 3000), false), value.AppendNumber(nil, value.Int, 7))
	p.show(t, events)
	p.Click("#functions td button")
	testprog.Contains(t, p.Text(".slowest button"), "899us", "unwound")
	testprog.Contains(t, p.Text(".slowest button:last-child"), `"a   b"`)
	p.Click(".slowest button:last-child")
	testprog.Contains(t, p.Text("#details .values"), "$retval\n7\na\n\"a   b\"", "yyy")
}

func (p tab) testTheme(t *testing.T) {
	background := func() (colour string) {
		p.Eval(`getComputedStyle(document.body).backgroundColor`, &colour)
		return colour
	}
	p.show(t, []event.Event{})
	first := background()
	p.Click("#theme")
	chosen := background()
	if p.open(t); chosen == first || background() != chosen {
		t.Errorf("the background went from %s to %s, and to %s after loading again", first, chosen, background())
	}
}

// The page's tables have the rows of the text, in its order.
func (p tab) testGrids(t *testing.T) {
	p.writeTrace("old", "app", outputtest.Script("10 10 lone get @1 n=1\n30 10 lone gone @25 n=1"))
	p.writeTrace("t", "app", outputtest.Script("10 10 lone get @1 n=1\n90 10 lone get @20 n=2\n95 10 lone get @91 n=2\n99 10 unwound put @96 n=7"))
	words := func(s string) string {
		return strings.Join(strings.Fields(strings.NewReplacer("<", "", ">", "", " in ", " ", "app.c:3", " ", "1 unwound", " 1 unwound").Replace(s)), " ")
	}
	for _, flags := range []string{"--top --by n", "--top --by n --from 15us", "--sum=n", "--count=n", "--diff old"} {
		want := strings.Split(strings.TrimSpace(p.Must(p.sonde, strings.Fields("report "+flags+" t")...)), "\n")
		want = slices.DeleteFunc(want, func(line string) bool { return strings.HasSuffix(line, "FUNCTION") })
		p.open(t, strings.Fields(flags)...)
		rows := p.cells("#grid0")
		if equal(t, flags+": rows", len(want), len(rows)); len(rows) == len(want) {
			for i, row := range rows {
				equal(t, flags, words(want[i]), words(strings.Join(append(row[1:], row[0]), " ")))
			}
		}
	}
	p.search("gone")
	equal(t, "changes that match", 1, len(p.cells("#grid0")))
}

func (p tab) testSpans(t *testing.T) {
	events := outputtest.Script("20 10 call work\n30 10 return work @20\n50 10 lone job @5 id=1\n60 10 lone job @10 id=2\n70 10 call stuck\n90 10 lone job @15 id=3")
	for _, i := range []int{2, 3, 5} {
		events[i].Schema.Span = event.KeyedSpan
	}
	events[5].Flags |= event.Unfinished
	p.show(t, events)
	testprog.Contains(t, p.cells("#functions")[0][0], "job", "span from app.c:3", "1 unfinished")
	testprog.Contains(t, p.frame("job (span)"), "170us")
	p.search("work")
	if p.Press("Enter"); strings.Contains(p.Text("#details"), "job") {
		t.Errorf("a call lies inside a span that only overlaps it:\n%s", p.Text("#details"))
	}
	testprog.Contains(t, p.Text("#figures"), "Never ended\n2")
	p.Click("#figures button")
	p.Press("Enter")
	testprog.Contains(t, p.Text("#details"), "job", "unfinished after 75.0us", "id\n3")
	p.Press("Enter")
	testprog.Contains(t, p.Text("#details"), "stuck", "unfinished after 20.0us")
	p.open(t, "--unfinished")
	equal(t, "rows", 2, len(p.cells("#functions")))
}

func (p tab) testBounds(t *testing.T) {
	events := outputtest.Script("1 10 call f\n3 10 return f @1\n10 10 call f\n90 10 unwound f @10\n100 10 call f\n120 10 return f @100")
	events[3].Flags |= event.AtMost
	events[5].Flags |= event.AtLeast
	p.show(t, events)
	row := p.cells("#functions")[0]
	testprog.Contains(t, row[0], "1 unwound", "2 untimed")
	equal(t, "calls and total", []string{"3", "2.00us"}, row[1:3])
	p.Click("#functions td button")
	testprog.Contains(t, p.Text(".slowest"), "<80.0us", ">20.0us")
	p.Click(".slowest button")
	testprog.Contains(t, p.Text("#details"), "unwound after at most 80.0us\nStart")
}
