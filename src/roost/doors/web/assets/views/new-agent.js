import { configNotice } from "../agents/config.js";
import { settingsFields } from "../agents/fields.js";
import { draftOf, writeToFile } from "../agents/saving.js";
import { get, getAll, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, form, input, select } from "../lib/forms.js";
import { href } from "../lib/router.js";
import { button, empty, page, toast } from "../lib/ui.js";
import { administers, has, isOwner } from "../pages/parts.js";

const ID_RULE = "This must have only letters, digits and . _ -, with a letter or a digit first.";
const SOURCES = {
  file: ["In agents.yaml", "It uses the node's providers. You see the diff first."],
  stored: ["In Roost's database", "It has a provider of its own, and the namespace's admins can change it."],
};

export default async function view({ me, signal }) {
  const frame = (...children) => page({ title: "New agent", crumbs: [["Agents", "#/agents"]], narrow: true }, children);
  if (!administers(me)) return frame(empty("agent", "Only for admins", "An admin of a namespace, or the node's owner, adds agents."));
  const [config, all, broken] = await Promise.all([isOwner(me) && get("v1/config", {}, signal), getAll("v1/namespaces", {}, signal), configNotice(me, signal)]);
  const namespaces = all.map(({ name }) => name).filter((name) => has(me, "admin", name));
  const sources = config.editable ? ["file", "stored"] : ["stored"];
  const schemas = Object.fromEntries(await Promise.all(sources.map(async (source) => [source, await get("v1/agent-schema", { source }, signal)])));
  const draft = draftOf("");
  const kept = draft.read();
  const among = (choices, wanted) => [wanted, "default", choices[0]].find((one) => choices.includes(one));

  const id = input("id", { required: true, autofocus: true, value: kept.id, maxlength: 64, pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*", title: ID_RULE, autocapitalize: "none", spellcheck: "false" });
  const namespace = select("namespace", namespaces, { value: among(namespaces, kept.namespace) });
  const source = select("source", sources.map((one) => [one, SOURCES[one][0]]), { value: among(sources, kept.source) });
  const [about, holder] = [h("span"), h("div")];
  let fields;
  const draw = (settings) => {
    fields = settingsFields(schemas[source.value], { settings: {} }, settings);
    fill(holder, fields.element);
    fill(about, SOURCES[source.value][1]);
  };
  draw(source.value === kept.source ? kept.settings : {});
  // A provider is a name in the file, and an address with a key in the database.
  source.addEventListener("change", () => draw({ ...draft.read().settings, provider: undefined }));

  const body = () => ({ id: id.value, namespace: namespace.value, source: source.value, settings: fields.changes() });
  const onsubmit = async () => {
    const given = body();
    const send = (more) => post("v1/agents", { ...given, ...more });
    const added = await (given.source === "file" ? writeToFile(config.path, send, { title: `Add ${given.id}?`, submit: "Write to the file" }) : send());
    if (!added) return;
    draft.clear();
    toast(`Added ${added.id}`);
    location.replace(href`/agents/${added.id}`);
  };
  const cancel = () => {
    draft.clear();
    location.replace("#/agents");
  };
  const element = form({ submit: "Create the agent", onsubmit, actions: button("Cancel", { kind: "ghost", onclick: cancel }) },
    h("div.settings", field("ID", id, "Its name in commands and addresses."), field("Namespace", namespace), sources.length > 1 && field("Kept", source, about)), holder);
  for (const type of ["input", "change"]) element.addEventListener(type, () => draft.keep(body));
  return frame(broken, h("div.card", element));
}
