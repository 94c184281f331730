// The notes that agents keep for this person, and the proposals that wait for them.

import { get, getAll, patch, path, remove } from "../lib/api.js";
import { h, literal } from "../lib/dom.js";
import { ask, confirm, field, quoted, textarea } from "../lib/forms.js";
import { href, setQuery } from "../lib/router.js";
import { badge, button, empty, page, report, section, time } from "../lib/ui.js";
import { agentFilter, has, who } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

export default async function memories({ query, me, signal }) {
  let agentId = query.agent;
  const list = h("div.stack.memories");
  const show = region(list, (notes) => draw(notes, me, () => reload()));
  const load = (signal) => getAll("v1/memories", { agentId }, signal);
  const [agents, reload] = await Promise.all([get("v1/agents", { all: true }, signal), watch(load, show, signal)]);
  const onchange = ({ target }) => {
    setQuery({ agent: (agentId = target.value) });
    reload().catch(report);
  };
  return page({ title: "Memories", narrow: true }, h("div.filters", agentFilter(agents, agentId, onchange)), list);
}

function draw(notes, me, reload) {
  if (!notes.length) return empty("memories", "No notes", ["An agent with ", h("code", "memory: true"), " keeps notes between sessions. Ask one to remember something."]);
  const cards = (state) => notes.filter((note) => note.state === state).map((note) => card(note, notes, me, reload));
  // The oldest first, so that a new proposal moves no button from under the pointer.
  const [proposed, kept] = [cards("proposed").toReversed(), cards("kept")];
  return [
    proposed.length > 0 && section("Proposed", { note: "No agent is given these until you accept them. A stranger's text may have planted one." }, proposed),
    kept.length > 0 && section("Kept", { note: "Each agent is given its own notes, whatever its runtime." }, kept),
  ];
}

function card(note, notes, me, reload) {
  const { memoryId, forgets, owner, reason } = note;
  const url = path`v1/memories/${memoryId}`;
  const isProposed = note.state === "proposed";
  const replaced = !forgets && notes.find((other) => other.memoryId === note.replaces);
  const edit = () => ask("Edit this note", { submit: "Save", onsubmit: (values) => patch(url, values).then(reload) },
    field("Note", textarea("text", { value: note.text, required: true, rows: 5, autofocus: true })));
  const drop = () => confirm(`Delete the note ${quoted(note.text)}?`, `${note.agentId} is no longer given it. What was said in its sessions stays.`, "Delete", () => remove(url).then(reload));
  const small = (label, options) => button(label, { kind: "ghost small", "data-key": `${label} ${memoryId}`, ...options });
  const actions = (owner === me.name || has(me, "member", note.namespace)) && [
    !forgets && small("Edit", { icon: "edit", bare: true, onclick: edit }),
    isProposed ? small("Turn down", { kind: "small", once: true, onclick: () => remove(url).then(reload) }) : small("Delete", { icon: "trash", bare: true, onclick: drop }),
    isProposed && small("Accept", { kind: "primary small", once: true, onclick: () => patch(url, { state: "kept" }).then(reload) }),
  ];
  return h("article.card.memory",
    forgets && h("small", "Forget this note:"),
    h("p.verbatim", forgets ? h("del", literal(note.text)) : literal(note.text)),
    replaced && [h("small", "In place of:"), h("p.verbatim.muted", h("del", literal(replaced.text)))],
    reason && h("small", `Only proposed, since ${reason}.`),
    h("footer.row.wrap",
      who(note.agentId),
      owner !== me.name && badge(owner === "everyone" ? "Shared" : "Chat group"),
      h("a.faint", { href: href`/runs/${note.runId}`, title: "Show the run that wrote it" }, time(note.updatedAt)),
      h("span.spacer"), h("div.row", actions)));
}
