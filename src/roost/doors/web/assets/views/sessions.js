import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { setQuery } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { empty, page, report, table, time } from "../lib/ui.js";
import { agentFilter, startChat, who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";
import { atMatch, excerpt, searchBox } from "../search/parts.js";
import { reviewLink } from "../review/link.js";

const COLUMNS = [
  { title: "Session", class: "grow", cell: (session) => [plain(session.summary) || "No message yet", session.match?.runId && excerpt(session.match)] },
  { title: "Agent", class: "wide name", cell: (session) => who(session.agentId) },
  { title: "Owner", class: "wide muted", cell: (session) => session.owner },
  { title: "Model", class: "wide muted", cell: (session) => session.model ?? session.runtime },
  { title: "Messages", class: "wide number", cell: (session) => session.messageCount },
  { title: "Last used", class: "number muted", cell: (session) => time(session.updatedAt) },
];

export default async function sessions({ query, me, signal }) {
  const asked = () => ({ search: query.search, agentId: query.agent });
  const work = { title: "Changes", class: "work", cell: (session) => reviewLink(session, me, "small") };
  const draw = (items) => {
    const columns = items.some(work.cell) ? COLUMNS.toSpliced(1, 0, work) : COLUMNS;
    if (items.length) return table(columns, items, { href: (session) => atMatch(session.id, session.match) });
    if (query.search) return empty("search", "No session matches", "Search looks for all the words in one message and its answer, or in a title.");
    return empty("sessions", "No sessions", "A session is one conversation with one agent, and has a signed record.", startChat(me));
  };
  const [agents, list] = await Promise.all([get("v1/agents", { all: true }, signal), watchList("v1/sessions", asked(), draw, signal)]);
  const onchange = ({ target }) => {
    setQuery((query = { ...query, [target.name]: target.value }));
    list.filter(asked()).catch(report);
  };
  const filters = h("div.filters", { role: "search" }, searchBox("Search sessions", query.search, onchange, signal), agentFilter(agents, query.agent, onchange));
  return page({ title: "Sessions" }, h("div.stack", filters, list.element));
}
