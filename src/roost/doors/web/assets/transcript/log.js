// Turns a session's entries into elements.

import { fileChip, given, partsOf } from "../chat/files.js";
import { path, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, money } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";
import { linked } from "../lib/text.js";
import { avatar, button, codeBlock, notice, time } from "../lib/ui.js";
import { mayChangeRun } from "../pages/parts.js";
import { isChangeApproval } from "../workflow/approval.js";
import { Steps } from "../workflow/steps.js";
import { approvalCard } from "./approval.js";
import { Call, fold, unifiedDiff } from "./calls.js";
import { Markdown } from "./markdown.js";

const LONG_MESSAGE = 3000;

/** What is known of one run. Older pages come later, so it can know the end before the start. */
class RunState {
  calls = new Map();
  drafts = [];
  plan = null;
  steps = new Steps();
  hasEnded = false;
  /** It was taken out of the queue, so its message was never said. */
  wasRemoved = false;
  sender = null;
  /** The elements of its message. */
  opening = [];
}

export class Log {
  #runs = new Map();
  #approvals = new Map();
  #resolutions = new Map();
  #agentId;
  #me;

  constructor(agentId, me) {
    [this.#agentId, this.#me] = [agentId, me];
  }

  /** Adds an entry at the end of `into`. It `isLive` when it comes from the stream. */
  add(into, { id, runId, type, data, sentAt }, isLive) {
    const run = this.#run(runId);
    run.steps.add(Number(id.split(".")[1]), type, data);
    const shown = this.#show({ into, run, runId, isLive, sentAt }, type, data);
    into.append(...[shown].flat().filter(Boolean));
  }

  #show(place, type, data) {
    const { run, runId, isLive } = place;
    switch (type) {
      case "user":
        run.sender = data.sender;
        run.opening = run.wasRemoved ? [] : [userMessage(data, place, this.#me), h("div.speaker", avatar(this.#agentId), this.#agentId)];
        return run.opening;
      case "partial_message":
        return this.#delta(place, data.partial);
      case "assistant":
        return this.#assistant(place, data.message.content);
      case "tool_started":
        return this.#call(place, data.tool_use_id, { name: data.tool_name, input: data.input, isRunning: !run.hasEnded });
      case "tool_result":
        return this.#call(place, data.result.tool_use_id, { name: data.result.tool_name, result: data.result });
      case "approval":
        return this.#approval(place, data);
      case "approval_resolved":
        this.#resolutions.set(data.approval_id, data);
        return this.#approvals.get(data.approval_id)?.(data);
      case "artifact":
        return this.#artifact(place, data);
      case "workflow":
      case "step":
        return !place.into.contains(run.steps.element) && run.steps.element;
      case "compact":
        return data.phase === "end" && aside("sessions", "Earlier messages were summarized", () => h("p.verbatim.muted", data.summary));
      case "system":
        if (data.subtype === "resumed" && isLive) run.drafts.splice(0).forEach(({ element }) => element.remove());
        return data.message && notice(data.subtype === "warning" ? "warn" : "", data.message);
      case "result":
        run.hasEnded = true;
        run.calls.forEach((call) => call.update({ isRunning: false }));
        run.wasRemoved = data.state === "cancelled" && !data.duration_ms && !data.num_turns;
        if (run.wasRemoved) return run.opening.forEach((element) => element.remove());
        return ending(runId, data, mayChangeRun({ agentId: this.#agentId, sender: run.sender ?? this.#me.name }, this.#me));
    }
  }

  #run(runId) {
    if (!this.#runs.has(runId)) this.#runs.set(runId, new RunState());
    return this.#runs.get(runId);
  }

  #delta({ into, run }, { type, text }) {
    if (text === undefined) return;
    let draft = run.drafts.at(-1);
    if (draft?.type !== type || draft.element !== into.lastChild) {
      const view = type === "text" ? new Markdown() : new Thought();
      run.drafts.push((draft = { type, view, element: view.element }));
      into.append(draft.element);
    }
    draft.view.append(text);
  }

  /** A whole block takes its draft's place, so that nothing flickers or folds up. */
  #assistant(place, blocks) {
    const drafts = place.isLive ? place.run.drafts.splice(0) : [];
    const shown = blocks.map((block) => {
      if (block.type === "tool_use") return this.#call(place, block.id, { name: block.name, input: block.input });
      const text = block.text ?? block.thinking;
      if (!text?.trim()) return null;
      const index = drafts.findIndex(({ type }) => type === block.type);
      const view = index < 0 ? new (block.type === "text" ? Markdown : Thought)() : drafts.splice(index, 1)[0].view;
      return view.set(text).element;
    });
    drafts.forEach(({ element }) => element.remove());
    return shown;
  }

  /** Gives the call's element unless it is in this page already. */
  #call({ into, run }, id, news) {
    if (!run.calls.has(id)) run.calls.set(id, new Call());
    const call = run.calls.get(id);
    call.update(news);
    return !into.contains(call.element) && call.element;
  }

  #approval(place, data) {
    const { approval_id: approvalId, tool_name: toolName, tool_use_id: id, input, kind } = data;
    const [run, isDelegated] = [this.#run(data.run_id), data.run_id !== place.runId];
    if (isChangeApproval({ toolName, input })) return this.#changeApproval(data);
    const row = this.#call({ ...place, run }, id, { name: toolName, input, isDelegated });
    const call = run.calls.get(id);
    const resolution = this.#resolutions.get(approvalId);
    if (resolution) {
      call.update({ resolution });
      return row;
    }
    const asker = isDelegated ? h("a", { href: href`/runs/${data.run_id}` }, place.run.steps.agentOf(data.run_id) ?? "A task") : this.#agentId;
    const card = approvalCard({ approvalId, kind, toolName, input, rules: data.rules, expiresAt: data.expires_at }, asker);
    call.element.hidden = true;
    this.#approvals.set(approvalId, (resolution) => {
      call.update({ resolution });
      call.element.hidden = false;
      card.remove();
    });
    return [row, card];
  }

  /** Once it is decided, its step says how. */
  #changeApproval({ approval_id: approvalId, tool_name: toolName, input, expires_at: expiresAt }) {
    if (this.#resolutions.has(approvalId)) return null;
    const card = approvalCard({ approvalId, toolName, input, expiresAt });
    this.#approvals.set(approvalId, () => card.remove());
    return card;
  }

  #artifact({ into, run, isLive }, { kind, data }) {
    if (kind === "diff" && typeof data.diff === "string") return unifiedDiff(data.path, data.diff);
    if (kind === "file" && isFile(data)) return h("div.row", fileChip(given(data)));
    if (kind !== "plan" || !Array.isArray(data.entries)) return aside("file", kind === "data" ? "Attached data" : `Artifact: ${kind}`, () => codeBlock(JSON.stringify(data, null, 2)));
    // A run shows only its latest plan.
    if (run.plan && !isLive && !into.contains(run.plan)) return null;
    run.plan?.remove();
    return (run.plan = plan(data.entries));
  }
}

class Thought {
  #text = h("p.verbatim.muted");
  #label = h("b.working", "Thinking");
  element = fold(h("summary", icon("thinking"), this.#label, icon("right")), () => this.#text);

  append(text) {
    this.#text.append(text);
  }

  set(text) {
    this.#text.textContent = text;
    this.#label.className = "";
    return this;
  }
}

const isFile = ({ name, data }) => typeof name === "string" && typeof data === "string" && data.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(data);

function aside(iconName, label, content) {
  return fold(h("summary", icon(iconName), h("b", label), icon("right")), content);
}

function userMessage({ message, sender }, { runId, sentAt }, me) {
  const { text, files } = partsOf(message, runId);
  const body = h("p.verbatim", text.length > LONG_MESSAGE ? `${text.slice(0, LONG_MESSAGE)}…` : linked(text));
  const unfold = () => {
    fill(body, linked(text));
    more.remove();
  };
  const more = text.length > LONG_MESSAGE && button("Show all", { kind: "ghost small", onclick: unfold });
  return h("div.said",
    sender !== me.name && h("div.speaker", avatar(sender), sender),
    files.length > 0 && h("div.row.wrap", files.map((file) => fileChip(file))),
    text && h("div.bubble", body, more),
    sentAt && h("small", h("a", { href: href`/runs/${runId}` }, time(sentAt))));
}

function plan(entries) {
  const done = entries.filter(({ status }) => status === "completed").length;
  const steps = entries.map(({ content, status }) =>
    h("li", { "data-status": status }, h("span.step", { role: "img", "aria-label": status }, icon("check")), content));
  return h("div.plan", h("div.row", icon("plan"), h("b", "Plan"), h("small", `${done} of ${entries.length} done`)), h("ul", steps));
}

function ending(runId, result, mayRetry) {
  const { state, errors, usage } = result;
  const tokens = Object.values(usage).reduce((sum, value) => sum + value, 0);
  const figures = [duration(result.duration_ms), tokens > 0 && `${count(tokens)} tokens`, result.total_cost_usd > 0 && money(result.total_cost_usd)];
  const label = { cancelled: "Stopped", expired: "Expired before it started" }[state];
  const retry = mayRetry && button("Retry", { icon: "retry", kind: "small", once: true, onclick: () => post(path`v1/runs/${runId}/retry`) });
  return [
    state === "failed" && notice("danger", h("div.failure", h("span.verbatim", errors.join("\n") || result.code), retry)),
    h("div.ending", h("a", { href: href`/runs/${runId}`, title: "Show the run" }, [label, ...figures].filter(Boolean).join(" · "))),
  ];
}
