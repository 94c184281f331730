// Take, Merge and Discard, and why one was refused.

import { path, post } from "../lib/api.js";
import { h, literal } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { ask } from "../lib/forms.js";
import { button, notice, toast } from "../lib/ui.js";
import { unsent } from "./send.js";

const LISTED_FILES = 50;
const name = (text) => h("code", literal(text));

/**
 * `changes` is as the API gave it for the work that is shown. With `isHeld` the buttons take no press.
 * `onSettled(refusal)` hears that one was done, with null, or why it was not.
 */
export function workButtons(sessionId, changes, draft, { isHeld, onSettled }) {
  const { tree, files, branch, baseBranch, taken, merged } = changes;
  const act = async (verb, body) => {
    try {
      await post(path`v1/sessions/${sessionId}/${verb}`, { tree, ...body });
    } catch (error) {
      if (error.status !== 409) throw error;
      return onSettled(error);
    }
    if (verb === "discard") {
      draft.drop(draft.read().comments);
      toast("Discarded");
    }
    await onSettled(null);
  };
  const offer = (label, options, title, onsubmit, ...text) => {
    const kind = label === "Discard" ? "danger" : "primary";
    const onclick = () => void ask(title, { submit: label, kind, onsubmit }, h("p.muted", text), unsent(draft) && notice("warn", unsent(draft)));
    return button(label, { ...options, disabled: isHeld, onclick });
  };
  const work = `the changes to ${plural(files.length, "file")}`;
  return [
    changes.canDiscard && !taken && offer("Discard", { kind: "danger" }, "Discard this work?", () => act("discard"),
      `This throws away ${work} for good. The conversation stays.`),
    changes.canTake && !taken && offer("Take", {}, "Take this work?", () => act("take"),
      `This puts ${work} on the branch `, name(branch), " of the repository. Your checkout stays as it is."),
    changes.canMerge && baseBranch && !merged && offer("Merge", { kind: "primary" }, "Merge this work?", () => act("take", { merge: true }),
      `This merges ${work} into `, name(baseBranch), ". Your uncommitted edits stay as they are, and a conflict changes nothing."),
  ];
}

/** Says why nothing was done, and what to do next. `send(message)` is given if the person may write to the agent. */
export function refusal({ code, message, files }, { baseBranch }, send) {
  const request = `Your work conflicts with ${baseBranch}. Commit it, run \`git fetch origin\`, merge origin/${baseBranch}, and resolve the conflicts.`;
  const askAgent = send && button("Have the agent resolve it", { kind: "small", once: true, onclick: () => send(request) });
  const words = {
    merge_conflict: [["The work conflicts with ", name(baseBranch), " in:"], h("div.failure.wrap", "Take the work as a branch to resolve that yourself.", askAgent)],
    checkout_dirty: ["Your checkout has uncommitted edits that this would overwrite:", "Commit or stash them and merge again, or take the work as a branch."],
  }[code];
  if (!words || !files?.length) return notice("danger", message);
  const rest = files.length - LISTED_FILES;
  const list = h("ul", files.slice(0, LISTED_FILES).map((file) => h("li", name(file))), rest > 0 && h("li", `and ${rest.toLocaleString("en")} more`));
  return notice("danger", h("b", "Nothing was merged. "), words[0], list, words[1]);
}
