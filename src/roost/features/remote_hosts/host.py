"""Holds the server's side of one joined host: its link, and the attempts that it has."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from roost.core.budget import Amount
from roost.core.errors import RunFailed
from roost.core.runtime import Turn
from roost.core.settings.remote import RemoteAgent
from roost.features.remote_hosts.frame_checks import FrameChecks
from roost.host.folders import lease_seconds
from roost.host.protocol import Frames
from roost.host.remote_protocol import Assign, Farewell, Join, WorkAnswer
from roost.host.server.attempt_proxy import AttemptProxy, HostConnection, LinkContext
from roost.host.socket import LinkSocket, ProtocolViolation

# It goes before a joined host's name in a run's `host`. A local host's name is its release.
JOINED = "joined/"
Waiting = Callable[[], AbstractAsyncContextManager[None]]


def farewell_for(violation: ProtocolViolation) -> Farewell:
    return Farewell(reason=f"The host sent {violation}.", is_final=False)


class Link(HostConnection):
    def __init__(self, host: str, socket: LinkSocket, join: Join) -> None:
        super().__init__(socket)
        self.host = host
        self.socket = socket
        self.instance = join.instance
        self.shows_work = join.shows_work
        self.work_answers: dict[str, asyncio.Future[WorkAnswer]] = {}
        """For each `AskWork` that is open, by its id."""
        self.started = time.monotonic() - join.age
        self.ended: asyncio.Future[Farewell | None] = asyncio.get_running_loop().create_future()

    def end(self, farewell: Farewell | None = None) -> None:
        super().end()
        if not self.ended.done():
            self.ended.set_result(farewell)


class LinkDirectory:
    """Records at which replica each host is connected. A single node has nothing to record."""

    async def add(self, link: Link) -> bool:
        """Records a link here. Gives False if a newer process of the host is at another replica."""
        return True

    async def remove(self, link: Link) -> None:
        """Records that the link has ended."""

    def is_elsewhere(self, host: str) -> bool:
        return False


class RemoteHost:
    def __init__(self, name: str) -> None:
        self.name = JOINED + name
        self._link: Link | None = None
        self._arrived = asyncio.Event()

    @property
    def link(self) -> Link | None:
        return self._link if self._link and self._link.is_open else None

    def arrive(self, link: Link) -> None:
        self._link = link
        self._arrived.set()

    async def connect(self) -> HostConnection:
        while (link := self.link) is None:
            self._arrived.clear()
            await self._arrived.wait()
        return link


class RemoteAttemptProxy(AttemptProxy):
    def __init__(self, host: RemoteHost, turn: Turn, context: LinkContext, wait: Waiting) -> None:
        super().__init__(host, turn, context)
        self._remote = host
        self._waiting = wait
        self._checks = FrameChecks()

    def _patience(self) -> float:
        """Gives no time to a host that is offline. It says what the run spent when it is back."""
        return super()._patience() if self._remote.link else 0

    def _opening(self) -> Assign:
        turn, agent = self._turn, self._turn.agent
        assert isinstance(agent, RemoteAgent)
        return Assign(
            run_id=turn.run_id,
            attempt=turn.attempt,
            session_id=turn.session_id,
            session_owner=turn.session_owner,
            agent_id=agent.id,
            sender=turn.sender,
            prompt=turn.message,
            checkpoints=turn.checkpoints,
            crashed=turn.crashed,
            has_past=turn.has_past,
            timezone=turn.timezone,
            budgeted=turn.budgeted,
            policy=turn.policy,
            model=None if agent.model == agent.offer.model else agent.model,
            mode=turn.mode,
            memory=turn.memory,
            output_schema=turn.output_schema,
            corrections=turn.corrections,
            operations=turn.operations,
            committer=(turn.git.name, turn.git.email) if turn.git else None,
        )

    async def _connect(self) -> HostConnection:
        """Waits for the link, and frees slot and money once the host's lease has run out.

        The attempt stays the host's, whose spool alone knows what it started and spent.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(lease_seconds()):
                return await self._remote.connect()
        with contextlib.suppress(RunFailed):
            await self._context.reserve(Amount(), Amount())
        while (link := self._remote.link) is None:
            async with self._waiting():
                await self._remote.connect()
        return link

    def _apply(self, frames: Frames) -> None:
        try:
            passed = self._checks.passed(frames, self._context.cursor, set(self._answering))
        except ProtocolViolation as violation:
            # The run ends too, or the host would send the same again on every connection.
            farewell = farewell_for(violation)
            if link := self._remote.link:
                link.end(farewell)
            raise RunFailed(farewell.reason, "runtime_crashed") from None
        super()._apply(passed)
