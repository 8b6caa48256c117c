// Draws the part of the timeline that is in view.

const AXIS = 24;

class Painter {
  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext('2d');
    this.restyle();
    this.gutter = Math.min(220, 24 + 6.8 * lanes.reduce((most, lane) => Math.max(most, lane.name.length), 0));
  }

  /** Reads the theme and the search. */
  restyle() {
    const style = getComputedStyle(document.documentElement);
    const keys = ['card', 'sunken', 'rule', 'text', 'muted', 'accent', 'warning', 'on-fill', 'saturation', 'lightness', 'mono'];
    const theme = this.theme = Object.fromEntries(keys.map((key) => [key, style.getPropertyValue(`--${key}`).trim()]));
    this.lit = names.map(functionMatches);
    this.fills = names.map((name) => `hsl(${hueOf(name)} ${theme.saturation} ${theme.lightness})`);
  }

  /** Reports whether a call matches the search. @param {Call} call */
  isLit(call) {
    return this.lit[call.name] || matches(call.thread) || matches(call.row.lane.name) || call.ending === ENDINGS[query];
  }

  /** @param {number} time */
  xOf(time) {
    return this.gutter + (time - this.view.from) / this.perPixel;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.view.from + (x - this.gutter) * this.perPixel;
  }

  /** @param {{from: number, to: number}} view @param {HTMLElement} frame @param {?Call} selected */
  paint(view, frame, selected) {
    const {canvas, pen, theme} = this, width = this.width = frame.clientWidth, height = frame.clientHeight;
    this.view = view;
    this.perPixel = (view.to - view.from) / Math.max(1, width - this.gutter);
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    styled(canvas, {width: `${width}px`, height: `${height}px`});
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${theme.mono}`;
    pen.textBaseline = 'middle';
    pen.textRendering = 'optimizeSpeed'; // no ligatures
    this.letter = pen.measureText('m').width;

    const shift = AXIS - frame.scrollTop, ticks = this.ticks();
    const visible = lanes.slice(
      firstWhere(lanes.length, (i) => lanes[i].top + lanes[i].height + shift > 0),
      firstWhere(lanes.length, (i) => lanes[i].top + shift > height));
    pen.globalAlpha = 0.55;
    for (const [time] of ticks) this.box(theme.rule, Math.round(this.xOf(time)), 0, 1, height);
    pen.globalAlpha = 1;
    for (const row of visible.flatMap((lane) => lane.rows)) {
      if (row.top + shift > 0 && row.top + shift < height) {
        this.blocks(row, row.top + shift);
        this.calls(row.calls, row.top + shift);
      }
    }
    for (const time of data.gaps ?? []) this.box(theme.warning, this.xOf(time), 0, 1.5, height);
    if (selected) this.outline(selected, selected.row.top + shift);

    this.box(theme.card, 0, 0, this.gutter, height);
    for (const lane of visible) {
      const top = lane.top + shift, bottom = top + lane.height, middle = LANE_PADDING + ROW / 2;
      this.label(query && matches(lane.name) ? theme.accent : theme.text, lane.name, 14, Math.min(Math.max(top, AXIS) + middle, bottom - middle), this.gutter - 18);
      this.box(theme.rule, 0, bottom - 1, width, 1);
    }
    this.box(theme.sunken, 0, 0, width, AXIS);
    this.box(theme.rule, 0, AXIS - 1, width, 1);
    for (const [time, text] of ticks) {
      this.box(theme.rule, Math.round(this.xOf(time)), 0, 1, AXIS);
      if (this.xOf(time) + 8 + text.length * this.letter < width) this.label(theme.muted, text, this.xOf(time) + 5, AXIS / 2, width);
    }
  }

  /** Returns round times in view, each with a label that --from accepts. @returns {[number, string][]} */
  ticks() {
    const least = (formatTime(this.view.to, 9).length + 5) * this.letter * this.perPixel, power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, power * [1, 2, 5, 10].find((factor) => factor * power >= least));
    const decimals = step < 1e3 ? 9 : step < 1e6 ? 6 : 3, offset = Number(BigInt(data.origin) % BigInt(Math.round(step)));
    const ticks = [];
    for (let time = Math.ceil((this.view.from + offset) / step) * step - offset; time < this.view.to; time += step) {
      ticks.push([time, formatTime(time, decimals)]);
    }
    return ticks;
  }

  /** @param {string} fill @param {...number} rectangle */
  box(fill, ...rectangle) {
    this.pen.fillStyle = fill;
    this.pen.fillRect(...rectangle);
  }

  /** @param {string} fill @param {string} text @param {number} x @param {number} y @param {number} room */
  label(fill, text, x, y, room) {
    const letters = Math.floor(room / this.letter);
    if (letters < 3) return;
    this.pen.fillStyle = fill;
    this.pen.fillText(fit(text, letters), x, y);
  }

  /** Returns where something starts and ends, kept near the canvas. @param {Call|Block} item */
  edges(item) {
    return [Math.max(this.gutter - 4, this.xOf(item.start)), Math.min(this.width + 4, this.xOf(item.end))];
  }

  /** @param {Row} row @param {number} y */
  blocks(row, y) {
    for (const block of row.blocks) {
      const [left, right] = this.edges(block).map(Math.round);
      this.pen.globalAlpha = 0.25 + 0.003 * block.busy;
      if (left < right) this.box(this.lit[block.name] || matches(row.lane.name) ? this.fills[block.name] : this.theme.rule, left, y + 3, right - left, ROW - 7);
    }
    this.pen.globalAlpha = 1;
  }

  /** Draws at most one call for each pixel; during a search, one that matches. @param {Call[]} calls @param {number} y */
  calls(calls, y) {
    let painted = -Infinity, paintedLit = true;
    for (let i = firstWhere(calls.length, (j) => calls[j].end >= this.view.from); i < calls.length; i++) {
      const call = calls[i], lit = this.isLit(call), fill = lit ? this.fills[call.name] : this.theme.rule;
      if (call.start > this.view.to) break;
      const [left, right] = this.edges(call).map(Math.floor);
      if (right < painted && (paintedLit || !lit)) continue;
      [painted, paintedLit] = [Math.max(right, left + 1), lit];
      if (query && lit && right - left < 4) { // A match must be seen, however short.
        this.box(this.theme.accent, left - 1, y, 4, ROW - 1);
        painted = left + 3;
        continue;
      }
      if (call.ending === INSTANT) {
        this.box(fill, left - 1, y + 2, 3, ROW - 5);
        continue;
      }
      const width = right - left;
      this.box(fill, left, y, width > 3 ? width - 1 : Math.max(1, width), ROW - 1);
      if (call.ending > RETURNED || call.bound) this.box(this.theme.warning, Math.max(left, right - 3), y, 2, ROW - 1);
      const x = Math.max(left, this.gutter) + 5;
      if (right - x > 20) this.caption(call, lit ? this.theme['on-fill'] : this.theme.muted, x, y + ROW / 2, right - x - 3);
    }
  }

  /** Writes a call's name and, in the room that is left, its values.
   * @param {Call} call @param {string} fill @param {number} x @param {number} y @param {number} room */
  caption(call, fill, x, y, room) {
    const name = names[call.name], taken = (name.length + 1) * this.letter;
    this.label(fill, name, x, y, room);
    if (room - taken < 8 * this.letter) return;
    this.pen.globalAlpha = 0.68;
    const values = valuesOnOneLine(call.values), letters = Math.floor((room - taken) / this.letter);
    this.label(fill, values.length > letters ? `${values.slice(0, letters - 1)}…` : values, x + taken, y, room - taken);
    this.pen.globalAlpha = 1;
  }

  /** @param {Call} call @param {number} y */
  outline(call, y) {
    const [left, right] = this.edges(call);
    if (left > right) return;
    this.pen.strokeStyle = this.theme.text;
    this.pen.lineWidth = 2;
    this.pen.strokeRect(Math.floor(left) - 0.5, y, Math.max(2, right - left), ROW - 1);
  }
}
