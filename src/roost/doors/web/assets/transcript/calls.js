// Tool calls: their arguments, their results and the changes that they make.

import { fill, h, literal } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, codeBlock } from "../lib/ui.js";

const SUBJECTS = ["command", "question", "file_path", "pattern", "url", "query", "skill", "alias"];
const ICONS = {
  Bash: "terminal", Read: "file", Write: "edit", Edit: "edit", Glob: "search", Grep: "search", WebFetch: "globe",
  WebSearch: "globe", AskUserQuestion: "chat", TodoWrite: "plan", send_task: "agent", send_message: "messages",
};
const OUTCOMES = {
  allow_once: ["Allowed", "ok"], allow_always: ["Allowed for the session", "ok"], deny: ["Refused", "danger"],
  expired: ["Expired", "warn"], cancelled: ["Withdrawn"],
};
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };
const FOLDED_LINES = 24;

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const toolIcon = (name) => icon(Object.hasOwn(ICONS, name) ? ICONS[name] : "tool");

/** A line that opens. `content` is called only then, so a closed one costs little. */
export function fold(summary, content) {
  const body = h("div.fold-body");
  const redraw = () => element.open && fill(body, content());
  const element = h("details.fold", { ontoggle: redraw }, summary, body);
  return Object.assign(element, { redraw });
}

/** One call. Pages come newest first, so its parts can arrive in any order. */
export class Call {
  #summary = h("summary");
  #fold = fold(this.#summary, () => this.#body());
  #known = {};
  element = h("div.call", this.#fold);

  /** Takes any of name, input, result, resolution, isRunning and isDelegated. */
  update(news) {
    const { name, input = {}, result, resolution, isRunning, isDelegated } = Object.assign(this.#known, news);
    const subject = SUBJECTS.map((key) => input[key]).find(Boolean) ?? Object.values(input)[0] ?? "";
    const isRefused = resolution && !resolution.decision.startsWith("allow");
    fill(this.#summary,
      isRunning && !result ? h("span.spinner") : toolIcon(name),
      h("b.truncate", literal(name)),
      h("code.truncate", literal(asText(subject).slice(0, 200))),
      isDelegated && badge("In a task"),
      resolution && outcome(name, resolution),
      result?.is_error && !isRefused && badge("Failed", "danger"),
      icon("right"));
    this.element.classList.toggle("planned", name === "TodoWrite" && !result?.is_error);
    this.#fold.redraw();
  }

  #body() {
    const { input = {}, result, resolution } = this.#known;
    return [
      inFull(input),
      result && codeBlock(result.output || "(no output)", result.is_error ? "Error" : "Result"),
      resolution?.decided_by && h("small", `Decided by ${resolution.decided_by}`),
    ];
  }
}

function outcome(name, { decision }) {
  if (name === "AskUserQuestion" && decision.startsWith("allow")) return badge("Answered", "ok");
  return name === "AskUserQuestion" && decision === "deny" ? badge("Skipped") : badge(...OUTCOMES[decision]);
}

/** Every argument, uncut and with nothing hidden: people decide on this. */
export function inFull(input) {
  const rest = { ...input };
  const take = (...names) => names.every((name) => typeof rest[name] === "string") && names.map((name) => {
    const value = rest[name];
    delete rest[name];
    return value;
  });
  const command = take("command");
  const edit = take("file_path", "old_string", "new_string");
  const write = take("file_path", "content");
  const changes = Array.isArray(rest.changes) && rest.changes.every(isChange) && rest.changes;
  if (changes) delete rest.changes;
  const others = Object.entries(rest).map(([name, value]) => [h("dt", literal(name)), h("dd", literal(asText(value)))]);
  return [
    command && codeBlock(command[0]),
    edit && change(...edit),
    write && change(write[0], "", write[1]),
    changes && changes.map(({ path, oldText, newText }) => change(path, oldText ?? "", newText ?? "")),
    others.length > 0 && h("dl.arguments", others),
  ];
}

function isChange(item) {
  const isKnown = ([key, value]) => ["path", "oldText", "newText"].includes(key) && typeof (value ?? "") === "string";
  return item?.path && Object.entries(item).every(isKnown);
}

function change(path, before, after) {
  const [old, now] = [before, after].map((text) => (text ? text.split("\n") : []));
  if ([old, now].every((lines) => !lines.at(-1))) [old, now].forEach((lines) => lines.pop());
  const most = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === now[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const marked = (mark, lines, start, end) => lines.slice(start, end).map((line) => mark + line);
  return diff(path, [
    ...marked(" ", old, 0, head),
    ...marked("-", old, head, old.length - tail),
    ...marked("+", now, head, now.length - tail),
    ...marked(" ", old, old.length - tail),
  ], Infinity);
}

export function unifiedDiff(path, text) {
  return diff(path, text.replace(/^--- .*\n\+\+\+ .*\n/, "").replace(/\n$/, "").split("\n"), FOLDED_LINES);
}

function diff(path, lines, limit) {
  const count = (mark) => lines.filter((line) => line[0] === mark).length;
  const code = h("pre", stretches(lines.slice(0, limit)));
  const unfold = () => {
    fill(code, stretches(lines));
    more.remove();
  };
  const more = lines.length > limit && button(`Show all ${plural(lines.length, "line")}`, { kind: "ghost small", onclick: unfold });
  const heading = h("div.diff-path", icon("file"), h("code", literal(path)), h("span.added", `+${count("+")}`), h("span.removed", `−${count("-")}`));
  return h("div.diff", heading, code, more);
}

/** One element for each stretch of like lines, since a change can have a great many. */
function stretches(lines) {
  const found = [];
  for (const line of lines) {
    const kind = LINE_KINDS[line[0]] ?? "kept";
    if (found.at(-1)?.kind !== kind) found.push({ kind, lines: [] });
    found.at(-1).lines.push(kind === "hunk" ? line : line.replace(/^[-+ ]/, "$& "));
  }
  return found.map(({ kind, lines }) => h(`span.${kind}`, literal(lines.join("\n"))));
}
