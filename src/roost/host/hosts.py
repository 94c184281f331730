"""The server's end of the link: it listens for local hosts and gives them attempts."""

import asyncio
import logging
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from aiohttp import WSMsgType, web

from roost.core.budget import Charge
from roost.core.runtime import Turn
from roost.host.connection import Connection
from roost.host.folders import host_folders, link_address
from roost.host.follower import Follower, LinkContext
from roost.host.local import POLL_SECONDS, LocalHost
from roost.host.protocol import FROM_HOST, HEARTBEAT_SECONDS, Hello, Late, Order, Retire
from roost.store.database import StorageUnavailable

logger = logging.getLogger(__name__)


class Ledger(Protocol):
    """What the store says of a host's attempts."""

    async def standing(self, run_id: str, attempt: int) -> tuple[bool, int | None]:
        """Whether the attempt is still wanted, and its cursor if that is known."""

    async def charge(self, run_id: str, charges: list[Charge]) -> None: ...


class Hosts:
    """Each release has a host of its own, so an upgrade interrupts no run."""

    def __init__(self, home: Path, ledger: Ledger, lease: float | None) -> None:
        """There is a `lease` in a cluster, where other replicas may take the runs after it."""
        self._lease = lease
        self._home = home.resolve()
        self._ledger = ledger
        self._current = version("roost")
        self._hosts: dict[str, LocalHost] = {}
        self._listening = asyncio.Lock()
        self._runner: web.ServerRunner | None = None
        self._closing = False

    async def start(self) -> None:
        """Listen for hosts that outlived the last server, and tidy up after the others."""
        for folder in host_folders(self._home):
            if not await self._host(folder.name).tidy():
                await self._listen()
            elif folder.name != self._current and not any(folder.glob("*.spool")):
                shutil.rmtree(folder)

    async def perform(self, turn: Turn, context: LinkContext) -> None:
        """Raises `RunFailed` or `HostLost` unless the attempt completes."""
        await self._listen()
        host = self._host(context.host or self._current)
        await Follower(host, turn, context, in_step=self._lease is not None).perform()

    def release(self, host: str, key: str, cursor: int | None) -> None:
        """The attempt's end is stored. A host that is away learns that when it is back."""
        if connection := self._host(host).connection:
            connection.send(Order(message="drop", key=key, cursor=cursor))

    async def review(self) -> None:
        """Each host dials again, and hears which of its attempts are no longer wanted."""
        for host in list(self._hosts.values()):
            if host.connection:
                await host.connection.close()

    async def close(self) -> None:
        self._closing = True
        await self.review()
        if self._runner:
            await self._runner.cleanup()

    def _host(self, name: str) -> LocalHost:
        if name not in self._hosts:
            self._hosts[name] = LocalHost(self._home / "hosts" / name, self._lease)
        return self._hosts[name]

    async def _listen(self) -> None:
        async with self._listening:
            if self._runner is None:
                folder = self._home / "hosts"
                folder.mkdir(mode=0o700, exist_ok=True)
                runner = web.ServerRunner(web.Server(self._converse), shutdown_timeout=1)
                await runner.setup()
                await web.UnixSite(runner, link_address(folder)).start()
                self._runner = runner

    async def _converse(self, request: web.BaseRequest) -> web.StreamResponse:
        socket = web.WebSocketResponse(heartbeat=HEARTBEAT_SECONDS, max_msg_size=0, timeout=1)
        try:
            await socket.prepare(request)
        except ConnectionError:  # The host gave up while this process was frozen.
            return web.Response()
        first = await socket.receive()
        if first.type is not WSMsgType.TEXT:
            return socket
        hello = Hello.model_validate_json(first.data)
        host, connection = self._host(hello.name), Connection(socket)
        try:
            if host.connection:
                await host.connection.close()
            host.arrive(connection)
            await self._catch_up(hello, connection)
            async for message in socket:
                if message.type is WSMsgType.TEXT:
                    await self._hear(message.data, connection)
        except StorageUnavailable:  # The host dials again.
            await asyncio.sleep(1)
        finally:
            await connection.close()
        while host.connection is connection and not self._closing and not await host.tidy():
            await asyncio.sleep(POLL_SECONDS)
        return socket

    async def _catch_up(self, hello: Hello, connection: Connection) -> None:
        for key in hello.attempts:
            run_id, _, attempt = key.rpartition(".")
            is_wanted, cursor = await self._ledger.standing(run_id, int(attempt))
            if not is_wanted:
                connection.send(Order(message="drop", key=key, cursor=cursor))
        if hello.name != self._current:
            connection.send(Retire())

    async def _hear(self, text: str, connection: Connection) -> None:
        message = FROM_HOST.validate_json(text)
        if isinstance(message, Late):
            await self._ledger.charge(message.key.rpartition(".")[0], message.charges)
        elif inbox := connection.inboxes.get(message.key):
            inbox.put(message, len(text))
