import { get, path, post, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ask, confirm, field, input, select, textarea } from "../lib/forms.js";
import { go, href } from "../lib/router.js";
import { badge, button, empty, page, status, table, time } from "../lib/ui.js";
import { has, namespaceOf, usable, vacant, who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";

const WEEK = ["Sundays", "Mondays", "Tuesdays", "Wednesdays", "Thursdays", "Fridays", "Saturdays"];
const DAYS = new Map([
  ["*", "Daily"], ["MON-FRI", "Weekdays"], ["1-5", "Weekdays"],
  ...WEEK.flatMap((name, number) => [[String(number), name], [name.slice(0, 3).toUpperCase(), name]]),
]);

export default async function schedules({ me, signal }) {
  const agents = usable(await get("v1/agents", {}, signal), me);
  const add = () => agents.length > 0 && button("New schedule", { icon: "plus", kind: "primary", onclick: () => create(agents, list.reload) });
  const draw = (items) => (items.length
    ? table(columns(me, () => list.reload()), items)
    : empty("schedules", "No schedules", "A schedule sends an agent a message at set times, once or again and again."));
  const list = await watchList("v1/schedules", {}, draw, signal);
  return page({ title: "Schedules", actions: add() }, list.element);
}

function columns(me, reload) {
  const fire = async ({ scheduleId }) => go(path`/runs/${(await post(path`v1/schedules/${scheduleId}/run`)).runId}`);
  const drop = ({ scheduleId }) => confirm("Delete this schedule?", "It fires no more. A run that it has started goes on.", "Delete", () => remove(path`v1/schedules/${scheduleId}`).then(reload));
  const small = (label, icon, one, act) => button(label, { icon, kind: "ghost small", bare: true, once: act === fire, "data-key": `${label} ${one.scheduleId}`, onclick: () => act(one) });
  const actions = (one) => has(me, "member", namespaceOf(one.agentId))
    && [small("Run now", "play", one, fire), one.createdBy ? small("Delete", "trash", one, drop) : vacant()];
  return [
    { title: "Message", class: "grow", cell: (one) => [h("span", { title: one.message }, one.message), h("small.underneath", `${one.agentId} · ${rule(one)}`)] },
    { title: "Agent", class: "wide name", cell: (one) => who(one.agentId) },
    { title: "When", class: "wide", cell: (one) => [h("span", { title: one.cron }, rule(one)), h("small", ` ${one.timezone}`)] },
    { title: "Made by", class: "wide muted", cell: (one) => one.createdBy ?? badge("Configuration") },
    { title: "Last", class: "wide", cell: ({ lastFiring }) => firing(lastFiring) },
    { title: "Next", class: "muted", cell: (one) => time(one.nextRunAt) },
    { title: "", class: "actions", cell: actions },
  ];
}

/** The commonest rules in words, and any other as it was written. */
function rule({ cron, runAt }) {
  if (!cron) return `Once, ${runAt.replace("T", " ")}`;
  const [, minute, hour, weekday] = cron.toUpperCase().match(/^(\d+) (\d+) \* \* (\S+)$/) ?? [];
  return DAYS.has(weekday) ? `${DAYS.get(weekday)} at ${hour}:${minute.padStart(2, "0")}` : cron;
}

function firing(last) {
  if (!last) return h("span.faint", "Never");
  const shown = h("span", { title: last.error }, status(last.outcome));
  return last.runId ? h("a.plain", { href: href`/runs/${last.runId}` }, shown) : shown;
}

function create(agents, reload) {
  const rules = {
    Repeatedly: field("Cron", input("cron", { required: true, class: "mono", value: "0 9 * * MON-FRI" }), "Minute, hour, day of month, month and day of week."),
    Once: field("Date and time", input("runAt", { required: true, type: "datetime-local" })),
  };
  const rule = h("div", rules.Repeatedly);
  const onsubmit = ({ notify, ...rest }) => post("v1/schedules", { ...rest, notify: notify || null }).then(reload);
  return ask("New schedule", { submit: "Create", onsubmit },
    field("Agent", select("agentId", agents)),
    field("Message", textarea("message", { required: true, rows: 3 })),
    h("div.pair",
      field("Runs", select(null, Object.keys(rules), { onchange: ({ target }) => fill(rule, rules[target.value]) })),
      field("Time zone", input("timezone", { required: true, value: Intl.DateTimeFormat().resolvedOptions().timeZone }))),
    rule,
    field("Notify", input("notify", { placeholder: "Optional" }), ["Results and failures go there: a URL, or a channel such as ", h("code", "telegram"), "."]));
}
