package cli

import (
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// siteRow is one site of a dry run, or one match that has none.
type siteRow struct {
	Probe string `json:"probe"`
	// Kind is that of the site's event, or entry, repeat, resolver or skipped.
	Kind string `json:"kind"`
	placeJSON
	// Cost is the engine's class, or kernel for a kernel return probe.
	Cost string `json:"cost,omitempty"`
	// Engine is process or kernel, and Why says why the first choice has not got the site.
	Engine    string            `json:"engine,omitempty"`
	Why       string            `json:"why,omitempty"`
	Moved     int64             `json:"moved,omitempty"`
	Values    map[string]string `json:"values,omitempty"`
	Condition string            `json:"condition,omitempty"`
	Reason    string            `json:"reason,omitempty"`

	index   int
	heading string   // on a place's first site
	order   []string // of Values
}

// printPlans shows each site, its cost class and how each value is read.
func printPlans(env *env, probes []*spec.Probe, plans []*plan.Plan, asJSON bool) {
	var last siteRow
	for row := range rowsByProbe(plans) {
		if row.Probe = "--calls"; row.index >= 0 {
			row.Probe = probes[row.index].Text
		}
		if !asJSON {
			if row.Probe != last.Probe || row.Object != last.Object {
				fmt.Fprintf(env.out, "%s  in %s\n", text.Safe(row.Probe), text.Safe(row.Object))
			}
			printSiteRow(env.out, &row)
		} else {
			printJSON(env.out, row)
		}
		last = row
	}
}

func printSiteRow(w io.Writer, row *siteRow) {
	if row.heading != "" {
		fmt.Fprintf(w, "  %s\n", text.Safe(row.heading))
	}
	if row.Reason != "" {
		fmt.Fprintf(w, "    skipped: %s\n", text.Safe(row.Reason))
		return
	}
	fmt.Fprintf(w, "    %-8s %s  %s", row.Kind, row.Offset, row.Cost)
	if row.Moved != 0 {
		fmt.Fprintf(w, ", moved by %d", row.Moved)
	}
	if row.Why != "" {
		fmt.Fprintf(w, ", in the kernel: %s", text.Safe(row.Why))
	}
	fmt.Fprintln(w)
	for _, name := range row.order {
		fmt.Fprintf(w, "      %s = %s\n", text.Safe(name), text.Safe(row.Values[name]))
	}
	if row.Condition != "" {
		fmt.Fprintf(w, "      if %s\n", text.Safe(row.Condition))
	}
}

// rowsByProbe makes the rows of each place only as they are printed, since there may be millions.
func rowsByProbe(plans []*plan.Plan) iter.Seq[siteRow] {
	byProbe := map[int][]func() []siteRow{}
	for _, p := range plans {
		for i := range p.Hits {
			hit := &p.Hits[i]
			byProbe[hit.Probe] = append(byProbe[hit.Probe], func() []siteRow { return startRows(&hit.Start, hit.Kind.String(), p.Arch) })
		}
		for i := range p.Calls {
			call := &p.Calls[i]
			byProbe[call.Probe] = append(byProbe[call.Probe], func() []siteRow { return callRows(call, p.Arch) })
		}
		for _, indirect := range p.Indirect {
			byProbe[indirect.Probe] = append(byProbe[indirect.Probe], func() []siteRow { return resolverRows(&indirect, p) })
		}
		for _, skip := range p.Skipped {
			byProbe[skip.Probe] = append(byProbe[skip.Probe], func() []siteRow {
				where := placeJSON{Function: skip.Function, Object: p.Object}
				return []siteRow{{Kind: "skipped", placeJSON: where, Reason: skip.Reason, index: skip.Probe, heading: skip.Function}}
			})
		}
	}
	return func(yield func(siteRow) bool) {
		for _, probe := range slices.Sorted(maps.Keys(byProbe)) {
			for _, rows := range byProbe[probe] {
				for _, row := range rows() {
					if !yield(row) {
						return
					}
				}
			}
		}
	}
}

func callRows(call *plan.Call, arch addr.Arch) []siteRow {
	rows := startRows(&call.Start, "entry", arch)
	for i := range call.Marks {
		rows = append(rows, newSiteRow(&call.Start, &call.Marks[i].Site, "mark", arch))
	}
	for i := range call.Exits {
		row := newSiteRow(&call.Start, &call.Exits[i].Site, "return", arch)
		switch {
		case call.ReturnProbe:
			row.Cost = "kernel"
		case call.Exits[i].Resumed:
			row.Kind = "resume"
		case call.Exits[i].Jump:
			row.Kind = "jump"
		}
		rows = append(rows, row)
	}
	return rows
}

func resolverRows(indirect *plan.Indirect, p *plan.Plan) (rows []siteRow) {
	heading := indirect.Name + ": an indirect function; the implementation that its resolver returns will be probed"
	for _, site := range indirect.Returns {
		where := placeJSON{Function: indirect.Name, Object: p.Object, Offset: fmt.Sprintf("%#x", site.At)}
		rows = append(rows, siteRow{Kind: "resolver", placeJSON: where, Cost: site.Cost.Class, Engine: engineOf(&site), index: indirect.Probe, heading: heading})
		heading = ""
	}
	return rows
}

func engineOf(site *plan.Site) string {
	if site.Cost.Trap {
		return "kernel"
	}
	return "process"
}

func startRows(start *plan.Start, kind string, arch addr.Arch) []siteRow {
	rows := []siteRow{newSiteRow(start, &start.Site, kind, arch)}
	rows[0].heading, rows[0].Moved = describePlace(start.Schema), int64(start.Linked-start.Origin)
	for i := range start.Repeats {
		rows = append(rows, newSiteRow(start, &start.Repeats[i], "repeat", arch))
	}
	if start.Restart != nil {
		rows = append(rows, newSiteRow(start, &start.Restart.Passed, "passed", arch))
	}
	return rows
}

func newSiteRow(start *plan.Start, site *plan.Site, kind string, arch addr.Arch) siteRow {
	row := siteRow{Kind: kind, placeJSON: newPlaceJSON(start.Schema), Cost: site.Cost.Class, Values: map[string]string{}, index: start.Probe}
	row.Offset, row.Engine, row.Why = fmt.Sprintf("%#x", site.At), engineOf(site), site.Cost.Why
	for i, shape := range site.Fetches {
		if shape != nil {
			name := start.Schema.Fields[i].Name
			row.Values[name], row.order = plan.DescribeShape(shape, arch), append(row.order, name)
		}
	}
	if site.Filter != nil {
		row.Condition = plan.DescribeCond(site.Filter, arch)
	}
	return row
}
