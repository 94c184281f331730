// The parts that views are made of.

import { fill, h, literal } from "./dom.js";
import { dateTime, relative } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  ok: ["completed", "ready", "idle", "online", "allowed"],
  accent: ["running", "working"],
  warn: ["waiting", "blocked"],
  danger: ["failed", "unavailable", "error", "denied"],
};

/** A view's frame. `crumbs` are [label, href] pairs that lead up to the title. */
export function page({ title, crumbs = [], actions, narrow }, ...children) {
  const trail = crumbs.map(([label, href]) => [h("a", { href }, label), icon("right")]);
  return h("div.page",
    h("header.page-bar", h("div.crumbs", trail, h("h1", title)), h("div.row", actions)),
    h("div.page-scroll", { tabindex: -1 }, h("div.page-body", { class: narrow && "narrow" }, children)));
}

export function section(title, { actions, note } = {}, ...children) {
  const heading = h("div", h("h2", title), note && h("p.muted", note));
  return h("section.section", h("header", heading, h("div.row", actions)), children);
}

/**
 * `kind` is primary, danger or ghost, perhaps with small. It is a link when it has `href`, and
 * shows only its icon when `bare`. While `onclick` works it is busy, and a failure is a toast.
 * Give `once` to a button that starts or ends work: it is guarded against slips, and spent after one success.
 */
export function button(label, { icon: name, kind = "", bare, once, onclick, ...rest } = {}) {
  const named = bare ? { "aria-label": label, title: label } : {};
  const attributes = { type: !rest.href && "button", class: `${kind} ${bare ? "bare" : ""} ${once ? "weighty" : ""}`, ...named, ...rest };
  const element = h(rest.href ? "a.button" : "button.button", attributes, name && icon(name), !bare && label);
  const act = async (event) => {
    await onclick(event);
    if (once) element.disabled = true;
  };
  if (onclick) element.addEventListener("click", (event) => whileBusy(element, () => act(event)).catch(report));
  return element;
}

/** It is not disabled meanwhile, since that would drop the keyboard's focus. */
export async function whileBusy(element, work) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await work();
  } finally {
    element.ariaBusy = null;
  }
}

/** `tone` is ok, accent, warn or danger. */
export const badge = (text, tone) => h("span.badge", { class: tone }, text);

/** A run's state or an agent's presence, with its colour. */
export function status(name) {
  const tone = Object.keys(TONES).find((key) => TONES[key].includes(name));
  return h("span.status", { class: tone }, h("span.dot"), name);
}

/** An agent's or a person's initial, on a colour that comes from the name. */
export function avatar(name) {
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0) * 137) % 359, 0);
  return h("span.avatar", { style: { "--hue": hue }, "aria-hidden": "true", "data-initial": [...name.split(":").at(-1)][0] });
}

/** The shell keeps these up to date. */
export function time(when) {
  return when ? h("time", { datetime: when, title: dateTime(when) }, relative(when)) : "–";
}

/**
 * Columns are {title, cell(row), class}. The classes are `number`, `grow` (takes the spare width,
 * and is cut short) and `wide` (always goes below the first line in a narrow window). `href(row)` makes each row a link.
 */
export function table(columns, rows, { href } = {}) {
  const line = (row) => h("tr", { class: href && "linked" }, columns.map((column, index) => {
    const content = column.cell(row);
    return h("td", { class: column.class, "data-title": column.title }, href && !index ? h("a.row-link", { href: href(row) }, content) : content);
  }));
  const head = h("tr", columns.map((column) => h("th", { class: column.class, scope: "col" }, column.title)));
  return h("div.table.list", h("table", h("thead", head), h("tbody", rows.map(line))));
}

/** Shows `render(items)` for a page from getPage, with a button that adds the next. */
export function paged({ items, next }, render) {
  const element = h("div.stack");
  const more = async () => {
    const following = await next();
    [items, next] = [[...items, ...following.items], following.next];
    draw();
  };
  const draw = () => fill(element, render(items), next && button("Show more", { kind: "centered", onclick: more }));
  return draw();
}

/** [label, value] pairs. One with no value is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  return h("dl.facts", known.map(([label, value]) => h("div", h("dt", label), h("dd", value))));
}

/** [label, href] pairs. */
export function tabs(links, currentHref) {
  return h("nav.tabs", links.map(([label, href]) => h("a", { href, "aria-current": href === currentHref && "page" }, label)));
}

export function notice(tone, ...children) {
  const name = { warn: "alert", danger: "alert", ok: "check" }[tone] ?? "info";
  return h("div.notice", { class: tone }, icon(name), h("div", children.map(withCode)));
}

/** The server's messages put names and commands between backticks. */
export function withCode(text) {
  return typeof text === "string" ? text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : withOwnLink(part))) : text;
}

/** Whatever site the text names, the link stays on this page. */
function withOwnLink(text) {
  return text.split(/ http\S{1,500}\/#\/mcp\b/).map((part, index) => (index ? [" ", h("a", { href: "#/mcp" }, "MCP servers"), part] : part));
}

export function empty(iconName, title, text, ...actions) {
  return h("div.empty", h("div.empty-icon", icon(iconName)), h("h2", title), h("p", text), h("div.row", actions));
}

/** `waysOn` are links for when trying again cannot help. */
export function failure(error, retry, waysOn) {
  if (error.status === 404) return empty("search", error.message, "It is gone, the address is wrong, or your role does not reach it.", waysOn);
  if (error.status === 403) return empty("admin", "Not allowed", error.message, waysOn);
  if (error.status === 400 || error instanceof URIError) return empty("search", "This address is wrong", error.message, waysOn);
  return empty("alert", "That did not load", error.message, button("Try again", { icon: "retry", onclick: retry }));
}

export function copyButton(text, label = "Copy") {
  const onclick = async () => {
    if (!navigator.clipboard) throw new Error("A browser copies only on HTTPS or localhost. Select the text instead.");
    await navigator.clipboard.writeText(text);
    toast("Copied");
  };
  return button(label, { icon: "copy", kind: "ghost small", bare: true, onclick });
}

export function codeBlock(text, label) {
  const code = h("pre", literal(text.replace(/\n$/, "")));
  return h("div.code", label && h("div.code-label", label), copyButton(text), code);
}

export function toast(message, tone = "ok") {
  const element = h("div.toast", notice(tone, message));
  document.querySelector(".toasts").append(element);
  setTimeout(() => element.remove(), tone === "ok" ? 2500 : 8000);
}

export function report(error) {
  if (error.name !== "AbortError") toast(error.message, "danger");
}
