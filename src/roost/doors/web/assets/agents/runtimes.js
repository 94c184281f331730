// Offers to install the coding agents that the node's agents lack.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, notice, toast } from "../lib/ui.js";
import { isOwner } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

const LIST = new Intl.ListFormat("en");

/** Says whether an agent's problem is one that an offer mends. */
export const lacksRuntime = (problem) => problem.includes("`roost runtimes install ");

/** Only the owner can install. `agentId` keeps to what that agent lacks. */
export async function runtimeOffers(me, signal, { agentId, onInstalled } = {}) {
  if (!isOwner(me)) return null;
  const element = h("div.contents");
  const draw = region(element, (installs) => installs.map((one) => offer(one, () => post("v1/runtime-installs", { runtime: one.runtime }).then(reload))));
  let shown = [];
  const show = (all) => {
    const done = shown.filter(({ runtime, state }) => state === "installing" && !all.some((one) => one.runtime === runtime));
    draw((shown = all.filter(({ agents }) => !agentId || agents.includes(agentId))));
    for (const { title } of done) toast(`${title} is installed`);
    if (done.length) onInstalled?.();
  };
  const reload = await watch((signal) => get("v1/runtime-installs", {}, signal), show, signal);
  return element;
}

function offer({ title, agents, state, step, fraction, detail, problem }, install) {
  if (state === "installing") {
    return notice("accent", h("div.install",
      h("span", h("b", step), detail && h("span.muted", ` · ${detail}`)),
      h("progress", { "aria-label": `Installing ${title}`, value: fraction })));
  }
  const failed = state === "failed";
  return notice(failed ? "danger" : "warn",
    h("div.install",
      h("span", h("b", failed ? `${title} could not be installed` : `${title} is not installed`), `, so ${LIST.format(agents)} cannot run.`),
      button(failed ? "Try again" : `Install ${title}`, { icon: failed ? "retry" : "download", kind: "primary", onclick: install })),
    failed && h("pre.install-problem", problem));
}
