// Forms and dialogs.

import { fill, h } from "./dom.js";
import { refocus } from "./focus.js";
import { checkFields, clearProblem, showProblems } from "./problems.js";
import { button, notice, whileBusy } from "./ui.js";

export function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

export const input = (name, attributes) => h("input.input", { name, autocomplete: "off", ...attributes });

export const textarea = (name, attributes) => h("textarea.input", { name, rows: 4, ...attributes });

/** An option is a value, or [value, label]. */
export function select(name, options, attributes) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("select.input", { name, ...attributes }, pairs.map(([value, label]) => h("option", { value }, label)));
}

/**
 * `onsubmit` gets the values by name, once they meet their controls' own rules. What it throws is
 * shown, and the input stays. The sentences in an error's `fields` go beside the controls of those names.
 */
export function form({ submit, kind = "primary", onsubmit, actions }, ...fields) {
  const problem = h("div", { role: "alert" });
  const go = button(submit, { kind, type: "submit" });
  const attempt = async () => {
    fill(problem);
    if (checkFields(element)) await onsubmit(Object.fromEntries(new FormData(element)));
  };
  const send = async (event) => {
    event.preventDefault();
    await whileBusy(go, attempt).catch((error) => {
      if (showProblems(element, error.fields)) return;
      fill(problem, notice("danger", error.message));
      go.scrollIntoView({ block: "nearest" });
    });
  };
  const attributes = { novalidate: true, onsubmit: send, oninput: ({ target }) => clearProblem(target) };
  const element = h("form.form", attributes, fields, problem, h("div.form-actions", actions, go));
  return element;
}

/**
 * Opens a modal of any content. Escape and going elsewhere close it, and so does a click outside,
 * unless something was typed into its form. One that `stays` closes only by Escape or its own buttons.
 */
export function modal({ stays, ...attributes }, ...children) {
  const element = h("dialog", attributes, children);
  const close = () => stays || element.close();
  const opener = document.activeElement;
  let isEdited = false;
  element.addEventListener("input", ({ target }) => (isEdited ||= Boolean(target.form)));
  element.addEventListener("mousedown", (event) => event.target === element && event.detail < 2 && !isEdited && close());
  // The second half of the double click that opened it would take the focus, and select a word.
  element.addEventListener("mousedown", (event) => event.detail > 1 && event.preventDefault(), { once: true });
  element.addEventListener("close", () => {
    removeEventListener("hashchange", close);
    element.remove();
    // The browser gives the focus back to the opener, unless that was drawn anew or disabled meanwhile.
    const isLost = !opener.isConnected || opener.matches(":disabled");
    if (isLost && document.activeElement === document.body) refocus(opener, document, document.querySelector(".page-scroll"));
  });
  addEventListener("hashchange", close);
  document.body.append(element);
  element.showModal();
  return element;
}

/** In place of the title, it takes {title, stays, wide}. */
export function dialog(heading, ...children) {
  const { title, stays, wide } = typeof heading === "string" ? { title: heading } : heading;
  const close = button("Close", { icon: "close", kind: "ghost", bare: true, onclick: () => element.close() });
  const element = modal({ class: wide ? "dialog roomy" : "dialog", "aria-label": title, stays }, h("div.dialog-body", h("h2", title), children, close));
  return element;
}

/** A form in a dialog. Gives what `onsubmit` gave (true if nothing), or null when dismissed. */
export async function ask(title, { onsubmit, dismiss = "Cancel", ...options }, ...fields) {
  let sent = null;
  const finish = async (values) => {
    sent = (async () => (await onsubmit(values)) ?? true)();
    await sent;
    element.close();
  };
  const actions = button(dismiss, { onclick: () => element.close() });
  const element = dialog(title, form({ ...options, onsubmit: finish, actions }, fields));
  await new Promise((resolve) => element.addEventListener("close", resolve));
  // Closing it does not take back what was sent, so the caller still learns the result.
  return sent && sent.catch(() => null);
}

/** Asks before `act` does what cannot be undone. The title names the thing, and `text` may hold a link to it. */
export function confirm(title, text, submit, act) {
  return ask(title, { submit, kind: "danger", onsubmit: act }, h("p.muted", text));
}

/** The start of a text that stands for a thing in a dialog's title. */
export function quoted(text) {
  const letters = [...text.replace(/\s+/g, " ").trim()];
  return `“${letters.slice(0, 60).join("")}${letters.length > 60 ? "…" : ""}”`;
}
