import { get, path, post, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { href } from "../lib/router.js";
import { linked, plain } from "../lib/text.js";
import { button, facts, notice, page, section, time, toast } from "../lib/ui.js";
import { bare, cost, who, worked } from "../pages/parts.js";
import { region, watch, watchList } from "../pages/watch.js";
import { editSchedule } from "../schedules/form.js";
import { askToDelete, clockTime, isConfigured, mayEdit, maySteer, next, outcome, setPaused, timeList, titleOf, zoneOf } from "../schedules/parts.js";

const RESULT_CHARACTERS = 400;
// A firing whose run begins later than this says so.
const LATE_MS = 120_000;

export default async function schedule({ params: { id }, me, signal }) {
  const [title, buttons, about] = [h("span"), h("div.row.schedule-actions"), h("div.contents")];
  const url = path`v1/schedules/${id}`;
  const load = async (signal) => {
    const found = await get(url, {}, signal);
    const { cron, runAt, timezone, nextRunAt } = found;
    return { found, times: nextRunAt ? (await get("v1/schedule-preview", { cron, runAt, timezone }, signal)).times : [] };
  };
  const reloadAll = () => Promise.all([reload(), history.reload()]);
  const showButtons = region(buttons, (found) => maySteer(me, found) && actions(found, me, reloadAll));
  const showAbout = region(about, ({ found, times }) => summary(found, times, me));
  const reload = await watch(load, ({ found, times }) => {
    title.textContent = titleOf(found);
    showButtons(found);
    showAbout({ found, times });
  }, signal);
  const draw = (firings) => (firings.length ? h("ul.feed.firings", firings.map((one) => firing(one, me))) : h("p.muted", "It has not fired yet."));
  const history = await watchList(`${url}/firings`, {}, draw, signal);
  const runs = button("Its runs", { kind: "small", href: withQuery("#/runs", { origin: `schedule:${id}` }) });
  return page({ title, crumbs: [["Schedules", "#/schedules"]], narrow: true }, h("div.stack", buttons, about), section("History", { actions: runs }, history.element));
}

function actions(found, me, reload) {
  const fire = async () => {
    await post(path`v1/schedules/${found.scheduleId}/run`);
    toast("Started");
    await reload();
  };
  const toggle = { once: true, "data-key": "pause", onclick: () => setPaused(found, !found.paused).then(reload) };
  return [
    button("Run now", { icon: "runs", once: true, onclick: fire }),
    found.paused ? button("Resume", { icon: "play", ...toggle }) : found.nextRunAt && button("Pause", { icon: "pause", ...toggle }),
    mayEdit(me, found) && button("Edit", { icon: "edit", onclick: async () => (await editSchedule(found, me)) && reload() }),
    !isConfigured(found) && button("Delete", { kind: "danger", onclick: () => askToDelete(found, () => location.replace("#/schedules")) }),
  ];
}

function summary(found, times, me) {
  return [
    found.paused && notice("warn", `${found.pausedBy} paused it. It does not fire until it is resumed.`),
    isConfigured(found) && notice("", "It is written in the configuration, so it is edited and removed there."),
    h("div.card.schedule-message", h("small", "Message"), h("p", { tabindex: 0 }, found.message)),
    h("div.card.stack",
      h("h2", found.words, h("span.muted", ` (${found.timezone})`)),
      times.length > 0 && h("div", h("small", `Next, in your time zone (${zoneOf(me)})`), timeList(times, me))),
    h("div.card.run-facts", facts([
      ["Next", next(found)],
      ["Agent", who(found.agentId)],
      ["Runs as", who(found.owner)],
      ["Made by", found.createdBy && found.createdBy !== found.owner && bare(found.createdBy)],
      ["Cron rule", found.cron && h("code", found.cron)],
      ["Session", found.sessionId && h("a.mono", { href: href`/sessions/${found.sessionId}` }, shortId(found.sessionId))],
      ["Notifies", found.notify],
      ["Loosest mode", found.permissionMode],
      ["Created", time(found.createdAt)],
    ])),
  ];
}

function firing(one, me) {
  const { run } = one;
  const said = plain(run?.text.slice(0, RESULT_CHARACTERS) ?? "") + (run?.text.length > RESULT_CHARACTERS ? "…" : "");
  const isLate = run && new Date(run.createdAt) - new Date(one.at) > LATE_MS;
  return h("li",
    h("header", outcome(one), h("span.muted", clockTime(one.at, me)), one.startedBy && h("span.faint", `by ${one.startedBy}`)),
    one.error && h("p", one.error),
    said && h("p.muted", linked(said)),
    run?.approvals.length > 0 && h("p", "It waits for a person. ", h("a", { href: "#/approvals" }, "Open the approvals")),
    one.runId && h("footer.faint", run
      ? [h("a", { href: href`/runs/${run.runId}` }, `Run ${shortId(run.runId)}`), h("span", worked(run)), h("span", cost(run)), isLate && h("span", `Started late, ${clockTime(run.createdAt, me)}`)]
      : "Its run has been deleted."));
}
