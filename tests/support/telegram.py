"""A stand-in for Telegram's Bot API, as a process on loopback.

It refuses what Telegram documents that it refuses: a wrong token, a second poller, over 4,096
UTF-16 units, malformed HTML, callback data over 64 bytes, and over 20 messages a minute in a group.
"""

import asyncio
import base64
import contextlib
import http.client
import itertools
import json
import re
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from support.channels import Place, Sent, StandIn

TOKEN = "4242:stand-in-token-of-the-bot"
BOT = {"id": 4242, "is_bot": True, "first_name": "Roost", "username": "roost_bot"}
STYLES = {"b", "strong", "i", "em", "u", "ins", "s", "strike", "del", "tg-spoiler"}
NAMED = {"&lt;": "<", "&gt;": ">", "&amp;": "&", "&quot;": '"'}
TAG = re.compile(r'<(/?)([\w-]+)((?: \w+="[^"<>]*")?)>')


class Refusal(Exception):
    def __init__(self, description, code=400, **parameters):
        self.body = {"ok": False, "error_code": code, "description": description}
        self.body |= {"parameters": parameters} if parameters else {}


def shown(text, mode=None):
    """What a person sees of a message."""
    text = _parse(text) if mode == "HTML" else text
    if not text.strip():
        raise Refusal("Bad Request: message text is empty")
    if len(text.encode("utf-16-le")) > 2 * 4096:
        raise Refusal("Bad Request: message is too long")
    return text


def _parse(html):
    text, opened, count = [], [], 0
    for part in re.findall(r"<[^<>]*>|&\w+;|[<>&]|[^<>&]+", html):
        tag = TAG.fullmatch(part)
        if part in NAMED or part[0] not in "<>&":
            text.append(NAMED.get(part, part))
        elif tag and tag[1] and opened[-1:] == [tag[2]]:
            opened.pop()
        elif tag and not tag[1] and _may_open(tag[2], tag[3], opened) and count < 100:
            opened.append(tag[2])
            count += 1
        else:
            raise Refusal(f"Bad Request: can't parse entities: {part}")
    if opened:
        raise Refusal("Bad Request: can't parse entities: can't find end tag")
    return "".join(text)


def _may_open(name, attribute, opened):
    if opened[-1:] == ["pre"] and name == "code":
        return attribute.startswith(' class="language-')
    if {"pre", "code"} & set(opened) or (name in opened and name not in STYLES):
        return False
    if name in ("pre", "code"):
        return set(opened) <= {"blockquote"}
    return attribute.startswith(' href="http') if name == "a" else name in {*STYLES, "blockquote"}


class BotApi:
    """The server's side. Methods that start with `test` are the test's own."""

    def __init__(self):
        self.numbers = itertools.count(1000)
        self.updates, self.files, self.poll = [], {}, None
        self.chats, self.faults, self.refused = defaultdict(list), [], []
        self.topics = defaultdict(dict)
        self.held, self.written_at = {}, defaultdict(list)
        self.is_deaf, self.webhook = False, ""

    async def answer(self, request):
        from aiohttp import web

        method = request.match_info["method"]
        if method.startswith("test"):
            return web.json_response(getattr(self, method)(**await request.json()))
        given = dict(await request.post())
        try:
            if request.match_info["token"] != TOKEN:
                raise Refusal("Unauthorized", 401)
            self._fail(method, given)
            result = getattr(self, method)(given)
            result = await result if asyncio.iscoroutine(result) else result
            return web.json_response({"ok": True, "result": result})
        except Refusal as refusal:
            self.refused.append({"method": method, "chat": given.get("chat_id"), **refusal.body})
            if (status := refusal.body["error_code"]) == 502:
                return web.Response(status=502, text="<html>Bad Gateway</html>")
            return web.json_response(refusal.body, status=status)

    async def download(self, request):
        from aiohttp import web

        return web.Response(body=self.files[request.match_info["name"]])

    def _fail(self, method, given):
        chat = given.get("chat_id")
        if time.monotonic() < self.held.get(chat, 0):
            raise Refusal("Too Many Requests: too early", 429, retry_after=1)
        if (chat or "").startswith("-") and method.startswith(("send", "edit")):
            self.written_at[chat].append(now := time.monotonic())
            if sum(now - at < 60 for at in self.written_at[chat]) > 20:
                raise Refusal("Too Many Requests: over 20 in a minute", 429, retry_after=30)
        for fault in self.faults:
            holds = fault["holding"] in given.get("text", "") and fault["times"]
            is_spared = fault["code"] == 400 and not given.get("parse_mode")
            is_spared |= fault["code"] == 429 and method != "sendMessage"
            if holds and fault["chat"] in (None, chat) and not is_spared:
                fault["times"] -= 1
                if fault["code"] == 429:
                    self.held[chat] = time.monotonic() + 2
                    raise Refusal("Too Many Requests: retry after 2", 429, retry_after=2)
                raise Refusal("Bad Request: can't parse entities", fault["code"])

    def testFaults(self, faults):
        self.faults = faults

    def testRestore(self, chats):
        self.numbers = itertools.count(5000)
        for chat, state in chats.items():
            self.topics[chat] = state["topics"]
            for message in state["messages"]:
                ids = {"id": str(message["id"]), "thread": str(message["thread"] or "")}
                self.chats[chat].append(message | ids)

    def testDeaf(self):
        self.is_deaf = True

    def testWebhook(self, url):
        self.webhook = url

    def testUpdates(self, updates, files):
        self.files |= {name: base64.b64decode(data) for name, data in files.items()}
        self.updates += updates

    def testState(self, chat):
        state = {"messages": self.chats[chat], "topics": self.topics[chat]}
        return state | {"refused": self.refused, "unconfirmed": len(self.updates)}

    def getMe(self, given):
        return BOT | {"has_topics_enabled": True, "can_join_groups": True}

    def getWebhookInfo(self, given):
        return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": 0}

    async def getUpdates(self, given):
        self.poll = given
        if offset := int(given.get("offset", 0)):
            self.updates = [u for u in self.updates if u["update_id"] >= offset or not u["sent"]]
        deadline = time.monotonic() + int(given.get("timeout", 0))
        while not self.updates and time.monotonic() < deadline and self.poll is given:
            await asyncio.sleep(0.01)
        if self.is_deaf and self.poll is given:
            self.is_deaf = False
            await asyncio.Event().wait()
        if self.poll is not given:
            raise Refusal("Conflict: terminated by other getUpdates request", 409)
        for update in self.updates:
            update["sent"] = True
        return self.updates

    def setMyCommands(self, given):
        for entry in json.loads(given["commands"]):
            if not re.fullmatch("[a-z0-9_]{1,32}", entry["command"]):
                raise Refusal("Bad Request: BOT_COMMAND_INVALID")
        return True

    def answerCallbackQuery(self, given):
        return True

    def createForumTopic(self, given):
        """Only chats with an odd id have topics."""
        if not int(given["chat_id"]) % 2:
            raise Refusal("Bad Request: the chat is not a forum")
        thread = next(self.numbers)
        self.topics[given["chat_id"]][str(thread)] = given["name"]
        return {"message_thread_id": thread, "name": given["name"], "icon_color": 0}

    def getFile(self, given):
        return {"file_id": given["file_id"], "file_unique_id": "u", "file_path": given["file_id"]}

    def sendMessage(self, given):
        return self._add(given, self._content(given))

    def sendDocument(self, given, kind="document"):
        file = given[given[kind].removeprefix("attach://")]
        data = file.file.read()
        if kind == "photo" and not data.startswith((b"\x89PNG", b"\xff\xd8")):
            raise Refusal("Bad Request: IMAGE_PROCESS_FAILED")
        content = {"text": file.filename, "file": data.decode("latin-1"), "buttons": {}}
        return self._add(given, content | {"is_photo": kind == "photo", "pings": False})

    def sendPhoto(self, given):
        return self.sendDocument(given, "photo")

    def editMessageText(self, given):
        message, content = self._find(given), self._content(given)
        if content.items() <= message.items():
            raise Refusal("Bad Request: message is not modified")
        message |= content
        return True

    def deleteMessage(self, given):
        self.chats[given["chat_id"]].remove(self._find(given))
        return True

    def _find(self, given):
        for message in self.chats[given["chat_id"]]:
            if message["id"] == given["message_id"]:
                return message
        raise Refusal("Bad Request: message to edit not found")

    def _content(self, given):
        rows = json.loads(given.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        if not all(0 < len(data.encode()) <= 64 for data in buttons.values()):
            raise Refusal("Bad Request: BUTTON_DATA_INVALID")
        text = shown(given["text"], given.get("parse_mode"))
        outside_code = re.sub(r"<(pre|code)>.*?</\1>", "", given["text"], flags=re.DOTALL)
        pings = bool(re.search(r"(?<!\w)@[A-Za-z]\w{3}|href=.tg:", outside_code))
        return {"text": text, "sent": given["text"], "buttons": buttons, "pings": pings}

    def _add(self, given, content):
        chat, thread = given["chat_id"], given.get("message_thread_id")
        if thread and thread not in self.topics[chat]:
            raise Refusal("Bad Request: message thread not found")
        number = next(self.numbers)
        self.chats[chat].append({"id": str(number), "thread": thread or "", **content})
        return {"message_id": number, "date": 1, "chat": {"id": int(chat), "type": "private"}}


class Telegram(StandIn):
    """The test's side. With a `network`, the stand-in runs inside it."""

    name = "telegram"
    secrets = (TOKEN,)

    def __init__(self, network=None):
        command = [*(network.enter if network else []), sys.executable, "-m", "support.telegram"]
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=-1)
        self.port = int(self.process.stdout.readline())
        self.settings = {"token": TOKEN, "apiUrl": f"http://127.0.0.1:{self.port}"}
        self.wrong_settings = self.settings | {"token": "4242:a-token-that-was-revoked"}
        self.numbers = itertools.count(1)
        self._connect = network.connect if network else _connect

    def close(self):
        self.process.kill()
        self.process.communicate()

    def call(self, method, **body):
        with contextlib.closing(self._connect(self.port)) as connection:
            connection.request("POST", f"/bot{TOKEN}/{method}", json.dumps(body))
            return json.load(connection.getresponse())

    def new_person(self, topics=True):
        return str(2 * next(self.numbers) + topics)

    def new_group(self, topics=True):
        return f"-{self.new_person(topics)}"

    def restore(self, chats):
        """Shows what an earlier stand-in showed."""
        self.numbers = itertools.count(500)
        self.call("testRestore", chats=chats)

    def message(self, person, place, **content):
        """An update that is not pushed yet."""
        number, chat = next(self.numbers), int(place.chat)
        message = {"message_id": number, "date": int(time.time()), "from": _user(person)}
        message["chat"] = {"id": chat, "type": "private" if chat > 0 else "supergroup"}
        if place.thread:
            created = {"from": BOT, "forum_topic_created": {"name": "a", "icon_color": 0}}
            message["reply_to_message"] = message | created | {"message_id": int(place.thread)}
            message |= {"message_thread_id": int(place.thread), "is_topic_message": True}
        return {"update_id": number, "message": message | content}

    def push(self, *updates, files=None):
        files = {name: base64.b64encode(data).decode() for name, data in (files or {}).items()}
        self.call("testUpdates", updates=[u | {"sent": False} for u in updates], files=files)

    def say(self, person, place, text, mention=False, files=None, reply_to=None):
        first, space, rest = text.partition(" ")
        if mention:
            text = f"{first}@roost_bot{space}{rest}" if text[:1] == "/" else f"@roost_bot {text}"
        contents = [_file(name, data) for name, data in (files or {}).items()] or [{}]
        contents[0] |= {"caption" if files else "text": text}
        if reply_to:
            place = Place(place.chat, reply_to["thread"])
            earlier = {"message_id": int(reply_to["id"]), "from": BOT, "text": reply_to["text"]}
            contents[0]["reply_to_message"] = self.message(person, place)["message"] | earlier
        album = {"media_group_id": str(next(self.numbers))} if contents[1:] else {}
        updates = [self.message(person, place, **content, **album) for content in contents]
        self.push(*updates, files=files)
        return Sent(place.thread, updates)

    def say_unreadable(self, person, place):
        voice = {"file_id": "v", "file_unique_id": "v", "duration": 1}
        self.push(update := self.message(person, place, voice=voice))
        return Sent(place.thread, [update])

    def press(self, person, chat, message, label):
        update = self.message(person, Place(chat, message["thread"]), message_id=int(message["id"]))
        query = {"id": "q", "from": _user(person), "chat_instance": "c"}
        query |= {"message": update.pop("message") | {"from": BOT}}
        update["callback_query"] = query | {"data": message["buttons"][label]}
        self.push(update)
        return Sent(message["thread"], [update])

    def repeat(self, sent):
        self.push(*sent.delivery)

    def state(self, chat=""):
        return self.call("testState", chat=chat)

    def shown(self, chat):
        messages = self.state(chat)["messages"]
        return [m | {"file": m["file"].encode("latin-1")} if "file" in m else m for m in messages]

    def unacknowledged(self):
        return self.state()["unconfirmed"]

    def fail(self, code, chat, holding="", times=-1):
        fault = {"code": code, "chat": chat, "holding": holding, "times": times}
        self.call("testFaults", faults=[fault])

    def rate_limit(self, chat, holding):
        self.fail(429, chat, holding, times=1)

    def break_chat(self, chat):
        self.fail(502, chat)

    def mend(self):
        self.call("testFaults", faults=[])

    def refusals(self, chat):
        return [one["description"] for one in self.state()["refused"] if one["chat"] == chat]

    def go_deaf(self):
        self.call("testDeaf")

    def violations(self):
        return [one for one in self.state()["refused"] if "in a minute" in one["description"]]


def _user(person):
    return {"id": int(person), "is_bot": False, "first_name": "Pat"}


def _file(name, data):
    file = {"file_id": name, "file_unique_id": name, "file_size": len(data)}
    if name.endswith(".png"):
        small = {"file_id": "small", "file_unique_id": "small", "width": 9, "height": 9}
        return {"photo": [small, file | {"width": 900, "height": 900}]}
    return {"document": file | {"file_name": name}}


def _connect(port):
    return http.client.HTTPConnection("127.0.0.1", port)


def _serve():
    from aiohttp import web

    api, app = BotApi(), web.Application(client_max_size=50 * 2**20)
    app.router.add_post("/bot{token}/{method}", api.answer)
    app.router.add_get(f"/file/bot{TOKEN}/{{name}}", api.download)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None)


if __name__ == "__main__":
    _serve()
