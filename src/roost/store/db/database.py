"""Runs database jobs off the event loop, in one thread that writes and a few that read."""

import asyncio
import logging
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

READERS = 2
RETRY_SECONDS = 0.2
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
    exclusive: bool
    synced: bool
    on_commit: Callable[[], None] | None


class Database:
    """Runs write jobs one at a time, across all replicas. Those that come together share a commit.

    A job may therefore run twice, when another in its group fails, and must change nothing
    outside the transaction.
    """

    def __init__(self, backend: Backend) -> None:
        self.on_change: Callable[[], None] | None = None
        """It is called on the event loop after each write that is not `quiet`."""
        self._backend = backend
        self._jobs: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._readers = ThreadPoolExecutor(READERS, "roost-read")
        self._writer = threading.Thread(target=self._write_all, name="roost-write", daemon=True)
        self._writer.start()

    def write(
        self, job: Job[T], exclusive: bool = True, synced: bool = False, quiet: bool = False
    ) -> asyncio.Future[T]:
        """Queues a job, and gives its result once committed. Cancelling does not take it back.

        A job that is not `exclusive` may overlap another replica's. It must lock the rows that it
        relies on with NOWAIT, and is run again as exclusive when one of them is taken.
        A `synced` one outlasts a power cut, as every commit does on PostgreSQL.
        A `quiet` one, such as a heartbeat, changes nothing that a list shows.
        """
        future = asyncio.get_running_loop().create_future()
        self._jobs.put(_Entry(job, future, exclusive, synced, None if quiet else self.on_change))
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

    def read(self, job: Job[T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._readers, self._backend.read, job)

    def close(self) -> None:
        self._closing.set()
        self._jobs.put(None)
        self._writer.join()
        self._readers.shutdown()
        self._backend.close()

    def _write_all(self) -> None:
        while not (self._closing.is_set() and self._jobs.empty()):
            first = self._jobs.get()
            if entries := ([first] if first else []) + self._waiting():
                self._commit(entries)

    def _waiting(self) -> list[_Entry]:
        return [entry for _ in range(self._jobs.qsize()) if (entry := self._jobs.get())]

    def _commit(self, entries: list[_Entry]) -> None:
        exclusive = any(entry.exclusive for entry in entries)
        try:
            with self._syncing(entries):
                results = self._backend.write(lambda c: [one.job(c) for one in entries], exclusive)
        except InDoubt as doubt:
            results = self._settle(doubt)
        except Exception as error:
            # One job may be too large for the room that is left, but an outage hits them all.
            if len(entries) > 1 and not (isinstance(error, StorageUnavailable) and error.is_outage):
                for entry in entries:
                    self._commit([entry])
                return
            results = [error] * len(entries)
        _answer(entries, results)

    def _syncing(self, entries: list[_Entry]) -> AbstractContextManager[None]:
        if isinstance(self._backend, SQLite) and any(entry.synced for entry in entries):
            return self._backend.synced()
        return nullcontext()

    def _settle(self, doubt: InDoubt) -> list[Any]:
        """Finds out whether a commit took effect, however long that takes, and refuses new jobs."""
        while True:
            try:
                return doubt.result if doubt.settle() else [doubt.cause] * len(doubt.result)
            except StorageUnavailable as error:
                if refused := self._waiting():
                    _answer(refused, [error] * len(refused))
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
        latest = self._latest
        await asyncio.wait([latest], timeout=PROBE_WAIT_SECONDS)
        return latest.done() and latest.result()

    async def _try(self) -> bool:
        try:
            await self._database.write(_write_test_row, quiet=True)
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
