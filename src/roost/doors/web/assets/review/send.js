// The button and the dialog that send a review's comments, as one message.

import { fill, h, literal } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { ask, field, textarea } from "../lib/forms.js";
import { button } from "../lib/ui.js";
import { isSubmit, quote } from "./comment.js";
import { asMessage, inOrder, where } from "./draft.js";

/** `send(message, key)` delivers it. With `mayBeEmpty` it can get "", when nothing was written. */
export function sendButton(draft, { send, explanation, mayBeEmpty }) {
  const tally = h("span.tally");
  const count = () => fill(tally, draft.read().comments.length || "");
  draft.addEventListener("change", count);
  count();
  const onclick = () => void open(draft, send, explanation, mayBeEmpty);
  return button(["Request changes", tally], { onclick });
}

function open(draft, send, explanation, mayBeEmpty) {
  const list = h("ul.to-send", { "aria-label": "Comments" });
  let shown;
  const draw = () => {
    shown = inOrder(draft.read().comments);
    const drop = (comment) => {
      draft.drop([comment]);
      draw();
      note.focus();
    };
    fill(list, shown.map((comment) => h("li",
      h("div.row", h("code", literal(comment.path)), h("small.spacer", where(comment)),
        button("Delete the comment", { icon: "trash", kind: "ghost small", bare: true, onclick: () => drop(comment) })),
      quote(comment),
      h("p.verbatim", comment.text))));
    list.hidden = !shown.length;
  };
  const onkeydown = (event) => isSubmit(event) && note.form.requestSubmit();
  const note = textarea("note", { rows: 3, value: draft.read().note, autofocus: true, oninput: () => draft.setNote(note.value), onkeydown });
  const onsubmit = async () => {
    const isEmpty = !shown.length && !note.value.trim();
    if (isEmpty && !mayBeEmpty) throw new Error("Write what should change, here or on a line.");
    await send(isEmpty ? "" : asMessage(note.value, shown), draft.read().key);
    draft.setNote("");
    draft.drop(shown);
  };
  draw();
  return ask("Request changes", { submit: "Send", dismiss: "Not yet", onsubmit },
    h("p.muted", explanation), field("On the whole change", note), list);
}

/** What to say before work is accepted with comments that nobody has read. */
export function unsent(draft) {
  const { length } = draft.read().comments;
  return length > 0 && `You have ${plural(length, "comment")} that ${length === 1 ? "is" : "are"} not sent.`;
}
