import { get, path, post, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ask, confirm, field, input } from "../lib/forms.js";
import { refresh, setQuery } from "../lib/router.js";
import { badge, button, empty, notice, page, toast } from "../lib/ui.js";
import { region, watch } from "../pages/watch.js";

const STATES = { signed_in: ["Signed in", "ok"], signed_out: ["Not signed in"], expired: ["Expired", "warn"] };

const finish = (callbackUrl) => post("v1/mcp-sign-ins", { callbackUrl });
const signedIn = ({ name }) => `Signed in to ${name}. Your next message gets its tools.`;

export default async function mcp({ query, me, signal }) {
  const outcome = query.callback && await finishHere();
  const content = h("div.stack");
  await watch((signal) => get("v1/mcp-servers", {}, signal), region(content, (servers) => list(servers, me)), signal);
  return page({ title: "MCP servers", narrow: true }, h("div.stack", outcome, content));
}

function list(servers, me) {
  return servers.length
    ? [h("p.muted", `Agents use these servers in the name of whoever sends the message. These are the sign-ins of ${me.name}.`), servers.map(card)]
    : empty("key", "Nothing to sign in to", ["An agent's MCP server shows here when it has ", h("code", "auth: oauth"), "."]);
}

/** The address holds a code, so it leaves the history at once. */
function finishHere() {
  const address = location.href;
  setQuery({});
  return finish(address).then((server) => notice("ok", signedIn(server)), (error) => notice("danger", error.message));
}

function card(server) {
  const isOut = server.state === "signed_out";
  const isIn = server.state === "signed_in";
  // It stays, since it may name an address to copy.
  const problem = h("div.verbatim", { role: "alert", hidden: true });
  const show = (error) => (fill(problem, notice("danger", error.message)).hidden = false);
  return h("section.card.stack", { "aria-label": server.name },
    h("div.row", h("h2", server.name), badge(...STATES[server.state])),
    h("p.muted.verbatim", [server.host, `for ${server.agents.join(", ")}`, server.scopes.join(" ")].filter(Boolean).join(" · ")),
    problem,
    h("div.row",
      button(isOut ? "Sign in" : "Sign in again", { kind: isIn ? "" : "primary", onclick: () => signIn(server).catch(show) }),
      !isOut && button("Sign out", { kind: "ghost", onclick: () => signOut(server) })));
}

async function signIn({ serverId, name }) {
  const here = new URL(".", location.href).href;
  const { url, returnTo } = await post(path`v1/mcp-servers/${serverId}/sign-in`, { returnTo: here });
  if (returnTo === here) return location.assign(url);
  // The browser cannot be sent back to this address, as when it is not HTTPS.
  const onsubmit = async ({ address }) => toast(signedIn(await finish(address)));
  await ask(`Sign in to ${name}`, { submit: "Finish", onsubmit },
    h("div.row", button(`Open ${name}`, { icon: "globe", href: url, target: "_blank", rel: "noreferrer" })),
    field("The address that it ends at", input("address", { required: true }), "Copy it from the other tab, even if that page does not load."));
  await refresh();
}

function signOut({ serverId, name }) {
  const act = () => remove(path`v1/mcp-servers/${serverId}/sign-in`).then(refresh);
  return confirm(`Sign out of ${name}?`, "Your runs lose its tools, those of your schedules too.", "Sign out", act);
}
