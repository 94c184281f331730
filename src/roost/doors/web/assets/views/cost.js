import { get, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { field, form, input, select } from "../lib/forms.js";
import { invalid } from "../lib/problems.js";
import { go } from "../lib/router.js";
import { button, empty, page, section, table } from "../lib/ui.js";
import { administers, who } from "../pages/parts.js";
import { amount, dailyChart, daysAgo, shares, total } from "../pages/spend.js";
import { region, watch } from "../pages/watch.js";

const DAY_MS = 86_400_000;
const MAX_BARS = 366;
const firstOfMonth = (day) => `${day.slice(0, 8)}01`;
const daysBetween = (first, last) => Math.round((new Date(last) - new Date(first)) / DAY_MS);
const isDay = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && new Date(text).toJSON()?.startsWith(text);
const lastDays = (days) => [`Last ${days} days`, () => [daysAgo(days - 1), daysAgo(0)]];
const PERIODS = {
  today: ["Today", () => [daysAgo(0), daysAgo(0)]],
  7: lastDays(7),
  30: lastDays(30),
  90: lastDays(90),
  month: ["This month", () => [firstOfMonth(daysAgo(0)), daysAgo(0)]],
  last: ["Last month", (end = daysAgo(new Date().getUTCDate())) => [firstOfMonth(end), end]],
};
const KEYS = { user: "Person", agentId: "Agent", model: "Model" };

export default async function cost({ query, me, signal }) {
  const isCustom = isDay(query.since) && isDay(query.until) && query.since <= query.until;
  const period = isCustom ? "custom" : Object.hasOwn(PERIODS, query.period) ? query.period : "month";
  const [since, until] = isCustom ? [query.since, query.until] : PERIODS[period][1]();
  const chosen = Object.keys(KEYS).filter((key) => query[key]);
  const report = h("div.contents");
  const show = region(report, (rows) => breakdown(rows.filter((row) => chosen.every((key) => row[key] === query[key])), since, until, query));
  await watch((signal) => get("v1/usage", { since, until, by: "day,user,agent,model" }, signal), ({ spend }) => show(spend), signal);

  const onchange = ({ target: { value } }) => go("/cost", value === "custom" ? { ...query, period: null, since, until } : { ...query, period: value, since: null, until: null });
  const options = ["today", "7", "30", "90", "month", "last"].map((key) => [key, PERIODS[key][0]]);
  const periods = select("period", [...options, ["custom", "Choose the days"]], { "aria-label": "Period", value: period, onchange });
  const chip = (key) => button(`${KEYS[key]}: ${query[key]}`, { icon: "close", title: "Remove this filter", onclick: () => go("/cost", { ...query, [key]: null }) });
  const whose = administers(me) ? "" : " You see only what your own work has cost.";
  return page({ title: "Cost", actions: periods },
    h("div.stack", isCustom && dayFields(query), chosen.length > 0 && h("div.filters", chosen.map(chip)), h("p.muted", `From ${since} through ${until}. Days are UTC, as budgets are.${whose}`)),
    report);
}

function dayFields(query) {
  const day = (label, name) => field(label, input(name, { type: "date", required: true, max: "9999-12-31", value: query[name] }));
  const onsubmit = (days) => {
    if (days.until < days.since) throw invalid("until", "The last day is before the first.");
    go("/cost", { ...query, ...days });
  };
  return h("div.days", form({ submit: "Show", kind: "", onsubmit }, day("First day", "since"), day("Last day", "until")));
}

function breakdown(rows, since, until, query) {
  if (!shares(rows, "agentId").length) return empty("cost", "Nothing was spent", "No model was called in this period.");
  const [sum, span] = [total(rows), daysBetween(since, until) + 1];
  const figure = h("section.card.figure", { "aria-label": "Total" },
    h("header", h("h2.headline", amount(sum)), h("span.muted", `${plural(sum.runs, "run")}, ${count(sum.tokens)} tokens`)),
    span > 1 && span <= MAX_BARS && dailyChart(rows, span, null, daysBetween(until, daysAgo(0))));
  return [figure, Object.entries(KEYS).map(([key, title]) => section(`By ${title.toLowerCase()}`, {}, table([
    { title, class: "grow", cell: ({ name }) => (key === "model" ? name || "No model" : who(name)) },
    { title: "Runs", class: "wide number muted", cell: ({ runs }) => count(runs) },
    { title: "Tokens", class: "wide number muted", cell: ({ tokens }) => count(tokens) },
    { title: "Share", class: "number muted", cell: ({ usd }) => (usd ? `${Math.round((100 * usd) / sum.usd)}%` : "–") },
    { title: "Cost", class: "number", cell: amount },
  ], shares(rows, key), { href: ({ name }) => withQuery("#/cost", { ...query, [key]: name }) })))];
}
