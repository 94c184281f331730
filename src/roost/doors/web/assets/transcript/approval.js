// A request that waits on a person, in a transcript or in the inbox.

import { path, post } from "../lib/api.js";
import { fill, h, literal } from "../lib/dom.js";
import { leaveCard } from "../lib/focus.js";
import { plural } from "../lib/format.js";
import { input } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { unlessExpected } from "../lib/live.js";
import { refreshPending } from "../lib/pending.js";
import { button, notice, report, time, whileBusy } from "../lib/ui.js";
import { changeApprovalCard, isChangeApproval, mayDecide } from "../workflow/approval.js";
import { inFull, toolIcon } from "./calls.js";

const LONG_LINES = 15;

/** `approval` is as the API lists it. `context` goes under the heading. */
export function approvalCard(approval, asker, context) {
  if (isChangeApproval(approval)) return changeApprovalCard(approval, context);
  const { approvalId, kind, toolName, expiresAt } = approval;
  const decide = async (decision, answer) => {
    try {
      await leaveCard(card, () => post(path`v1/approvals/${approvalId}`, { decision, answer: answer || null }));
    } finally {
      refreshPending().catch(unlessExpected);
    }
  };
  const isQuestion = kind === "question";
  const title = isQuestion ? [asker, " has a question"] : [asker, " wants to use ", literal(toolName)];
  const card = h("section.approval", { "aria-label": isQuestion ? "Question" : "Approval" },
    h("header", isQuestion ? icon("chat") : toolIcon(toolName), h("h2", title), h("small.wide", "Expires ", time(expiresAt))),
    context,
    (isQuestion ? question : permission)(approval, decide));
  offerOnlyIfAllowed(card, approval);
  return card;
}

/** The buttons keep their room until it is known, so that nothing moves. */
function offerOnlyIfAllowed(card, approval) {
  const footer = card.querySelector("footer");
  footer.classList.add("unknown");
  queueMicrotask(async () => {
    // A transcript has by now removed the cards that were decided.
    if (!card.parentNode) return;
    if (!await mayDecide(approval).catch(() => true)) {
      fill(footer, h("p.muted", "It waits for someone who may decide it."));
      card.querySelector("fieldset").disabled = true;
    }
    footer.classList.remove("unknown");
  });
}

function permission({ input: given, rules = [] }, decide) {
  const deny = button("Deny", { onclick: () => decide("deny", reason.value.trim()) });
  const onkeydown = (event) => event.key === "Enter" && !event.isComposing && reason.value.trim() && deny.click();
  const reason = input("reason", { placeholder: "Reason, if you deny it", "aria-label": "Reason, if you deny it", enterkeyhint: "send", onkeydown });
  const granted = rules.length > 0 && h("p.rules", "Allowing for this session grants ",
    rules.flatMap((rule, index) => [index ? ", " : "", h("code", literal(rule))]));
  // Blank lines can push the start of a command out of sight, while the buttons stay in it.
  const lines = String(given.command).split("\n").length;
  const length = lines > LONG_LINES && notice("warn", `This command has ${plural(lines, "line")}. Read it from the top.`);
  return h("fieldset", inFull(given), length, granted, h("footer", reason, deny,
    granted && button("Allow for this session", { onclick: () => decide("allow_always") }),
    button("Allow", { kind: "primary", onclick: () => decide("allow_once") })));
}

function question({ input: { question, options, allow_multiselect: many } }, decide) {
  const choices = (Array.isArray(options) ? options : []).map((option) =>
    h("label.choice", h("input", { type: many ? "checkbox" : "radio", name: "answer", value: option }), h("span", literal(option))));
  const placeholder = choices.length ? "Or in your own words" : "Your answer";
  const own = input("own", { placeholder, "aria-label": placeholder });
  const send = button("Answer", { kind: "primary", type: "submit" });
  const onsubmit = (event) => {
    event.preventDefault();
    const answer = [...new FormData(event.target).getAll("answer"), own.value.trim()].filter(Boolean).join(", ");
    if (answer) whileBusy(send, () => decide("allow_once", answer)).catch(report);
    else own.focus();
  };
  return h("form", { onsubmit }, h("fieldset",
    h("p.verbatim", literal(question ?? "")),
    choices.length > 0 && h("div.choices", choices),
    h("footer", own, button("Skip", { onclick: () => decide("deny") }), send)));
}
