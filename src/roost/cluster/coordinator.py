"""Puts a replica together, and lets its engine serve any run, whichever replica holds that."""

import asyncio
import json
import logging
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from roost.cluster import jobs, join_checks
from roost.cluster.heartbeat import Heartbeat
from roost.cluster.held_runs import HeldRuns
from roost.cluster.leader_calls import LeaderCalls
from roost.cluster.links import ClusterLinks
from roost.cluster.membership import Membership
from roost.cluster.notify import (
    ANSWERED,
    ENDED,
    LOGGED,
    MEMBERS,
    RELEASE,
    WORK,
    PgNotify,
    wait_and_clear,
)
from roost.cluster.placement import Placement
from roost.cluster.poll_loop import PollLoop
from roost.cluster.replica import Replica
from roost.core.errors import NotFound, RoostError
from roost.core.events import Event, Logged
from roost.core.rows import RunRow, SessionRow
from roost.core.run import UNFINISHED
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Follower
from roost.engine.engine import Engine, QueueFull
from roost.engine.runs.active import ActiveRun
from roost.engine.runs.queue import Queue
from roost.engine.runs.runtimes import Runtimes
from roost.engine.runs.submit import Submission
from roost.engine.signals import ROOM, SESSION
from roost.features.inbox.operations import InboxOperations
from roost.host.server.local_hosts import LocalHosts
from roost.identity.key import NodeKey
from roost.store import events, locks, run_tree, runs
from roost.store.db.backend import StorageUnavailable
from roost.store.db.database import Database
from roost.store.db.statements import lock

logger = logging.getLogger(__name__)
# A lost signal can make a stream or a wait this late.
POLL_SECONDS = 5
STOP_SECONDS = 3
# Runs enter the queue side by side, until it has only so many places left.
LAST_PLACES = 50


class ClusterCoordinator(Replica):
    """Adds to a `Replica` all that concerns runs. That part works once `attach` has been called."""

    places_runs = True

    def __init__(self, url: str, home: Path, database: Database, key: NodeKey) -> None:
        self.signals = PgNotify(url, database)
        super().__init__(join_checks.name_of(home), database, self.signals)
        self.links = ClusterLinks(database, self.signals, self)
        self.leader_calls = LeaderCalls(database, key, self.signals, self)
        self._key = key
        self._jobs = jobs.Jobs(url)
        self._has_joined = False
        self._is_closed = False

    def attach(
        self,
        engine: Engine,
        catalog: Catalog,
        queue: Queue,
        runtimes: Runtimes,
        local_hosts: LocalHosts,
        inbox: InboxOperations,
    ) -> None:
        """Is handed the parts that are made after it."""
        self._engine, self._catalog, self._queue, self._runtimes = engine, catalog, queue, runtimes
        self._placement = Placement(catalog, queue, self.signals, self)
        membership, shared = Membership(self, self._placement), (self.links, self.leader_calls)
        self._held = HeldRuns(engine, self.signals, self, self._placement, *shared, inbox)
        self._heartbeat = Heartbeat(
            self._database, catalog, self._key, self, membership, self._jobs
        )
        own = self, self._held, self._placement, membership, self._heartbeat, self._jobs
        self._poll_loop = PollLoop(self._database, queue, local_hosts, inbox.inboxes, *own, *shared)
        self.signals.listen(ROOM, lambda _: self._poll_loop.wake())
        self.signals.listen(WORK, self._on_work)
        self.signals.listen(RELEASE, self._on_release)

    async def join(self) -> None:
        await self._jobs.open()
        await self._heartbeat.join()
        self._has_joined = True
        self._poll_loop.start(asyncio.create_task(self.signals.receive()))
        await self._poll_loop.poll()

    @asynccontextmanager
    async def leaving(self) -> AsyncIterator[None]:
        if not self._has_joined:
            yield
            await self._jobs.close()
            return
        self.is_leaving = True
        self._held.perform_calls([])
        self.signals.send_here(MEMBERS)
        retiring = asyncio.create_task(_tell_of_stop(self._poll_loop.retire()))
        self.links.end_all()
        yield
        await retiring
        await self._poll_loop.stop()
        await _tell_of_stop(self._heartbeat.leave())
        self._is_closed = True
        self.signals.wake_all(LOGGED, ENDED, ANSWERED)
        await self._jobs.close()

    @contextmanager
    def admitting(self, submission: Submission) -> Iterator[Submission]:
        server, agent = self._catalog.config.server, submission.resolved.agent
        # A task for an inbox agent stays queued until its worker acknowledges it.
        will_wait = agent.kind.pulls_tasks or self._engine.is_offline(agent)
        run_id = str(uuid.uuid4())

        def admit(connection: Connection) -> None:
            queues = will_wait or self._placement.must_queue(connection, run_id, submission)
            if queues and _is_queue_full(connection, server.max_queued):
                raise QueueFull
            if submission.precondition:
                submission.precondition(connection)

        with self._held.arriving(run_id):
            yield replace(submission, precondition=admit, run_id=run_id)

    def place(self, connection: Connection, run: RunRow, session: SessionRow) -> RunRow:
        return self._placement.place(connection, run, session)

    def release(self, connection: Connection, run: RunRow) -> None:
        self._placement.release(connection, run)

    def take(self, run: RunRow) -> bool:
        if run.replica == self.name:
            self.signals.send_here(LOGGED, str(run.number))  # Its followers may now read it here.
            return False
        self.signals.send_here(SESSION, run.session_id)
        self._poll_loop.wake()
        return True

    def forget(self, active: ActiveRun) -> None:
        self._held.forget(active)

    def pass_up(self, run: RunRow, event: Event) -> None:
        self._held.pass_up(run, event)

    def wake_holders(self) -> None:
        self.signals.send(WORK)

    async def follow(
        self, run: RunRow, after: int, here: Follower
    ) -> AsyncGenerator[list[Logged], None]:
        with self.signals.watching(LOGGED, str(run.number)) as news:
            while True:
                if run.id in self._engine.active:
                    async with aclosing(here(run, after)) as batches:
                        with suppress(StorageUnavailable):
                            async for batch in batches:
                                after = batch[-1].id if batch else after
                                yield batch
                                if batch and batch[-1].type == "done":
                                    return
                batch, is_over = [], False
                with suppress(StorageUnavailable):
                    read = partial(_news_of, run=run, after=after)
                    batch, is_over = await self._database.read(read)
                if batch:
                    after = batch[-1].id
                    yield batch
                elif is_over or self._is_closed:
                    return
                elif not await wait_and_clear(news, POLL_SECONDS):
                    yield []

    async def ended(self, run_id: str) -> None:
        with self.signals.watching(ENDED, run_id) as news:
            while not self._is_closed:
                with suppress(StorageUnavailable):
                    run = await self._database.read(partial(_find, run_id=run_id))
                    if run is None or run.state not in UNFINISHED:
                        if active := self._engine.active.get(run_id):
                            await asyncio.wait([active.task])
                        if run and run.lineage:  # What it relayed comes before its answer.
                            await self._poll_loop.poll()
                        return
                await wait_and_clear(news, POLL_SECONDS)

    def _on_work(self, queue: str) -> None:
        has_room = queue == jobs.ANYONE and self._queue.room > 0
        if has_room or queue in ("", self.name):
            self._poll_loop.wake()

    def _on_release(self, subject: str) -> None:
        host, key, cursor = json.loads(subject)
        self._runtimes.holding(host).release(host, key, cursor)


async def _tell_of_stop(write: Awaitable[None]) -> None:
    try:
        await asyncio.wait_for(write, STOP_SECONDS)
    except (RoostError, TimeoutError):
        logger.warning("The other replicas could not be told of this stop. They will notice.")


def _is_queue_full(connection: Connection, limit: int) -> bool:
    if run_tree.count(connection, state="queued") + LAST_PLACES < limit:
        return False
    lock(connection, locks.QUEUE)
    return run_tree.count(connection, state="queued") >= limit


def _find(connection: Connection, run_id: str) -> RunRow | None:
    """Gives the run, or None once its session is deleted."""
    with suppress(NotFound):
        return runs.find(connection, run_id)
    return None


def _news_of(connection: Connection, run: RunRow, after: int) -> tuple[list[Logged], bool]:
    """Gives the run's next events, and whether there will be no more."""
    if batch := events.after(connection, run.number, after):
        return batch, False
    now = _find(connection, run.id)
    return [], now is None or now.state not in UNFINISHED
