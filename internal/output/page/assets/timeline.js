// The timeline's zooming, panning and selection, and the details of one call.

class Timeline {
  constructor() {
    this.frame = byID('lanes');
    this.canvas = this.frame.querySelector('canvas');
    this.painter = new Painter(this.canvas);
    this.whole = busyRange();
    this.help = [...byID('details').children];
    /** @type {?Call} */
    this.selected = null;
    /** The views that Escape goes back to. */
    this.earlier = [];
    styled(byID('lanes-height'), {height: `${Math.max(250, AXIS + lanesHeight)}px`});
    this.show(this.whole.from, this.whole.to);

    new ResizeObserver(() => this.paint()).observe(this.frame);
    this.frame.addEventListener('scroll', () => this.paint());
    document.addEventListener('keydown', (event) => this.press(event));
    this.canvas.addEventListener('wheel', (event) => this.wheel(event), {passive: false});
    this.canvas.addEventListener('dblclick', () => this.zoomTo(this.selected));
    this.followPointer();
    byID('zoom-in').onclick = () => this.zoom(0.5);
    byID('zoom-out').onclick = () => this.zoom(2);
    byID('zoom-reset').onclick = () => this.reset();
  }

  paint() {
    this.painter.paint(this.view, this.frame, this.selected);
  }

  restyle() {
    this.painter.restyle();
    this.paint();
  }

  /** Shows a range of time, kept inside the trace. @param {number} from @param {number} to */
  show(from, to) {
    const span = Math.min(Math.max(to - from, 20), this.whole.to - this.whole.from);
    from = Math.max(this.whole.from, Math.min(from, this.whole.to - span));
    this.view = {from, to: from + span};
    byID('range').textContent = `${formatDuration(span)} in view, from ${formatTime(Math.max(0, from))}`;
    this.paint();
  }

  /** @param {number} factor @param {number} [centre] the time that stays in place */
  zoom(factor, centre) {
    const {from, to} = this.view, call = this.selected;
    centre ??= call && call.start > from && call.end < to ? (call.start + call.end) / 2 : (from + to) / 2;
    factor = Math.max(factor, 20 / (to - from));
    this.show(centre - (centre - from) * factor, centre + (to - centre) * factor);
  }

  /** @param {number} pixels */
  pan(pixels) {
    const shift = pixels * this.painter.perPixel;
    this.show(this.view.from + shift, this.view.to + shift);
  }

  /** @param {?{start: number, end: number}} call */
  zoomTo(call) {
    if (!call) return;
    const margin = (call.end - call.start) / 6 || (this.view.to - this.view.from) / 20;
    const before = this.view;
    this.show(call.start - margin, call.end + margin);
    if (this.view.from !== before.from || this.view.to !== before.to) this.earlier.push(before);
  }

  back() {
    const before = this.earlier.pop();
    if (before) this.show(before.from, before.to);
    else this.select(null);
  }

  reset() {
    this.earlier = [];
    this.show(this.whole.from, this.whole.to);
  }

  /** @param {Call} call */
  goTo(call) {
    this.zoomTo(call);
    this.select(call);
    byID('timeline').scrollIntoView({block: 'nearest'});
  }

  /** Over the names, or with nothing to zoom out to, the wheel scrolls as usual. @param {WheelEvent} event */
  wheel(event) {
    const scale = event.deltaMode ? 16 : 1, zoomed = this.view.to - this.view.from < this.whole.to - this.whole.from - 1;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(scale * (event.deltaX || event.deltaY));
    else if (event.offsetX < this.painter.gutter || event.deltaY > 0 && !zoomed && !event.ctrlKey) return;
    else this.zoom(2 ** (scale * event.deltaY / 240), this.painter.timeAt(event.offsetX));
    event.preventDefault();
  }

  followPointer() {
    let last = null, travelled = 0;
    this.canvas.onpointerdown = (event) => {
      [last, travelled] = [event, 0];
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      showTip(event, last ? '' : this.describe(event));
      if (!last) return;
      travelled += Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY);
      this.frame.scrollTop -= event.clientY - last.clientY;
      this.pan(last.clientX - event.clientX);
      last = event;
    };
    this.canvas.onpointerup = (event) => {
      if (last && travelled < 4) this.select(this.under(event, 'calls') ?? null);
      last = null;
    };
    this.canvas.onpointercancel = () => { last = null; };
    this.canvas.onpointerleave = (event) => showTip(event, '');
  }

  /** @param {MouseEvent} event @param {'calls'|'blocks'} list */
  under(event, list) {
    const y = event.offsetY - AXIS + this.frame.scrollTop, time = this.painter.timeAt(event.offsetX);
    const row = rows[firstWhere(rows.length, (i) => rows[i].top + ROW > y)];
    if (!row || row.top > y || event.offsetY < AXIS || event.offsetX < this.painter.gutter) return undefined;
    const item = nearest(row[list], time);
    return item && distance(item, time) <= 3 * this.painter.perPixel ? item : undefined;
  }

  /** @param {MouseEvent} event */
  describe(event) {
    const call = this.under(event, 'calls'), block = this.under(event, 'blocks');
    this.canvas.style.cursor = call ? 'pointer' : 'grab';
    if (call) return `${names[call.name]}  ${lengthOf(call)}${hasSelf(call) ? `, self ${formatDuration(call.self)}` : ''}\n${valuesOnOneLine(call.values)}`;
    return block ? `${formatCount(block.count)} not drawn one by one, such as ${names[block.name]}` : '';
  }

  /** Zooming and panning work anywhere on the page but in the search box. @param {KeyboardEvent} event */
  press(event) {
    const elsewhere = event.target !== this.frame && (/^(Arrow|Enter)/.test(event.key) || event.target.matches('input'));
    if (elsewhere || event.defaultPrevented) return;
    const zoomIn = () => this.zoom(0.5), zoomOut = () => this.zoom(2), step = this.frame.clientWidth / 6;
    const action = {
      '+': zoomIn, '=': zoomIn, 'w': zoomIn, '-': zoomOut, 's': zoomOut,
      'a': () => this.pan(-step), 'd': () => this.pan(step), '0': () => this.reset(),
      'enter': () => this.zoomTo(this.selected), 'escape': () => this.back(),
      'arrowleft': () => this.move(-1, 0), 'arrowright': () => this.move(1, 0),
      'arrowup': () => this.move(0, -1), 'arrowdown': () => this.move(0, 1),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /** Selects a neighbour of the selected call, or else the first call in view.
   * @param {number} along @param {number} down */
  move(along, down) {
    const from = this.selected;
    let next = from && along ? from.row.calls[from.index + along] : undefined;
    if (from && down < 0) next = from.parent;
    if (!next && (!from || down)) {
      const step = from ? down : 1, time = Math.max(from?.start ?? 0, this.view.from);
      for (let i = from ? from.row.index + step : 0; rows[i] && !next; i += step) {
        const {calls} = rows[i];
        next = calls[firstWhere(calls.length, (j) => calls[j].end >= time)] ?? calls.at(-1);
      }
    }
    if (!next) return;
    if (next.end < this.view.from || next.start > this.view.to) {
      const half = (this.view.to - this.view.from) / 2;
      this.show(next.start - half, next.start + half);
    }
    this.select(next);
  }

  /** @param {?Call} call */
  select(call) {
    this.selected = call;
    byID('details').replaceChildren(...call ? detailsOf(call, names[call.name]) : this.help);
    if (call) {
      const lowest = call.row.top + ROW + LANE_PADDING + AXIS - this.frame.clientHeight;
      this.frame.scrollTop = Math.max(lowest, Math.min(this.frame.scrollTop, call.row.top - LANE_PADDING));
    }
    this.paint();
  }

  /** Goes to one of a function's slowest calls, which the timeline may have left out.
   * @param {string} name @param {SlowCall} slow */
  reveal(name, slow) {
    const end = slow.start + slow.duration;
    const call = rows.map((row) => nearest(row.calls, (slow.start + end) / 2))
      .find((c) => c && c.start === slow.start && c.end === end && names[c.name] === name);
    this.zoomTo({start: slow.start, end});
    this.select(call ?? null);
    if (!call) byID('details').replaceChildren(...detailsOf({...slow, end}, name));
    byID('timeline').scrollIntoView({block: 'nearest'});
    this.frame.focus({preventScroll: true});
  }
}

/** @param {Call} call */
function hasSelf(call) {
  return !call.bound && (call.ending === RETURNED || call.ending === UNWOUND);
}

/** @param {Call} call */
function lengthOf(call) {
  const duration = ['', 'at least ', 'at most '][call.bound] + formatDuration(call.end - call.start);
  return ['', duration, `unwound after ${duration}`, `unfinished after ${duration}`, `its end was lost, within ${duration}`,
    'its start was lost', `continues after ${duration}`][call.ending];
}

/** @param {Call} call @param {string} name @returns {HTMLElement[]} */
function detailsOf(call, name) {
  const pairs = (selector, list) => make(selector, ...list.flatMap(([key, text]) => [make('dt', key), make('dd', text ?? '')]));
  const facts = [['Duration', lengthOf(call)], ['Self', hasSelf(call) && formatDuration(call.self)], ['Start', formatTime(call.start)],
    ['Thread', call.thread], ['Process', call.pid > 0 && String(call.pid)]];
  const parts = [make('p.name', swatch(name), name), pairs('dl', facts.filter(([, text]) => text))];
  const values = parseValues(call.values).sort(([a], [b]) => b.startsWith('$retval') - a.startsWith('$retval'));
  if (call.values) parts.push(make('h3', 'Values'), pairs('dl.values', values));
  const frames = [];
  for (let node = call.stack; node >= 0; node = data.stacks.parent[node]) {
    frames.push(data.stacks.frames[data.stacks.name[node]].split('\t'));
  }
  const title = frames.length ? 'Stack' : 'Inside';
  for (let outer = frames.length ? null : call.parent; outer; outer = outer.parent) frames.push([names[outer.name], lengthOf(outer)]);
  if (frames.length) {
    parts.push(make('h3', title), make('ol', ...frames.map(([frame, place]) => make('li', fold(frame, 90), make('span.place', place.trim())))));
  }
  return parts;
}
