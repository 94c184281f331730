import { download, get, path, remove, withQuery } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural, shortId } from "../lib/format.js";
import { ask, confirm, quoted } from "../lib/forms.js";
import { go, href } from "../lib/router.js";
import { button, codeBlock, facts, notice, page, time } from "../lib/ui.js";
import { has, isOwner, who } from "../pages/parts.js";
import { reviewLink } from "../review/link.js";
import { renameButton } from "../search/rename.js";
import { transcript } from "../transcript/index.js";

export default async function session({ params: { id }, query, me, signal }) {
  const url = path`v1/sessions/${id}`;
  const { metadata: found } = await get(url, { messages: false }, signal);
  const { namespace, owner } = found;
  const drop = () => deleteSession(url, found, me);
  const actions = [
    renameButton(found, me),
    has(me, owner === me.name ? "member" : "admin", namespace) && button("Delete", { icon: "trash", kind: "ghost", bare: true, onclick: drop }),
    has(me, "member", namespace) && button(h("span", "Continue", h("span.wide", " in chat")), { kind: "primary", href: href`/chat/${id}` }),
  ];
  const about = h("div.card", facts([
    ["Agent", who(found.agentId)], ["Owner", who(owner)], ["Runtime", found.runtime], ["Model", found.model],
    ["Permission mode", found.permissionMode], ["Started", time(found.createdAt)],
    ["Runs", h("a", { href: withQuery("#/runs", { session: id }) }, "List them")],
    ["Changes", reviewLink(found, me, "small")],
  ]));
  return page({ title: found.summary || shortId(id), crumbs: [["Sessions", "#/sessions"]], actions },
    h("div.session", h("aside.stack", about, record(url, `${id}.jsonl`, signal)), await transcript(found, { me, at: query.at, mark: query.mark, signal })));
}

async function deleteSession(url, { sessionId, summary, agentId }, me) {
  const name = summary ? quoted(summary) : `the session ${shortId(sessionId)}`;
  const kept = isOwner(me) ? "Its runs, its signed record and its clone go with it." : "Its runs and its clone go with it. The node's owner keeps its signed record.";
  const attempt = () => remove(url).catch((error) => (error.code === "unmerged_work" ? error : Promise.reject(error)));
  let result = await confirm(`Delete ${name}?`, `It is a session with ${agentId}. ${kept} What it spent still counts.`, "Delete", attempt);
  if (result instanceof Error) {
    // The box is there so that a second click on Delete cannot discard the work.
    result = await ask(`Discard the work of ${name}?`, { submit: "Discard and delete", dismiss: "Keep the session", kind: "danger", onsubmit: () => remove(withQuery(url, { discard: true })) },
      h("p.muted", result.message),
      h("label.row", h("input", { type: "checkbox", required: true }), "Throw this work away for good"));
  }
  if (result) go("/sessions");
}

function record(url, fileName, signal) {
  const result = h("div.stack", { role: "status" });
  // Only on request, since it reads and hashes the whole session.
  const check = async () => fill(result, verdict(await get(`${url}/verification`, {}, signal), fileName));
  return h("section.card.stack.record",
    h("div", h("h2", "Signed record"), h("p.muted", "The agent signs each run as it ends.")),
    h("div.row", button("Verify", { icon: "shield", onclick: check }), button("Export", { icon: "download", onclick: () => download(`${url}/record`, fileName) })),
    result);
}

function verdict({ intact, problem, runs, events, signers, node }, fileName) {
  if (intact == null) return notice("", "No run has ended yet, so nothing is signed.");
  if (!intact) return notice("danger", h("b", "The record does not verify. "), problem);
  return [
    notice("ok", h("b", "The record is intact."), h("br"), `${plural(runs, "run")} and ${plural(events, "event")}.`),
    h("div.facts-list", facts(signers.map(({ agentId, did }) => [`Signed by ${agentId}`, h("code", did)]))),
    h("p.muted", "That is this server's word. To check it elsewhere, export it and run:"),
    codeBlock(`roost verify ${fileName} --did ${node}`),
  ];
}
