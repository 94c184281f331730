// The approvals that wait on this person. It goes on in a hidden tab, whose title shows the count.

import { getPage } from "./api.js";
import { keepCurrent } from "./changes.js";

/** Says "change". `hasMore` is set when `items` is only the oldest page. */
export const pending = Object.assign(new EventTarget(), { items: [], hasMore: false });

let reload;

export const refreshPending = () => reload();

export async function watchPending() {
  const show = ({ items, next }) => {
    Object.assign(pending, { items, hasMore: Boolean(next) });
    pending.dispatchEvent(new Event("change"));
  };
  reload = await keepCurrent((signal) => getPage("v1/approvals", { limit: 99 }, signal), show, { evenHidden: true });
}
