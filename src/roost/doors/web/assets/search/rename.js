import { patch, path } from "../lib/api.js";
import { ask, field, input } from "../lib/forms.js";
import { refresh } from "../lib/router.js";
import { button } from "../lib/ui.js";
import { has } from "../pages/parts.js";

/** The button that renames a session, for those who may. */
export function renameButton({ id, title, summary, owner, namespace }, me) {
  const onsubmit = (values) => patch(path`v1/sessions/${id}`, { title: values.title.trim() || null });
  const onclick = async () => {
    const box = input("title", { value: title ?? "", placeholder: title ? "" : summary, maxlength: 200, autofocus: true });
    if (await ask("Rename this session", { submit: "Rename", onsubmit }, field("Title", box, "Without one, it shows its first message."))) refresh();
  };
  return has(me, owner === me.name ? "member" : "admin", namespace) && button("Rename", { icon: "edit", kind: "ghost", bare: true, onclick });
}
