"""Checks every request first: its Host, Origin, credential and size."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roost.core.access import NOBODY, THE_OWNER
from roost.core.errors import RoostError
from roost.doors.common import SignInCookie, asks_for_docs_page
from roost.doors.http import bodies
from roost.doors.http.errors import refusal
from roost.engine.access.principals import Principals, Unauthorized
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.operations.sign_ins import SignIns
from roost.host.remote_protocol import LINK_PATH

HISTORY_PATHS = ("/v1/chat/completions", "/v1/responses")  # Each request has a whole conversation.
WEBHOOK_PATH = re.compile("/v1/webhooks/[^/]+")  # Its route checks a signature.
WORKER_PATH = re.compile("/mcp|/events/[^/]+")  # A host's token works as an inbox agent there.
OPEN_PATHS = ("/health", "/v1/health", "/ready", "/v1/login", "/.well-known/did.json")
CARD_PATH = re.compile(r"(/a2a/[^/]+(/0\.3)?)?/\.well-known/agent-card\.json")
WITHOUT_CACHES = re.compile("(/v1)?/health|/ready|/assets/.*")  # These use nothing that is stored.
PAGE_PATH = re.compile("/?|/assets/.*|/sign-in|/oauth/[0-9a-f]+/callback")
NOT_STARTED = "Roost is not started. Enter `async with node` in the lifespan of your app."
OwnerTokens = Callable[[], list[str] | None]  # It gives None when no credential is needed.


class CheckRequests:
    """Passes each request to the `RequestChecks` of the node, if that is started."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._bodies = bodies.Bodies(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif checks := scope["app"].state.checks:
            await checks.serve(self._bodies, scope, receive, send)
        else:
            await refusal(RoostError(NOT_STARTED, "not_started", 503))(scope, receive, send)


@dataclass(frozen=True)
class RequestChecks:
    """Says who sends a request, and passes on only what is allowed."""

    catalog: Catalog
    coordinator: Coordinator
    principals: Principals
    sign_ins: SignIns
    cookie: SignInCookie
    tokens: OwnerTokens
    hostname: str = field(default_factory=lambda: socket.gethostname().lower())

    async def serve(self, app: bodies.Bodies, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        is_page = bool(PAGE_PATH.fullmatch(path)) or asks_for_docs_page(path, scope)
        is_open = path in OPEN_PATHS or is_page
        limit = bodies.WITHOUT_TOKEN if is_open else bodies.USUAL
        if path in HISTORY_PATHS:
            limit = bodies.HISTORY
        elif WEBHOOK_PATH.fullmatch(path):
            is_open, limit = True, bodies.WEBHOOK
        try:
            self._check_site(headers)
            if not WITHOUT_CACHES.fullmatch(path):
                await self.coordinator.catch_up()
            if scope["type"] == "websocket" and path == LINK_PATH:
                # The link watches its token itself, so that it can say why it ends.
                scope["auth"] = headers.get("authorization", "").partition(" ")[2].strip()
                scope["user"] = await self.principals.principal(scope["auth"], "host")
                return await app.serve(limit, scope, receive, send)
            if path == "/sign-in":  # Its routes serve those who are signed in, and the rest.
                scope["user"], scope["auth"] = None, self.tokens()
                with suppress(Unauthorized):
                    await self._authenticate(scope, headers, path)
            token = None if is_open else await self._authenticate(scope, headers, path)
        except RoostError as error:
            return await refusal(error)(scope, receive, send)
        if scope.get("user") is NOBODY:
            limit = bodies.WITHOUT_TOKEN
        if token is None:
            return await app.serve(limit, scope, receive, send)
        await self._while_valid(partial(app.serve, limit), token, scope, receive, send)

    async def _while_valid(
        self, app: ASGIApp, token: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        last: Message | None = None

        async def note(message: Message) -> None:
            nonlocal last
            last = message
            await send(message)

        try:
            async with self.principals.while_valid(token, scope["user"]):
                await app(scope, receive, note)
        except Unauthorized as error:
            if last is None:
                await refusal(error)(scope, receive, send)
            elif last["type"] == "http.response.start" or last.get("more_body"):
                await send({"type": "http.response.body"})

    def _check_site(self, headers: Headers) -> None:
        config, host = self.catalog.config, headers.get("host", "").lower()
        public = urlsplit(config.server.public_url or "")
        name = host.partition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
        # A web page can point a name of its own at this machine, but never an address.
        named = name in ("localhost", self.hostname, config.server.host.lower(), public.hostname)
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

    async def _authenticate(self, scope: Scope, headers: Headers, path: str) -> str | None:
        """Sets the request's `user`. Gives the token if it is one that can be revoked."""
        tokens = self.tokens()
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        raw = given.encode("latin-1")
        if tokens is None or any(hmac.compare_digest(raw, token.encode()) for token in tokens):
            scope["user"] = THE_OWNER
            return None
        if not given and (held := self.cookie.token_of(HTTPConnection(scope))):
            given, scope["user"] = await self.sign_ins.signed_in(held, tokens)
            return given
        if not given and CARD_PATH.fullmatch(path) and scope.get("method") == "GET":
            scope["user"] = NOBODY
            return None
        if not given:
            raise Unauthorized("send Authorization: Bearer TOKEN")
        if WORKER_PATH.fullmatch(path):
            with suppress(Unauthorized):
                scope["user"] = await self.principals.principal(given, "host")
                return given
        scope["user"] = await self.principals.principal(given)
        return given


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
