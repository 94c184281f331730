// All the fields of an agent's settings, and the changes that were made in them.

import { h } from "../lib/dom.js";
import { control } from "./controls.js";

const MAIN = ["name", "runtime", "description", "provider", "model", "permissionMode", "a2a", "systemPrompt"];
// A setting that is in none of these goes into the last.
const GROUPS = {
  "Tools and sandbox": ["tools", "skills", "allowedTools", "disallowedTools", "packs", "approvals", "sandbox", "network", "mcpServers", "env", "limits"],
  "Budget and limits": ["budget", "maxTurns", "timeoutSeconds", "maxOutputTokens", "contextWindow"],
  "More": ["effort", "fallback", "thinking"],
};
// Few providers need these, so they are folded away unless one is set.
const RARE = ["authToken", "headers", "extraBody", "prices"];

// These hold any JSON, where null is a value. So the server takes each whole.
const WHOLE = ["outputSchema", "extraBody"];

const isMerged = (key, value) => value?.constructor === Object && !WHOLE.includes(key);

/** The JSON merge patch that turns one object into another. */
function difference(before = {}, after = {}) {
  const changed = Object.keys({ ...before, ...after }).filter((key) => JSON.stringify(before[key]) !== JSON.stringify(after[key]));
  return Object.fromEntries(changed.map((key) => [key, isMerged(key, before[key]) && isMerged(key, after[key]) ? difference(before[key], after[key]) : after[key] ?? null]));
}

function patched(settings, changes) {
  const result = { ...settings };
  for (const [key, change] of Object.entries(changes)) result[key] = isMerged(key, change) ? patched(result[key], change) : change ?? undefined;
  return result;
}

/**
 * Gives {element, changes}. Only what the person has changed is ever sent, so a hidden secret stays as it is.
 * `draft` holds changes to start with.
 */
export function settingsFields(schema, { settings, editable = Object.keys(schema.properties) }, draft = {}) {
  const keys = Object.keys(schema.properties).filter((key) => editable.includes(key));
  const controlsOf = (values) => Object.fromEntries(keys.map((key) => [key, control(key, schema.properties[key], values[key])]));
  const read = (from) => Object.fromEntries(keys.map((key) => [key, from[key].read()]));
  const saved = read(controlsOf(settings));
  const values = patched(settings, draft);
  const controls = controlsOf(values);

  const grid = (names) => h("div.settings", names.map((key) => controls[key]?.element));
  const rest = keys.filter((key) => ![MAIN, ...Object.values(GROUPS)].flat().includes(key));
  const groups = Object.entries({ ...GROUPS, More: [...GROUPS.More, ...rest] }).map(([title, names]) =>
    h("details.settings-group", { open: names.some((key) => key in controls && values[key] != null) }, h("summary", title), grid(names)));
  const element = h("div.form", grid(MAIN), groups);
  if (schema.properties.provider.properties) {
    const rare = RARE.map((key) => element.querySelector(`[name="provider.${key}"]`).closest(".field"));
    const open = RARE.some((key) => values.provider?.[key] != null);
    controls.provider.element.append(h("details.full", { open }, h("summary", "Prices, headers and more"), h("div.settings", rare)));
  }

  const hideUnused = () => {
    const unused = schema["x-notTaken"][controls.runtime?.read() ?? settings.runtime ?? "builtin"] ?? [];
    for (const key of keys) controls[key].element.hidden = unused.includes(key) && isEmpty(controls[key]);
    for (const group of groups) group.hidden = !group.querySelector(".settings > :not([hidden])");
  };
  controls.runtime?.element.addEventListener("change", hideUnused);
  hideUnused();
  return { element, changes: () => difference(saved, read(controls)) };
}

function isEmpty({ element }) {
  return [...element.querySelectorAll("[name]")].every((box) => (box.type === "checkbox" ? !box.checked : !box.value));
}
