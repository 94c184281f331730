// A session's conversation: its newest page at once, older ones on demand, and the rest live.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { follow } from "../lib/live.js";
import { refresh } from "../lib/router.js";
import { button, notice } from "../lib/ui.js";
import { reveal } from "../search/reveal.js";
import { Log } from "./log.js";
import { drawn } from "./markdown.js";

const PAGE = 200;

/** Gets a page that has something to read. A very long message is a page by itself, so the one after it may have nothing. */
async function upToAMessage(url, before, signal) {
  const fetchPage = (before) => get(`${url}/transcript`, { limit: PAGE, before }, signal);
  const isMessage = ({ type }) => type === "assistant" || type === "user";
  const page = await fetchPage(before);
  while (page.older && page.entries.length < PAGE && !page.entries.some(isMessage)) {
    const { entries, older } = await fetchPage(page.older);
    page.entries.push(...entries);
    page.older = older;
  }
  return page;
}

/**
 * `session` and `me` are as the API gives them. `onStatus` hears how the session stands.
 * It opens at the entry whose id is `at`, where the words of `mark` are marked.
 */
export async function transcript(session, { me, signal, onStatus, at, mark = "" }) {
  const url = path`v1/sessions/${session.id}`;
  const log = new Log(session.agentId, me);
  let found;
  const load = async (before) => {
    const page = await upToAMessage(url, before, signal);
    const element = h("div.entries");
    for (const entry of page.entries.toReversed()) {
      const count = element.childElementCount;
      log.add(element, entry, false);
      if (entry.id === at) found = [...element.children].slice(count);
    }
    await drawn();
    return { ...page, element };
  };
  const newest = await load();
  let oldest = newest;

  const showEarlier = async () => {
    const anchor = oldest.element;
    const page = await load(oldest.older);
    const top = anchor.getBoundingClientRect().top;
    anchor.before((oldest = page).element);
    earlier.hidden = !page.older;
    anchor.closest(".page-scroll")?.scrollBy(0, anchor.getBoundingClientRect().top - top);
  };
  const earlier = button("Show earlier", { kind: "centered small", hidden: !newest.older, onclick: showEarlier });
  const element = h("div.transcript", { role: "log", "aria-live": "off" }, earlier, newest.element);
  while (at && !found && oldest.older) await showEarlier();
  if (found) reveal(found, mark.split(" ").filter(Boolean), signal);

  const hear = ({ type, data }) => {
    if (type === "entry") log.add(newest.element, data, true);
    else if (type === "status") onStatus?.(data);
  };
  // A session that is gone or out of reach fails to load too, and that page offers a way on.
  const onError = (error) => (error.status === 404 ? refresh() : element.append(notice("danger", error.message)));
  follow(`${url}/events`, hear, { after: newest.after, signal }).catch(onError);
  return element;
}
