// What surrounds every view: the navigation, the tab's title and the state of the connection.

import { connection, get, signOut } from "./lib/api.js";
import { keepCurrent, listenForChanges } from "./lib/changes.js";
import { fill, h } from "./lib/dom.js";
import { relative } from "./lib/format.js";
import { modal } from "./lib/forms.js";
import { icon } from "./lib/icons.js";
import { pending, watchPending } from "./lib/pending.js";
import { currentPath, refresh, router, start } from "./lib/router.js";
import { avatar, button, toast } from "./lib/ui.js";
import { isOwner } from "./pages/parts.js";
import { listenForKeys, openPalette } from "./palette.js";
import { ROUTES } from "./views/index.js";

// `key` follows G. The first four are also a phone's tabs.
const PLACES = [
  { label: "Overview", path: "/", icon: "overview", key: "o" },
  { label: "Chat", path: "/chat", icon: "chat", key: "c" },
  { label: "Approvals", path: "/approvals", icon: "approvals", key: "a" },
  { label: "Runs", path: "/runs", icon: "runs", key: "r", group: "Activity" },
  { label: "Sessions", path: "/sessions", icon: "sessions", key: "s" },
  { label: "Messages", path: "/messages", icon: "messages", key: "m" },
  { label: "Cost", path: "/cost", icon: "cost", key: "t" },
  { label: "Agents", path: "/agents", icon: "agent", key: "n", group: "Manage" },
  { label: "Schedules", path: "/schedules", icon: "schedules", key: "h" },
  { label: "Memories", path: "/memories", icon: "memories", key: "e" },
  { label: "Packages", path: "/packages", icon: "packages", key: "p", isFor: isOwner },
  { label: "MCP servers", path: "/mcp", icon: "key", key: "i" },
  { label: "Admin", path: "/admin", icon: "admin", key: "d" },
];
const placesOf = (me) => PLACES.filter(({ isFor }) => isFor?.(me) ?? true);
const THEMES = { system: "system", light: "sun", dark: "moon" };

export async function showShell(me, canSignOut) {
  const outlet = h("main.outlet", { tabindex: -1 });
  const offline = h("div.offline", { role: "status", hidden: true }, h("span.spinner"), "Reconnecting to Roost");
  const openMenu = () => {
    const sheet = modal({ class: "sheet", "aria-label": "Menu" }, sidebar(me, canSignOut));
    sheet.addEventListener("click", (event) => event.target.closest("a, .search") && sheet.close());
    mark();
  };
  fill(document.body,
    h("div.shell",
      button("Skip to the content", { kind: "skip", onclick: () => outlet.focus() }),
      sidebar(me, canSignOut),
      outlet,
      h("nav.tab-bar", { "aria-label": "Main" }, PLACES.slice(0, 4).map(link), h("button", { onclick: openMenu }, icon("menu"), "More"))),
    offline,
    h("div.toasts", { role: "status" }));

  connection.addEventListener("online", () => (offline.hidden = true));
  connection.addEventListener("offline", () => (offline.hidden = false));
  pending.addEventListener("change", mark);
  router.addEventListener("shown", () => {
    mark();
    // On a phone, focus in a text box would cover the view with the keyboard.
    const wanted = matchMedia("(pointer: fine)").matches && outlet.querySelector("[autofocus]:not([hidden] *)");
    (wanted || outlet.querySelector(".page-scroll") || outlet).focus({ preventScroll: true });
  });
  setInterval(() => document.querySelectorAll("time[datetime]").forEach((time) => fill(time, relative(time.dateTime))), 20_000);
  listenForKeys(placesOf(me), me);
  listenForChanges();
  await Promise.all([watchPending(), followRoles(me)]);
  await start(ROUTES, outlet, me);
}

/** Keeps `me` current. What a view offers depends on the roles, so a change shows it anew. */
function followRoles(me) {
  const show = (now) => {
    const isSame = JSON.stringify(now.roles) === JSON.stringify(me.roles);
    Object.assign(me, now);
    if (isSame || !document.querySelector(".outlet .page")) return;
    const roles = Object.entries(me.roles).map(([namespace, role]) => `${role} in ${namespace}`).join(", ");
    toast(roles ? `Your roles have changed. You are now ${roles}.` : "You no longer have a role. Ask an admin for one.", "warn");
    refresh();
  };
  return keepCurrent((signal) => get("v1/me", {}, signal), show, { evenHidden: true });
}

function sidebar(me, canSignOut) {
  const shortcut = navigator.platform.startsWith("Mac") ? "⌘K" : "Ctrl K";
  return h("aside.sidebar",
    h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "", width: 22, height: 22 }), "Roost"),
    h("button.search", { onclick: () => openPalette(placesOf(me), me) }, icon("search"), "Jump to", h("kbd", shortcut)),
    h("nav", { "aria-label": "Pages" }, placesOf(me).map((place) => [place.group && h("div.nav-group", place.group), link(place)]),
      h("a", { href: "docs", target: "_blank" }, icon("file"), "API reference")),
    h("footer", avatar(me.name), h("span.truncate", me.name), themeButton(),
      canSignOut && button("Sign out", { icon: "signOut", kind: "ghost", bare: true, onclick: signOut })));
}

function link(place) {
  return h("a", { href: `#${place.path}`, "data-place": place.path },
    icon(place.icon), place.label, place.path === "/approvals" && h("span.count"));
}

function themeButton() {
  const { dataset } = document.documentElement;
  const names = Object.keys(THEMES);
  const onclick = () => {
    dataset.theme = names[(names.indexOf(dataset.theme) + 1) % names.length];
    localStorage.setItem("roost.theme", dataset.theme);
    const next = themeButton();
    element.replaceWith(next);
    next.focus();
  };
  const element = button(`Theme: ${dataset.theme}`, { icon: THEMES[dataset.theme], kind: "ghost", bare: true, onclick });
  return element;
}

function mark() {
  const here = `/${currentPath().split("/")[1]}`;
  for (const link of document.querySelectorAll("[data-place]")) link.ariaCurrent = link.dataset.place === here ? "page" : null;
  document.querySelector(".tab-bar button").ariaCurrent = document.querySelector(".tab-bar a[aria-current]") ? null : "true";
  const waiting = pending.items.length ? `${pending.items.length}${pending.hasMore ? "+" : ""}` : "";
  for (const count of document.querySelectorAll("[data-place] .count")) fill(count, waiting);
  const heading = document.querySelector(".outlet h1")?.textContent;
  document.title = `${waiting && `(${waiting}) `}${heading ? `${heading} · ` : ""}Roost`;
}
