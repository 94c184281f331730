"""Runs the one loop in which a replica sends its heartbeat, takes work and hands work back.

Each round reads all that is owed to this replica, and writes only if there is something to do. A
signal only makes the next round come sooner.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, update

from roost.cluster import news
from roost.cluster.heartbeat import Heartbeat
from roost.cluster.held_runs import HeldRuns
from roost.cluster.jobs import Jobs, SessionJob
from roost.cluster.leader_calls import LeaderCalls
from roost.cluster.links import ClusterLinks
from roost.cluster.membership import Membership
from roost.cluster.news import HeldRun, News
from roost.cluster.notify import MEMBERS, wait_and_clear
from roost.cluster.placement import Placement
from roost.cluster.replica import Replica
from roost.core.errors import RoostError
from roost.core.rows import ReplicaRow, RunRow
from roost.engine.runs.queue import Queue
from roost.engine.runs.recovery import Recovered
from roost.features.inbox.inboxes import Inboxes
from roost.host.server.local_hosts import LocalHosts
from roost.store.db import opening
from roost.store.db.backend import Outdated, StorageUnavailable
from roost.store.db.database import Database
from roost.store.tables import REVISION
from roost.store.tables.cluster import replicas

logger = logging.getLogger(__name__)
# So that one round neither delays the next heartbeat nor holds many locks.
MAX_FETCHED = 20
MAX_CLAIMED = 200


class _GivenUp(Exception):
    """Says that the others have found this replica silent."""


@dataclass
class PollLoop:
    _database: Database
    _queue: Queue
    _local_hosts: LocalHosts
    _inboxes: Inboxes
    _replica: Replica
    _held: HeldRuns
    _placement: Placement
    _membership: Membership
    _heartbeat: Heartbeat
    _jobs: Jobs
    _links: ClusterLinks
    _leader_calls: LeaderCalls

    def __post_init__(self) -> None:
        self._is_due = asyncio.Event()
        self._next: list[asyncio.Future[None]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._workers: list[int] = []

    def start(self, receiving: asyncio.Task[None]) -> None:
        self._tasks = [receiving, asyncio.create_task(self._serve())]

    def wake(self) -> None:
        self._is_due.set()

    async def poll(self) -> None:
        """Waits for a whole round that begins after this call."""
        if self._tasks and not self._replica.is_outdated.is_set():
            done = asyncio.get_running_loop().create_future()
            self._next.append(done)
            self.wake()
            await done

    async def retire(self) -> None:
        await self._database.write(self._membership.retire)
        self.wake()

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        _release(self._next)

    async def _serve(self) -> None:
        complaint = None
        while True:
            waiting = list(self._next)
            try:
                try:
                    # A round that failed may have left a fetched job, which a heartbeat finds.
                    await self._round(beats=self._heartbeat.is_due or complaint is not None)
                except _GivenUp:
                    await self._rejoin()
                complaint = None
                _release(waiting)
                del self._next[: len(waiting)]
            except Exception as error:
                if await self._is_outdated():
                    return self._stop_for_good()
                if complaint != str(error):
                    complaint = str(error)
                    is_bug = not isinstance(error, RoostError)
                    logger.error("This replica has to wait: %s", error, exc_info=is_bug)
                await asyncio.sleep(self._replica.tick / 2)
                continue
            await wait_and_clear(self._is_due, self._replica.tick)

    async def _round(self, beats: bool) -> None:
        fetched = await self._beat() if beats else []
        found = await self._look(self._held.is_busy)
        if self._replica.is_leaving:
            fetched = []
        else:
            fetched += found.urgent[:MAX_FETCHED]
            fetched += await self._fetch() if found.has_waiting else []
        if fetched:
            take = partial(self._placement.take, fetched=fetched)
            await self._database.write(take, exclusive=False)
            found = await self._look(is_busy=True)
        # A claimed run may need a secret or an agent that was stored a moment ago.
        await self._replica.refresh_to(found.versions)
        self._held.apply(found, await self._claim(self._held.to_claim(found.held)))
        if stopped := self._held.to_hand_over(found.held):
            await self._database.write(lambda c: self._membership.hand_over(c, stopped))
            self._held.handed_over(stopped)
        for job in fetched:
            await self._jobs.finish(job.id)
        await self._publish(found.own)
        await self._leader_calls.drop_abandoned(found.calls)
        await self._links.remove_gone()
        if fetched:
            self.wake()

    async def _beat(self) -> list[SessionJob]:
        if (survey := await self._heartbeat.beat(self._workers)) is None:
            raise _GivenUp
        return survey.fetched

    async def _look(self, is_busy: bool) -> News:
        replica = self._replica
        read = partial(news.read, name=replica.name, worker=replica.worker, is_busy=is_busy)
        if (found := await self._database.read(read, snapshot=False)) is None:
            raise _GivenUp
        if found.revision != REVISION:
            raise Outdated("The database")
        self._workers = found.workers
        return found

    async def _fetch(self) -> list[SessionJob]:
        fetched: list[SessionJob] = []
        while len(fetched) < min(self._queue.room, MAX_FETCHED):
            if (job := await self._jobs.fetch(self._replica.worker)) is None:
                break
            fetched.append(job)
        return fetched

    async def _claim(self, wanted: list[HeldRun]) -> list[tuple[RunRow, Recovered]]:
        if len(wanted) > MAX_CLAIMED:
            self.wake()
        if not (chosen := {run.id: run.session_id for run in wanted[:MAX_CLAIMED]}):
            return []
        claim = partial(self._placement.claim, sessions_by_run=chosen)
        return await self._database.write(claim, exclusive=False)

    async def _publish(self, stored: ReplicaRow) -> None:
        """Brings this replica's own row up to date."""
        replica = self._replica
        online = self._inboxes.online() if replica.is_leader else []
        own = {"digests": self._heartbeat.digests, "pulled": online}
        is_news = any(getattr(stored, name) != value for name, value in own.items())
        has_room = self._queue.room > 0

        def publish(connection: Connection) -> None:
            row = update(replicas).filter_by(worker=stored.worker)
            connection.execute(row.values(has_room=has_room, **own))
            if is_news:
                replica.changed(connection, MEMBERS)

        if is_news or has_room != stored.has_room:
            await self._database.write(publish, exclusive=False, quiet=True)
        if is_news:
            self.wake()

    async def _is_outdated(self) -> bool:
        with suppress(StorageUnavailable):
            return await self._database.read(opening.revision) != REVISION
        return False

    def _stop_for_good(self) -> None:
        logger.error("A newer Roost has upgraded the database, so this replica stops")
        self._replica.is_leaving = True
        self._replica.is_outdated.set()
        self._held.abandon()
        _release(self._next)

    async def _rejoin(self) -> None:
        self._held.abandon()
        await self._local_hosts.review()
        if self._replica.is_leaving:
            self._heartbeat.note_beat(time.monotonic())  # Its runs wait for that before they stop.
        else:
            await self._heartbeat.rejoin()
            self.wake()


def _release(waiting: list[asyncio.Future[None]]) -> None:
    for future in waiting:
        if not future.done():
            future.set_result(None)
