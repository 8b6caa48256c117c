// The summary, the theme and the start, which ties the parts together.

function showSummary() {
  const pair = (selector, key, text) => make(selector, make('dt', key), make('dd', text));
  byID('facts').append(...(data.facts ?? []).map(([key, text]) => pair('div', key, text)));
  byID('figures').append(
    pair('div', 'Duration', formatDuration(data.selected)),
    pair('div', 'Events', formatCount(data.events)),
    pair(data.lost === '0' ? 'div' : 'div.warning', 'Lost', data.lost));
  if (data.missing) byID('figures').append(pair('div', 'Missing values', formatCount(data.missing)));
  if (data.probes) {
    byID('facts').append(make('details', make('summary', plural(data.probes.length, 'probe')), ...data.probes.map((probe) => make('p', probe))));
  }
  showNotices('div.warning', data.warnings ?? []);
  showNotices('div', data.leftOut ?? []);
}

/** Shows the first few in a box, and folds the rest. @param {string} selector @param {string[]} notices */
function showNotices(selector, notices) {
  const lines = notices.map((text) => make('p', text)), rest = lines.length > 4 ? lines.splice(2) : [];
  if (rest.length) lines.push(make('details', make('summary', `${rest.length} more`), ...rest));
  if (lines.length) byID('notices').append(make(selector, ...lines));
}

/** Returns the theme that was chosen last, after saving a new one. @param {string} [chosen] */
function savedTheme(chosen) {
  try {
    if (chosen) localStorage.setItem('sonde-theme', chosen);
    return localStorage.getItem('sonde-theme');
  } catch { // Storage can be turned off.
    return null;
  }
}

function main() {
  const dark = matchMedia('(prefers-color-scheme: dark)'), {dataset} = document.documentElement;
  dataset.theme = savedTheme() ?? (dark.matches ? 'dark' : 'light');
  showSummary();
  const timeline = new Timeline(), flame = new Flame(), tables = makeTables(timeline);

  const setDark = (on) => {
    dataset.theme = on ? 'dark' : 'light';
    timeline.restyle();
  };
  dark.onchange = () => savedTheme() || setDark(dark.matches);
  byID('theme').onclick = () => {
    setDark(dataset.theme !== 'dark');
    savedTheme(dataset.theme);
  };
  const search = new Search(timeline, () => {
    timeline.restyle();
    flame.draw();
    tables.forEach((table) => table.draw());
  });
  if (data.unfinished) {
    const button = Object.assign(make('button', formatCount(data.unfinished)), {title: 'Find them', onclick: () => search.enter('unfinished')});
    byID('figures').append(make('div.warning', make('dt', 'Never ended'), make('dd', button)));
  }
  performance.mark('ready');
}

main();
