package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

type listCmd struct {
	Where placeFlags `embed:""`
}

// listRow is one thing that can be probed.
type listRow struct {
	// Name is what to type in a probe.
	Name      string `json:"name"`
	Kind      string `json:"kind"`
	Signature string `json:"signature,omitempty"`
	placeJSON
	source string
}

func (c *listCmd) run(env *env) error {
	t, pattern, err := c.Where.open(env)
	if err != nil {
		return err
	}
	defer t.close()
	p, err := parseLocation(cmp.Or(pattern, "*"))
	if err != nil {
		return err
	}
	modules := t.named(p.Object)
	if pattern == "" {
		modules = modules[:1]
	}
	var rows []listRow
	for _, m := range modules {
		finish := env.startPlanning(nil)
		found, err := listModule(m, p)
		finish()
		if err != nil {
			return err
		}
		rows = append(rows, found...)
	}
	if len(rows) == 0 {
		return resolve.NotFound(p, t.where, modules)
	}
	c.print(env, rows, len(modules) > 1)
	return nil
}

// listModule finds the functions and the USDT probes that a pattern matches.
func listModule(m *module.Module, p *spec.Probe) ([]listRow, error) {
	patterns := []*spec.Probe{p}
	if p.Location.Kind == spec.AtFunction && p.Location.File == "" {
		asUSDT := *p
		asUSDT.Location.Kind = spec.AtUSDT
		patterns = append(patterns, &asUSDT)
	}
	var rows []listRow
	resolver := resolve.New(m)
	for _, pattern := range patterns {
		places, err := resolver.Names(pattern)
		if err != nil && !errors.Is(err, resolve.ErrNotFound) {
			return nil, err
		}
		for i := range places {
			rows = append(rows, listPlace(m, &places[i], &pattern.Location)...)
		}
	}
	slices.SortStableFunc(rows, func(a, b listRow) int { return strings.Compare(a.Name, b.Name) })
	return rows, nil
}

// listPlace gives a row for a place, and one for each alias that matches too.
func listPlace(m *module.Module, at *locspec.Place, l *spec.Location) []listRow {
	kinds := map[locspec.Form]string{locspec.Entry: "function", locspec.Inlined: "inlined", locspec.Indirect: "ifunc", locspec.USDT: "usdt"}
	row := listRow{Name: at.Schema.Name, Kind: cmp.Or(kinds[at.Form], "line"), placeJSON: newPlaceJSON(&at.Schema), source: sourceOf(&at.Schema)}
	if at.Form == locspec.USDT {
		row.Name, row.source = "usdt:"+row.Name, strings.TrimSpace(at.Schema.Function+" "+row.source)
		return []listRow{row}
	}
	row.Signature, _ = demangle.Params(at.Symbol)
	rows := []listRow{row}
	if at.Form == locspec.Inlined || at.Go {
		return rows
	}
	for _, s := range m.SymbolsAt(at.PC) {
		row.Name = demangle.Name(s.Name)
		row.Signature, _ = demangle.Params(s.Name)
		if s.IsFunc() && l.Matches(row.Name) && !at.IsOwnSymbol(s.Name) && !slices.ContainsFunc(rows, func(r listRow) bool { return r.Name == row.Name }) {
			rows = append(rows, row)
		}
	}
	return rows
}

func (c *listCmd) print(env *env, rows []listRow, severalObjects bool) {
	const widest = 48 // A longer name pushes its own line's columns, not everyone's.
	names, width := make([]string, len(rows)), 0
	for i, row := range rows {
		if names[i] = row.Name + row.Signature; severalObjects {
			names[i] = path.Base(row.Object) + ":" + names[i]
		}
		width = min(widest, max(width, len(names[i])))
	}
	for i, row := range rows {
		if !c.Where.JSON {
			line := fmt.Sprintf("%-*s  %-8s  %8s  %s", width, names[i], row.Kind, row.Offset, row.source)
			fmt.Fprintln(env.out, text.Safe(strings.TrimRight(line, " ")))
		} else {
			printJSON(env.out, row)
		}
	}
}
