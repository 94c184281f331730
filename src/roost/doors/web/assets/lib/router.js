// Each address after the # has a view, a function that takes
// {params, query, me, signal} and gives an element. The signal aborts when the person leaves.

import { path, withQuery } from "./api.js";
import { fill } from "./dom.js";
import { refocus } from "./focus.js";
import { unlessExpected } from "./live.js";
import { Place } from "./place.js";
import { button, empty, failure, page } from "./ui.js";

/** Says "shown" when a view is in place. */
export const router = new EventTarget();
let routes, outlet, me, visit, here, drawnPlace, drawnPath;

/** href`/runs/${id}` */
export const href = (...template) => `#${path(...template)}`;

export const currentPath = () => location.hash.slice(1).split("?")[0] || "/";

/** Gives the person's place in the current view. */
export const place = () => here;

export function go(target, query) {
  location.hash = withQuery(target, query);
}

/** Keeps filters in the address, without showing the view anew. */
export function setQuery(query) {
  history.replaceState(history.state, "", withQuery(`#${currentPath()}`, query));
  if (here) here.address = location.hash;
}

export function start(views, element, user) {
  [routes, outlet, me] = [views, element, user];
  let isGoingUp = false;
  const arrive = () => {
    here?.keep();
    here = Place.open(isGoingUp);
    isGoingUp = false;
    return refresh();
  };
  outlet.addEventListener("click", (event) => (isGoingUp = Boolean(event.target.closest(".crumbs a")) && !event.ctrlKey && !event.metaKey));
  addEventListener("hashchange", arrive);
  addEventListener("pagehide", () => here.keep());
  return arrive();
}

/** Shows the current view anew, at the same place. */
export async function refresh() {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  // The old view stays meanwhile, so that someone who is typing keeps the focus.
  outlet.ariaBusy = "true";
  const view = await load(signal).catch((error) => {
    unlessExpected(error);
    return page({ title: "Roost" }, failure(error, refresh, waysOn()));
  });
  if (signal.aborted) return;
  here.keep();
  // A picker that changes the address does so at each arrow key, and has to keep the focus.
  const focused = drawnPath === currentPath() && outlet.querySelector(drawnPlace === here ? ":is(button, select):focus" : "select:focus");
  [drawnPlace, drawnPath] = [here, currentPath()];
  fill(outlet, view).ariaBusy = null;
  for (const link of outlet.querySelectorAll(".crumbs a")) link.hash = Place.lastAddress(link.hash);
  router.dispatchEvent(new Event("shown"));
  here.restore(outlet);
  if (focused) refocus(focused, outlet);
}

/** Links to the list that the current address is part of, and to the overview. */
function waysOn() {
  const [, list, item] = currentPath().split("/");
  const hasList = (item || location.hash.includes("?")) && Object.hasOwn(routes, `/${list}`);
  return [hasList && button(`Go to ${list}`, { kind: "primary", href: `#/${list}` }), button("Go to the overview", { href: "#/" })];
}

async function load(signal) {
  for (const [pattern, view] of Object.entries(routes)) {
    const found = currentPath().match(`^${pattern.replace(/:(\w+)/, "(?<$1>[^/]+)")}$`);
    if (!found) continue;
    const params = Object.fromEntries(Object.entries(found.groups ?? {}).map(([key, value]) => [key, decodeURIComponent(value)]));
    const query = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
    return view({ params, query, me, signal });
  }
  return page({ title: "Not found" }, empty("search", "There is no such page", "Check the address, or pick a page from the menu.", waysOn()));
}
