// The message box, with its queue, its files, its pickers and the slash commands.

import { get, path, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { unlessExpected } from "../lib/live.js";
import { go, href, router } from "../lib/router.js";
import { button, codeBlock, report, whileBusy } from "../lib/ui.js";
import { has, mayChangeRun, steers } from "../pages/parts.js";
import { region } from "../pages/watch.js";
import { unifiedDiff } from "../transcript/calls.js";
import { draftOf } from "./draft.js";
import { fileChip, held, wordsFor } from "./files.js";

const CURRENT = "✓ ";
// A command that changes the session, as opposed to one that only shows something.
const CHANGES = /^\/(plan|build)$|\s/i;
let commands;

const loadCommands = async () => (commands ??= await get("v1/commands"));

/** The commands that a fragment such as /mod may mean. One that it spells in full comes first. */
function startingWith(typed) {
  const start = typed.match(/^\/(\w*)$/)?.[1].toLowerCase();
  const fitting = start === undefined ? [] : (commands ?? []).filter(({ name }) => name.startsWith(start));
  return fitting.toSorted((a, b) => (b.name === start) - (a.name === start));
}

/** With no `session`, the first message or setting opens one. `update` takes a session's status. */
export function composer({ agentId, session, me, signal, onSent }) {
  const draft = draftOf(session?.id ?? "new");
  let sessionId = session?.id;
  let working, shownSettings;
  let commandUnderWay;
  let chips = new Map();
  const mayChange = ({ sender }) => mayChangeRun({ agentId, sender }, me);
  const maySet = !session || steers(me, session.namespace, session.owner);
  loadCommands().catch(unlessExpected);

  const text = h("textarea", { rows: 1, autofocus: true, autocomplete: "off", value: draft.text, "aria-label": "Message", placeholder: `Message ${agentId}, or type / for commands` });
  const [queue, files, pickers, panel] = [h("div.queue"), h("div.row.wrap"), h("div.pickers"), h("div.reply")];
  const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach([...chooser.files]) });
  const send = button("Send", { icon: "send", kind: "primary", bare: true, onclick: submit });
  const stop = button("Stop", { icon: "stop", kind: "stop", bare: true, hidden: true, onclick: () => (working ? cancel(working) : run("/cancel")) });
  const box = h("div.composer", { hidden: Boolean(session) && !has(me, "member", session.namespace) }, files, text, h("div.row",
    button("Attach files", { icon: "attach", kind: "ghost", bare: true, onclick: () => chooser.click() }), chooser, pickers, stop, send));
  const readOnly = h("p.muted.read-only", { hidden: true }, "You can read this session, but not write in it.");
  const element = h("div.composing", panel, queue, box, readOnly);

  const showQueue = region(queue, ({ waiting, unlisted }) => [
    waiting.map((run) => h("div.row", icon("clock"), h("span.truncate", run.text), h("small", `Queued by ${run.sender}`),
      mayChange(run) && button("Remove from the queue", { icon: "close", kind: "ghost small", bare: true, once: true, "data-key": run.runId, onclick: () => cancel(run) }))),
    unlisted > 0 && h("small", `and ${unlisted} more`),
  ]);

  function draw() {
    if (text.value !== draft.text) text.value = draft.text;
    send.disabled = !draft.text.trim() && !draft.files.length;
    const drop = (file) => {
      change(draft.text, draft.files.filter((other) => other !== file));
      text.focus();
    };
    const chip = (file) => fileChip(held(file), button(`Remove ${file.name}`, { icon: "close", kind: "ghost small", bare: true, onclick: () => drop(file) }));
    chips = new Map(draft.files.map((file) => [file, chips.get(file) ?? chip(file)]));
    fill(files, [...chips.values()]);
  }

  function change(...content) {
    draft.change(...content);
    draw();
  }

  function attach(added) {
    try {
      draft.attach(added);
    } catch (error) {
      report(error);
    }
    chooser.value = "";
    draw();
  }

  function enter(id) {
    if (id === session?.id || signal.aborted) return;
    draft.moveTo(id);
    go(href`/chat/${id}`.slice(1));
  }

  async function submit() {
    const { text: message, files: sent, key } = draft;
    const clear = () => change(draft.text.startsWith(message) ? draft.text.slice(message.length) : draft.text, draft.files.filter((file) => !sent.includes(file)));
    const attachments = await draft.attachments();
    // A message must not overtake the setting that was picked for it, nor go if that was refused.
    await commandUnderWay;
    const name = message.trim().match(/^\/(\w+)(\s|$)/)?.[1].toLowerCase();
    const isCommand = name && (await loadCommands()).some((command) => command.name === name);
    if (isCommand) return run(message.trim(), { attachments, idempotencyKey: key }, clear);
    const [meant] = startingWith(message);
    if (meant) return complete(meant.name);
    const body = { message: message.trim() || wordsFor(sent), sessionId, background: true };
    const started = await post(path`v1/agents/${agentId}/runs`, { ...body, attachments }, { "Idempotency-Key": key });
    clear();
    fill(panel);
    onSent?.();
    enter((sessionId = started.sessionId));
  }

  async function replyTo(command, extras) {
    // Only looking at a picker opens no session.
    if (!sessionId && command in SETTINGS && !extras?.attachments.length) return get(path`v1/agents/${agentId}/choices/${command.slice(1)}`);
    sessionId ??= (await post("v1/sessions", { agentId })).id;
    return post(path`v1/sessions/${sessionId}/commands`, { text: command, ...extras });
  }

  async function run(command, extras, onAccepted) {
    await commandUnderWay;
    commandUnderWay = replyTo(command, extras).finally(() => (commandUnderWay = null));
    const reply = await commandUnderWay.catch((error) => {
      // `/plan TEXT` has changed the mode even if its message was refused.
      if (sessionId && CHANGES.test(command)) enter(sessionId);
      throw error;
    });
    onAccepted?.();
    if (reply.draft) change(reply.draft);
    const choices = reply.choices.map(({ label, command }) => {
      const name = label.replace(CURRENT, "");
      const about = command.startsWith("/permissions") && h("small.truncate", PERMISSIONS[name]);
      return option(name, [about, name !== label && icon("check")], () => (name === label ? pick(command) : dismiss()));
    });
    const code = reply.code && (reply.language === "diff" ? unifiedDiff("Workspace", reply.code) : codeBlock(reply.code));
    const isPicker = command in SETTINGS && choices.length > 0;
    show(reply.text, code, choices, isPicker && working && h("small", "A change stops the run that is under way."));
    panel.classList.toggle("picker", isPicker);
    // Only on the current choice, which changes nothing, since a second Enter may be on its way.
    (choices.find((choice) => choice.querySelector(".icon")) ?? text).focus();
    if (reply.sessionId !== sessionId || (!session && CHANGES.test(command))) enter(reply.sessionId);
  }

  async function pick(command) {
    await run(command);
    if (command.split(" ")[0] in SETTINGS) fill(panel);
  }

  function show(title, ...content) {
    const close = button("Close", { icon: "close", kind: "ghost small", bare: true, onclick: dismiss });
    panel.classList.remove("picker", "suggesting");
    fill(panel, title && [h("header", h("p.verbatim", title), close), content]);
  }

  function dismiss() {
    fill(panel);
    text.focus();
  }

  function suggest() {
    const fitting = startingWith(text.value);
    show(fitting.length > 0 && "Commands", fitting.map(({ name, description }) => option(`/${name}`, h("small.truncate", description), () => complete(name))));
    panel.classList.add("suggesting");
  }

  function complete(name) {
    change(`/${name} `);
    dismiss();
  }

  function update(status) {
    working = status.runs.find(({ state }) => state !== "queued");
    const mayStop = working ? mayChange(working) : status.openTasks > 0 && maySet;
    [stop.hidden, box.hidden, readOnly.hidden] = [!mayStop, !status.canSend, status.canSend];
    const waiting = status.runs.filter(({ state }) => state === "queued");
    showQueue({ waiting, unlisted: (status.queued ?? 0) - waiting.length });
    const settings = Object.entries(SETTINGS).map(([command, [label, valueOf]]) => [command, label, valueOf(status)]).filter(([, , value]) => value);
    if (String(settings) === shownSettings) return;
    shownSettings = String(settings);
    fill(pickers, settings.map(([command, label, value]) =>
      button([value, maySet && icon("down")], { kind: "ghost small", disabled: !maySet, title: label, "aria-label": `${label}: ${value}`, onclick: () => run(command) })));
  }

  text.addEventListener("input", () => {
    change(text.value);
    suggest();
  });
  text.addEventListener("keydown", (event) => {
    // A phone has no Shift-Enter, so there Enter makes a line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send.click();
  });
  text.addEventListener("paste", (event) => attach([...event.clipboardData.files]));
  element.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return dismiss();
    const options = [...panel.querySelectorAll(".option")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !options.length) return;
    event.preventDefault();
    const ring = [...options, text];
    ring.at((ring.indexOf(event.target) + step) % ring.length).focus();
  });
  document.addEventListener("mousedown", (event) => element.contains(event.target) || fill(panel), { signal });
  router.addEventListener("shown", draw, { signal });
  acceptDrops(box, attach, signal);
  draw();
  return { element, update };
}

// A workflow's steps each have their own.
const hasModel = ({ runtime }) => runtime !== "workflow";

// By the command that changes it: a setting's name, and what its picker shows.
const SETTINGS = {
  "/agent": ["Runtime", ({ session }) => hasModel(session) && session.runtime],
  "/model": ["Model", ({ session }) => hasModel(session) && (session.model ?? "default model")],
  "/mode": ["Mode", ({ session }) => session.mode ?? (session.choices?.mode?.length > 0 && "default mode")],
  "/effort": ["Effort", ({ session }) => hasModel(session) && `${session.effort ?? "default"} effort`],
  "/permissions": ["Permissions", ({ permissionMode }) => (permissionMode === "default" ? "asks first" : permissionMode)],
};
const PERMISSIONS = {
  plan: "Only reads",
  dontAsk: "Refuses what it would ask for",
  default: "Reads, and asks for the rest",
  acceptEdits: "Edits files without asking",
  auto: "Asks only without a sandbox",
  bypassPermissions: "Never asks",
};

const cancel = ({ runId }) => post(path`v1/runs/${runId}/cancel`);

function option(label, detail, act) {
  const onclick = () => whileBusy(element, act).catch(report);
  const element = h("button.option", { onclick }, h("span.truncate", label), detail);
  return element;
}

/** Anywhere on the page, or the browser would leave it to show the file. */
function acceptDrops(box, attach, signal) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!box.isConnected || !event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      box.classList.toggle("dropping", type === "dragover");
      if (type === "drop") attach([...event.dataTransfer.files]);
    }, { signal });
  }
}
