"""Serves a sandbox's one socket, which leads to a proxy and to the agent's gateway."""

import asyncio
import os
import re
import shutil
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from roost.core.events import Event, Notice
from roost.core.settings.sandbox import Confinement
from roost.gateway.egress_proxy import ProxyRefused, answer, proxy
from roost.sandbox import backends
from roost.sandbox.files import own_folder

MAX_CONNECTIONS = 256
MAX_FIRST_LINE = 2**16
MAX_NOTICES = 20
FOR_GATEWAY = re.compile(rb"[A-Z]+ /")

Record = Callable[[Event], None]


class Refusals:
    """Reports to a run each host that it was refused, once, and no more than a few."""

    def __init__(self) -> None:
        self._early: list[Event] = []
        self._record: Record = self._early.append
        self._reported: set[str] = set()

    def send_to(self, record: Record) -> None:
        """Starts to record them. They are kept until now, as `init` is a run's first event."""
        self._record = record
        while self._early:
            record(self._early.pop(0))

    def report(self, refusal: ProxyRefused) -> None:
        if refusal.host in self._reported or len(self._reported) > MAX_NOTICES:
            return
        self._reported.add(refusal.host)
        more = "The sandbox refused more connections, which are not listed."
        self._record(Notice(message=str(refusal) if len(self._reported) <= MAX_NOTICES else more))


@asynccontextmanager
async def egress(
    confinement: Confinement, record: Record | None = None, refusals: Refusals | None = None
) -> AsyncIterator[Path]:
    """Gives the `socket` for `Launcher.start`. `record` gets a `Notice` for each refusal."""
    opened, refusals = Egress(confinement), refusals or Refusals()
    if record:
        refusals.send_to(record)
    try:
        await opened.listen()
        with opened.serving(refusals):
            yield opened.socket
    finally:
        opened.close()


class Egress:
    socket: Path
    """Exists once `listen` has returned."""

    def __init__(
        self, confinement: Confinement, gateway: Callable[[], asyncio.Protocol] | None = None
    ) -> None:
        self._confinement = confinement
        self._gateway = gateway
        self._runs: list[Refusals] = []
        self._tunnels: set[asyncio.Task[None]] = set()
        self._connections: set[asyncio.Transport] = set()
        self._listener: asyncio.Server | None = None

    async def listen(self) -> None:
        """Opens the socket. Raises `RunFailed` where no sandbox works."""
        await asyncio.to_thread(backends.chosen, self._confinement.sandbox)
        self.socket = own_folder(self._confinement.state) / "socket"
        listener, folder = socket.socket(socket.AF_UNIX), os.open(self.socket.parent, os.O_RDONLY)
        try:
            # A socket's path may have only about 100 bytes, which ROOST_HOME alone can pass.
            listener.bind(f"/proc/self/fd/{folder}/socket")
        finally:
            os.close(folder)
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: _FirstLineReader(self._admit, self._protocol_for), sock=listener
        )

    def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
            shutil.rmtree(self.socket.parent, ignore_errors=True)
        self._cut()
        for connection in self._connections:
            connection.abort()

    @contextmanager
    def serving(self, refusals: Refusals) -> Iterator[None]:
        """Lets a run use the proxy. When the last run leaves, its connections are cut."""
        self._runs.append(refusals)
        try:
            yield
        finally:
            self._runs.remove(refusals)
            if not self._runs:
                self._cut()

    def _cut(self) -> None:
        for tunnel in self._tunnels:
            tunnel.cancel()

    def _admit(self, connection: asyncio.Transport) -> None:
        self._connections = {one for one in self._connections if not one.is_closing()}
        if len(self._connections) < MAX_CONNECTIONS:
            self._connections.add(connection)
        else:
            connection.abort()

    def _protocol_for(self, start: bytes) -> asyncio.Protocol:
        if self._gateway and FOR_GATEWAY.match(start):
            return self._gateway()
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._open)

    def _open(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = asyncio.create_task(self._serve(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)
        tunnel.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self._runs:
            return answer(writer, 403, "The sandbox reaches the network only during a run.")
        try:
            with suppress(OSError, RuntimeError):  # either end hung up
                await proxy(self._confinement, reader, writer)
        except ProxyRefused as refusal:
            for run in self._runs:
                run.report(refusal)
            answer(writer, 403, str(refusal))


@dataclass(eq=False)
class _FirstLineReader(asyncio.Protocol):
    """Reads a connection's first line, and hands the connection to the proxy or the gateway."""

    admit: Callable[[asyncio.Transport], None]
    protocol_for: Callable[[bytes], asyncio.Protocol]
    _start: bytearray = field(default_factory=bytearray)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.admit(self._transport)

    def data_received(self, data: bytes) -> None:
        self._start += data
        if b"\n" in data or len(self._start) > MAX_FIRST_LINE:
            protocol = self.protocol_for(bytes(self._start))
            self._transport.set_protocol(protocol)
            protocol.connection_made(self._transport)
            protocol.data_received(bytes(self._start))
