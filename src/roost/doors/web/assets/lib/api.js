// The HTTP API. Paths are relative to the page ("v1/runs"), so any prefix or proxy works.

const CSRF = `roost.csrf:${location.pathname}`;

/** Says "signedout", and "online" or "offline" after each request. */
export const connection = new EventTarget();

// A tab never carries on under a sign-in that another tab made, which may be someone else's.
let csrf = localStorage.getItem(CSRF);
for (const type of ["storage", "pageshow"]) {
  addEventListener(type, () => localStorage.getItem(CSRF) !== csrf && connection.dispatchEvent(new Event("signedout")));
}

/** By abort signal: a function that is shown each answer to a request with that signal. */
export const readers = new WeakMap();

export class ApiError extends Error {
  /** `files` are those that a refused merge names, and `fields` has a sentence for each wrong field. */
  constructor(message, code, status, { files, fields } = {}) {
    super(message);
    Object.assign(this, { code, status, files, fields });
  }

  /** Whether the server could not be reached, so that trying again may help. */
  get isOutage() {
    return this.code === "unreachable";
  }
}

/** Escapes what goes into a path: path`v1/agents/${id}`. */
export function path(strings, ...values) {
  return String.raw({ raw: strings }, ...values.map(encodeURIComponent));
}

export function withQuery(url, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${url}?${new URLSearchParams(given)}` : url;
}

/** Gives the Response, or throws an ApiError. */
export async function request(method, url, { query, body, headers, signal } = {}) {
  headers = { "X-CSRF-Token": csrf ?? "", ...headers };
  if (body !== undefined) headers["Content-Type"] = "application/json";
  // Uncached, or the browser makes two tabs that ask for the same stream take turns.
  const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(withQuery(url, query), options).catch(() => signal?.throwIfAborted());
  const refusal = response?.ok ? null : await response?.json().catch(() => null);
  const isOutage = !response || (response.status >= 502 && !refusal?.code);
  connection.dispatchEvent(new Event(isOutage ? "offline" : "online"));
  if (isOutage) throw new ApiError("Roost cannot be reached. Is it running?", "unreachable", 0);
  if (response.ok) {
    await readers.get(signal)?.(withQuery(url, query), response);
    return response;
  }
  if (response.status === 401 && url !== "sign-in") connection.dispatchEvent(new Event("signedout"));
  throw new ApiError(refusal?.error ?? `The server answered ${response.status}.`, refusal?.code, response.status, refusal ?? {});
}

/** A WebSocket cannot have headers, so the page's half of the sign-in goes as a protocol. */
export function openSocket(url) {
  return new WebSocket(new URL(url, location.href).href.replace("http", "ws"), ["roost", csrf].filter(Boolean));
}

const json = async (...args) => (await request(...args)).json();
export const get = (url, query, signal) => json("GET", url, { query, signal });
export const post = (url, body, headers) => json("POST", url, { body, headers });
export const put = (url, body) => json("PUT", url, { body });
export const patch = (url, body) => json("PATCH", url, { body });
export const remove = (url) => json("DELETE", url);

/** One page of a list: {items, next}. `next` is null, or a function that gives the next page. */
export async function getPage(url, query, signal) {
  const response = await request("GET", url, { query, signal });
  // Only its query is used, since a proxy may have taken a prefix off its path.
  const following = response.headers.get("Link")?.match(/\?([^>]*)>; rel="next"/)?.[1];
  const next = () => getPage(url, Object.fromEntries(new URLSearchParams(following)), signal);
  return { items: await response.json(), next: following ? next : null };
}

export async function getAll(url, query, signal) {
  let page = await getPage(url, { limit: 1000, ...query }, signal);
  const items = page.items;
  while (page.next) items.push(...(page = await page.next()).items);
  return items;
}

/** A plain link would lack the CSRF header. */
export async function download(url, name) {
  save(await (await request("GET", url)).blob(), name);
}

/** The bytes lose their type, so that the browser never opens them as a page of this site. */
export function save(blob, name) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export async function signIn(proof) {
  ({ csrf } = await post("sign-in", proof));
  localStorage.setItem(CSRF, csrf);
}

/** The browser gives up its half of the sign-in even when the server cannot be told. */
export async function signOut() {
  try {
    await remove("sign-in");
  } finally {
    localStorage.removeItem(CSRF);
    history.replaceState(null, "", "#/");
    connection.dispatchEvent(new Event("signedout"));
  }
}
