// The list of a diff's files, by folder.

import { fill, h, literal } from "../lib/dom.js";
import { input } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { counts, statusLetter } from "./file.js";
import { inGroups, Lazy } from "./lazy.js";
import { folderOf } from "./patch.js";

const ROW_PIXELS = 28;
const ROWS_AT_ONCE = 50;

export class FileList {
  #scroller = h("div.file-rows");
  #lazy = new Lazy(this.#scroller, false);
  #rows = new Map();
  #parts = new Map();
  #files;
  #viewer;
  #current;
  #onPick;

  constructor(files, viewer, onPick) {
    [this.#files, this.#viewer, this.#onPick] = [files, viewer, onPick];
    const onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      if (this.#matches().length) onPick(this.#matches()[0]);
    };
    this.filter = input("filter", { type: "search", placeholder: "Find a file", "aria-label": "Find a file", oninput: () => this.#draw(), onkeydown });
    this.element = h("nav.file-list", { "aria-label": "Files" }, h("div.search-box", icon("search"), this.filter), this.#scroller);
    this.#draw();
  }

  /** Marks the file that is being read. */
  setCurrent(file) {
    if (file === this.#current) return;
    this.#rows.get(this.#current)?.removeAttribute("aria-current");
    this.#current = file;
    this.#lazy.draw(this.#parts.get(file));
    const row = this.#rows.get(file);
    if (!row) return;
    Object.assign(row, { ariaCurrent: "true" });
    // scrollIntoView would also move whatever holds the list.
    const [mine, all] = [row, this.#scroller].map((element) => element.getBoundingClientRect());
    if (mine.top < all.top || mine.bottom > all.bottom) this.#scroller.scrollBy(0, mine.top - all.top - all.height / 2);
  }

  /** Shows anew which files are viewed, and which have comments. */
  update() {
    for (const [file, row] of this.#rows) this.#mark(file, row);
  }

  #matches() {
    const words = this.filter.value.toLowerCase().split(/\s+/);
    return this.#files.filter(({ path }) => words.every((word) => path.toLowerCase().includes(word)));
  }

  #draw() {
    [this.#rows, this.#parts] = [new Map(), new Map()];
    const entries = this.#matches().flatMap((file, index, files) => {
      const folder = folderOf(file.path);
      return folder === folderOf(files[index - 1]?.path ?? "") ? [file] : [folder, file];
    });
    const parts = inGroups(entries, ROWS_AT_ONCE).map((group) => {
      const part = this.#lazy.part(group.length * ROW_PIXELS, () => group.map((entry) => (entry.path ? this.#row(entry) : folderRow(entry))));
      for (const entry of group) this.#parts.set(entry, part);
      return part;
    });
    fill(this.#scroller, parts.length ? parts : h("p.muted", "No file matches."));
    this.#lazy.draw(parts[0]);
  }

  #row(file) {
    const folder = folderOf(file.path);
    const attributes = { type: "button", title: file.path, class: folder && "nested", "aria-current": file === this.#current && "true", onclick: () => this.#onPick(file) };
    const row = h("button.file-row", attributes, statusLetter(file), h("span.truncate", literal(file.path.slice(folder.length))), h("span.marks"), counts(file));
    this.#rows.set(file, row);
    this.#mark(file, row);
    return row;
  }

  #mark(file, row) {
    const [isViewed, comments] = [this.#viewer.isViewed(file), this.#viewer.commentsOn(file).length];
    const state = `${isViewed} ${comments}`;
    if (row.dataset.state === state) return;
    row.dataset.state = state;
    row.classList.toggle("is-viewed", isViewed);
    fill(row.querySelector(".marks"),
      comments > 0 && h("span", { title: "Comments" }, icon("chat"), comments),
      isViewed && h("span", { role: "img", "aria-label": "viewed" }, icon("check")));
  }
}

const folderRow = (folder) => h("div.folder-row", { title: folder }, icon("folder"), h("span.truncate", h("bdi", literal(folder.slice(0, -1)))));
