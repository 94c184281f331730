// Keeping up with the server, until a signal aborts.

import { ApiError, openSocket, path, request, withQuery } from "./api.js";

const RETRY_MS = 1000;
// Three missed heartbeats: the connection died unnoticed, as when a laptop sleeps.
export const SILENCE_MS = 45_000;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function unlessExpected(error) {
  if (!(error instanceof ApiError) && error.name !== "AbortError") console.error(error);
}

/**
 * Calls `onEvent({id, type, data})` for each event of a session, once, across breaks and restarts.
 * It throws when the server refuses. A hidden tab stops listening, and catches up later.
 */
export async function follow(sessionId, onEvent, { after, signal }) {
  while (!signal.aborted) {
    await inView();
    const attempt = new AbortController();
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    const either = AbortSignal.any([signal, attempt.signal]);
    let hasHeard = false;
    const hear = async (text) => {
      for await (const event of events(text)) {
        [after, hasHeard] = [event.id ?? after, true];
        onEvent(event);
      }
    };
    try {
      either.throwIfAborted();
      await hear(overSocket(withQuery(path`live/sessions/${sessionId}`, { after }), either));
      if (!hasHeard) {
        // Only a request tells why. It also gets through a proxy that passes no WebSocket.
        const response = await request("GET", path`v1/sessions/${sessionId}/events`, { query: { after }, signal: either });
        await hear(response.body.pipeThrough(new TextDecoderStream()));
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

/** Gives a WebSocket's messages as a stream. It takes none of the browser's six connections to a host. */
function overSocket(url, signal) {
  const socket = openSocket(url);
  // A browser complains in its console of a socket that is closed before it is open.
  const close = () => (socket.readyState === WebSocket.CONNECTING ? (socket.onopen = close) : socket.close());
  signal.addEventListener("abort", close);
  return new ReadableStream({
    start(stream) {
      socket.addEventListener("message", ({ data }) => stream.enqueue(data), { signal });
      socket.addEventListener("close", () => stream.close(), { signal });
      signal.addEventListener("abort", () => stream.error(signal.reason));
    },
  });
}

async function* events(text) {
  const reader = text.getReader();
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
