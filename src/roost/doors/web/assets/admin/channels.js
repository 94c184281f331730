// The chat services, and the accounts that are paired on them.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, empty, notice, section, table } from "../lib/ui.js";
import { pairings } from "./credentials.js";

const STATES = { connected: ["Connected", "ok"], connecting: ["Connecting", "warn"], off: ["Off", "danger"] };

export async function channels({ signal }) {
  const [rows, accounts] = await Promise.all([get("v1/channels", {}, signal), pairings({ signal })]);
  return [
    section("Channels", {}, rows.length
      ? [
        table([
          { title: "Service", cell: ({ title }) => title },
          { title: "Bot", class: "grow muted", cell: ({ bot }) => bot },
          { title: "State", cell: ({ state }) => badge(...STATES[state]) },
        ], rows),
        rows.map(({ title, state, problem }) => problem && notice(STATES[state][1], problem.includes(title) ? problem : `${title}: ${problem}`)),
      ]
      : empty("chat", "No channels", ["Set one up with ", h("code", "roost init telegram"), ", ", h("code", "slack"), " or ", h("code", "feishu"), "."])),
    accounts,
  ];
}
