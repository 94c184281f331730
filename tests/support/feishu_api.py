"""The server's side of the stand-in for Feishu's Open API. It has the routes that Roost calls.

It refuses a wrong or old token, a missing scope, calls beyond a rate, and messages beyond Feishu's
limits on size and age.
"""

import itertools
import json
import time
from collections import defaultdict

from aiohttp import web

from roost.features.feishu.kind import PERMISSIONS
from support.feishu_cards import Reading, Refusal
from support.feishu_connection import Connections

APP_ID, APP_SECRET = "cli_a1b2c3d4e5f60718", "standInSecretOfTheFeishuApp00001"
BOT = "ou_bot"
HOUR = 3600
STREAM_SECONDS = 600
MAX_CARD_REQUEST_BYTES = 30_000
# For each, any one scope will do.
SEND = ("im:message", "im:message:send_as_bot")
READ = ("im:message", "im:message:readonly")
UPLOAD = ("im:resource", "im:resource:upload")
MANAGE = ("application:application:self_manage",)
CHAT = web.RequestKey("chat", str)
UPGRADE = {"title": None, "elements": [[{"tag": "text", "text": "Upgrade to the latest version"}]]}


class Tenant:
    """Holds a company whose app was set up as `roost init` says. A test may change the app."""

    def __init__(self):
        self.scopes = set(PERMISSIONS["scopes"]["tenant"])
        self.events, self.callbacks = ["im.message.receive_v1"], ["card.action.trigger"]
        self.callback_type, self.has_bot = "websocket", True
        self.url = self.elsewhere = ""
        self.redirects, self.later = False, 0
        # Feishu documents five a second. A burst is tolerated, so that the shared suite is quick.
        self.burst = 20
        self.numbers = itertools.count(1000)
        self.people, self.groups, self.without_threads = set(), set(), set()
        self.messages, self.files, self.tokens = {}, {}, {}
        self.refused, self.violations, self.broken = defaultdict(list), [], set()
        self.faults, self.connections = [], Connections(self.violations)
        self._uuids, self._allowances = {}, {}

    def app(self):
        app = web.Application(client_max_size=40 * 2**20, middlewares=[self._watch])
        app.router.add_get("/ws/v2", self.connections.serve)
        app.router.add_post("/callback/ws/endpoint", self._endpoint)
        app.router.add_post("/open-apis/auth/v3/tenant_access_token/internal", self._give_token)
        message, application = "im/v1/messages/{message}", f"application/v6/applications/{APP_ID}"
        for method, path, scopes, handler in (
            ("GET", "bot/v3/info", (), self._bot),
            ("GET", "application/v6/scopes", (), self._scopes),
            ("GET", application, MANAGE, self._application),
            ("GET", f"{application}/app_versions/oav_1", MANAGE, self._version),
            ("GET", "contact/v3/users/{user}", ("contact:contact.base:readonly",), self._user),
            ("POST", "im/v1/messages", SEND, self._create),
            ("POST", f"{message}/reply", SEND, self._reply),
            ("PATCH", message, SEND, self._replace),
            ("GET", message, READ, self._get),
            ("GET", "im/v1/messages", READ, self._list),
            ("GET", message + "/resources/{key}", READ, self._resource),
            ("POST", "im/v1/{kind:images|files}", UPLOAD, self._upload),
        ):
            app.router.add_route(method, f"/open-apis/{path}", self._guarded(handler, scopes))
        return app

    def now(self):
        return time.monotonic() + self.later

    def add_file(self, kind, name, data):
        key = f"{'img' if kind == 'image' else 'file'}_v3_{next(self.numbers)}"
        self.files[key] = kind, name, data
        return key

    def add_message(self, chat, sender, kind, content, under=None, in_thread=False, mentions=()):
        """Keeps a message. `chat` is a group's id, or the person's for a direct chat."""
        message = {"message_id": f"om_{next(self.numbers):032}", "chat": chat, "sender": sender}
        message |= {"kind": kind, "content": content, "mentions": mentions, "at": self.now()}
        if under:
            root = under.get("root_id", under["message_id"])
            message |= {"root_id": root, "parent_id": under["message_id"]}
            if in_thread or "thread_id" in under:
                thread = self.messages[root].setdefault("thread_id", f"omt_{root[3:]}")
                message |= {"parent_id": root, "thread_id": thread}
        self.messages[message["message_id"]] = message
        return message

    def chat_id(self, chat):
        return chat if chat in self.groups else f"oc_with_{chat}"

    def ids(self, message):
        names = ("message_id", "root_id", "parent_id", "thread_id", "upper_message_id")
        ids = {name: message[name] for name in names if name in message}
        return ids | {"chat_id": self.chat_id(message["chat"])}

    @web.middleware
    async def _watch(self, request, handler):
        if f"http://{request.host}" == self.elsewhere:
            self.violations.append(f"A request went to another host: {request.path}")
        elif self.redirects:
            raise web.HTTPTemporaryRedirect(self.elsewhere + request.path_qs)
        try:
            return await handler(request)
        except Refusal as refusal:
            self.refused[request.get(CHAT)].append(str(refusal))
            if refusal.status == 502:
                return web.Response(status=502, text="<html>Bad Gateway</html>")
            headers = {"x-ogw-ratelimit-reset": str(refusal.reset)} if refusal.reset else {}
            body = {"code": refusal.code, "msg": refusal.words}
            return web.json_response(body, status=refusal.status, headers=headers)

    def _guarded(self, handler, scopes):
        async def answer(request):
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if self.tokens.get(token, 0) < self.now():
                raise Refusal(99991663, f"Invalid access token for authorization: {token}")
            if scopes:
                self._need(*scopes)
            if not self._allows((handler, "second"), 50, 50):
                raise Refusal(99991400, "request trigger frequency limit", 429, reset=1)
            if not self._allows((handler, "minute"), 1000 / 60, 1000):
                raise Refusal(99991400, "request trigger frequency limit", 429, reset=60)
            data = await handler(request)
            return _success(data=data) if isinstance(data, dict) else data

        return answer

    def _need(self, *scopes):
        if not self.scopes & set(scopes):
            words = f"Access denied. One of the following scopes is required: [{', '.join(scopes)}]"
            raise Refusal(99991672, words)

    def _allows(self, name, per_second, burst):
        left, at = self._allowances.get(name, (burst, self.now()))
        left = min(burst, left + (self.now() - at) * per_second)
        self._allowances[name] = left - (left >= 1), self.now()
        return left >= 1

    async def _endpoint(self, request):
        if await _json(request) != {"AppID": APP_ID, "AppSecret": APP_SECRET}:
            raise Refusal(1000040345, "app_id or app_secret is invalid", 200)
        return _success(data=self.connections.endpoint(self.url))

    async def _give_token(self, request):
        if await _json(request) != {"app_id": APP_ID, "app_secret": APP_SECRET}:
            raise Refusal(10014, "app secret invalid", 200)
        if max(self.tokens.values(), default=0) < self.now() + HOUR / 2:
            self.tokens[f"t-stand-in-{next(self.numbers)}"] = self.now() + 2 * HOUR
        token = max(self.tokens, key=self.tokens.get)
        return _success(tenant_access_token=token, expire=int(self.tokens[token] - self.now()))

    async def _bot(self, request):
        if not self.has_bot:
            raise Refusal(11205, "app do not have bot", 200)
        return _success(bot={"open_id": BOT, "app_name": "Roost", "activate_status": 2})

    async def _scopes(self, request):
        granted = {"grant_status": 1, "scope_type": "tenant"}
        return {"scopes": [granted | {"scope_name": name} for name in self.scopes]}

    async def _application(self, request):
        _require(request.query.get("lang") in ("zh_cn", "en_us", "ja_jp"), "lang")
        info = {"callback_type": self.callback_type, "subscribed_callbacks": self.callbacks}
        return {"app": {"online_version_id": "oav_1", "callback_info": info}}

    async def _version(self, request):
        _require(request.query.get("lang") in ("zh_cn", "en_us", "ja_jp"), "lang")
        return {"app_version": {"event_infos": [{"event_type": one} for one in self.events]}}

    async def _user(self, request):
        has_name = "contact:user.base:readonly" in self.scopes
        return {
            "user": {"open_id": request.match_info["user"]} | ({"name": "李雷"} if has_name else {})
        }

    async def _create(self, request):
        body, kind = await _json(request), request.query.get("receive_id_type")
        request[CHAT] = chat = body["receive_id"]
        _require(
            chat in {"open_id": self.people, "chat_id": self.groups}.get(kind, ()), "receive_id"
        )
        return await self._post(request, body, chat)

    async def _reply(self, request):
        body, under = await _json(request), self._message(request)
        if body.get("reply_in_thread") and under["chat"] in self.without_threads:
            raise Refusal(230071, "The group does not support reply in thread.")
        return await self._post(request, body, under["chat"], under)

    async def _post(self, request, body, chat, under=None):
        kind, content, uuid = body["msg_type"], json.loads(body["content"]), body.get("uuid")
        _require(uuid is None or 0 < len(uuid) <= 50, "uuid")
        self._check_chat(chat, chat)
        for fault in self.faults:
            if fault[0] == chat and fault[1] in body["content"]:
                self.faults.remove(fault)
                raise fault[2]
        if (earlier := self._uuids.get(uuid)) and self.now() < earlier["at"] + HOUR:
            return self.ids(earlier)
        if kind == "interactive":
            reading = await _read_card(request, content)
        else:
            reading, key = None, content.get(f"{kind}_key")
            _require(key in self.files and self.files[key][0] == kind, "content")
        message = self.add_message(chat, BOT, kind, content, under, body.get("reply_in_thread"))
        message["reading"] = reading
        if uuid:
            self._uuids[uuid] = message
        return self.ids(message)

    async def _replace(self, request):
        message, card = self._message(request), json.loads((await _json(request))["content"])
        self._check_chat(message["chat"], message["message_id"])
        _require(message["kind"] == "interactive" and message["sender"] == BOT, "message_id")
        age, config = self.now() - message["at"], message["content"].get("config", {})
        if age > 14 * 24 * HOUR:
            raise Refusal(230031, "Message can only be updated within fourteen days.")
        if config.get("streaming_mode") and age > STREAM_SECONDS:
            raise Refusal(300309, "streaming mode is closed")
        message |= {"reading": await _read_card(request, card), "content": card}
        return {}

    def _check_chat(self, chat, limited):
        if chat in self.broken:
            raise Refusal(502, "Bad Gateway", 502)
        if not self._allows(limited, 5, self.burst):
            raise Refusal(230020, "This operation triggers the frequency limit.")

    def _message(self, request, may_be_recalled=False):
        _require(message := self.messages.get(request.match_info["message"]), "message_id")
        request[CHAT] = message["chat"]
        if message.get("deleted") and not may_be_recalled:
            raise Refusal(230011, "The message was withdrawn.")
        return message

    async def _get(self, request):
        message = self._message(request, may_be_recalled=True)
        inside = (
            m for m in self.messages.values() if m.get("upper_message_id") == message["message_id"]
        )
        return {"items": [self._item(request, one) for one in (message, *inside)]}

    async def _list(self, request):
        query = request.query
        _require(query["container_id_type"] == "thread" and query["container_id"], "container_id")
        _require(1 <= int(query["page_size"]) <= 50, "page_size")
        found = [m for m in self.messages.values() if m.get("thread_id") == query["container_id"]]
        if found and found[0]["chat"] in self.groups:
            self._need("im:message.group_msg")
        found = found[:: -1 if query.get("sort_type") == "ByCreateTimeDesc" else 1]
        return {"items": [self._item(request, one) for one in found[: int(query["page_size"])]]}

    def _item(self, request, message):
        content, is_whole = message["content"], request.query.get("card_msg_content_type")
        if message["kind"] == "interactive" and is_whole != "user_card_content":
            content = UPGRADE
        is_recalled = message.get("deleted", False)
        return self.ids(message) | {
            "msg_type": message["kind"],
            "deleted": is_recalled,
            "sender": {"id": APP_ID if message["sender"] == BOT else message["sender"]},
            "body": {
                "content": "This message was recalled" if is_recalled else json.dumps(content)
            },
            "mentions": [one | {"id": one["id"]["open_id"]} for one in message["mentions"]],
        }

    async def _resource(self, request):
        message, key = self._message(request), request.match_info["key"]
        if key not in self.files or f'"{key}"' not in json.dumps(message["content"]):
            raise Refusal(234003, "File not in message.")
        kind, _, data = self.files[key]
        _require(request.query.get("type") == kind, "type")
        return web.Response(body=data)

    async def _upload(self, request):
        form, kind = await request.post(), request.match_info["kind"][:-1]
        with form[kind].file as file:
            data = file.read()
        _require(form.get(f"{kind}_type") == {"image": "message", "file": "stream"}[kind], "type")
        _require(kind == "image" or form.get("file_name"), "file_name")
        if not data:
            raise Refusal(234010, "File's size can't be 0.")
        if len(data) > {"image": 10, "file": 30}[kind] * 2**20:
            raise Refusal(234006, "The file size exceed the max value.")
        if kind == "image" and not data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")):
            raise Refusal(234011, "Can't regonnize the image format.")
        return {f"{kind}_key": self.add_file(kind, form.get("file_name", ""), data)}


def _success(**fields):
    return web.json_response({"code": 0, "msg": "ok", **fields})


def _require(is_right, name):
    if not is_right:
        raise Refusal(230001, f"Your request contains an invalid request parameter: {name}")


async def _json(request):
    _require(request.content_type == "application/json", "Content-Type")
    return await request.json()


async def _read_card(request, card):
    if len(await request.read()) > MAX_CARD_REQUEST_BYTES:
        raise Refusal(230025, "The length of the message content reaches its limit.")
    return Reading(card)
