// The agents and hosts of the overview.

import { protectionNotices, protections } from "../chat/protections.js";
import { path, remove, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirm, dialog } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";
import { button, facts, notice, status, table, time, withCode } from "../lib/ui.js";
import { has, isOwner, who } from "./parts.js";

export const presence = (agent) => status(agent.problem ? "unavailable" : agent.presence);

export function agentTable(agents, me) {
  const open = (agent) => h("button.row-link", { "data-key": agent.id, "aria-label": agent.id, onclick: () => describe(agent, me) }, who(agent.id));
  return h("div.agents", table([
    { title: "Agent", class: "name", cell: open },
    { title: "Status", cell: presence },
    { title: "Doing", class: "grow wide", cell: (agent) => agent.task ?? h("span.faint", withCode(agent.problem) ?? agent.description) },
    { title: "Runs on", class: "wide muted", cell: (agent) => [agent.runtime, agent.model, agent.host].filter(Boolean).join(" · ") },
    { title: "Protection", cell: protections },
  ], agents));
}

function describe(agent, me) {
  const query = { agent: agent.id };
  dialog(agent.name,
    agent.description && h("p.muted", agent.description),
    agent.problem && notice("danger", agent.problem),
    protectionNotices(agent),
    facts([
      ["Status", presence(agent)], ["Runtime", agent.runtime], ["Model", agent.model], ["Provider", agent.provider],
      ["Permission mode", agent.permissionMode], ["Namespace", agent.namespace], ["Host", agent.host],
      ["Session", agent.sharedSession && "Shared by everyone"],
    ]),
    h("div.facts-list", facts([["Doing", agent.task], ["DID", h("code", agent.did)]])),
    h("div.form-actions",
      (agent.source === "file" ? isOwner(me) : agent.source === "stored" && has(me, "admin", agent.namespace)) && button("Edit", { href: href`/agents/${agent.id}` }),
      button("Sessions", { href: withQuery("#/sessions", query) }),
      button("Runs", { href: withQuery("#/runs", query) }),
      !agent.problem && has(me, "member", agent.namespace) && button("Chat", { kind: "primary", icon: "chat", href: withQuery("#/chat", query) })));
}

export function hostTable(hosts, me, reload) {
  const forget = ({ name }) => confirm(`Forget ${name}?`, "Its tokens are revoked, its agents are removed and their runs are cancelled. Their sessions stay.",
    "Forget", () => remove(path`v1/hosts/${name}`).then(reload));
  return table([
    { title: "Host", cell: (host) => h("span.who", icon("host"), host.name) },
    { title: "Status", cell: (host) => status(host.online ? "online" : "offline") },
    { title: "Agents", class: "grow muted", cell: (host) => host.agents.join(", ") || "None" },
    { title: "Since", class: "wide muted", cell: (host) => (host.seenAt ? time(host.seenAt) : "Never joined") },
    isOwner(me) && { title: "", class: "actions", cell: (host) => button(`Forget ${host.name}`, { icon: "trash", kind: "ghost small", bare: true, onclick: () => forget(host) }) },
  ].filter(Boolean), hosts);
}
