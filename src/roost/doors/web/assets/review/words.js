// Finds the words that differ between a removed line and the line that took its place.

const WORDS = /[\p{L}\p{M}\p{N}_]+|\s+|./gsu;
const MAX_CHARACTERS = 20_000;
const MAX_CELLS = 40_000;
const MAX_PAIRS = 100;
const LEAST_ALIKE = 0.45;

/** By change: the ranges of each of its lines. */
const found = new WeakMap();

/** The [start, end] ranges of a line's text that changed. A line that is like no other has none. */
export function changedRanges(line) {
  if (!line.change) return [];
  const { removed, added } = line.change;
  if (removed.length * added.length > MAX_PAIRS) {
    const [before, after] = [removed[line.place], added[line.place]];
    const result = before && after && compare(before.text, after.text);
    return result?.ranges[line === before ? 0 : 1] ?? [];
  }
  if (!found.has(line.change)) found.set(line.change, pairUp(removed, added));
  return found.get(line.change).get(line) ?? [];
}

/** Pairs the two lines that are most alike, and then does the same above and below them. */
function pairUp(removed, added) {
  const pairs = removed.flatMap((before) => added.map((after) => ({ before, after, ...compare(before.text, after.text) })));
  const [ranges, taken] = [new Map(), []];
  for (const pair of pairs.filter(({ likeness }) => likeness).sort((a, b) => b.likeness - a.likeness)) {
    if (!taken.every(({ before, after }) => (before.place - pair.before.place) * (after.place - pair.after.place) > 0)) continue;
    taken.push(pair);
    ranges.set(pair.before, pair.ranges[0]).set(pair.after, pair.ranges[1]);
  }
  return ranges;
}

/** Gives {likeness, ranges} with the ranges of each text, or null when they have too little in common. */
function compare(before, after) {
  if (before.length + after.length > MAX_CHARACTERS) return null;
  const sides = [before, after].map((text) => text.match(WORDS) ?? []);
  const kept = common(...sides);
  const weight = (words) => words.join("").replace(/\s/g, "").length;
  const whole = weight(sides[0]) + weight(sides[1]);
  const likeness = whole ? (2 * weight(sides[0].filter((_, index) => kept[0].has(index)))) / whole : 1;
  return likeness < LEAST_ALIKE ? null : { likeness, ranges: sides.map((words, side) => rangesOf(words, kept[side])) };
}

/** The indexes, in each list, of a longest sequence that both have. Of very long lists it takes only the ends. */
function common(a, b) {
  const kept = [new Set(), new Set()];
  const keep = (i, j) => [i, j].forEach((index, side) => kept[side].add(index));
  let [start, aEnd, bEnd] = [0, a.length, b.length];
  while (start < aEnd && start < bEnd && a[start] === b[start]) keep(start, start++);
  while (start < aEnd && start < bEnd && a[aEnd - 1] === b[bEnd - 1]) keep(--aEnd, --bEnd);
  const [rows, columns] = [aEnd - start, bEnd - start];
  if (rows * columns > MAX_CELLS) return kept;
  const longest = Array.from({ length: rows + 1 }, () => new Uint16Array(columns + 1));
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1; j >= 0; j--) {
      longest[i][j] = a[start + i] === b[start + j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  for (let [i, j] = [0, 0]; i < rows && j < columns;) {
    if (a[start + i] === b[start + j]) keep(start + i++, start + j++);
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return kept;
}

/** One space between two changed words joins them. */
function rangesOf(words, kept) {
  const ranges = [];
  let at = 0;
  words.forEach((word, index) => {
    const last = ranges.at(-1);
    if (!kept.has(index)) {
      if (last?.[1] === at || (last?.[1] === at - 1 && words[index - 1] === " ")) last[1] = at + word.length;
      else ranges.push([at, at + word.length]);
    }
    at += word.length;
  });
  return ranges;
}
