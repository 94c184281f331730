// A workflow's run: each step, its tries, and what landed.

import { h, literal } from "../lib/dom.js";
import { duration, money, shortId } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";
import { badge, codeBlock, copyButton, withCode } from "../lib/ui.js";
import { bare } from "../pages/parts.js";
import { region } from "../pages/watch.js";

const MARKS = { passed: ["ok", "check"], failed: ["danger", "close"], waiting: ["warn", "pause"], running: ["spinner"], cancelled: ["", "minus"] };
const LANDINGS = { merge: "Merge it", branch: "Put it on a branch", "pull-request": "Open a pull request" };
// Colours and the like, which a command may print although it has no terminal.
const TERMINAL_CODES = /\x1b\[[\d;?]*[A-Za-z]|\r(?=\n)/g;

/** Takes a run's events in any order, since a transcript's pages come newest first. */
export class Steps {
  element = h("section.steps", { "aria-label": "Steps" });
  #plan = [];
  #events = new Map();
  #landed = null;
  #ending = null;
  /** Whether the person has opened or closed a check's output, by try. */
  #unfolded = new Map();
  #show = region(this.element, () => this.#draw());

  /** `number` is the event's place in the run's log. */
  add(number, type, data) {
    if (type === "workflow") this.#plan = data.steps;
    else if (type === "step") this.#events.set(number, data);
    else if (type === "landed") this.#landed = data;
    else if (type === "result") this.#ending = data;
    if (!this.isEmpty) queueMicrotask(() => this.#show([this.#plan.length, this.#events.size, this.#landed, Boolean(this.#ending)]));
  }

  /** The run is no workflow's, or has not begun. */
  get isEmpty() {
    return !this.#plan.length && !this.#events.size;
  }

  /** The agent whose run this is, if it is a step's. */
  agentOf(runId) {
    const event = [...this.#events.values()].find(({ run_id: id }) => id === runId);
    return this.#plan.find(({ id }) => id === event?.step_id)?.agent;
  }

  #draw() {
    const events = [...this.#events].sort(([a], [b]) => a - b).map(([, event]) => event);
    const steps = stepsOf(this.#plan, events, this.#ending);
    const usd = this.#ending ? this.#ending.total_cost_usd : events.length ? events.at(-1).cost_usd : 0;
    const passed = steps.filter(({ state }) => state === "passed").length;
    return [
      h("header", icon("plan"), h("b", "Steps"), h("small.spacer", `${passed} of ${steps.length} passed`), usd !== 0 && h("small", usd == null ? "Cost unknown" : money(usd))),
      h("ol", steps.map((step) => h("li", { "data-state": step.state, "aria-label": step.id },
        h("header", stateMark(step.state), h("b", step.id), h("span.truncate.muted", purpose(step)),
          step.tries.size > 1 && badge(`${step.tries.size} tries`), step.usd > 0 && h("small", money(step.usd))),
        h("div.tries", [...step.tries.values()].map((one) => this.#try(step, one, events.at(-1))))))),
    ];
  }

  #try(step, one, latest) {
    const isRunning = one.last === latest && !this.#ending;
    const { state, tries, command, by, reason, back, text, exit_code: code } = one.last;
    const hasEnded = state === "passed" || state === "failed";
    const outcome = (passed, failed) => h("span.outcome", { class: MARKS[state][0] }, state === "passed" ? passed : failed);
    const isWorking = isRunning && !command && !hasEnded;
    const work = one.runId && h("div.deed",
      h("span.truncate", step.agent ?? "The agent", step.kind === "review" && hasEnded && by ? [" ", outcome("approved", "asked for changes")] : isWorking ? " is at work" : " took a turn"),
      h("a", { href: href`/runs/${one.runId}` }, "Open the run"));
    const decision = step.kind === "approve" && h("div.deed",
      hasEnded ? [by && h("span.truncate", bare(by)), by ? outcome("approved", "asked for changes") : outcome("Approved", "Not approved")] : isRunning ? "Waits for a decision" : "Not decided");
    const check = command && this.#check(`${step.id} ${tries}`, one.last, isRunning, one.last === latest);
    const landing = step.kind === "land" && state !== "failed" && tries === step.tries.size && this.#landed && landed(this.#landed);
    // With no one's words, the reason is Roost's own sentence, which a failed check's line already says.
    const why = by ? reason : code !== 1 && withCode(reason);
    const rest = !(work || decision || check || landing || why) && h("p.said-by-step", withCode(text.replace(`${step.id}: `, "")));
    return h("div.try", step.tries.size > 1 && h("small", `Try ${tries}`), h("div",
      work, decision, check, landing, rest,
      why && h("p.reason.verbatim.muted", why),
      back && h("div.deed", icon("back"), `Back to ${back}`)));
  }

  /** The output of a check that has just failed is open, until the run goes on. */
  #check(key, { state, command, output = "", exit_code: code, duration_ms: ms }, isRunning, isLatest) {
    const name = h("code.truncate", literal(command));
    if (state === "running") return h("div.deed", name, h("span.outcome", isRunning ? "is running" : "was stopped"));
    const isOpen = this.#unfolded.get(key) ?? (state === "failed" && isLatest);
    const body = h("div.fold-body");
    const draw = () => {
      body.replaceChildren(codeBlock(output.replace(TERMINAL_CODES, "") || "(no output)"));
      // The end is what tells.
      requestAnimationFrame(() => body.querySelector("pre").scrollTo(0, 1e6));
    };
    const onclick = () => {
      this.#unfolded.set(key, !details.open);
      draw();
    };
    const verdict = state === "passed" ? "passed" : code ? `failed with ${code}` : "failed";
    const details = h("details.fold", { open: isOpen },
      h("summary", { "data-key": key, onclick }, name, h("span.outcome", { class: MARKS[state][0] }, verdict), ms != null && h("small.wide", duration(ms)), icon("right")), body);
    if (isOpen) draw();
    return details;
  }
}

/** The plan's steps, each with its `state`, its cost in `usd`, and its `tries` as {runId, last}. */
function stepsOf(plan, events, ending) {
  const fresh = (step) => ({ ...step, state: "pending", usd: 0, tries: new Map() });
  const steps = new Map(plan.map((step) => [step.id, fresh(step)]));
  let previous;
  for (const event of events) {
    const { step_id: id, kind, state, tries, back } = event;
    if (!steps.has(id)) steps.set(id, fresh({ id, kind }));
    const step = steps.get(id);
    step.tries.set(tries, { runId: event.run_id ?? step.tries.get(tries)?.runId, last: event });
    if (previous?.step_id === id) step.usd += (event.cost_usd ?? NaN) - (previous.cost_usd ?? NaN);
    [step.state, previous] = [state, event];
    const all = [...steps.values()];
    if (steps.has(back)) for (const again of all.slice(all.indexOf(steps.get(back)))) again.state = "pending";
  }
  const stopped = ending ? [...steps.values()].filter(({ state }) => state === "running" || state === "waiting") : [];
  for (const step of stopped) step.state = ending.state === "failed" && step.id === previous.step_id ? "failed" : "cancelled";
  return [...steps.values()];
}

export function stateMark(state) {
  const [tone, symbol] = MARKS[state] ?? [];
  return h("span.state-mark", { class: tone, role: "img", "aria-label": state, title: state }, symbol && icon(symbol));
}

function purpose({ kind, agent, command, question, land }) {
  const code = command && h("code", literal(command));
  if (kind === "agent") return [agent, code && [", until ", code, " passes"]];
  return { run: code, review: agent && `By ${agent}`, approve: question, land: LANDINGS[land] }[kind];
}

/** Takes a `landed` event's data. */
function landed({ how, branch, commit, url }) {
  const words = { merge: "Merged into ", branch: "Landed on the branch ", "pull-request": "A pull request is open for " }[how];
  return h("div.deed.landed",
    h("span", h("span.outcome.ok", words), h("code", literal(branch)), " as ", h("span.copyable", h("code", shortId(commit)), copyButton(commit, "Copy the commit"))),
    /^https?:\/\//.test(url) && h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open the pull request"));
}
