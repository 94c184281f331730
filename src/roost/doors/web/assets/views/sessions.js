import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { href, setQuery } from "../lib/router.js";
import { button, empty, page, report, table, time } from "../lib/ui.js";
import { agentFilter, who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";
import { reviewLink } from "../review/link.js";

const COLUMNS = [
  { title: "First message", class: "grow", cell: (session) => [session.summary || "No message yet", h("small.underneath", `${session.agentId} · ${session.owner}`)] },
  { title: "Agent", class: "wide name", cell: (session) => who(session.agentId) },
  { title: "Owner", class: "wide muted", cell: (session) => session.owner },
  { title: "Model", class: "wide muted", cell: (session) => session.model ?? session.runtime },
  { title: "Messages", class: "wide number", cell: (session) => session.messageCount },
  { title: "Last used", class: "number muted", cell: (session) => time(session.updatedAt) },
];
const WORK = { title: "Changes", class: "work", cell: (session) => reviewLink(session, "small") };

export default async function sessions({ query, signal }) {
  const draw = (items) => (items.length
    ? table(items.some(({ work }) => work) ? COLUMNS.toSpliced(1, 0, WORK) : COLUMNS, items, { href: (session) => href`/sessions/${session.id}` })
    : empty("sessions", "No sessions", "A session is one conversation with one agent, and has a signed record.", button("Start a chat", { href: "#/chat" })));
  const [agents, list] = await Promise.all([get("v1/agents", { all: true }, signal), watchList("v1/sessions", { agentId: query.agent }, draw, 5000, signal)]);
  const onchange = ({ target: { value } }) => {
    setQuery({ agent: value });
    list.filter({ agentId: value }).catch(report);
  };
  return page({ title: "Sessions" }, h("div.stack", h("div.filters", agentFilter(agents, query.agent, onchange)), list.element));
}
