// Markdown. The server parses it into a tree, and only the elements named here are built from that.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { sleep } from "../lib/live.js";
import { linked, outsideLink } from "../lib/text.js";
import { codeBlock } from "../lib/ui.js";
import { highlight } from "./highlight.js";

const MAX_CHARACTERS = 100_000;
const MAX_TEXTS = 1000;
const PAUSE_MS = 60;
const PLAIN = /^(p|em|strong|s|code|br|hr|ul|li|blockquote|thead|tbody|tr|h[1-6])$/;

const stale = new Set();
let isParsing = false;

/** Settles once all Markdown that was set so far is drawn, though more may be streaming. */
export const drawn = () => new Promise((draw) => schedule({ job: () => ({ text: "", draw }) }));

export class Markdown {
  element = h("div.markdown");
  #text = "";
  #isWhole = false;
  // Text before this offset is drawn for good, as this many elements.
  #settled = { offset: 0, count: 0 };

  /** Only the last block is parsed again, so a long answer costs no more for being streamed. */
  append(text) {
    this.#text += text;
    schedule(this);
  }

  set(text) {
    [this.#text, this.#isWhole, this.#settled] = [text, true, { offset: 0, count: 0 }];
    schedule(this);
    return this;
  }

  /** The text to parse, and what to do with the tree, or with null when there is none. */
  job() {
    const settled = this.#settled;
    const text = this.#text.slice(settled.offset);
    const draw = (tree) => {
      if (settled !== this.#settled) return;
      while (this.element.children[settled.count]) this.element.lastChild.remove();
      this.element.append(...(tree ? tree.blocks.map((block) => build(block)) : [h("p.verbatim", text)]));
      if (this.#isWhole || !tree?.blocks.length) return;
      settled.offset += text.split(/(?<=\n|\r(?!\n))/, tree.lastLine).join("").length;
      settled.count += tree.blocks.length - 1;
    };
    return { text, draw };
  }
}

function schedule(view) {
  stale.add(view);
  if (!isParsing) queueMicrotask(parseStale);
  isParsing = true;
}

async function parseStale() {
  while (stale.size) {
    const jobs = [];
    let size = 0;
    for (const view of stale) {
      const job = view.job();
      if (job.text.length > MAX_CHARACTERS) job.draw(null);
      else if ((size += job.text.length) > MAX_CHARACTERS || jobs.length === MAX_TEXTS) break;
      else jobs.push(job);
      stale.delete(view);
    }
    const start = performance.now();
    const trees = await post("markdown", { texts: jobs.map(({ text }) => text.toWellFormed()) }).catch(() => []);
    jobs.forEach((job, index) => job.draw(trees[index]));
    await sleep(Math.max(PAUSE_MS, performance.now() - start));
  }
  isParsing = false;
}

function build(node, isVerbatim) {
  if (typeof node === "string") return isVerbatim ? node : linked(node);
  const [tag, attributes, nodes] = node;
  if (tag === "pre") {
    const block = codeBlock(nodes[0], attributes.language);
    const colored = highlight(nodes[0].replace(/\n$/, ""), attributes.language);
    if (colored) fill(block.querySelector("pre"), colored);
    return block;
  }
  const children = nodes.map((child) => build(child, isVerbatim || tag === "a" || tag === "code"));
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(attributes.href)) return outsideLink(attributes.href, children);
  if (tag === "ol") return h("ol", { start: attributes.start }, children);
  if (tag === "table") return h("div.table", h("table", children));
  if (tag === "td" || tag === "th") return h(tag, { class: attributes.style?.match(/right|center/)?.[0] }, children);
  return h(PLAIN.test(tag) ? tag : "span", children);
}
