// Saving an agent. A change to agents.yaml is shown as a diff first.

import { h } from "../lib/dom.js";
import { ask } from "../lib/forms.js";
import { keptInTab } from "../lib/kept.js";
import { notice } from "../lib/ui.js";
import { unifiedDiff } from "../transcript/calls.js";

/**
 * `send({preview, version})` makes the request. Gives its result, or null if the person drew back.
 * What it throws is for the form behind the dialog.
 */
export async function writeToFile(file, send, { title, submit, kind, text }) {
  const { diff, version, notes } = await send({ preview: true });
  const onsubmit = () => send({ version }).catch((error) => (error.code === "changed_meanwhile" ? error : Promise.reject(error)));
  const result = await ask({ title, wide: true }, { submit, kind, onsubmit },
    text && h("p.muted", text), unifiedDiff(file, diff), notes.map((note) => notice("warn", note)));
  if (result instanceof Error) throw result;
  return result;
}

/** Keeps unsaved changes while the tab lives, so that Back or a reload loses none. */
export function draftOf(name) {
  const key = `agent-draft:${name}`;
  return {
    read: () => JSON.parse(keptInTab.get(key) ?? "{}"),
    clear: () => keptInTab.remove(key),
    keep(read) {
      try {
        keptInTab.set(key, JSON.stringify(withoutKeys(read())));
      } catch {
        // A field is half typed, or the browser has no room. The last draft stays.
      }
    },
  };
}

// These can hold a key, which is not written to the browser's storage.
const MAY_HOLD_KEYS = ["apiKey", "authToken", "token", "headers", "env", "mcpServers", "extraBody"];

function withoutKeys(settings) {
  if (settings?.constructor !== Object) return settings;
  const kept = Object.entries(settings).filter(([name]) => !MAY_HOLD_KEYS.includes(name));
  // The names inside a schema are not those of settings.
  return Object.fromEntries(kept.map(([name, value]) => [name, name === "outputSchema" ? value : withoutKeys(value)]));
}
