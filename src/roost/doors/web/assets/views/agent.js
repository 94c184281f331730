import { editor, removeAgent } from "../agents/editor.js";
import { protectionNotices } from "../chat/protections.js";
import { get, path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refresh } from "../lib/router.js";
import { button, facts, notice, page } from "../lib/ui.js";
import { presence } from "../pages/agents.js";
import { has, isOwner } from "../pages/parts.js";

export default async function view({ params: { id }, me, signal }) {
  const url = path`v1/agents/${id}`;
  const agent = await get(url, {}, signal);
  const mayEdit = agent.source === "file" ? isOwner(me) : has(me, "admin", agent.namespace);
  const found = mayEdit && await get(`${url}/settings`, {}, signal).catch((error) => (error.status === 409 ? error : Promise.reject(error)));
  const query = { agent: agent.id };
  const actions = [
    found.settings && button("Remove", { icon: "trash", kind: "danger", onclick: () => removeAgent(agent.id, found.path) }),
    !agent.problem && has(me, "member", agent.namespace) && button("Chat", { kind: "primary", icon: "chat", href: withQuery("#/chat", query) }),
  ];
  return page({ title: agent.id, crumbs: [["Agents", "#/agents"]], actions, narrow: true },
    h("div.stack",
      agent.description && h("h2.headline", agent.description),
      agent.problem && notice("danger", agent.problem),
      protectionNotices(agent),
      h("div.card", facts([
        ["Status", presence(agent)], ["Runtime", agent.runtime], ["Model", agent.model], ["Provider", agent.provider],
        ["Permission mode", agent.permissionMode], ["Namespace", agent.namespace], ["Host", agent.host],
        ["Activity", [h("a", { href: withQuery("#/runs", query) }, "Runs"), " · ", h("a", { href: withQuery("#/sessions", query) }, "Sessions")]],
      ]))),
    found.settings ? await editor(agent.id, found, signal) : found && whyNot(found),
    !mayEdit && has(me, "admin", agent.namespace) && notice("accent", "It is in the node's agents.yaml, which only the owner changes."));
}

function whyNot(error) {
  if (error.code !== "config_broken") return notice("accent", error.message);
  return h("div.stack", notice("warn", error.message), button("Try again", { icon: "retry", kind: "centered", onclick: refresh }));
}
