// What a run's page shows of a workflow: what it waits on, and its steps.

import { h } from "../lib/dom.js";
import { href } from "../lib/router.js";
import { approvalCard } from "../transcript/approval.js";
import { Steps } from "./steps.js";

export class WorkflowPanel {
  element = h("div.contents");
  #steps = new Steps();
  #cards = new Map();
  #last = 0;

  /** `run` is as the API gives it, and `events` are its timeline so far. A card that stays keeps what was typed in it. */
  update(run, events) {
    if (!run.steps.length) return;
    for (const { id, type, data } of events) {
      if (id <= this.#last) continue;
      this.#last = id;
      this.#steps.add(id, type, data);
      if (type === "workflow") this.element.append(this.#steps.element);
    }
    const waiting = new Set(run.approvals.map(({ approvalId }) => approvalId));
    for (const [id, card] of this.#cards) if (!waiting.has(id) && this.#cards.delete(id)) card.remove();
    for (const approval of run.approvals.filter(({ approvalId }) => !this.#cards.has(approvalId))) {
      const asker = h("a", { href: href`/runs/${approval.runId}` }, this.#steps.agentOf(approval.runId) ?? "A task");
      // Above the steps, which grow and would move its buttons.
      this.#cards.set(approval.approvalId, this.element.insertBefore(approvalCard(approval, asker), this.element.querySelector(".steps")));
    }
  }
}
