// Where a run came from.

import { h } from "../lib/dom.js";
import { href } from "../lib/router.js";

/** By the part of an origin before its colon. Any other is a channel's name. */
export const ORIGINS = new Map([
  ["web", "Web page"], ["cli", "Command line"], ["http", "HTTP API"], ["schedule", "Schedule"], ["webhook", "Webhook"], ["task", "Task"],
  ["step", "Workflow step"], ["review", "Workflow review"], ["a2a", "A2A"], ["mcp", "MCP"], ["openai", "OpenAI endpoint"], ["python", "Python"],
  ["telegram", "Telegram"], ["slack", "Slack"], ["feishu", "Feishu"],
]);

export function originName(origin) {
  const [kind, id] = origin.split(":");
  return [ORIGINS.get(kind) ?? kind, id?.replace(/^(\w{8})-[0-9a-f-]{27}$/, "$1")].filter(Boolean).join(" ");
}

/** A link to the schedule or the run that started it, where there is one. */
export function originOf({ origin, parentRunId }) {
  if (!origin) return null;
  const target = origin.startsWith("schedule:") ? href`/schedules/${origin.split(":")[1]}` : parentRunId && href`/runs/${parentRunId}`;
  return h(target ? "a" : "span", { href: target }, originName(origin));
}
