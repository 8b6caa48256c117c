// The flame graph, with callers on top. Frames are buttons, so they take the keyboard.

/**
 * A filler stands for the children that are not drawn.
 * @typedef {{name: string, count: number, weight: number, time: number, own: {weight: number, time: number},
 *   parent: ?Path, children: Path[], filler?: boolean, button?: HTMLElement}} Path
 */

class Flame {
  constructor() {
    this.frames = byID('frames');
    this.root = this.focus = Flame.unpack(data.flame);
    /** The frames that Escape goes back to. */
    this.earlier = [];
    /** The other frames are only seen in stacks, and are grey so that these stand out. */
    this.traced = new Set((data.flame.name ?? []).filter((_, i) => data.flame.traced[i]).map((name) => names[name]));
    for (const f of functions) if (!f.span) this.traced.add(f.name);
    /** @type {Map<Element, Path>} */
    this.drawn = new Map();
    byID('by-time').disabled = !this.root.time;
    byID('by-time').onclick = () => this.weigh('time');
    byID('by-count').onclick = () => this.weigh('weight');
    this.frames.onclick = (event) => this.zoom(this.drawn.get(event.target));
    this.frames.onkeydown = (event) => this.press(event);
    this.frames.onpointermove = (event) => showTip(event, this.drawn.has(event.target) ? event.target.ariaLabel : '');
    this.frames.onpointerleave = (event) => showTip(event, '');
    this.weigh(this.root.time ? 'time' : 'weight');
  }

  /** @param {Tree} tree @returns {Path} */
  static unpack(tree) {
    const root = {name: 'all', count: 0, weight: 0, time: 0, own: {weight: 0, time: 0}, parent: null, children: []}, paths = [];
    (tree.parent ?? []).forEach((parent, i) => {
      paths.push({
        name: names[tree.name[i]], count: tree.count[i], weight: tree.weight[i], time: tree.time[i],
        own: {weight: tree.ownWeight[i], time: tree.ownTime[i]}, parent: paths[parent] ?? root, children: [],
      });
      paths[i].parent.children.push(paths[i]);
    });
    for (const child of root.children) {
      root.count += child.count;
      root.weight += child.weight;
      root.time += child.time;
    }
    return root.children.length === 1 ? Object.assign(root.children[0], {name: 'all', parent: null}) : root;
  }

  /** @param {'time'|'weight'} weight */
  weigh(weight) {
    this.weight = weight;
    byID('by-time').ariaPressed = String(weight === 'time');
    byID('by-count').ariaPressed = String(weight === 'weight');
    while (this.focus.filler || !this.focus[weight] && this.focus.parent) this.focus = this.focus.parent;
    this.earlier = [];
    this.draw();
  }

  /** Describes the sum of some paths. @param {Path[]} paths */
  format(paths) {
    const sum = (key) => paths.reduce((n, path) => n + path[key], 0);
    return `${this.weight === 'time' ? formatDuration(sum('time')) : formatCount(sum('count'))}, ${formatShare(sum(this.weight), this.root[this.weight])}`;
  }

  draw() {
    this.drawn.clear();
    this.depth = 0;
    this.letters = this.frames.clientWidth / 6.7;
    const outer = [];
    for (let path = this.focus.parent; path; path = path.parent) outer.unshift(path);
    outer.forEach((path, depth) => this.place(path, 0, 1, depth).classList.add('outer'));
    this.drawInside(this.focus, 0, 1, outer.length);
    this.focus.button.tabIndex = 0;
    this.frames.replaceChildren(...this.drawn.keys());
    this.frames.style.height = `${(this.depth + 1) * (ROW + 1)}px`;
    byID('flame-status').textContent = query ? `Matching: ${this.format(this.matching(this.root))}` :
      `Width is ${this.weight === 'time' ? 'time' : 'the number of events'}, with all that is inside. ` +
      `${this.frames.querySelector('.between:not(.root)') ? 'Grey frames were not traced. ' : ''}Click a frame to zoom.`;
  }

  /** @param {Path} path @param {number} left @param {number} width @param {number} depth */
  drawInside(path, left, width, depth) {
    const {weight} = this, narrowest = 0.001;
    this.place(path, left, width, depth);
    path.children.sort((a, b) => b[weight] - a[weight]);
    const opened = path.filler && path === this.focus; // Its children are what was asked for, however narrow.
    const narrow = firstWhere(path.children.length, (i) => opened ? i >= 300 : !(width * path.children[i][weight] / path[weight] >= narrowest));
    for (const child of path.filler && !opened ? [] : [...path.children.slice(0, narrow), ...this.filler(path, narrow)]) {
      const share = width * child[weight] / path[weight];
      if (share >= narrowest / 10 || query && this.matching(child).length) this.drawInside(child, left, share, depth + 1);
      left += share;
    }
  }

  /** Returns a frame, or none, for all that is neither a path's own nor in its first children.
   * @param {Path} path @param {number} drawn @returns {Path[]} */
  filler(path, drawn) {
    const rest = (key) => path.children.slice(0, drawn).reduce((n, child) => n - child[key], path[key] - (path.own[key] ?? 0));
    const children = path.children.slice(drawn), sum = (key) => children.reduce((n, child) => n + child[key], 0);
    const others = rest(this.weight) - sum(this.weight) > 0.5; // --slower or the page's limit left them out.
    const name = `${children.length ? formatCount(children.length) : ''}${others && children.length ? ' or ' : ' '}more`.trim();
    const filler = {
      name: others && !children.length ? 'callees left out' : name, count: sum('count'), weight: rest('weight'), time: rest('time'),
      own: {weight: 0, time: 0}, parent: path, children, filler: true,
    };
    return others || children.length ? [filler] : [];
  }

  /** @param {Path} path @param {number} left @param {number} width @param {number} depth */
  place(path, left, width, depth) {
    const button = styled(make('button', width > 0.015 && fit(path.name, Math.max(3, Math.floor(width * this.letters) - 1))), {
      left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * (ROW + 1)}px`, background: colourOf(path.name),
    });
    button.tabIndex = -1;
    const self = this.weight === 'time' && path.parent && !path.filler ? `; self ${formatDuration(path.own.time)}` : '';
    button.ariaLabel = `${path.name}\n${this.format([path])}${self}`;
    const found = path.filler ? this.matching(path).length > 0 : functionMatches(path.name);
    if (query && found && path.parent && (path.filler || width < 0.015)) button.classList.add('found');
    if (width * this.letters < 0.5) button.classList.add('thin');
    if (path.filler) button.classList.add('filler');
    else if (!this.traced.has(path.name)) button.classList.add('between');
    if (!path.parent) button.classList.add('root');
    else if (query && !found) button.classList.add('dim');
    this.depth = Math.max(this.depth, depth);
    this.drawn.set(button, path);
    return path.button = button;
  }

  /** Returns the outermost paths that match the search. @param {Path} path @returns {Path[]} */
  matching(path) {
    if (path.parent && !path.filler && functionMatches(path.name)) return [path];
    return path.children.flatMap((child) => this.matching(child));
  }

  /** @param {Path|undefined} path @param {boolean} [back] */
  zoom(path, back) {
    if (!path) return;
    if (!back && path !== this.focus) this.earlier.push(this.focus);
    this.focus = path;
    this.draw();
    path.button.focus({preventScroll: true});
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.key === 'Escape') {
      event.preventDefault();
      return this.zoom(this.earlier.pop() ?? this.root, true);
    }
    const path = this.drawn.get(event.target), shown = [...this.drawn.values()];
    const siblings = shown.filter((other) => other.parent === path.parent), at = siblings.indexOf(path);
    const moves = {ArrowUp: path.parent, ArrowDown: shown.find((other) => other.parent === path), ArrowLeft: siblings[at - 1], ArrowRight: siblings[at + 1]};
    if (!(event.key in moves)) return;
    event.preventDefault();
    const next = moves[event.key];
    if (!next) return;
    [path.button.tabIndex, next.button.tabIndex] = [-1, 0];
    next.button.focus();
  }
}
