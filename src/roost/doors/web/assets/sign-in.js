import { signIn } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { field, form, input } from "./lib/forms.js";
import { button, notice } from "./lib/ui.js";

export function signInScreen(linkProblem, onSignedIn) {
  const card = h("div.card.stack");
  const onsubmit = async (proof) => {
    await signIn(proof.token ? { token: proof.token.trim() } : proof).catch((error) => Promise.reject(plainly(error)));
    onSignedIn();
  };
  const show = (byToken) => {
    const secret = { type: "password", required: true };
    const fields = byToken
      ? field("Token", input("token", { ...secret, autofocus: true }))
      : [
        field("User", input("user", { required: true, autocomplete: "username", autocapitalize: "none" })),
        field("Password", input("password", { ...secret, autocomplete: "current-password" })),
      ];
    const other = button(byToken ? "Use a password" : "Use a token", { kind: "ghost", onclick: () => show(!byToken) });
    fill(card, form({ submit: "Sign in", onsubmit }, fields), other).querySelector("input").focus();
  };
  show(true);
  return h("main.gate",
    h("img", { src: "assets/icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", "Sign in to Roost"),
    linkProblem && notice("warn", plainly(linkProblem).message),
    card,
    h("p.muted", "Or run ", h("code", "roost web"), " for a link that signs you in."));
}

function plainly(error) {
  return new Error(error.message.replace(/^Unauthorized: (.)(.*)/, (_, first, rest) => `${first.toUpperCase()}${rest}.`));
}
