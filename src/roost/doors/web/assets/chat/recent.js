import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { href } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { button, time } from "../lib/ui.js";
import { region, watch } from "../pages/watch.js";

const SHOWN = 30;

export async function recentSessions(currentId, signal) {
  const list = h("nav", { "aria-label": "Recent chats" });
  const link = ({ id, summary, agentId, updatedAt }) =>
    h("a", { href: href`/chat/${id}`, "aria-current": id === currentId && "page" },
      h("span.truncate", plain(summary) || "New chat"), h("small.truncate", agentId, " · ", time(updatedAt)));
  const show = region(list, (sessions) => [
    sessions.map(link),
    !sessions.length && h("p.faint", "Your chats will show up here."),
    sessions.length === SHOWN && h("a.muted", { href: "#/sessions" }, "All sessions"),
  ]);
  await watch((signal) => get("v1/sessions", { limit: SHOWN }, signal), show, signal);
  const fresh = button("New chat", { icon: "edit", kind: "ghost wide", bare: true, href: "#/chat" });
  return h("aside.recent", h("header", h("h2", "Recent"), fresh), list);
}
