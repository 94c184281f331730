import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { input, select } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { go, href, refresh, setQuery } from "../lib/router.js";
import { button, empty, page, report, status, table, time } from "../lib/ui.js";
import { agentFilter, bare, cost, who, worked } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";

const STATES = ["queued", "running", "waiting", "completed", "failed", "cancelled", "expired"];
const TYPING_MS = 200;

const COLUMNS = [
  { title: "Message", class: "grow", cell: (run) => [run.summary, underneath(run)] },
  { title: "State", cell: (run) => status(run.state) },
  { title: "Agent", class: "wide name", cell: (run) => who(run.agentId) },
  { title: "From", class: "wide muted", cell: (run) => h("span.from", icon(run.parentRunId ? "tree" : "user"), bare(run.sender)) },
  { title: "Worked", class: "wide number muted", cell: worked },
  { title: "Cost", class: "wide number", cell: (run) => cost(run) },
  { title: "Started", class: "wide number muted", cell: (run) => time(run.createdAt) },
];

const underneath = (run) => h("small.underneath", run.agentId, " · ", time(run.createdAt), " · ", cost(run));

export default async function runs({ query, signal }) {
  const asked = () => ({ search: query.search, agentId: query.agent, state: query.state, sender: query.sender, sessionId: query.session });
  const draw = (items, hasMore) => {
    if (items.length) return table(COLUMNS, items, { href: (run) => href`/runs/${run.runId}` });
    if (!Object.values(asked()).some(Boolean)) return empty("runs", "No runs yet", "Each message to an agent is a run, whichever way it came in.", button("Start a chat", { href: "#/chat" }));
    const text = hasMore ? "None of the newest runs matches. Older ones have not been searched yet." : "Search looks at the start of each message, and at run ids.";
    return empty("search", "No run matches", text, button("Clear the filters", { onclick: () => change({}, true) }));
  };
  const [agents, list] = await Promise.all([get("v1/agents", { all: true }, signal), watchList("v1/runs", asked(), draw, 2000, signal)]);
  const change = (changed, isWhole) => {
    query = isWhole ? changed : { ...query, ...changed };
    setQuery(query);
    return isWhole ? refresh() : list.filter(asked()).catch(report);
  };
  const onchange = ({ target }) => change({ [target.name]: target.value });
  let typing;
  const oninput = (event) => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || onchange(event), TYPING_MS);
  };
  const chip = (name, label) => button(label, { icon: "close", title: "Remove this filter", onclick: () => go("/runs", { ...query, [name]: null }) });
  const states = [["", "All states"], ...STATES.map((state) => [state, state[0].toUpperCase() + state.slice(1)])];
  return page({ title: "Runs" }, h("div.stack",
    h("div.filters", { role: "search" },
      h("label.search-box", icon("search"), input("search", { type: "search", placeholder: "Search runs", "aria-label": "Search runs", maxlength: 200, value: query.search, oninput })),
      agentFilter(agents, query.agent, onchange),
      select("state", states, { "aria-label": "State", value: query.state ?? "", onchange }),
      query.sender && chip("sender", `From ${bare(query.sender)}`),
      query.session && chip("session", `Session ${shortId(query.session)}`)),
    list.element));
}
