import { configNotice } from "../agents/config.js";
import { runtimeOffers } from "../agents/runtimes.js";
import { get, getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { pending } from "../lib/pending.js";
import { go } from "../lib/router.js";
import { empty, page, section } from "../lib/ui.js";
import { agentTable, hostTable } from "../pages/agents.js";
import { graph } from "../pages/graph.js";
import { administers } from "../pages/parts.js";
import { amount, budgetBars, dailyChart, daysAgo, shareBars, shares, total } from "../pages/spend.js";
import { region, watch } from "../pages/watch.js";

const SPANS = [7, 30, 90];

export default async function overview({ query, me, signal }) {
  const span = SPANS.find((days) => days === Number(query.days)) ?? 30;
  const parts = Object.fromEntries(["tiles", "graph", "chart", "agents", "hosts", "shares"].map((name) => [name, h("div.contents")]));
  const show = {
    tiles: region(parts.tiles, tiles),
    graph: region(parts.graph, ({ delegations, agents }) => card("Delegation", null,
      delegations.length ? graph(delegations, agents) : hint("No agent may send tasks to another. Give one ", h("code", "delegates"), " in agents.yaml."))),
    chart: region(parts.chart, ({ rows, dayLimit }) => card("Spend by day", amount(total(rows)),
      shares(rows, "agentId").length ? dailyChart(rows, span, dayLimit) : hint(`No model was called in the last ${span} days.`))),
    agents: region(parts.agents, (agents) => section("Agents", {}, agents.length
      ? agentTable(agents, me)
      : empty("agent", "No agents to show", "Agents are named in agents.yaml, and you see those of the namespaces in which you have a role."))),
    hosts: region(parts.hosts, (hosts) => hosts.length > 0 && section("Joined hosts", {}, hostTable(hosts, me, () => reload()))),
    shares: region(parts.shares, breakdown),
  };
  const now = {};
  const update = (news) => {
    const { agents, hosts, usage, delegations } = Object.assign(now, news);
    if (!agents || !usage) return;
    const rows = usage.spend.filter(({ day }) => day >= daysAgo(span - 1));
    const sum = (start) => total(usage.spend.filter(({ day }) => day.startsWith(start)));
    const waiting = `${pending.items.length}${pending.hasMore ? "+" : ""}`;
    show.tiles({ agents, waiting, today: sum(daysAgo(0)), month: sum(daysAgo(0).slice(0, 7)) });
    show.graph({ delegations, agents: agents.map(({ id, presence }) => ({ id, presence })) });
    show.chart({ rows, dayLimit: dayLimit(usage.budgets, me) });
    show.agents(agents);
    show.hosts(hosts);
    show.shares({ rows, budgets: usage.budgets });
  };
  const loadStatus = async (signal) => {
    const [agents, hosts] = await Promise.all([getAll("v1/agents", { all: true }, signal), get("v1/hosts", {}, signal)]);
    return { agents, hosts };
  };
  const loadSpend = async (signal) => {
    // At least 31 days, to have the whole month.
    const [usage, delegations] = await Promise.all([
      get("v1/usage", { since: daysAgo(Math.max(span, 31) - 1), by: "day,user,agent,model" }, signal), get("v1/delegations", { since: daysAgo(span - 1) }, signal)]);
    return { usage, delegations };
  };
  const [reload] = await Promise.all([watch(loadStatus, update, signal), watch(loadSpend, update, signal)]);
  pending.addEventListener("change", () => update({}), { signal });
  const actions = select("days", SPANS.map((days) => [days, `Last ${days} days`]), {
    "aria-label": "Period", value: span, onchange: (event) => go("/", { days: event.target.value }),
  });
  return page({ title: "Overview", actions }, await Promise.all([configNotice(me, signal), runtimeOffers(me, signal)]), parts.tiles, h("div.cards", parts.graph, parts.chart), parts.agents, parts.hosts, parts.shares);
}

/** The daily budget that covers all that this person's chart shows, if there is one. */
function dayLimit(budgets, me) {
  const covers = ({ agentId, namespace, user }) => !agentId && !namespace && (administers(me) ? !user : user === me.name);
  return budgets.find((budget) => budget.key === "dayUsd" && covers(budget))?.limitUsd;
}

function tiles({ agents, waiting, today, month }) {
  const having = (presence) => agents.filter((agent) => agent.presence === presence).length;
  const tile = (label, value, note, href, tone) => h(href ? "a.tile" : "div.tile", { href, class: tone }, h("span.muted", label), h("strong", value), h("small", note));
  const spent = (label, sum, period) => tile(label, amount({ ...sum, unpriced: sum.usd ? 0 : sum.unpriced }),
    [plural(sum.runs, "run"), sum.unpriced > 0 && `, ${plural(sum.unpriced, "unpriced call")}`], `#/cost?period=${period}`);
  return h("div.tiles",
    tile("Agents at work", having("working"), `${agents.length - having("offline")} of ${agents.length} online`, "#/runs?state=running"),
    tile("Approvals", waiting, waiting === "0" ? "Nothing waits" : "Waiting for a decision", "#/approvals", waiting !== "0" && "warn"),
    spent("Spent today", today, "today"),
    spent("Spent this month", month, "month"));
}

function breakdown({ rows, budgets }) {
  const [people, agents, models] = ["user", "agentId", "model"].map((key) => shares(rows, key));
  return h("div.cards.thirds",
    card("Budgets", null, budgets.length ? budgetBars(budgets) : hint("No daily or monthly budget to show.")),
    people.length > 1 && card("Spend by person", null, shareBars(people)),
    card("Spend by agent", null, agents.length ? shareBars(agents, true) : hint("Nothing yet.")),
    card("Spend by model", null, models.length ? shareBars(models) : hint("Nothing yet.")));
}

const card = (title, aside, content) => h("section.card.figure", { "aria-label": title }, h("header", h("h2", title), h("span.muted", aside)), content);

const hint = (...text) => h("p.hint", h("span", text));
