import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, href } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { badge, button, empty, page, table } from "../lib/ui.js";
import { usable, vacant, who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";
import { createSchedule } from "../schedules/form.js";
import { askToDelete, isConfigured, maySteer, next, outcome, setPaused, zoneOf } from "../schedules/parts.js";

export default async function schedules({ me, signal }) {
  const agents = usable(await get("v1/agents", {}, signal), me);
  const create = async () => {
    const made = await createSchedule(agents, me);
    if (made && !signal.aborted) go(path`/schedules/${made.scheduleId}`);
  };
  const add = agents.length > 0 && button("New schedule", { icon: "plus", kind: "primary", onclick: create });
  const draw = (items) => (items.length
    ? table(columns(me, () => list.reload()), items, { href: (one) => href`/schedules/${one.scheduleId}` })
    : empty("schedules", "No schedules", "A schedule sends an agent a message at set times, once or again and again."));
  const list = await watchList("v1/schedules", {}, draw, signal);
  return page({ title: "Schedules", actions: add }, list.element);
}

function columns(me, reload) {
  const fire = async ({ scheduleId }) => go(path`/runs/${(await post(path`v1/schedules/${scheduleId}/run`)).runId}`);
  const actions = (one) => {
    const small = (label, icon, key, options) => button(label, { icon, kind: "ghost small", bare: true, "data-key": `${key} ${one.scheduleId}`, ...options });
    const toggle = { once: true, onclick: () => setPaused(one, !one.paused).then(reload) };
    return maySteer(me, one) && [
      small("Run now", "runs", "run", { once: true, onclick: () => fire(one) }),
      one.paused ? small("Resume", "play", "pause", toggle) : one.nextRunAt ? small("Pause", "pause", "pause", toggle) : vacant(),
      isConfigured(one) ? vacant() : small("Delete", "trash", "delete", { onclick: () => askToDelete(one, reload) }),
    ];
  };
  const message = (one) => [h("span", plain(one.message)), one.lastFiring?.error && h("small.reason", one.lastFiring.error)];
  const when = ({ words, timezone }) => h("span.rule-words", { title: words }, words, " ", timezone !== zoneOf(me) && h("small", timezone));
  return [
    { title: "Message", class: "grow", cell: message },
    { title: "Agent", class: "wide name", cell: (one) => who(one.agentId) },
    { title: "When", class: "wide", cell: when },
    { title: "Made by", class: "wide muted", cell: (one) => one.createdBy ?? badge("Configuration") },
    { title: "Last", class: "wide", cell: (one) => outcome(one.lastFiring) },
    { title: "Next", class: "wide muted", cell: next },
    { title: "", class: "actions", cell: actions },
  ];
}
