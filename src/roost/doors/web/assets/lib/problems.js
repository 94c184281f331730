// The sentence beside a field that says what is wrong with it.

import { h } from "./dom.js";

const shown = new WeakMap();
let made = 0;

/** Thrown in a form's `onsubmit`, it is shown beside the control of that name. */
export const invalid = (name, sentence) => Object.assign(new Error(sentence), { fields: { [name]: sentence } });

/** Says what breaks a control's own rules, such as `required`, and gives whether all is well. */
export function checkFields(form) {
  const controls = [...form.querySelectorAll("input, select, textarea")];
  controls.forEach(clearProblem);
  const problems = controls.map((control) => [control, control.willValidate && brokenRule(control)]).filter(([, sentence]) => sentence);
  show(problems);
  return !problems.length;
}

/** Shows sentences by the paths of their fields, and gives whether each of them found its control. */
export function showProblems(form, fields = {}) {
  const problems = Object.entries(fields).map(([path, sentence]) => [controlFor(form, path), sentence]);
  show(problems.filter(([control]) => control));
  return problems.length > 0 && problems.every(([control]) => control);
}

export function clearProblem(control) {
  if (!shown.has(control)) return;
  shown.get(control).remove();
  shown.delete(control);
  control.ariaInvalid = null;
  control.removeAttribute("aria-describedby");
}

function show(problems) {
  for (const [control, sentence] of problems) {
    clearProblem(control);
    const element = h("p.field-problem", { id: `problem-${++made}`, role: "alert" }, sentence.split("`").map((part, index) => (index % 2 ? h("code", part) : part)));
    shown.set(control, element);
    control.ariaInvalid = "true";
    control.setAttribute("aria-describedby", element.id);
    (control.closest("label") ?? control).after(element);
    control.closest("details")?.setAttribute("open", "");
  }
  const first = problems[0]?.[0];
  first?.focus({ preventScroll: true });
  first?.scrollIntoView({ block: "center" });
}

/** For budget.dayUsd: the control of that name, or else `budget`, or the first under it, or `dayUsd`. */
function controlFor(form, path) {
  const controls = [...form.querySelectorAll("[name]:not([type=hidden])")].filter((control) => !control.closest("[hidden]"));
  const tests = [(name) => name === path, (name) => path.startsWith(`${name}.`), (name) => name.startsWith(`${path}.`), (name) => path.endsWith(`.${name}`)];
  return tests.map((test) => controls.find(({ name }) => test(name))).find(Boolean);
}

function brokenRule({ validity, required, value, type, tagName, min, max, minLength, maxLength, title }) {
  if (validity.badInput) return type === "number" ? "This must be a number." : "This is not complete.";
  const isBlank = required && type !== "password" && !value.trim();
  if (validity.valueMissing || isBlank) return tagName === "SELECT" ? "Choose one." : "This is required.";
  if (validity.rangeUnderflow) return `This must be ${min} or more.`;
  if (validity.rangeOverflow) return `This must be ${max} or less.`;
  if (validity.stepMismatch) return "This must be a whole number.";
  if (validity.tooShort) return `This must have at least ${minLength} characters.`;
  if (validity.tooLong) return `This may have ${maxLength} characters at most.`;
  if (validity.typeMismatch) return "This must be a whole address, such as https://example.com.";
  return validity.patternMismatch && (title || "This is not in the right form.");
}
