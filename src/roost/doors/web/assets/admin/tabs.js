import { administers, isOwner } from "../pages/parts.js";

/** The tabs of the administration that a person's roles reach, as [name, label]. */
export function adminTabs(me) {
  return [
    isOwner(me) && ["users", "Users"],
    ["namespaces", "Namespaces"],
    ["tokens", "Tokens"],
    administers(me) && ["secrets", "Secrets"],
    isOwner(me) && ["pairings", "Channels"],
    isOwner(me) && ["records", "Records"],
    administers(me) && ["audit", "Audit log"],
  ].filter(Boolean);
}
