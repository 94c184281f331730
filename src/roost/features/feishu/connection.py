"""Holds one long connection."""

import asyncio
import base64
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import (
    ClientError,
    ClientWebSocketResponse,
    ClientWSTimeout,
    WSMsgType,
    WSServerHandshakeError,
)
from yarl import URL

from roost.core.base import Json
from roost.features.channels.channel import Unreachable
from roost.features.feishu.api import TOO_MANY, TOO_MANY_CONNECTIONS, Api, as_json, reaching_feishu
from roost.features.feishu.frames import Frame

logger = logging.getLogger(__name__)
# Feishu asks for a ping every minute or two, which would leave a deaf connection unnoticed as long.
MAX_PING_SECONDS = 15
PONG_SECONDS = 2
FRAGMENT_SECONDS = 30
Handler = Callable[[bytes], Awaitable[Json | None]]


async def listen(api: Api, connected: Callable[[], None], handle: Handler) -> None:
    """Acknowledges each event once it is handled, with the reply that `handle` gives."""
    endpoint = await api.endpoint()
    asked = (endpoint.get("ClientConfig") or {}).get("PingInterval") or MAX_PING_SECONDS
    seconds = min(asked, MAX_PING_SECONDS)
    ping = Frame.ping(int(URL(endpoint["URL"]).query["service_id"]))
    socket = await _connect(api, endpoint["URL"])
    pinging = asyncio.create_task(_keep_pinging(socket, ping, seconds))
    try:
        connected()
        await _read(socket, handle, deaf_seconds=2 * seconds + PONG_SECONDS)
    finally:
        pinging.cancel()
        await socket.close()


async def _connect(api: Api, url: str) -> ClientWebSocketResponse:
    with reaching_feishu():
        try:
            return await api.http.ws_connect(url, timeout=ClientWSTimeout(ws_close=1))
        except WSServerHandshakeError as error:
            code = error.headers and error.headers.get("handshake-autherrcode")
            if code == str(TOO_MANY_CONNECTIONS):
                raise Unreachable(TOO_MANY) from None
            raise Unreachable(f"Feishu refused the connection ({code or error.status})") from None


async def _keep_pinging(socket: ClientWebSocketResponse, ping: Frame, seconds: float) -> None:
    with suppress(ClientError, OSError):  # The reader finds that the connection has ended.
        while True:
            await socket.send_bytes(ping.encode())
            await asyncio.sleep(seconds)


async def _read(socket: ClientWebSocketResponse, handle: Handler, deaf_seconds: float) -> None:
    fragments = _Fragments()
    while True:
        data = await _next_message(socket, deaf_seconds)
        started = time.monotonic()
        try:
            frame = Frame.decode(data)
            event = fragments.join(frame) if frame.is_data else None
        except (ValueError, LookupError):
            logger.warning("Feishu sent a frame that cannot be read")
            continue
        if event is not None:
            acknowledgement = _acknowledgement(frame, await handle(event), started)
            with reaching_feishu():
                await socket.send_bytes(acknowledgement.encode())


async def _next_message(socket: ClientWebSocketResponse, deaf_seconds: float) -> bytes:
    """Waits for a frame. The WebSocket's own pings do not count, since a proxy may send them."""
    try:
        async with asyncio.timeout(deaf_seconds):
            async for message in socket:
                if message.type == WSMsgType.BINARY:
                    return bytes(message.data)
    except TimeoutError:
        raise Unreachable("Feishu has stopped answering on its connection") from None
    raise Unreachable("Feishu has closed the connection")


def _acknowledgement(frame: Frame, reply: Json | None, started: float) -> Frame:
    answer: Json = {"code": 200}
    if reply is not None:
        answer["data"] = base64.b64encode(as_json(reply).encode()).decode()
    taken = {"biz_rt": str(round(1000 * (time.monotonic() - started)))}
    return frame._replace(headers=frame.headers | taken, payload=json.dumps(answer).encode())


class _Fragments:
    """Joins the frames of a large event, which come in any order."""

    def __init__(self) -> None:
        self._begun: dict[str, tuple[float, dict[int, bytes]]] = {}

    def join(self, frame: Frame) -> bytes | None:
        """Gives the event once this frame completes it."""
        now, name, count = time.monotonic(), frame.headers["message_id"], int(frame.headers["sum"])
        self._begun = {k: v for k, v in self._begun.items() if now - v[0] < FRAGMENT_SECONDS}
        _, parts = self._begun.setdefault(name, (now, {}))
        parts[int(frame.headers["seq"])] = frame.payload
        if len(parts) < count:
            return None
        del self._begun[name]
        return b"".join(part for _, part in sorted(parts.items()))
