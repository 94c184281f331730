// One file of a diff: its heading, and its lines unless it is folded.

import { fill, h, HIDDEN, literal } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { badge, button, copyButton } from "../lib/ui.js";
import { commentBox } from "./comment.js";
import { newComment } from "./draft.js";
import { LINE_PIXELS, Lines } from "./lines.js";

const HEADING_PIXELS = 54;
const MODES = { 100644: "Ordinary file", 100755: "Executable", 120000: "Symbolic link", 160000: "Submodule" };
const LETTERS = { added: ["A", "ok"], deleted: ["D", "danger"], modified: ["M", "warn"], renamed: ["R", "accent"] };

export class FileView {
  #viewer;
  #top = h("div.thread");
  #body = h("div.file-body");
  #folder;
  #viewed;
  #lines = null;

  /** `viewer` is as Lines takes it, and has `isViewed(file)`. */
  constructor(file, viewer) {
    [this.file, this.#viewer, this.isOpen] = [file, viewer, !viewer.isViewed(file)];
    const pixels = HEADING_PIXELS + (this.isOpen ? Math.max(file.size, 2) * LINE_PIXELS : 0);
    this.element = viewer.lazy.part(pixels, () => [this.#draw()]);
  }

  /** Brings it to the top of the view, with the keyboard's focus. */
  show() {
    this.#viewer.lazy.draw(this.element);
    this.element.scrollIntoView({ block: "start" });
    this.#folder.focus({ preventScroll: true });
  }

  toChange(step, isFromCursor) {
    if (!this.isOpen) return false;
    this.#viewer.lazy.draw(this.element);
    return this.#lines.toChange(step, isFromCursor);
  }

  fold(isOpen = !this.isOpen) {
    const hadFocus = this.#body.contains(document.activeElement);
    this.#setOpen(isOpen);
    if (hadFocus) this.#folder.focus({ preventScroll: true });
    // Folded from far down, it would leave the view somewhere among the later files.
    if (!isOpen) this.element.scrollIntoView({ block: "nearest" });
  }

  markViewed(isViewed = !this.#viewed.checked) {
    this.#viewer.draft.setViewed(this.file, (this.#viewed.checked = isViewed));
    this.fold(!isViewed);
  }

  #setOpen(isOpen) {
    [this.isOpen, this.#body.hidden, this.#folder.ariaExpanded] = [isOpen, !isOpen, String(isOpen)];
    if (!isOpen || this.#lines) return;
    this.#lines = new Lines(this.file, this.#viewer, this.#top);
    fill(this.#body, this.#top, this.file.body ? this.#lines.element : h("p.no-lines", whyNoLines(this.file)));
  }

  #commentOnFile() {
    this.#setOpen(true);
    const onDone = () => this.#folder.focus({ preventScroll: true });
    this.#top.appendChild(commentBox(newComment(this.file.path, []), this.#viewer.draft, { onDone })).edit();
  }

  #draw() {
    const { file } = this;
    this.#folder = h("button.file-name", { type: "button", onclick: () => this.fold() },
      icon("right"), statusLetter(file), h("code", file.oldPath && [h("span.faint", literal(file.oldPath), " → ")], literal(file.path)));
    this.#viewed = h("input", { type: "checkbox", checked: this.#viewer.isViewed(file), onchange: () => this.markViewed(this.#viewed.checked) });
    this.#setOpen(this.isOpen);
    return h("section.file", { "aria-label": file.path },
      h("header", this.#folder, h("div.file-badges", badges(file)), counts(file),
        h("span.wide", copyButton(file.path, "Copy the path")),
        this.#viewer.canComment && button("Comment on the file", { icon: "chat", kind: "ghost small", bare: true, onclick: () => this.#commentOnFile() }),
        h("label.viewed", this.#viewed, h("span", "Viewed"))),
      this.#body);
  }
}

export function statusLetter({ status }) {
  const [letter, tone] = LETTERS[status];
  return h("span.letter", { class: tone, role: "img", "aria-label": status, title: status }, letter);
}

export function counts({ added, removed }) {
  const figure = (number, sign, tone) => number > 0 && h("span", { class: tone }, sign + number.toLocaleString("en"));
  return h("span.counts", figure(added, "+", "ok"), figure(removed, "−", "danger"));
}

function badges({ oldMode, mode, body }) {
  const name = (number) => MODES[number] ?? number;
  const isNewMode = oldMode && mode && oldMode !== mode;
  const only = mode ?? oldMode;
  // A folded file, or the cut end of a long line, would not show them.
  const hasHidden = body.split("\n").some((line) => line[0] === "+" && HIDDEN.test(line.replace(/\r$/, "")));
  return [
    isNewMode ? badge(`${name(oldMode)} → ${name(mode).toLowerCase()}`, "warn") : only && only !== "100644" && badge(name(only)),
    hasHidden && badge("Hidden characters", "danger"),
  ];
}

function whyNoLines({ status, isBinary }) {
  if (isBinary) return `A binary file was ${status === "renamed" ? "renamed and modified" : status}. Its content is not shown.`;
  return { added: "An empty file was added.", deleted: "An empty file was deleted.", renamed: "It was renamed, and its content is the same.", modified: "Only its mode changed." }[status];
}
