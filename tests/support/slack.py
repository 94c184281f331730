"""A stand-in for Slack, in a thread of the test's process. This is the people's side of it."""

import asyncio
import html
import mimetypes
import ssl
import subprocess
from contextlib import closing, suppress

from support.channels import Sent
from support.channels_threaded import ThreadedStandIn, in_loop
from support.slack_api import APP_TOKEN, BOT, BOT_TOKEN, Workspace, direct_channel
from support.slack_blocks import Refusal


def _channel(chat):
    return direct_channel(chat) if chat.startswith("U") else chat


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)


class Slack(ThreadedStandIn):
    name = "slack"
    secrets = [BOT_TOKEN, APP_TOKEN]

    def __init__(self):
        self.workspace = Workspace()
        self.workspace.url, self.workspace.elsewhere = self.start(self.workspace.app())
        url = f"{self.workspace.url}/api"
        self.settings = {"botToken": BOT_TOKEN, "appToken": APP_TOKEN, "apiUrl": url}
        self.wrong_settings = self.settings | {"botToken": "xoxb-1-revoked"}

    def stand_at_slack_com(self, folder):
        """Gives the variables for a proxy that leads here, for a Roost that has no `apiUrl`."""
        certificate, key = folder / "slack.pem", folder / "slack.key"
        command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=Slack"]
        command += ["-addext", "subjectAltName=DNS:slack.com", "-out", certificate, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)

        async def relay(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(tls)
            far_reader, far_writer = await asyncio.open_connection(*self._runner.addresses[0])
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

        self._proxy = self._wait(asyncio.start_server(relay, "127.0.0.1", 0))
        port = self._proxy.sockets[0].getsockname()[1]
        return {"HTTPS_PROXY": f"127.0.0.1:{port}", "SSL_CERT_FILE": str(certificate)}

    @in_loop
    def new_person(self):
        self.workspace.people.add(person := f"U{next(self.workspace.numbers)}")
        self.workspace.channels[direct_channel(person)] = {}
        return person

    @in_loop
    def new_group(self):
        self.workspace.channels[group := f"C{next(self.workspace.numbers)}"] = {}
        return group

    @in_loop
    def say(self, person, place, text, mention=False, files=None, reply_to=None):
        thread = (reply_to["thread"] or reply_to["id"]) if reply_to else place.thread
        text = html.escape(text, quote=False)
        if text.startswith("/") and place.chat == person and not (thread or files):
            return self._command(person, place.chat, text[1:])
        text = f"!{text[1:]}" if text.startswith("/") else text
        message = {"text": f"<@{BOT}> {text}" if mention else text}
        if files:
            added = [
                self.workspace.add_file(name, data, mimetype=mimetypes.guess_type(name)[0])
                for name, data in files.items()
            ]
            message |= {"subtype": "file_share", "files": added}
        return self._post(person, place.chat, thread, message)

    @in_loop
    def say_unreadable(self, person, place):
        clip = self.workspace.add_file("clip.m4a", b"\0", subtype="slack_audio")
        message = {"subtype": "file_share", "text": "", "files": [clip]}
        return self._post(person, place.chat, place.thread, message)

    @in_loop
    def post(self, person, place, **message):
        """Sends a message with these very fields."""
        return self._post(person, place.chat, place.thread, message)

    @in_loop
    def post_unheard(self, person, place, **message):
        """Sends a message, `age` seconds ago, that Slack has given up on delivering."""
        self.workspace.loses_events = True
        sent = self._post(person, place.chat, place.thread, message)
        self.workspace.loses_events = False
        return sent

    @in_loop
    def command(self, person, chat, text):
        """Types /roost and this text."""
        return self._command(person, chat, text)

    @in_loop
    def press(self, person, chat, message, label):
        action = message["buttons"][label] | {"action_ts": self.workspace.stamp()}
        container = {"type": "message", "channel_id": _channel(chat), "message_ts": message["id"]}
        payload = {"type": "block_actions", "user": {"id": person}, "container": container}
        return self._send(message["thread"], "interactive", payload | {"actions": [action]})

    @in_loop
    def repeat(self, sent):
        for kind, payload in sent.delivery:
            self.workspace.deliver(kind, payload, attempt=1)

    @in_loop
    def shown(self, chat):
        messages = self.workspace.channels[_channel(chat)].values()
        return [self._seen(message) for message in messages if message["user"] == BOT]

    @in_loop
    def unacknowledged(self):
        entries = [*self.workspace.waiting, *self.workspace.unacknowledged.values()]
        return sum(entry[1] for entry in entries)

    def rate_limit(self, chat, holding):
        self.refuse(chat, holding, Refusal("ratelimited", 429, retry_after=1))

    @in_loop
    def refuse(self, chat, holding, refusal, method="chat.postMessage"):
        """Refuses the next call of a method there that holds this text."""
        self.workspace.faults.append((method, _channel(chat), holding, refusal))

    @in_loop
    def break_chat(self, chat):
        self.workspace.broken.add(_channel(chat))

    @in_loop
    def mend(self):
        self.workspace.broken.clear()

    @in_loop
    def refusals(self, chat):
        return list(self.workspace.refused[_channel(chat)])

    @in_loop
    def go_deaf(self):
        self.workspace.deaf.update(socket for socket, _ in self.workspace.sockets)

    @in_loop
    def disconnect(self, reason):
        for _, outgoing in self.workspace.sockets:
            outgoing.put_nowait({"type": "disconnect", "reason": reason})

    @in_loop
    def violations(self):
        return list(self.workspace.violations)

    def _post(self, person, chat, thread, fields):
        message, events = self.workspace.add_message(_channel(chat), thread, user=person, **fields)
        delivery = [("events_api", event) for event in events]
        return Sent(thread or ("" if chat == person else message["ts"]), delivery)

    def _command(self, person, chat, text):
        payload = {"command": "/roost", "text": text, "trigger_id": self.workspace.stamp()}
        payload |= {"user_id": person, "channel_id": _channel(chat)}
        return self._send("", "slash_commands", payload)

    def _send(self, thread, kind, payload):
        self.workspace.deliver(kind, payload)
        return Sent(thread, [(kind, payload)])

    def _seen(self, message):
        seen = {"id": message["ts"], "thread": message.get("thread_ts", "")}
        if "files" not in message:
            return seen | message["shown"] | {"blocks": message["blocks"]}
        file, data = self.workspace.files[message["files"][0]["id"]]
        is_photo = data.startswith((b"\x89PNG", b"\xff\xd8"))
        content = {"text": file["name"], "file": data, "is_photo": is_photo}
        return seen | content | {"buttons": {}, "pings": False}
