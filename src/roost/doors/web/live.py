"""Tells a page, over one WebSocket, when something that it shows has changed.

The page lists the addresses that it has read, each with the checksum of its answer. After a change
the server reads them again with the page's own credential, and names those that differ. So a page
learns nothing that a GET would not tell it, and a new route needs no code here.
"""

import asyncio
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter
from pydantic import Field, TypeAdapter, ValidationError
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import Message, Scope
from starlette.websockets import WebSocket, WebSocketDisconnect

from roost.doors.common import page_half
from roost.engine.engine import HEARTBEAT_SECONDS
from roost.engine.signals import CHANGED, Signals, wait_for_event

PROTOCOL = "roost"
# After a read, the next waits for this many times as long as it took, within these bounds.
REST_FACTOR = 8
SHORTEST_REST_SECONDS = 0.2
LONGEST_REST_SECONDS = 5
# Some answers change with the clock alone, and in a cluster a signal may get lost.
RECHECK_SECONDS = 180

Address = Annotated[str, Field(max_length=4000, pattern=r"^v1/[!-~]+$")]
_SHOWN: TypeAdapter[list[tuple[str, int]]] = TypeAdapter(
    Annotated[list[tuple[Address, int]], Field(max_length=100)]
)


def router(signals: Signals) -> APIRouter:
    routes = APIRouter()

    @routes.websocket("/live")
    async def tell_of_changes(socket: WebSocket) -> None:
        await socket.accept(PROTOCOL)
        watches: dict[str, Watch] = {}
        beating = asyncio.create_task(_beat(socket))
        try:
            while (message := await socket.receive())["type"] == "websocket.receive":
                shown = defaultdict(set)
                for address, checksum in _SHOWN.validate_json(message.get("text") or ""):
                    shown[address].add(checksum)
                for address in watches.keys() - shown.keys():
                    watches.pop(address).task.cancel()
                for address, checksums in shown.items():
                    if address not in watches:
                        watches[address] = Watch(socket, signals, address)
                    watches[address].compare_with(checksums)
        except ValidationError:
            await socket.close(WS_1008_POLICY_VIOLATION, "Send a list of [address, checksum].")
        finally:
            for task in (beating, *(watch.task for watch in watches.values())):
                task.cancel()

    return routes


class Watch:
    """Follows one address for one page."""

    def __init__(self, socket: WebSocket, signals: Signals, address: str) -> None:
        self._socket = socket
        self._address = address
        self._shown: set[int] = set()
        self._latest: int | None = None
        self._is_stale = asyncio.Event()
        self.task = asyncio.create_task(self._follow(signals))

    def compare_with(self, checksums: set[int]) -> None:
        """Takes what the page shows. Several of its parts may have read the address."""
        self._shown = checksums
        if checksums != {self._latest}:
            self._is_stale.set()

    async def _follow(self, signals: Signals) -> None:
        with signals.listening(CHANGED, lambda _: self._is_stale.set(), None):
            while True:
                self._is_stale.clear()
                began = time.monotonic()
                self._latest = await _checksum(self._socket, self._address)
                rest = REST_FACTOR * (time.monotonic() - began)
                if self._shown != {self._latest}:
                    await _send(self._socket, {"address": self._address, "checksum": self._latest})
                await asyncio.sleep(min(max(rest, SHORTEST_REST_SECONDS), LONGEST_REST_SECONDS))
                await wait_for_event(self._is_stale, RECHECK_SECONDS)


async def _checksum(socket: WebSocket, address: str) -> int:
    """Gives the CRC-32 of the answer to a GET, which passes the same checks as the page's own."""
    checksum = 0

    async def receive() -> Message:
        return {"type": "http.disconnect"}  # This ends an answer that is a stream.

    async def send(message: Message) -> None:
        nonlocal checksum
        checksum = zlib.crc32(message.get("body", b""), checksum)

    # A fault shows as a change. The page then asks for itself, and that request logs it.
    with suppress(Exception):
        await socket.app(_request(socket, address), receive, send)
    return checksum


def _request(socket: WebSocket, address: str) -> Scope:
    path, _, query = address.partition("?")
    root = socket.scope.get("root_path", "")
    headers = [*socket.headers.raw, (b"x-csrf-token", page_half(socket).encode())]
    return {
        "type": "http",
        "method": "GET",
        "root_path": root,
        "path": f"{root}/{unquote(path)}",
        "query_string": query.encode(),
        "headers": headers,
    }


async def _beat(socket: WebSocket) -> None:
    """Lets the page notice a dead connection, since a script cannot see pings."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        await _send(socket, {})


async def _send(socket: WebSocket, news: dict[str, object]) -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # It has closed, which its reader notices.
        await socket.send_json(news)
