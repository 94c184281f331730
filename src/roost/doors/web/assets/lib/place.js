// Where a person was in a view, so that Back, a reload or a link in the title bar returns there.

import { keptInTab } from "./kept.js";

const KEPT = 50;

const kept = () => JSON.parse(keptInTab.get("places") ?? "[]");

export class Place {
  /** The history's entry that it belongs to. */
  entry = crypto.getRandomValues(new Uint32Array(1))[0];
  address = location.hash;
  top = 0;
  /** How many pages of a list are shown. */
  pages = 1;
  /** The address of the link that had the focus. */
  link = null;
  #scroller = null;

  /** Gives the place of the history's current entry. A new entry starts at the top, unless it `resumes`. */
  static open(resumes) {
    const place = new Place();
    const isSame = ({ entry, address }) => (history.state ? entry === history.state.entry : resumes && address === location.hash);
    const { top = 0, pages = 1, link = null } = kept().findLast(isSame) ?? {};
    history.replaceState({ entry: place.entry }, "");
    return Object.assign(place, { top, pages, link });
  }

  /** Gives a list's address with the filters that it last had. */
  static lastAddress(plain) {
    return kept().findLast(({ address }) => address.split("?")[0] === plain)?.address ?? plain;
  }

  keep() {
    if (this.#scroller?.isConnected) {
      this.top = this.#scroller.scrollTop;
      this.link = this.#scroller.querySelector("a:focus")?.getAttribute("href") ?? null;
    }
    keptInTab.set("places", JSON.stringify([...kept().filter(({ entry }) => entry !== this.entry), this].slice(-KEPT)));
  }

  restore(outlet) {
    this.#scroller = outlet.querySelector(".page-scroll");
    if (this.top) this.#scroller?.scrollTo(0, this.top);
    if (this.link) this.#scroller?.querySelector(`a[href="${CSS.escape(this.link)}"]`)?.focus({ preventScroll: true });
  }
}
