import { h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { notice } from "../lib/ui.js";

/** What holds for an agent, and what does not. */
export function protectionNotices({ sandboxed, caveats }) {
  const sandbox = sandboxed
    ? notice("ok", "Its commands run in a sandbox.")
    : notice("warn", "It has no sandbox. A command that it runs can do all that the user who runs it can, which includes reading keys.");
  return [sandbox, caveats.map((caveat) => notice("warn", caveat))];
}

/** A badge that opens those notices. */
export function protections({ sandboxed, caveats }) {
  const onclick = () => dialog("Protections", protectionNotices({ sandboxed, caveats }));
  return h("button.badge", { class: sandboxed && !caveats.length ? "ok" : "warn", title: "Which protections hold", onclick },
    icon(sandboxed ? "shield" : "unshielded"),
    sandboxed ? "Sandboxed" : "No sandbox",
    caveats.length > 0 && ` · ${plural(caveats.length, "caveat")}`);
}
