"""Holds what the doors share."""

import asyncio
from collections.abc import AsyncIterator

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from roost.core.errors import RoostError
from roost.engine.engine import Caller, Engine
from roost.engine.operations.sign_ins import LOGIN_SECONDS
from roost.identity.key import NodeKey
from roost.network import COMMAND_LINE

DOCS_PATH = "/docs"
HEARTBEAT = ": waiting\n\n"
INTERNAL_ERROR = RoostError("Roost failed. Its log has the cause.", "internal_error", 500)
MAX_KEY_CHARACTERS = 255
_KEY = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_CHARACTERS}
TAKES_KEY = {
    "parameters": [{"name": "idempotency-key", "in": "header", "required": False, "schema": _KEY}]
}
"""It tells OpenAPI of the header that `idempotency_key` reads, at a tenth of FastAPI's cost."""


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, frames: AsyncIterator[str], headers: dict[str, str] | None = None) -> None:
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(frames, 200, unbuffered | (headers or {}))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Streams until the frames end or the client leaves, with no costly task group."""
        streaming = asyncio.create_task(self.stream_response(send))
        leaving = asyncio.create_task(self.listen_for_disconnect(receive))
        leaving.add_done_callback(lambda _: streaming.cancel())
        try:
            await streaming
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            leaving.cancel()


def caller_of(request: HTTPConnection, engine: Engine, door: str) -> Caller:
    traceparent = request.headers.get("traceparent", "")
    if door == "http" and "x-csrf-token" in request.headers:
        door = "web"
    elif door == "http" and request.headers.get("user-agent") == COMMAND_LINE:
        door = "cli"
    return Caller(engine, request.user, origin=door, traceparent=traceparent)


def idempotency_key(request: HTTPConnection) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_KEY_CHARACTERS:
        rule = f"must have 1 to {MAX_KEY_CHARACTERS} characters"
        raise RoostError(f"Invalid request: idempotency-key {rule}")
    return key


def asks_for_docs_page(path: str, scope: Scope) -> bool:
    """Says whether a request is for /docs and names HTML first, as a browser does."""
    if path != DOCS_PATH or scope.get("method") != "GET":
        return False
    preferred = Headers(scope=scope).get("accept", "").partition(",")[0]
    return preferred.strip().lower() == "text/html"


def run_headers(run_id: str, session_id: str) -> dict[str, str]:
    return {"X-Run-ID": run_id, "X-Session-ID": session_id}


def sse_frame(data: str, event: str = "", id: str = "") -> str:
    """Makes one server-sent event. The data has no line break."""
    id_line = f"id: {id}\n" if id else ""
    event_line = f"event: {event}\n" if event else ""
    return f"{id_line}{event_line}data: {data}\n\n"


def page_half(request: HTTPConnection) -> str:
    """Gives the page's half of its token. A WebSocket has no headers, so there it is a protocol."""
    protocols = request.scope.get("subprotocols") or []
    return protocols[1] if len(protocols) == 2 else request.headers.get("x-csrf-token", "")


class SignInCookie:
    """Keeps a browser's token: half in an HttpOnly cookie, and half in a header.

    Script cannot read the cookie, and no other site can read the header's half. So the cookie alone
    opens nothing, which matters since a browser also sends it to every other port of the same host.
    """

    def __init__(self, key: NodeKey) -> None:
        # Two nodes on one machine share the browser's cookies.
        self._name = f"roost_{key.fingerprint[:8]}"

    def start(self, request: HTTPConnection, response: Response, token: str) -> str:
        """Sets the cookie, and gives the half of the token that the page keeps."""
        middle = len(token) // 2
        self._set(request, response, token[:middle], LOGIN_SECONDS)
        return token[middle:]

    def end(self, request: HTTPConnection, response: Response) -> None:
        self._set(request, response, "", 0)

    def token_of(self, request: HTTPConnection) -> str | None:
        header = page_half(request)
        cookie = header and request.cookies.get(self._name)
        return cookie + header if cookie and header else None

    def _set(self, request: HTTPConnection, response: Response, value: str, seconds: int) -> None:
        # A proxy may hide the scheme and the prefix. The browser knows both: it names the first in
        # Origin, and gives a cookie with no path the folder of the URL that it asked for.
        is_https = request.headers.get("origin", request.url.scheme).startswith("https")
        response.set_cookie(
            self._name, value, seconds, path=None, secure=is_https, httponly=True, samesite="strict"
        )
