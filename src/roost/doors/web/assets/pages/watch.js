// Parts of a page that follow the server.

import { getPage } from "../lib/api.js";
import { keepCurrent } from "../lib/changes.js";
import { fill, h } from "../lib/dom.js";
import { refocus } from "../lib/focus.js";
import { place, refresh } from "../lib/router.js";
import { button } from "../lib/ui.js";

/** Gives `update(data)`, which draws only what has changed, and keeps the keyboard's place. */
export function region(element, draw) {
  let shown;
  return (data) => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const focused = element.contains(document.activeElement) && document.activeElement;
    fill(element, draw(data));
    if (focused) refocus(focused, element, element.closest(".page-scroll"));
  };
}

/**
 * Calls `show` with what `load(signal)` gives, now and whenever that changes. If it is gone or out
 * of reach, the view is shown anew, and says so. Gives the function that loads at once.
 */
export function watch(load, show, signal) {
  return keepCurrent(load, show, { signal, onRefused: refresh });
}

/** A paged list that stays current. `draw(items, hasMore)` shows it, and `filter(query)` changes it. */
export async function watchList(url, query, draw, signal) {
  const here = place();
  const load = async (signal) => {
    let page = await getPage(url, { limit: 50, ...query }, signal);
    const items = page.items;
    for (let read = 1; read < here.pages && page.next; read++) items.push(...(page = await page.next()).items);
    return { items, hasMore: Boolean(page.next) };
  };
  const more = () => {
    here.pages++;
    return reload();
  };
  const element = h("div.stack");
  const show = region(element, ({ items, hasMore }) => [draw(items, hasMore), hasMore && button("Show more", { kind: "centered", onclick: more })]);
  const reload = await watch(load, show, signal);
  const filter = (changed) => {
    [query, here.pages] = [changed, 1];
    return reload();
  };
  return { element, reload, filter };
}
