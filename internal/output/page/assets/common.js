'use strict';
// The scripts are joined in the order that page.go gives, and share one scope.
// Text from the trace only ever becomes a text node.

/**
 * @typedef {{parent: ?number[], name: ?number[], frames?: string[], count?: number[], weight?: number[], time?: number[],
 *   ownWeight?: number[], ownTime?: number[], traced?: number[]}} Tree
 * @typedef {{start: number, duration: number, self: number, ending: number, bound: number, pid: number, thread: string, values: string, stack: number}} SlowCall
 * @typedef {{name: string, file: string, place: string, sampled?: string, calls: number, period?: number, within?: number, span?: boolean,
 *   marks?: string[], total?: number, self?: number, p50?: number, p99?: number, max?: number,
 *   firstBucket?: number, buckets?: number[], slowest?: SlowCall[]}} FunctionRow
 * @typedef {{pid: number, range: string, path: string, buildID: string, from: number, to: ?number, times: string[]}} MappingRow
 * @typedef {{name: string, pid: number, goroutine?: number, spans?: boolean, calls: ?number[], values: ?string[], blocks: ?number[]}} PackedLane
 */

/**
 * Times are nanoseconds from origin. An empty list may be null.
 * @type {{title: string, facts: ?string[][], origin: string, duration: number, selected: number, events: number, lost: string,
 *   missing: number, unfinished: number, grids: ?Grid[], probes: ?string[], gaps: ?number[], warnings: ?string[], leftOut: ?string[],
 *   names: ?string[], functions: ?FunctionRow[],
 *   timeline: {lanes: ?PackedLane[], blockWidth: number}, stacks: Tree, flame: Tree, mappings: MappingRow[]}}
 */
const data = JSON.parse(byID('data').textContent);
const names = data.names ?? [];
const functions = data.functions ?? [];
for (const f of functions) f.name = names[f.name];
const grids = data.grids ?? [];

/** @param {string} id */
function byID(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes an element.
 * @param {string} selector a tag and its classes: "td.wide"
 * @param {...(Node|string|false)} children
 */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child !== false));
  return element;
}

/** @param {HTMLElement} element @param {Object<string, string>} style */
function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** @param {number} n */
function formatCount(n) {
  return String(n).replace(/\B(?=(\d{3})+$)/g, ',');
}

/** @param {number} n @param {string} noun */
function plural(n, noun) {
  return `${formatCount(n)} ${noun}${n === 1 ? '' : 's'}`;
}

/** @param {number} part @param {number} whole */
function formatShare(part, whole) {
  return `${(whole ? 100 * part / whole : 0).toFixed(1)}%`;
}

const UNITS = ['ns', 'us', 'ms', 's'];

/** Rounds to three digits, exactly as the text output does. @param {number|undefined} ns */
function formatDuration(ns) {
  if (ns === undefined) return '-';
  if (ns < 1000) return `${Math.round(ns)}ns`;
  if (ns >= 999.5e9) return `${Math.round(ns / 1e9)}s`;
  let dropped = 1;
  for (; ns >= 9995; dropped++) ns = Math.floor(ns / 10);
  const decimals = (3 - dropped % 3) % 3;
  return (Math.floor((ns + 5) / 10) / 10 ** decimals).toFixed(decimals) + UNITS[Math.floor((dropped + 2) / 3)];
}

/** Gives a time in seconds, as the text output and --from have it. @param {number} ns @param {number} [decimals] */
function formatTime(ns, decimals = 6) {
  const time = BigInt(data.origin) + BigInt(Math.floor(ns));
  const digits = String(time < 0n ? -time : time).padStart(10, '0');
  return `${time < 0n ? '-' : ''}${digits.slice(0, -9)}.${digits.slice(-9).slice(0, decimals)}`;
}

/** Splits lines of "name<tab>text". @param {string} values */
function parseValues(values) {
  return values.split('\n').filter(Boolean).map((line) => line.split('\t'));
}

/** @param {string} values */
function valuesOnOneLine(values) {
  return parseValues(values).map((pair) => pair.join('=')).join(', ');
}

// The busiest functions get hues that lie far apart; the rest get one by name.
const HUES = [214, 28, 152, 268, 48, 350, 186, 96, 310, 12, 236, 128];
const hues = new Map(functions.slice(0, 10 * HUES.length).map((f, rank) => [f.name, HUES[rank % HUES.length]]));

/** @param {string} name */
function hueOf(name) {
  name = name.replace(/ \(span\)$/, '');
  if (!hues.has(name)) {
    let hash = 0;
    for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) >>> 0;
    hues.set(name, HUES[hash % HUES.length]);
  }
  return hues.get(name);
}

/** A colour for CSS, which follows the theme. @param {string} name */
function colourOf(name) {
  return `hsl(${hueOf(name)} var(--saturation) var(--lightness))`;
}

/** @param {string} name */
function swatch(name) {
  return styled(make('span.swatch'), {background: colourOf(name)});
}

/** Shows text beside the pointer, or hides it. @param {MouseEvent} event @param {string} text */
function showTip(event, text) {
  const tip = byID('tip');
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text.split('\n').map((line) => fit(line, 300)).join('\n');
  tip.style.left = '0';
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${below ? event.clientY + 18 : event.clientY - tip.offsetHeight - 8}px`;
}

/** Returns the first index below n that passes a test which all later ones pass too.
 * @param {number} n @param {(index: number) => boolean} test */
function firstWhere(n, test) {
  let low = 0;
  while (low < n) {
    const middle = (low + n) >>> 1;
    if (test(middle)) n = middle;
    else low = middle + 1;
  }
  return low;
}
