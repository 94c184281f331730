// Users, and namespaces with their members.

import { get, getAll, getPage, patch, path, post, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { money } from "../lib/format.js";
import { ask, confirm, dialog, field, input, select } from "../lib/forms.js";
import { invalid } from "../lib/problems.js";
import { refresh } from "../lib/router.js";
import { button, notice, paged, section, table } from "../lib/ui.js";
import { has, isOwner, vacant, who } from "../pages/parts.js";
import { addButton, addOrReplace, change, removeButton, rowButton, setPassword } from "./parts.js";

const ROLES = [["member", "Member: starts runs, and sees their own"], ["viewer", "Viewer: sees agents and shared sessions"], ["admin", "Admin: sees and manages everything in it"]];

const nameField = () => field("Name", input("name", { required: true, autocapitalize: "none", maxlength: 63 }), "Lower-case letters and digits, and . _ @ -");

function budgetInWords(budget) {
  const limits = [["runUsd", "run"], ["dayUsd", "day"], ["monthUsd", "month"]].filter(([key]) => budget?.[key] != null);
  const words = limits.map(([key, period]) => `${money(budget[key])} a ${period}`);
  return [...words, budget?.runTokens != null && `${budget.runTokens} tokens a run`].filter(Boolean).join(", ") || "No budget";
}

function setBudget(name, url, budget) {
  const limit = (label, key) => field(label, input(key, { type: "number", min: 0, step: "any", placeholder: "No limit", value: budget?.[key] }));
  const numbers = (values) => Object.fromEntries(Object.entries(values).map(([key, text]) => [key, text === "" ? null : Number(text)]));
  return change(`Budget of ${name}`, "Save", (values) => patch(url, { budget: { ...budget, ...numbers(values) } }),
    h("div.pair", limit("USD a day", "dayUsd"), limit("USD a month", "monthUsd")));
}

export async function users({ signal }) {
  const roles = (user) => (isOwner(user) ? "Reaches everything" : Object.entries(user.roles).map(([namespace, role]) => `${role} in ${namespace}`).join(", ") || "No role yet");
  const actions = ({ name, budget }) => [
    rowButton(`Set the budget of ${name}`, "edit", () => setBudget(name, path`v1/users/${name}`, budget)),
    rowButton(`Set the password of ${name}`, "key", () => setPassword(name)),
    name === "owner" ? vacant() : removeButton("Remove", name, "Their tokens, roles and schedules go, and their runs are cancelled. The name stays taken.", () => remove(path`v1/users/${name}`)),
  ];
  const add = addButton("New user", () => change("New user", "Create", (body) => post("v1/users", body), nameField()));
  return section("Users", { actions: add, note: "A user reaches nothing until they have a role in a namespace." },
    paged(await getPage("v1/users", {}, signal), (rows) => table([
      { title: "User", class: "name", cell: (user) => who(user.name) },
      { title: "Roles", class: "grow wide", cell: roles },
      { title: "Budget", class: "wide muted", cell: (user) => budgetInWords(user.budget) },
      { title: "Password", class: "wide muted", cell: (user) => (user.hasPassword ? "Set" : "None") },
      { title: "", class: "actions", cell: actions },
    ], rows)));
}

export async function namespaces({ me, signal }) {
  const add = isOwner(me) && addButton("New namespace", () => change("New namespace", "Create", createNamespace, nameField()));
  const note = "Each holds agents, with their sessions and secrets, for its members alone.";
  return section("Namespaces", { actions: add, note }, paged(await getPage("v1/namespaces", {}, signal),
    (rows) => (rows.length ? rows.map((namespace) => members(namespace, me)) : h("p.hint", "You have no role in any namespace. Ask the node's owner for one."))));
}

async function createNamespace({ name }) {
  try {
    await post("v1/namespaces", { name, replace: false });
  } catch (error) {
    const isWanted = error.code === "name_removed" && await confirm(`Bring ${name} back?`, error.message, "Bring it back", () => post("v1/namespaces", { name }));
    if (!isWanted) throw error;
  }
}

async function removeNamespace(name) {
  const { deleted, kept, obstacles } = await get(path`v1/namespaces/${name}/contents`);
  if (obstacles.length) return dialog(`${name} cannot be removed yet`, obstacles.map((obstacle) => notice("warn", obstacle)));
  const listed = (title, items) => items.length > 0 && h("div", h("h3", title), h("ul.consequences", items.map((item) => h("li", item))));
  const onsubmit = ({ typed = name }) => {
    if (typed.trim() !== name) throw invalid("typed", `Type ${name} to confirm.`);
    return remove(path`v1/namespaces/${name}?discard=${deleted.length > 0}`);
  };
  const removed = await ask(`Remove the namespace ${name}?`, { submit: "Remove", kind: "danger", onsubmit },
    h("p.muted", deleted.length + kept.length ? "Its unfinished runs are cancelled." : "It is empty."),
    listed("Deleted for good", deleted), listed("Kept, for the node's owner alone", kept.length ? [...kept, "the files of its agents"] : []),
    deleted.length > 0 && field("Its name, to confirm", input("typed", { autocapitalize: "none", spellcheck: "false" })));
  if (removed) await refresh();
}

function members({ name, members, budget }, me) {
  const isAdmin = has(me, "admin", name);
  const url = (user) => path`v1/namespaces/${name}/members/${user}`;
  const roleField = (value) => field("Role", select("role", ROLES, { value }));
  const add = async () => {
    // Only the owner may list the users.
    const known = isOwner(me) ? (await getAll("v1/users")).filter((user) => !isOwner(user) && !Object.hasOwn(members, user.name)) : [];
    const user = known.length ? select("user", known.map((one) => one.name)) : input("user", { required: true, autocapitalize: "none" });
    const onsubmit = async ({ user: typed, role }) => {
      const user = typed.trim().toLowerCase();
      const send = (replace) => put(url(user), { role, replace });
      await addOrReplace(send, `Give ${user} the role ${role}?`, "Change the role").catch((error) => {
        throw error.status === 404 ? invalid("user", `There is no user named ${user}. The node's owner creates users.`) : error;
      });
    };
    await change(`Add a member to ${name}`, "Add", onsubmit, field("User", user), roleField("member"));
  };
  const row = ([user, role]) => h("li", who(user), h("span.spacer"), h("span.muted", role), isAdmin && h("span",
    rowButton(`Change the role of ${user}`, "edit", () => change(`Role of ${user} in ${name}`, "Save", (body) => put(url(user), body), roleField(role))),
    removeButton("Remove", `${user} from ${name}`, "Their unfinished runs there are cancelled.", () => remove(url(user)))));
  const listed = Object.entries(members);
  return h("section.namespace", { "aria-label": name },
    h("header", h("div.truncate", h("h3", name), h("small", budgetInWords(budget))), h("span.spacer"),
      isOwner(me) && button("Budget", { kind: "small", "data-key": `budget ${name}`, onclick: () => setBudget(name, path`v1/namespaces/${name}`, budget) }),
      isAdmin && button("Add a member", { kind: "small", "data-key": `member ${name}`, onclick: add }),
      isOwner(me) && name !== "default" && rowButton(`Remove the namespace ${name}`, "trash", () => removeNamespace(name))),
    h("ul", listed.length ? listed.map(row) : h("li.faint", "No members. Only the owner reaches it.")));
}
