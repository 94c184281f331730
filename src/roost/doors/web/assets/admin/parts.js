// What the tabs of the administration share.

import { path, put } from "../lib/api.js";
import { ask, confirm, field, input } from "../lib/forms.js";
import { refresh } from "../lib/router.js";
import { button, toast } from "../lib/ui.js";
import { isOwner } from "../pages/parts.js";

/** A form in a dialog, after which the tab is shown anew. */
export async function change(title, submit, onsubmit, ...fields) {
  const result = await ask(title, { submit, onsubmit }, fields);
  if (result) await refresh();
  return result;
}

export const addButton = (label, onclick) => button(label, { icon: "plus", kind: "primary", onclick });

export const rowButton = (label, icon, onclick) => button(label, { icon, kind: "ghost small", bare: true, onclick });

export function removeButton(verb, what, consequence, act) {
  return rowButton(`${verb} ${what}`, "trash", async () => (await confirm(`${verb} ${what}?`, consequence, verb, act)) && refresh());
}

export function setPassword(user, me) {
  const password = (label, name, more) => field(label, input(name, { type: "password", required: true, ...more }));
  const onsubmit = (body) => put(path`v1/users/${user}/password`, body).then(() => toast("The password is set"));
  return change(`Password of ${user}`, "Set the password", onsubmit,
    me.hasPassword && !isOwner(me) && password("Current password", "currentPassword", { autocomplete: "current-password" }),
    password("New password", "password", { minlength: 8, autocomplete: "new-password" }));
}
