import { audit } from "../admin/audit.js";
import { channels } from "../admin/channels.js";
import { secrets, tokens } from "../admin/credentials.js";
import { namespaces, users } from "../admin/people.js";
import { records } from "../admin/records.js";
import { h } from "../lib/dom.js";
import { empty, page, tabs } from "../lib/ui.js";
import { administers, isOwner } from "../pages/parts.js";

export default async function admin({ params, query, me, signal }) {
  const offered = [
    isOwner(me) && ["users", "Users", users],
    ["namespaces", "Namespaces", namespaces],
    ["tokens", "Tokens", tokens],
    administers(me) && ["secrets", "Secrets", secrets],
    isOwner(me) && ["pairings", "Channels", channels],
    isOwner(me) && ["records", "Records", records],
    administers(me) && ["audit", "Audit log", audit],
  ].filter(Boolean);
  const current = params.tab ?? offered[0][0];
  const draw = offered.find(([name]) => name === current)?.[2];
  const content = draw ? await draw({ me, query, signal }) : empty("admin", "Nothing here for you", "This part does not exist, or your role does not include it.");
  return page({ title: "Admin" }, tabs(offered.map(([name, label]) => [label, `#/admin/${name}`]), `#/admin/${current}`), h("div.contents", content));
}
