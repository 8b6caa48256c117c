// The tables that flags asked for: groups, sums, counts, and the comparison with another trace.

/**
 * @typedef {{name: string, values: string, callers: string, marks: ?string[], cells: {text: string, order: number}[]}} GridRow
 * @typedef {{title: string, columns: string[], sorted: string, rows: ?GridRow[]}} Grid
 */

/** @param {GridRow} row */
function gridText(row) {
  return `${row.name}${row.values}${row.callers}\n${row.marks ?? ''}`;
}

/** @param {Grid} grid @param {number} index */
function gridTable(grid, index) {
  const section = make('section.grid', make('div.bar', make('h2', grid.title))), rows = grid.rows ?? [];
  section.id = `grid${index}`;
  byID('timeline').before(section);
  document.querySelector('nav [href="#timeline"]').before(Object.assign(make('a', grid.title.split(' ')[0]), {href: `#${section.id}`}));
  const name = (row) => [
    swatch(row.name), Object.assign(make('span', fold(row.name, 50) + row.values), {title: row.name}),
    make('span.place', row.callers.trim().split(' < ').map((caller) => fold(caller, 60)).join(' < ')), ...flags(row.marks),
  ];
  const figure = (title, i) => {
    const size = (row) => Math.abs(row.cells[i].order), most = rows.reduce((n, row) => Math.max(n, size(row)), 0);
    const bar = (row) => {
      const element = meter(0, size(row), most);
      if (title === 'Change') element.classList.add(row.cells[i].order > 0 ? 'more-time' : 'less-time');
      return element;
    };
    return {title, key: (row) => title === 'Change' ? size(row) : row.cells[i].order, cell: (row) => [row.cells[i].text, title === grid.sorted && bar(row)]};
  };
  return new Table(section, rows, [{title: 'Function', style: '.wide', key: gridText, cell: name}, ...grid.columns.map(figure)],
    {text: gridText, sortedBy: grid.sorted, limit: 12});
}
