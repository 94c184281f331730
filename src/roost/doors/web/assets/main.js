import { connection, get, signIn } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { currentPath } from "./lib/router.js";
import { failure } from "./lib/ui.js";
import { isOwner } from "./pages/parts.js";
import { showShell } from "./shell.js";
import { signInScreen } from "./sign-in.js";

const takeLink = () => location.hash.match(/^#link=(.+)/)?.[1];

async function start() {
  const link = takeLink();
  let problem;
  if (link) {
    history.replaceState(null, "", "#/");
    await signIn({ link }).catch((error) => (problem = error));
  }
  const { needed, signedIn } = await get("sign-in");
  if (!signedIn) await new Promise((resolve) => fill(document.body, signInScreen(problem, resolve)));
  // Starting afresh leaves nothing of the ended sign-in on the screen.
  connection.addEventListener("unauthorized", () => location.reload(), { once: true });
  const me = await get("v1/me");
  const mayOfferSetup = isOwner(me) && currentPath() === "/" && !localStorage.getItem("roost.setup");
  if (mayOfferSetup && (await get("v1/setup")).needed) history.replaceState(null, "", "#/setup");
  await showShell(me, needed);
}

addEventListener("hashchange", () => takeLink() && location.reload());
start().catch((error) => fill(document.body, failure(error, () => location.reload())));
