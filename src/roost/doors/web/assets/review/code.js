// The text of one line of a diff: its colours, its changed words, and whatever would not be seen.

import { fill, h, literal } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { tokens } from "../transcript/highlight.js";
import { changedRanges } from "./words.js";

const SHOWN_CHARACTERS = 600;
const MORE_CHARACTERS = 50_000;

export function code(line, language) {
  const element = h("code");
  const text = line.text.replace(/\r$/, "");
  const ranges = changedRanges(line);
  const draw = (limit) => {
    const rest = text.length - limit;
    const more = () => {
      element.parentElement.focus({ preventScroll: true });
      draw(limit + MORE_CHARACTERS);
    };
    return fill(element,
      pieces(text.slice(0, limit), language, ranges),
      rest > 0 && h("button.line-note", { type: "button", onclick: more }, `${plural(rest, "more character")}`),
      text !== line.text && h("span.line-note.quiet", { title: "It ends with a carriage return" }, "CR"),
      line.lacksNewline && h("span.line-note", "No newline at the end"));
  };
  return draw(SHOWN_CHARACTERS);
}

/** Cuts the text wherever a colour or a change starts or ends. */
function pieces(text, language, ranges) {
  const parts = [];
  let [at, next] = [0, 0];
  for (let [rest, kind] of tokens(text, language) ?? [[text, false]]) {
    while (rest) {
      while (ranges[next]?.[1] <= at) next++;
      const [start, end] = ranges[next] ?? [Infinity];
      const isChanged = start <= at;
      const part = rest.slice(0, (isChanged ? end : start) - at);
      const last = parts.at(-1);
      if (last?.kind === kind && last.isChanged === isChanged) last.text += part;
      else parts.push({ text: part, kind, isChanged });
      [at, rest] = [at + part.length, rest.slice(part.length)];
    }
  }
  return parts.map(({ text, kind, isChanged }) =>
    (kind || isChanged ? h(isChanged ? "mark" : "span", { class: kind && `token-${kind}` }, literal(text)) : literal(text)));
}
