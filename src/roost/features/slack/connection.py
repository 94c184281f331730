"""Holds one Socket Mode connection.

The SDK's own client is not used: it opens an HTTP session of its own, which would miss Roost's
proxy and certificates, and it reconnects by itself, where the core has to know.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aiohttp import ClientWebSocketResponse, ClientWSTimeout, WSMsgType

from roost.core.base import Json
from roost.features.channels.channel import BadCredentials, Unreachable
from roost.features.slack.api import Api, SlackRefused, reaching_slack
from roost.features.slack.kind import APP_TOKEN_ADVICE

logger = logging.getLogger(__name__)
# A ping follows so long a silence, and its pong may take half as long again.
PING_SECONDS = 8
# How long Slack may take to greet, or to send an event that is known to be due.
EVENT_SECONDS = 30
NO_EVENTS = (
    "Slack is connected but sends no events. Subscribe the app to message.im, "
    "and stop any other program that uses its tokens"
)
Handler = Callable[[Json], Awaitable[Json | None]]


class Socket:
    def __init__(self, api: Api, app_token: str) -> None:
        self._api = api
        self._app_token = app_token
        self._deadline: asyncio.Timeout | None = None
        self._heard_at = 0.0

    async def address(self) -> str:
        """Gives an address that is good for one connection."""
        try:
            opened = await self._api.call("apps.connections.open", self._app_token)
        except SlackRefused as refusal:
            problem = f"Slack does not accept `channels.slack.appToken` ({refusal.code})."
            raise BadCredentials(f"{problem} {APP_TOKEN_ADVICE}") from None
        return str(opened["url"])

    async def listen(self, connected: Callable[[], None], handle: Handler) -> None:
        """Acknowledges each envelope once it is handled, with the reply that `handle` gives."""
        url, timeout = await self.address(), ClientWSTimeout(ws_close=1)
        with reaching_slack():
            socket = await self._api.http.ws_connect(url, heartbeat=PING_SECONDS, timeout=timeout)
        try:
            async with asyncio.timeout(EVENT_SECONDS) as self._deadline:
                await self._read(socket, connected, handle)
        except TimeoutError:
            raise Unreachable(NO_EVENTS) from None
        finally:
            self._deadline = None
            await socket.close()

    def expect_event(self, since: float) -> None:
        """Takes the connection for deaf unless an event has come since then, or comes soon.

        Pongs do not prove that events arrive, and a quiet workspace does not prove the opposite.
        """
        if self._deadline and self._deadline.when() is None and self._heard_at < since:
            self._deadline.reschedule(asyncio.get_running_loop().time() + EVENT_SECONDS)

    async def _read(
        self, socket: ClientWebSocketResponse, connected: Callable[[], None], handle: Handler
    ) -> None:
        assert self._deadline
        async for message in socket:
            if message.type != WSMsgType.TEXT or not message.data:
                continue
            self._heard_at = time.monotonic()
            self._deadline.reschedule(None)
            frame = message.json()
            if frame.get("type") == "disconnect":
                return _check_reason(frame.get("reason"))
            if frame.get("type") == "hello":
                _warn_of_others(frame.get("num_connections", 1) - 1)
                connected()
            elif envelope := frame.get("envelope_id"):
                reply = await handle(frame)
                answer = {"envelope_id": envelope} | ({"payload": reply} if reply else {})
                with reaching_slack():
                    await socket.send_json(answer)
        if isinstance(socket.exception(), TimeoutError):
            raise Unreachable("Slack has stopped answering on its connection")
        raise Unreachable("Slack has closed the connection")


def _check_reason(reason: str | None) -> None:
    if reason == "link_disabled":
        raise BadCredentials("Socket Mode is off. Turn it on in the Slack app's settings.")
    if reason not in ("warning", "refresh_requested"):
        raise Unreachable(f"Slack has closed the connection ({reason})")


def _warn_of_others(count: int) -> None:
    if count > 0:
        logger.warning(
            "The Slack app has %d more connection(s), and each message goes to only one. "
            "Unless Roost has just reconnected, stop the other program that uses its tokens.",
            count,
        )
