// The dialogs that create and edit a schedule.

import { get, patch, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { ask, field, input, select, textarea } from "../lib/forms.js";
import { usable } from "../pages/parts.js";
import { ruleFields } from "./rule.js";

/** Gives the new schedule, or null when dismissed. */
export function createSchedule(agents, me) {
  const rule = ruleFields({}, me);
  const onsubmit = ({ agentId, message, notify }) => post("v1/schedules", { agentId, message, notify: notify.trim() || null, ...rule.value() });
  return ask({ title: "New schedule", wide: true }, { submit: "Create", onsubmit }, fields({}, agents, rule));
}

/** Sends only what was changed, since the rest may be hidden in part, or edited elsewhere meanwhile. */
export async function editSchedule(schedule, me) {
  const agents = new Set([schedule.agentId, ...usable(await get("v1/agents"), me)]);
  const rule = ruleFields(schedule, me);
  const controls = h("div.form", fields(schedule, [...agents], rule));
  const read = () => ({
    rule: JSON.stringify(rule.value()),
    ...Object.fromEntries(["agentId", "message", "sessionId", "notify"].map((name) => [name, controls.querySelector(`[name=${name}]`)?.value])),
  });
  const before = read();
  const onsubmit = () => {
    const { rule: timing, ...changed } = Object.fromEntries(Object.entries(read()).filter(([name, value]) => value !== before[name]));
    for (const name of ["sessionId", "notify"]) if (name in changed) changed[name] = changed[name].trim() || null;
    return patch(path`v1/schedules/${schedule.scheduleId}`, { ...changed, ...(timing && rule.value()) });
  };
  return ask({ title: "Edit the schedule", wide: true }, { submit: "Save", onsubmit }, controls);
}

function fields({ agentId, message, sessionId, notify }, agents, rule) {
  const sessions = sessionId && [[sessionId, `The same each time (${shortId(sessionId)})`], ["", "A new one each time"]];
  return [
    field("Agent", select("agentId", agents, { value: agentId })),
    field("Message", textarea("message", { required: true, rows: 3, value: message })),
    rule.element,
    sessions && field("Session", select("sessionId", sessions)),
    field("Notify", input("notify", { placeholder: "Optional", value: notify }),
      ["Results and failures go there: a URL, or a channel such as ", h("code", "telegram"), ".", notify && " Of a URL, only the host is shown."]),
  ];
}
