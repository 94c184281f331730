"""A chat client on the official OpenAI SDK, which resends its whole history."""

import openai


def client_of(server, **options):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.token, **options)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


class Chat:
    def __init__(self, client, model, messages=(), **parameters):
        self.messages = list(messages)
        self._completions = client.chat.completions
        self._parameters = {"model": model, **parameters}

    def send(self, content, **parameters):
        self.messages.append(user(content))
        raw = self._completions.with_raw_response.create(
            messages=self.messages, **self._parameters, **parameters
        )
        self.session, self.run = raw.headers.get("x-session-id"), raw.headers.get("x-run-id")
        return raw.parse()

    def say(self, content, stream=False):
        reply = self.send(content, stream=stream)
        if stream:
            text = "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        else:
            text = reply.choices[0].message.content
        self.messages.append(assistant(text))
        return text
