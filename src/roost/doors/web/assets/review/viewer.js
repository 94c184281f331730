// A diff to read and comment on. The review screen and a workflow's approval both show it.

import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { dialog } from "../lib/forms.js";
import { keptInBrowser } from "../lib/kept.js";
import { button } from "../lib/ui.js";
import { counts, FileView } from "./file.js";
import { Lazy } from "./lazy.js";
import { FileList } from "./list.js";

// Up to this many lines are drawn at once. Each file counts as some more.
const EAGER_LINES = 1500;
const FILE_LINES = 15;
const KEYS = [
  ["J K", "Go to the next or the last file"],
  ["N P", "Go to the next or the last change"],
  ["↑ ↓", "Move from line to line. Shift selects several"],
  ["Enter", "Comment on the selected lines"],
  ["Ctrl-Enter Esc", "Add the comment to the review"],
  ["V", "Mark the file as viewed"],
  ["X", "Fold or unfold the file"],
  ["F", "Find a file"],
];

export class Viewer {
  scroller = h("div.review-scroll", { tabindex: -1 });
  #column = h("div.files");
  #progress = h("span.muted.progress");
  #views = [];
  #current = 0;
  #pickedAt = null;
  #files;
  #list;
  #listButton;
  #lastKey;
  #kept;

  /** `loadWhole(file)` gives that file with all its unchanged lines. `above` scrolls away with the files. */
  constructor(files, { draft, canComment, loadWhole, above }) {
    Object.assign(this, { draft, canComment, loadWhole });
    this.#files = files;
    this.lazy = new Lazy(this.scroller, files.reduce((sum, { size }) => sum + size + FILE_LINES, 0) <= EAGER_LINES);
    this.#readDraft();
    this.#list = new FileList(files, this, (file) => this.#show(files.indexOf(file)));
    const onkeydown = (event) => this.#onKey(event);
    this.element = h("div.viewer-frame",
      h("div.viewer", { class: canComment && "can-comment", onkeydown }, this.#toolbar(), this.#list.element, fill(this.scroller, above, this.#column)));
    this.#drawFiles();
    this.#list.setCurrent(files[0]);
    this.scroller.addEventListener("scroll", () => this.scroller.scrollTop !== this.#pickedAt && this.#setCurrent(this.#topFile()));
    this.#column.addEventListener("focusin", ({ target }) => this.#setCurrent(this.#views.findIndex(({ element }) => element.contains(target))));
    draft.addEventListener("change", () => this.#readDraft());
    draft.addEventListener("drop", ({ detail }) => detail.forEach((id) => this.#column.querySelector(`[data-comment="${id}"]`)?.remove()));
    new ResizeObserver(() => this.#wantsSplit() !== this.isSplit && this.element.isConnected && this.#drawFiles()).observe(this.element);
  }

  isViewed = ({ path, version }) => this.#kept.viewed.get(path) === version;

  commentsOn = ({ path }) => this.#kept.comments.get(path) ?? [];

  #readDraft() {
    const { viewed, comments } = this.draft.read();
    this.#kept = { viewed: new Map(viewed), comments: Map.groupBy(comments, ({ path }) => path) };
    const done = this.#files.filter(this.isViewed).length;
    fill(this.#progress, h("progress", { value: done / this.#files.length, "aria-hidden": "true" }), `${done.toLocaleString("en")} of ${this.#files.length.toLocaleString("en")} viewed`);
    this.#list?.update();
  }

  #wantsSplit() {
    return keptInBrowser.get("split") === "true" && this.element.clientWidth > 900;
  }

  #drawFiles() {
    const current = this.#current;
    this.isSplit = this.#wantsSplit();
    this.#views = this.#files.map((file) => new FileView(file, this));
    this.#column.replaceChildren();
    for (const { element } of this.#views) this.#column.append(element);
    if (current) this.#show(current);
  }

  #toolbar() {
    const total = (name) => this.#files.reduce((sum, file) => sum + file[name], 0);
    const toggleSplit = () => {
      split.ariaPressed = String(split.ariaPressed !== "true");
      keptInBrowser.set("split", split.ariaPressed);
      this.#drawFiles();
    };
    const split = button("Side by side", { icon: "columns", kind: "ghost small split", "aria-pressed": keptInBrowser.get("split") ?? "false", onclick: toggleSplit });
    this.#listButton = button(plural(this.#files.length, "file"), { icon: "menu", kind: "small list-button", "aria-expanded": "false", onclick: () => this.#openList() });
    return h("div.viewer-bar",
      this.#listButton, h("b.file-count", plural(this.#files.length, "file")), counts({ added: total("added"), removed: total("removed") }),
      h("span.spacer"), this.#progress, split,
      button("Keys", { icon: "keyboard", kind: "ghost small wide", bare: true, onclick: showKeys }));
  }

  /** In a narrow viewer the list takes the place of the files, until one is picked. */
  #openList(isOpen = this.#listButton.ariaExpanded !== "true") {
    this.#listButton.ariaExpanded = String(isOpen);
    this.element.firstChild.classList.toggle("listing", isOpen);
  }

  #show(index) {
    if (!this.#views[index]) return;
    this.#openList(false);
    this.#views[index].show();
    // The last files cannot reach the top of the view, and stay current all the same.
    this.#pickedAt = this.scroller.scrollTop;
    this.#setCurrent(index);
  }

  #setCurrent(index) {
    if (index >= 0) this.#list.setCurrent(this.#files[(this.#current = index)]);
  }

  /** The file that has the keyboard's focus if that is in view, or else the one at the top. */
  #topFile() {
    const view = this.scroller.getBoundingClientRect();
    const focus = document.activeElement.getBoundingClientRect();
    if (this.#views[this.#current].element.contains(document.activeElement) && focus.bottom > view.top && focus.top < view.bottom) return this.#current;
    let [low, high] = [0, this.#views.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#views[middle].element.getBoundingClientRect().bottom > view.top + 24) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  #toChange(step) {
    for (let index = this.#current; this.#views[index]; index += step) {
      const view = this.#views[index];
      if (view.toChange(step, view.element.contains(document.activeElement))) return;
    }
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("textarea, input:not([type=checkbox])")) return;
    // G and a letter go to another page.
    const isTaken = this.#lastKey === "g";
    this.#lastKey = event.key;
    const view = this.#views[this.#current];
    const find = () => {
      this.#openList(true);
      this.#list.filter.select();
    };
    const act = !isTaken && {
      j: () => this.#show(this.#current + 1), k: () => this.#show(this.#current - 1),
      n: () => this.#toChange(1), p: () => this.#toChange(-1),
      v: () => view.markViewed(), x: () => view.fold(), f: find, "?": showKeys,
    }[event.key];
    if (!act) return;
    event.preventDefault();
    this.lazy.draw(view.element);
    act();
  }
}

function showKeys() {
  dialog("Keys", h("dl.keys", KEYS.map(([keys, what]) => [h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", what)])));
}
