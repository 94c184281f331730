import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/router.js";
import { linked, plain } from "../lib/text.js";
import { badge, empty, page, status, time } from "../lib/ui.js";
import { who } from "../pages/parts.js";
import { watchList } from "../pages/watch.js";
import { drawn, Markdown } from "../transcript/markdown.js";

export default async function messages({ signal }) {
  let entries = new Map();
  const draw = (items) => {
    if (!items.length) return empty("messages", "No messages between agents", "When an agent sends another a task or leaves it a note, that shows here, with the answer.");
    // An entry that is the same stays, or its Markdown would be drawn again and the list would jump.
    const keys = items.map((item) => JSON.stringify(item));
    entries = new Map(keys.map((key, index) => [key, entries.get(key) ?? entry(items[index])]));
    return h("ol.feed", [...entries.values()]);
  };
  const list = await watchList("v1/messages", {}, draw, signal);
  await drawn();
  return page({ title: "Messages", narrow: true }, list.element);
}

function entry({ kind, sender, agentId, text, runId, state, answer, createdAt }) {
  const standing = kind === "task" ? status(state) : h("span.faint", runId ? "Read" : "Unread");
  return h("li",
    h("header", who(sender), h("span.faint", { role: "img", "aria-label": "to" }, icon("right")), who(agentId), h("span.spacer"), h("small", time(createdAt))),
    kind === "task" ? h("p", linked(plain(text))) : new Markdown().set(text).element,
    answer && h("blockquote", new Markdown().set(answer).element),
    h("footer", badge(kind === "task" ? "Task" : "Note", kind === "task" && "accent"), standing, runId && h("a", { href: href`/runs/${runId}` }, kind === "task" ? "Open the run" : "Open the run that read it")));
}
