import { get, getAll, getPage, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural, shortId } from "../lib/format.js";
import { ask, field, select } from "../lib/forms.js";
import { go, href } from "../lib/router.js";
import { button, copyButton, facts, notice, page, section, status, table, time } from "../lib/ui.js";
import { originOf } from "../pages/origin.js";
import { cost, isUnfinished, mayChangeRun, usable, who, worked } from "../pages/parts.js";
import { timeline } from "../pages/timeline.js";
import { region, watch } from "../pages/watch.js";
import { reviewLink } from "../review/link.js";
import { drawn, Markdown } from "../transcript/markdown.js";
import { WorkflowPanel } from "../workflow/panel.js";

const EVENTS_AT_ONCE = 200;

export default async function run({ params: { id }, me, signal }) {
  const [buttons, head, answer, family, steps] = [h("div.row"), h("div.contents"), h("div.contents"), h("div.contents"), h("div.stack")];
  const [events, unfolded] = [new Map(), new Set()];
  const workflow = new WorkflowPanel();
  let [wanted, last] = [EVENTS_AT_ONCE, 0];
  const loadEvents = async (signal) => {
    while (events.size < wanted && events.get(last)?.type !== "done") {
      const { items, next } = await getPage(path`v1/runs/${id}/timeline`, { cursor: last, limit: EVENTS_AT_ONCE }, signal);
      for (const event of items) events.set(event.id, event);
      last = Math.max(last, items.at(-1)?.id ?? 0);
      if (!next) return false;
    }
    return events.get(last)?.type !== "done";
  };
  const load = async (signal) => {
    const found = await get(path`v1/runs/${id}`, {}, signal);
    // A workflow's steps are read from all of its events.
    if (found.steps.length) wanted = Infinity;
    const [tree, hasMore, { metadata: session }] = await Promise.all([
      getAll("v1/runs", { rootRunId: found.rootRunId }, signal), loadEvents(signal), get(path`v1/sessions/${found.sessionId}`, { messages: false }, signal),
    ]);
    return { found, tree, hasMore, session };
  };
  const more = () => {
    wanted = events.size + EVENTS_AT_ONCE;
    return reload();
  };
  const show = {
    buttons: region(buttons, (found) => mayChangeRun(found, me) && actions(found, me, () => reload())),
    head: region(head, (found) => summary(found, me)),
    answer: region(answer, ([label, text]) => text && h("div.card.answer", h("small", label), new Markdown().set(text).element)),
    family: region(family, (tree) => tree.length > 1 && section(tree.some((run) => run.steps.length) ? "Runs" : "Delegation", { note: "A run's cost includes the tasks below it. Its working time does not." }, treeTable(tree, id))),
    steps: region(steps, ({ size, hasMore }) => [
      size ? timeline([...events.values()], unfolded) : h("p.muted", "Nothing has happened yet."),
      hasMore && button("Show later events", { kind: "centered", onclick: more }),
    ]),
  };
  const reload = await watch(load, ({ found, tree, hasMore, session }) => {
    const { runId, agentId, sender, state, summary, openTasks } = found;
    show.buttons({ runId, agentId, sender, state, summary, hasOpenTasks: openTasks > 0 });
    show.head({ ...found, work: session.work });
    workflow.update(found, events.values());
    show.answer([state === "completed" ? "Answer" : "Last said", found.text]);
    show.family(tree);
    show.steps({ size: events.size, hasMore });
  }, signal);
  await drawn();
  return page({ title: shortId(id), crumbs: [["Runs", "#/runs"]], actions: buttons }, h("div.stack", head, workflow.element, answer), family, section("Timeline", {}, steps));
}

function actions(run, me, reload) {
  const act = (verb, body) => post(path`v1/runs/${run.runId}/${verb}`, body);
  const open = ({ runId }) => go(path`/runs/${runId}`);
  const [question, submit, effect] = isUnfinished(run)
    ? [`Cancel this run of ${run.agentId}?`, "Cancel the run", "Its processes end, and so do the tasks that it has sent."]
    : [`Cancel the tasks of ${run.agentId}?`, "Cancel the tasks", "The run itself has ended. All that still runs below it stops."];
  const cancel = () => ask(question, { submit, dismiss: "Let it go on", kind: "danger", onsubmit: () => act("cancel").then(reload) },
    h("p.truncate", run.summary), h("p.muted", effect));
  const reassign = async () => {
    const others = usable(await get("v1/agents"), me).filter((id) => id !== run.agentId);
    if (!others.length) throw new Error("There is no other agent that you may give work to.");
    const hint = `It gets the same message, in a new session.${isUnfinished(run) ? " This run is cancelled first." : ""}`;
    ask("Reassign this run", { submit: "Reassign", onsubmit: (body) => act("reassign", body).then(open) }, field("Agent", select("agentId", others), hint));
  };
  return [
    button("Reassign", { onclick: reassign }),
    // Each keeps its own place, so that a run which ends cannot put Retry under the pointer.
    button("Retry", { once: true, disabled: isUnfinished(run), onclick: () => act("retry").then(open) }),
    button("Cancel", { kind: "danger", disabled: !isUnfinished(run) && !run.hasOpenTasks, onclick: cancel }),
  ];
}

function summary(run, me) {
  const link = (to, id) => id && h("a.mono", { href: href`/${to}/${id}` }, shortId(id));
  const { output_tokens: output, ...input } = run.usage;
  return [
    h("h2.headline", run.summary),
    run.error && notice(run.state === "failed" ? "danger" : "", run.error, " ", h("code.faint", run.code)),
    run.approvals.length > 0 && !run.steps.length && notice("warn", `It waits for a decision on ${run.approvals.map(({ toolName }) => toolName).join(", ")}. `, h("a", { href: "#/approvals" }, "Open the approvals")),
    !isUnfinished(run) && run.openTasks > 0 && notice("", `It has ended, with ${plural(run.openTasks, "task")} still under way.`),
    run.denied.length > 0 && notice("warn", `${plural(run.denied.length, "call")} refused: ${[...new Set(run.denied.map(({ toolName }) => toolName))].join(", ")}.`),
    h("div.card.run-facts", facts([
      ["State", status(run.state)],
      ["Agent", who(run.agentId)],
      ["Taken over by", run.fallbackAgentId && who(run.fallbackAgentId)],
      ["From", who(run.sender)],
      ["Origin", originOf(run)],
      ["Started", time(run.createdAt)],
      ["Worked", worked(run)],
      ["Cost", cost(run)],
      ["Tokens", !run.steps.length && `${count(Object.values(input).reduce((a, b) => a + b))} in, ${count(output)} out`],
      ["Changes", reviewLink({ id: run.sessionId, agentId: run.agentId, work: run.work }, me, "small")],
      ["Landed on", run.landed && h("code", run.landed.branch)],
      ["Session", link("sessions", run.sessionId)],
      ["Retry of", link("runs", run.retryOf)],
      ["Retried as", run.retries.length > 0 && h("span.row", run.retries.map((id) => link("runs", id)))],
      ["Receipt", run.receipt && h("span.copyable", h("code", shortId(run.receipt)), copyButton(run.receipt, "Copy the receipt"))],
    ])),
  ];
}

function treeTable(runs, currentId) {
  const ids = new Set(runs.map(({ runId }) => runId));
  // A parent in another namespace may be out of reach.
  const children = Map.groupBy(runs.toReversed(), ({ parentRunId }) => (ids.has(parentRunId) ? parentRunId : null));
  const below = (parent, depth) => (children.get(parent) ?? []).flatMap((run) => [{ ...run, depth }, ...below(run.runId, depth + 1)]);
  const branch = (run) => h("span.branch", { style: { "--depth": run.depth }, class: run.depth > 0 && "child", "aria-current": run.runId === currentId && "true" }, who(run.agentId));
  return h("div.tree", table([
    { title: "Agent", cell: branch },
    { title: "Message", class: "grow wide", cell: (run) => run.summary },
    { title: "State", cell: (run) => status(run.state) },
    { title: "Worked", class: "wide number muted", cell: worked },
    { title: "Cost", class: "number", cell: (run) => cost(run) },
  ], below(null, 0), { href: (run) => href`/runs/${run.runId}` }));
}
