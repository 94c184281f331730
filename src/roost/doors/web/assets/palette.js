// The keyboard's way to anywhere: Ctrl-K, or G and a letter.

import { adminTabs } from "./admin/tabs.js";
import { get, withQuery } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { modal } from "./lib/forms.js";
import { icon } from "./lib/icons.js";
import { unlessExpected } from "./lib/live.js";
import { go, href } from "./lib/router.js";
import { plain } from "./lib/text.js";
import { has, isOwner } from "./pages/parts.js";
import { afterTyping, atMatch, excerpt } from "./search/parts.js";

const FOUND = 8;

export function listenForKeys(places, me) {
  let previous;
  addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]")) return;
    const isChord = event.ctrlKey || event.metaKey;
    if (isChord && event.key === "k") {
      event.preventDefault();
      openPalette(places, me);
    }
    if (isChord || event.altKey || event.target.closest("input, textarea, select")) return;
    const place = previous === "g" && places.find(({ key }) => key === event.key);
    previous = event.key;
    if (place) {
      event.preventDefault();
      go(place.path);
    }
  });
}

export function openPalette(places, me) {
  const entries = places.map((place) => ({ ...place, to: place.path, hint: h("kbd", `G ${place.key.toUpperCase()}`) }));
  const inAdmin = [...adminTabs(me), [isOwner(me) ? "users" : "tokens", "My password"]];
  entries.push(...inAdmin.map(([name, label]) => ({ label, icon: "admin", to: `/admin/${name}`, hint: h("small", "Admin") })));
  let shown = [];
  let found = [];
  let chosen = 0;
  const list = h("div", { id: "palette-list", role: "listbox", "aria-label": "Places" });
  const open = (entry) => {
    palette.close();
    go(entry.to);
  };
  const draw = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    shown = entries.filter(({ label }) => words.every((word) => label.toLowerCase().includes(word)));
    // What the server finds comes later, and goes last so that it moves no choice.
    shown.push(...found.filter(({ id }) => !shown.some((entry) => entry.id === id)));
    const options = shown.map((entry, index) =>
      h("div", { id: `palette-${index}`, role: "option", "aria-selected": String(index === chosen), onclick: () => open(entry) },
        icon(entry.icon), h("span.truncate", entry.label, excerpt(entry.match)), entry.hint));
    fill(list, options.length ? options : h("p.muted", "Nothing matches."));
    search.setAttribute("aria-activedescendant", `palette-${chosen}`);
    options[chosen]?.scrollIntoView({ block: "nearest" });
  };
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    // While Chinese or Japanese is being typed, these keys choose among its characters.
    if (step === undefined || !shown.length || event.isComposing) return;
    event.preventDefault();
    if (!step) return open(shown[chosen]);
    chosen = (chosen + step + shown.length) % shown.length;
    draw();
  };
  const find = afterTyping((words) => words.trim() && palette.open && get("v1/sessions", { search: words, limit: FOUND }).then((sessions) => {
    if (words !== search.value) return;
    found = sessions.map(({ id, summary, agentId, match }) => ({ id, match, label: plain(summary), icon: "search", to: atMatch(id, match), hint: h("small", agentId) }));
    draw();
  }, unlessExpected));
  const oninput = () => {
    [chosen, found] = [0, []];
    draw();
    find(search.value);
  };
  const search = h("input", {
    placeholder: "Go to a page or an agent, or search what was said", maxlength: 200, "aria-label": "Jump to",
    role: "combobox", "aria-expanded": "true", "aria-controls": list.id, oninput, onkeydown,
  });
  const palette = modal({ class: "palette", "aria-label": "Jump to" }, search, list);
  draw();
  Promise.all([get("v1/agents"), get("v1/sessions")]).then(([agents, sessions]) => {
    entries.push(
      ...agents.filter(({ namespace }) => has(me, "member", namespace)).map(({ id, name }) => ({ label: `Chat with ${name}`, icon: "agent", to: withQuery("/chat", { agent: id }), hint: id !== name && h("small", id) })),
      ...sessions.map(({ id, summary, agentId }) => ({ id, label: plain(summary) || "New chat", icon: "chat", to: href`/chat/${id}`, hint: h("small", agentId) })));
    draw();
  }, unlessExpected);
}
