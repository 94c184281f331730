// The audit log.

import { getPage } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { empty, paged, section, table, time } from "../lib/ui.js";
import { who } from "../pages/parts.js";

const act = ({ action }) => action[0].toUpperCase() + action.slice(1).replaceAll("_", " ");

function details(entry) {
  const given = Object.entries(entry.details).filter(([, value]) => value != null);
  const text = given.map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`).join(", ");
  return h("span", { title: text }, text);
}

const COLUMNS = [
  { title: "When", class: "muted", cell: (entry) => time(entry.at) },
  { title: "Who", class: "wide name", cell: (entry) => who(entry.actor) },
  { title: "Did", class: "grow-on-phone", cell: (entry) => [act(entry), h("small.underneath", `${entry.actor} · ${entry.subject} `, details(entry))] },
  { title: "To", class: "wide name", cell: (entry) => h("div.truncate", { title: entry.subject }, entry.subject) },
  { title: "Namespace", class: "wide muted", cell: (entry) => entry.namespace },
  { title: "Details", class: "grow wide faint", cell: details },
];

export async function audit({ signal }) {
  return section("Audit log", { note: "Administrative acts, the newest first." }, paged(await getPage("v1/audit", {}, signal),
    (rows) => (rows.length ? table(COLUMNS, rows) : empty("admin", "Nothing yet", "Changes to users, members, tokens, secrets and schedules are listed here."))));
}
