// A session's work, to read, comment on and take. While a workflow asks approval for it, that is decided here.

import { get, path, post } from "../lib/api.js";
import { fill, h, literal } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { follow, unlessExpected } from "../lib/live.js";
import { href } from "../lib/router.js";
import { badge, button, empty, failure, notice, page, table, toast } from "../lib/ui.js";
import { region } from "../pages/watch.js";
import { refusal, workButtons } from "../review/actions.js";
import { Draft } from "../review/draft.js";
import { counts } from "../review/file.js";
import { loadFiles, loadWhole } from "../review/load.js";
import { sendButton } from "../review/send.js";
import { Viewer } from "../review/viewer.js";
import { decisionButtons, evidence, isChangeApproval, mayDecide } from "../workflow/approval.js";

export default async function review({ params: { id }, signal }) {
  const screen = new Screen(id, signal);
  await screen.open();
  return screen.element;
}

/** What is shown in place of the diff, to someone who may not read that. */
function outline(files) {
  return h("div.review-above",
    notice("accent", "Your role lets you see which files changed, but not their lines. That takes a member, or an admin if the agent has no Read tool."),
    table([{ title: "File", class: "grow", cell: ({ path }) => h("code", literal(path)) }, { title: "Lines", cell: counts }], files));
}

class Screen {
  #id;
  #url;
  #signal;
  #draft;
  /** The session's status, and {changes, approval, canDecide, tree} as the server last gave them. */
  #status;
  #now;
  /** The tree on the screen. The buttons act on it and on no other. */
  #shownTree;
  #refusal = null;
  #asked = 0;
  #body = h("div.contents");
  #heading = h("div.row");
  #above = h("div.review-above");
  #outcome = h("div.review-outcome", { role: "status" });
  #actions = h("footer.review-actions");
  #regions = [
    region(this.#heading, () => this.#drawHeading()),
    region(this.#outcome, () => this.#drawOutcome()),
    region(this.#actions, () => this.#drawActions()),
  ];

  constructor(id, signal) {
    [this.#id, this.#url, this.#signal, this.#draft] = [id, path`v1/sessions/${id}`, signal, new Draft(id)];
  }

  async open() {
    await this.#followStatus();
    const { summary } = this.#status.session;
    const crumbs = [["Sessions", "#/sessions"], [shortId(this.#id), href`/sessions/${this.#id}`]];
    this.element = page({ title: summary || "Review", crumbs, actions: this.#heading });
    this.element.classList.add("review");
    this.element.lastChild.replaceWith(this.#body, this.#outcome, this.#actions);
    await this.#showNewest();
  }

  /** Settles on the first status. The work is looked at again whenever a run or an approval comes or goes. */
  async #followStatus() {
    const { after } = await get(`${this.#url}/transcript`, { limit: 1 }, this.#signal);
    const gist = ({ runs, approvals, session }) => JSON.stringify([runs[0]?.runId, approvals.map(({ approvalId }) => approvalId), session.work]);
    await new Promise((resolve, reject) => {
      const hear = ({ type, data }) => {
        if (type !== "status") return;
        const before = this.#status;
        this.#status = data;
        if (!before) resolve();
        else if (gist(before) !== gist(data)) this.#refresh().catch(unlessExpected);
      };
      follow(`${this.#url}/events`, hear, { after, signal: this.#signal }).catch(reject);
    });
  }

  async #look() {
    const turn = ++this.#asked;
    const approval = this.#status.approvals.find((one) => isChangeApproval(one) && one.input.sessionId === this.#id);
    const [changes, canDecide] = await Promise.all([get(`${this.#url}/changes`, {}, this.#signal), approval && mayDecide(approval)]);
    if (turn !== this.#asked && this.#now) return;
    this.#now = { changes, approval, canDecide, tree: approval?.input.tree ?? (changes.files.length ? changes.tree : null) };
  }

  /** What a person is reading is never swapped for other work unless they ask. */
  async #refresh() {
    await this.#look();
    if (this.#isStale && !(this.#shownTree && this.#now.tree)) await this.#show();
    else this.#draw();
  }

  async #showNewest() {
    await this.#look();
    await this.#show();
  }

  async #show() {
    const { tree, changes } = this.#now;
    const files = tree && changes.canReadDiff ? await loadFiles(this.#id, tree, this.#signal).catch((error) => (error.status === 403 ? error : Promise.reject(error))) : [];
    [this.#shownTree, this.#refusal] = [tree, null];
    if (tree && !changes.canReadDiff) fill(this.#body, h("div.page-scroll", { tabindex: 0 }, this.#above, outline(changes.files)));
    else if (files instanceof Error) fill(this.#body, h("div.page-scroll", failure(files)));
    else if (!files.length) fill(this.#body, h("div.page-scroll", { tabindex: -1 }, empty("diff", "No changes", `What ${this.#agent} changes in its clone shows up here.`, this.#chatButton())));
    else {
      const canComment = this.#status.canSend || this.#now.canDecide;
      const viewer = new Viewer(files, { draft: this.#draft, canComment, above: this.#above, loadWhole: (file) => loadWhole(this.#id, tree, file) });
      viewer.scroller.classList.add("page-scroll");
      fill(this.#body, viewer.element);
      viewer.scroller.focus();
    }
    this.#draw();
  }

  get #agent() {
    return this.#status.session.agentId;
  }

  get #isStale() {
    return this.#now.tree !== this.#shownTree;
  }

  get #isBusy() {
    return this.#status.runs.length > 0;
  }

  #draw() {
    const { changes, approval } = this.#now;
    fill(this.#above,
      approval && !this.#isStale && h("section.card.stack", h("h2", literal(approval.input.question)), evidence(approval.input)),
      changes.leftOut.map((text) => notice("warn", text)));
    const state = [{ ...changes, files: null }, approval?.approvalId, this.#shownTree, this.#isStale, this.#isBusy, this.#refusal?.message];
    for (const update of this.#regions) update(state);
  }

  #drawHeading() {
    const { branch, baseBranch, taken, merged } = this.#now.changes;
    return [
      this.#shownTree && baseBranch && h("div.branches.wide", { title: `From ${branch} into ${baseBranch}` }, icon("merge"), h("code.truncate", literal(baseBranch))),
      merged ? badge("Merged", "ok") : taken && badge("Taken", "accent"),
      button("Open the chat", { icon: "chat", kind: "ghost", bare: true, href: href`/chat/${this.#id}` }),
    ];
  }

  #drawOutcome() {
    const { changes, approval } = this.#now;
    const line = (text, action) => h("div.failure", h("span", text), action);
    const name = (text) => h("code", literal(text));
    if (this.#isStale) {
      const start = this.#refusal?.code === "work_changed" ? "Nothing was done, since the work" : "The work";
      return notice("warn", line(`${start} has changed since it was shown.`, button("Show the new work", { kind: "small", onclick: () => this.#showNewest() })));
    }
    if (approval) return null;
    if (this.#isBusy) return notice("accent", line(`${this.#agent} is at work, so this may still change.`, this.#chatButton("small")));
    if (this.#refusal) return refusal(this.#refusal, changes, this.#status.canSend && this.#send);
    if (changes.merged) return notice("ok", h("b", "Merged into "), name(changes.baseBranch), ".");
    return changes.taken && this.#shownTree && notice("ok", h("b", "Taken. "), "It is on the branch ", name(changes.branch), " of the repository.");
  }

  #drawActions() {
    const { changes, approval, canDecide } = this.#now;
    if (!this.#shownTree) return null;
    if (approval) return !this.#isStale && [h("span.spacer"), decisionButtons(approval, this.#draft, canDecide)];
    const onSettled = (refused) => {
      this.#refusal = refused;
      return this.#refresh();
    };
    return [
      this.#status.canSend && sendButton(this.#draft, { send: this.#send, explanation: `All of this goes to ${this.#agent} as one message.` }),
      h("span.spacer"),
      workButtons(this.#id, changes, this.#draft, { isHeld: this.#isBusy || this.#isStale, onSettled }),
    ];
  }

  #send = async (message, key) => {
    await post(path`v1/agents/${this.#agent}/runs`, { message, sessionId: this.#id, background: true }, key && { "Idempotency-Key": key });
    this.#refusal = null;
    toast(`Sent to ${this.#agent}`);
  };

  #chatButton(kind) {
    return button("Open the chat", { kind, href: href`/chat/${this.#id}` });
  }
}
