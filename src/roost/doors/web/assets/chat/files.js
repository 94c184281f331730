// A file as a chip, before it is sent and after. An image shows itself, and a press opens a file.

import { path, request, save } from "../lib/api.js";
import { fill, h, literal } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { dialog } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { unlessExpected } from "../lib/live.js";
import { button, codeBlock, report, whileBusy } from "../lib/ui.js";

// These are the images that models read. None can hold a script, as SVG can.
export const IMAGE = /^image\/(png|jpeg|gif|webp)$/;
// How a message holds a file of text.
const ATTACHED = /^\n\nAttached file (.*):\n/;
const SHOWN_BYTES = 100_000;

/** What is sent when there are files and no words. */
export const wordsFor = (files) => `Attached: ${files.map(({ name }) => name).join(", ")}`;

/** Splits a logged message into its words and its files, each as `fileChip` takes it. */
export function partsOf({ content }, runId) {
  const [words, files] = [[], []];
  for (const [index, block] of content.entries()) {
    const [heading, name] = (index > 0 && block.text?.match(ATTACHED)) || [];
    if (heading) files.push(held(new File([block.text.slice(heading.length)], name)));
    else if (block.type === "text") words.push(block.text);
    else if (block.type === "file") files.push(stored(block, runId));
  }
  const text = words.join("\n\n");
  return { text: files.length && text === wordsFor(files) ? "" : text, files };
}

/** A file whose bytes the page has. */
export const held = (file) => ({ name: file.name, type: file.type, size: file.size, read: async () => file });

/** A file that an agent gave beside its answer. */
export function given({ name, media_type: type, data }) {
  return held(new File([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], name, { type }));
}

/** The log has only its hash, and the server gives back only images. */
function stored({ name, media_type: type, sha256 }, runId) {
  let blob;
  const read = async () => (blob ??= await (await request("GET", path`images/${runId}/${sha256}`)).blob());
  return { name: name || "Attachment", type, read: IMAGE.test(type) && read };
}

/** `read` gives its bytes, if they can be had. `after` goes at the chip's end. */
export function fileChip({ name, type, size, read }, after) {
  const symbol = h("span.chip-symbol", icon("file"));
  const label = [symbol, h("span.truncate", literal(name)), size != null && h("small", bytes(size))];
  const onclick = () => whileBusy(opener, async () => open(name, await read())).catch(report);
  const opener = read ? h("button", { type: "button", title: `Open ${name}`, onclick }, label) : h("span", { title: name }, label);
  const chip = h("span.chip", { class: IMAGE.test(type) && "pictured" }, opener, after);
  if (IMAGE.test(type)) {
    const preview = (blob) => picture(blob, "").then((image) => image && fill(symbol, image));
    whenInView(chip, () => read().then(preview, unlessExpected));
  }
  return chip;
}

async function open(name, blob) {
  const content = (IMAGE.test(blob.type) ? await picture(blob, name) : await excerpt(blob)) ?? h("p.muted", "This file has no preview.");
  dialog({ title: name, wide: true }, h("div.file-view", content),
    h("div.form-actions", button("Download", { icon: "download", onclick: () => save(blob, name) })));
}

/** Gives null for bytes that are no image. */
async function picture(blob, alt) {
  const image = h("img", { alt, src: URL.createObjectURL(blob) });
  return image.decode().then(() => image, () => null).finally(() => URL.revokeObjectURL(image.src));
}

async function excerpt(blob) {
  const text = await blob.slice(0, SHOWN_BYTES).text();
  if (text.includes("\0") || blob.type === "application/pdf") return null;
  return codeBlock(text, blob.size > SHOWN_BYTES && `The first ${bytes(SHOWN_BYTES)} of ${bytes(blob.size)}`);
}

function whenInView(element, act) {
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    act();
  });
  observer.observe(element);
}
