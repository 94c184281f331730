"""Runs the one loop in which a replica sends its heartbeat, takes work and hands work back.

Each round is one transaction that reads all that is owed to this replica. A signal only makes the
next round come sooner.
"""

import asyncio
import logging
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from sqlalchemy import Connection, select, update

from roost.cluster import jobs, join_checks
from roost.cluster.leader_calls import LeaderCalls
from roost.cluster.links import ClusterLinks
from roost.cluster.membership import Membership
from roost.cluster.notify import MEMBERS, wait_and_clear
from roost.cluster.placement import IS_OPEN, ClusterPlacement, first_runs
from roost.cluster.replica import Replica
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.rows import ApprovalRow, RelayRow, RunRow
from roost.core.settings.config import ResolvedConfig
from roost.engine.agents.catalog import Catalog
from roost.engine.runs import recovery
from roost.engine.runs.queue import Queue
from roost.features.inbox.inboxes import Inboxes
from roost.host.server.local_hosts import LocalHosts
from roost.identity.credentials import owner_token
from roost.identity.key import NodeKey
from roost.store import runs
from roost.store.db.database import Database
from roost.store.db.statements import fetch_all
from roost.store.tables.cluster import relays, replicas
from roost.store.tables.work import approvals
from roost.store.tables.work import runs as table

logger = logging.getLogger(__name__)
# So that one round does not keep the other replicas from writing for long.
MAX_FETCHED = 50


class ReplicaWork(NamedTuple):
    """Holds what is stored for one replica: new runs, cancels, decisions and relayed events."""

    claimed: list[tuple[RunRow, recovery.Recovered]]
    cancelled: list[str]
    decided: Sequence[ApprovalRow]
    relayed: Sequence[RelayRow]


class OwnedRuns(NamedTuple):
    """Holds what the engine has at the start of a round."""

    runs: set[str]
    sessions: set[str]
    handing_over: set[str]
    """The runs of these sessions are stopping here, to be placed anew. None is claimed."""


class RunOwner(Protocol):
    def owned(self) -> OwnedRuns: ...

    def apply(self, before: OwnedRuns, work: ReplicaWork, calls: Sequence[str]) -> None: ...

    def abandon(self) -> None:
        """Gives up its runs, which are no longer this replica's."""


class _Round(NamedTuple):
    work: ReplicaWork
    calls: Sequence[str]
    versions: dict[str, str]
    given_up: list[str]
    has_more: bool


@dataclass
class PollLoop:
    _database: Database
    _catalog: Catalog
    _key: NodeKey
    _queue: Queue
    _local_hosts: LocalHosts
    _inboxes: Inboxes
    _replica: Replica
    _placement: ClusterPlacement
    _links: ClusterLinks
    _leader_calls: LeaderCalls

    def __post_init__(self) -> None:
        self._membership = Membership(self._replica, self._placement)
        self._is_due = asyncio.Event()
        self._next: list[asyncio.Future[None]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._steady_since = 0.0
        self._swept_at = 0.0
        self._online: list[str] = []
        self._digests: tuple[ResolvedConfig, dict[str, str]] | None = None

    async def join(self) -> None:
        """Raises `RoostError` if this replica does not share what it must."""
        replica, digests = self._replica, self._own_digests()

        def join(connection: Connection) -> int:
            jobs.install(connection)
            join_checks.check_digests(connection, self._replica.name, digests, replica.takeover)
            join_checks.check_folders(connection, self._catalog.home)
            return self._membership.join(connection, digests)

        began = time.monotonic()
        replica.worker = await self._database.write(join)
        self._note_beat(began)
        await replica.catch_up()
        logger.info("In the cluster as %s", self._replica.name)

    def start(self, owner: RunOwner, receiving: asyncio.Task[None]) -> None:
        self._tasks = [receiving, asyncio.create_task(self._serve(owner))]

    def wake(self) -> None:
        self._is_due.set()

    async def poll(self) -> None:
        """Waits for a whole round that begins after this call."""
        if self._tasks:
            done = asyncio.get_running_loop().create_future()
            self._next.append(done)
            self.wake()
            await done

    async def retire(self) -> None:
        worker = self._replica.worker
        await self._database.write(lambda c: self._membership.retire(c, worker))

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        _release(self._next)

    async def leave(self) -> None:
        worker = self._replica.worker
        await self._database.write(lambda c: self._membership.leave(c, worker))

    async def _serve(self, owner: RunOwner) -> None:
        complaint = ""
        while True:
            waiting = list(self._next)
            try:
                await self._round(owner)
                complaint = ""
                _release(waiting)
                del self._next[: len(waiting)]
            except Exception as error:
                if complaint != str(error):
                    complaint = str(error)
                    is_bug = not isinstance(error, RoostError)
                    logger.error("This replica has to wait: %s", error, exc_info=is_bug)
                await asyncio.sleep(self._replica.tick / 2)
                continue
            await wait_and_clear(self._is_due, self._replica.tick)

    async def _round(self, owner: RunOwner) -> None:
        replica = self._replica
        before, began = owner.owned(), time.monotonic()
        online = self._inboxes.online() if replica.is_leader else []
        own = {"digests": self._own_digests(), "pulled": online}
        step = partial(self._step, before=before, own=own, room=self._queue.room)
        if (found := await self._database.write(step, quiet=True)) is None:
            return await self._rejoin(owner)
        self._online = online
        self._note_beat(began)
        for name in found.given_up:
            logger.warning("The replica %s is silent, so the others take over its runs", name)
        # A claimed run may need a secret or an agent that was stored a moment ago.
        await replica.refresh_to(found.versions)
        owner.apply(before, found.work, found.calls)
        await self._links.remove_gone()
        if found.has_more:
            self.wake()

    def _step(
        self, connection: Connection, before: OwnedRuns, own: Json, room: int
    ) -> _Round | None:
        """Does a round's transaction. Gives None when the others have given this replica up."""
        replica, placement, worker = self._replica, self._placement, self._replica.worker
        row = update(replicas).filter_by(worker=worker)
        if not connection.execute(row.values(has_room=room > 0, **own)).rowcount:
            return None
        jobs.beat(connection, worker)
        if own["pulled"] != self._online:
            replica.changed(connection, MEMBERS)
        given_up = self._sweep(connection)
        held, fetched = table.c.job.in_(jobs.held_by(worker)), 0
        if replica.is_leaving:
            idle = first_runs(connection, held, table.c.session_id.not_in(before.sessions))
            placement.move(connection, idle)
        else:
            if stopped := before.handing_over - before.sessions:
                moving = first_runs(connection, held, table.c.session_id.in_(stopped))
                placement.move(connection, moving)
            fetched = self._fetch(connection, room)
        closed = None if replica.is_leaving else before.handing_over & before.sessions
        return _Round(
            _collect(connection, replica.name, worker, before.runs, closed),
            self._leader_calls.collect(connection),
            replica.versions(connection),
            given_up,
            has_more=fetched == MAX_FETCHED or 0 < room <= fetched,
        )

    def _fetch(self, connection: Connection, room: int) -> int:
        shared = min(room, MAX_FETCHED)
        fetched = 0
        for queue, most in ((self._replica.name, MAX_FETCHED), (jobs.ANYONE, shared)):
            while fetched < most and jobs.fetch(connection, queue, self._replica.worker):
                fetched += 1
        return fetched

    def _sweep(self, connection: Connection) -> list[str]:
        replica, now = self._replica, time.monotonic()
        if now - self._swept_at < replica.tick / 2 or self._replica.is_leaving:
            return []
        self._swept_at = now
        self._membership.take_urgent(connection)
        # After an outage every heartbeat is old. Only one who has been watching may judge.
        is_steady = now - replica.beat_at < replica.takeover / 2
        if not is_steady or now - self._steady_since < replica.takeover:
            return []
        return self._membership.give_up_silent(connection, replica.takeover)

    async def _rejoin(self, owner: RunOwner) -> None:
        replica = self._replica
        owner.abandon()
        await self._local_hosts.review()
        began = time.monotonic()
        if not replica.is_leaving:
            logger.warning("This replica was silent for too long, and its runs were taken over")
            digests = self._own_digests()
            if await self._database.read(self._membership.has_name):
                # A clone of this machine has joined under the same name.
                replica.name = join_checks.name_of(self._catalog.home, is_taken=True)
            join = partial(self._membership.join, digests=digests)
            replica.worker, self._online = await self._database.write(join), []
            await replica.catch_up()
            self.wake()
        self._note_beat(began)

    def _note_beat(self, began: float) -> None:
        replica, now = self._replica, time.monotonic()
        if now - replica.beat_at > replica.takeover / 2:
            self._steady_since = now
        replica.note_beat(began)

    def _own_digests(self) -> dict[str, str]:
        home, loaded = self._catalog.home, self._catalog.loaded
        if not (self._digests and self._digests[0] is loaded):
            self._digests = loaded, join_checks.digests(loaded, owner_token(home), self._key)
        return self._digests[1]


def _release(waiting: list[asyncio.Future[None]]) -> None:
    for future in waiting:
        if not future.done():
            future.set_result(None)


def _collect(
    connection: Connection, name: str, worker: int, known: set[str], closed: Container[str] | None
) -> ReplicaWork:
    """Claims the runs that are not `known`, except in `closed` sessions. None closes all."""
    is_held = IS_OPEN & table.c.job.in_(jobs.held_by(worker))
    columns = table.c["id", "session_id", "cancel_requested", "has_children"]
    held = connection.execute(select(*columns).where(is_held).order_by(table.c.number)).all()
    claimed = []
    for row in held:
        if row.id not in known and closed is not None and row.session_id not in closed:
            runs.change(connection, row.id, replica=name)
            claimed.append(recovery.take_up(connection, runs.find(connection, row.id)))
    decided: Sequence[ApprovalRow] = []
    if known:
        unlogged = approvals.c.decision.is_not(None) & ~approvals.c.logged
        query = select(approvals).join(table).where(is_held, unlogged)
        decided = fetch_all(connection, ApprovalRow, query)
    relayed: Sequence[RelayRow] = []
    if any(row.has_children for row in held):
        query = select(relays).join(table).where(is_held).order_by(relays.c.number)
        relayed = fetch_all(connection, RelayRow, query)
    return ReplicaWork(claimed, [row.id for row in held if row.cancel_requested], decided, relayed)
