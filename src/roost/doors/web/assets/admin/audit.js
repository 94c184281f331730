// The audit log.

import { h } from "../lib/dom.js";
import { href } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { empty, section, table, time } from "../lib/ui.js";
import { isOwner, who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";

const IS_ID = /^[0-9a-f]{8}-[0-9a-f-]{27}$/;
const IN_THE_NAME = ["title", "tokenId", "owner", "agentId"];

// The first pattern that fits an action says where its subject is shown.
const PLACES = [
  [/schedule/, ({ subject, exists }) => exists && href`/schedules/${subject}`],
  [/session|changes/, ({ subject, exists }) => exists && href`/sessions/${subject}`],
  [/workflow|run/, ({ subject, exists }) => exists && href`/runs/${subject}`],
  [/^(remove|delete|forget)_(agent|package|user|namespace|host|record)/, () => null],
  [/agent/, ({ subject }) => href`/agents/${subject}`],
  [/package/, ({ subject }) => href`/packages/${subject}`],
  [/secret/, ({ namespace }) => href`/admin/secrets?namespace=${namespace}`],
  [/member|namespace/, () => "#/admin/namespaces"],
  [/token|log_in/, (_, me) => isOwner(me) && "#/admin/tokens"],
  [/user|password|timezone/, () => "#/admin/users"],
  [/pairing/, () => "#/admin/pairings"],
  [/^mcp/, () => "#/mcp"],
  [/note|memor/, () => "#/memories"],
];

const act = ({ action }) => action[0].toUpperCase() + action.slice(1).replaceAll("_", " ");

function subject(entry, me) {
  const name = plain(entry.title ?? "") || (IS_ID.test(entry.subject) ? `A ${entry.action.split("_").at(-1).replace("changes", "session")}` : entry.subject);
  const address = PLACES.find(([pattern]) => pattern.test(entry.action))?.[1](entry, me);
  return h("div.truncate", { title: entry.subject }, address ? h("a", { href: address }, name) : name);
}

function inWords(value) {
  if (Array.isArray(value)) return value.map(inWords).join(", ");
  return typeof value === "object" ? pairs(Object.entries(value)) : String(value);
}

const pairs = (entries) => entries.filter(([, value]) => value != null && value.length !== 0).map(([key, value]) => `${key}: ${inWords(value)}`).join(" · ");

function details(entry) {
  const text = pairs(Object.entries(entry.details).filter(([key]) => !IN_THE_NAME.includes(key)));
  return text && h("span", { title: text }, text);
}

export async function audit({ me, signal }) {
  const columns = [
    { title: "Did", cell: act },
    { title: "To", class: "name", cell: (entry) => subject(entry, me) },
    { title: "Who", class: "wide name", cell: (entry) => who(entry.actor) },
    { title: "Namespace", class: "wide muted", cell: (entry) => entry.namespace },
    { title: "Details", class: "grow wide faint", cell: details },
    { title: "When", class: "wide muted", cell: (entry) => time(entry.at) },
  ];
  const draw = (rows) => (rows.length ? table(columns, rows) : empty("admin", "Nothing yet", "Changes to people, agents, packages, secrets and schedules are listed here."));
  return section("Audit log", { note: "Administrative acts, the newest first." }, (await watchList("v1/audit", {}, draw, signal)).element);
}
