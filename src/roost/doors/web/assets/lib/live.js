// Keeping up with the server, until a signal aborts.

import { ApiError, request } from "./api.js";

const RETRY_MS = 1000;
// Three missed heartbeats: the connection died unnoticed, as when a laptop sleeps.
export const SILENCE_MS = 45_000;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function unlessExpected(error) {
  if (!(error instanceof ApiError) && error.name !== "AbortError") console.error(error);
}

/**
 * Calls `onEvent({id, type, data})` for each event of a stream, once, across breaks and restarts.
 * It ends on 204, and throws when the server refuses. A browser has six connections to a host for
 * all its tabs, so a hidden tab gives its own up, and catches up later.
 */
export async function follow(url, onEvent, { after, query, signal }) {
  while (!signal.aborted) {
    await inView();
    const attempt = new AbortController();
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    try {
      const headers = after ? { "Last-Event-ID": after } : {};
      const either = AbortSignal.any([signal, attempt.signal]);
      const response = await request("GET", url, { query, headers, signal: either });
      if (response.status === 204) return;
      for await (const event of events(response)) {
        after = event.id ?? after;
        onEvent(event);
      }
    } catch (error) {
      const isPassing = error.name === "AbortError" || error.isOutage || error.status >= 500;
      if (!isPassing) throw error;
    } finally {
      attempt.abort();
    }
    await sleep(RETRY_MS);
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const silence = setTimeout(() => reader.cancel(), SILENCE_MS);
    const { value } = await reader.read().catch(() => ({}));
    clearTimeout(silence);
    if (value === undefined) return;
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const lines = frame.split("\n").map((line) => line.match(/^(\w*):? ?(.*)$/s).slice(1));
      const { id, event, data } = Object.fromEntries(lines);
      if (data) yield { id, type: event, data: JSON.parse(data) };
    }
  }
}

async function inView() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
