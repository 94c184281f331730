// One WebSocket, on which the server says when an answer that this tab shows has changed.
// A browser does not count it among its six connections to a host.

import { connection, openSocket, readers } from "./api.js";
import { SILENCE_MS, unlessExpected } from "./live.js";

const RETRY_MS = 2000;
const MAX_ADDRESSES = 100;

/** Each is {read, catchUp, loading, evenHidden}. `read` has the checksum of each address. */
const watchers = new Set();
let socket, heardAt;

/**
 * Calls `show` with what `load` gives, now and whenever that changes, until `signal` aborts.
 * `load` is given a signal to pass to its requests, which is how it is known what it reads.
 * `onRefused` hears when a later load gets 403 or 404. Gives the function that loads at once.
 */
export async function keepCurrent(load, show, { signal = new AbortController().signal, evenHidden, onRefused } = {}) {
  let asked = 0;
  const reload = async () => {
    const [turn, read, own] = [++asked, new Map(), AbortSignal.any([signal])];
    readers.set(own, async (address, response) => read.set(address, crc32(await response.clone().arrayBuffer())));
    watcher.loading++;
    const data = await load(own).finally(() => watcher.loading--).catch((error) => {
      setTimeout(report, RETRY_MS);
      throw error;
    });
    if (turn === asked) watcher.read = read;
    report();
    if (turn === asked) show(data);
  };
  const onError = (error) => ([403, 404].includes(error.status) && onRefused && !signal.aborted ? onRefused() : unlessExpected(error));
  const watcher = { evenHidden, loading: 0, catchUp: () => watcher.loading || reload().catch(onError) };
  await reload();
  if (!watcher.read.size) throw new Error("A watched load has to pass its signal to its requests.");
  signal.throwIfAborted();
  watchers.add(watcher);
  signal.addEventListener("abort", () => watchers.delete(watcher) && report());
  report();
  return reload;
}

export function listenForChanges() {
  connect();
  document.addEventListener("visibilitychange", report);
  setInterval(() => {
    if (Date.now() - heardAt > SILENCE_MS) socket.close();
    if (socket.readyState === WebSocket.OPEN) return;
    catchUpAll();
    if (socket.readyState !== WebSocket.CONNECTING) connect();
  }, RETRY_MS);
}

function connect() {
  [socket, heardAt] = [openSocket("live"), Date.now()];
  socket.addEventListener("open", ({ target }) => {
    report();
    connection.dispatchEvent(new Event("online"));
    // Only a request tells why it closed: an outage, an ended sign-in or a lost role.
    target.addEventListener("close", catchUpAll);
  });
  socket.addEventListener("message", ({ data }) => {
    heardAt = Date.now();
    const { address, checksum } = JSON.parse(data);
    for (const { read, catchUp } of awake()) if (read.has(address) && read.get(address) !== checksum) catchUp();
  });
}

const awake = () => [...watchers].filter(({ evenHidden }) => evenHidden || !document.hidden);

const catchUpAll = () => awake().forEach(({ catchUp }) => catchUp());

/** Tells the server what is shown. It answers with whatever is out of date, however that came about. */
function report() {
  if (socket?.readyState !== WebSocket.OPEN) return;
  const each = Math.floor(MAX_ADDRESSES / watchers.size);
  socket.send(JSON.stringify(awake().flatMap(({ read }) => [...read].slice(0, each))));
}

/** The browser's own hashes are there only on HTTPS and localhost. */
function crc32(buffer) {
  let crc = -1;
  for (const byte of new Uint8Array(buffer)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}
