// A review that is not sent yet: its comments, its note and the files that are viewed. It outlasts a reload.

import { keptInBrowser } from "../lib/kept.js";

const QUOTED_LINES = 12;
const QUOTED_CHARACTERS = 240;

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const quoted = ({ mark, text }) => mark + (text.length > QUOTED_CHARACTERS ? `${text.slice(0, QUOTED_CHARACTERS).toWellFormed()}…` : text);

/** Says "change". It reads the browser's storage each time, so two tabs never undo each other's comments. */
export class Draft extends EventTarget {
  #name;

  constructor(sessionId) {
    super();
    this.#name = `review:${sessionId}`;
  }

  /** {comments, note, viewed, key}. `key` is the same until the draft changes, so that sending it twice makes one run. */
  read() {
    return { comments: [], note: "", viewed: [], ...JSON.parse(keptInBrowser.get(this.#name) ?? "{}") };
  }

  /** Keeps a comment. One with no text is removed. */
  put(comment) {
    const comments = this.read().comments.filter(({ id }) => id !== comment.id);
    this.#write({ comments: comment.text.trim() ? [...comments, comment] : comments });
  }

  setNote(note) {
    this.#write({ note });
  }

  setViewed({ path, version }, isViewed) {
    const others = this.read().viewed.filter(([other]) => other !== path);
    this.#write({ viewed: isViewed ? [...others, [path, version]] : others });
  }

  /** Removes comments that were sent or deleted elsewhere than in their own boxes. Says "drop", with their ids. */
  drop(comments) {
    const ids = comments.map(({ id }) => id);
    this.#write({ comments: this.read().comments.filter(({ id }) => !ids.includes(id)) });
    this.dispatchEvent(new CustomEvent("drop", { detail: ids }));
  }

  #write(changes) {
    keptInBrowser.set(this.#name, JSON.stringify({ ...this.read(), ...changes, key: newId() }));
    this.dispatchEvent(new Event("change"));
  }
}

/** A comment on these lines, or with none on the whole file. */
export function newComment(path, lines) {
  return { id: newId(), path, text: "", quote: lines.slice(0, QUOTED_LINES).map(quoted), ...position(lines) };
}

/** {count, side, first, last}. The numbers are the new file's, unless all the lines were removed. */
export function position(lines) {
  const side = lines.some((line) => line.new) ? "new" : "old";
  const numbers = lines.map((line) => line[side]).filter(Boolean);
  return { count: lines.length, side, first: numbers[0], last: numbers.at(-1) };
}

/** The lines that a comment is on: where it was written, or the one place that they have moved to. Otherwise null. */
export function locate({ quote, count, side, first }, lines) {
  if (!count) return null;
  const places = [];
  lines.forEach((_, start) => {
    if (quote.every((text, offset) => lines[start + offset] && quoted(lines[start + offset]) === text)) places.push(start);
  });
  const at = (start) => lines.slice(start, start + count).filter(({ mark }) => mark !== "@");
  const start = places.find((place) => at(place).find((line) => line[side])?.[side] === first) ?? (places.length === 1 ? places[0] : null);
  return start === null ? null : at(start);
}

/** "line 3", "removed lines 3–5" or "the whole file". */
export function where({ count, side, first, last }) {
  if (!count) return "the whole file";
  return `${side === "old" ? "removed " : ""}${first === last ? `line ${first}` : `lines ${first}–${last}`}`;
}

export const inOrder = (comments) => comments.toSorted((a, b) => a.path.localeCompare(b.path) || (a.first ?? 0) - (b.first ?? 0));

/** The one message that the agent gets. */
export function asMessage(note, comments) {
  const parts = inOrder(comments).map((comment) => {
    const rest = comment.count - comment.quote.length;
    const quote = [...comment.quote, ...(rest > 0 ? [`… and ${rest} more`] : [])].map((line) => `> ${line}`);
    return [`${comment.path}, ${where(comment)}:`, ...quote, comment.text.trim()].join("\n");
  });
  return ["I reviewed your changes. Please address this.", note.trim(), ...parts].filter(Boolean).join("\n\n");
}
