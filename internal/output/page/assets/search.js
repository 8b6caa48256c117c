// The search box: what it found, and Enter to go there.

/** The search text, in lower case. */
let query = '';

/** @param {string} text */
function matches(text) {
  return text.toLowerCase().includes(query);
}

/** The files of each name. @type {Map<string, string>} */
const placesOf = new Map();
for (const f of functions) placesOf.set(f.name, `${placesOf.get(f.name) ?? ''}\n${f.file}\n${f.place}`);

/** A function matches by its name or its file. @param {string} name */
function functionMatches(name) {
  return matches(name) || matches(placesOf.get(name) ?? '');
}

class Search {
  /** @param {Timeline} timeline @param {() => void} redraw */
  constructor(timeline, redraw) {
    Object.assign(this, {timeline, box: byID('search'), calls: [], functions: [], at: -1});
    this.box.oninput = () => {
      query = this.box.value.trim().toLowerCase();
      redraw();
      this.find();
    };
    this.box.onkeydown = (event) => {
      if (event.key === 'Enter') this.next(event.shiftKey ? -1 : 1);
    };
    document.addEventListener('keydown', (event) => {
      if (event.key !== '/' || event.target === this.box) return;
      event.preventDefault();
      this.box.focus();
    });
  }

  /** @param {string} text */
  enter(text) {
    this.box.value = text;
    this.box.oninput();
    this.box.focus();
  }

  find() {
    const threads = query ? lanes.filter((lane) => matches(lane.name)) : [];
    this.functions = query ? functions.filter((f) => matches(functionText(f))) : [];
    this.calls = query ? rows.flatMap((row) => row.calls.filter((call) => this.timeline.painter.isLit(call))) : [];
    this.calls.sort((a, b) => a.start - b.start);
    this.at = -1;
    const found = [[this.functions, 'function'], [threads, 'thread']].filter(([list]) => list.length).map(([list, noun]) => plural(list.length, noun));
    if (this.calls.length) found.push(`${formatCount(this.calls.length)} on the timeline. Enter goes to the next`);
    else if (this.functions.some((f) => f.slowest)) found.push('too short to be drawn. Enter shows the slowest call');
    else if (found.length) found.push('not drawn one by one');
    else if (grids.some((grid) => grid.rows?.some((row) => matches(gridText(row))))) found.push('Only in the tables at the top');
    else if (names.some(matches)) found.push('Only in stacks: see the flame graph');
    else if (data.mappings.some((m) => matches(m.path))) found.push('Only among the mappings');
    byID('found').textContent = query && (found.join(', ') || 'No function, file or thread has this in its name');
  }

  /** @param {number} step */
  next(step) {
    const slow = this.functions.find((f) => f.slowest), n = this.calls.length;
    if (n) {
      this.at = this.at < 0 && step < 0 ? n - 1 : (this.at + step + n) % n;
      this.timeline.goTo(this.calls[this.at]);
    } else if (slow) {
      this.timeline.reveal(slow.name, slow.slowest[0]);
      this.box.focus();
    }
  }
}
