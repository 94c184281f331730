// A message that is not sent yet. Its text outlasts a reload, and its files a change of view.

const MAX_FILES = 20;
const MAX_FILE_BYTES = 10 * 2 ** 20;
// Base64 adds a third, and a request has 32 MiB at most.
const MAX_BYTES = 22 * 2 ** 20;

const drafts = new Map();

class Draft {
  files = [];
  #key = null;
  #place;

  constructor(name) {
    this.#place = `roost.draft:${name}`;
  }

  get text() {
    return sessionStorage.getItem(this.#place) ?? "";
  }

  /** The same until the draft changes, so that sending again after an outage makes one run. */
  get key() {
    return (this.#key ??= crypto.getRandomValues(new Uint32Array(4)).join("-"));
  }

  change(text, files = this.files) {
    sessionStorage.setItem(this.#place, text);
    [this.files, this.#key] = [files, null];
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
    const typeOf = ({ type }) => (/^image\/(png|jpeg|gif|webp)$|\/pdf$/.test(type) ? type : "text/plain");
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
