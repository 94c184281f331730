// The control for a setting, chosen by its JSON Schema.
// Each is {element, read}. `read()` gives undefined for the default, and throws for what it cannot read.

import { fill, h } from "../lib/dom.js";
import { field, input, select, textarea } from "../lib/forms.js";
import { invalid } from "../lib/problems.js";
import { withCode } from "../lib/ui.js";

const LABELS = {
  a2a: "Remote agent", api: "API", apiKey: "API key", baseUrl: "Base URL", did: "DID", url: "URL", env: "Variables", mcpServers: "MCP servers",
  runUsd: "USD a run", runTokens: "Tokens a run", dayUsd: "USD a day", monthUsd: "USD a month", memoryMb: "Memory in MB", timeoutSeconds: "Timeout in seconds",
};
const SHORT_HINT = 100;
const LISTED = "listed";
const CODE = { class: "mono", rows: 3, spellcheck: "false", autocapitalize: "none", wrap: "off" };

export const labelOf = (key) => LABELS[key] ?? key[0].toUpperCase() + key.slice(1).replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

/** `name` is the setting's path, such as budget.dayUsd. */
export function control(name, schema, value) {
  const make = schema.properties ? group : schema.enum ? choice : schema.anyOf || schema.default === null && schema.type === "array" ? choiceOrList : BY_TYPE[schema.type];
  return make({ name, schema, value: value ?? undefined, label: labelOf(name.split(".").at(-1)) });
}

const BY_TYPE = { string: text, number, integer: number, boolean: tick, array: list, object: mapping };

/** Of a long description, only the first sentence shows until the person asks for the rest. */
function hint({ description = "" }, format) {
  const words = (text) => withCode([text, format].filter(Boolean).join(" ").replaceAll("\n", " ") || undefined);
  const [first] = description.split(/(?<=\.)\s/);
  if (description.length <= SHORT_HINT || first === description) return words(description);
  const onclick = () => fill(element, words(description)).focus();
  const element = h("span", { tabindex: -1 }, words(first), " ", h("button.explain", { type: "button", onclick }, "Explain"));
  return element;
}

function wide(element) {
  element.classList.add("full");
  return element;
}

const lines = (box) => box.value.split("\n").map((line) => line.trim()).filter(Boolean);

function group({ name, schema, value, label }) {
  const parts = Object.entries(schema.properties).map(([key, part]) => [key, control(`${name}.${key}`, part, value?.[key])]);
  const read = () => {
    const given = parts.map(([key, part]) => [key, part.read()]).filter(([, one]) => one !== undefined);
    return given.length ? Object.fromEntries(given) : undefined;
  };
  return { element: h("fieldset.settings.full", h("legend", label), parts.map(([, part]) => part.element)), read };
}

function text({ name, schema, value = "", label }) {
  if (name === "systemPrompt" || value.includes("\n")) {
    const box = textarea(name, { value, rows: 8 });
    return { element: wide(field(label, box, hint(schema))), read: () => (box.value.trim() ? box.value : undefined) };
  }
  const isWords = ["name", "description"].includes(name);
  const box = input(name, { value, list: schema.examples && `choices-${name}`, ...!isWords && { autocapitalize: "none", spellcheck: "false" } });
  const element = field(label, box, hint(schema));
  if (schema.examples) element.append(h("datalist", { id: `choices-${name}` }, schema.examples.map((one) => h("option", { value: one }))));
  return { element: name === "description" ? wide(element) : element, read: () => box.value.trim() || undefined };
}

function number({ name, schema, value, label }) {
  const step = schema.type === "integer" ? 1 : "any";
  const box = input(name, { type: "number", value, step, min: schema.minimum, max: schema.maximum, placeholder: schema.default });
  return { element: field(label, box, hint(schema)), read: () => (box.value === "" ? undefined : Number(box.value)) };
}

function tick({ name, schema, value, label }) {
  const box = h("input", { type: "checkbox", name, checked: value === true });
  return { element: h("div.field.tick", h("label", box, h("span", label)), h("small", hint(schema))), read: () => box.checked || undefined };
}

/** The default has no option of its own, unless it is written out. */
function options(values, { default: fallback }, value) {
  const others = [...new Set([...values, value])].filter((one) => typeof one === "string" && (one !== fallback || one === value));
  const unset = typeof fallback !== "string" ? "Not set" : fallback === "default" ? "Default" : `Default: ${fallback}`;
  return [["", unset], ...others];
}

function choice({ name, schema, value, label }) {
  const box = select(name, options(schema.enum, schema, value), { value: value ?? "" });
  return { element: field(label, box, hint(schema)), read: () => box.value || undefined };
}

function list({ name, schema, value = [], label }) {
  const box = textarea(name, { ...CODE, value: value.join("\n") });
  return { element: field(label, box, hint(schema, "One a line.")), read: () => (lines(box).length ? lines(box) : undefined) };
}

/** For a list whose default is not the empty one, or in whose place a word can stand. */
function choiceOrList({ name, schema, value, label }) {
  const words = (schema.anyOf ?? []).flatMap((one) => one.enum ?? one.const ?? []);
  const isListed = Array.isArray(value);
  const box = textarea(name, { ...CODE, value: isListed ? value.join("\n") : "", hidden: !isListed, "aria-label": `${label}, one a line`, placeholder: "One a line" });
  const onchange = () => (box.hidden = which.value !== LISTED);
  const which = select(`${name}.choice`, [...options(words, schema, value), [LISTED, "Only these"]], { value: isListed ? LISTED : value ?? "", onchange });
  const element = field(label, which, hint(schema));
  element.firstChild.after(box);
  return { element, read: () => (which.value === LISTED ? lines(box) : which.value || undefined) };
}

function mapping({ name, schema, value = {}, label }) {
  const holdsText = [schema.additionalProperties?.type].flat().includes("string");
  const isPairs = holdsText && Object.values(value).every((one) => !one.includes("\n"));
  const written = isPairs ? Object.entries(value).map((pair) => pair.join("=")).join("\n") : JSON.stringify(value, null, 2);
  const box = textarea(name, { ...CODE, value: written === "{}" ? "" : written });
  const read = () => (box.value.trim() ? (isPairs ? readPairs : readObject)(box) : undefined);
  const example = name === "mcpServers" ? ', as in `{"docs": {"url": "https://example.com/mcp"}}`' : "";
  return { element: wide(field(label, box, hint(schema, isPairs ? "One `NAME=value` a line." : `A JSON object${example}.`))), read };
}

function readPairs(box) {
  const pairs = lines(box).map((line) => line.match(/^([^=]+?)\s*=\s*(.*)$/)?.slice(1));
  if (pairs.includes(undefined)) throw invalid(box.name, "Each line must be `NAME=value`.");
  return Object.fromEntries(pairs);
}

function readObject(box) {
  let value;
  try {
    value = JSON.parse(box.value);
  } catch {
    throw invalid(box.name, "This is not valid JSON. Check its quotes, commas and brackets.");
  }
  if (value?.constructor !== Object) throw invalid(box.name, "This must be a JSON object, between { and }.");
  return value;
}
