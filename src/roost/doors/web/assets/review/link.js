// The way to the review screen, from wherever a session is shown.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";
import { badge } from "../lib/ui.js";
import { has, namespaceOf } from "../pages/parts.js";
import { counts } from "./file.js";

/** `session` is as the API gives it. Gives nothing unless it has work, which a viewer may not read. */
export function reviewLink({ id, agentId, work }, me, kind) {
  if (!work || !has(me, "member", namespaceOf(agentId))) return null;
  const standing = work.merged ? badge("Merged", "ok") : work.taken ? badge("Taken", "accent") : counts(work);
  return h("a.button.review-link", { class: kind, href: href`/sessions/${id}/review`, title: `Changes to ${plural(work.files, "file")}` },
    icon("diff"), h("span.review-word", "Review"), standing);
}
