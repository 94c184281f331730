// A message that is not sent yet. Its text outlasts a reload, and its files a change of view.

import { keptInTab } from "../lib/kept.js";
import { IMAGE } from "./files.js";

const MAX_FILES = 20;
const MAX_FILE_BYTES = 10 * 2 ** 20;
// Base64 adds a third, and a request has 32 MiB at most.
const MAX_BYTES = 22 * 2 ** 20;
const MAX_CHARACTERS = 1_000_000;

const drafts = new Map();
const place = (name) => `draft:${name}`;

class Draft {
  files = [];
  #key = null;
  #name;

  constructor(name) {
    this.#name = name;
    this.text = keptInTab.get(place(name)) ?? "";
  }

  /** The same until the draft changes, so that sending again after an outage makes one run. */
  get key() {
    return (this.#key ??= crypto.getRandomValues(new Uint32Array(4)).join("-"));
  }

  change(text, files = this.files) {
    [this.text, this.files, this.#key] = [text, files, null];
    if (text && text.length <= MAX_CHARACTERS) keptInTab.set(place(this.#name), text);
    else keptInTab.remove(place(this.#name));
  }

  /** Becomes another session's draft, unless that has one. Typing can go on meanwhile. */
  moveTo(name) {
    if (draftOf(name).text) return;
    keptInTab.remove(place(this.#name));
    drafts.delete(this.#name);
    drafts.set((this.#name = name), this);
    this.change(this.text);
  }

  attach(added) {
    const files = [...this.files, ...added];
    const large = files.find(({ size }) => size > MAX_FILE_BYTES);
    if (large) throw new Error(`${large.name} is larger than 10 MiB, so it was not attached.`);
    if (files.length > MAX_FILES || files.reduce((sum, { size }) => sum + size, 0) > MAX_BYTES) {
      throw new Error(`A message takes ${MAX_FILES} files and 22 MiB at most, so these were not attached.`);
    }
    this.change(this.text, files);
  }

  attachments() {
    // A browser takes source code for all sorts of things, such as .ts for video.
    const typeOf = ({ type }) => (IMAGE.test(type) || type === "application/pdf" ? type : "text/plain");
    return Promise.all(this.files.map(async (file) => ({ name: file.name, mediaType: typeOf(file), data: await base64(file) })));
  }
}

export function draftOf(name) {
  if (!drafts.has(name)) drafts.set(name, new Draft(name));
  return drafts.get(name);
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
