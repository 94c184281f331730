// What the tabs of the administration share.

import { get, path, put } from "../lib/api.js";
import { ask, confirm, field, input } from "../lib/forms.js";
import { invalid } from "../lib/problems.js";
import { refresh } from "../lib/router.js";
import { button, toast } from "../lib/ui.js";
import { isOwner } from "../pages/parts.js";

/** A form in a dialog, after which the tab is shown anew. */
export async function change(title, submit, onsubmit, ...fields) {
  const result = await ask(title, { submit, onsubmit }, fields);
  if (result) await refresh();
  return result;
}

/**
 * Adds something by name, with `send(replace)`. If the name exists, the person is told and asked.
 * When they decline, the form stays, with the reason beside the name.
 */
export async function addOrReplace(send, title, submit, consequence = "") {
  try {
    return await send(false);
  } catch (error) {
    if (error.code !== "name_taken") throw error;
    return await confirm(title, `${error.message} ${consequence}`, submit, () => send(true)) ?? Promise.reject(error);
  }
}

export const addButton = (label, onclick) => button(label, { icon: "plus", kind: "primary", onclick });

export const rowButton = (label, icon, onclick, key) => button(label, { icon, kind: "ghost small", bare: true, onclick, "data-key": key });

/** `key` tells apart the rows that have the same name, so that the focus stays on its own. */
export function removeButton(verb, what, consequence, act, key) {
  return rowButton(`${verb} ${what}`, "trash", async () => (await confirm(`${verb} ${what}?`, consequence, verb, act)) && refresh(), key);
}

export async function setPassword(user) {
  // Asked anew, since the password may have been set since the page was loaded.
  const me = await get("v1/me");
  const password = (label, name, more, hint) => field(label, input(name, { type: "password", required: true, ...more }), hint);
  const onsubmit = async ({ again, ...body }) => {
    if (again !== body.password) throw invalid("again", "This is not the same as the new password.");
    await put(path`v1/users/${user}/password`, body);
    toast("The password is set");
  };
  return change(`Password of ${user}`, "Set the password", onsubmit,
    me.hasPassword && !isOwner(me) && password("Current password", "currentPassword", { autocomplete: "current-password" }),
    password("New password", "password", { minlength: 8, autocomplete: "new-password" }, "At least 8 characters. Earlier sign-ins end."),
    password("Once more", "again", { autocomplete: "new-password" }));
}
