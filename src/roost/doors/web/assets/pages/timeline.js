// A run's events as steps in time. A call and its result are one step, as are a request and its decision.

import { partsOf } from "../chat/files.js";
import { fill, h } from "../lib/dom.js";
import { count, dateTime, duration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { plain } from "../lib/text.js";
import { codeBlock } from "../lib/ui.js";
import { bare } from "./parts.js";

const BRIEF_CHARACTERS = 200;
const DECISIONS = { allow_once: "Allowed", allow_always: "Always allowed", deny: "Refused", expired: "Expired", cancelled: "Cancelled" };

const asJson = (value) => JSON.stringify(value, null, 2);
const textOf = ({ content }, type = "text") => content.filter((block) => block.type === type).map((block) => block[type]).join("");
const gist = (input) => Object.values(input).filter((value) => typeof value === "string").join(" · ");

function briefOf(message) {
  const { text, files } = partsOf(message);
  return [plain(text.slice(0, BRIEF_CHARACTERS)), ...files.map(({ name }) => name)].filter(Boolean).join(" · ");
}

function stepsOf(events) {
  const [steps, open] = [[], new Map()];
  let previous;
  for (const { id, type, at, data } of events) {
    const now = Date.parse(at);
    const add = (symbol, title, brief, texts, more) => {
      steps.push({ id, start: now, end: now, symbol, title, brief, texts, ...more });
      return steps.at(-1);
    };
    if (type === "user") add("user", `From ${bare(data.sender)}`, briefOf(data.message), { Message: textOf(data.message) });
    else if (type === "assistant") {
      const [text, calls] = [textOf(data.message), data.message.content.filter((block) => block.type === "tool_use")];
      const tokens = `${count(Object.values(data.usage).reduce((a, b) => a + b, 0))} tokens`;
      const texts = { Thinking: textOf(data.message, "thinking"), Answer: text, Calls: calls.length && asJson(calls), [tokens]: asJson(data.usage) };
      add("thinking", "Model", plain(text.slice(0, 2 * BRIEF_CHARACTERS)) || `Calls ${calls.map(({ name }) => name).join(", ")}`, texts, { start: previous ?? now, tone: "accent" });
    } else if (type === "tool_started") {
      open.set(data.tool_use_id, add("tool", data.tool_name, gist(data.input), { Input: asJson(data.input) }, { end: null, tone: "ok" }));
    } else if (type === "tool_result") {
      const { tool_use_id: call, tool_name: name, output, is_error: failed } = data.result;
      const step = open.get(call) ?? add("tool", name, output, {});
      open.delete(call);
      Object.assign(step, { end: now, tone: failed ? "danger" : "ok", texts: { ...step.texts, [failed ? "Error" : "Output"]: output } });
    } else if (type === "approval") {
      const title = data.kind === "question" ? "Question" : "Approval";
      open.set(data.approval_id, add("approvals", title, `${data.tool_name}: ${gist(data.input)}`, { Input: asJson(data.input) }, { end: null, tone: "warn" }));
    } else if (type === "approval_resolved" && open.has(data.approval_id)) {
      const step = open.get(data.approval_id);
      const brief = `${DECISIONS[data.decision]}${data.decided_by ? ` by ${data.decided_by}` : ""} · ${step.brief}`;
      Object.assign(step, { end: now, brief, texts: { ...step.texts, Answer: data.answer } });
    } else if (type === "result") {
      for (const step of steps) step.end ??= now;
      const title = data.state[0].toUpperCase() + data.state.slice(1);
      add(data.is_error ? "alert" : "check", title, data.errors.join(" "), { Result: asJson(data) }, { tone: data.state === "failed" && "danger" });
    } else if (data.subtype === "init") add("play", "Started", [data.model, data.permission_mode].filter(Boolean).join(" · "), { Settings: asJson(data) });
    else if (type === "system") add("alert", data.subtype === "resumed" ? "Resumed" : "Warning", data.message, { Message: data.message }, { tone: "warn" });
    else if (type === "artifact" && data.kind === "diff") add("edit", "Changed", data.data.path, { Diff: data.data.diff });
    else if (type === "workflow") add("plan", "Steps", data.steps.map((step) => step.id).join(" → "), { Steps: asJson(data) });
    else if (type === "step") {
      const tone = { passed: "ok", failed: "danger", waiting: "warn" }[data.state];
      const texts = { Command: data.command, Output: data.output, Reason: data.reason, Tree: data.tree };
      add({ passed: "check", failed: "close" }[data.state] ?? "play", data.step_id, data.text.replace(`${data.step_id}: `, ""), texts, { tone, start: now - (data.duration_ms ?? 0) });
    } else if (type === "passed") add("shield", "Passed", `The tree ${data.tree}`, { Checks: asJson(data.checks) }, { tone: "ok" });
    else if (type === "landed") add("merge", "Landed", data.text, { Commit: data.commit }, { tone: "ok" });
    else if (type !== "done") add("info", type, data.kind ?? data.phase ?? data.error ?? "", { Data: asJson(data) });
    previous = now;
  }
  return steps;
}

/** `unfolded` holds the ids of the steps that are open, and outlasts each drawing. */
export function timeline(events, unfolded) {
  const steps = stepsOf(events);
  const first = Date.parse(events[0].at);
  // A step that goes on gets the last fifth.
  const whole = (Date.parse(events.at(-1).at) - first || 1) * (steps.some(({ end }) => end == null) ? 1.25 : 1);
  const percent = (ms) => `${(100 * ms) / whole}%`;
  return h("ol.timeline", steps.map(({ id, start, end, symbol, title, brief, texts, tone }) => {
    const body = h("div.step-body");
    const draw = () => fill(body, h("small", dateTime(start)), Object.entries(texts).map(([label, text]) => Boolean(text) && codeBlock(text, label)));
    const ontoggle = ({ target }) => {
      if (!target.open) return unfolded.delete(id);
      unfolded.add(id);
      if (!body.firstChild) draw();
    };
    if (unfolded.has(id)) draw();
    const bar = h("i", { class: end == null && "going", style: { left: percent(start - first), width: percent((end ?? first + whole) - start) } });
    return h("li", { class: tone }, h("details", { open: unfolded.has(id), ontoggle },
      h("summary", { "data-key": id },
        icon(symbol), h("b.truncate", title), h("span.truncate.muted", brief.slice(0, BRIEF_CHARACTERS)),
        h("span.span.wide", bar), h("span.took", end == null ? h("span.spinner") : end > start && duration(end - start))),
      body));
  }));
}
