// The form that changes an agent, and the button that removes it.

import { get, patch, path, remove, withQuery } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ask, form } from "../lib/forms.js";
import { refresh } from "../lib/router.js";
import { button, facts, notice, section, toast } from "../lib/ui.js";
import { labelOf } from "./controls.js";
import { settingsFields } from "./fields.js";
import { draftOf, writeToFile } from "./saving.js";

const NAMING = ["id", "namespace"];
const REMOVAL = "Its unfinished runs are cancelled, and its schedules can no longer fire. Its sessions and files stay.";

/** `found` is the answer of the agent's settings route. */
export async function editor(id, found, signal) {
  const url = path`v1/agents/${id}/settings`;
  const schema = await get("v1/agent-schema", { source: found.source }, signal);
  const draft = draftOf(id);
  const element = h("div.contents");

  const draw = (changes, told) => {
    const fields = settingsFields(schema, found, changes);
    const reset = () => {
      draft.clear();
      return refresh();
    };
    const options = { submit: found.path ? "Review the change" : "Save", onsubmit: () => save(fields.changes()), actions: button("Reset", { kind: "ghost", onclick: reset }) };
    const body = form(options, fields.element, told && h("div", { role: "alert", tabindex: -1 }, told));
    body.addEventListener("input", () => draft.keep(fields.changes));
    fill(element, section("Settings", { note: found.path ? `From ${found.path}` : "Stored in Roost. It always runs in the sandbox." },
      !told && Object.keys(changes).length > 0 && notice("accent", "These have changes of yours that are not saved yet."), h("div.card", body)), found.path && fileOnly(found));
    told?.parentElement.focus();
  };

  const save = async (changes) => {
    if (!Object.keys(changes).length) throw new Error("Nothing has been changed.");
    const send = (more) => patch(url, { changes, version: found.version, ...more });
    try {
      if (!await (found.path ? writeToFile(found.path, send, { title: `Change ${id}?`, submit: "Write to the file" }) : send())) return;
    } catch (error) {
      if (error.code !== "changed_meanwhile") throw error;
      found = await get(url, {}, signal);
      return draw(changes, notice("warn", `${found.path ? "The file" : id} was changed meanwhile, so nothing was saved. The form now shows the newer settings, with your changes on top.`));
    }
    draft.clear();
    toast("Saved");
    await refresh();
  };

  draw(draft.read());
  return element;
}

function fileOnly({ settings, editable }) {
  const keys = Object.keys(settings).filter((key) => !editable.includes(key) && !NAMING.includes(key));
  const isConfined = editable.includes("permissionMode");
  const note = `What can reach outside the sandbox is not set from here.${isConfined ? "" : " For this agent, that includes its runtime, tools and permissions."}`;
  const shown = (value) => h("code", typeof value === "string" ? value : JSON.stringify(value));
  return section("Only in the file", { note }, keys.length > 0 && h("div.card.facts-list", facts(keys.map((key) => [labelOf(key), shown(settings[key])]))));
}

export async function removeAgent(id, file) {
  const send = (query) => remove(withQuery(path`v1/agents/${id}`, query));
  const title = `Remove ${id}?`;
  const options = { submit: "Remove", kind: "danger" };
  const askForStored = async () => ask(title, { ...options, onsubmit: () => send() },
    h("p.muted", REMOVAL), (await send({ preview: true })).notes.map((note) => notice("warn", note)));
  if (!await (file ? writeToFile(file, send, { title, ...options, text: REMOVAL }) : askForStored())) return;
  draftOf(id).clear();
  toast(`Removed ${id}`);
  location.replace("#/agents");
}
