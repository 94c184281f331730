// Giving the starter agent a real model.

import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, form, input, select } from "../lib/forms.js";
import { go } from "../lib/router.js";
import { button, empty, page, toast } from "../lib/ui.js";

const CUSTOM = "custom";

export default async function view({ signal }) {
  const { needed, path, presets, apis } = await get("v1/setup", {}, signal);
  const frame = (...children) => page({ title: "Set up", narrow: true }, children);
  if (!needed) {
    const text = path ? `To change providers or agents, edit ${path}.` : "This server takes its provider from where it was started.";
    return frame(empty("check", "A provider is set up", text, button("Start a chat", { kind: "primary", href: "#/chat" })));
  }
  const details = h("div.form");
  const draw = () => {
    const preset = presets.find(({ name }) => name === provider.value);
    fill(details,
      !preset && field("API", select("api", apis)),
      !preset && field("Base URL", input("baseUrl", { type: "url", required: true, placeholder: "https://llm.example.com/v1" }), "With /v1 for openai, and without for anthropic."),
      preset?.needsKey !== false && field("Key", input("key", { type: "password", required: Boolean(preset) }), "Stored encrypted, and never shown again."),
      field("Model", input("model", { required: true, value: preset?.model ?? "" })));
  };
  const provider = select("provider", [...presets.map(({ name }) => name), [CUSTOM, "Another address…"]], { onchange: draw, autofocus: true });
  draw();
  const onsubmit = async (values) => {
    toast(`Saved to ${(await post("v1/setup", values)).path}`);
    go("/chat");
  };
  const skip = () => {
    localStorage.setItem("roost.setup", "skipped");
    go("/chat");
  };
  return frame(h("div.setup.stack",
    h("h2", "Welcome to Roost"),
    h("p.muted", "The starter agent has a tiny local model that only chats. Give it a real one, and it can use tools."),
    h("div.card", form({ submit: "Test and save", onsubmit, actions: button("Skip for now", { kind: "ghost", onclick: skip }) }, field("Provider", provider), details)),
    h("small", "Roost sends the model one short message as a test, then writes ", h("code", path), ".")));
}
