"""SQLite behind the event loop: one thread that writes, and a few that read."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, insert, inspect, select, text
from sqlalchemy.exc import DatabaseError, OperationalError

from roost.core.errors import RoostError
from roost.store.tables import REVISION, facts, metadata

T = TypeVar("T")
Job = Callable[[Connection], T]
_Entry = tuple[Job[Any], asyncio.Future[Any]]
READERS = 2


class StorageUnavailable(RoostError):
    def __init__(self, cause: OperationalError) -> None:
        message = f"The database cannot be written ({cause.orig}). Is the disk full?"
        super().__init__(message, "storage_unavailable", 503)


class Database:
    """Writes that arrive together share one commit.

    A job may therefore run twice, when another in its group fails, and must change nothing
    outside the transaction.
    """

    def __init__(self, path: Path, key_fingerprint: str) -> None:
        path.touch(mode=0o600)  # SQLite gives its side files the mode of this one.
        self._engine = create_engine(URL.create("sqlite", database=str(path)))
        event.listen(self._engine, "connect", _configure)
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                _migrate(connection, path)
                _check_key(connection, path, key_fingerprint)
        except DatabaseError as error:
            raise RoostError(f"{path} cannot be opened: {error.orig}", "bad_database") from None
        self._jobs: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._readers = ThreadPoolExecutor(READERS, "roost-read")
        self._writer = threading.Thread(target=self._write_all, name="roost-write", daemon=True)
        self._writer.start()

    def write(self, job: Job[T]) -> asyncio.Future[T]:
        """Done once committed. Cancelling the future does not take the write back."""
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((job, future))
        return future

    def read(self, job: Job[T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._readers, self._read, job)

    def close(self) -> None:
        self._jobs.put(None)
        self._writer.join()
        self._readers.shutdown()
        self._engine.dispose()

    def _read(self, job: Job[T]) -> T:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")  # Every statement of a job sees one moment.
            return job(connection)

    def _write_all(self) -> None:
        with self._engine.connect() as connection:
            while True:
                group = [self._jobs.get()]
                while not self._jobs.empty():
                    group.append(self._jobs.get())
                if entries := [entry for entry in group if entry]:
                    _commit(connection, entries)
                if None in group:
                    return


def _commit(connection: Connection, entries: list[_Entry]) -> None:
    loop = entries[0][1].get_loop()
    try:
        with connection.begin():
            results = [job(connection) for job, _ in entries]
    except Exception as error:
        if len(entries) > 1:
            for entry in entries:
                _commit(connection, [entry])
            return
        results = [StorageUnavailable(error) if isinstance(error, OperationalError) else error]
    loop.call_soon_threadsafe(_resolve, entries, results)


def _resolve(entries: list[_Entry], results: list[Any]) -> None:
    for (_, future), result in zip(entries, results, strict=True):
        if future.cancelled():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)


def _configure(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _migrate(connection: Connection, path: Path) -> None:
    found = ""
    if inspect(connection).has_table("alembic_version"):
        found = connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
    if found > REVISION:
        raise RoostError(f"{path} was written by a newer Roost. Upgrade this one.", "bad_database")
    if not found:  # The same as migrating from nothing, without the time to load Alembic.
        metadata.create_all(connection)
        connection.execute(
            text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
        )
        connection.execute(text("INSERT INTO alembic_version VALUES (:v)"), {"v": REVISION})
    elif found < REVISION:
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "roost.store:migrations")
        command.upgrade(settings, "head")


def _check_key(connection: Connection, path: Path, fingerprint: str) -> None:
    stored = connection.scalar(select(facts.c.value).where(facts.c.name == "key"))
    if stored is None:
        connection.execute(insert(facts).values(name="key", value=fingerprint))
    elif stored != fingerprint:
        message = f"{path} was encrypted under another node.key. Restore that key beside it."
        raise RoostError(message, "bad_key")
