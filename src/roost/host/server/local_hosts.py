"""Starts the local hosts, and holds the server's connection to each."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from aiohttp import WSMsgType, web

from roost.core.budget import Charge
from roost.core.errors import RunFailed
from roost.core.runtime import Turn
from roost.host.folders import host_folders, lease_seconds, link_address, signal_host, vacancy
from roost.host.protocol import FROM_HOST, HEARTBEAT_SECONDS, Hello, LateCharges, Order, Retire
from roost.host.server.attempt_proxy import AttemptProxy, HostConnection, LinkContext
from roost.sandbox.git import last_sweep
from roost.sandbox.launcher import Launcher
from roost.store.db.backend import StorageUnavailable

POLL_SECONDS = 0.1
# Keys reach the host with each turn, so its environment needs none.
INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|TZ|LANG|(LC|XDG|PYTHON|SSL_CERT)\w+|\w+_(PROXY|proxy|CA_BUNDLE)"
    r"|NODE_EXTRA_CA_CERTS|CODEX_HOME|CLAUDE_CONFIG_DIR|HF_(HOME|ENDPOINT|HUB_\w+)|ROOST_\w+_SECONDS"
    r"|(CONTAINERS|DOCKER)_\w+|DBUS_SESSION_BUS_ADDRESS"
)


class LocalHost:
    def __init__(self, folder: Path, lease: float | None) -> None:
        self._env = {"ROOST_LEASE_SECONDS": str(lease)} if lease else {}
        self.folder = folder
        self.name = folder.name
        self.connection: HostConnection | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._arrived = asyncio.Event()

    def arrive(self, connection: HostConnection) -> None:
        self.connection = connection
        self._arrived.set()

    async def connect(self) -> HostConnection:
        """Starts the host unless it runs. One that stays silent for the lease is replaced."""
        since, started = time.monotonic(), None
        while not (self.connection and self.connection.is_open):
            if started and (started.poll() or 0) > 0:
                said = (self.folder / "log").read_text(errors="replace")[-1000:]
                raise RunFailed(f"The host could not start: {said}", "runtime_crashed")
            if time.monotonic() - since > lease_seconds():
                signal_host(self.folder, signal.SIGKILL)
                since = time.monotonic()
            started = self._start() or started
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), POLL_SECONDS)
        return self.connection

    async def tidy(self) -> bool:
        """Ends what a dead host left running. Gives False while the host lives."""
        with vacancy(self.folder) as lock:
            if lock:
                await Launcher(str(self.folder)).end_survivors()
        if lock:
            await asyncio.to_thread(last_sweep.make_up, self.folder.parents[1] / "sandbox")
        if self._process:
            self._process.poll()
        return lock is not None

    def _start(self) -> subprocess.Popen[bytes] | None:
        with vacancy(self.folder) as lock:
            if lock is None:
                return None
            # In a session of its own, so that it outlives the server and its terminal.
            with (self.folder / "log").open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "roost.host", self.folder, str(lock)],
                    cwd=self.folder,
                    env={k: v for k, v in os.environ.items() if INHERITED.fullmatch(k)} | self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            (self.folder / "lock").write_text(str(self._process.pid))
        return self._process


logger = logging.getLogger(__name__)


class AttemptStore(Protocol):
    """Gives what the store knows of a host's attempts."""

    async def standing(self, run_id: str, attempt: int) -> tuple[bool, int | None]:
        """Says whether the attempt is still wanted, and gives its cursor if that is known."""

    async def charge(self, run_id: str, charges: list[Charge]) -> None: ...


class LocalHosts:
    """Holds a host for each release, so that an upgrade interrupts no run."""

    def __init__(self, home: Path, attempts: AttemptStore, lease: float | None) -> None:
        """There is a `lease` in a cluster, where other replicas may take the runs after it."""
        self._lease = lease
        self._home = home.resolve()
        self._attempts = attempts
        self._current = version("roost")
        self._hosts: dict[str, LocalHost] = {}
        self._listening = asyncio.Lock()
        self._runner: web.ServerRunner | None = None
        self._closing = False

    async def start(self) -> None:
        """Listens for hosts that outlived the last server, and tidies up after the others."""
        for folder in host_folders(self._home):
            if not await self._host(folder.name).tidy():
                await self._listen()
            elif folder.name != self._current and not any(folder.glob("*.spool")):
                shutil.rmtree(folder)

    async def perform(self, turn: Turn, context: LinkContext) -> None:
        """Has a host perform the attempt. Raises `RunFailed` or `HostLost` unless it completes."""
        await self._listen()
        host = self._host(context.host or self._current)
        await AttemptProxy(host, turn, context, in_step=self._lease is not None).perform()

    def release(self, host: str, key: str, cursor: int | None) -> None:
        """Tells a host that an attempt's end is stored. One that is away hears when it is back."""
        if connection := self._host(host).connection:
            connection.send(Order(message="drop", key=key, cursor=cursor))

    async def review(self) -> None:
        """Has each host connect again, and so hear which of its attempts are no longer wanted."""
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
            first = await socket.receive()
        except ConnectionError:  # The host gave up while this process was frozen.
            return web.Response()
        if first.type is not WSMsgType.TEXT:
            return socket
        hello = Hello.model_validate_json(first.data)
        host, connection = self._host(hello.name), HostConnection(socket)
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
        except ConnectionError:  # A ping could not be answered, since the host has left.
            pass
        finally:
            await connection.close()
        while host.connection is connection and not self._closing and not await host.tidy():
            await asyncio.sleep(POLL_SECONDS)
        return socket

    async def _catch_up(self, hello: Hello, connection: HostConnection) -> None:
        for key in hello.attempts:
            run_id, _, attempt = key.rpartition(".")
            is_wanted, cursor = await self._attempts.standing(run_id, int(attempt))
            if not is_wanted:
                connection.send(Order(message="drop", key=key, cursor=cursor))
        if hello.name != self._current:
            connection.send(Retire())

    async def _hear(self, text: str, connection: HostConnection) -> None:
        message = FROM_HOST.validate_json(text)
        if isinstance(message, LateCharges):
            await self._attempts.charge(message.key.rpartition(".")[0], message.charges)
        elif queue := connection.queues.get(message.key):
            queue.put(message, len(text))
