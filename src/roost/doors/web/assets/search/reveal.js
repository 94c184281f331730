// Brings the message that a search has found into view.

import { router } from "../lib/router.js";

/** Marks `words` in a message's elements, and scrolls to the first, once the view is in place. */
export function reveal(elements, words, signal) {
  router.addEventListener("shown", () => {
    const message = elements.filter((element) => element.matches(".said, .markdown"));
    for (const element of message) {
      element.classList.add("found");
      element.querySelector(".bubble > button")?.click(); // A long message is folded.
    }
    const ranges = message.flatMap((element) => rangesOf(element, words));
    CSS.highlights?.set("found", new Highlight(...ranges));
    const target = ranges[0] ?? message[0];
    const scroller = message[0]?.closest(".page-scroll");
    scroller?.scrollBy(0, target.getBoundingClientRect().top - scroller.getBoundingClientRect().top - scroller.clientHeight / 3);
  }, { once: true, signal });
}

function rangesOf(element, words) {
  const ranges = [];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const longestFirst = words.toSorted((one, other) => other.length - one.length);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const word of longestFirst) {
    for (const node of nodes) {
      for (let at = node.data.indexOf(word); at >= 0; at = node.data.indexOf(word, at + word.length)) {
        const range = new Range();
        range.setStart(node, at);
        range.setEnd(node, at + word.length);
        ranges.push(range);
      }
    }
  }
  return ranges;
}
