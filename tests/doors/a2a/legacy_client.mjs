// Uses the JavaScript SDK at 0.3 over each transport, and prints what it saw.
import { randomUUID } from "node:crypto";
import * as sdk from "@a2a-js/sdk/client";

const { CARD_URL, TOKEN, PUSH_URL, PNG } = process.env;
const fetchImpl = (url, init = {}) =>
  fetch(url, { ...init, headers: { ...init.headers, Authorization: `Bearer ${TOKEN}` } });
const call = (tool, input) => `[[call ${tool} ${JSON.stringify(input)}]]`;
const message = (parts, more = {}) => ({
  kind: "message",
  role: "user",
  messageId: randomUUID(),
  parts: [parts].flat().map((part) => (part.kind ? part : { kind: "text", text: part })),
  ...more,
});
const part = (task, name) => task.artifacts.find((one) => one.artifactId.startsWith(name)).parts[0];
const refusal = (promise) => promise.then(() => "none", (error) => error);

async function tryAll(transport) {
  const client = await new sdk.ClientFactory({
    transports: [new transport({ fetchImpl })],
    cardResolver: new sdk.DefaultAgentCardResolver({ fetchImpl }),
  }).createFromUrl(CARD_URL);
  const send = (parts, more) => client.sendMessage({ message: message(parts, more) });
  const stream = (parts) => Array.fromAsync(client.sendMessageStream({ message: message(parts) }));
  const seen = { card: Object.keys((await client.getAgentCard()).securitySchemes) };

  const first = await send("[[say hello]]");
  seen.answer = part(await client.getTask({ id: first.id }), "answer").text;
  seen.count = part(await send("[[count]]", { contextId: first.contextId }), "answer").text;
  const last = (await stream("[[stream 3 0]]")).at(-1);
  seen.streamed = [last.status.state, last.final];

  const file = (bytes, mimeType) => ({ kind: "file", file: { bytes, mimeType } });
  const sent = await send(["Look", file(btoa("a test"), "text/plain"), file(PNG, "image/png")]);
  seen.files = sent.history[0].parts.slice(1).map((one) => one.text.split("\n").at(-1));
  const returned = part(await send(call("attach_file", { path: "dot.png" })), "file").file;
  seen.returned = returned.bytes ?? returned.uri.replace("data:image/png;base64,", "");
  const outputSchema = { type: "object", properties: { n: { type: "integer", minimum: 1 } } };
  seen.output = part(await send('[[say {"n": 2} ]]', { metadata: { outputSchema } }), "output").data;

  const question = (await stream(call("Bash", { command: "touch asked" }))).at(-1);
  seen.question = [question.status.state, question.final];
  const { taskId } = question;
  const pushNotificationConfig = { id: "mine", url: PUSH_URL };
  await client.setTaskPushNotificationConfig({ taskId, pushNotificationConfig });
  const named = { id: taskId, pushNotificationConfigId: "mine" };
  seen.push = (await client.getTaskPushNotificationConfig(named)).pushNotificationConfig.url;
  seen.pushes = [(await client.listTaskPushNotificationConfig({ id: taskId })).length];
  await client.deleteTaskPushNotificationConfig(named);
  seen.pushes.push((await client.listTaskPushNotificationConfig({ id: taskId })).length);
  const { approvalId } = question.status.message.parts[1].data;
  const denial = { kind: "data", data: { approvalId, decision: "deny" } };
  seen.decided = (await send(denial, { taskId })).status.state;

  const slow = { message: message("[[stream 100000 20]]"), configuration: { blocking: false } };
  const { id } = await client.sendMessage(slow);
  const following = client.resubscribeTask({ id });
  await following.next();
  const cancelled = await client.cancelTask({ id });
  seen.cancelled = [cancelled.status.state, (await Array.fromAsync(following)).at(-1).final];

  seen.errors = [
    (await refusal(client.getTask({ id: "none" }))) instanceof sdk.TaskNotFoundError,
    (await refusal(client.cancelTask({ id: first.id }))) instanceof sdk.TaskNotCancelableError,
    (await refusal(send(file("/w==", "application/zip")))) instanceof sdk.ContentTypeNotSupportedError,
  ];
  return seen;
}

const both = [sdk.JsonRpcTransportFactory, sdk.RestTransportFactory];
console.log(JSON.stringify(await Promise.all(both.map(tryAll))));
