"""What every request passes first: Host, Origin, credential and size."""

import hmac
import ipaddress
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roost.core.config import Config
from roost.core.errors import RoostError
from roost.core.run import OWNER
from roost.doors.http.errors import refusal

MAX_BODY_BYTES = 32 * 2**20
TOO_LARGE = f"A request may have {MAX_BODY_BYTES // 2**20} MiB at most"
OPEN_PATHS = ("/health", "/v1/health")


class Guard:
    """`tokens` gives the owner's tokens, or None when no credential is needed."""

    def __init__(
        self, app: ASGIApp, config: Callable[[], Config], tokens: Callable[[], list[str] | None]
    ) -> None:
        self._app = app
        self._config = config
        self._tokens = tokens
        self._own_names = {"localhost", socket.gethostname().lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            try:
                self._check_site(headers)
                if scope["path"].removeprefix(scope.get("root_path", "")) not in OPEN_PATHS:
                    scope["user"] = self._principal(headers)
                if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
                    raise RoostError(TOO_LARGE, "too_large", 413)
            except RoostError as error:
                return await refusal(error)(scope, receive, send)
            if "transfer-encoding" in headers:
                receive = _bounded(receive)
        await self._app(scope, receive, send)

    def _check_site(self, headers: Headers) -> None:
        config, host = self._config(), headers.get("host", "").lower()
        public = urlsplit(config.server.public_url or "")
        name = host.partition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
        # A web page can point a name of its own at this machine, but never an address.
        named = name in self._own_names or name in (config.server.host.lower(), public.hostname)
        if not named and not _is_address(name):
            message = f"Roost does not answer to the name {name}. Set server.publicUrl to use it."
            raise RoostError(message, "unknown_host", 421)
        if (origin := headers.get("origin")) is None:
            return
        allowed = config.cors.origins if config.cors else []
        own = (f"http://{host}", f"https://{host}", f"{public.scheme}://{public.netloc}")
        if origin not in (*own, *allowed) and "*" not in allowed:
            message = f"Pages from {origin} may not call Roost. Add it to cors.origins."
            raise RoostError(message, "forbidden_origin", 403)

    def _principal(self, headers: Headers) -> str:
        tokens = self._tokens()
        if tokens is None:
            return OWNER
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if any(hmac.compare_digest(given.encode("latin-1"), token.encode()) for token in tokens):
            return OWNER
        problem = "this token is not valid" if given else "send Authorization: Bearer TOKEN"
        raise RoostError(f"Unauthorized: {problem}", "unauthorized", 401)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _bounded(receive: Receive) -> Receive:
    size = 0

    async def bounded() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, TOO_LARGE)
        return message

    return bounded
