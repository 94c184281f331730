// Draws the parts of a long list only as they come near the view.

import { h } from "../lib/dom.js";

export class Lazy {
  #waiting = new WeakMap();
  #observer;

  /** With `isEager` it draws everything at once, so that the browser's own search finds it. */
  constructor(scroller, isEager) {
    this.isEager = isEager;
    const drawNear = (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && this.draw(target));
    this.#observer = new IntersectionObserver(drawNear, { root: scroller, rootMargin: "1500px 0px" });
  }

  /** An element that is `pixels` high until it gets what `content()` gives. */
  part(pixels, content) {
    if (this.isEager) return h("div", content());
    const element = h("div", { style: { height: `${pixels}px` } });
    this.#waiting.set(element, content);
    this.#observer.observe(element);
    return element;
  }

  /** Draws a part now, unless it is drawn. */
  draw(element) {
    const content = this.#waiting.get(element);
    if (!content) return;
    this.#waiting.delete(element);
    this.#observer.unobserve(element);
    element.append(...content());
    element.style.removeProperty("height");
  }
}

/** Cuts a list into lists of `size`. */
export const inGroups = (items, size) => Array.from({ length: Math.ceil(items.length / size) }, (_, index) => items.slice(index * size, (index + 1) * size));
