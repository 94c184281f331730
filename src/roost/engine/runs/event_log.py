"""Commits all that a run writes, and shows an event to nobody before that."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, Unpack

from pydantic_core import to_json
from sqlalchemy import Connection

from roost.core.events import GATHER_SECONDS, Delta, Event, Logged, PartialMessage
from roost.core.rows import RunColumns, RunRow
from roost.engine.coordinator import Coordinator
from roost.store import events, locks, runs
from roost.store.db.backend import Job, StorageUnavailable, Unmet
from roost.store.db.database import GROUP_SECONDS, Database
from roost.store.db.statements import lock

T = TypeVar("T")
logger = logging.getLogger(__name__)
RECENT_BATCHES = 8


class Superseded(Exception):
    """Says that a later attempt or another replica has the run, so this one may not write."""


@dataclass
class _Change:
    """Sets columns of the run's row."""

    run_id: str
    columns: RunColumns

    def __call__(self, connection: Connection) -> None:
        runs.change(connection, self.run_id, **self.columns)


@dataclass
class _Batch:
    events: list[Logged] = field(default_factory=list)
    jobs: list[Job[Any]] = field(default_factory=list)
    waiters: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    """Each waits for the result of the job at its position."""
    change: _Change | None = None
    """It is the job that further changes of the run's row can join."""
    charges: list[Job[Any]] = field(default_factory=list)
    """These jobs are tried by themselves when the batch cannot be written."""
    late: list[Job[Any]] = field(default_factory=list)
    """They are the charges that are not yet among the `jobs`."""
    locks: list[str] = field(default_factory=list)
    """Its jobs need these, beside those of the run's session and tree."""
    ends_attempt: bool = False
    starts_call: bool = False
    """Something is about to be done that must not be repeated, even after a power cut."""

    def add_late_jobs(self) -> None:
        self.jobs += self.late
        self.late.clear()


@dataclass(eq=False, repr=False)
class RunLog:
    """Gathers one run's writes. Those with no `await` in between are committed together."""

    _writer: "LogWriter"
    _run: RunRow
    last_id: int
    _on_superseded: Callable[[], None]
    _pass_up: Callable[[RunRow, Event], None]

    def __post_init__(self) -> None:
        self.number = self._run.number
        self.attempt = self._run.attempt
        self.lease = self._run.lease
        self.locks = locks.of_run(self._run)
        self.committed_id = self.last_id
        self.closed = False
        self.is_superseded = False
        self._last_type = ""
        self._batch = _Batch()
        self._unheard: Exception | None = None
        """It failed jobs for which nobody waited, so it fails the next awaited commit too."""
        self._recent: deque[list[Logged]] = deque(maxlen=RECENT_BATCHES)
        self._followers: set[asyncio.Future[None]] = set()

    def append(self, event: Event) -> None:
        if self._last_type == "done":  # The run is sealed, and more would read as tampering.
            return
        batch, kind, data = self._batch, event.type, to_json(event).decode()
        is_first = kind != self._last_type
        self.last_id, self._last_type = self.last_id + 1, kind
        batch.events.append(Logged(self.last_id, kind, data))
        if kind == "tool_started":
            batch.starts_call = True
        if is_first or len(batch.events) == 1:  # Otherwise the batch is already scheduled.
            is_text = isinstance(event, PartialMessage) and isinstance(event.partial, Delta)
            self._writer.schedule(self, urgent=is_text and is_first)

    def announce(self, event: Event) -> None:
        """Appends an event here and in the runs above, whose listeners can decide."""
        self.append(event)
        if self._run.lineage:
            self._pass_up(self._run, event)

    def defer(self, job: Job[Any]) -> None:
        """Adds a job to the next commit. It must not read the run's row."""
        self._batch.jobs.append(job)
        self._writer.schedule(self)

    def charge(self, job: Job[Any]) -> None:
        """Defers a job that stores spend, which holds whatever becomes of the rest of the commit.

        It runs as late as it can, since other runs wait for its row until the commit.
        """
        self._batch.charges.append(job)
        self._batch.late.append(job)
        self._writer.schedule(self)

    def change(self, **columns: Unpack[RunColumns]) -> None:
        """Changes the run's row in the next commit. Changes between commits make one statement."""
        if change := self._batch.change:
            change.columns |= columns
        else:
            self._batch.change = _Change(self._run.id, columns)
            self.defer(self._batch.change)

    def commit(
        self, job: Job[T], locks: Iterable[str] = (), reads_spend: bool = True
    ) -> asyncio.Future[T]:
        """Commits `job` with all that was added before it.

        On PostgreSQL it keeps out only the writes of its session and its tree, and those that take
        one of the `locks`.
        """
        if reads_spend:
            self._batch.add_late_jobs()
        self._batch.locks += locks
        self._batch.change = None  # The job must not see a later change.
        future = asyncio.get_running_loop().create_future()
        self._batch.waiters[len(self._batch.jobs)] = future
        self._batch.jobs.append(job)
        self._writer.schedule(self, urgent=True)
        return future

    def sync_next_commit(self) -> None:
        """Makes the commit of what is added now outlast a power cut, as a tool's start does."""
        self._batch.starts_call = True

    def commit_next_attempt(self, job: Job[T]) -> asyncio.Future[T]:
        """Commits a job that raises the run's attempt by one, and goes on as that attempt."""
        self._batch.ends_attempt = True
        return self.commit(job)

    def flush(self) -> asyncio.Future[None]:
        return self.commit(lambda _: None, reads_spend=False)

    def recent(self, after: int) -> list[Logged] | None:
        """Gives the committed events after that id, or None if only the database has them."""
        if after >= self.committed_id:
            return []
        if not self._recent or self._recent[0][0].id > after + 1:
            return None
        if self._recent[-1][0].id == after + 1:  # A follower that keeps up asks for this.
            return self._recent[-1]
        fresh = (batch for batch in self._recent if batch[-1].id > after)
        return [event for batch in fresh for event in batch if event.id > after]

    async def changed(self) -> None:
        """Waits for the next commit, for the end, or for a `wake`."""
        future = asyncio.get_running_loop().create_future()
        self._followers.add(future)
        try:
            await future
        finally:
            self._followers.discard(future)

    def wake(self) -> None:
        for follower in self._followers:
            if not follower.done():
                follower.set_result(None)

    def close(self) -> None:
        self.closed = True
        self.wake()

    def _take(self) -> _Batch:
        batch, self._batch = self._batch, _Batch()
        batch.add_late_jobs()
        if self._unheard and batch.waiters:
            batch.jobs.append(partial(_raise, self._unheard))
            self._unheard = None
        return batch

    def _publish(self, batch: _Batch, results: list[Any] | Exception) -> None:
        if self.is_superseded:
            results = Superseded()
        elif isinstance(results, Superseded):
            self._on_superseded()
        for position, waiter in batch.waiters.items():
            if waiter.done():
                continue
            if isinstance(results, Exception):
                waiter.set_exception(results)
            else:
                waiter.set_result(results[position])
        if isinstance(results, Exception):
            if batch.events and batch.events[-1].id == self.last_id:  # Nothing follows the loss.
                self.last_id, self._last_type = self.committed_id, ""
            if batch.jobs and not batch.waiters:
                self._unheard = results
            return
        self.attempt += batch.ends_attempt
        if batch.events:
            self._recent.append(batch.events)
            self.committed_id = batch.events[-1].id
            self.wake()


class LogWriter:
    """Commits the batches of all logs: on SQLite in one transaction, on PostgreSQL side by side."""

    def __init__(self, database: Database, coordinator: Coordinator) -> None:
        self.is_stalled = False
        self._database = database
        self._coordinator = coordinator
        self._dirty: dict[RunLog, bool] = {}
        """It has the logs with something to write, and says for each whether that is urgent."""
        self._writing: dict[RunLog, asyncio.Task[None]] = {}
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._gathered_at = 0.0
        """It is when the writes that are not urgent are next committed."""
        self._task = asyncio.create_task(self._write_all())

    def schedule(self, log: RunLog, urgent: bool = False) -> None:
        self._dirty[log] = urgent or self._dirty.get(log, False)
        if urgent:
            self._due.set()
        elif self._timer is None:
            self._timer = self._task.get_loop().call_at(self._gathered_at, self._gather)

    async def close(self) -> None:
        tasks = {self._task, *self._writing.values()}
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def _gather(self) -> None:
        self._timer = None
        self._dirty = dict.fromkeys(self._dirty, True)
        self._due.set()

    async def _write_all(self) -> None:
        while True:
            await self._due.wait()
            if self._writing:  # On SQLite, the database's own thread waits.
                await asyncio.sleep(GROUP_SECONDS)
            self._due.clear()
            if not (batches := self._take_due()):
                continue
            self._gathered_at = self._task.get_loop().time() + GATHER_SECONDS
            if self._timer and not self._dirty:
                self._timer.cancel()
                self._timer = None
            if not self._database.has_many_writers:
                await self._commit(batches)
                continue
            for group in _groups(batches):
                task = asyncio.create_task(self._commit_beside(group))
                self._writing |= dict.fromkeys(group, task)

    def _take_due(self) -> dict[RunLog, _Batch]:
        """Takes the batches to write now. SQLite's one transaction takes all that there is."""
        due = list(self._dirty)
        if self._database.has_many_writers:
            due = [log for log in due if self._dirty[log] and log not in self._writing]
        for log in due:
            del self._dirty[log]
        return {log: log._take() for log in due}

    async def _commit_beside(self, batches: dict[RunLog, _Batch]) -> None:
        await self._commit(batches)
        for log in batches:
            del self._writing[log]
            if self._dirty.get(log):
                self._due.set()

    async def _commit(self, batches: dict[RunLog, _Batch]) -> None:
        results: dict[RunLog, Any] | None = None
        has_jobs = any(batch.jobs for batch in batches.values())
        synced = any(batch.starts_call for batch in batches.values())
        types = {event.type for batch in batches.values() for event in batch.events}
        quiet = not has_jobs and types <= {"partial_message"}
        write = partial(self._write, batches=batches)
        while results is None:
            try:
                results = await self._database.write(write, False, synced, quiet)
            except Unmet:
                results = {}
            except StorageUnavailable as error:
                # Runs stall at their next checkpoint and carry on when there is room again.
                if not self.is_stalled:
                    logger.error("%s Trying again every second.", error)
                self.is_stalled = True
                await asyncio.sleep(1)
            except Exception as error:
                if len(batches) > 1:
                    for log, batch in batches.items():
                        await self._commit({log: batch})
                    return
                logger.exception("A run's log could not be written")
                results = dict.fromkeys(batches, error)
                for log, batch in batches.items():
                    if batch.charges:
                        await self._commit({log: _Batch(jobs=batch.charges)})
        self.is_stalled = False
        await self._coordinator.confirm()
        for log, batch in batches.items():
            log._publish(batch, results[log] if log in results else Superseded())

    def _write(self, connection: Connection, batches: dict[RunLog, _Batch]) -> dict[RunLog, Any]:
        for log, batch in batches.items():
            if batch.jobs:
                lock(connection, *log.locks, *batch.locks)
        current = _current(connection, batches)
        logs = {log.number: batch.events for log, batch in current.items() if batch.events}
        events.append(connection, logs)
        self._coordinator.logged(connection, logs)
        return {log: [job(connection) for job in batch.jobs] for log, batch in current.items()}


def _raise(error: Exception, _: Connection) -> None:
    raise error


def _groups(batches: dict[RunLog, _Batch]) -> Iterator[dict[RunLog, _Batch]]:
    """Gives each batch with jobs a transaction. Mere events need no lock, and share one."""
    yield from ({log: batch} for log, batch in batches.items() if batch.jobs)
    if only_events := {log: batch for log, batch in batches.items() if not batch.jobs}:
        yield only_events


def _current(connection: Connection, batches: dict[RunLog, _Batch]) -> dict[RunLog, _Batch]:
    """Leaves out the logs that are superseded. A single one fails with `Unmet`, to save a read."""
    if len(batches) == 1:
        [log] = batches
        events.require_attempt(connection, log.number, log.attempt, log.lease)
        return batches
    stored = events.attempts(connection, [log.number for log in batches])
    return {
        log: batch
        for log, batch in batches.items()
        if stored.get(log.number) == (log.attempt, log.lease)
    }
