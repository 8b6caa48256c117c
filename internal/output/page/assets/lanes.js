// The timeline's content: a lane for each thread, with a row for each depth.

/**
 * @typedef {{start: number, end: number, name: number, ending: number, bound: number, stack: number, values: string,
 *   self: number, thread: string, pid: number, parent: ?Call, row: Row, index: number}} Call
 * @typedef {{start: number, end: number, count: number, busy: number, name: number}} Block
 * @typedef {{lane: Lane, top: number, calls: Call[], blocks: Block[], index: number}} Row
 * @typedef {{name: string, pid: number, top: number, height: number, rows: Row[]}} Lane
 */

const ROW = 19, LANE_PADDING = 5, MAX_ROWS = 200;
const INSTANT = 0, RETURNED = 1, UNWOUND = 2, UNFINISHED = 3;
/** The words that find calls by how they ended. */
const ENDINGS = {unwound: UNWOUND, unfinished: UNFINISHED};

/** The bound is 1 if the duration is at least what it says, and 2 if at most. @param {number} code */
function unpackEnding(code) {
  return {ending: code & 7, bound: code >> 3};
}

for (const call of functions.flatMap((f) => f.slowest ?? [])) Object.assign(call, unpackEnding(call.ending));

/** @param {PackedLane} packed @param {number} top @returns {Lane} */
function unpackLane(packed, top) {
  const lane = {name: packed.name, pid: packed.pid, top, height: 0, rows: []};
  const rowAt = (depth) => {
    while (lane.rows.length <= depth) {
      lane.rows.push({lane, top: top + LANE_PADDING + lane.rows.length * ROW, calls: [], blocks: [], index: 0});
    }
    return lane.rows[depth];
  };
  const numbers = packed.calls ?? [], open = [], goroutine = packed.goroutine ? ` g${packed.goroutine}` : '';
  for (let i = 0, start = 0; i < numbers.length; i += 9) {
    const [gap, duration, depth, name, ending, stack, self, comm, tid] = numbers.slice(i, i + 9);
    const end = (start += gap) + duration;
    while (open.length && (open.at(-1).end <= start || open.at(-1).end < end)) open.pop();
    // A call whose start was not recorded does not count in the depth of those inside it, and spans can overlap.
    let level = Math.max(depth, open.length);
    while (level < MAX_ROWS && rowAt(level).calls.at(-1)?.end > start) level++;
    const row = rowAt(level), thread = `${names[comm] && `${names[comm]}/`}${tid || packed.pid}${goroutine}`;
    const call = {
      start, end, name, ...unpackEnding(ending), stack, self, thread, pid: packed.pid,
      values: packed.values[i / 9], parent: open.at(-1) ?? null, row, index: row.calls.length,
    };
    row.calls.push(call);
    if (!packed.spans) open.push(call);
  }
  const blocks = packed.blocks ?? [], width = data.timeline.blockWidth;
  for (let i = 0; i < blocks.length; i += 5) {
    const [depth, place, count, busy, name] = blocks.slice(i, i + 5);
    rowAt(depth).blocks.push({start: place * width, end: (place + 1) * width, count, busy, name});
  }
  lane.height = lane.rows.length * ROW + 2 * LANE_PADDING;
  return lane;
}

/** @type {Lane[]} */
const lanes = [];
let lanesHeight = 0;
for (const packed of data.timeline.lanes ?? []) {
  lanes.push(unpackLane(packed, lanesHeight));
  lanesHeight += lanes.at(-1).height;
}
const rows = lanes.flatMap((lane) => lane.rows);
rows.forEach((row, index) => { row.index = index; });

/** Returns the time from the first event to the last, with a margin. */
function busyRange() {
  let from = Infinity, to = -Infinity;
  for (const row of rows) {
    for (const list of [row.calls, row.blocks]) {
      if (list.length) [from, to] = [Math.min(from, list[0].start), Math.max(to, list.at(-1).end)];
    }
  }
  if (from > to) [from, to] = [0, data.duration];
  const margin = Math.max(to - from, 1000) / 100;
  return {from: from - margin, to: to + margin};
}

/** Returns the call or block that is nearest to a time.
 * @template {Call|Block} T @param {T[]} list @param {number} time @returns {T|undefined} */
function nearest(list, time) {
  const i = firstWhere(list.length, (j) => list[j].end >= time);
  const before = list[i - 1], after = list[i];
  return !after || before && time - before.end < after.start - time ? before : after;
}

/** @param {Call|Block} item @param {number} time */
function distance(item, time) {
  return Math.max(0, item.start - time, time - item.end);
}
