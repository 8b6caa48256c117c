package page

import "github.com/sonde-trace/sonde/internal/output/view"

const gridBudget = 3 << 19 // bytes of the page, for all grids

// grids returns the first rows of each table that was asked for.
func (p *page) grids() []view.Grid {
	grids := p.Grids()
	for i := range grids {
		rows, size := grids[i].Rows, 0
		for j := range rows {
			r := &rows[j]
			r.Name, r.Values, r.Callers = cut(r.Name, maxNameBytes), cut(r.Values, maxValueBytes), cut(r.Callers, maxNameBytes)
			if size += jsonSize(r.Name+r.Values+r.Callers) + 40*len(r.Cells) + 60; size > gridBudget/len(grids) {
				p.leaveOut("A table has the first %s of its %s rows; without --html, `sonde report` lists them all.", j, len(rows))
				grids[i].Rows = rows[:j]
				break
			}
		}
	}
	return grids
}
