import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { href } from "../lib/router.js";
import { button, time } from "../lib/ui.js";

const SHOWN = 30;

export async function recentSessions(currentId, signal) {
  const list = h("nav", { "aria-label": "Recent chats" });
  const link = ({ id, summary, agentId, updatedAt }) =>
    h("a", { href: href`/chat/${id}`, "aria-current": id === currentId && "page" },
      h("span.truncate", summary || "New chat"), h("small.truncate", agentId, " · ", time(updatedAt)));
  let known;
  const refresh = async () => {
    const sessions = await get("v1/sessions", { limit: SHOWN }, signal);
    if (JSON.stringify(sessions) === known || list.contains(document.activeElement)) return;
    known = JSON.stringify(sessions);
    fill(list, sessions.map(link),
      !sessions.length && h("p.faint", "Your chats will show up here."),
      sessions.length === SHOWN && h("a.muted", { href: "#/sessions" }, "All sessions"));
  };
  await refresh();
  poll(refresh, 5000, signal);
  const fresh = button("New chat", { icon: "edit", kind: "ghost wide", bare: true, href: "#/chat" });
  return h("aside.recent", h("header", h("h2", "Recent"), fresh), list);
}
