// Talking to an agent: a new session at #/chat, and one that exists at #/chat/ID.

import { lacksRuntime, runtimeOffers } from "../agents/runtimes.js";
import { composer } from "../chat/composer.js";
import { protections } from "../chat/protections.js";
import { recentSessions } from "../chat/recent.js";
import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { money, plural } from "../lib/format.js";
import { keptInBrowser } from "../lib/kept.js";
import { href, refresh } from "../lib/router.js";
import { plain } from "../lib/text.js";
import { avatar, badge, button, empty, notice, page } from "../lib/ui.js";
import { has, isOwner } from "../pages/parts.js";
import { region } from "../pages/watch.js";
import { reviewLink } from "../review/link.js";
import { renameButton } from "../search/rename.js";
import { transcript } from "../transcript/index.js";

const LAST_AGENT = "agent";
const CARD_MARGIN_PIXELS = 52; // Leaves room for the button that goes to the end.
const NEAR_END_PIXELS = 60;

export default async function view({ params, query, me, signal }) {
  const [recent, main] = await Promise.all([
    recentSessions(params.id, signal),
    params.id ? conversation(params.id, me, signal) : opening(query.agent, me, signal),
  ]);
  return h("div.chat", { class: !params.id && "opening" }, main, recent);
}

async function conversation(id, me, signal) {
  const { metadata: session } = await get(path`v1/sessions/${id}`, { messages: false }, signal);
  const box = composer({ agentId: session.agentId, session, me, signal, onSent: () => toEnd() });
  const standing = h("div.row");
  const activity = h("div.activity", { role: "status" });
  const work = h("div.contents");
  const showWork = region(work, (found) => reviewLink(found, me));
  let shown;
  const onStatus = (status) => {
    box.update(status);
    showWork({ id, agentId: session.agentId, work: status.session.work });
    fill(activity, doing(status));
    fill(element.querySelector("h1"), plain(status.session.summary) || "New chat");
    const facts = JSON.stringify([status.sandboxed, status.caveats, status.costUsd]);
    if (facts !== shown) fill(standing, status.costUsd > 0 && h("span.faint.wide", money(status.costUsd)), protections(status));
    shown = facts;
  };
  // Asked first: the transcript calls onStatus, which needs `element`, as soon as anything else is awaited.
  const offers = await runtimeOffers(me, signal, { agentId: session.agentId });
  const element = page({
    title: plain(session.summary) || "New chat",
    crumbs: [["Chat", "#/chat"]],
    actions: [standing, renameButton(session, me), work, button("Session details", { icon: "info", kind: "ghost", bare: true, href: href`/sessions/${id}` })],
    narrow: true,
  }, await transcript(session, { me, signal, onStatus }), offers, activity);

  const scroller = element.querySelector(".page-scroll");
  const toEnd = () => scroller.scrollTo(0, scroller.scrollHeight);
  const jump = button("Go to the end", { icon: "down", kind: "jump", bare: true, hidden: true, onclick: toEnd });
  keepAtEnd(scroller, jump, signal);
  element.append(h("div.dock", jump, box.element));
  return element;
}

function doing({ runs, openTasks }) {
  if (runs.length) return runs[0].state === "running" && [h("span.spinner"), "Working"];
  return openTasks > 0 && [h("span.spinner"), `${plural(openTasks, "task")} still under way`];
}

/**
 * New text scrolls into view, unless the person has scrolled up or opened something to read.
 * It stops at a waiting approval, whose buttons must stand still.
 */
function keepAtEnd(scroller, jump, signal) {
  let [top, isFollowing] = [0, true];
  const isNearEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
  const follow = () => {
    const card = scroller.querySelector(".approval");
    const hidden = card ? card.getBoundingClientRect().bottom + CARD_MARGIN_PIXELS - scroller.getBoundingClientRect().bottom : scroller.scrollHeight;
    if (hidden > 0) scroller.scrollBy(0, hidden);
  };
  scroller.addEventListener("scroll", () => {
    // Growing text also leaves the end, but never moves the view up.
    if (isNearEnd() || scroller.scrollTop < top) jump.hidden = isFollowing = isNearEnd();
    top = scroller.scrollTop;
  });
  scroller.addEventListener("click", (event) => event.target.closest("summary, .diff button") && (isFollowing = false));
  const observer = new ResizeObserver(() => {
    if (isFollowing) follow();
    jump.hidden = isNearEnd();
    isFollowing ||= isNearEnd();
  });
  observer.observe(scroller);
  observer.observe(scroller.firstChild);
  signal.addEventListener("abort", () => observer.disconnect());
}

async function opening(wanted, me, signal) {
  const [all, setup, offers] = await Promise.all([
    get("v1/agents", { all: true }, signal),
    isOwner(me) && get("v1/setup", {}, signal),
    runtimeOffers(me, signal, { onInstalled: refresh }),
  ]);
  const agents = all.filter(({ namespace }) => has(me, "member", namespace));
  const ready = agents.filter(({ problem }) => !problem);
  const frame = (...children) => page({ title: "New chat", narrow: true }, children);
  const starter = setup.needed && notice("accent", "No provider is set up, so the starter agent has a tiny model that only chats. ", h("a", { href: "#/setup" }, "Set up a provider"));
  const isOffered = (problem) => offers && lacksRuntime(problem);
  const broken = agents.filter(({ problem }) => problem && !isOffered(problem)).map(({ id, problem }) => notice("warn", h("b", id), ` is unavailable. ${problem}`));
  if (!ready.length) {
    const why = agents.length ? "Every agent has a problem to mend first." : "Chatting needs the role member in a namespace. Ask an admin for it.";
    return frame(empty("agent", "No agent is ready for you", why), h("div.stack", starter, offers, broken));
  }

  const [heading, slot] = [h("div.greeting"), h("div")];
  const pick = (agent) => {
    keptInBrowser.set(LAST_AGENT, agent.id);
    fill(heading, h("h2", `What should ${agent.name} do?`), protections(agent));
    const box = composer({ agentId: agent.id, me, signal });
    box.update({ session: agent, permissionMode: agent.permissionMode, canSend: true, runs: [] });
    fill(slot, box.element);
  };
  const first = ready.find(({ id }) => id === (wanted ?? keptInBrowser.get(LAST_AGENT))) ?? ready[0];
  pick(first);
  const cards = ready.map((agent) => h("label.choice.agent-choice",
    h("input", { type: "radio", name: "agent", checked: agent === first, onchange: () => pick(agent) }),
    avatar(agent.id),
    h("span.stack", h("b.truncate", agent.name, agent.namespace !== "default" && h("small", ` in ${agent.namespace}`)), h("small.truncate", agent.description || [agent.runtime, agent.model].filter(Boolean).join(" · "))),
    agent.presence === "offline" && badge("Offline")));
  return frame(
    h("div.stack", heading, wanted && first.id !== wanted && notice("warn", `${wanted} is not an agent that you can chat with now.`), slot),
    ready.length > 1 && h("div.agent-choices", { role: "radiogroup", "aria-label": "Agent" }, cards),
    h("div.stack", starter, offers, broken));
}
