"""The host: it performs attempts, and keeps dialling the server while it has any."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp

from roost.core.base import Record
from roost.core.runtime import Runtime, Turn
from roost.host.attempt import HostedAttempt, Interruption
from roost.host.folders import lease_seconds, link_address
from roost.host.protocol import (
    FROM_SERVER,
    HEARTBEAT_SECONDS,
    Ended,
    Frames,
    Hello,
    Late,
    Order,
    Reply,
    Settled,
    Start,
)
from roost.host.spool import Spool
from roost.identity.key import NodeKey

logger = logging.getLogger(__name__)
REDIAL_SECONDS = 0.2
STOP_SECONDS = 10


class Host:
    def __init__(self, folder: Path, key: NodeKey, runtime_for: Callable[[Turn], Runtime]) -> None:
        self._folder = folder
        self._key = key
        self._runtime_for = runtime_for
        self._news = asyncio.Event()
        self._outbox: list[Record] = []
        self._attempts: dict[str, HostedAttempt] = {}
        self._dropping: dict[str, asyncio.Task[None]] = {}
        self._retiring = False
        for path in folder.glob("*.spool"):
            self._open(path.stem).spool.mend()

    async def serve(self) -> None:
        """Returns when there is no server and no work, or when the lease on the work lapses."""
        contact = time.monotonic()
        connector = aiohttp.UnixConnector(link_address(self._folder.parent))
        async with aiohttp.ClientSession(connector=connector) as session:
            while time.monotonic() - contact < lease_seconds():
                with contextlib.suppress(aiohttp.ClientError, OSError):
                    async with asyncio.timeout(min(HEARTBEAT_SECONDS, lease_seconds())):
                        socket = await session.ws_connect(
                            "http://server/link", heartbeat=HEARTBEAT_SECONDS, max_msg_size=0
                        )
                    try:
                        await self._converse(socket)
                    finally:
                        contact = time.monotonic()
                if not any(attempt.is_working for attempt in self._attempts.values()):
                    return
                await asyncio.sleep(REDIAL_SECONDS)
        logger.warning("No server for %g seconds, so the runs here are given up", lease_seconds())
        await self.interrupt("stopped")

    async def interrupt(self, why: Interruption) -> None:
        """Their spools stay, and the next host delivers them."""
        for attempt in self._attempts.values():
            attempt.interrupt(why)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await asyncio.gather(*(attempt.ended() for attempt in self._attempts.values()))

    async def _converse(self, socket: aiohttp.ClientWebSocketResponse[bool]) -> None:
        self._outbox.insert(0, Hello(name=self._folder.name, attempts=list(self._attempts)))
        self._news.set()
        sending = asyncio.create_task(self._send_all(socket))
        try:
            async with socket:
                async for message in socket:
                    if message.type is aiohttp.WSMsgType.TEXT:
                        self._obey(message.data)
        finally:
            sending.cancel()
            self._outbox = [message for message in self._outbox if isinstance(message, Late)]
            for attempt in self._attempts.values():
                attempt.detach()

    async def _send_all(self, socket: aiohttp.ClientWebSocketResponse[bool]) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            while self._attempts or self._outbox or not self._retiring:
                await self._news.wait()
                self._news.clear()
                while self._outbox:
                    await socket.send_str(self._outbox.pop(0).model_dump_json())
                for attempt in list(self._attempts.values()):
                    while frames := attempt.unsent():
                        await socket.send_str(frames.model_dump_json())
            await socket.close()

    def _obey(self, text: str) -> None:
        message = FROM_SERVER.validate_json(text)
        if isinstance(message, Start):
            self._open(message.key).start(self._runtime_for(message.turn), message.turn)
        elif isinstance(message, Order):
            self._follow_order(message)
        elif isinstance(message, Reply):
            if attempt := self._attempts.get(message.key):
                attempt.answer(message)
        else:
            self._retiring = True
            self._news.set()

    def _follow_order(self, order: Order) -> None:
        attempt, cursor = self._attempts.get(order.key), order.cursor or 0
        if attempt is None:
            if order.message == "attach":  # The order to start it never arrived.
                ended = Ended(outcome="stopped")
                self._outbox.append(Frames(key=order.key, cursor=cursor, frames=[], ended=ended))
                self._news.set()
        elif order.message == "attach":
            attempt.attach(cursor)
        elif order.message == "ack":
            attempt.acknowledge(cursor)
        else:
            attempt.interrupt("cancelled")
            if order.message == "drop" and order.key not in self._dropping:
                self._dropping[order.key] = asyncio.create_task(self._drop(attempt, order.cursor))

    async def _drop(self, attempt: HostedAttempt, cursor: int | None) -> None:
        await attempt.ended()
        attempt.detach()
        unseen = () if cursor is None else attempt.spool.frames(cursor)
        if charges := [frame.charge for frame in unseen if isinstance(frame, Settled)]:
            self._outbox.append(Late(key=attempt.key, charges=charges))
        attempt.spool.delete()
        del self._attempts[attempt.key], self._dropping[attempt.key]
        self._news.set()

    def _open(self, key: str) -> HostedAttempt:
        spool = Spool(self._folder / f"{key}.spool", self._key)
        attempt = self._attempts[key] = HostedAttempt(key, spool, self._news.set)
        return attempt
