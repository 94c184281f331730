// Everything that waits on this person, oldest first.

import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { unlessExpected } from "../lib/live.js";
import { pending, refreshPending } from "../lib/pending.js";
import { href } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { empty, page } from "../lib/ui.js";
import { approvalCard } from "../transcript/approval.js";

export default async function view({ signal }) {
  const cards = new Map();
  const list = h("div.stack");
  const nothing = empty("approvals", "Nothing waits on you", "When an agent needs permission for a tool, or has a question, it shows up here.");
  const more = h("p.muted", "More follow as you decide these.");
  // Cards that stay are left alone, with whatever was typed in them.
  const update = () => {
    const open = new Set(pending.items.map(({ approvalId }) => approvalId));
    for (const [id, card] of cards) if (!open.has(id) && cards.delete(id)) card.remove();
    for (const approval of pending.items.filter(({ approvalId }) => !cards.has(approvalId))) {
      cards.set(approval.approvalId, list.appendChild(inboxCard(approval, signal)));
    }
    [list.hidden, nothing.hidden, more.hidden] = [!open.size, open.size > 0, !pending.hasMore];
  };
  await refreshPending();
  update();
  pending.addEventListener("change", update, { signal });
  return page({ title: "Approvals", narrow: true }, list, nothing, more);
}

function inboxCard(approval, signal) {
  const asker = h("span", "An agent");
  const context = h("div.approval-context");
  get(path`v1/runs/${approval.runId}`, {}, signal).then((run) => {
    fill(asker, run.fallbackAgentId ?? run.agentId);
    fill(context, h("span.truncate", `${run.sender}: ${plain(run.summary)}`), h("a", { href: href`/chat/${run.sessionId}` }, "Open the chat"));
  }, unlessExpected);
  return approvalCard(approval, asker, context);
}
