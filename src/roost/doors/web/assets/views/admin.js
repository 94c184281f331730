import { audit } from "../admin/audit.js";
import { channels } from "../admin/channels.js";
import { secrets, tokens } from "../admin/credentials.js";
import { namespaces, users } from "../admin/people.js";
import { records } from "../admin/records.js";
import { adminTabs } from "../admin/tabs.js";
import { h } from "../lib/dom.js";
import { empty, page, tabs } from "../lib/ui.js";
import { region, watch } from "../pages/watch.js";

const VIEWS = {
  users: live(users), namespaces: live(namespaces), tokens: live(tokens), secrets: live(secrets),
  pairings: live(channels), records: live(records), audit,
};

export default async function admin({ params, query, me, signal }) {
  const offered = adminTabs(me);
  const current = params.tab ?? offered[0][0];
  const draw = offered.some(([name]) => name === current) && VIEWS[current];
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
