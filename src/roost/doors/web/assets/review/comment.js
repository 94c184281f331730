// One comment, as it is read and as it is written. Each key that is typed is kept.

import { fill, h, literal } from "../lib/dom.js";
import { textarea } from "../lib/forms.js";
import { badge, button } from "../lib/ui.js";
import { where } from "./draft.js";

/** `onDone(isKept)` hears that the person has finished with it. `isAdrift` shows the lines that it was written on. */
export function commentBox(comment, draft, { isAdrift, onDone }) {
  const element = h("div.comment", { "data-comment": comment.id, role: "group", "aria-label": `Comment on ${where(comment)}` });
  const keep = (text) => draft.put(Object.assign(comment, { text }));
  const heading = (...rest) => [h("header", h("small", `On ${where(comment)}`), rest), isAdrift && quote(comment)];
  const finish = (text) => {
    keep(text);
    if (text.trim()) show();
    else element.remove();
    onDone(Boolean(text.trim()));
  };
  const show = () => fill(element,
    heading(badge("Draft", "warn"), h("span.spacer"),
      button("Edit the comment", { icon: "edit", kind: "ghost small", bare: true, onclick: edit }),
      button("Delete the comment", { icon: "trash", kind: "ghost small", bare: true, onclick: () => finish("") })),
    h("p.verbatim", comment.text));

  function edit() {
    const before = comment.text;
    const onkeydown = (event) => {
      if (event.isComposing || !(event.key === "Escape" || isSubmit(event))) return;
      event.preventDefault();
      finish(box.value);
    };
    const box = textarea("comment", { rows: 3, value: before, placeholder: "What should change?", "aria-label": "Comment", oninput: () => keep(box.value), onkeydown });
    fill(element, heading(), box, h("div.form-actions",
      button("Cancel", { kind: "small", onclick: () => finish(before) }),
      button("Add to the review", { kind: "primary small", onclick: () => finish(box.value) })));
    box.focus();
    element.scrollIntoView({ block: "nearest" });
  }

  return Object.assign(show(), { edit });
}

export const isSubmit = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey);

export function quote({ quote: lines }) {
  const tones = { "+": "ok", "-": "danger" };
  return lines.length > 0 && h("pre.quote", lines.map((line) => h("span", { class: tones[line[0]] }, literal(line.replace(/\r$/, "")))));
}
