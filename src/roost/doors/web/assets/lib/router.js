// Each address after the # has a view, a function that takes
// {params, query, me, signal} and gives an element. The signal aborts when the person leaves.

import { path, withQuery } from "./api.js";
import { fill } from "./dom.js";
import { unlessExpected } from "./live.js";
import { empty, failure, page } from "./ui.js";

/** Says "shown" when a view is in place. */
export const router = new EventTarget();
let routes, outlet, me, visit;

/** href`/runs/${id}` */
export const href = (...template) => `#${path(...template)}`;

export const currentPath = () => location.hash.slice(1).split("?")[0] || "/";

export function go(target, query) {
  location.hash = withQuery(target, query);
}

/** Keeps filters in the address, without showing the view anew. */
export function setQuery(query) {
  history.replaceState(null, "", withQuery(`#${currentPath()}`, query));
}

export function start(views, element, user) {
  [routes, outlet, me] = [views, element, user];
  addEventListener("hashchange", refresh);
  return refresh();
}

/** Shows the current view anew. */
export async function refresh() {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  // The old view stays meanwhile, so that someone who is typing keeps the focus.
  outlet.ariaBusy = "true";
  const view = await load(signal).catch((error) => {
    unlessExpected(error);
    return page({ title: "Roost" }, failure(error, refresh));
  });
  if (signal.aborted) return;
  fill(outlet, view).ariaBusy = null;
  router.dispatchEvent(new Event("shown"));
}

async function load(signal) {
  for (const [pattern, view] of Object.entries(routes)) {
    const found = currentPath().match(`^${pattern.replace(/:(\w+)/, "(?<$1>[^/]+)")}$`);
    if (!found) continue;
    const params = Object.fromEntries(Object.entries(found.groups ?? {}).map(([key, value]) => [key, decodeURIComponent(value)]));
    const query = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
    return view({ params, query, me, signal });
  }
  return page({ title: "Not found" }, empty("search", "There is no such page", "Check the address, or pick a page from the menu."));
}
