// Says so while the configuration on disk is not the one in use.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { notice, time } from "../lib/ui.js";
import { isOwner } from "../pages/parts.js";
import { region, watch } from "../pages/watch.js";

/** Only the owner is told. */
export async function configNotice(me, signal) {
  if (!isOwner(me)) return null;
  const element = h("div.contents");
  await watch((signal) => get("v1/config", {}, signal), region(element, (config) => [broken(config), config.differences.map((sentence) => notice("warn", sentence))]), signal);
  return element;
}

function broken({ problems, loadedAt }) {
  return problems.length > 0 && notice("danger",
    h("strong", "The configuration on disk is not the one in use."), " Roost goes on with what it loaded ", time(loadedAt), ", until this is mended:",
    h("ul.problems", problems.map((problem) => h("li", problem))));
}
