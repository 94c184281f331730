import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { go, href, refresh, setQuery } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { button, empty, page, report, status, table, time } from "../lib/ui.js";
import { ORIGINS, originName, originOf } from "../pages/origin.js";
import { agentFilter, bare, cost, startChat, who, worked } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";
import { atMatch, excerpt, searchBox } from "../search/parts.js";

const STATES = ["queued", "running", "waiting", "completed", "failed", "cancelled", "expired"];

const COLUMNS = [
  { title: "Message", class: "grow", cell: (run) => [plain(run.summary), run.state === "failed" && h("small.reason", run.error), excerpt(run.match)] },
  { title: "State", cell: (run) => status(run.state) },
  { title: "Agent", class: "wide name", cell: (run) => who(run.agentId) },
  { title: "From", class: "wide muted", cell: (run) => h("span.from", icon(run.parentRunId ? "tree" : "user"), bare(run.sender)) },
  { title: "Origin", class: "wide muted", cell: (run) => originOf(run) ?? "–" },
  { title: "Worked", class: "wide number muted", cell: worked },
  { title: "Cost", class: "wide number", cell: (run) => cost(run) },
  { title: "Started", class: "wide number muted", cell: (run) => time(run.createdAt) },
];
const AT_MATCH = {
  title: "",
  class: "actions",
  cell: (run) => button("Open the session at the match", { icon: "sessions", kind: "ghost small", bare: true, href: atMatch(run.sessionId, run.match) }),
};

export default async function runs({ query, me, signal }) {
  const asked = () => ({ search: query.search, agentId: query.agent, state: query.state, origin: query.origin, sender: query.sender, sessionId: query.session });
  const draw = (items) => {
    if (items.length) return table(items[0].match ? [...COLUMNS, AT_MATCH] : COLUMNS, items, { href: (run) => href`/runs/${run.runId}` });
    if (!Object.values(asked()).some(Boolean)) return empty("runs", "No runs yet", "Each message to an agent is a run, whichever way it came in.", startChat(me));
    const text = "Search looks for all the words in one message and its answer, and at run ids.";
    return empty("search", "No run matches", text, button("Clear the filters", { onclick: () => change({}, true) }));
  };
  const [agents, list] = await Promise.all([get("v1/agents", { all: true }, signal), watchList("v1/runs", asked(), draw, signal)]);
  const change = (changed, isWhole) => {
    query = isWhole ? changed : { ...query, ...changed };
    setQuery(query);
    return isWhole ? refresh() : list.filter(asked()).catch(report);
  };
  const onchange = ({ target }) => change({ [target.name]: target.value });
  const chip = (name, label) => button(label, { icon: "close", title: "Remove this filter", onclick: () => go("/runs", { ...query, [name]: null }) });
  const states = [["", "All states"], ...STATES.map((state) => [state, state[0].toUpperCase() + state.slice(1)])];
  const origins = new Map([["", "All origins"], ...ORIGINS]);
  if (query.origin) origins.set(query.origin, originName(query.origin));
  return page({ title: "Runs" }, h("div.stack",
    h("div.filters", { role: "search" },
      searchBox("Search runs", query.search, onchange, signal),
      agentFilter(agents, query.agent, onchange),
      select("state", states, { "aria-label": "State", value: query.state ?? "", onchange }),
      select("origin", [...origins], { "aria-label": "Origin", value: query.origin ?? "", onchange }),
      query.sender && chip("sender", `From ${bare(query.sender)}`),
      query.session && chip("session", `Session ${shortId(query.session)}`)),
    list.element));
}
