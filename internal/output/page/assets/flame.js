// The flame graph, with callers on top. Frames are buttons, so they take the keyboard.

/** @typedef {{name: string, count: number, weight: number, time: number, parent: ?Path, children: Path[], button?: HTMLElement}} Path */

class Flame {
  constructor() {
    this.frames = byID('frames');
    this.root = this.focus = Flame.unpack(data.flame);
    /** The other frames are only seen in stacks, and are grey so that these stand out. */
    this.traced = new Set((data.flame.name ?? []).filter((_, i) => data.flame.traced[i]).map((name) => names[name]));
    for (const f of functions) this.traced.add(f.name);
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
    const root = {name: 'all', count: 0, weight: 0, time: 0, parent: null, children: []}, paths = [];
    (tree.parent ?? []).forEach((parent, i) => {
      paths.push({name: names[tree.name[i]], count: tree.count[i], weight: tree.weight[i], time: tree.time[i], parent: paths[parent] ?? root, children: []});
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
    if (!this.focus[weight]) this.focus = this.root;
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
    for (const child of path.children) {
      const share = width * child[weight] / path[weight];
      if (!(share >= narrowest)) break;
      this.drawInside(child, left, share, depth + 1);
      left += share;
    }
  }

  /** @param {Path} path @param {number} left @param {number} width @param {number} depth */
  place(path, left, width, depth) {
    const button = styled(make('button', width > 0.015 && path.name), {
      left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * (ROW + 1)}px`, background: colourOf(path.name),
    });
    button.tabIndex = -1;
    button.ariaLabel = `${path.name}\n${this.format([path])}`;
    if (!this.traced.has(path.name)) button.classList.add('between');
    if (!path.parent) button.classList.add('root');
    else if (!matches(path.name)) button.classList.add('dim');
    this.depth = Math.max(this.depth, depth);
    this.drawn.set(button, path);
    return path.button = button;
  }

  /** Returns the outermost paths that match the search. @param {Path} path @returns {Path[]} */
  matching(path) {
    if (path.parent && matches(path.name)) return [path];
    return path.children.flatMap((child) => this.matching(child));
  }

  /** @param {Path|undefined} path */
  zoom(path) {
    if (!path) return;
    this.focus = path;
    this.draw();
    path.button.focus({preventScroll: true});
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.key === 'Escape') return this.zoom(this.root);
    const path = this.drawn.get(event.target), shown = (other) => this.drawn.has(other.button);
    const siblings = path.parent?.children.filter(shown) ?? [], at = siblings.indexOf(path);
    const moves = {ArrowUp: path.parent, ArrowDown: path.children.find(shown), ArrowLeft: siblings[at - 1], ArrowRight: siblings[at + 1]};
    if (!(event.key in moves)) return;
    event.preventDefault();
    const next = moves[event.key];
    if (!next) return;
    [path.button.tabIndex, next.button.tabIndex] = [-1, 0];
    next.button.focus();
  }
}
