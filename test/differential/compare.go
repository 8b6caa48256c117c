// Package differential compares what sonde reports with what random programs
// say of their own arguments and results. A value may be missing, but never wrong.
//
// Run its test with -v for the share of missing values by reason. After -args,
// -seed, -seeds, -functions and -flows ask for other, more and larger programs, and
// -build for another compiler, as in -build 'clang -g -O3 prog.c'.
package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// leastShown is the share of parameters that must be shown whole, of those that
// have no floating-point part and that a function which is neither inlined nor
// cloned uses.
const leastShown = 0.95

// record is a line of JSON, from the program or from sonde.
type record map[string]any

func (r record) value(name string) any {
	values, _ := r["values"].(map[string]any)
	return values[name]
}

func (r record) isUnverified(name string) bool {
	names, _ := r["unverified"].([]any)
	return slices.Contains(names, any(name))
}

var functionName = regexp.MustCompile(`(fn|flow)_\d+`)

// closureName matches what Go makes of a range's body and of a deferred call.
var closureName = regexp.MustCompile(`-range|\.deferwrap`)

// byFunction groups records by their function, after their kind if they have one.
func byFunction(all []record) map[string][]record {
	groups := map[string][]record{}
	for _, r := range all {
		kind, _ := r["kind"].(string)
		name, _ := r["function"].(string)
		if key := kind + functionName.FindString(name); !closureName.MatchString(name) {
			groups[key] = append(groups[key], r)
		}
	}
	return groups
}

// Comparison checks traces of programs, and counts what is missing from them.
type Comparison struct {
	t       *testing.T
	tallies map[string]*tally
	// checking names the program in messages.
	checking string
}

// NewComparison returns a comparison that fails t for each wrong value.
func NewComparison(t *testing.T) *Comparison { return &Comparison{t: t, tallies: map[string]*tally{}} }

// tally counts values, and those that lack any part by the first reason.
type tally struct {
	// doubted counts the unverified values that were indeed not right.
	total, unverified, doubted int
	missing                    map[string]int
}

const promised = "calls: used, not float, exported"

// Check compares what a program printed with the JSON of its [Program.Probes].
func (c *Comparison) Check(p *Program, printed, traced string) {
	c.checking = fmt.Sprint("seed ", p.seed)
	truth, events := byFunction(testprog.JSONLines[record](c.t, printed)), byFunction(testprog.JSONLines[record](c.t, traced))
	for _, f := range p.flows {
		c.checkFlow(f, truth[f.name], slices.Concat(events["call"+f.name], events["line"+f.name]))
	}
	for _, f := range p.functions {
		for _, kind := range []string{"call", "return", "line"} {
			got, want := events[kind+f.name], truth[f.name]
			if len(got) != len(want) {
				if kind != "return" || f.linkage != inlined {
					c.t.Errorf("%s: %s has %d %s events for %d calls", c.checking, f.name, len(got), kind, len(want))
				}
				continue
			}
			for i := range got {
				c.event(f, kind, got[i], want[i])
			}
		}
	}
}

func (c *Comparison) event(f *function, kind string, got, want record) {
	for i, p := range f.params {
		name, group := fmt.Sprint("p", i), kind+"s: other parameters"
		if kind == "call" && !p.float && p.use != ignored && (!p.fixed || f.linkage == exported) {
			group = [...]string{exported: promised, private: "calls: used, not float, private", inlined: "calls: used, not float, inlined"}[f.linkage]
		}
		if kind == "call" && p.float && p.use != ignored && f.linkage == exported {
			group = "calls: used, float, exported"
		}
		if f.rare {
			group = kind + "s: with an unusual type"
		}
		if kind != "line" || p.use != changed {
			c.value(group, got, name, want[name])
		}
	}
	if results, ok := want["$retval"].([]any); ok && kind == "return" {
		if len(results) == 1 {
			c.value("results", got, "$retval", results[0])
		} else {
			c.value("results", got, "$retval", results)
		}
	}
}

func (c *Comparison) value(group string, event record, name string, want any) {
	values, _ := event["values"].(map[string]any)
	reasons, _ := event["missing"].(map[string]any)
	got, listed := values[name]
	if c.tallies[group] == nil {
		c.tallies[group] = &tally{missing: map[string]int{}}
	}
	c.tallies[group].total++
	whole, right := compare(got, want)
	if event.isUnverified(name) {
		c.tallies[group].unverified++
	}
	if !right && event.isUnverified(name) {
		c.tallies[group].doubted++
		c.t.Logf("%s: unverified %s at line %v of %v is off", c.checking, name, event["line"], event["function"])
	} else if !right {
		c.wrong("%v of %v (%v:%v): %s is wrong\n got %v\nwant %v", event["kind"], event["function"], event["file"], event["line"], name, got, want)
	}
	if whole {
		return
	}
	reason := "not described"
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(reasons))) {
		if path == name || strings.HasPrefix(path, name+".") || strings.HasPrefix(path, name+"[") {
			reason, listed = fmt.Sprint(reasons[path]), false
		}
	}
	if listed {
		c.t.Errorf("%s: %s of %v is missing without a reason: %v", c.checking, name, event["function"], event)
	}
	c.tallies[group].missing[reason]++
	if group == promised {
		c.t.Logf("%s: %s of %v: %s", c.checking, name, event["function"], reason)
	}
}

func (c *Comparison) wrong(format string, args ...any) {
	c.t.Errorf("%s: %s", c.checking, fmt.Sprintf(format, args...))
}

// Agree fails unless the in-process engine has the events of the kernel's, with all their values.
func (c *Comparison) Agree(byKernel, inProcess string) {
	kernel, process := testprog.JSONLines[record](c.t, byKernel), testprog.JSONLines[record](c.t, inProcess)
	for i := range min(len(kernel), len(process)) {
		a, b := kernel[i], process[i]
		values, _ := a["values"].(map[string]any)
		same := a["kind"] == b["kind"] && a["name"] == b["name"] && a["line"] == b["line"]
		for name := range values {
			same = same && (a.value(name) == nil || b.value(name) != nil && a.isUnverified(name) == b.isUnverified(name))
		}
		if !same {
			c.wrong("the engines differ at event %d\n kernel %v\nprocess %v", i, a, b)
			return
		}
	}
	if len(kernel) != len(process) {
		c.wrong("the kernel's engine gives %d events, and the in-process one %d", len(kernel), len(process))
	}
}

// compare tells whether got has all of want, and whether all that it has is right.
func compare(got, want any) (whole, right bool) {
	whole, right = true, true
	part := func(got, want any) {
		w, r := compare(got, want)
		whole, right = whole && w, right && r
	}
	switch got := got.(type) {
	case nil:
		return false, true
	case json.Number:
		a, _ := new(big.Rat).SetString(got.String())
		b, ok := new(big.Rat).SetString(fmt.Sprint(want))
		return true, ok && a.Cmp(b) == 0
	case []any:
		want, _ := want.([]any)
		if want == nil || len(got) != len(want) {
			return true, false
		}
		for i := range got {
			part(got[i], want[i])
		}
	case map[string]any:
		want, _ := want.(map[string]any)
		for key := range want {
			part(got[key], want[key])
		}
		right = right && slices.Equal(slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	default:
		right = got == want
	}
	return whole, right
}

// Report logs the share of missing values by reason, and fails if too few are shown.
func (c *Comparison) Report() {
	for _, group := range slices.Sorted(maps.Keys(c.tallies)) {
		tally := c.tallies[group]
		shown, reasons := 1.0, ""
		for _, reason := range slices.Sorted(maps.Keys(tally.missing)) {
			share := float64(tally.missing[reason]) / float64(tally.total)
			shown, reasons = shown-share, reasons+fmt.Sprintf("; %.1f%% %s", 100*share, reason)
		}
		c.t.Logf("%s: %d values, %.1f%% shown whole, %d unverified of which %d are off%s", group, tally.total, 100*shown, tally.unverified, tally.doubted, reasons)
		if group == promised && shown < leastShown {
			c.t.Errorf("only %.1f%% are shown", 100*shown)
		}
	}
	if len(c.tallies) == 0 {
		c.t.Error("no value was compared")
	}
}
