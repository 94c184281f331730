// Chats, streams, goes on, asks for a structured answer and stops, with the Vercel AI SDK.
import { openai } from "@ai-sdk/openai";
import { generateObject, generateText, streamText } from "ai";
import { z } from "zod";

const model = openai("a");
const user = (content) => ({ role: "user", content });
const person = (age) => `[[say ${JSON.stringify({ name: "Ada", age, mail: "ada@example.com" })} ]]`;
const look = '[[call Bash {"command": "true"}]]';

const messages = [user(`${look} [[say hello]]`)];
const first = await generateText({ model, messages });
const seen = { chat: first.text };
const streamed = streamText({ model, prompt: `${look} [[stream 3 0]]` });
seen.stream = (await Array.fromAsync(streamed.textStream)).join("");
messages.push(...first.response.messages, user("[[count]]"));
seen.continue = (await generateText({ model, messages })).text;

const schema = z.object({ name: z.string(), age: z.int().min(0), mail: z.email() });
const prompt = `${person(-1)} [[again]] ${person(36)}`;
const { name, age } = (await generateObject({ model, schema, prompt })).object;
seen.structured = { name, age };

const stop = new AbortController();
const slow = streamText({ model, prompt: "[[stream 100000 20]]", abortSignal: stop.signal });
for await (const _ of slow.textStream) stop.abort();
console.log(JSON.stringify(seen));
