package view

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

// Grid is a table as data, for the HTML page. Its text is escaped as for a terminal.
type Grid struct {
	Title   string    `json:"title"`
	Columns []string  `json:"columns"`
	Sorted  string    `json:"sorted"` // the column that orders Rows
	Rows    []GridRow `json:"rows"`
}

// GridRow is a function, or one group of its calls.
type GridRow struct {
	Name    string   `json:"name"`
	Values  string   `json:"values"`
	Callers string   `json:"callers"` // or else the function's place
	Marks   []string `json:"marks"`
	Cells   []Cell   `json:"cells"`
}

// Cell is a figure, and the number that it sorts by.
type Cell struct {
	Text  string  `json:"text"`
	Order float64 `json:"order"`
}

// Grids returns the rows of tables whose writer is closed. It passes over histograms,
// and a [Top] that is not split into groups.
func Grids(tables []Table) (grids []Grid) {
	for _, t := range tables {
		switch t := t.(type) {
		case *top:
			if t.rows.isSplit() {
				grids = append(grids, t.grid())
			}
		case *summer:
			grids = append(grids, t.grid())
		case *counter:
			grids = append(grids, t.grid())
		}
	}
	return grids
}

func (h *heading) gridRow(marks []string, cells ...Cell) GridRow {
	name := text.Safe(h.Label)
	return GridRow{name, string(h.values), string(h.appendTitle(nil)[len(name)+len(h.values):]), marks, cells}
}

func countCell(n uint64) Cell { return Cell{strconv.FormatUint(n, 10), float64(n)} }

func durationCell(known bool, d time.Duration) Cell { return Cell{durationIf(known, d), float64(d)} }

func percentileCell(r *stats.Row, percent uint64) Cell {
	return durationCell(r.Returned.Count > 0, r.Percentile(percent))
}

func (t *top) grid() Grid {
	grid := Grid{Title: "Groups", Columns: []string{"Calls", "Total", "Self", "p50", "p99", "Max"}, Sorted: "Total"}
	for _, g := range t.called() {
		r := &g.row
		grid.Rows = append(grid.Rows, g.gridRow(r.Marks(), countCell(r.Calls), durationCell(r.Timed, r.Total), durationCell(r.Timed, r.Self),
			percentileCell(r, 50), percentileCell(r, 99), percentileCell(r, 100)))
	}
	return grid
}

func (t *summer) grid() Grid {
	grid := Grid{Title: "Sum of " + text.Safe(t.value.name), Columns: []string{"Sum", "Count"}, Sorted: "Sum"}
	for _, g := range t.sorted() {
		var marks []string
		if g.row.leftOut > 0 {
			marks = []string{fmt.Sprintf("%d more missing or not a number", g.row.leftOut)}
		}
		grid.Rows = append(grid.Rows, g.gridRow(marks, Cell{t.show(&g.row), g.row.sum.Float()}, countCell(g.row.count)))
	}
	return grid
}

func (t *counter) grid() Grid {
	grid := Grid{Title: "Counts", Columns: []string{"Count"}, Sorted: "Count"}
	for _, g := range t.sorted() {
		grid.Rows = append(grid.Rows, g.gridRow(nil, countCell(g.row)))
	}
	return grid
}

// Grid returns the rows that Print prints. Both sides must be closed.
func (d *Diff) Grid(title string) Grid {
	grid := Grid{Title: text.Safe(title), Columns: []string{"Change", "Old total", "New total", "Old calls", "New calls", "Old p50", "New p50"}, Sorted: "Change"}
	for _, c := range d.sorted() {
		grid.Rows = append(grid.Rows, c.gridRow(c.marks(), Cell{c.amount(), float64(cmp.Or(int64(c.time()), c.count()))},
			durationCell(c.before.Timed, c.before.Total), durationCell(c.after.Timed, c.after.Total),
			countCell(c.before.Calls), countCell(c.after.Calls), percentileCell(c.before, 50), percentileCell(c.after, 50)))
	}
	return grid
}
