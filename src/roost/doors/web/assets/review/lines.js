// The lines of one file's diff, with the comments among them.

import { fill, h, literal } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { report, whileBusy } from "../lib/ui.js";
import { code } from "./code.js";
import { commentBox } from "./comment.js";
import { locate, newComment, position } from "./draft.js";
import { inGroups } from "./lazy.js";
import { parseLines } from "./patch.js";

export const LINE_PIXELS = 20;
const ROWS_AT_ONCE = 100;
const UNFOLDED_LINES = 20;
const KINDS = { "+": "added", "-": "removed", " ": "kept" };

export class Lines {
  element = h("div.lines", { role: "group", tabindex: 0 });
  #file;
  #viewer;
  #lines;
  #whole;
  #isSplit;
  /** By line: the part that holds it, its element once that is drawn, and its comments. */
  #parts = new Map();
  #cells = new Map();
  #threads = new Map();
  #lineOf = new WeakMap();
  /** The selection runs from the anchor to the cursor. */
  #anchor = null;
  #cursor = null;
  #selected = new Set();

  /** `viewer` is {lazy, draft, canComment, isSplit, loadWhole(file)}. `top` takes the comments that are on no line. */
  constructor(file, viewer, top) {
    [this.#file, this.#viewer, this.#lines] = [file, viewer, parseLines(file)];
    this.#isSplit = viewer.isSplit && file.status !== "added" && file.status !== "deleted";
    const digits = String(Math.max(999, ...this.#lines.slice(-2).flatMap((line) => [line.old ?? 0, line.new ?? 0]))).length;
    this.element.style.setProperty("--digits", digits);
    this.element.ariaLabel = `Lines of ${file.path}`;
    for (const comment of viewer.commentsOn(file)) this.#place(comment, top);
    fill(this.element, this.#draw(this.#lines));
    this.element.addEventListener("keydown", (event) => this.#onKey(event));
    this.element.addEventListener("focusout", () => this.#selected.size && this.#mark([]));
    this.#listenToPointer();
  }

  /** Moves the cursor to the start of the next or the last change. Gives whether there is one. */
  toChange(step, isFromCursor) {
    const starts = this.#lines.filter((line, index) => line.change && line.change !== this.#lines[index - 1]?.change);
    const here = isFromCursor && this.#cursor ? this.#lines.indexOf(this.#cursor) : step * -Infinity;
    const line = (step > 0 ? starts : starts.toReversed()).find((start) => (this.#lines.indexOf(start) - here) * step > 0);
    if (line) this.#select(line, false).scrollIntoView({ block: "center" });
    return Boolean(line);
  }

  #place(comment, top) {
    const lines = locate(comment, this.#lines);
    if (!lines) return top.append(commentBox(comment, this.#viewer.draft, { isAdrift: true, onDone: () => this.element.focus({ preventScroll: true }) }));
    const now = position(lines);
    if (now.first !== comment.first) this.#viewer.draft.put(Object.assign(comment, now));
    this.#addBox(comment, lines);
  }

  #addBox(comment, lines) {
    const last = lines.at(-1);
    const box = commentBox(comment, this.#viewer.draft, { onDone: () => this.#select(last, false) });
    box.addEventListener("focusin", () => this.#mark(lines));
    if (!this.#threads.has(last)) this.#threads.set(last, h("div.thread"));
    const cell = this.#cells.get(last);
    (cell?.closest(".sides") ?? cell)?.after(this.#threads.get(last));
    return this.#threads.get(last).appendChild(box);
  }

  #comment() {
    const lines = this.#range();
    if (this.#viewer.canComment) this.#addBox(newComment(this.#file.path, lines), lines).edit();
  }

  #draw(lines) {
    const rows = this.#isSplit ? sideBySide(lines) : lines.map((line) => [line]);
    return inGroups(rows, ROWS_AT_ONCE).map((group) => {
      const part = this.#viewer.lazy.part(group.length * LINE_PIXELS, () => group.flatMap((row) => this.#row(row)));
      for (const line of group.flat()) this.#parts.set(line, part);
      return part;
    });
  }

  #row(lines) {
    if (lines[0]?.mark === "@") return [this.#gap(lines[0])];
    const threads = [...new Set(lines)].flatMap((line) => this.#threads.get(line) ?? []);
    if (!this.#isSplit) return [this.#cell(lines[0], ["old", "new"]), ...threads];
    return [h("div.sides", ["old", "new"].map((side, index) => (lines[index] ? this.#cell(lines[index], [side]) : h("div.no-line")))), ...threads];
  }

  #cell(line, sides) {
    const language = this.#file.path.split(/[./]/).at(-1);
    const cell = h(`div.line.${KINDS[line.mark]}`, { tabindex: -1, class: this.#selected.has(line) && "selected" },
      h("span.gutter", { "data-mark": line.mark }, sides.map((side) => h("span", { [`data-${side}`]: line[side] }))),
      code(line, language));
    this.#cells.set(line, cell);
    this.#lineOf.set(cell, line);
    return cell;
  }

  #gap(gap) {
    const element = h("div.gap");
    const unfolder = (label, symbol, count, isFromEnd) => {
      const onclick = () => whileBusy(element, () => this.#unfold(gap, element, count, isFromEnd)).catch(report);
      return h("button", { type: "button", "aria-label": label, title: label, onclick }, icon(symbol));
    };
    const [isFirst, isLast] = [gap.new === 1, gap === this.#lines.at(-1)];
    const buttons = gap.count <= UNFOLDED_LINES ? unfolder("Show these lines", "unfold", gap.count) : [
      !isFirst && unfolder("Show the lines below", "down", UNFOLDED_LINES),
      !isLast && unfolder("Show the lines above", "up", UNFOLDED_LINES, true),
    ];
    return fill(element, h("span.gutter", buttons), h("span", gap.count < Infinity ? plural(gap.count, "unchanged line") : "The rest is unchanged"), h("code.truncate", literal(gap.text.trimEnd())));
  }

  async #unfold(gap, element, most, isFromEnd) {
    this.#whole ??= parseLines(await this.#viewer.loadWhole(this.#file)).filter((line) => line.mark === " ");
    const hidden = this.#whole.filter((line) => line.new >= gap.new && line.new < gap.new + gap.count);
    const shown = isFromEnd ? hidden.slice(-most) : hidden.slice(0, most);
    const rest = { ...gap, count: hidden.length - shown.length, new: gap.new + (isFromEnd ? 0 : shown.length) };
    const lines = (isFromEnd ? [rest, ...shown] : [...shown, rest]).filter((line) => line.count !== 0);
    this.#lines.splice(this.#lines.indexOf(gap), 1, ...lines);
    const parts = this.#draw(lines);
    element.replaceWith(...parts);
    parts.forEach((part) => this.#viewer.lazy.draw(part));
    const buttons = [...(parts[0]?.querySelectorAll(".gap button") ?? [])];
    (buttons.at(isFromEnd ? -1 : 0) ?? this.element).focus({ preventScroll: true });
  }

  /** The selected lines, which never reach across lines that are not shown. */
  #range() {
    const [from, to] = [this.#anchor, this.#cursor].map((line) => this.#lines.indexOf(line));
    const lines = this.#lines.slice(Math.min(from, to), Math.max(from, to) + 1);
    const isGap = ({ mark }) => mark === "@";
    if (!lines.some(isGap)) return lines;
    return from < to ? lines.slice(0, lines.findIndex(isGap)) : lines.slice(lines.findLastIndex(isGap) + 1);
  }

  #select(line, isExtending) {
    [this.#anchor, this.#cursor] = [(isExtending && this.#anchor) || line, line];
    this.#viewer.lazy.draw(this.#parts.get(line));
    const cell = this.#cells.get(line);
    cell.focus({ preventScroll: true });
    this.#mark(this.#range());
    return cell;
  }

  #mark(lines) {
    for (const line of this.#selected) this.#cells.get(line)?.classList.remove("selected");
    for (const line of (this.#selected = new Set(lines))) this.#cells.get(line)?.classList.add("selected");
  }

  #onKey(event) {
    const isOnLine = this.#lineOf.has(event.target);
    if (!(isOnLine || event.target === this.element) || event.ctrlKey || event.metaKey || event.altKey) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (isOnLine && this.#lineOf.get(event.target) !== this.#cursor) this.#select(this.#lineOf.get(event.target), false);
    if (step) {
      const lines = this.#lines.filter(({ mark }) => mark !== "@");
      const line = isOnLine ? lines[lines.indexOf(this.#cursor) + step] : this.#cursor ?? lines[0];
      if (!line) return;
      this.#select(line, isOnLine && event.shiftKey).scrollIntoView({ block: "nearest" });
    } else if (isOnLine && event.key === "Enter") this.#comment();
    else return;
    event.preventDefault();
  }

  /** A press on a line's number starts a comment. Dragging, or Shift, makes it one on several lines. */
  #listenToPointer() {
    const lineAt = (event) => this.#lineOf.get(event.target.closest(".line"));
    const startsAt = (event) => this.#viewer.canComment && event.button === 0 && event.target.closest(".line > .gutter");
    this.element.addEventListener("mousedown", (event) => {
      if (!startsAt(event)) return;
      event.preventDefault();
      // An empty box makes way, so that a press and then one with Shift give one comment.
      for (const box of this.element.querySelectorAll(".comment textarea")) if (!box.value) box.closest(".comment").remove();
      this.#select(lineAt(event), event.shiftKey);
      const drag = new AbortController();
      this.element.addEventListener("mousemove", (moved) => lineAt(moved) && lineAt(moved) !== this.#cursor && this.#select(lineAt(moved), true), drag);
      addEventListener("mouseup", () => {
        drag.abort();
        this.#comment();
      }, drag);
    });
  }
}

/** Rows of [old line, new line]. A removed line stands beside the one that was added in its place. */
function sideBySide(lines) {
  return lines.flatMap((line) => {
    if (!line.change) return [[line, line]];
    const { removed, added } = line.change;
    if (line.mark === "-") return [[line, added[line.place]]];
    return line.place < removed.length ? [] : [[undefined, line]];
  });
}
