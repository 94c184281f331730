// The fields that say when a schedule fires, and what they come to in words and times.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, input, select } from "../lib/forms.js";
import { timeList, zoneOf } from "./parts.js";

const TYPING_MS = 200;
const WEEK = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
// By the last three fields of the cron rule.
const DAYS = new Map([
  ["* * *", "Every day"], ["* * MON-FRI", "Weekdays"],
  ...WEEK.map((day) => [`* * ${day.slice(0, 3).toUpperCase()}`, `Every ${day}`]),
  ["1 * *", "First of the month"], ["L * *", "Last of the month"],
]);
const HOURLY = "0 * * * *";

/** Gives {element, value}. `value()` is {cron, timezone} or {runAt, timezone}. */
export function ruleFields(schedule, me) {
  const repeat = select(null, [[HOURLY, "Every hour"], ...DAYS, ["custom", "By a cron rule"], ["once", "Once"]]);
  const at = input(null, { type: "time", value: "09:00", required: true });
  const cron = input("cron", { required: true, class: "mono", spellcheck: "false", value: schedule.cron ?? "0 9 * * MON-FRI" });
  const runAt = input("runAt", { required: true, type: "datetime-local", max: "9998-12-31T23:59", value: schedule.runAt && localMoment(schedule) });
  const timezone = input("timezone", { required: true, list: "zones", spellcheck: "false", value: schedule.timezone ?? zoneOf(me) });
  const fields = new Map([
    [at, field("At", at)],
    [cron, field("Cron rule", cron, "Minute, hour, day of month, month and day of week.")],
    [runAt, field("Date and time", runAt)],
  ]);
  const preview = h("div.rule-preview", { role: "status" });
  const value = () => ({ ...(cron.disabled ? { runAt: runAt.value } : { cron: cron.value }), timezone: timezone.value.trim() });

  const readCron = () => {
    const [, minute, hour, days] = cron.value.trim().toUpperCase().match(/^([0-5]?\d) ([01]?\d|2[0-3]) (.*)$/) ?? [];
    repeat.value = DAYS.has(days) ? days : cron.value === HOURLY ? HOURLY : "custom";
    if (DAYS.has(days)) at.value = `${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
  };
  const writeCron = () => {
    const [hour, minute] = at.value.split(":").map(Number);
    if (DAYS.has(repeat.value) && at.value) cron.value = `${minute} ${hour} ${repeat.value}`;
    if (repeat.value === HOURLY) cron.value = HOURLY;
  };
  let [asked, timer] = [0, null];
  const describe = async () => {
    const [turn, rule] = [++asked, value()];
    const shown = await previewOf(rule, me);
    if (turn === asked) fill(preview, shown);
  };
  const update = (delay) => {
    const isOnce = repeat.value === "once";
    for (const [control, isUsed] of [[at, DAYS.has(repeat.value)], [cron, !isOnce], [runAt, isOnce]]) {
      control.disabled = fields.get(control).hidden = !isUsed;
    }
    clearTimeout(timer);
    timer = setTimeout(describe, delay);
  };
  const oninput = ({ target }) => {
    if (target === cron) readCron();
    if (target === repeat || target === at) writeCron();
    update(TYPING_MS);
  };
  if (schedule.runAt) repeat.value = "once";
  else readCron();
  update(0);
  const element = h("div.form.rule", { oninput },
    h("div.pair", field("Repeat", repeat), fields.get(at)),
    h("div.pair", fields.get(cron), fields.get(runAt), field("Time zone", timezone)),
    h("datalist", { id: "zones" }, [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])].map((zone) => h("option", { value: zone }))),
    preview);
  return { element, value };
}

async function previewOf(rule, me) {
  if (!Object.values(rule).every((text) => text.trim())) return h("p.muted", "Say when, and its next times appear here.");
  try {
    const { words, times } = await get("v1/schedule-preview", rule);
    if (!times.length) return h("p", h("b", words), ". That time is over.");
    return [h("p", h("b", words), ` (${rule.timezone})`), h("small", `Next, in your time zone (${zoneOf(me)})`), timeList(times.slice(0, 3), me)];
  } catch (error) {
    return h("p.muted", (Object.values(error.fields ?? {})[0] ?? error.message).replaceAll("`", ""));
  }
}

/** `runAt` as the clock of the schedule's zone shows it, whatever form it was written in. */
function localMoment({ runAt, timezone }) {
  const hasOffset = /\d[T ].*(Z|[+-]\d\d:?\d*)$/i.test(runAt);
  const moment = hasOffset ? new Date(runAt).toLocaleString("sv", { timeZone: timezone }) : runAt;
  return `${moment.replace(" ", "T")}T00:00`.slice(0, 16);
}
