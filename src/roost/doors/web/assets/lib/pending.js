// The approvals that wait on this person. It polls: a stream for each tab would use up the
// browser's six connections. It goes on in a hidden tab, whose title shows the count.

import { getPage } from "./api.js";
import { sleep, unlessExpected } from "./live.js";

const EVERY_MS = 2000;

/** Says "change". `hasMore` is set when `items` is only the oldest page. */
export const pending = Object.assign(new EventTarget(), { items: [], hasMore: false });

let asked = 0;

export async function refreshPending() {
  const turn = ++asked;
  const { items, next } = await getPage("v1/approvals", { limit: 99 });
  if (turn !== asked) return;
  Object.assign(pending, { items, hasMore: Boolean(next) });
  pending.dispatchEvent(new Event("change"));
}

export async function watchPending() {
  while (true) {
    await refreshPending().catch(unlessExpected);
    await sleep(EVERY_MS);
  }
}
