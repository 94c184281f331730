import { editor, removeAgent } from "../agents/editor.js";
import { lacksRuntime, runtimeOffers } from "../agents/runtimes.js";
import { protectionNotices } from "../chat/protections.js";
import { get, path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refresh } from "../lib/router.js";
import { button, facts, notice, page } from "../lib/ui.js";
import { presence } from "../pages/agents.js";
import { has, isOwner } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

export default async function view({ params: { id }, me, signal }) {
  const url = path`v1/agents/${id}`;
  const about = h("div.stack");
  const chat = h("div.contents");
  const mayChat = (agent) => !agent.problem && has(me, "member", agent.namespace);
  const showChat = region(chat, (isOffered) => isOffered && button("Chat", { kind: "primary", icon: "chat", href: withQuery("#/chat", { agent: agent.id }) }));
  const showAbout = region(about, (agent) => summary(agent, me));
  let agent;
  const show = (now) => {
    showAbout((agent = now));
    showChat(mayChat(agent));
  };
  await watch((signal) => get(url, {}, signal), show, signal);
  const mayEdit = agent.source === "file" ? isOwner(me) : has(me, "admin", agent.namespace);
  const found = mayEdit && await get(`${url}/settings`, {}, signal).catch((error) => (error.status === 409 ? error : Promise.reject(error)));
  const actions = [
    found.settings && button("Remove", { icon: "trash", kind: "danger", onclick: () => removeAgent(agent.id, found.path) }),
    chat,
  ];
  return page({ title: agent.id, crumbs: [["Agents", "#/agents"]], actions, narrow: true },
    await runtimeOffers(me, signal, { agentId: agent.id }),
    about,
    found.settings ? await editor(agent.id, found, signal) : found && whyNot(found),
    !mayEdit && has(me, "admin", agent.namespace) && notice("accent", "It is in the node's agents.yaml, which only the owner changes."));
}

function summary(agent, me) {
  const isOffered = (problem) => isOwner(me) && !agent.host && lacksRuntime(problem);
  const query = { agent: agent.id };
  return [
    agent.description && h("h2.headline", agent.description),
    agent.problem && !isOffered(agent.problem) && notice("danger", agent.problem),
    protectionNotices(agent),
    h("div.card", facts([
      ["Status", presence(agent)], ["Runtime", agent.runtime], ["Model", agent.model], ["Provider", agent.provider],
      ["Permission mode", agent.permissionMode], ["Namespace", agent.namespace], ["Host", agent.host],
      ["Activity", [h("a", { href: withQuery("#/runs", query) }, "Runs"), " · ", h("a", { href: withQuery("#/sessions", query) }, "Sessions")]],
    ])),
  ];
}

function whyNot(error) {
  if (error.code !== "config_broken") return notice("accent", error.message);
  return h("div.stack", notice("warn", error.message), button("Try again", { icon: "retry", kind: "centered", onclick: refresh }));
}
