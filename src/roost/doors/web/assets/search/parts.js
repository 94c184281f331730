// What the pages and the palette share when they search what was said.

import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { input } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";

const TYPING_MS = 200;

/** Gives a function that calls `act` once it has not been called for a moment. */
export function afterTyping(act) {
  let timer;
  return (...given) => {
    clearTimeout(timer);
    timer = setTimeout(() => act(...given), TYPING_MS);
  };
}

export function searchBox(label, value, onchange, signal) {
  const oninput = afterTyping((event) => signal.aborted || onchange(event));
  return h("label.search-box", icon("search"), input("search", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, value, oninput }));
}

/** The server counts in code points, and a string's own indexes do not. */
const between = (text, start, end) => [...text].slice(start, end).join("");

/** A match's excerpt, with the words marked. */
export function excerpt(match) {
  if (!match) return null;
  const { excerpt: text, spans } = match;
  const parts = spans.map(([start, end], index) => [between(text, spans[index - 1]?.[1] ?? 0, start), h("mark", between(text, start, end))]);
  return h("span.excerpt", parts, between(text, spans.at(-1)?.[1] ?? 0));
}

/** The address of a session, which opens at the match if there is one. */
export function atMatch(sessionId, match) {
  const words = match?.spans.map((span) => between(match.excerpt, ...span)) ?? [];
  return withQuery(href`/sessions/${sessionId}`, match?.entryId ? { at: match.entryId, mark: [...new Set(words)].join(" ") } : {});
}
