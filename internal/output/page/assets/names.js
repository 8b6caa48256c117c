// Long names, shortened for display only.

/** Empties the innermost template arguments, level by level, until a name fits.
 * @param {string} name @param {number} letters */
function fold(name, letters) {
  const parts = name.length > letters ? name.split(/(operator[<>=-]+|->|[<>])/) : [name];
  for (let level = 4; level >= 0 && name.length > letters; level--) {
    let depth = 0;
    name = parts.map((part, i) => {
      if (part === '<' && (i > 1 || parts[0])) return depth++ < level ? '<' : depth === level + 1 ? '<…' : '';
      if (part === '>' && depth) return --depth <= level ? '>' : '';
      return depth <= level ? part : '';
    }).join('');
  }
  return name;
}

/** Keeps the end of a name, which has the method. @param {string} name @param {number} letters */
function fit(name, letters) {
  name = fold(name, letters);
  if (name.length <= letters) return name;
  const scope = name.lastIndexOf('::'), method = name.slice(scope + 2);
  if (scope < 0) return `${name.slice(0, Math.ceil((letters - 1) / 2))}…${name.slice(name.length - Math.floor((letters - 1) / 2))}`;
  return method.length < letters ? `${name.slice(0, letters - method.length - 1)}…${method}` : fit(method, letters);
}

/** Shows a name so that its start is what gives way in a narrow place. @param {string} name */
function nameSpans(name) {
  const shown = fold(name, 90), scope = Math.max(0, shown.endsWith('>') && !/operator[>-]+$/.test(shown) ? scopeOutsideBrackets(shown) : shown.lastIndexOf('::'));
  return [scope > 0 && make('span.scope', shown.slice(0, scope)), make('span.method', shown.slice(scope))];
}

/** @param {string} name */
function scopeOutsideBrackets(name) {
  for (let i = name.length - 1, depth = 0; i > 0; i--) {
    depth += (name[i] === '>') - (name[i] === '<');
    if (depth <= 0 && name.startsWith('::', i)) return i;
  }
  return 0;
}
