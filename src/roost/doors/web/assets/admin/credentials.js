// Tokens, secrets and paired chat accounts.

import { get, getAll, getPage, path, post, put, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dialog, field, input, select, textarea } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { go } from "../lib/router.js";
import { badge, button, codeBlock, empty, notice, paged, section, table, time } from "../lib/ui.js";
import { has, isOwner, who } from "../pages/parts.js";
import { addButton, addOrReplace, change, removeButton, rowButton, setPassword } from "./parts.js";

const LIFETIMES = [...[30, 90, 365].map((days) => [days * 86_400, `In ${days} days`]), ["", "Never"]];

const names = async (url, signal) => (await getAll(url, {}, signal)).map(({ name }) => name);

export async function tokens({ me, signal }) {
  const revoke = (token) => removeButton("Revoke", `${token.label || "the token"} of ${token.user ?? token.host}`, "It stops working at once, on open streams too.", () => remove(path`v1/tokens/${token.tokenId}`), token.tokenId);
  const actions = isOwner(me) ? addButton("New token", newToken) : button("Set my password", { icon: "key", onclick: () => setPassword(me.name) });
  const draw = (rows) => table([
    { title: "For", class: "name", cell: (token) => (token.user ? who(token.user) : h("span.who", icon("host"), token.host)) },
    { title: "Label", class: "grow", cell: (token) => [token.label || h("span.faint", "None"), " ", token.tokenId === me.tokenId && badge("This browser", "accent")] },
    { title: "Made", class: "wide muted", cell: (token) => time(token.createdAt) },
    { title: "Expires", class: "wide muted", cell: (token) => (token.expiresAt ? time(token.expiresAt) : "Never") },
    { title: "", class: "actions", cell: revoke },
  ], rows);
  const note = isOwner(me) ? "Each is shown once, and stored as a hash." : ["For a new one, ask the owner, or set a password and run ", h("code", `roost login ${me.name}`), "."];
  return section("Tokens", { actions, note },
    paged(await getPage("v1/tokens", {}, signal), (rows) => (rows.length ? draw(rows) : empty("key", "No tokens", "A token lets a person's programs, or a joined host, in."))));
}

async function newToken() {
  const [users, namespaces] = await Promise.all([names("v1/users"), names("v1/namespaces")]);
  const holders = {
    "A user": field("User", select("user", users)),
    "A host": h("div.pair", field("Host", input("host", { required: true, autocapitalize: "none" })), field("Namespace", select("namespace", namespaces))),
  };
  const holder = h("div", holders["A user"]);
  const onsubmit = ({ expiresInSeconds, ...rest }) => post("v1/tokens", { ...rest, expiresInSeconds: Number(expiresInSeconds) || null });
  const made = await change("New token", "Create", onsubmit,
    field("For", select(null, Object.keys(holders), { onchange: ({ target }) => fill(holder, holders[target.value]) })),
    holder,
    h("div.pair", field("Label", input("label", { maxlength: 200, placeholder: "Optional" })), field("Expires", select("expiresInSeconds", LIFETIMES))));
  if (!made) return;
  const hub = new URL(".", location).href.slice(0, -1);
  const shown = dialog({ title: `The token of ${made.user ?? made.host}`, stays: true }, notice("warn", "Copy it now. It is not shown again."), codeBlock(made.token),
    made.host && codeBlock(`roost join --hub ${hub}`, "On the host, with the token in ROOST_TOKEN"),
    h("div.form-actions", button("I have copied it", { kind: "primary", once: true, onclick: () => shown.close() })));
}

export async function secrets({ me, query, signal }) {
  const offered = (await names("v1/namespaces", signal)).filter((name) => has(me, "admin", name));
  const namespace = offered.includes(query.namespace) ? query.namespace : offered[0];
  const url = (name) => path`v1/namespaces/${namespace}/secrets/${name}`;
  const add = ({ name, value }) => addOrReplace((replace) => put(url(name), { value, replace }), `Replace ${name}?`, "Replace", "Its present value cannot be brought back.");
  const set = (known) => change(known ? `Replace ${known}` : `New secret in ${namespace}`, "Store", known ? (body) => put(url(known), body) : add,
    !known && field("Name", input("name", { required: true, class: "mono", placeholder: "GITHUB_TOKEN", pattern: "[A-Za-z_]\\w*", title: "This must have only letters, digits and _, with no digit first." })),
    field("Value", textarea("value", { required: true, rows: 3, class: "mono secret", spellcheck: "false", autocomplete: "off" }), "It cannot be read back."));
  const actions = [
    offered.length > 1 && select("namespace", offered, { "aria-label": "Namespace", value: namespace, onchange: ({ target }) => go("/admin/secrets", { namespace: target.value }) }),
    addButton("New secret", () => set()),
  ];
  const rows = await get(path`v1/namespaces/${namespace}/secrets`, {}, signal);
  return section("Secrets", { actions, note: "Encrypted, redacted from logs, and never shown again." }, rows.length
    ? table([
      { title: "Name", class: "grow", cell: ({ name }) => h("code", name) },
      { title: "In settings", class: "wide muted", cell: ({ name }) => h("code", `\${secret:${name}}`) },
      { title: "Changed", class: "muted", cell: ({ updatedAt }) => time(updatedAt) },
      { title: "", class: "actions", cell: ({ name }) => [
        rowButton(`Replace ${name}`, "edit", () => set(name)),
        removeButton("Remove", name, `Agents of ${namespace} that name it become unavailable.`, () => remove(url(name))),
      ] },
    ], rows)
    : empty("key", `No secrets in ${namespace}`, ["Store a key here, and name it in an agent's settings as ", h("code", "${secret:NAME}"), "."]));
}

export async function pairings({ signal }) {
  const pair = async () => change("Pair an account", "Pair", (body) => post("v1/pairings", body),
    field("Code", input("code", { required: true, class: "mono", placeholder: "XXXX-XXXX" }), "The bot answers a stranger with one. Take it only from the account's holder."),
    field("Acts as", select("user", [["", "Choose a user"], ...await names("v1/users")], { required: true }), "The account can then do all that this user can."));
  const rows = await get("v1/pairings", {}, signal);
  return section("Accounts", { actions: addButton("Pair an account", pair), note: "A paired account acts as a user." }, rows.length
    ? table([
      { title: "Account", cell: ({ account }) => h("code", account) },
      { title: "Calls itself", class: "grow wide", cell: ({ name }) => name },
      { title: "Acts as", cell: ({ user }) => (user ? who(user) : badge("Has a code", "warn")) },
      { title: "", class: "actions", cell: ({ account }) => removeButton("Unpair", account, "It becomes a stranger again, and what waits to be sent to it is dropped.", () => remove(path`v1/pairings/${account}`)) },
    ], rows)
    : empty("chat", "No paired accounts", "Message your bot, and enter the code from its answer."));
}
