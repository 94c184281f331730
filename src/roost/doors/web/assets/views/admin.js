import { audit } from "../admin/audit.js";
import { channels } from "../admin/channels.js";
import { secrets, tokens } from "../admin/credentials.js";
import { namespaces, users } from "../admin/people.js";
import { records } from "../admin/records.js";
import { h } from "../lib/dom.js";
import { empty, page, tabs } from "../lib/ui.js";
import { administers, isOwner } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

export default async function admin({ params, query, me, signal }) {
  const offered = [
    isOwner(me) && ["users", "Users", live(users)],
    ["namespaces", "Namespaces", live(namespaces)],
    ["tokens", "Tokens", live(tokens)],
    administers(me) && ["secrets", "Secrets", live(secrets)],
    isOwner(me) && ["pairings", "Channels", live(channels)],
    isOwner(me) && ["records", "Records", live(records)],
    administers(me) && ["audit", "Audit log", audit],
  ].filter(Boolean);
  const current = params.tab ?? offered[0][0];
  const draw = offered.find(([name]) => name === current)?.[2];
  const content = draw ? await draw({ me, query, signal }) : empty("admin", "Nothing here for you", "This part does not exist, or your role does not include it.");
  return page({ title: "Admin" }, tabs(offered.map(([name, label]) => [label, `#/admin/${name}`]), `#/admin/${current}`), h("div.contents", content));
}

/** Makes a tab draw itself anew whenever what it reads changes. */
function live(tab) {
  return async ({ signal, ...rest }) => {
    const element = h("div.contents");
    let content;
    let version = 0;
    const update = region(element, () => content);
    await watch((signal) => tab({ ...rest, signal }), (drawn) => {
      content = drawn;
      update(++version);
    }, signal);
    return element;
  };
}
