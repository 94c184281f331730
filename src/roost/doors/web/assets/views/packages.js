import { get, path, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask } from "../lib/forms.js";
import { go, href, refresh } from "../lib/router.js";
import { badge, button, empty, facts, notice, page, section, table, time, toast, withCode } from "../lib/ui.js";
import { install } from "../packages/install.js";
import { isOwner } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

const TONES = { unverified: "warn", trusted: "ok", curated: "ok", low: "ok", medium: "warn", high: "danger", critical: "danger", allow: "ok", prompt: "warn", deny: "danger" };

const toned = (word, label = word) => badge(label, TONES[word]);
const spaced = (word) => word.replaceAll("_", " ");

export default async function packages({ params: { name }, me, signal }) {
  const frame = (content) => page({ title: "Packages", actions: isOwner(me) && button("Install", { icon: "plus", kind: "primary", onclick: add }) }, content);
  if (!isOwner(me)) return frame(empty("packages", "Only for the node's owner", "Packages are installed on the machine. Those that are agents show in the overview."));
  if (name) return (await Promise.all([get(path`v1/packages/${name}`, {}, signal).then(inspect), refreshOnChange(name, signal)]))[0];
  const element = h("div.contents");
  await watch((signal) => get("v1/packages", {}, signal), region(element, list), signal);
  return frame(element);
}

/** It watches the list, since the server checks all of a package's files to answer for that one. */
function refreshOnChange(name, signal) {
  let first;
  return watch((signal) => get("v1/packages", {}, signal), (all) => {
    const now = JSON.stringify(all.find((one) => one.name === name) ?? null);
    if (now !== (first ??= now)) refresh();
  }, signal);
}

function list(all) {
  if (!all.length) return empty("packages", "No packages", "A package is an agent or a set of tools. You see what it asks for before it is installed.");
  return table([
    { title: "Package", class: "strong", cell: (one) => one.name },
    { title: "Summary", class: "grow wide muted", cell: (one) => one.summary },
    { title: "Version", class: "wide muted", cell: (one) => one.version },
    { title: "Kind", class: "muted", cell: (one) => one.kind },
    { title: "Trust", cell: (one) => toned(one.trust) },
    { title: "Installed", class: "wide number muted", cell: (one) => time(one.installedAt) },
  ], all, { href: (one) => href`/packages/${one.name}` });
}

async function add() {
  const name = await install("Install a package");
  if (name) go(path`/packages/${name}`);
}

async function update(one) {
  if (await install(`Update ${one.name}`, one.update)) await refresh();
}

async function uninstall({ name, usedBy }) {
  const removed = await ask(`Remove ${name}?`, { submit: "Remove", kind: "danger", onsubmit: () => remove(path`v1/packages/${name}`) },
    h("p.muted", "Its files are deleted, and runs that use it fail. Sessions and secrets stay."),
    usedBy.length > 0 && notice("warn", `It is named by ${usedBy.join(", ")}, which cannot use it then.`));
  if (!removed) return;
  toast(`Removed ${name}`);
  location.replace("#/packages");
}

function inspect(one) {
  const { network, filesystem, code_execution: programs, data_access: data } = one.permissions;
  const isCommunity = ["unverified", "verified"].includes(one.trust);
  const tools = table([
    { title: "Tool", cell: (tool) => h("code", tool.name) },
    { title: "Decision", cell: (tool) => toned(tool.decision) },
    { title: "Risk", class: "wide", cell: (tool) => toned(tool.risk) },
    { title: "Does", class: "wide muted", cell: (tool) => tool.actionTypes.map(spaced).join(", ") },
    { title: "Why", class: "grow wide muted", cell: (tool) => h("span", { title: tool.reason }, withCode(tool.reason)) },
  ], one.tools);
  const actions = [
    button("Remove", { icon: "trash", kind: "danger", onclick: () => uninstall(one) }),
    button("Update", { icon: "download", onclick: () => update(one) }),
  ];
  return page({ title: one.name, crumbs: [["Packages", "#/packages"]], actions },
    h("div.stack",
      h("h2.headline", one.summary),
      one.problem ? notice("danger", one.problem) : notice("ok", "Its files are as they were installed."),
      one.refusal && notice("warn", one.refusal),
      h("div.card", facts([
        ["Version", one.version], ["Kind", one.kind], ["Trust", toned(one.trust)],
        ["Runs", isCommunity ? "Only in the sandbox" : "May run unsandboxed"],
        ["Risk", toned(one.risk.level, `${one.risk.level}, ${one.risk.score} of 100`)], ["Installed", time(one.installedAt)],
        ["Named by", one.usedBy.join(", ")],
      ]))),
    section("What it asks for", {}, h("div.card", facts([
      ["Network", [network.level, ...network.allowed_domains].join(", ")], ["Files", spaced(filesystem.level)],
      ["Programs", spaced(programs.level)], ["Data", spaced(data.level)], ["Model", one.model], ["Calls", one.needs.join(", ")],
      ["Unasked", one.preApprovedActions.map(spaced).join(", ")],
      ["Secrets", Object.entries(one.secrets).map(([variable, secret]) => `${variable} from ${secret}`).join(", ")],
    ]))),
    one.tools.length > 0 && section("What policy would decide", {}, tools),
    section("Origin", {}, h("div.card.facts-list", facts([["Source", h("code", one.source)], ["Hash", h("code", one.hash)]]))));
}
