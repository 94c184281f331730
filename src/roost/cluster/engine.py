"""Extends the engine, so that a replica serves any run, whichever replica holds that."""

import asyncio
import json
import logging
import uuid
from collections.abc import AsyncGenerator, Awaitable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection, delete, insert, select

from roost.cluster import jobs
from roost.cluster.leader_calls import LeaderCalls
from roost.cluster.links import ClusterLinks
from roost.cluster.news import HeldRun, News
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
from roost.cluster.placement import ClusterPlacement
from roost.cluster.poll_loop import PollLoop
from roost.cluster.replica import Replica
from roost.core.errors import NotFound, RoostError
from roost.core.events import Event, Logged
from roost.core.rows import ApprovalRow, RelayRow, RunRow
from roost.core.run import UNFINISHED, Run
from roost.engine.engine import GRACE_SECONDS, Engine, QueueFull
from roost.engine.runs.active import ActiveRun
from roost.engine.runs.recovery import Recovered
from roost.engine.runs.submit import Submission
from roost.engine.signals import ROOM, SESSION
from roost.features.inbox.operations import InboxOperations
from roost.features.remote_hosts.host import JOINED
from roost.host.protocol import attempt_key
from roost.store import events, locks, run_tree, runs
from roost.store.db.backend import StorageUnavailable
from roost.store.db.statements import lock, values_of
from roost.store.tables.cluster import relays
from roost.store.tables.work import IS_OPEN
from roost.store.tables.work import runs as table

logger = logging.getLogger(__name__)
# A lost signal can make a stream or a wait this late.
POLL_SECONDS = 5
STOP_SECONDS = 3
# Runs enter the queue side by side, until it has only so many places left.
LAST_PLACES = 50


@dataclass
class ClusterEngine(Engine):
    _signals: PgNotify
    _replica: Replica
    _placement: ClusterPlacement
    _links: ClusterLinks
    _leader_calls: LeaderCalls
    _poll_loop: PollLoop
    _inbox_operations: InboxOperations

    def __post_init__(self) -> None:
        super().__post_init__()
        self._handing_over: set[str] = set()
        self._awaited: set[str] = set()
        """A round has passed over the sessions of these runs, since they were being stored."""
        self._relayed: dict[str, int] = {}
        """It has, for each run, the number of the last relayed event that its log was given."""
        self._has_joined = False
        self._is_closed = False
        self._signals.listen(ROOM, lambda _: self._poll_loop.wake())
        self._signals.listen(WORK, self._on_work)
        self._signals.listen(RELEASE, self._on_release)

    async def open(self) -> None:
        await self._poll_loop.join()
        self._has_joined = True
        self._poll_loop.start(self, asyncio.create_task(self._signals.receive()))
        await self._poll_loop.poll()

    async def recover(self, session_id: str | None = None) -> None:
        """Does nothing, since each round takes up the unfinished runs."""

    async def close(self, grace: float = GRACE_SECONDS) -> None:
        if self.is_stopping or not self._has_joined:
            return await super().close(grace)
        self._replica.is_leaving = True
        self._perform_calls([])
        self._signals.send_here(MEMBERS)
        retiring = asyncio.create_task(_tell_of_stop(self._poll_loop.retire()))
        self._links.end_all()
        await super().close(grace)
        await retiring
        await self._poll_loop.stop()
        await _tell_of_stop(self._poll_loop.leave())
        self._is_closed = True
        self._signals.wake_all(LOGGED, ENDED, ANSWERED)

    async def follow(self, run: RunRow, after: int = 0) -> AsyncGenerator[list[Logged], None]:
        with self._signals.watching(LOGGED, str(run.number)) as news:
            while True:
                if run.id in self._active:
                    async with aclosing(super().follow(run, after)) as batches:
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

    async def get(self, run_id: str, wait: float = 0) -> Run:
        def read(connection: Connection) -> tuple[RunRow, Run, int]:
            row = runs.find(connection, run_id)
            return row, runs.view(connection, row), events.last_id(connection, row.number)

        if wait:
            row, run, seen = await self._database.read(read)
            if run.state not in ("queued", "running"):
                return run
            await self._wait_for_person(row, seen, wait)
        return await super().get(run_id)

    async def ended(self, run_id: str) -> None:
        """Waits until the run has ended anywhere, or this process stops."""
        if (active := self._active.get(run_id)) and not active.run.lineage:
            await super().ended(run_id)
            if active.end:
                return
        with self._signals.watching(ENDED, run_id) as news:
            while not self._is_closed:
                with suppress(StorageUnavailable):
                    run = await self._database.read(partial(_find, run_id=run_id))
                    if run is None or run.state not in UNFINISHED:
                        await super().ended(run_id)
                        if run and run.lineage:  # What it relayed comes before its answer.
                            await self._poll_loop.poll()
                        return
                await wait_and_clear(news, POLL_SECONDS)

    async def interrupt(self, session_id: str, run_id: str) -> None:
        if run_id in self._active:
            return await super().interrupt(session_id, run_id)
        self._signals.send(WORK)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ended(run_id), GRACE_SECONDS)

    @property
    def is_busy(self) -> bool:
        return bool(self._active)

    def to_hand_over(self, held: Sequence[HeldRun]) -> set[str]:
        leaving = {run.session_id for run in held} if self._replica.is_leaving else set()
        at_work = {active.run.session_id for active in self._active.values()}
        return (self._handing_over | leaving) - at_work

    def handed_over(self, session_ids: set[str]) -> None:
        self._handing_over -= session_ids
        if not self._replica.is_leaving:
            self._poll_loop.wake()  # They may have been placed here again.

    def to_claim(self, held: Sequence[HeldRun]) -> list[HeldRun]:
        if self._replica.is_leaving:
            return []
        # It may come back while its first run still stops here, and the next must not overtake.
        actives = self._active.values()
        lost = {active.run.session_id for active in actives if active.log.is_superseded}
        closed, wanted = self._handing_over | lost, []
        for run in held:
            if run.id in self._placement.arriving:  # Whoever stores it may start it.
                closed.add(run.session_id)
                self._awaited.add(run.id)
            elif run.id not in self._active and run.session_id not in closed:
                wanted.append(run)
        return wanted

    def apply(self, found: News, claimed: Sequence[tuple[RunRow, Recovered]]) -> None:
        for run, recovered in [] if self._replica.is_leaving else claimed:
            self._start(run, recovered)
        for held in found.held:
            if held.cancel_requested and (active := self._active.get(held.id)):
                active.cancel()
        for run_id, approval_id in found.decided:
            if active := self._active.get(run_id):
                active.notify(approval_id)
        for row in found.relayed:
            self._pass_on(row)
        calls = [] if self._replica.is_leaving else self._leader_calls.owed(found.calls)
        self._perform_calls(calls)
        self._hand_over_misplaced()

    def abandon(self) -> None:
        for active in self._active.values():
            active.abandon()
        self._links.end_all()
        self._perform_calls([])

    def _is_full(self, session_id: str | None, is_offline: bool) -> bool:
        return False  # `_store` counts the cluster's queue.

    async def _store(self, submission: Submission, is_full: bool) -> RunRow:
        server, agent = self._catalog.config.server, submission.resolved.agent
        placement, run_id = self._placement, str(uuid.uuid4())
        # A task for an inbox agent stays queued until its worker acknowledges it.
        will_wait = agent.kind.pulls_tasks or self.is_offline(agent)

        def admit(connection: Connection) -> None:
            queues = will_wait or placement.must_queue(connection, run_id, submission)
            if queues and _is_queue_full(connection, server.max_queued):
                raise QueueFull
            if submission.precondition:
                submission.precondition(connection)

        placement.arriving[run_id] = placement.room > 0
        try:
            admitted = replace(submission, precondition=admit, run_id=run_id)
            return await super()._store(admitted, is_full)
        finally:
            del placement.arriving[run_id]
            if run_id in self._awaited:
                self._awaited.remove(run_id)
                self._poll_loop.wake()

    def _take_new(self, run: RunRow) -> None:
        """Starts a run that is first in its session. A round starts the others, in their order."""
        if run.replica == self._replica.name:
            self._start(run, None)
        else:
            self._signals.send_here(SESSION, run.session_id)
            self._poll_loop.wake()

    async def _announce(self, decided: Awaitable[ApprovalRow]) -> ApprovalRow:
        approval = await super()._announce(decided)
        if approval.run_id not in self._active:
            self._signals.send(WORK)
        return approval

    def _start(self, run: RunRow, recovered: Recovered | None) -> None:
        super()._start(run, recovered)
        self._signals.send_here(LOGGED, str(run.number))

    def _forget(self, active: ActiveRun) -> None:
        super()._forget(active)
        run = active.run
        self._relayed.pop(run.id, None)
        if active.end is None:
            self._inbox_operations.inboxes.forget(run)
            if self.is_stopping or run.session_id in self._handing_over or active.log.is_superseded:
                self._poll_loop.wake()
            return
        self._signals.send_here(ENDED, run.id)
        self._signals.send_here(LOGGED, str(run.number))
        if active.end.cancelled:
            self._signals.send(WORK)
        host, ended = active.end.run.host or "", active.end.run
        if host.startswith(JOINED) and self._links.is_elsewhere(host.removeprefix(JOINED)):
            attempt = [host, attempt_key(ended.id, ended.attempt), ended.host_cursor]
            self._signals.send_to_others(RELEASE, json.dumps(attempt))

    def _pass_up(self, run: RunRow, event: Event) -> None:
        def tell(stored: asyncio.Future[None]) -> None:
            if stored.exception() is None:
                self._signals.send(WORK)

        log, above = self._active[run.id].log, run_tree.steps(run.lineage)
        log.commit(lambda c: _relay(c, above, event)).add_done_callback(tell)

    def _pass_on(self, row: RelayRow) -> None:
        active = self._active.get(row.run_id)
        if active and row.number > self._relayed.get(row.run_id, 0):
            self._relayed[row.run_id] = row.number
            if active.log.last_id:
                active.log.append(Logged(0, row.type, row.data).parse())
            active.log.defer(lambda c: c.execute(delete(relays).filter_by(number=row.number)))

    def _hand_over_misplaced(self) -> None:
        """Stops the sessions that belong where their joined host is connected, or at the leader."""
        members, seen = self._replica.members, set()
        for active in self._active.values():
            session_id = active.run.session_id
            if session_id not in seen and not active.log.is_superseded:
                seen.add(session_id)
                needed = self._placement.needed(members, active.run, active.host)
                if needed and needed != self._replica.name:
                    self._handing_over.add(session_id)
            if session_id in self._handing_over:
                active.stop(0)

    def _perform_calls(self, calls: Sequence[str]) -> None:
        self._leader_calls.perform(self, self._inbox_operations, calls)

    def _on_work(self, queue: str) -> None:
        has_room = queue == jobs.ANYONE and self._queue.room > 0
        if has_room or queue in ("", self._replica.name):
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


def _relay(connection: Connection, above: Iterable[str], event: Event) -> None:
    query = select(table.c.id).where(table.c.id.in_(above), IS_OPEN)
    for run_id in connection.scalars(query).all():
        row = RelayRow(run_id=run_id, type=event.type, data=event.model_dump_json())
        connection.execute(insert(relays), values_of(row))
