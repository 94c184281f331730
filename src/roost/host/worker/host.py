"""Performs attempts, and keeps their frames until the server has them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import aiohttp

from roost.core.base import Record
from roost.core.runtime import Runtime
from roost.core.settings.kinds import RuntimeKind
from roost.host.protocol import Ended, Failure, Frames, LateCharges, Order, Reply, Settled
from roost.host.socket import Socket
from roost.host.worker.attempt import HostedAttempt, Interruption, Job
from roost.host.worker.spool import Spool
from roost.identity.key import NodeKey
from roost.providers.client import ModelClient
from roost.runtimes.local import open_runtimes
from roost.sandbox.git import last_sweep
from roost.sandbox.launcher import Launcher

STOP_SECONDS = 10
ELSEWHERE = Failure(
    message="The run was begun by another copy of its host, and this one does not know how far "
    "it got. Check what it did before you retry it.",
    code="runtime_crashed",
)


@contextlib.asynccontextmanager
async def host_runtimes(
    home: Path, launcher: Launcher, runs_here: Callable[[RuntimeKind], bool]
) -> AsyncIterator[Runtime]:
    """Opens a host's runtimes. No process of the launcher's is left before or afterwards."""
    await launcher.end_survivors()
    await asyncio.to_thread(last_sweep.make_up, home / "sandbox")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(launcher.end_survivors)
        models = ModelClient(home)
        stack.push_async_callback(models.close)
        yield await stack.enter_async_context(open_runtimes(home, launcher, models, runs_here))


class Host:
    def __init__(self, home: Path, folder: Path) -> None:
        self.folder = folder
        self._key = NodeKey(NodeKey.open(home).derive("spool"))
        self._has_unsent = asyncio.Event()
        self._outbox: list[Record] = []
        self._attempts: dict[str, HostedAttempt] = {}
        self._dropping: dict[str, asyncio.Task[None]] = {}
        self._retiring = False
        for path in folder.glob("*.spool"):
            self._open(path.stem).spool.repair()

    @property
    def attempts(self) -> list[str]:
        return list(self._attempts)

    @property
    def is_working(self) -> bool:
        return any(attempt.is_working for attempt in self._attempts.values())

    def start(self, key: str, job: Job) -> None:
        if key not in self._attempts:
            self._open(key).start(job)

    def handle(self, message: Order | Reply) -> None:
        if isinstance(message, Order):
            self._follow_order(message)
        elif attempt := self._attempts.get(message.key):
            attempt.answer(message)

    def send(self, message: Record) -> None:
        """Sends a message on this connection, or not at all."""
        self._outbox.append(message)
        self._has_unsent.set()

    async def dropped(self) -> None:
        """Waits until the attempts that the server wants no more of have ended."""
        if self._dropping:
            await asyncio.wait(self._dropping.values())

    def retire(self) -> None:
        """Closes the link when no attempt is left."""
        self._retiring = True
        self._has_unsent.set()

    async def interrupt(self, why: Interruption) -> None:
        """Stops all attempts. Their spools stay, and the next host delivers them."""
        for attempt in self._attempts.values():
            attempt.interrupt(why)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await asyncio.gather(*(attempt.ended() for attempt in self._attempts.values()))

    @contextlib.contextmanager
    def linked(self, socket: Socket, hello: Record) -> Iterator[None]:
        """Sends `hello` and then all that is unsent, for as long as the connection lasts."""
        self._outbox.insert(0, hello)
        self._has_unsent.set()
        sending = asyncio.create_task(self._send_all(socket))
        try:
            yield
        finally:
            sending.cancel()
            self._outbox = [message for message in self._outbox if isinstance(message, LateCharges)]
            for attempt in self._attempts.values():
                attempt.detach()

    async def _send_all(self, socket: Socket) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            while self._attempts or self._outbox or not self._retiring:
                await self._has_unsent.wait()
                self._has_unsent.clear()
                while self._outbox:
                    await socket.send_str(self._outbox.pop(0).model_dump_json())
                for attempt in list(self._attempts.values()):
                    while frames := attempt.unsent():
                        await socket.send_str(frames.model_dump_json())
            await socket.close()

    def _follow_order(self, order: Order) -> None:
        attempt, cursor = self._attempts.get(order.key), order.cursor or 0
        if attempt is None:
            if order.message == "attach":
                # With no frame stored, the order to start it never arrived.
                failed = Ended(outcome="failed", failure=ELSEWHERE)
                ended = failed if cursor else Ended(outcome="stopped")
                self._outbox.append(Frames(key=order.key, cursor=cursor, frames=[], ended=ended))
                self._has_unsent.set()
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
            self._outbox.append(LateCharges(key=attempt.key, charges=charges))
        attempt.spool.delete()
        del self._attempts[attempt.key], self._dropping[attempt.key]
        self._has_unsent.set()

    def _open(self, key: str) -> HostedAttempt:
        spool = Spool(self.folder / f"{key}.spool", self._key, self._has_unsent.set)
        attempt = self._attempts[key] = HostedAttempt(key, spool, self._has_unsent.set)
        return attempt
