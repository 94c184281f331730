import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";
import { badge, empty, page, status, time } from "../lib/ui.js";
import { who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";

export default async function messages({ signal }) {
  const draw = (items) => (items.length
    ? h("ol.feed", items.map(entry))
    : empty("messages", "No messages between agents", "When an agent sends another a task or leaves it a note, that shows here, with the answer."));
  const list = await watchList("v1/messages", {}, draw, signal);
  return page({ title: "Messages", narrow: true }, list.element);
}

function entry({ kind, sender, agentId, text, runId, state, answer, createdAt }) {
  const standing = kind === "task" ? status(state) : h("span.faint", runId ? "Read" : "Unread");
  return h("li",
    h("header", who(sender), h("span.faint", { role: "img", "aria-label": "to" }, icon("right")), who(agentId), h("span.spacer"), h("small", time(createdAt))),
    h("p", text),
    answer && h("blockquote", answer),
    h("footer", badge(kind === "task" ? "Task" : "Note", kind === "task" && "accent"), standing, runId && h("a", { href: href`/runs/${runId}` }, kind === "task" ? "Open the run" : "Open the run that read it")));
}
