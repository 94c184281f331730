// The signed records of sessions that others have deleted.

import { download, getPage, path, remove } from "../lib/api.js";
import { shortId } from "../lib/format.js";
import { quoted } from "../lib/forms.js";
import { empty, paged, section, table, time } from "../lib/ui.js";
import { who } from "../pages/parts.js";
import { removeButton, rowButton } from "./parts.js";

const actions = ({ sessionId: id, summary }) => [
  rowButton(`Export the record of ${quoted(summary || shortId(id))}`, "download", () => download(path`v1/sessions/${id}/record`, `${id}.jsonl`)),
  removeButton("Delete", `the record of ${quoted(summary || shortId(id))}`, "Only copies that were exported stay.", () => remove(path`v1/records/${id}`)),
];

const COLUMNS = [
  { title: "First message", class: "grow", cell: (record) => record.summary },
  { title: "Agent", class: "wide name", cell: (record) => who(record.agentId) },
  { title: "Deleted by", class: "wide name", cell: (record) => who(record.deletedBy) },
  { title: "Deleted", class: "muted", cell: (record) => time(record.deletedAt) },
  { title: "", class: "actions", cell: actions },
];

export async function records({ signal }) {
  const draw = (rows) => (rows.length ? table(COLUMNS, rows) : empty("shield", "No records", "When someone else deletes a session, its signed record is kept here."));
  return section("Records", { note: "The signed records of sessions that others have deleted." }, paged(await getPage("v1/records", {}, signal), draw));
}
