// The tables of functions, samples and mappings.

/**
 * @template R
 * @typedef {{title: string, style?: string, key?: (row: R) => (number|string|undefined),
 *   cell: (row: R) => (Node|string|false)[]}} Column
 */

const PAGE_ROWS = 40;

/** A table that sorts, follows the search, and shows its rows a page at a time. @template R */
class Table {
  /**
   * @param {HTMLElement} section @param {R[]} rows @param {Column<R>[]} columns
   * @param {{text: (row: R) => string, sortedBy: string, caption?: string, limit?: number, open?: (row: R) => ?Node}} options
   */
  constructor(section, rows, columns, options) {
    Object.assign(this, {limit: PAGE_ROWS}, options, {rows, columns, opened: new Set(), body: make('tbody'), more: make('button.more')});
    this.headers = columns.map((column, i) => {
      const header = make(`th${column.style ?? ''}`, column.key ? make('button', column.title) : column.title);
      if (column.key) header.onclick = () => this.sort(i);
      if (column.title === options.sortedBy) header.ariaSort = column.style ? 'ascending' : 'descending';
      return header;
    });
    this.more.onclick = () => {
      this.limit *= 5;
      this.draw();
    };
    const caption = Boolean(options.caption) && make('caption', options.caption);
    section.append(make('div.table', make('table', caption, make('thead', make('tr', ...this.headers)), this.body), this.more));
    this.draw();
  }

  /** Columns that are set to the left first sort upwards, and the others downwards. @param {number} index */
  sort(index) {
    const {key, style} = this.columns[index], was = this.headers[index].ariaSort;
    const ascending = was ? was === 'descending' : Boolean(style);
    this.headers.forEach((header) => header.removeAttribute('aria-sort'));
    this.headers[index].ariaSort = ascending ? 'ascending' : 'descending';
    this.rows.sort((a, b) => {
      const x = key(a), y = key(b);
      if (x === undefined || y === undefined) return (x === undefined) - (y === undefined);
      return ((x > y) - (x < y)) * (ascending ? 1 : -1);
    });
    this.draw();
  }

  draw() {
    const found = this.rows.filter((row) => matches(this.text(row)));
    this.body.replaceChildren(...found.slice(0, this.limit).flatMap((row) => this.makeRows(row)));
    if (!found.length) this.body.append(make('tr', this.acrossAll(make('td.left.empty', 'Nothing matches.'))));
    this.more.hidden = found.length <= this.limit;
    this.more.textContent = `Show more (${formatCount(this.limit)} of ${formatCount(found.length)})`;
  }

  /** @param {HTMLElement} cell */
  acrossAll(cell) {
    return Object.assign(cell, {colSpan: this.columns.length});
  }

  /** A row opens if it has a button, and stays open through searching and sorting. @param {R} row */
  makeRows(row) {
    const element = make('tr', ...this.columns.map((column) => make(`td${column.style ?? ''}`, ...column.cell(row))));
    const button = element.querySelector('button');
    if (!button) return [element];
    const inside = () => make('tr.opened', this.acrossAll(make('td', this.open(row))));
    element.classList.add('opens');
    button.ariaExpanded = String(this.opened.has(row));
    element.onclick = () => {
      if (this.opened.delete(row)) element.nextSibling.remove();
      else element.after(inside());
      button.ariaExpanded = String(button.ariaExpanded === 'false');
      if (button.ariaExpanded === 'true') this.opened.add(row);
    };
    return this.opened.has(row) ? [element, inside()] : [element];
  }
}

/** A bar over part of a whole. @param {number} from @param {number} to @param {number} whole */
function meter(from, to, whole) {
  const left = `min(${formatShare(from, whole)}, 100% - 2px)`;
  return make('span.meter', to !== undefined && styled(make('i'), {left, width: formatShare(to - from, whole)}));
}

/** @param {FunctionRow} f */
function nameCell(f) {
  const name = make(f.slowest ? 'button' : 'span', swatch(f.name), ...nameSpans(f.name));
  name.title = f.name;
  return [make('div.named', name, make('span.place', f.span ? `span from ${f.place}` : f.place), ...flags(f.marks))];
}

/** @param {?string[]|undefined} marks */
function flags(marks) {
  return (marks ?? []).map((mark) => make('span.flag', mark));
}

/** @param {FunctionRow} f */
function functionText(f) {
  return `${f.name}\n${f.file}\n${f.place}\n${f.marks ?? ''}`;
}

/** @type {Column<FunctionRow>} */
const NAME_COLUMN = {title: 'Function', style: '.wide', key: (f) => f.name.toLowerCase(), cell: nameCell};

/** The lower end of a latency bucket, as stats.Latency numbers them. @param {number} index */
function bucketStart(index) {
  const unit = Math.min(3, Math.floor((index - 1) / 10));
  return index ? 2 ** (index - 1 - 10 * unit) + UNITS[unit] : '0';
}

/** @param {FunctionRow} f @param {Timeline} timeline */
function openFunction(f, timeline) {
  const buckets = f.buckets ?? [], most = Math.max(...buckets), first = f.firstBucket ?? 0;
  const bars = buckets.flatMap((count, i) => [
    make('span.place', `${bucketStart(first + i)}..${bucketStart(first + i + 1)}`), make('span', formatCount(count)),
    styled(make('i'), {width: count ? `max(2px, ${formatShare(count, most)})` : '0'}),
  ]);
  const slowest = f.slowest.map((call) => {
    const button = make('button', make('b', ['', '>', '<'][call.bound] + formatDuration(call.duration)),
      make('span.place', `${formatTime(call.start)} ${call.thread}`),
      make('span', call.ending > RETURNED && make('span.flag', call.ending === UNWOUND ? 'unwound' : 'unfinished'), ' ', valuesOnOneLine(call.values)));
    button.title = 'Show on the timeline';
    button.onclick = () => timeline.reveal(f.name, call);
    return button;
  });
  return make('div', f.name.length > 60 && make('p.whole-name', f.name),
    make('div', make('h3', 'Latency'), bars.length ? make('div.histogram', ...bars) : 'No call returned.'),
    make('div.slowest', make('h3', 'Slowest calls'), ...slowest));
}

/** @param {FunctionRow[]} called @param {Timeline} timeline */
function callTable(called, timeline) {
  const timed = called.filter((f) => f.buckets);
  const first = Math.min(...timed.map((f) => f.firstBucket ?? 0));
  const end = Math.max(...timed.map((f) => (f.firstBucket ?? 0) + f.buckets.length));
  const spark = (f) => {
    const most = Math.max(...f.buckets);
    return make('span.spark', ...Array.from({length: end - first}, (_, i) => {
      const count = f.buckets[first + i - (f.firstBucket ?? 0)];
      return styled(make('i'), {height: count ? `max(2px, ${formatShare(count, most)})` : '0'});
    }));
  };
  const duration = (title, key) => ({title, key: (f) => f[key], cell: (f) => [formatDuration(f[key])]});
  const measured = (title, key) => {
    const most = Math.max(...called.map((f) => f[key] ?? 0));
    return {title, key: (f) => f[key], cell: (f) => [formatDuration(f[key]), styled(meter(0, f[key], most), {opacity: f[key] === undefined ? '0' : '1'})]};
  };
  const columns = [NAME_COLUMN, {title: 'Calls', key: (f) => f.calls, cell: (f) => [formatCount(f.calls)]}];
  const anyTime = called.some((f) => f.total !== undefined);
  if (anyTime) columns.push(measured('Total', 'total'), measured('Self', 'self'));
  if (timed.length) {
    columns.push(duration('p50', 'p50'), duration('p99', 'p99'), duration('Max', 'max'),
      {title: `${bucketStart(first)} to ${bucketStart(end)}`, style: '.left', cell: (f) => [Boolean(f.buckets) && spark(f)]});
  }
  return new Table(byID('functions'), called, columns,
    {text: functionText, sortedBy: anyTime ? 'Total' : 'Calls', open: (f) => openFunction(f, timeline)});
}

/** @param {string} event */
function sampleTable(event) {
  const sampled = functions.filter((f) => f.sampled === event), sum = (key) => sampled.reduce((n, f) => n + (f[key] ?? 0), 0), all = sum('period');
  const share = (title, key) => ({title, key: (f) => f[key] ?? 0, cell: (f) => [formatShare(f[key] ?? 0, all), meter(0, f[key], all)]});
  const columns = [NAME_COLUMN, {title: 'Samples', key: (f) => f.calls, cell: (f) => [formatCount(f.calls)]},
    share('Self', 'period'), share('Total', 'within')];
  return new Table(byID('functions'), sampled, columns, {text: functionText, sortedBy: 'Self', caption: `${event}: ${plural(sum('calls'), 'sample')}, weighted by their periods`});
}

function mappingTable() {
  const plain = (title, key, text = key) => ({title, style: '.left', key, cell: (m) => [String(text(m))]});
  const object = (m) => {
    const slash = m.path.lastIndexOf('/');
    return [m.path.slice(slash + 1) || '[anonymous]', make('span.place', m.path.slice(0, Math.max(0, slash)))];
  };
  const buildID = (m) => [Object.assign(make('span', m.buildID.slice(0, 8)), {title: m.buildID})];
  return new Table(byID('mappings'), data.mappings, [
    plain('PID', (m) => m.pid),
    {title: 'Object', style: '.wide', key: (m) => m.path, cell: object},
    plain('Addresses', (m) => m.range.padStart(33), (m) => m.range),
    {title: 'Build ID', style: '.left', key: (m) => m.buildID, cell: buildID},
    plain('From', (m) => m.from, (m) => m.times[0]),
    plain('To', (m) => m.to ?? Infinity, (m) => m.times[1]),
    {title: 'Mapped', style: '.left', cell: (m) => [meter(Math.max(0, m.from), Math.max(0, m.to ?? data.duration), data.duration)]},
  ], {text: (m) => `${m.path} ${m.buildID} ${m.range} ${m.pid}`, sortedBy: 'From'});
}

/** @param {Timeline} timeline @returns {Table[]} */
function makeTables(timeline) {
  const called = functions.filter((f) => f.sampled === undefined);
  const tables = [...new Set(functions.flatMap((f) => f.sampled ?? []))].map(sampleTable);
  if (called.length) tables.push(callTable(called, timeline));
  if (data.mappings.length) tables.push(mappingTable());
  else byID('mappings').append(make('p.empty', 'The trace has no mappings.'));
  if (!functions.length) byID('functions').append(make('p.empty', 'The trace has no events.'));
  byID('functions').querySelector('.status').hidden = !called.some((f) => f.slowest);
  return [...tables, ...grids.map(gridTable)];
}
