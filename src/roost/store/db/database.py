"""Runs database jobs off the event loop, in a few threads that read and one or more that write."""

import asyncio
import logging
import math
import queue
import threading
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert

from roost.store.db.backend import Backend, InDoubt, Job, StorageUnavailable, T
from roost.store.db.sqlite import SQLite
from roost.store.tables.base import facts

RETRY_SECONDS = 0.2
# Once jobs have met, each commit waits a moment for more. So a lone run's never does.
GROUP_SECONDS = 0.001
BUSY_SECONDS = 0.1
logger = logging.getLogger(__name__)
PROBE_WAIT_SECONDS = 2
PROBE_FRESH_SECONDS = 1


async def retry_on_outage(call: Callable[[], Awaitable[T]]) -> T:
    """Repeats a call for as long as the database cannot be reached."""
    while True:
        try:
            return await call()
        except StorageUnavailable as error:
            if not error.is_outage:
                raise
        await asyncio.sleep(RETRY_SECONDS)


class _Entry(NamedTuple):
    job: Job[Any]
    future: asyncio.Future[Any]
    synced: bool
    on_commit: Callable[[], None] | None


class Database:
    """Runs exclusive jobs one at a time, across all replicas. Those that meet share a commit.

    A job may run twice, as when another in its group fails, and must change nothing outside the
    transaction.
    """

    def __init__(self, backend: Backend) -> None:
        self.on_change: Callable[[], None] | None = None
        """It is called on the event loop after each write that is not `quiet`."""
        self._backend = backend
        self._jobs: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._readers = ThreadPoolExecutor(backend.readers, "roost-read")
        self.has_many_writers = backend.writers > 1
        self.committed_at = -math.inf
        """It is the time of the latest commit, on the monotonic clock."""
        self._side_writers = ThreadPoolExecutor(backend.writers, "roost-side")
        self._settlers = ThreadPoolExecutor(1, "roost-settle")
        self._writer = threading.Thread(target=self._write_all, name="roost-write", daemon=True)
        self._writer.start()

    def write(
        self, job: Job[T], exclusive: bool = True, synced: bool = False, quiet: bool = False
    ) -> asyncio.Future[T]:
        """Queues a job, and gives its result once committed. Cancelling does not take it back.

        On PostgreSQL, jobs that are not `exclusive` run side by side and in any order. Each must
        take the locks of the rules that it relies on: see `store/locks.py`.
        A `synced` one outlasts a power cut, as every commit does on PostgreSQL.
        A `quiet` one, such as a heartbeat, changes nothing that a list shows.
        """
        future = asyncio.get_running_loop().create_future()
        entry = _Entry(job, future, synced, None if quiet else self.on_change)
        if exclusive or not self.has_many_writers:
            self._jobs.put(entry)
        else:
            self._side_writers.submit(self._commit_beside, entry)
        return future

    async def delete(self, job: Job[T]) -> T:
        """Writes a job that frees space, which must also work when the disk is full."""
        try:
            return await self.write(job)
        except StorageUnavailable:
            if not isinstance(self._backend, SQLite):
                raise
            return await asyncio.to_thread(self._backend.write_from_reserve, job)

    async def shrink(self) -> bool:
        """Gives some freed space back to the file system, and says whether there may be more."""
        return isinstance(self._backend, SQLite) and await asyncio.to_thread(self._backend.shrink)

    def read(self, job: Job[T], snapshot: bool = True) -> asyncio.Future[T]:
        """Runs a job. Without a `snapshot` it saves a round trip, and statements may disagree."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._readers, self._backend.read, job, snapshot)

    def close(self) -> None:
        self._closing.set()
        self._jobs.put(None)
        self._writer.join()
        for threads in (self._side_writers, self._settlers, self._readers):
            threads.shutdown()
        self._backend.close()

    def _write_all(self) -> None:
        busy_until = 0.0
        while not (self._closing.is_set() and self._jobs.empty()):
            first = self._jobs.get()
            if time.monotonic() < busy_until:
                time.sleep(GROUP_SECONDS)
            if entries := ([first] if first else []) + self._waiting():
                self._commit(entries)
            if len(entries) > 1:
                busy_until = time.monotonic() + BUSY_SECONDS

    def _waiting(self) -> list[_Entry]:
        return [entry for _ in range(self._jobs.qsize()) if (entry := self._jobs.get())]

    def _commit(self, entries: list[_Entry]) -> None:
        try:
            with self._syncing(entries):
                results = self._backend.write(lambda c: [one.job(c) for one in entries])
            self.committed_at = time.monotonic()
        except InDoubt as doubt:
            results = self._settle(doubt, self._refuse_waiting)
        except Exception as error:
            # One job may be too large for the room that is left, but an outage hits them all.
            if len(entries) > 1 and not (isinstance(error, StorageUnavailable) and error.is_outage):
                for entry in entries:
                    self._commit([entry])
                return
            results = [error] * len(entries)
        _answer(entries, results)

    def _commit_beside(self, entry: _Entry) -> None:
        try:
            results = self._backend.write(lambda c: [entry.job(c)], exclusive=False)
            self.committed_at = time.monotonic()
        except InDoubt as error:  # This thread stays free to refuse the jobs that follow.
            doubt = error
            self._settlers.submit(lambda: _answer([entry], self._settle(doubt, lambda _: None)))
            return
        except Exception as error:
            results = [error]
        _answer([entry], results)

    def _syncing(self, entries: list[_Entry]) -> AbstractContextManager[None]:
        if isinstance(self._backend, SQLite) and any(entry.synced for entry in entries):
            return self._backend.synced()
        return nullcontext()

    def _refuse_waiting(self, error: StorageUnavailable) -> None:
        if refused := self._waiting():
            _answer(refused, [error] * len(refused))

    def _settle(self, doubt: InDoubt, on_outage: Callable[[StorageUnavailable], None]) -> list[Any]:
        """Finds out whether a commit took effect, however long that takes."""
        while True:
            try:
                return doubt.result if doubt.settle() else [doubt.cause] * len(doubt.result)
            except StorageUnavailable as error:
                on_outage(error)
            if self._closing.wait(RETRY_SECONDS):
                return [doubt] * len(doubt.result)


def _answer(entries: list[_Entry], results: list[Any]) -> None:
    entries[0].future.get_loop().call_soon_threadsafe(_resolve, entries, results)


def _resolve(entries: list[_Entry], results: list[Any]) -> None:
    for entry, result in zip(entries, results, strict=True):
        if entry.on_commit and not isinstance(result, Exception):
            entry.on_commit()
        if entry.future.cancelled():
            continue
        if isinstance(result, Exception):
            entry.future.set_exception(result)
        else:
            entry.future.set_result(result)


class WriteProbe:
    """Tries a write. Anyone may ask, so all who ask within a second share one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._latest: asyncio.Task[bool] | None = None
        self._ended = 0.0

    async def passes(self) -> bool:
        is_stale = time.monotonic() - self._ended > PROBE_FRESH_SECONDS
        if self._latest is None or (self._latest.done() and is_stale):
            self._latest = asyncio.create_task(self._try())
        latest, began = self._latest, time.monotonic()
        await asyncio.wait([latest], timeout=PROBE_WAIT_SECONDS)
        # In a burst it may wait behind other writes, which then prove as much.
        return latest.result() if latest.done() else self._database.committed_at > began

    async def _try(self) -> bool:
        try:
            await self._database.write(_write_test_row, exclusive=False, quiet=True)
        except Exception as error:
            logger.warning("Not ready: %s", error)
            return False
        finally:
            self._ended = time.monotonic()
        return True


def _write_test_row(connection: Connection) -> None:
    """Adds and deletes a row of its own, so that no replica waits on another."""
    name = f"probe/{uuid.uuid4()}"
    connection.execute(insert(facts).values(name=name, value=""))
    connection.execute(delete(facts).filter_by(name=name))
