// A workflow's approve step: the change, what it has passed, and what it has cost.

import { get, path, post } from "../lib/api.js";
import { fill, h, literal } from "../lib/dom.js";
import { leaveCard } from "../lib/focus.js";
import { money } from "../lib/format.js";
import { ask } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { unlessExpected } from "../lib/live.js";
import { refreshPending } from "../lib/pending.js";
import { href } from "../lib/router.js";
import { button, failure, time } from "../lib/ui.js";
import { bare } from "../pages/parts.js";
import { Draft } from "../review/draft.js";
import { loadFiles, loadWhole } from "../review/load.js";
import { parsePatch } from "../review/patch.js";
import { sendButton, unsent } from "../review/send.js";
import { Viewer } from "../review/viewer.js";
import { stateMark } from "./steps.js";

const FIELDS = ["question", "step", "summary", "tree", "sessionId", "land", "base", "files", "checks", "reviews", "costUsd", "diff", "diffIsCut"];

/** An agent's own tool may have this name. With any other argument, it is shown in full as calls are. */
export function isChangeApproval({ toolName, input }) {
  return toolName === "ApproveChange" && Object.keys(input).every((name) => FIELDS.includes(name))
    && [input.checks, input.reviews].every(Array.isArray) && [input.question, input.sessionId, input.tree, input.diff].every((text) => typeof text === "string");
}

export const mayDecide = async ({ approvalId }) => (await get(path`v1/approvals/${approvalId}`)).canDecide;

/** `context` goes under the heading. */
export function changeApprovalCard(approval, context) {
  const { question, sessionId, tree, diff, diffIsCut } = approval.input;
  const [slot, footer, draft] = [h("div.stack"), h("footer"), new Draft(sessionId)];
  const load = async () => {
    const canDecide = await mayDecide(approval);
    fill(footer, button("Open the review", { icon: "diff", kind: "ghost", href: href`/sessions/${sessionId}/review` }), h("span.spacer.wide"),
      decisionButtons(approval, draft, canDecide, (send) => leaveCard(card, send)));
    const files = diffIsCut ? await loadFiles(sessionId, tree) : parsePatch(diff);
    const options = { draft, canComment: canDecide, loadWhole: (file) => loadWhole(sessionId, tree, file) };
    fill(slot, files.length ? new Viewer(files, options).element : h("p.muted", "No file has changed."));
  };
  const tryToLoad = () => load().catch((error) => fill(slot, failure(error, tryToLoad)));
  const card = h("section.approval", { "aria-label": "Approval" },
    h("header", icon("diff"), h("h2", literal(question)), h("small.wide", "Expires ", time(approval.expiresAt))),
    context,
    h("fieldset", evidence(approval.input), fill(slot, h("div.activity", h("span.spinner"), "Reading the change")), footer));
  tryToLoad();
  return card;
}

export function evidence({ checks, reviews, costUsd, land, base }) {
  const branch = base ? h("code", literal(base)) : "its branch";
  const next = { merge: ["merged into ", branch], branch: "put on a branch of its own", "pull-request": ["offered as a pull request to ", branch] }[land];
  return h("ul.evidence", { "aria-label": "Checks" },
    checks.map(({ command }) => h("li", stateMark("passed"), h("span", h("code", literal(command)), h("span.muted", " passed")))),
    reviews.map(({ by, reason }) => h("li", stateMark("passed"), h("div", h("b", bare(by)), h("span.muted", " approved"), reason && h("p.verbatim.muted", reason)))),
    !checks.length && !reviews.length && h("li", icon("alert"), "Nothing has checked this change."),
    h("li", icon("info"), h("span.muted", costUsd == null ? "Its cost is unknown." : `It has cost ${money(costUsd)}.`, next && [" Once approved, it is ", next, "."])));
}

/** `around(send)` sends the person's decision, and may do more before and after. */
export function decisionButtons({ approvalId }, draft, canDecide, around = (send) => send()) {
  if (!canDecide) return h("p.muted", "It waits for someone who may approve it.");
  const decide = async (decision, answer) => {
    try {
      await around(() => post(path`v1/approvals/${approvalId}`, { decision, answer: answer || null }));
    } finally {
      refreshPending().catch(unlessExpected);
    }
  };
  const approve = async () => {
    if (!unsent(draft)) return decide("allow_once");
    const onsubmit = () => decide("allow_once").then(() => draft.drop(draft.read().comments));
    ask("Approve it as it is?", { submit: "Approve", onsubmit }, h("p.muted", `${unsent(draft)} Approving throws away what you wrote.`));
  };
  const explanation = "This refuses the change. What you write goes back with it as the reason.";
  return [
    sendButton(draft, { send: (message) => decide("deny", message), explanation, mayBeEmpty: true }),
    button("Approve", { icon: "check", kind: "primary weighty", onclick: approve }),
  ];
}
