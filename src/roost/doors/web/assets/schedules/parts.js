// What the list of schedules and the page of one share.

import { patch, path, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirm } from "../lib/forms.js";
import { plain } from "../lib/text.js";
import { status, time } from "../lib/ui.js";
import { isOwner, namespaceOf, steers } from "../pages/parts.js";

const TITLE_CHARACTERS = 48;

export const zoneOf = (me) => me.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;

export const isConfigured = (schedule) => !schedule.createdBy;

/** Whether the person may run, pause and delete it. */
export const maySteer = (me, schedule) => steers(me, namespaceOf(schedule.agentId), schedule.owner);

export const mayEdit = (me, schedule) => maySteer(me, schedule) && !isConfigured(schedule) && (schedule.owner === me.name || isOwner(me));

/** The name that the configuration gives it, or else the start of its message. */
export function titleOf(schedule) {
  const letters = [...(isConfigured(schedule) ? schedule.scheduleId : plain(schedule.message).replace(/\s+/g, " "))];
  return letters.slice(0, TITLE_CHARACTERS).join("") + (letters.length > TITLE_CHARACTERS ? "…" : "");
}

export function next({ paused, nextRunAt }) {
  if (paused) return status("paused");
  return nextRunAt ? time(nextRunAt) : h("span.faint", "Over");
}

/** A firing's outcome. While its run goes on, it has that run's state. */
export function outcome(firing) {
  if (!firing) return h("span.faint", "Never");
  if (firing.outcome === "started") return status(firing.run?.state ?? "started");
  return status(firing.code === "cancelled" ? "cancelled" : firing.outcome);
}

export function clockTime(when, me) {
  const isThisYear = new Date(when).getFullYear() === new Date().getFullYear();
  const day = { weekday: "short", month: "short", day: "numeric", year: isThisYear ? undefined : "numeric" };
  return new Date(when).toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone: zoneOf(me) });
}

export const timeList = (times, me) => h("ul.next-times", times.map((when) => h("li", clockTime(when, me))));

export const setPaused = ({ scheduleId }, paused) => patch(path`v1/schedules/${scheduleId}`, { paused });

export function askToDelete(schedule, done) {
  const text = `${schedule.agentId} is sent it no more, and its history goes. Its runs stay, and one that is under way goes on.`;
  return confirm(`Delete “${titleOf(schedule)}”?`, text, "Delete", () => remove(path`v1/schedules/${schedule.scheduleId}`).then(done));
}
