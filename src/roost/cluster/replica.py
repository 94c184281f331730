"""Holds this process's place among the replicas, and keeps its caches fresh."""

import asyncio
import logging
import math
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection, select
from sqlalchemy.dialects.postgresql import insert as upsert

from roost.cluster import join_checks
from roost.cluster.notify import CUT_OFF, LOGGED, MEMBERS, WORK, PgNotify, wait_and_clear
from roost.core.errors import ConfigError, RoostError
from roost.core.rows import LinkRow, ReplicaRow
from roost.engine.coordinator import Coordinator
from roost.engine.signals import CHANGED
from roost.features.inbox.leader import LEADER_CHANGED
from roost.store.db.backend import Outdated
from roost.store.db.database import Database
from roost.store.db.statements import ask, fetch_all
from roost.store.tables.base import facts
from roost.store.tables.cluster import links, replicas

logger = logging.getLogger(__name__)
TAKEOVER_SECONDS = 20
# The local host gives up its runs before another replica may take them.
HOST_SHARE = 0.75
VERSION = "version/"
_VERSIONS = select(facts).where(facts.c.name.startswith(VERSION))


@dataclass(frozen=True)
class Members:
    """Holds the replicas by name, the longest serving first, and the links by host."""

    serving: dict[str, ReplicaRow]
    links: dict[str, LinkRow]

    @classmethod
    def read(cls, connection: Connection) -> "Members":
        query = select(replicas).where(replicas.c.is_serving).order_by(replicas.c.worker)
        serving = {row.name: row for row in fetch_all(connection, ReplicaRow, query)}
        linked = {row.host: row for row in fetch_all(connection, LinkRow, select(links))}
        return cls(serving, linked)

    @property
    def leader(self) -> str | None:
        """Gives the oldest replica. It leads until it is gone, so no election is needed."""
        return next(iter(self.serving), None)

    def has_room(self, name: str | None) -> bool:
        return name in self.serving and self.serving[name].has_room


class Replica(Coordinator):
    def __init__(self, name: str, database: Database, signals: PgNotify) -> None:
        self.name = name
        """It also names this replica as the holder of a session."""
        self.is_leaving = False
        self.takeover = _takeover_seconds()
        self.host_lease = HOST_SHARE * self.takeover
        self.tick = min(1, self.takeover / 6)
        self.members = Members({}, {})
        self.beat_at = -math.inf
        """It is when the last heartbeat that was stored began, on the monotonic clock."""
        self.is_outdated = asyncio.Event()
        self._beaten = asyncio.Event()
        self._cut_off: asyncio.TimerHandle | None = None
        self._database = database
        self._signals = signals
        self._caches: dict[str, Callable[[], Awaitable[None]]] = {MEMBERS: self._load_members}
        self._versions: dict[str, str] = {}
        self._refreshing = asyncio.Lock()

    @property
    def worker(self) -> int:
        return self._signals.worker

    @worker.setter
    def worker(self, worker: int) -> None:
        self._signals.worker = worker

    @property
    def is_leader(self) -> bool:
        return self.members.leader == self.name and not self.is_leaving

    def logged(self, connection: Connection, runs: Iterable[int]) -> None:
        self._signals.send_on_commit(connection, *((LOGGED, str(number)) for number in runs))

    def keep_fresh(self, cache: str, refresh: Callable[[], Awaitable[None]]) -> None:
        self._caches[cache] = refresh

    def changed(self, connection: Connection, cache: str) -> None:
        version = {"value": uuid.uuid4().hex}
        query = upsert(facts).values(name=VERSION + cache, **version)
        connection.execute(query.on_conflict_do_update(index_elements=["name"], set_=version))
        self._signals.send_on_commit(connection, (WORK, ""))

    def versions(self, connection: Connection) -> dict[str, str]:
        """Reads the versions of its own caches. A replica of another release may have others."""
        rows = ask(connection, _VERSIONS, {})()
        found = {name.removeprefix(VERSION): value for name, value in rows}
        return {cache: version for cache, version in found.items() if cache in self._caches}

    async def catch_up(self) -> None:
        await self.refresh_to(await self._database.read(self.versions, snapshot=False))

    async def refresh_to(self, versions: dict[str, str]) -> None:
        """Brings the caches up to these versions at least."""
        if any(versions.get(cache) != self._versions.get(cache) for cache in self._caches):
            await asyncio.shield(self._refresh())

    def note_beat(self, began: float) -> None:
        self.beat_at = began
        self._beaten.set()
        if self._cut_off:
            self._cut_off.cancel()
        # Without the database it is of no use to its hosts, and another replica may be.
        loop = asyncio.get_running_loop()
        self._cut_off = loop.call_later(self.takeover, self._signals.send_here, CUT_OFF)

    async def confirm(self) -> None:
        # What was committed before a freeze must not set a tool going after it.
        while self._silence() > self.takeover / 2:
            self._beaten.clear()
            await self._beaten.wait()

    async def outdated(self) -> RoostError:
        await self.is_outdated.wait()
        return Outdated("The database")

    def differences(self) -> list[str]:
        if (own := self.members.serving.get(self.name)) is None:
            return []
        return [
            f"The replica {name} has another configuration, in {', '.join(parts)}."
            for name, other in self.members.serving.items()
            if (parts := join_checks.differing(own.digests, other.digests))
        ]

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        with self._signals.watching(MEMBERS, "") as change:
            while True:
                while not self._may_lead():
                    await wait_and_clear(change, self.tick)
                task = asyncio.ensure_future(work())
                try:
                    while self._may_lead():
                        # Any later, and it could join again and so let `confirm` pass that work.
                        left = self.takeover - self._silence()
                        await wait_and_clear(change, min(self.tick, left))
                finally:
                    task.cancel()
                    await asyncio.wait([task])

    def _silence(self) -> float:
        return time.monotonic() - self.beat_at

    def _may_lead(self) -> bool:
        # One that has lost the database must not go on polling Telegram beside its successor.
        return self.is_leader and self._silence() < self.takeover

    async def _refresh(self) -> None:
        async with self._refreshing:
            for cache, version in (
                await self._database.read(self.versions, snapshot=False)
            ).items():
                if self._versions.get(cache) != version:
                    await self._caches[cache]()
                    self._versions[cache] = version

    async def _load_members(self) -> None:
        was_leader = self.is_leader
        self.members = await self._database.read(Members.read)
        self._signals.send_here(MEMBERS)
        self._signals.send_here(CHANGED)
        if self.is_leader != was_leader:
            logger.info("The leader is now %s", self.members.leader)
            self._signals.send_here(LEADER_CHANGED)


def _takeover_seconds() -> float:
    written = os.environ.get("ROOST_TAKEOVER_SECONDS") or str(TAKEOVER_SECONDS)
    with suppress(ValueError):
        if 1 <= float(written) <= 86400:
            return float(written)
    raise ConfigError(f"ROOST_TAKEOVER_SECONDS is {written!r}. Give a number from 1 to 86400.")
