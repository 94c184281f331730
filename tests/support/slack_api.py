"""The server's side of the stand-in for Slack: the Web API, files and Socket Mode.

It refuses a wrong token, a missing scope, calls beyond a method's rate, and blocks beyond Slack's
limits. It sends an envelope to any one connection, and again if three seconds bring no
acknowledgement. It has only the methods that Roost calls.
"""

import asyncio
import copy
import itertools
import json
import math
import time
from collections import defaultdict

from aiohttp import WSMsgType, web

from roost.features.slack.manifest import MANIFEST
from support.slack_blocks import Reading, Refusal

BOT_TOKEN = "xoxb-4242-stand-in-token-of-the-bot"
APP_TOKEN = "xapp-1-A4242-stand-in-token-of-the-app"
CONFIG_TOKEN = "xoxe.xoxp-1-stand-in-configuration-token"
BOT = "U0BOT"
ACKNOWLEDGE_SECONDS = 3
MAX_CONNECTIONS = 10
# For each method: its token, its scope, its calls in a minute, and the burst that is tolerated.
METHODS = {
    "apps.connections.open": (APP_TOKEN, None, 1, 30),
    "apps.manifest.export": (CONFIG_TOKEN, None, 50, 100),
    "auth.test": (BOT_TOKEN, None, 600, 600),
    "bots.info": (BOT_TOKEN, "users:read", 50, 100),
    "chat.delete": (BOT_TOKEN, "chat:write", 50, 100),
    "chat.postMessage": (BOT_TOKEN, "chat:write", 60, 30),
    "chat.update": (BOT_TOKEN, "chat:write", 50, 100),
    "conversations.history": (BOT_TOKEN, None, 50, 100),
    "conversations.open": (BOT_TOKEN, "im:write", 50, 100),
    "conversations.replies": (BOT_TOKEN, None, 50, 100),
    "files.completeUploadExternal": (BOT_TOKEN, "files:write", 100, 200),
    "files.getUploadURLExternal": (BOT_TOKEN, "files:write", 100, 200),
    "files.info": (BOT_TOKEN, "files:read", 100, 200),
    "users.info": (BOT_TOKEN, "users:read", 100, 200),
}
# By the first letter of a channel's id: its type, its event and the scope that reads it.
KINDS = {
    "C": ("channel", "message.channels", "channels:history"),
    "D": ("im", "message.im", "im:history"),
}


def direct_channel(person):
    return f"D{person[1:]}"


class Workspace:
    """Holds a workspace whose app was made from Roost's manifest. A test may change the app."""

    def __init__(self):
        self.manifest = copy.deepcopy(MANIFEST)
        self.scopes = self.manifest["oauth_config"]["scopes"]["bot"]
        self.subscriptions = self.manifest["settings"]["event_subscriptions"]["bot_events"]
        self.url = self.elsewhere = ""
        self.numbers = itertools.count(1000)
        self.people, self.channels, self.files = set(), {}, {}
        self.refused, self.violations = defaultdict(list), []
        self.broken, self.faults, self.held = set(), [], {}
        self.sockets, self.deaf, self.tickets = [], set(), set()
        self.waiting, self.unacknowledged, self.replies = [], {}, []
        self.locked, self.loses_events = set(), False
        self._allowances = {}

    def app(self):
        app = web.Application(client_max_size=50 * 2**20, middlewares=[self._watch_tokens])
        app.router.add_route("*", "/api/{method}", self._answer)
        app.router.add_get("/link", self._link)
        app.router.add_post("/upload/{file}", self._take_file)
        app.router.add_get("/files-pri/{file}", self._give_file)
        return app

    def stamp(self, age=0):
        return f"{int(time.time()) - age}.{next(self.numbers):06}"

    def add_message(self, channel, thread, age=0, **message):
        """Keeps a message and reports it. Under a message that is gone, it goes to the channel."""
        message |= {"type": "message", "ts": self.stamp(age)}
        if root := self.channels[channel].get(thread):
            message |= {"thread_ts": root.get("thread_ts", thread), "parent_user_id": root["user"]}
        self.channels[channel][message["ts"]] = message
        return message, self._report(channel, message)

    def add_file(self, name, data, **more):
        file = {"id": f"F{next(self.numbers)}", "name": name, "size": len(data)}
        file["url_private_download"] = f"{self.url}/files-pri/{file['id']}"
        self.files[file["id"]] = file | more, data
        return file | more

    def deliver(self, kind, payload, attempt=0, is_counted=True):
        envelope = {"type": kind, "payload": payload, "envelope_id": f"E{next(self.numbers)}"}
        envelope |= {"retry_attempt": attempt, "accepts_response_payload": kind != "events_api"}
        self.waiting.append((envelope, is_counted))
        self._send_waiting()

    def _report(self, channel, message):
        """Sends a message's events, also for the bot's own. Gives them."""
        kind, subscription, scope = KINDS[channel[0]]
        event, events = message | {"channel": channel, "event_ts": message["ts"]}, []
        if subscription in self.subscriptions and scope in self.scopes:
            events.append(event | {"channel_type": kind})
        is_mention = f"<@{BOT}>" in message.get("text", "") and kind != "im"
        if is_mention and "app_mention" in self.subscriptions:
            left_out = ("subtype", "parent_user_id")
            mention = {name: value for name, value in event.items() if name not in left_out}
            events.append(mention | {"type": "app_mention"})
        payloads = [
            {"type": "event_callback", "event_id": f"Ev{next(self.numbers)}", "event": one}
            for one in events
        ]
        for payload in [] if self.loses_events else payloads:  # As after its last retry.
            self.deliver("events_api", payload, is_counted=message.get("user") not in (BOT, None))
        return payloads

    def _send_waiting(self):
        while self.sockets and self.waiting:
            envelope, is_counted = self.waiting.pop(0)
            name = envelope["envelope_id"]
            socket, outgoing = self.sockets[int(name[1:]) % len(self.sockets)]
            self.unacknowledged[name] = envelope, is_counted, socket
            asyncio.get_running_loop().call_later(ACKNOWLEDGE_SECONDS, self._time_out, name)
            if socket not in self.deaf:
                outgoing.put_nowait(envelope)

    def _time_out(self, name):
        if name in self.unacknowledged:
            envelope, _, socket = self.unacknowledged[name]
            if socket not in self.deaf:
                self.violations.append(f"No acknowledgement in three seconds: {envelope}")
            self._retry(name)

    def _retry(self, name):
        envelope, is_counted, _ = self.unacknowledged.pop(name)
        attempt = envelope["retry_attempt"] + 1
        self.deliver(envelope["type"], envelope["payload"], attempt, is_counted)

    async def _link(self, request):
        if request.query.get("ticket") not in self.tickets:
            raise web.HTTPUnauthorized
        self.tickets.remove(request.query["ticket"])
        socket, outgoing = web.WebSocketResponse(autoping=False), asyncio.Queue()
        await socket.prepare(request)
        if len(self.sockets) >= MAX_CONNECTIONS:
            await socket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            return socket

        async def write():
            while True:
                await socket.send_json(await outgoing.get())

        self.sockets.append((socket, outgoing))
        outgoing.put_nowait({"type": "hello", "num_connections": len(self.sockets)})
        self._send_waiting()
        writer = asyncio.create_task(write())
        try:
            async for message in socket:
                if message.type == WSMsgType.PING and socket not in self.deaf:
                    await socket.pong(message.data)
                elif message.type == WSMsgType.TEXT:
                    answer = message.json()
                    self.unacknowledged.pop(answer["envelope_id"], None)
                    self.replies += [answer["payload"]] if "payload" in answer else []
        finally:
            self.sockets.remove((socket, outgoing))
            for name in [name for name, sent in self.unacknowledged.items() if sent[2] is socket]:
                self._retry(name)
            writer.cancel()
            await asyncio.gather(writer, return_exceptions=True)
        return socket

    @web.middleware
    async def _watch_tokens(self, request, handler):
        sent = f"{request.url} {list(request.headers.values())}"
        if request.url.port == int(self.elsewhere.rpartition(":")[2]):
            if BOT_TOKEN in sent or APP_TOKEN in sent:
                self.violations.append("A token was sent to another host")
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        if BOT_TOKEN in str(request.url) or APP_TOKEN in str(request.url):
            self.violations.append("A token was sent in an address")
        return await handler(request)

    async def _answer(self, request):
        method = request.match_info["method"]
        is_json = request.content_type == "application/json" and request.can_read_body
        given = dict(request.query) | dict(await (request.json() if is_json else request.post()))
        channel = given.get("channel") or given.get("channel_id")
        headers = {"x-oauth-scopes": ",".join(self.scopes)}
        try:
            self._admit(method, request.headers.get("Authorization", "").removeprefix("Bearer "))
            if channel and channel not in self.channels:
                raise Refusal("channel_not_found")
            self._fail(method, channel, given)
            self._spend(method, channel if method == "chat.postMessage" else None)
            result = getattr(self, method.replace(".", "_"))(given)
            return web.json_response({"ok": True, **result}, headers=headers)
        except Refusal as refusal:
            self.refused[channel].append(refusal.body["error"])
            if refusal.status == 502:
                return web.Response(status=502, text="<h1>Bad Gateway", content_type="text/html")
            return web.json_response(refusal.body, status=refusal.status, headers=refusal.headers)

    def _admit(self, method, token):
        if method not in METHODS:
            raise Refusal("unknown_method")
        if token not in (BOT_TOKEN, APP_TOKEN, CONFIG_TOKEN):
            raise Refusal("invalid_auth" if token else "not_authed")
        if token != METHODS[method][0]:
            raise Refusal("not_allowed_token_type")
        self._need_scope(METHODS[method][1])

    def _need_scope(self, scope):
        if scope and scope not in self.scopes:
            raise Refusal("missing_scope", needed=scope, provided=",".join(self.scopes))

    def _fail(self, method, channel, given):
        if channel in self.broken:
            raise Refusal("bad_gateway", 502)
        if time.monotonic() < self.held.get((method, channel), 0):
            raise Refusal("too_early", 429, retry_after=1)
        for fault in self.faults:
            if fault[:2] == (method, channel) and fault[2] in json.dumps(given, ensure_ascii=False):
                self.faults.remove(fault)
                if seconds := fault[3].headers.get("Retry-After"):
                    self.held[method, channel] = time.monotonic() + int(seconds)
                raise fault[3]

    def _spend(self, method, channel):
        now, (*_, per_minute, burst) = time.monotonic(), METHODS[method]
        left, then = self._allowances.get((method, channel), (burst, now))
        left = min(burst, left + (now - then) * per_minute / 60)
        if left < 1:
            raise Refusal("ratelimited", 429, retry_after=math.ceil((1 - left) * 60 / per_minute))
        self._allowances[method, channel] = left - 1, now

    def auth_test(self, given):
        return {"user": "roost", "user_id": BOT, "bot_id": "B0BOT", "team_id": "T1"}

    def bots_info(self, given):
        return {"bot": {"id": given["bot"], "app_id": "A4242"}}

    def apps_manifest_export(self, given):
        if given["app_id"] != "A4242":
            raise Refusal("app_not_found")
        return {"manifest": self.manifest}

    def apps_connections_open(self, given):
        self.tickets.add(ticket := str(next(self.numbers)))
        return {"url": f"{self.url.replace('http', 'ws')}/link?ticket={ticket}"}

    def users_info(self, given):
        if given["user"] not in self.people:
            raise Refusal("user_not_found")
        return {"user": {"id": given["user"], "name": "pat", "real_name": "Pat"}}

    def conversations_open(self, given):
        if given["users"] not in self.people:
            raise Refusal("user_not_found")
        return {"channel": {"id": direct_channel(given["users"])}}

    def conversations_history(self, given):
        self._need_scope(KINDS[given["channel"][0]][2])
        messages = self.channels[given["channel"]].values()
        latest = {one["thread_ts"]: one["ts"] for one in messages if "thread_ts" in one}
        found = [dict(one) for one in reversed(messages) if "thread_ts" not in one]
        for one in found:
            if one["ts"] in latest:
                one |= {"thread_ts": one["ts"], "latest_reply": latest[one["ts"]]}
        return {"messages": found[: min(int(given.get("limit", 100)), 999)]}

    def conversations_replies(self, given):
        self._need_scope(KINDS[given["channel"][0]][2])
        messages, thread = self.channels[given["channel"]], given["ts"]
        if thread not in messages:
            raise Refusal("thread_not_found")
        replies = [one for one in messages.values() if one.get("thread_ts") == thread]
        oldest, latest = given.get("oldest", "0"), given.get("latest", "9")
        within = [one for one in replies if oldest < one["ts"] < latest]
        first = messages[thread] | ({"thread_ts": thread} if replies else {})
        return {"messages": [first, *within][: int(given.get("limit", 1000))]}

    def chat_postMessage(self, given):
        content = _content(given, parse=given.get("parse", "none"))
        if given.get("unfurl_links") is not False or given.get("unfurl_media") is not False:
            self.violations.append("Slack was left to fetch a message's links")
        message, _ = self._add_own(given["channel"], given.get("thread_ts"), **content)
        return {"channel": given["channel"], "ts": message["ts"]}

    def chat_update(self, given):
        message = self._own(given, "cant_update_message")
        if len(given.get("text", "").encode()) > 4000:
            raise Refusal("msg_too_long")
        message |= _content(given, parse=given.get("parse", "client"))
        change = {"subtype": "message_changed", "message": dict(message), "hidden": True}
        self._report(given["channel"], change | {"type": "message", "ts": self.stamp()})
        return {"channel": given["channel"], "ts": given["ts"]}

    def chat_delete(self, given):
        del self.channels[given["channel"]][self._own(given, "cant_delete_message")["ts"]]
        change = {"subtype": "message_deleted", "deleted_ts": given["ts"], "hidden": True}
        self._report(given["channel"], change | {"type": "message", "ts": self.stamp()})
        return {}

    def files_getUploadURLExternal(self, given):
        if not int(given["length"]):
            raise Refusal("missing_argument")
        file = self.add_file(given["filename"], b"", size=int(given["length"]))
        return {"file_id": file["id"], "upload_url": f"{self.url}/upload/{file['id']}"}

    def files_completeUploadExternal(self, given):
        files = [self.files[one["id"]] for one in json.loads(given["files"])]
        if any(len(data) != file["size"] for file, data in files):
            raise Refusal("file_not_found")
        shared = {"subtype": "file_share", "text": "", "files": [file for file, _ in files]}
        self._add_own(given["channel_id"], given.get("thread_ts"), **shared)
        return {"files": shared["files"]}

    def files_info(self, given):
        if given["file"] not in self.files:
            raise Refusal("file_not_found")
        return {"file": self.files[given["file"]][0]}

    async def _take_file(self, request):
        name = request.match_info["file"]
        self.files[name] = self.files[name][0], await request.read()
        return web.Response(text="OK")

    async def _give_file(self, request):
        file, data = self.files[request.match_info["file"]]
        if file.get("moved"):
            raise web.HTTPFound(self.elsewhere)
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return web.Response(body=data, content_type=file.get("mimetype"))

    def _add_own(self, channel, thread, **content):
        if thread in self.locked:
            raise Refusal("restricted_action_thread_locked")
        return self.add_message(channel, thread, user=BOT, bot_id="B0BOT", **content)

    def _own(self, given, error):
        message = self.channels[given["channel"]].get(given["ts"])
        if message is None or message["user"] != BOT:
            raise Refusal(error if message else "message_not_found")
        return message


def _content(given, parse):
    text, blocks = given.get("text", ""), given.get("blocks", [])
    if not (text or blocks):
        raise Refusal("no_text")
    reading = Reading(blocks, text, links_names=parse != "none" or given.get("link_names"))
    shown = {"text": reading.text, "buttons": reading.buttons, "pings": reading.pings}
    return {"text": text, "blocks": blocks, "shown": shown}
