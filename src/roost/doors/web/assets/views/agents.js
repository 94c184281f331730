import { configNotice } from "../agents/config.js";
import { runtimeOffers } from "../agents/runtimes.js";
import { protections } from "../chat/protections.js";
import { getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { href } from "../lib/router.js";
import { button, empty, page, table, withCode } from "../lib/ui.js";
import { presence } from "../pages/agents.js";
import { administers, who } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

const COLUMNS = [
  { title: "Agent", class: "name", cell: (agent) => who(agent.id) },
  { title: "Status", cell: presence },
  { title: "About", class: "grow wide muted", cell: (agent) => withCode(agent.problem) ?? agent.description },
  { title: "Runs on", class: "wide muted", cell: (agent) => [agent.runtime, agent.model, agent.host].filter(Boolean).join(" · ") },
  { title: "Protection", class: "wide", cell: protections },
];

export default async function agents({ me, signal }) {
  const list = h("div.contents");
  const show = region(list, (rows) => (rows.length
    ? table(COLUMNS, rows, { href: (agent) => href`/agents/${agent.id}` })
    : empty("agent", "No agents to show", "You see the agents of the namespaces in which you have a role.")));
  const [broken, offers] = await Promise.all([configNotice(me, signal), runtimeOffers(me, signal), watch((signal) => getAll("v1/agents", { all: true }, signal), show, signal)]);
  const actions = administers(me) && button("New agent", { icon: "plus", kind: "primary", href: "#/new-agent" });
  return page({ title: "Agents", actions }, broken, offers, list);
}
