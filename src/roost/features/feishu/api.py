"""Calls Feishu's Open API, and turns its failures into the core's."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import ClientError, ClientResponse, ClientTimeout, FormData

from roost.core.base import Json
from roost.features.channels.channel import BadCredentials, Refused, Unreachable, Upload
from roost.features.feishu.settings import LARK_URL, Feishu
from roost.network.errors import reason
from roost.network.sessions import Session, open_session, read_up_to

TIMEOUT = ClientTimeout(total=600, connect=15, sock_read=30)
# Feishu gives a new token only in the last half hour of the old one.
RENEW_SECONDS = 600
LIMITED = (99991400, 230020)
PASSING = (1, 1000040343, 230049, 232096, 234019)
STALE_TOKEN = 99991663
APP_DISABLED = (99991662, 99991673)
TOO_MANY_CONNECTIONS = 1000040350
TOO_MANY = "The app has too many connections. Stop the other programs that use it."
Answer = TypeVar("Answer")


class FeishuRefused(Refused):
    """Holds the code of Feishu's error."""

    def __init__(self, code: int, words: str) -> None:
        super().__init__(f"{words} (code {code})")
        self.code = code


def route(template: str, *ids: str) -> str:
    return template.format(*(quote(one, safe="") for one in ids))


def as_json(value: object) -> str:
    """Writes JSON at its shortest, since Feishu limits a message by the bytes of its request."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class Api:
    def __init__(self, settings: Feishu) -> None:
        self._settings = settings
        self._token, self._renew_at = "", 0.0
        self._renewing = asyncio.Lock()

    @cached_property
    def http(self) -> Session:
        return open_session(timeout=TIMEOUT)

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        """Calls a route under /open-apis once, as the app, and gives the answer's `data`."""
        answer = await self._as_app(partial(self._ask, method, f"open-apis/{path}", body, query))
        return answer.get("data") or answer

    async def upload(self, path: str, field: str, file: Upload, **fields: str) -> Json:
        async def post(token: str) -> Json:
            form = FormData(fields)
            form.add_field(field, file.data, filename=field)
            async with self._request("POST", f"open-apis/{path}", token, data=form) as response:
                return await self._answer(response)

        return dict((await self._as_app(post))["data"])

    async def download(self, path: str, max_bytes: int, **query: str) -> bytes:
        async def get(token: str) -> bytes:
            async with self._request("GET", f"open-apis/{path}", token, params=query) as response:
                if response.status != 200:
                    raise self._failure(response, await _body(response))
                return await read_up_to(response, max_bytes)

        return await self._as_app(get)

    async def endpoint(self) -> Json:
        """Gives the `URL` of a new long connection, and its `ClientConfig`."""
        body = {"AppID": self._settings.app_id, "AppSecret": self._settings.app_secret}
        return dict((await self._sign_in("callback/ws/endpoint", body))["data"])

    async def close(self) -> None:
        await self.http.close()

    async def _as_app(self, ask: Callable[[str], Awaitable[Answer]]) -> Answer:
        """Asks with the app's token, and once more if Feishu has ended that token early."""
        token = await self._current_token()
        with reaching_feishu():
            try:
                return await ask(token)
            except _StaleToken:
                return await ask(await self._current_token(stale=token))

    async def _current_token(self, stale: str = "") -> str:
        async with self._renewing:
            if self._token == stale or time.time() > self._renew_at:
                body = {"app_id": self._settings.app_id, "app_secret": self._settings.app_secret}
                answer = await self._sign_in("open-apis/auth/v3/tenant_access_token/internal", body)
                self._token = answer["tenant_access_token"]
                self._renew_at = time.time() + answer["expire"] - RENEW_SECONDS
            return self._token

    async def _sign_in(self, path: str, body: Json) -> Json:
        try:
            with reaching_feishu():
                return await self._ask("POST", path, body, {}, "")
        except FeishuRefused as refusal:
            raise BadCredentials(
                f"Feishu does not accept `channels.feishu.appId` and `appSecret`: {refusal}. "
                "Copy both from the app's Credentials & Basic Info. "
                f"An app of Lark needs `apiUrl: {LARK_URL}`."
            ) from None

    async def _ask(
        self, method: str, path: str, body: Json | None, query: Json, token: str
    ) -> Json:
        data = None if body is None else as_json(body).encode(errors="replace")
        async with self._request(method, path, token, data=data, params=query) as response:
            return await self._answer(response)

    def _request(self, method: str, path: str, token: str, **options: Any) -> Any:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if isinstance(options.get("data"), bytes):
            headers["Content-Type"] = "application/json; charset=utf-8"
        url = f"{self._settings.api_url}/{path}"
        # A redirect would take the secret, which is in a body, to any host.
        return self.http.request(method, url, headers=headers, allow_redirects=False, **options)

    async def _answer(self, response: ClientResponse) -> Json:
        body = await _body(response)
        if body.get("code") != 0:  # An error can come with the status 200.
            raise self._failure(response, body)
        return body

    def _failure(self, response: ClientResponse, body: Json) -> Unreachable | Refused:
        code, words = body.get("code"), str(body.get("msg", ""))
        for secret in filter(None, (self._token, self._settings.app_secret)):
            words = words.replace(secret, "…")
        if response.status == 429 or code in LIMITED:
            seconds = response.headers.get("x-ogw-ratelimit-reset", "")
            wait = max(int(seconds), 1) if seconds.isdigit() else 1
            return Unreachable("Feishu has asked for a pause", wait)
        if response.status == 413:  # Trying again would hold up the chat for ever.
            return FeishuRefused(413, "It is too large")
        if not code or code in PASSING or response.status >= 500:
            return Unreachable(f"Feishu answered {code or response.status}")
        if code == TOO_MANY_CONNECTIONS:
            return Unreachable(TOO_MANY)
        if code == STALE_TOKEN:
            return _StaleToken("Feishu does not accept the token that it gave")
        if code in APP_DISABLED:
            return BadCredentials(f"The app of `channels.feishu.appId` is not enabled: {words}")
        return FeishuRefused(code, words)


class _StaleToken(Unreachable):
    """Says that the token has ended."""


@contextmanager
def reaching_feishu() -> Iterator[None]:
    """Raises `Unreachable` if the network fails. It names no address, as one can be secret."""
    try:
        yield
    except (ClientError, OSError) as error:
        raise Unreachable(f"Feishu cannot be reached ({reason(error)})") from None


async def _body(response: ClientResponse) -> Json:
    try:
        body = json.loads(await response.read())
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
