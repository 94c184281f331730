// Small parts that several pages share.

import { h } from "../lib/dom.js";
import { duration, money } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { avatar, button } from "../lib/ui.js";

const ROLES = ["viewer", "member", "admin"];
const widths = new Map();

export const isOwner = (me) => me.name === "owner";

/** It only decides what is offered. The engine decides what is allowed. */
export const has = (me, role, namespace) => isOwner(me) || ROLES.indexOf(me.roles[namespace]) >= ROLES.indexOf(role);

/** Whether they may change what belongs to one of `owners`. */
export const steers = (me, namespace, ...owners) => has(me, owners.includes(me.name) ? "member" : "admin", namespace);

/** The way on from an empty list, for those who may chat. */
export function startChat(me) {
  return (isOwner(me) || Object.keys(me.roles).some((name) => has(me, "member", name))) && button("Start a chat", { href: "#/chat" });
}

/** A member sees other people's runs in a shared session, and may not change those. An agent's task is its sender's. */
export function mayChangeRun({ agentId, sender }, me) {
  return steers(me, namespaceOf(agentId), sender.includes(":") ? me.name : sender);
}

export const administers = (me) => isOwner(me) || Object.values(me.roles).includes("admin");

export const namespaceOf = (agentId) => (agentId.includes(":") ? agentId.split(":")[0] : "default");

export const isUnfinished = (run) => ["queued", "running", "waiting"].includes(run.state);

export const bare = (sender) => sender.replace(/^agent:/, "");

/** An agent's id, a user's name, or a sender such as agent:ID. */
export const who = (name) => h("span.who", avatar(bare(name)), h("span.truncate", bare(name)));

/** To the cent once there is one, so that a column of amounts lines up. */
export const dollars = (usd) => money(usd < 0.01 ? usd : Number(usd.toFixed(2)));

/** A run that passed no meter, such as an inbox agent's, was not free either. */
export function cost({ costUsd, usage }) {
  if (costUsd == null) return h("span.faint", { title: "A model has no known price" }, "unknown");
  return costUsd || Object.values(usage).some(Boolean) ? dollars(costUsd) : h("span.faint", { title: "No model call was counted" }, "–");
}

export const worked = (run) => (isUnfinished(run) ? "–" : duration(run.durationMs));

/** Takes the room of a row's button, so that the others stay in their columns. */
export const vacant = () => h("span.button.small.bare.vacant");

/** A select of agents whose first option is all of them. `value` may name one that is gone. */
export function agentFilter(agents, value, onchange) {
  const ids = new Set([...agents.map(({ id }) => id), value].filter(Boolean));
  return select("agent", [["", "All agents"], ...ids], { "aria-label": "Agent", value: value ?? "", onchange });
}

/** The agents that this person may give work to, as options. */
export function usable(agents, me) {
  return agents.filter((agent) => agent.status === "ready" && has(me, "member", agent.namespace)).map(({ id }) => id);
}

/** Draws again whenever its width changes, so that text in a drawing keeps its size. */
export function fitted(className, draw) {
  // The last width lets a new drawing be whole at once, so that it can take the focus over.
  let drawn = widths.get(className);
  const element = h("div", { class: className }, drawn && draw(drawn));
  new ResizeObserver(([{ contentRect: { width } }]) => {
    if (!width || width === drawn) return;
    widths.set(className, (drawn = width));
    element.replaceChildren(draw(width));
  }).observe(element);
  return element;
}
