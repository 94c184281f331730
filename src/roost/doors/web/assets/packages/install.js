// Installing and updating a package. What it asks for is shown before anything is installed.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, field, input } from "../lib/forms.js";
import { badge, notice, report, toast } from "../lib/ui.js";

const PLAIN = { autocapitalize: "none", spellcheck: "false" };
const SECRET_RULE = "This must have only letters, digits and _, with no digit first.";

/** Asks where the package comes from, and then for consent. Gives its name once it is installed. */
export async function install(title, from = {}) {
  const onsubmit = async ({ source, registry }) => {
    const wanted = { source: source.trim(), registry: registry.trim() || null };
    return { wanted, offer: await post("v1/package-offers", wanted) };
  };
  const found = await ask(title, { submit: "Show what it asks for", onsubmit },
    field("Source", input("source", { ...PLAIN, required: true, value: from.source }), "A name in a registry, a git URL, an archive's URL, or a folder on the server."),
    field("Registry", input("registry", { ...PLAIN, value: from.registry, placeholder: "Any" })));
  if (!found || !await consent(found.wanted, found.offer)) return null;
  for (const pack of found.offer.missing) {
    const wanted = { ...found.wanted, pack };
    const why = `${found.offer.name} may call ${pack}`;
    // Many agents name packs that they can do without.
    await post("v1/package-offers", wanted).then((offer) => consent(wanted, offer, `${why}.`), (error) => report(new Error(`${why}, which is not installed. ${error.message}`)));
  }
  return found.offer.name;
}

function consent(wanted, { name, version, digest, facts, before, variables, notes }, reason) {
  const verb = before ? "Update" : "Install";
  const onsubmit = async (values) => {
    const bound = variables.map((one) => [one.name, values[`secrets.${one.name}`]]).filter(([, secret]) => secret);
    await post("v1/packages", { ...wanted, digest, secrets: Object.fromEntries(bound) });
    toast(`Installed ${name} ${version}`);
  };
  const change = (label, text) => before && label in before && before[label] !== text && badge(`was: ${before[label] || "nothing"}`, "warn");
  const secret = (one) => field(`Secret for ${one.name}`, input(`secrets.${one.name}`, { ...PLAIN, class: "mono", value: one.secret, pattern: "[A-Za-z_]\\w*", title: SECRET_RULE }),
    `The name of the stored secret that the package gets. Empty gives it none${one.required ? ", though it requires one" : ""}.`);
  return ask({ title: `${verb} ${name}?`, wide: true }, { submit: verb, kind: "primary weighty", onsubmit },
    reason && h("p.muted", reason),
    h("dl.asks", Object.entries(facts).filter(([, text]) => text).map(([label, text]) => [h("dt", label), h("dd", text, change(label, text))])),
    notes.map((note) => notice("warn", note)), variables.map(secret));
}
